//! AIPerf's `profile_export.jsonl`, and the summary beside it.

use serde_json::Value;
use tokentime_record::{
    Arrival, Detail, Load, Nanos, Request, RunTime, Stated, Statistics, Status,
};

use crate::found::{
    Found, Skipped, count, fail, items, positive, statistics, success, text, total,
};

const TTFT: [&str; 2] = ["time_to_first_token", "ttft"];

/// The first of a metric's names that is there, and its unit in milliseconds.
fn timing<'a>(metrics: &'a Value, names: &[&str]) -> Option<(&'a Value, f64)> {
    let metric = names.iter().find_map(|name| metrics.get(name))?;
    let scale = match metric["unit"].as_str()? {
        "ns" => 1e-6,
        "us" => 1e-3,
        "ms" => 1.0,
        "s" | "sec" => 1e3,
        _ => return None,
    };
    Some((metric, scale))
}

fn start(record: &Value) -> Option<u64> {
    let metadata = &record["metadata"];
    metadata["request_start_ns"].as_u64().or(metadata["timestamp_ns"].as_u64())
}

pub(crate) fn is_record(record: &Value) -> bool {
    start(record).is_some()
}

/// A file has one record on each line.
#[derive(Default)]
pub(crate) struct Records {
    first_line: Option<u64>,
    requests: Vec<Request>,
}

impl Records {
    pub(crate) fn add(&mut self, line: u64, record: &Value, skipped: &mut Skipped) {
        self.first_line.get_or_insert(line);
        match request(record) {
            Some(request) => self.requests.push(request),
            None => skipped.add(line, "a record with neither a latency nor an error"),
        }
    }

    pub(crate) fn finish(mut self) -> Option<Found> {
        let mut found = Found::new("AIPerf records").at(self.first_line?);
        self.requests.sort_by_key(|request| request.sent);
        found.origin.has_starts = true;
        found.remark("Its inter_token_latency is our TPOT, and its inter_chunk_latency our ITL.");
        self.requests.first()?;
        found.cover(self.requests);
        Some(found)
    }
}

fn request(record: &Value) -> Option<Request> {
    let (metadata, metrics) = (&record["metadata"], &record["metrics"]);
    let span = |names: &[&str]| {
        let (metric, scale) = timing(metrics, names)?;
        Nanos::from_millis_f64(metric["value"].as_f64()? * scale)
    };
    let (sent, latency) = (RunTime::new(start(record)?), span(&["request_latency"]));
    let end = latency
        .map(|latency| sent + latency)
        .or(metadata["request_end_ns"].as_u64().map(RunTime::new));
    let [input, output] = ["input_sequence_length", "output_sequence_length"]
        .map(|name| count(&metrics[name]["value"]));
    let mut request = success(sent, end.unwrap_or(sent), input, output);
    request.warmup = metadata["benchmark_phase"] == "warmup";
    request.first_token = span(&TTFT).map(|ttft| sent + ttft);
    request.first_answer = span(&["time_to_first_output_token"]).map(|span| sent + span);
    request.streamed = request.first_token.is_some();
    match timing(metrics, &["inter_chunk_latency"]) {
        Some((gaps, scale)) => {
            let gaps = items(&gaps["value"])
                .iter()
                .filter_map(|gap| Nanos::from_millis_f64(gap.as_f64()? * scale));
            request.gaps = gaps.map(Nanos::get).collect();
        }
        None => request.detail = Detail::Ends,
    }
    match &record["error"] {
        _ if metadata["was_cancelled"] == true => request.status = Status::Cancelled,
        Value::Null => _ = latency?,
        error => {
            fail(&mut request, &text(&error["message"]).unwrap_or_else(|| error.to_string()));
            let status = count(&error["code"]).and_then(|code| code.try_into().ok());
            request.error.iter_mut().for_each(|failure| failure.http_status = status);
        }
    }
    Some(request)
}

pub(crate) fn read_summary(file: &Value) -> Option<Found> {
    let metrics = file.get("records").unwrap_or(file);
    let mean = |name: &str| &metrics[name]["avg"];
    positive(mean("request_throughput")).or(positive(mean("request_latency")))?;
    let figures = |names: &[&str]| -> Option<Statistics> {
        let (metric, scale) = timing(metrics, names)?;
        statistics(|name| Some(metric[if name == "mean" { "avg" } else { name }].as_f64()? * scale))
    };
    let (mut found, config) = (Found::new("AIPerf summary"), &file["input_config"]);
    found.origin.model = text(&config["endpoint"]["model_names"][0]);
    found.origin.load = load(&config["loadgen"]);
    found.origin.stated = Stated {
        duration_s: figures(&["benchmark_duration"]).and_then(|ms| Some(ms.mean? / 1e3)),
        ok: total(mean("request_count")),
        // It leaves this out when no request failed.
        failed: total(mean("error_request_count")),
        input_tokens: total(mean("total_isl")),
        output_tokens: total(mean("total_osl")).or(total(mean("total_output_tokens"))),
        requests_per_s: positive(mean("request_throughput")),
        output_tokens_per_s: positive(mean("output_token_throughput")),
        ttft_ms: figures(&TTFT),
        tpot_ms: figures(&["inter_token_latency"]),
        itl_ms: figures(&["inter_chunk_latency"]),
        e2e_ms: figures(&["request_latency"]),
        ..Stated::default()
    };

    found.remark("Its inter_token_latency is our TPOT, and its inter_chunk_latency our ITL.");
    found.lack("Each request's times, which intervals, the batch view and most findings need: give its profile_export.jsonl.");
    Some(found)
}

fn load(settings: &Value) -> Option<Load> {
    let cap = count(&settings["concurrency"]);
    let Some(rate) = positive(&settings["request_rate"]) else {
        return Some(Load::Closed { concurrency: cap? });
    };
    let arrival =
        match settings["arrival_pattern"].as_str().or(settings["request_rate_mode"].as_str()) {
            Some("constant") => Arrival::Constant,
            Some("poisson") | None => Arrival::Poisson,
            Some(_) => return None,
        };
    Some(Load::Open { rate, arrival, cap })
}
