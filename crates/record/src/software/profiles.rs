//! What we know of each kind of server.

use serde_json::json;

use super::Knob::{
    self, Adapters, FrontEnd, KvCache, MixedSteps, PrefixCache, Priority, Slots, TokenBudget,
};
use super::{Profile, RequestExtensions, SpeculationReport};
use crate::Tunable::{MaxNumBatchedTokens, MaxNumSeqs, Ranks, StreamInterval};

const NO_EXTENSIONS: RequestExtensions = RequestExtensions {
    continuous_usage: false,
    chat_meta_info: false,
    token_details: false,
    worker_details: false,
    timings_per_token: false,
    timing_header: None,
};

/// For software whose front end has no setting.
const MORE_SERVERS: (Knob, &str) = (FrontEnd, "the number of server processes");
const MORE_FEEDERS: (Knob, &str) = (FrontEnd, "the number of processes that feed the engine");

/// What we assume of a server that we do not know.
pub(super) const UNKNOWN: Profile = Profile {
    name: "",
    owner: None,
    extensions: NO_EXTENSIONS,
    metrics_paths: &["metrics", "prometheus/metrics"],
    settings_paths: &[],
    has_settings_in_metrics: false,
    translate_settings: std::convert::identity,
    setting_aliases: &[],
    settings: &[
        (Slots, "in vLLM, --max-num-seqs"),
        (TokenBudget, "in vLLM, --max-num-batched-tokens"),
        (MixedSteps, "in SGLang, --enable-mixed-chunk"),
        (KvCache, "in vLLM, --gpu-memory-utilization"),
        (Adapters, "in vLLM, --max-loras"),
        (Priority, "in vLLM, --scheduling-policy priority"),
        (FrontEnd, "in vLLM, --api-server-count"),
    ],
    in_process_settings: Some(&[
        (Slots, "in vLLM, max_num_seqs"),
        (TokenBudget, "in vLLM, max_num_batched_tokens"),
        (KvCache, "in vLLM, gpu_memory_utilization"),
        MORE_FEEDERS,
    ]),
    flags: |_, _, _| None,
    needs_budget_for_slots: false,
    prefills_first: false,
    output_reserve: None,
    speculation_report: SpeculationReport::Nowhere,
};

pub(super) const VLLM: Profile = Profile {
    name: "vLLM",
    owner: Some("vllm"),
    extensions: RequestExtensions { continuous_usage: true, ..NO_EXTENSIONS },
    settings_paths: &["version"],
    has_settings_in_metrics: true,
    settings: &[
        (Slots, "its --max-num-seqs"),
        (TokenBudget, "its --max-num-batched-tokens, but not below its slots"),
        (KvCache, "its --gpu-memory-utilization"),
        (Adapters, "its --max-loras"),
        (Priority, "its --scheduling-policy priority"),
        (FrontEnd, "its --api-server-count"),
    ],
    in_process_settings: Some(&[
        (Slots, "its max_num_seqs"),
        (TokenBudget, "its max_num_batched_tokens, but not below its slots"),
        (KvCache, "its gpu_memory_utilization"),
        MORE_FEEDERS,
    ]),
    flags: |tunable, value, _| match tunable {
        MaxNumSeqs => Some(format!("--max-num-seqs {value}")),
        MaxNumBatchedTokens => Some(format!("--max-num-batched-tokens {value}")),
        StreamInterval => Some(format!("--stream-interval {value}")),
        Ranks => Some(format!("--data-parallel-size {value}")),
        _ => None,
    },
    needs_budget_for_slots: true,
    output_reserve: Some(0.0),
    speculation_report: SpeculationReport::InMetrics,
    ..UNKNOWN
};

pub(super) const SGLANG: Profile = Profile {
    name: "SGLang",
    owner: Some("sglang"),
    extensions: RequestExtensions {
        continuous_usage: true,
        chat_meta_info: true,
        token_details: true,
        ..NO_EXTENSIONS
    },
    settings_paths: &["server_info", "get_server_info"],
    translate_settings: |mut info| {
        // The scheduler chooses this limit if it was not set, and may lower one that was.
        if let Some([state]) = info["internal_states"].as_array().map(Vec::as_slice) {
            info["max_batch_size"] = state["effective_max_running_requests_per_dp"].clone();
        }
        info
    },
    setting_aliases: &[
        ("max_batch_size", "max_running_requests"),
        ("max_num_tokens", "chunked_prefill_size"),
        ("kv_cache_tokens", "max_total_num_tokens"),
        ("block_tokens", "page_size"),
        ("max_sequence_length", "context_length"),
        ("scheduling_policy", "schedule_policy"),
        ("decoding_mode", "speculative_algorithm"),
    ],
    settings: &[
        (Slots, "its --max-running-requests"),
        (TokenBudget, "its --chunked-prefill-size, a multiple of --page-size"),
        (Priority, "its --enable-priority-scheduling"),
        (MixedSteps, "its --enable-mixed-chunk"),
        (KvCache, "its --mem-fraction-static"),
        (FrontEnd, "its --tokenizer-worker-num"),
    ],
    in_process_settings: None,
    // Its --max-total-tokens can only make the cache smaller.
    flags: |tunable, value, _| match tunable {
        MaxNumSeqs => Some(format!("--max-running-requests {value}")),
        MaxNumBatchedTokens => Some(format!("--chunked-prefill-size {value}")),
        _ => None,
    },
    prefills_first: true,
    // It starts at 0.7, and falls to this within 600 steps.
    output_reserve: Some(0.1),
    ..UNKNOWN
};

pub(super) const TENSORRT_LLM: Profile = Profile {
    name: "TensorRT-LLM",
    owner: Some("tensorrt_llm"),
    extensions: RequestExtensions {
        timing_header: Some(("X-TRTLLM-return-metrics", "1")),
        ..NO_EXTENSIONS
    },
    // Its `/metrics` is JSON, and reading it would empty it for the server's owner.
    metrics_paths: &["prometheus/metrics"],
    settings_paths: &["version"],
    settings: &[
        (Slots, "its --max_batch_size"),
        (TokenBudget, "its --max_num_tokens, with --enable_chunked_prefill"),
        (KvCache, "its --kv_cache_free_gpu_memory_fraction"),
        (FrontEnd, "its --num_serve_frontends where it has that, or more server processes"),
    ],
    in_process_settings: Some(&[
        (Slots, "its max_batch_size"),
        (TokenBudget, "its max_num_tokens, with enable_chunked_prefill"),
        (KvCache, "its kv_cache_config.free_gpu_memory_fraction"),
        MORE_FEEDERS,
    ]),
    // Without chunks, it refuses a prompt that is longer than the budget.
    flags: |tunable, value, _| match tunable {
        MaxNumSeqs => Some(format!("--max_batch_size {value}")),
        MaxNumBatchedTokens => Some(format!("--max_num_tokens {value} --enable_chunked_prefill")),
        _ => None,
    },
    output_reserve: Some(1.0),
    ..UNKNOWN
};

pub(super) const LLAMA_CPP: Profile = Profile {
    name: "llama.cpp",
    owner: Some("llamacpp"),
    extensions: RequestExtensions { timings_per_token: true, ..NO_EXTENSIONS },
    settings_paths: &["props"],
    translate_settings: |props| {
        let context = &props["default_generation_settings"]["n_ctx"];
        json!({
            "version": props["build_info"],
            "model_path": props["model_path"],
            "max_batch_size": props["total_slots"],
            "max_sequence_length": context,
            // Several slots may share one cache or have one each, and it does not say which.
            "kv_cache_tokens": (props["total_slots"] == 1).then_some(context),
        })
    },
    settings: &[
        (Slots, "its --parallel, with --ctx-size raised in proportion"),
        (TokenBudget, "its --batch-size"),
        (KvCache, "its --ctx-size"),
        (PrefixCache, "its --cache-ram"),
        MORE_SERVERS,
    ],
    in_process_settings: None,
    flags: |tunable, value, engine| match tunable {
        // The slots share out the context, so more of them would each take shorter requests.
        MaxNumSeqs => {
            let context = value * u64::from(engine.max_sequence_length?);
            Some(format!("--parallel {value} --ctx-size {context}"))
        }
        MaxNumBatchedTokens => Some(format!("--batch-size {value}")),
        _ => None,
    },
    speculation_report: SpeculationReport::InReplies,
    ..UNKNOWN
};

pub(super) const LMDEPLOY: Profile = Profile {
    name: "LMDeploy",
    owner: Some("lmdeploy"),
    settings: &[
        (Slots, "its --max-batch-size"),
        (TokenBudget, "its --max-prefill-token-num"),
        (KvCache, "its --cache-max-entry-count"),
        MORE_SERVERS,
    ],
    in_process_settings: None,
    flags: |tunable, value, _| match tunable {
        MaxNumSeqs => Some(format!("--max-batch-size {value}")),
        MaxNumBatchedTokens => Some(format!("--max-prefill-token-num {value}")),
        _ => None,
    },
    ..UNKNOWN
};

pub(super) const OLLAMA: Profile = Profile {
    name: "Ollama",
    owner: Some("library"),
    settings_paths: &["api/version"],
    settings: &[
        (Slots, "OLLAMA_NUM_PARALLEL"),
        (TokenBudget, "the model's num_batch"),
        (KvCache, "the model's num_ctx, which is for each request"),
        (PrefixCache, "OLLAMA_NUM_PARALLEL, as each slot keeps one context"),
        MORE_SERVERS,
    ],
    in_process_settings: None,
    ..UNKNOWN
};

pub(super) const FLEXFLOW: Profile = Profile {
    name: "FlexFlow",
    settings: &[
        (Slots, "its max_requests_per_batch"),
        (TokenBudget, "its max_tokens_per_batch"),
        (KvCache, "its num_kv_cache_slots"),
        MORE_SERVERS,
    ],
    in_process_settings: None,
    ..UNKNOWN
};

pub(super) const TRANSFORMERS: Profile = Profile {
    name: "transformers",
    settings: &[
        (Slots, "its --continuous-batching"),
        (TokenBudget, "its --cb-max-batch-tokens"),
        (KvCache, "its --cb-max-memory-percent"),
        (FrontEnd, "its --api-server-count"),
    ],
    // The adapter calls `generate`, which has no token budget and no cache of a set size.
    in_process_settings: Some(&[(Slots, "a larger batch, and the adapter's max_batch")]),
    ..UNKNOWN
};

pub(super) const DYNAMO: Profile = Profile {
    name: "Dynamo",
    owner: Some("nvidia"),
    extensions: RequestExtensions { continuous_usage: true, worker_details: true, ..NO_EXTENSIONS },
    has_settings_in_metrics: true,
    settings: &[
        (Slots, "on vLLM workers, --max-num-seqs"),
        (TokenBudget, "on vLLM workers, --max-num-batched-tokens"),
        (MixedSteps, "on SGLang workers, --enable-mixed-chunk"),
        (KvCache, "on vLLM workers, --gpu-memory-utilization"),
        (FrontEnd, "the number of its frontends"),
    ],
    ..UNKNOWN
};
