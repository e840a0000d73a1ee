//! `vllm bench latency` and `vllm bench throughput`.

use serde_json::{Map, Value, json};
use tokentime_analysis::{Distribution, linear_percentile};
use tokentime_input::Budget;
use tokentime_record::{Counts, Nanos, RunTime};
use tokentime_summary::Summary;

use crate::console::{after, console_lines, value};
use crate::imported::ImportedRun;
use crate::memory::{FIGURE_BYTES, REQUEST_BYTES, RUN_BYTES};
use crate::request::success;
use crate::skipped::Skipped;
use crate::values::{items, name, positive, seconds, statistics, total};

const PERCENTAGES: [u32; 6] = [10, 25, 50, 75, 90, 99];

pub(crate) fn read_offline(result: &Value, budget: &Budget) -> Option<ImportedRun> {
    latency(result, budget).or_else(|| throughput(result))
}

fn latency(result: &Value, budget: &Budget) -> Option<ImportedRun> {
    let mean = positive(&result["avg_latency"])?;
    let mut imported = ImportedRun::new("vLLM bench latency");
    imported.origin.model = name(&result["model_id"]);
    imported.origin.counts = Counts::None;
    let of = |name: &str| {
        name.strip_prefix('p').and_then(|percent| result["percentiles"][percent].as_f64())
    };
    imported.origin.stated.e2e_ms =
        statistics(|name| Some(1e3 * if name == "mean" { mean } else { of(name)? }));
    let batch = |latency: Nanos| success(RunTime::START, RunTime::START + latency, None, None);
    let latencies = items(&result["latencies"]);
    if !budget.reserve(latencies.len() * REQUEST_BYTES) {
        return None;
    }
    let batches: Vec<_> = latencies.iter().filter_map(seconds).map(batch).collect();
    // The percentiles are written after the list, so with them the list is whole.
    if !batches.is_empty()
        && batches.len() == latencies.len()
        && result.get("percentiles").is_some()
    {
        imported.set_all_requests(batches);
    }
    imported
        .add_note("Each latency is that of a whole batch, from its submission to its last token.");
    imported.note_missing("The batch size, the lengths and the first tokens. `tokentime bench latency` gives TTFT and the time per token too.");
    Some(imported)
}

fn throughput(result: &Value) -> Option<ImportedRun> {
    let requests_per_s = Some(positive(&result["requests_per_second"])?);
    let total_tokens_per_s = Some(positive(&result["tokens_per_second"])?);
    let mut imported = ImportedRun::new("vLLM bench throughput");
    let stated = &mut imported.origin.stated;
    stated.requests_per_s = requests_per_s;
    stated.total_tokens_per_s = total_tokens_per_s;
    stated.duration_s = positive(&result["elapsed_time"]);
    stated.ok = total(&result["num_requests"]);
    stated.output_tokens_per_s = positive(&result["output_tokens_per_second"]);
    imported.origin.counts = Counts::Successes;
    imported.add_note("Its tokens a second count input and output together.");
    imported.note_missing(
        "Every latency: all requests were handed over at once, and only the whole was timed.",
    );
    Some(imported)
}

pub(crate) fn read_offline_console(
    text: &str,
    _: &mut Skipped,
    budget: &Budget,
) -> Vec<ImportedRun> {
    if !text.contains(" seconds") && !text.contains(" requests/s") {
        return Vec::new();
    }
    let mut results: Vec<(u64, Value)> = Vec::new();
    let value_before = |text: &str, unit: &str| {
        Some(value(text[..text.find(unit)?].split_whitespace().next_back()?))
    };
    for (number, line) in console_lines(text, budget) {
        if let Some(mean) =
            after(line, "Avg latency").and_then(|rest| value_before(rest, " seconds"))
            && budget.reserve(RUN_BYTES)
        {
            results.push((number, json!({"avg_latency": mean})));
        } else if let Some(rest) = after(line, "Throughput")
            && rest.contains(" requests/s")
            && budget.reserve(RUN_BYTES)
        {
            let result = json!({
                "requests_per_second": value_before(rest, " requests/s"),
                "tokens_per_second": value_before(rest, " total tokens/s").or(value_before(rest, " tokens/s")),
                "output_tokens_per_second": value_before(rest, " output tokens/s"),
            });
            results.push((number, result));
        } else if let Some((percent, (_, result))) =
            value_before(line, "% percentile latency").zip(results.last_mut())
            && budget.reserve(FIGURE_BYTES + line.len())
        {
            result["percentiles"][percent.to_string()] = value_before(line, " seconds").into();
        }
    }
    results
        .iter()
        .filter_map(|(line, result)| Some(read_offline(result, budget)?.at_line(*line)))
        .collect()
}

/// What `vllm bench latency --output-json` writes, from the waves that succeeded.
pub fn vllm_latency(summary: &Summary) -> Value {
    let latencies: Vec<f64> =
        summary.batch.waves.iter().filter_map(|wave| Some(wave.latency_ms? / 1e3)).collect();
    let mut sorted = latencies.clone();
    sorted.sort_unstable_by(f64::total_cmp);
    let percentile = |percent: u32| {
        (percent.to_string(), linear_percentile(&sorted, f64::from(percent) / 100.0).into())
    };
    json!({
        "model_id": summary.run.server.model,
        "avg_latency": Distribution::of(sorted.clone()).map(|all| all.mean),
        "latencies": latencies,
        "percentiles": Map::from_iter(PERCENTAGES.map(percentile)),
    })
}

pub fn vllm_latency_console(result: &Value) -> String {
    let format_seconds = |figure: &Value| {
        figure.as_f64().map_or("n/a".into(), |seconds| format!("{seconds} seconds"))
    };
    let line = |percent: u32| {
        format!(
            "{percent}% percentile latency: {}\n",
            format_seconds(&result["percentiles"][percent.to_string()])
        )
    };
    format!(
        "Avg latency: {}\n{}",
        format_seconds(&result["avg_latency"]),
        PERCENTAGES.map(line).concat()
    )
}
