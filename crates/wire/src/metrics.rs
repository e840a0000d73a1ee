//! Maps what servers and GPU exporters say of themselves onto the record's names.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;
use tokentime_record::{GpuSample, Nanos, RunTime, ServedRequest, ServerCounts, ServerSample};

use crate::prometheus::{self, Series};

/// Names without their server's prefix. Of several that a server has, the first is used.
type Names = &'static [&'static str];

const PREFIXES: [&str; 4] = ["vllm", "sglang", "trtllm", "llamacpp"];
const RUNNING: Names = &["num_requests_running", "num_running_reqs", "requests_processing"];
const WAITING: Names = &["num_requests_waiting", "num_queue_reqs", "requests_deferred"];
const KV_USAGE: Names = &[
    "kv_cache_usage_perc",
    "gpu_cache_usage_perc",
    "token_usage",
    "kv_cache_utilization",
    "kv_cache_usage_ratio",
];

const BY_POSITION: Names = &["spec_decode_num_accepted_tokens_per_pos_total"];
const MAX_POSITIONS: usize = 64;

type Counter = fn(&mut ServerCounts) -> &mut Option<f64>;

const COUNTERS: [(Counter, Names); 12] = [
    (|c| &mut c.requests, &["request_success_total", "num_requests_total"]),
    (|c| &mut c.output_tokens, &["generation_tokens_total", "tokens_predicted_total"]),
    (
        |c| &mut c.queue_s,
        &["request_queue_time_seconds_sum", "time_in_queue_requests_sum", "queue_time_seconds_sum"],
    ),
    (
        |c| &mut c.queue_count,
        &[
            "request_queue_time_seconds_count",
            "time_in_queue_requests_count",
            "queue_time_seconds_count",
        ],
    ),
    // llama.cpp has a sum with no count.
    (|c| &mut c.prefill_s, &["request_prefill_time_seconds_sum", "prompt_seconds_total"]),
    (|c| &mut c.prefill_count, &["request_prefill_time_seconds_count"]),
    (
        |c| &mut c.cache_queries,
        &["prefix_cache_queries_total", "gpu_prefix_cache_queries_total", "prompt_tokens_total"],
    ),
    (
        |c| &mut c.cache_hits,
        &["prefix_cache_hits_total", "gpu_prefix_cache_hits_total", "cached_tokens_total"],
    ),
    (|c| &mut c.preemptions, &["num_preemptions_total", "num_retracted_requests_total"]),
    (|c| &mut c.draft_steps, &["spec_decode_num_drafts_total", "spec_verify_calls_total"]),
    (|c| &mut c.drafted_tokens, &["spec_decode_num_draft_tokens_total"]),
    (|c| &mut c.accepted_tokens, &["spec_decode_num_accepted_tokens_total"]),
];

/// Turns a server's scrapes into samples whose counts start at its first.
#[derive(Default)]
pub struct MetricsReader {
    /// Each counter's series at the latest scrape that had it.
    previous: HashMap<(usize, String), f64>,
    counts: ServerCounts,
    by_position: Vec<f64>,
    resets: u32,
    has_begun: bool,
}

impl MetricsReader {
    /// `None` if `text` has no metric that we know.
    pub fn read(&mut self, text: &str, at: RunTime) -> Option<ServerSample> {
        let all: Vec<Series> = prometheus::series(text).filter_map(without_prefix).collect();
        let gauge = |names| {
            // SGLang repeats its total for each priority.
            named(&all, names)
                .filter(|one| one.label("priority").is_none())
                .map(|one| one.value)
                .collect::<Vec<_>>()
        };
        let (running, sum) =
            (gauge(RUNNING), |values: &[f64]| values.iter().copied().reduce(|a, b| a + b));
        let mut was_reset = false;
        let mut rise = |counter: usize, one: &Series| {
            // A labelled series appears only with its first use, so it rose from zero.
            let start = if self.has_begun { 0.0 } else { one.value };
            let before =
                self.previous.insert((counter, one.labels.into()), one.value).unwrap_or(start);
            was_reset |= one.value < before;
            one.value - if one.value < before { 0.0 } else { before }
        };
        for (number, (counter, names)) in COUNTERS.iter().enumerate() {
            named(&all, names)
                .for_each(|one| *counter(&mut self.counts).get_or_insert(0.0) += rise(number, one));
        }
        for one in named(&all, BY_POSITION) {
            if let Some(position) = one
                .label("position")
                .and_then(|text| text.parse::<usize>().ok())
                .filter(|&at| at < MAX_POSITIONS)
            {
                self.by_position.resize(self.by_position.len().max(position + 1), 0.0);
                self.by_position[position] += rise(COUNTERS.len(), one);
            }
        }
        self.resets += u32::from(was_reset);
        self.has_begun |= !all.is_empty();
        (!all.is_empty()).then(|| ServerSample {
            at,
            engines: running.len().max(1) as u32,
            running: sum(&running),
            waiting: sum(&gauge(WAITING)),
            kv_cache_usage: gauge(KV_USAGE).into_iter().reduce(f64::max),
            resets: self.resets,
            counts: self.counts,
            accepted_by_position: self.by_position.clone(),
        })
    }
}

/// Some exporters turn the colon of `vllm:` into an underscore.
fn without_prefix(one: Series) -> Option<Series> {
    let name = PREFIXES
        .iter()
        .find_map(|prefix| one.name.strip_prefix(prefix)?.strip_prefix([':', '_']))?;
    Some(Series { name, ..one })
}

fn named<'a>(all: &'a [Series<'a>], names: Names) -> impl Iterator<Item = &'a Series<'a>> {
    let present = names.iter().find(|name| all.iter().any(|one| one.name == **name));
    all.iter().filter(move |one| Some(&one.name) == present)
}

/// The GPUs of a DCGM exporter's scrape.
pub fn dcgm_samples(text: &str, at: RunTime) -> Vec<GpuSample> {
    let mut gpus = BTreeMap::<String, GpuSample>::new();
    for one in prometheus::series(text) {
        let (Some(field), Some(index)) = (one.name.strip_prefix("DCGM_FI_DEV_"), one.label("gpu"))
        else {
            continue;
        };
        let gpu = one.label("Hostname").map_or(index.into(), |host| format!("{host}/{index}"));
        let name = one.label("modelName").map(String::from);
        let sample =
            gpus.entry(gpu.clone()).or_insert(GpuSample { at, gpu, name, ..GpuSample::default() });
        match field {
            "GPU_UTIL" => sample.utilisation = Some(one.value / 100.0),
            "FB_USED" => sample.memory_bytes = Some(one.value * f64::from(1 << 20)),
            "POWER_USAGE" => sample.power_w = Some(one.value),
            "TOTAL_ENERGY_CONSUMPTION" => sample.energy_j = Some(one.value / 1e3),
            _ => {}
        }
    }
    gpus.into_values().collect()
}

/// The requests in a body of trtllm-serve's `/perf_metrics`; `None` if it is not such a body.
pub fn served_requests(body: &[u8]) -> Option<Vec<ServedRequest>> {
    let read = |item: &Value| {
        let time = |name: &str| {
            Nanos::from_millis_f64(item["perf_metrics"]["timing_metrics"][name].as_f64()? * 1e3)
        };
        Some(ServedRequest {
            arrived: time("arrival_time")?,
            scheduled: time("first_scheduled_time")?,
            first_token: time("first_token_time")?,
        })
    };
    Some(serde_json::from_slice::<Vec<Value>>(body).ok()?.iter().filter_map(read).collect())
}
