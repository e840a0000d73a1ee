//! AIPerf's `profile_export.jsonl`, and the summary beside it.

mod csv;

use serde_json::Value;
use tokentime_input::Budget;
use tokentime_record::{
    Arrival, Detail, Load, Nanos, Request, RunTime, Stated, Statistics, Status,
};

use crate::imported::ImportedRun;
use crate::memory::reserve_request;
use crate::request::{mark_failed, set_http_status, success};
use crate::skipped::Skipped;
use crate::values::{count, items, name, number, positive, statistics, total};
pub(crate) use csv::read_csv;

const TTFT: [&str; 2] = ["time_to_first_token", "ttft"];
/// The metrics that are read as times.
const TIMES: [&str; 7] = [
    TTFT[0],
    TTFT[1],
    "time_to_first_output_token",
    "inter_token_latency",
    "inter_chunk_latency",
    "request_latency",
    "benchmark_duration",
];

/// The first of a metric's names that is there, and its unit in milliseconds.
fn timing<'a>(metrics: &'a Value, names: &[&str]) -> Option<(&'a Value, f64)> {
    let metric = names.iter().find_map(|name| metrics.get(name))?;
    let scale = match metric["unit"].as_str()? {
        "ns" => 1e-6,
        "us" | "µs" => 1e-3,
        "ms" => 1.0,
        "s" | "sec" | "seconds" => 1e3,
        _ => return None,
    };
    Some((metric, scale))
}

/// A note for each time that is there, but is left out because its unit is unknown.
fn unknown_units(metrics: &Value) -> impl Iterator<Item = String> {
    let is_lost =
        move |name: &&str| !metrics[*name].is_null() && timing(metrics, &[*name]).is_none();
    TIMES
        .into_iter()
        .filter(is_lost)
        .map(|name| format!("{name} is not in ns, us, ms or sec, and is left out"))
}

/// Reasoning tokens that were counted as output but never streamed: the first token was the answer's.
fn hidden_tokens(metrics: &Value, request: &Request) -> u32 {
    let reasoning = count(&metrics["reasoning_token_count"]["value"]).unwrap_or(0);
    let starts_with_answer =
        request.first_token.is_some() && request.first_token == request.first_answer;
    if starts_with_answer && request.output_tokens > Some(reasoning) { reasoning } else { 0 }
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
    pub(crate) fn add(
        &mut self,
        line: u64,
        record: &Value,
        skipped: &mut Skipped,
        budget: &Budget,
    ) {
        self.first_line.get_or_insert(line);
        for note in unknown_units(&record["metrics"]) {
            skipped.add(line, &note);
        }
        let Some(mut request) = request(record) else {
            return skipped.add(line, "a record with neither a latency nor an error");
        };
        let hidden = hidden_tokens(&record["metrics"], &request);
        if hidden > 0 {
            request.hidden_tokens = Some(hidden);
            request.hides_reasoning = true;
        }
        if reserve_request(budget, &request) {
            self.requests.push(request);
        }
    }

    pub(crate) fn finish(mut self) -> Option<ImportedRun> {
        let mut imported = ImportedRun::new("AIPerf records").at_line(self.first_line?);
        self.requests.sort_by_key(|request| request.sent);
        imported.origin.has_starts = true;
        imported
            .add_note("Its inter_token_latency is our TPOT, and its inter_chunk_latency our ITL.");
        if self.requests.is_empty() {
            return None;
        }
        imported.set_all_requests(self.requests);
        Some(imported)
    }
}

fn request(record: &Value) -> Option<Request> {
    let metadata = &record["metadata"];
    let metrics = &record["metrics"];
    let span = |names: &[&str]| {
        let (metric, scale) = timing(metrics, names)?;
        Nanos::from_millis_f64(number(&metric["value"])? * scale)
    };
    let sent = RunTime::new(start(record)?);
    let latency = span(&["request_latency"]);
    let end = latency
        .map(|latency| sent + latency)
        .or(metadata["request_end_ns"].as_u64().map(RunTime::new));
    let tokens = |name: &str| count(&metrics[name]["value"]);
    let by_parts =
        || tokens("output_token_count")?.checked_add(tokens("reasoning_token_count").unwrap_or(0));
    let input = tokens("input_sequence_length");
    let output = tokens("output_sequence_length").or_else(by_parts);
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
            request.gaps.shrink_to_fit();
        }
        None => request.detail = Detail::Ends,
    }
    match &record["error"] {
        _ if metadata["was_cancelled"] == true => request.status = Status::Cancelled,
        Value::Null if latency.is_none() => return None,
        Value::Null => {}
        error => read_error(&mut request, error),
    }
    Some(request)
}

fn read_error(request: &mut Request, error: &Value) {
    let message = [&error["message"], &error["type"], error]
        .into_iter()
        .find_map(|text| text.as_str().filter(|text| !text.is_empty()));
    mark_failed(request, message.unwrap_or("an error with no message"));
    set_http_status(request, &error["code"]);
}

pub(crate) fn read_summary(file: &Value) -> Option<ImportedRun> {
    let metrics = file.get("records").unwrap_or(file);
    let mean = |name: &str| &metrics[name]["avg"];
    positive(mean("request_throughput"))
        .or(positive(mean("request_latency")))
        .or(positive(mean("error_request_count")))?;
    let figures = |names: &[&str]| -> Option<Statistics> {
        let (metric, scale) = timing(metrics, names)?;
        statistics(|name| Some(number(&metric[if name == "mean" { "avg" } else { name }])? * scale))
    };
    let mut imported = ImportedRun::new("AIPerf summary");
    let config = &file["input_config"];
    imported.origin.model = name(&config["endpoint"]["model_names"][0]);
    imported.origin.load = load(&config["loadgen"]);
    imported.origin.asked_output_tokens =
        positive(&config["input"]["prompt"]["output_tokens"]["mean"]);
    let failed = total(mean("error_request_count"));
    let reasoning = total(mean("total_reasoning_tokens")).unwrap_or(0);
    imported.origin.stated = Stated {
        duration_s: figures(&["benchmark_duration"]).and_then(|ms| Some(ms.mean? / 1e3)),
        // AIPerf omits `request_count` when it is zero.
        ok: total(mean("request_count"))
            .or(failed.filter(|_| metrics["request_latency"].is_null()).map(|_| 0)),
        failed,
        input_tokens: total(mean("total_isl")),
        output_tokens: total(mean("total_osl"))
            .or(total(mean("total_output_tokens")).map(|answer| answer + reasoning)),
        requests_per_s: positive(mean("request_throughput")),
        output_tokens_per_s: positive(mean("output_token_throughput")),
        total_tokens_per_s: positive(mean("total_token_throughput")),
        ttft_ms: figures(&TTFT),
        tpot_ms: figures(&["inter_token_latency"]),
        itl_ms: figures(&["inter_chunk_latency"]),
        e2e_ms: figures(&["request_latency"]),
        ..Stated::default()
    };
    imported.origin.skipped.extend(unknown_units(metrics));
    if file["was_cancelled"] == true {
        imported.add_note("The benchmark was cancelled before its end.");
    }
    if reasoning > 0
        && mean("time_to_first_output_token").is_number()
        && mean("time_to_first_output_token") == mean(TTFT[0])
    {
        imported.origin.stated.tpot_ms = None;
        imported.note_missing(format!("A true TPOT: its own is spread over {reasoning} reasoning tokens that were not streamed. TTFT holds that thinking."));
    }
    imported.add_note("Its inter_token_latency is our TPOT, and its inter_chunk_latency our ITL.");
    imported.note_missing("Each request's times, which intervals, the batch view and most findings need: give its profile_export.jsonl.");
    Some(imported)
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
