//! The result of `vllm bench serve`, under vLLM's formulas.

use serde_json::{Map, Value, json};
use tokentime_analysis::Percentiles;
use tokentime_record::{
    Api, Arrival, Counts, Load, Nanos, PercentileRule, Ramp, ReadError, Slo, SloMetric, Statistics,
};
use tokentime_summary::Summary;

use super::console::METRICS;
use crate::measured::{Measured, MeasuredRequest};

pub struct VllmOptions {
    /// By default, the name that vLLM has for the run's API.
    pub backend: Option<String>,
    pub label: Option<String>,
    /// By default, the model that was asked for.
    pub model: Option<String>,
    pub tokenizer: Option<String>,
    pub metadata: Vec<(String, String)>,
    /// By the names in `VllmOptions::metric_names`.
    pub metrics: Vec<String>,
    /// From 0 to 100.
    pub percentiles: Vec<f64>,
}

impl VllmOptions {
    pub fn metric_names() -> [&'static str; 6] {
        METRICS.map(|(name, ..)| name)
    }
}

impl Default for VllmOptions {
    fn default() -> Self {
        let metrics = ["ttft", "tpot", "itl", "e2el"].map(String::from).into();
        Self {
            backend: None,
            label: None,
            model: None,
            tokenizer: None,
            metadata: Vec::new(),
            metrics,
            percentiles: vec![99.0],
        }
    }
}

/// All but the lists that have an item for each request, which `write_vllm_result` adds.
pub fn vllm_result(run: &Measured, options: &VllmOptions) -> Result<Value, ReadError> {
    let parts = [
        settings(run.summary, options),
        ramp(run.summary),
        totals(run),
        inputs(run),
        speculation(run.summary),
    ];
    let members = parts.into_iter().filter_map(|part| match part {
        Value::Object(members) => Some(members),
        _ => None,
    });
    let mut result: Map<String, Value> = members.flatten().collect();
    let has_cap = !result["max_concurrency"].is_null();
    for metric in VllmOptions::metric_names() {
        let is_asked = options.metrics.iter().any(|name| name == metric);
        if is_asked && (has_cap || !metric.contains("client_queue")) {
            result.extend(statistics(run, metric, &options.percentiles)?);
        }
    }
    Ok(result.into())
}

fn settings(summary: &Summary, options: &VllmOptions) -> Value {
    let run = &summary.run;
    let file = summary.imported.as_ref();
    let default_backend = match run.workload.api {
        Api::Chat => "openai-chat",
        Api::ChatEmbeddings => "openai-embeddings-chat",
        Api::Rerank => "vllm-rerank",
        Api::Transcription => "openai-audio",
        _ => "openai",
    };
    let backend = options
        .backend
        .as_deref()
        .or((file.is_none() && !run.server.in_process).then_some(default_backend));
    let (rate, burstiness, cap) =
        match file.map_or(Some(run.workload.load), |file| file.origin.load) {
            None | Some(Load::Unknown) => (Value::Null, Value::Null, None),
            Some(Load::Open { rate, arrival, cap }) => match arrival {
                Arrival::Constant => (rate.into(), "inf".into(), cap),
                Arrival::Poisson => (rate.into(), 1.0.into(), cap),
                Arrival::Trace => (rate.into(), Value::Null, cap),
                Arrival::Gamma { burstiness } => (rate.into(), burstiness.into(), cap),
            },
            Some(Load::Waves { size }) if u64::from(size) >= summary.requests.total => {
                ("inf".into(), 1.0.into(), None)
            }
            Some(load) => ("inf".into(), 1.0.into(), load.slots()),
        };
    let model = options.model.as_ref().or(run.server.model.as_ref());
    let mut settings = json!({
        "date": run.started_at.get(.."2026-01-31T18:15:46".len()).map(|time| time.replace(['-', ':'], "").replace('T', "-")),
        "endpoint_type": backend,
        "backend": backend,
        "label": options.label,
        "model_id": model,
        "tokenizer_id": options.tokenizer.as_ref().or(model),
        "num_prompts": (summary.requests.known == Counts::All).then_some(summary.requests.total),
    });
    for (key, value) in &options.metadata {
        settings[key] = value.as_str().into();
    }
    settings["request_rate"] = rate;
    settings["burstiness"] = burstiness;
    settings["max_concurrency"] = cap.into();
    settings
}

/// vLLM's ramps leave the rate at its default.
fn ramp(summary: &Summary) -> Value {
    let workload = &summary.run.workload;
    match (workload.ramp, workload.load) {
        (Some(Ramp { from, over_requests: Some(curve), .. }), Load::Open { rate, .. }) => json!({
            "request_rate": "inf",
            "ramp_up_strategy": curve,
            "ramp_up_start_rps": from,
            "ramp_up_end_rps": rate,
        }),
        _ => Value::Null,
    }
}

/// How many texts were embedded or ranked.
fn inputs(run: &Measured) -> Value {
    let workload = &run.summary.run.workload;
    if !workload.api.is_pooling() {
        return Value::Null;
    }
    let each = workload.prompts.inputs_per_request.unwrap_or(1);
    json!({
        "total_input_sequences": run.summary.requests.successes().map(|count| count * u64::from(each)),
        "input_sequence_throughput": run.rates()[0].map(|rate| rate * f64::from(each)),
    })
}

fn totals(run: &Measured) -> Value {
    let summary = run.summary;
    let [input, output] = run.tokens();
    let [requests, outputs, tokens] = run.rates();
    let counts = &summary.requests;
    let slos = Vec::from_iter(summary.run.slos.iter().filter(|slo| slo.statistic.is_none()));
    let good = run.successes().filter(|timed| slos.iter().all(|&&slo| meets(timed, slo))).count();
    let is_audio = summary.run.workload.api == Api::Transcription;
    let seconds = run.seconds().filter(|_| !slos.is_empty() && !run.requests.is_empty());
    json!({
        "duration": run.seconds(),
        "completed": counts.successes(),
        "failed": (counts.known == Counts::All).then(|| counts.total - counts.ok),
        "total_input_tokens": input,
        "total_output_tokens": output,
        "request_throughput": requests,
        "request_goodput": seconds.map(|seconds| good as f64 / seconds),
        "output_throughput": outputs,
        "total_token_throughput": tokens,
        "max_output_tokens_per_s": summary.throughput.peak_output_tokens_per_s,
        "max_concurrent_requests": summary.concurrency.peak,
        // Seconds of audio transcribed a second. vLLM gives 0 for any other work.
        "rtfx": if is_audio { summary.throughput.audio_seconds_per_s } else { Some(0.0) },
    })
}

/// vLLM measures from when a request was sent, and has SLOs only for TTFT, TPOT and end to end.
fn meets(timed: &MeasuredRequest, slo: Slo) -> bool {
    match slo.metric {
        SloMetric::Ttft => timed.row.ttft().is_some_and(|ttft| ttft <= slo.limit),
        SloMetric::E2e => timed.row.e2e().is_some_and(|e2e| e2e <= slo.limit),
        SloMetric::Tpot => timed.tpot_ms().unwrap_or(0.0) <= slo.limit.millis(),
        SloMetric::FirstAnswer | SloMetric::Itl => true,
    }
}

fn speculation(summary: &Summary) -> Value {
    let Some(figures) =
        summary.deployment.speculation.as_ref().filter(|figures| figures.drafted_tokens.is_some())
    else {
        return Value::Null;
    };
    json!({
        "spec_decode_acceptance_rate": figures.acceptance_rate.map(|share| share * 100.0),
        "spec_decode_acceptance_length": figures.acceptance_length,
        "spec_decode_num_drafts": figures.draft_steps,
        "spec_decode_draft_tokens": figures.drafted_tokens,
        "spec_decode_accepted_tokens": figures.accepted_tokens,
        "spec_decode_verified_tokens": null,
        "spec_decode_per_position_acceptance_rates": figures.acceptance_by_position.as_deref().unwrap_or_default(),
    })
}

/// Of the successes, and what a summary states instead. `shares` are those of the percentiles.
fn distribution(
    run: &Measured,
    metric: &str,
    shares: &[f64],
) -> Result<(Option<Percentiles>, Option<Statistics>), ReadError> {
    let known = &run.summary.latency_stats;
    let spans = |of: fn(&MeasuredRequest) -> Option<Nanos>| {
        run.sorted(|timed| of(timed).map(Nanos::millis))
    };
    let (sorted, stated) = match metric {
        "ttft" => (spans(|timed| timed.row.ttft()), known.ttft),
        "tpot" => (run.sorted(|timed| timed.tpot_ms()), known.tpot),
        "e2el" => (spans(|timed| timed.row.e2e()), known.e2e),
        "client_queue_time" => (spans(|timed| timed.row.client_wait()), known.client_wait),
        "e2el_including_client_queue" => (spans(|timed| timed.row.e2e_from_due()), None),
        _ => return Ok((Percentiles::of_nanos(shares, |add| run.for_each_gaps(add))?, known.itl)),
    };
    Ok((Percentiles::of_sorted(shares, &sorted), stated))
}

fn statistics(
    run: &Measured,
    metric: &str,
    percentiles: &[f64],
) -> Result<Vec<(String, Value)>, ReadError> {
    let shares = Vec::from_iter(percentiles.iter().map(|percent| percent / 100.0));
    let (measured, stated) = distribution(run, metric, &shares)?;
    let all =
        measured.as_ref().map_or(run.stated(stated, PercentileRule::Linear), |own| own.all.into());
    let percentile = |(position, &percent): (usize, &f64)| {
        let stated = [(50.0, all.p50), (90.0, all.p90), (95.0, all.p95), (99.0, all.p99)];
        let stated =
            stated.into_iter().find(|&(known, _)| known == percent).and_then(|(_, figure)| figure);
        (format!("p{percent}"), measured.as_ref().map(|own| own.chosen[position]).or(stated))
    };
    let fixed = [("mean", all.mean), ("median", all.p50), ("std", all.std)]
        .map(|(name, figure)| (name.to_owned(), figure));
    let named = fixed.into_iter().chain(percentiles.iter().enumerate().map(percentile));
    Ok(named.map(|(name, figure)| (format!("{name}_{metric}_ms"), figure.into())).collect())
}
