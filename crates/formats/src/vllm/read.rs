//! The summary in a result of `vllm bench serve` or of SGLang's benchmark.

use serde_json::Value;
use tokentime_input::{Budget, NumberLists};
use tokentime_record::{Arrival, Counts, Load, Stated};

use super::{latencies, requests};
use crate::imported::ImportedRun;
use crate::values::{count, items, name, number, positive, read_engine_settings, total};

/// No engine drafts this many tokens in a step.
const MAX_POSITIONS: usize = 1024;
/// Text that is split into tokens again seldom gives a count further off than this.
const RETOKENIZED_TOLERANCE: f64 = 0.1;

pub(crate) fn read_result(
    result: &Value,
    lists: &NumberLists,
    budget: &Budget,
) -> Option<ImportedRun> {
    let has = |key: &str| result.get(key).is_some();
    if !has("completed") || !(has("duration") || has("output_throughput")) {
        return None;
    }
    let is_sglang = ["total_output_tokens_retokenized", "mean_e2e_latency_ms", "server_info"]
        .into_iter()
        .any(has);
    let mut imported =
        ImportedRun::new(if is_sglang { "SGLang benchmark" } else { "vLLM bench serve" });
    let origin = &mut imported.origin;
    let server = &result["server_info"];
    origin.model = name(&result["model_id"]).or(name(&server["model_path"]));
    read_engine_settings(&mut origin.engine, server);
    origin.load = load(result);
    origin.stated = stated(result);
    origin.asked_output_tokens = asked_output_tokens(result, is_sglang);
    if origin.stated.failed.is_none() {
        origin.counts = Counts::Successes;
    }
    latencies::add(result, &mut imported);
    if is_version_0_3(result) {
        imported.origin.stated.per_token_ms = imported.origin.stated.tpot_ms.take();
    }
    // A TPOT that is all zeros is left out, yet shows that the replies came whole.
    imported.origin.came_whole =
        number(&result["mean_tpot_ms"]).is_some_and(|ms| imported.replies_came_at_once(ms.abs()));
    requests::add(result, lists, &mut imported, budget);
    add_notes(result, is_sglang, &mut imported);
    Some(imported)
}

fn asked_output_tokens(result: &Value, is_sglang: bool) -> Option<f64> {
    let length = |key: &str| positive(&result[key]).or_else(|| result[key].as_str()?.parse().ok());
    let is_random = result["dataset_name"].as_str().is_none_or(|name| name.starts_with("random"));
    // SGLang draws from this share of the length up to all of it. vLLM draws around the length.
    let least = number(&result["random_range_ratio"]).filter(|_| is_sglang).unwrap_or(1.0);
    let random = length("random_output_len").filter(|_| is_random);
    random
        .map(|most| most * least.midpoint(1.0))
        .or(length("sharegpt_output_len"))
        .or(length("output_len"))
}

fn is_infinite(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.trim().parse() == Ok(f64::INFINITY))
}

fn load(result: &Value) -> Option<Load> {
    let cap = count(&result["max_concurrency"]).filter(|&cap| cap > 0);
    let arrival = match number(&result["burstiness"]) {
        _ if is_infinite(&result["burstiness"]) => Arrival::Constant,
        Some(burstiness) if burstiness != 1.0 => Arrival::Gamma { burstiness },
        _ => Arrival::Poisson,
    };
    match (&result["request_rate"], cap) {
        _ if !result["ramp_up_strategy"].is_null() => None,
        (rate, Some(concurrency)) if is_infinite(rate) || rate.is_null() => {
            Some(Load::Closed { concurrency })
        }
        (rate, None) if is_infinite(rate) => Some(Load::Waves {
            size: count(&result["num_prompts"]).or(count(&result["completed"]))?,
        }),
        (rate, cap) => Some(Load::Open { rate: positive(rate)?, arrival, cap }),
    }
}

fn stated(result: &Value) -> Stated {
    let first_positive = |keys: [&str; 2]| keys.into_iter().find_map(|key| positive(&result[key]));
    let ok = total(&result["completed"]);
    let output_tokens = total(&result["total_output_tokens"]);
    let spec = |name: &str| {
        number(&result[format!("spec_decode_{name}")]).filter(|&count| count >= 0.0).map(f64::abs)
    };
    // SGLang gives only its server's mean of tokens per step.
    let steps =
        || Some(output_tokens?.checked_sub(ok?)? as f64 / positive(&result["accept_length"])?);
    Stated {
        duration_s: positive(&result["duration"]),
        ok,
        failed: total(&result["failed"])
            .or_else(|| total(&result["num_prompts"])?.checked_sub(ok?)),
        input_tokens: total(&result["total_input_tokens"]).filter(|&tokens| tokens > 0),
        output_tokens: output_tokens.filter(|&tokens| tokens > 0),
        requests_per_s: first_positive(["request_throughput", "request_inthroughput"]),
        output_tokens_per_s: positive(&result["output_throughput"]),
        total_tokens_per_s: first_positive(["total_token_throughput", "total_throughput"]),
        mean_concurrency: positive(&result["concurrency"]),
        draft_steps: spec("num_drafts").filter(|&steps| steps > 0.0).or_else(steps),
        drafted_tokens: spec("draft_tokens"),
        accepted_tokens: spec("accepted_tokens"),
        acceptance_by_position: items(&result["spec_decode_per_position_acceptance_rates"])
            .iter()
            .filter_map(Value::as_f64)
            .take(MAX_POSITIONS)
            .collect(),
        ..Stated::default()
    }
}

/// About 0.3, the only version with this misspelling.
fn is_version_0_3(result: &Value) -> bool {
    result.get("request_inthroughput").is_some()
}

fn add_notes(result: &Value, is_sglang: bool, imported: &mut ImportedRun) {
    let zeros: Vec<String> = ["ttft", "tpot", "itl", "e2el"]
        .into_iter()
        .filter(|metric| result[format!("mean_{metric}_ms")].as_f64() == Some(0.0))
        .map(str::to_uppercase)
        .collect();
    if !zeros.is_empty() {
        imported.add_note(format!(
            "Its {} of 0 means \"not measured\", and is left out.",
            zeros.join(", ")
        ));
    }
    if is_version_0_3(result) {
        imported.add_note(
            "This version's \"TPOT\" is the whole latency over the tokens, so it is given as that.",
        );
    }
    if let Some(peak) = positive(&result["max_output_tokens_per_s"]) {
        imported.add_note(format!("Its peak of {peak} tokens/s counts chunks, not tokens, in whole seconds, and is not used."));
    }
    if let Some(peak) = positive(&result["max_concurrent_requests"]) {
        imported.add_note(format!(
            "Its peak of {peak} requests counts all that touch one second, and is not used."
        ));
    }
    if let Some(note) = token_count_mismatch(result) {
        imported.add_note(note);
    }
    if let Some(rate) =
        positive(&result["request_goodput"]).or(positive(&result["request_goodput:"]))
    {
        imported.add_note(format!(
            "It states a goodput of {rate:.2} requests per second, but not the SLOs behind it."
        ));
    }
    if !result["ramp_up_strategy"].is_null() {
        imported.add_note("Its rate rose during the run, so these figures mix several loads.");
    }
    let predates_2026 = result.get("failed").is_none() && !is_sglang;
    if predates_2026 && result["backend"] == "openai-chat" {
        imported.add_note("Up to 2025 its chat client took the empty role chunk for the first token, so TTFT may be too low.");
    }
    if is_sglang && imported.origin.stated.itl_ms.is_some() {
        imported.add_note(
            "Against SGLang's own API, its ITL is a chunk's gap divided over the chunk's tokens.",
        );
    }
    if imported.origin.stated.draft_steps.is_some() {
        imported.add_note(
            "Its speculation figures are the whole server's, and include other clients' requests.",
        );
    }
    if imported.requests.is_empty() {
        let flag = if is_sglang { "--output-details" } else { "--save-detailed" };
        imported.note_missing(format!("Each request's times, which intervals, the batch view and most findings need: run it with {flag}."));
    }
}

/// SGLang takes the length that it asked for when the server gives no count.
fn token_count_mismatch(result: &Value) -> Option<String> {
    let counted = positive(&result["total_output_tokens"])?;
    let in_text = number(&result["total_output_tokens_retokenized"])?;
    ((counted - in_text).abs() > RETOKENIZED_TOLERANCE * counted).then(|| {
        format!("It counts {counted} output tokens, but found {in_text} in the replies' text. The first is used. If the server gave no counts it is only what was asked for, and the throughput is wrong.")
    })
}
