//! The Prometheus metrics of each server and router, under our names.
//!
//! A metric is listed only where it means what ours does. One that merely has the same name is left out.

use crate::{Nanos, SloMetric, Software};
use Formula::{Except, Labelled, Millis, Observed, Series, Sum};

/// A figure that we read from a server's Prometheus metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Metric {
    /// The engines behind a router.
    Engines,
    Running,
    Waiting,
    KvCacheUsage,
    Transferring,
    TransferSeconds,
    TransferCount,
    TransferredTokens,
    ExternalTokens,
    Requests,
    InputTokens,
    OutputTokens,
    Steps,
    StepTokens,
    QueueSeconds,
    QueueCount,
    PrefillSeconds,
    PrefillCount,
    CacheQueries,
    CacheHits,
    Preemptions,
    DraftSteps,
    DraftedTokens,
    AcceptedTokens,
    AcceptedByPosition,
}

/// Which series give a metric. Their names have no prefix.
#[derive(Clone, Copy, Debug)]
pub enum Formula {
    Series(&'static str),
    /// One in milliseconds, for a metric in seconds.
    Millis(&'static str),
    /// The first, and the second where the page has it too.
    Sum(&'static str, &'static str),
    /// Those that have a label with this value.
    Labelled(&'static str, (&'static str, &'static str)),
    /// Those that do not.
    Except(&'static str, (&'static str, &'static str)),
    /// A histogram's sum, once its count shows that anything is observed in it.
    Observed {
        sum: &'static str,
        count: &'static str,
    },
}

impl Formula {
    fn reads(self, name: &str) -> bool {
        match self {
            Series(own) | Millis(own) | Labelled(own, _) | Except(own, _) => own == name,
            Sum(first, second) | Observed { sum: first, count: second } => {
                first == name || second == name
            }
        }
    }
}

type Table = &'static [(Metric, Formula)];

/// Software whose metrics share a prefix.
pub struct Exporter {
    pub prefix: &'static str,
    /// If a metric has several formulas, the best comes first.
    tables: &'static [Table],
    /// It counts for all the engines behind it.
    pub is_router: bool,
    /// How old its gauges may be, if it sets them on a timer.
    pub gauge_age: Nanos,
}

const fn engine(prefix: &'static str, tables: &'static [Table]) -> Exporter {
    Exporter { prefix, tables, is_router: false, gauge_age: Nanos::ZERO }
}

const fn router(prefix: &'static str, tables: &'static [Table]) -> Exporter {
    Exporter { is_router: true, ..engine(prefix, tables) }
}

/// If a page has one metric from two of these, the earlier is used.
static EXPORTERS: [Exporter; 11] = [
    engine("vllm", &[VLLM, VLLM_GAUGES, VLLM_REQUESTS, VLLM_QUEUE, VLLM_DRAFTS]),
    engine("sglang", &[SGLANG]),
    engine("trtllm", &[TENSORRT_LLM, VLLM_REQUESTS, VLLM_QUEUE, VLLM_DRAFTS]),
    engine("llamacpp", &[LLAMA_CPP, VLLM_DRAFTS]),
    Exporter {
        gauge_age: Nanos::from_secs(10),
        ..engine("lmdeploy", &[LMDEPLOY, VLLM_GAUGES, VLLM_REQUESTS, VLLM_DRAFTS])
    },
    engine("tgi", &[TGI]),
    engine("nv_trt_llm", &[TRITON_ENGINE]),
    engine("nv_llm", &[TRITON_REPLIES]),
    router("dynamo_frontend", &[DYNAMO]),
    router("llm_d_epp", &[LLM_D]),
    router("inference", &[OLDER_LLM_D]),
];

/// These start with an engine's prefix, and have none of its metrics.
const FOREIGN_PREFIXES: [&str; 1] = ["vllm_router_"];

impl Exporter {
    /// The exporter of a series, and the rest of its name. Some turn `vllm:` into `vllm_`.
    pub fn of(name: &str) -> Option<(&'static Self, &str)> {
        if FOREIGN_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            return None;
        }
        EXPORTERS.iter().find_map(|exporter| {
            Some((exporter, name.strip_prefix(exporter.prefix)?.strip_prefix([':', '_'])?))
        })
    }

    /// The latency that its histogram of this name holds, in seconds.
    pub fn latency(&self, name: &str) -> Option<SloMetric> {
        Some(match (self.prefix, name) {
            (_, "time_to_first_token_seconds") => SloMetric::Ttft,
            (_, "e2e_request_latency_seconds")
            | ("dynamo_frontend", "request_duration_seconds") => SloMetric::E2e,
            ("tgi", "request_duration") => SloMetric::E2e,
            ("trtllm", "time_per_output_token_seconds")
            | (_, "request_time_per_output_token_seconds") => SloMetric::Tpot,
            (_, "inter_token_latency_seconds") => SloMetric::Itl,
            _ => return None,
        })
    }

    /// Absent for a router, and for a server that we know only by its metrics.
    pub fn software(&self) -> Option<Software> {
        if self.prefix == "trtllm" {
            Some(Software::TensorRtLlm)
        } else {
            Software::from_owner(self.prefix)
        }
    }

    /// Whether we read its series of this name.
    pub fn reads(&self, name: &str) -> bool {
        self.formulas().any(|(_, formula)| formula.reads(name))
    }

    fn formulas(&self) -> impl Iterator<Item = (Metric, Formula)> {
        self.tables.iter().copied().flatten().copied()
    }
}

impl Metric {
    /// Each way to read this metric, the best first.
    pub fn formulas(self) -> impl Iterator<Item = (&'static Exporter, Formula)> {
        EXPORTERS.iter().flat_map(move |exporter| {
            let own = exporter.formulas().filter(move |(metric, _)| *metric == self);
            own.map(move |(_, formula)| (exporter, formula))
        })
    }
}

const VLLM_CACHED: &str = "prompt_tokens_cached_by_source_total";

const VLLM: Table = &[
    (Metric::KvCacheUsage, Series("kv_cache_usage_perc")),
    (Metric::KvCacheUsage, Series("gpu_cache_usage_perc")),
    (Metric::CacheQueries, Series("prefix_cache_queries_total")),
    (Metric::CacheQueries, Series("gpu_prefix_cache_queries_total")),
    // An offloaded context is a hit. One that a prefill server has just sent over is not.
    (Metric::CacheHits, Except(VLLM_CACHED, ("source", "p2p"))),
    (Metric::CacheHits, Sum("prefix_cache_hits_total", "external_prefix_cache_hits_total")),
    (Metric::CacheHits, Series("gpu_prefix_cache_hits_total")),
    (Metric::Preemptions, Series("num_preemptions_total")),
    (Metric::Steps, Series("iteration_tokens_total_count")),
    (Metric::StepTokens, Series("iteration_tokens_total_sum")),
    // Few connectors name their source, and older versions have no name for any.
    (Metric::ExternalTokens, Labelled(VLLM_CACHED, ("source", "external_unspecified"))),
    (Metric::ExternalTokens, Series("external_prefix_cache_hits_total")),
    (Metric::TransferredTokens, Labelled(VLLM_CACHED, ("source", "p2p"))),
    (Metric::Transferring, Labelled("num_requests_kv_fetch_by_stage", ("stage", "in_progress"))),
    (Metric::TransferSeconds, Series("nixl_xfer_time_seconds_sum")),
    (Metric::TransferCount, Series("nixl_xfer_time_seconds_count")),
];

/// Other servers have copied these four groups of vLLM's names.
const VLLM_GAUGES: Table = &[
    (Metric::Running, Series("num_requests_running")),
    (Metric::Waiting, Series("num_requests_waiting")),
];

const VLLM_REQUESTS: Table = &[
    (Metric::Requests, Series("request_success_total")),
    (Metric::InputTokens, Series("prompt_tokens_total")),
    (Metric::OutputTokens, Series("generation_tokens_total")),
    (Metric::PrefillSeconds, Series("request_prefill_time_seconds_sum")),
    (Metric::PrefillCount, Series("request_prefill_time_seconds_count")),
];

const VLLM_QUEUE: Table = &[
    (Metric::QueueSeconds, Series("request_queue_time_seconds_sum")),
    (Metric::QueueSeconds, Series("time_in_queue_requests_sum")),
    (Metric::QueueCount, Series("request_queue_time_seconds_count")),
    (Metric::QueueCount, Series("time_in_queue_requests_count")),
];

const VLLM_DRAFTS: Table = &[
    (Metric::DraftSteps, Series("spec_decode_num_drafts_total")),
    (Metric::DraftedTokens, Series("spec_decode_num_draft_tokens_total")),
    (Metric::AcceptedTokens, Series("spec_decode_num_accepted_tokens_total")),
    (Metric::AcceptedByPosition, Series("spec_decode_num_accepted_tokens_per_pos_total")),
];

/// From the start of a request's first chunk to the end of its last.
const SGLANG_PREFILL: (&str, &str) = ("stage", "prefill_forward");

const SGLANG: Table = &[
    (Metric::Running, Series("num_running_reqs")),
    // A decode server's requests wait for room in a queue of their own.
    (Metric::Waiting, Sum("num_queue_reqs", "num_decode_prealloc_queue_reqs")),
    // The decode server's own queue of transfers also holds the requests that are still in prefill.
    (Metric::Transferring, Series("num_prefill_inflight_queue_reqs")),
    (Metric::TransferSeconds, Millis("kv_transfer_latency_ms_sum")),
    (Metric::TransferCount, Series("kv_transfer_latency_ms_count")),
    (Metric::KvCacheUsage, Series("token_usage")),
    (Metric::Requests, Series("num_requests_total")),
    (Metric::InputTokens, Series("prompt_tokens_total")),
    (Metric::OutputTokens, Series("generation_tokens_total")),
    (Metric::QueueSeconds, Series("queue_time_seconds_sum")),
    (Metric::QueueCount, Series("queue_time_seconds_count")),
    (Metric::PrefillSeconds, Labelled("per_stage_req_latency_seconds_sum", SGLANG_PREFILL)),
    (Metric::PrefillCount, Labelled("per_stage_req_latency_seconds_count", SGLANG_PREFILL)),
    (Metric::CacheQueries, Series("prompt_tokens_total")),
    (Metric::CacheHits, Series("cached_tokens_total")),
    (Metric::Preemptions, Series("num_retracted_requests_total")),
    (Metric::DraftSteps, Series("spec_verify_calls_total")),
];

/// Its `num_requests_running` includes some that wait, and its `num_requests_waiting` misses nearly all.
/// Its counts of drafts under vLLM's names are of one data-parallel rank, so those by position come first.
const TENSORRT_LLM: Table = &[
    (Metric::Running, Series("num_scheduled_requests")),
    (Metric::KvCacheUsage, Series("kv_cache_utilization")),
    (Metric::CacheQueries, Series("prompt_tokens_total")),
    // The counter appears only with the first hit, and the histogram with the first request.
    (Metric::CacheHits, Series("prompt_cached_tokens_per_request_sum")),
    (Metric::CacheHits, Series("prompt_cached_tokens_total")),
    // Every draft has a first token.
    (Metric::DraftSteps, Labelled("spec_decode_drafted_tokens_total", ("token_position", "0"))),
    (Metric::DraftedTokens, Series("spec_decode_drafted_tokens_total")),
    (Metric::AcceptedTokens, Series("spec_decode_accepted_tokens_total")),
    (Metric::AcceptedByPosition, Series("spec_decode_accepted_tokens_total")),
];

const LLAMA_CPP: Table = &[
    (Metric::Running, Series("requests_processing")),
    (Metric::Waiting, Series("requests_deferred")),
    (Metric::KvCacheUsage, Series("kv_cache_usage_ratio")),
    (Metric::InputTokens, Sum("prompt_tokens_total", "prompt_tokens_cached_total")),
    (Metric::OutputTokens, Series("tokens_predicted_total")),
    // It has no count to go with this sum.
    (Metric::PrefillSeconds, Series("prompt_seconds_total")),
    // Its total of prompt tokens leaves out the cached ones.
    (Metric::CacheQueries, Sum("prompt_tokens_total", "prompt_tokens_cached_total")),
    (Metric::CacheHits, Series("prompt_tokens_cached_total")),
];

/// Requests past its batch size wait in front of the engine, which its queue time leaves out.
const LMDEPLOY: Table = &[
    (Metric::Waiting, Sum("num_requests_waiting", "num_api_requests_waiting")),
    (Metric::KvCacheUsage, Series("gpu_cache_usage_perc")),
    (Metric::CacheQueries, Series("request_prompt_tokens_sum")),
    (Metric::CacheHits, Series("cached_tokens_total")),
];

/// It times the prefill of a batch, and not of a request.
const TGI: Table = &[
    (Metric::Running, Series("batch_current_size")),
    (Metric::Waiting, Series("queue_size")),
    (Metric::Requests, Series("request_success")),
    (Metric::OutputTokens, Series("request_generated_tokens_sum")),
    (Metric::QueueSeconds, Series("request_queue_duration_sum")),
    (Metric::QueueCount, Series("request_queue_duration_count")),
];

/// Its TensorRT-LLM backend, whose `waiting` leaves out the requests past the batch size. Triton's own
/// `nv_inference_` series count a request in each model of an ensemble, and their queue is not the engine's.
const TRITON_ENGINE: Table = &[
    (Metric::Running, Labelled("request_metrics", ("request_type", "active"))),
    (Metric::KvCacheUsage, Labelled("kv_cache_block_metrics", ("kv_cache_block_type", "fraction"))),
];

const TRITON_REPLIES: Table = &[
    (Metric::Requests, Series("output_token_len_count")),
    (Metric::OutputTokens, Series("output_token_len_sum")),
];

/// Its `queued_requests` include those in prefill, and its `inflight_requests` those that wait.
const DYNAMO: Table = &[
    (Metric::Requests, Series("requests_total")),
    (Metric::OutputTokens, Series("output_tokens_total")),
    (Metric::CacheQueries, Series("input_sequence_tokens_sum")),
    // It stays empty if the engines do not report their cached tokens.
    (Metric::CacheHits, Observed { sum: "cached_tokens_sum", count: "cached_tokens_count" }),
];

/// Its `request_running` includes the requests that wait, and it has only the mean of the KV caches.
const LLM_D: Table = &[
    (Metric::Engines, Series("ready_endpoints")),
    (Metric::Waiting, Sum("per_endpoint_queue_size", "flow_control_queue_size")),
    (Metric::Requests, Series("request_duration_seconds_count")),
    (Metric::OutputTokens, Series("request_output_tokens_sum")),
    (Metric::CacheQueries, Series("request_input_tokens_sum")),
    (Metric::CacheHits, Series("request_cached_tokens_sum")),
];

/// The same, under the names of Kubernetes' Gateway API Inference Extension.
const OLDER_LLM_D: Table = &[
    (Metric::Engines, Series("pool_ready_pods")),
    (Metric::Waiting, Sum("pool_per_pod_queue_size", "extension_flow_control_queue_size")),
    (Metric::Requests, Series("objective_request_duration_seconds_count")),
    (Metric::OutputTokens, Series("objective_output_tokens_sum")),
    (Metric::CacheQueries, Series("objective_input_tokens_sum")),
    (Metric::CacheHits, Series("objective_prompt_cached_tokens_sum")),
];
