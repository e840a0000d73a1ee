//! GuideLLM's `benchmarks.json`, in its form of June 2025 and that of 0.8.

mod csv;
mod shifted;

use serde_json::Value;
use tokentime_input::Budget;
use tokentime_record::{
    Arrival, Detail, Load, Nanos, PercentileRule, Request, RunTime, Stated, Statistics, Status,
};

use crate::imported::ImportedRun;
use crate::memory::{RUN_BYTES, reserve_request};
use crate::request::{mark_failed, success};
use crate::values::{
    count, first_present, items, name, number, positive, seconds, statistics, text, total,
};
pub(crate) use csv::read_csv;

const SUMMARY_NOTE: &str = "Its percentiles are not interpolated, and its latency ends with the response, not the last token.";

pub(crate) fn read(file: &Value, budget: &Budget) -> Vec<ImportedRun> {
    items(&file["benchmarks"])
        .iter()
        .filter_map(|run| benchmark(run, budget))
        .take_while(|_| budget.reserve(RUN_BYTES))
        .collect()
}

/// `data` is such as `prompt_tokens=256,output_tokens=128`.
fn asked_output_tokens(data: &Value) -> Option<f64> {
    let (_, rest) = data.as_str()?.split_once("output_tokens=")?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn from_summary(run: &Value) -> ImportedRun {
    let mut imported = ImportedRun::new("GuideLLM benchmark");
    let origin = &mut imported.origin;
    origin.model = name(first_present(run, &["/config/backend/model", "/worker/backend_model"]));
    origin.load = load(first_present(run, &["/config/strategy", "/args/strategy"]));
    origin.stated = stated(run);
    origin.asked_output_tokens =
        asked_output_tokens(first_present(run, &["/config/requests/data", "/request_loader/data"]));
    origin.percentiles = PercentileRule::Cumulative;
    imported.add_note("Its inter_token_latency is our TPOT. Its time_per_output_token is another figure, and is not used.");
    imported
}

fn benchmark(run: &Value, budget: &Budget) -> Option<ImportedRun> {
    run["metrics"].get("request_latency")?;
    let mut imported = from_summary(run);
    let origin = &mut imported.origin;
    origin.has_starts = true;
    let groups = [
        ("successful", Status::Ok),
        ("errored", Status::Failed),
        ("incomplete", Status::Unfinished),
    ];
    let group = |(name, status)| {
        items(&run["requests"][name]).iter().filter_map(move |record| request(record, status))
    };
    let mut requests: Vec<Request> = groups
        .into_iter()
        .flat_map(group)
        .take_while(|request| reserve_request(budget, request))
        .collect();
    requests.sort_by_key(|request| request.sent);
    let kept = groups.map(|(_, status)| {
        requests.iter().filter(|request| request.status == status).count() as u64
    });
    let stated = [origin.stated.ok, origin.stated.failed, origin.stated.unfinished]
        .map(Option::unwrap_or_default);
    if kept.iter().zip(stated).all(|(&kept, stated)| kept >= stated) && !requests.is_empty() {
        imported.add_note("Its request_latency ends with the response, and ours with the last token. It may weight its means by tokens.");
        imported.set_all_requests(requests);
    } else {
        imported.requests = requests;
        imported.add_note(SUMMARY_NOTE);
        let [kept, all] = [kept, stated].map(|counts| counts.iter().sum::<u64>());
        imported.note_missing(format!("Some requests: it has the times of {kept} of {all}, so the figures are those of its own summary."));
    }
    imported.note_missing("The gaps between tokens.");
    Some(imported)
}

fn load(strategy: &Value) -> Option<Load> {
    let open = |arrival| {
        Some(Load::Open {
            // A sweep calculates its rates, which gives them some 15 digits.
            rate: format!("{:.4e}", positive(&strategy["rate"])?).parse().ok()?,
            arrival,
            cap: count(&strategy["max_concurrency"]),
        })
    };
    match strategy["type_"].as_str()? {
        "synchronous" => Some(Load::Closed { concurrency: 1 }),
        "concurrent" => Some(Load::Closed { concurrency: count(&strategy["streams"])? }),
        "constant" => open(Arrival::Constant),
        "poisson" => open(Arrival::Poisson),
        _ => None,
    }
}

fn stated(run: &Value) -> Stated {
    let metric = |name: &str| &run["metrics"][name]["successful"];
    let figures = |name: &str, scale: f64| -> Option<Statistics> {
        let distribution = metric(name);
        let of = |statistic: &str| match statistic {
            "std" => &distribution["std_dev"],
            "p50" => &distribution["median"],
            "mean" | "min" | "max" => &distribution[statistic],
            _ => &distribution["percentiles"][statistic],
        };
        statistics(|statistic| Some(number(of(statistic))? * scale))
    };
    let totals = first_present(run, &["/metrics/request_totals", "/request_totals"]);
    Stated {
        duration_s: positive(&run["duration"]),
        ok: total(&totals["successful"]).or(total(&metric("request_latency")["count"])),
        failed: total(&totals["errored"]),
        unfinished: total(&totals["incomplete"]),
        input_tokens: total(&metric("prompt_token_count")["total_sum"]),
        output_tokens: total(&metric("output_token_count")["total_sum"]),
        requests_per_s: positive(&metric("requests_per_second")["mean"]),
        output_tokens_per_s: positive(&metric("output_tokens_per_second")["mean"]),
        mean_concurrency: positive(&metric("request_concurrency")["mean"]),
        ttft_ms: figures("time_to_first_token_ms", 1.0),
        tpot_ms: figures("inter_token_latency_ms", 1.0),
        e2e_ms: figures("request_latency", 1e3),
        ..Stated::default()
    }
}

fn request(record: &Value, status: Status) -> Option<Request> {
    let instant =
        |pointers: &[&str]| Some(RunTime::START + seconds(first_present(record, pointers))?);
    // A request that failed or was stopped may have only its worker's times.
    let by_worker = |pointers: &[&str]| instant(pointers).filter(|_| status != Status::Ok);
    let sent = instant(&["/info/timings/request_start", "/start_time"])
        .or(by_worker(&["/info/timings/resolve_start", "/scheduler_info/worker_start"]))?;
    let last = instant(&["/info/timings/last_token_iteration", "/last_token_time"]);
    let end = last
        .or(instant(&["/info/timings/request_end", "/end_time"]))
        .or(by_worker(&["/info/timings/resolve_end", "/scheduler_info/worker_end"]))?;
    let mut request =
        success(sent, end, count(&record["prompt_tokens"]), count(&record["output_tokens"]));
    request.first_token =
        last.and(instant(&["/info/timings/first_token_iteration", "/first_token_time"]));
    let to_answer =
        positive(&record["time_to_first_output_token_ms"]).and_then(Nanos::from_millis_f64);
    request.first_answer = last.and(to_answer).map(|span| sent + span);
    request.status = status;
    request.detail = Detail::Ends;
    request.streamed = last.is_some();
    request.reply = text(&record["output"]);
    if status == Status::Failed {
        mark_failed(
            &mut request,
            first_present(record, &["/info/error", "/error"]).as_str().unwrap_or("an error"),
        );
    }
    Some(request)
}
