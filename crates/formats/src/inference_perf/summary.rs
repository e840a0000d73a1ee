//! `stage_N_lifecycle_metrics.json` and `summary_lifecycle_metrics.json`.

use serde_json::Value;
use tokentime_record::{Arrival, Load, Stated, Statistics};

use super::EVERY_EVENT_NOTE;
use crate::imported::ImportedRun;
use crate::values::{count, number, positive, statistics, total};

/// Its tokenizer's count of the output is taken for the server's if they differ by at most this share.
const COUNT_TOLERANCE: f64 = 0.02;

pub(crate) fn read_summary(file: &Value) -> Option<ImportedRun> {
    let sending = file.get("load_summary")?;
    let successes = &file["successes"];
    let ok = total(&successes["count"])?;
    let latency = |name: &str| figures(&successes["latency"][name]);
    let sum = |lengths: &Value| total(&(number(&lengths["mean"])? * ok as f64).into());
    let requests_per_s = positive(&successes["throughput"]["requests_per_sec"]);
    let counted_output = sum(&successes["output_len"]);
    let mut imported = ImportedRun::new("inference-perf summary");
    imported.origin.load = load(sending);
    imported.origin.stated = Stated {
        duration_s: positive(&file["benchmark_time_seconds"])
            .or(requests_per_s.map(|rate| ok as f64 / rate)),
        ok: Some(ok),
        failed: total(&file["failures"]["count"]),
        input_tokens: sum(&successes["prompt_len"]).or(sum(&successes["prompt_tokens"])),
        output_tokens: total(&successes["output_tokens"]["total"]).or(counted_output),
        requests_per_s,
        ttft_ms: latency("time_to_first_token"),
        tpot_ms: latency("time_per_output_token"),
        itl_ms: latency("inter_token_latency"),
        e2e_ms: latency("request_latency"),
        per_token_ms: latency("normalized_time_per_output_token"),
        ..Stated::default()
    };
    // Under a concurrency limit, it makes every request due in the first second.
    if matches!(imported.origin.load, Some(Load::Open { .. })) {
        imported.origin.stated.sent_per_s = positive(&sending["achieved_rate"]);
        imported.origin.stated.client_wait_ms = figures(&sending["schedule_delay"]);
    }
    imported.add_note("Its request_latency ends with the response, not the last token.");
    if file.get("benchmark_time_seconds").is_none() {
        leave_out_event_times(&mut imported);
    } else {
        leave_out_repeated_times(&mut imported);
        check_token_counts(&mut imported, successes, counted_output);
    }
    imported.note_missing("Each request's times, which intervals, the batch view and most findings need: give its per_request_lifecycle_metrics.json.");
    Some(imported)
}

fn figures(seconds: &Value) -> Option<Statistics> {
    statistics(|name| {
        let value = seconds.get(name).or(seconds.get("median").filter(|_| name == "p50"))?;
        Some(number(value)? * 1e3)
    })
}

fn load(sending: &Value) -> Option<Load> {
    if let Some(concurrency) = count(&sending["concurrency"]) {
        return Some(Load::Closed { concurrency });
    }
    // Its `constant` load has exponential gaps too.
    let rate = positive(&sending["requested_rate"])?;
    Some(Load::Open { rate, arrival: Arrival::Poisson, cap: None })
}

fn leave_out_event_times(imported: &mut ImportedRun) {
    imported.origin.stated.itl_ms = None;
    if imported.origin.stated.ttft_ms.is_some() {
        imported.add_note(EVERY_EVENT_NOTE);
    }
    imported.infer_mean_tpot();
}

/// Its ITL is ours only if it has no gap of zero, which a repeated time gives.
fn leave_out_repeated_times(imported: &mut ImportedRun) {
    let has_zeros = |itl: &mut Statistics| itl.min.is_none_or(|min| min == 0.0);
    if imported.origin.stated.itl_ms.take_if(has_zeros).is_some() {
        imported.add_note("Its inter_token_latency has gaps of zero between the tokens of one event. Our ITL is between events, so it is left out.");
    }
}

/// Version 0.5 counts each event's text by itself, and so may count a start token in every event.
fn check_token_counts(imported: &mut ImportedRun, successes: &Value, counted: Option<u64>) {
    let stated = &mut imported.origin.stated;
    let by_server = total(&successes["output_tokens"]["total"]);
    let is_wrong = match by_server.zip(counted) {
        Some((server, own)) => server.abs_diff(own) as f64 > COUNT_TOLERANCE * server as f64,
        None => positive(&successes["token_count_mismatches"]).is_some(),
    };
    if is_wrong {
        stated.output_tokens = by_server;
        stated.per_token_ms = None;
        imported.add_note("Its tokenizer's count of the output is not the server's, so the figures that use it are left out.");
        imported.infer_mean_tpot();
    }
}
