//! trtllm-bench's report, under its formulas. What is not known is null.

use serde_json::{Value, json};
use tokentime_record::{Nanos, PercentileRule, Statistics};

use crate::measured::{Measured, MeasuredRequest};

pub fn trtllm_report(run: &Measured) -> Value {
    let summary = run.summary;
    let [input, output] = run.tokens();
    let requests = summary.requests.successes();
    let server = &summary.run.server;
    let engine = &server.engine;
    let gpu = summary.gpu.as_ref();
    let per_request =
        |tokens: Option<u64>| Some(tokens? as f64 / requests.filter(|&count| count > 0)? as f64);
    let busy_s: f64 = run.sorted(|timed| timed.row.e2e().map(Nanos::secs)).iter().sum();
    let concurrency = run.seconds().filter(|_| busy_s > 0.0).map(|seconds| busy_s / seconds);
    let mut report = json!({
        "engine": {
            "model": server.model, "model_path": engine.model_path, "engine_dir": engine.engine_dir,
            "revision": summary.run.labels.get("model_revision"), "version": engine.version, "backend": backend(run),
            "dtype": engine.dtype, "kv_cache_dtype": engine.kv_cache_dtype, "quantization": engine.quantization,
            "max_input_length": null, "max_sequence_length": engine.max_sequence_length,
        },
        "machine": {"name": gpu.and_then(|gpu| gpu.name.as_ref()), "memory.total": null, "clocks.mem": null},
        "world_info": {
            "tp_size": engine.tp_size, "pp_size": engine.pp_size, "ep_size": engine.ep_size, "world_size": world_size(run),
            "max_batch_size": engine.max_batch_size, "max_num_tokens": engine.max_num_tokens,
            "scheduling_policy": engine.scheduling_policy, "kv_cache_percentage": engine.kv_cache_fraction,
            "issue_rate": issue_rate(run),
        },
        "request_info": {
            "num_requests": requests, "avg_num_concurrent_requests": concurrency.or(summary.concurrency.mean),
            "avg_input_length": per_request(input), "avg_output_length": per_request(output),
        },
        "performance": performance(run),
    });
    if summary.latency_stats.ttft.is_some() {
        report["streaming_metrics"] = streaming(run);
    }
    if summary.deployment.speculation.is_some() {
        report["decoding_stats"] = decoding(run);
    }
    report["dataset"] = dataset(run, [input, output].map(per_request));
    report
}

/// The report names TensorRT-LLM's backends differently from its flags.
fn backend<'a>(run: &Measured<'a>) -> Option<&'a str> {
    let server = &run.summary.run.server;
    let software = server.software.as_ref().filter(|_| run.summary.imported.is_none());
    match server.engine.backend.as_deref() {
        Some("pytorch" | "_autodeploy") => Some("Pytorch"),
        Some("tensorrt") => Some("TRT"),
        other => other.or(software.map(|software| software.name())),
    }
}

fn world_size(run: &Measured) -> Option<u64> {
    let engine = &run.summary.run.server.engine;
    let configured =
        engine.tp_size.map(|tp| u64::from(tp) * u64::from(engine.pp_size.unwrap_or(1)));
    configured.filter(|&size| size > 0).or(run.summary.gpu.as_ref().map(|gpu| gpu.count))
}

fn issue_rate(run: &Measured) -> Option<f64> {
    let sends = || {
        run.requests.iter().filter(|timed| timed.row.has_start).filter_map(|timed| timed.row.sent)
    };
    let span = sends().max().zip(sends().min()).map(|(last, first)| last.past(first).secs());
    let observed =
        span.filter(|&seconds| seconds > 0.0).map(|seconds| sends().count() as f64 / seconds);
    observed.or_else(|| run.summary.imported.as_ref()?.origin.stated.sent_per_s)
}

/// The statistics of a value over the successes. An imported summary gives those that it states.
fn distribution(
    run: &Measured,
    of: impl Fn(&MeasuredRequest) -> Option<f64>,
    stated: Option<Statistics>,
) -> Value {
    let sorted = run.sorted(of);
    let stated = run.stated(stated, PercentileRule::Floor);
    let at = |share: f64| sorted.get((sorted.len() as f64 * share) as usize).copied();
    let mean = (!sorted.is_empty()).then(|| sorted.iter().sum::<f64>() / sorted.len() as f64);
    json!({
        "p50": at(0.5).or(stated.p50), "p90": at(0.9).or(stated.p90), "p95": at(0.95).or(stated.p95), "p99": at(0.99).or(stated.p99),
        "minimum": at(0.0).or(stated.min), "maximum": sorted.last().copied().or(stated.max), "average": mean.or(stated.mean),
    })
}

fn per_second(tokens: Option<u32>, span: Option<Nanos>) -> Option<f64> {
    Some(f64::from(tokens?) / span.filter(|&span| span > Nanos::ZERO)?.secs())
}

fn performance(run: &Measured) -> Value {
    let [requests, outputs, tokens] = run.rates();
    let latency = distribution(
        run,
        |timed| timed.row.e2e().map(Nanos::millis),
        run.summary.latency_stats.e2e,
    );
    json!({
        "total_latency_ms": run.seconds().map(|seconds| seconds * 1e3),
        "avg_request_latency_ms": latency["average"],
        "request_throughput_req_s": requests,
        "system_output_throughput_tok_s": outputs,
        "system_total_throughput_tok_s": tokens,
        "output_throughput_per_user_tok_s": distribution(run, |timed| per_second(timed.row.output_tokens, timed.row.e2e()), None)["average"],
        "output_throughput_per_gpu_tok_s": outputs.zip(world_size(run)).map(|(rate, gpus)| rate / gpus as f64),
        "request_latency_percentiles_ms": latency,
    })
}

fn streaming(run: &Measured) -> Value {
    let known = &run.summary.latency_stats;
    let ttft = distribution(run, |timed| timed.row.ttft().map(Nanos::millis), known.ttft);
    let tpot = distribution(run, |timed| timed.tpot_ms(), known.tpot);
    // A reply of one token has no TPOT, and so no speed either.
    let later_tokens = |timed: &MeasuredRequest| timed.tokens_after_first().filter(|&n| n > 0);
    let speed = distribution(run, |timed| per_second(later_tokens(timed), timed.decode()), None);
    json!({
        "token_output_speed_tok_s": speed["average"], "avg_ttft_ms": ttft["average"], "avg_tpot_ms": tpot["average"],
        "tpot_percentiles": tpot, "ttft_percentiles": ttft, "gen_tps_percentiles": speed,
    })
}

/// Passes of the model, the prefill among them. Without speculation each gives one token.
pub(super) fn passes(run: &Measured, timed: &MeasuredRequest) -> Option<u32> {
    let tokens = timed.row.output_tokens.filter(|&tokens| tokens > 0)?;
    if run.summary.deployment.speculation.is_none() || tokens == 1 {
        Some(tokens)
    } else {
        timed.row.steps()?.checked_add(1)
    }
}

/// The configured length of a draft, or else the longest that the server's counts show.
fn draft_length(run: &Measured) -> Option<f64> {
    let figures = run.summary.deployment.speculation.as_ref()?;
    let observed = run.sorted(|timed| {
        let drafted = timed.row.drafts().0?;
        let steps = timed.row.draft_steps().or(timed.row.steps()).filter(|&steps| steps > 0)?;
        Some(f64::from(drafted) / f64::from(steps))
    });
    let configured = run.summary.run.server.engine.max_draft_tokens.map(f64::from);
    let positions = figures.acceptance_by_position.as_ref().map(|shares| shares.len() as f64);
    configured
        .or(positions)
        .or(observed.last().map(|length| length.ceil()))
        .filter(|&length| length > 0.0)
}

fn decoding(run: &Measured) -> Value {
    let length = draft_length(run);
    let passes = |timed: &MeasuredRequest| passes(run, timed).map(f64::from);
    let drafted = |timed: &MeasuredRequest| Some(length? * passes(timed)?);
    let accepted =
        |timed: &MeasuredRequest| Some(f64::from(timed.row.output_tokens?) - passes(timed)?);
    let known = |of: &dyn Fn(&MeasuredRequest) -> Option<f64>| {
        Some(distribution(run, of, None)).filter(|all| !all["average"].is_null())
    };
    json!({
        "mode": run.summary.run.server.engine.decoding_mode,
        "num_draft_tokens_percentiles": known(&drafted),
        "num_accepted_draft_tokens_percentiles": known(&accepted),
        "draft_acceptance_rate_percentiles": known(&|timed| Some(accepted(timed)? / drafted(timed)?)),
        "acceptance_length_percentiles": known(&|timed| Some(f64::from(timed.row.output_tokens?) / passes(timed)?)),
    })
}

fn dataset(run: &Measured, [input, output]: [Option<f64>; 2]) -> Value {
    let mean = |mean| Some(Statistics { mean, ..Statistics::default() });
    let isl = distribution(run, |timed| timed.row.input_tokens.map(f64::from), mean(input));
    let osl = distribution(run, |timed| timed.row.output_tokens.map(f64::from), mean(output));
    let both = |timed: &MeasuredRequest| {
        Some(f64::from(timed.row.input_tokens?) + f64::from(timed.row.output_tokens?))
    };
    let sequence =
        distribution(run, both, mean(input.zip(output).map(|(input, output)| input + output)));
    let as_integer = |all: &Value, key: &str| all[key].as_f64().map(|length| length as u64);
    json!({
        "isl_stats": isl, "osl_stats": osl, "seq_len_stats": sequence,
        "num_requests": run.summary.requests.successes(), "dataset_path": run.summary.run.workload.prompts.dataset,
        "max_isl": as_integer(&isl, "maximum"), "max_osl": as_integer(&osl, "maximum"), "max_sequence_length": as_integer(&sequence, "maximum"),
        "avg_isl": as_integer(&isl, "average"), "avg_osl": as_integer(&osl, "average"), "avg_sequence_length": as_integer(&sequence, "average"),
    })
}
