//! What we know of each kind of server.

use serde_json::json;

use super::{Profile, RequestExtensions, SettingName, SpeculationReport, TuningFlags};

const NO_EXTENSIONS: RequestExtensions = RequestExtensions {
    continuous_usage: false,
    chat_meta_info: false,
    token_details: false,
    timings_per_token: false,
    timing_header: None,
};

/// For software whose front end has no setting.
const MORE_SERVERS: SettingName = SettingName::new("the number of server processes");

/// What we assume of a server that we do not know.
pub(super) const UNKNOWN: Profile = Profile {
    name: "",
    owner: None,
    extensions: NO_EXTENSIONS,
    metrics_paths: &["metrics", "prometheus/metrics"],
    settings_paths: &[],
    has_cache_size_metric: false,
    translate_settings: std::convert::identity,
    setting_aliases: &[],
    concurrency_setting: SettingName::new("in vLLM, --max-num-seqs"),
    token_budget_setting: SettingName::new("in vLLM, --max-num-batched-tokens"),
    mixed_steps_setting: SettingName::new("in SGLang, --enable-mixed-chunk"),
    kv_cache_setting: SettingName::new("in vLLM, --gpu-memory-utilization"),
    front_end_setting: SettingName::new("in vLLM, --api-server-count")
        .or_in_process("the number of processes that feed the engine"),
    tuning_flags: TuningFlags { slots: None, token_budget: None, kv_tokens: None },
    prefills_first: false,
    speculation_report: SpeculationReport::Nowhere,
};

pub(super) const VLLM: Profile = Profile {
    name: "vLLM",
    owner: Some("vllm"),
    extensions: RequestExtensions { continuous_usage: true, ..NO_EXTENSIONS },
    settings_paths: &["version"],
    has_cache_size_metric: true,
    concurrency_setting: SettingName::new("its --max-num-seqs").or_in_process("its max_num_seqs"),
    token_budget_setting: SettingName::new("its --max-num-batched-tokens")
        .or_in_process("its max_num_batched_tokens"),
    mixed_steps_setting: SettingName::new("its --enable-chunked-prefill")
        .or_in_process("its enable_chunked_prefill"),
    kv_cache_setting: SettingName::new("its --gpu-memory-utilization")
        .or_in_process("its gpu_memory_utilization"),
    front_end_setting: SettingName::new("its --api-server-count")
        .or_in_process("the number of processes that feed the engine"),
    tuning_flags: TuningFlags {
        slots: Some("--max-num-seqs"),
        token_budget: Some("--max-num-batched-tokens"),
        kv_tokens: None,
    },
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
        ("max_sequence_length", "context_length"),
        ("scheduling_policy", "schedule_policy"),
        ("decoding_mode", "speculative_algorithm"),
    ],
    concurrency_setting: SettingName::new("its --max-running-requests"),
    token_budget_setting: SettingName::new("its --chunked-prefill-size"),
    mixed_steps_setting: SettingName::new("its --enable-mixed-chunk"),
    kv_cache_setting: SettingName::new("its --mem-fraction-static"),
    front_end_setting: SettingName::new("its --tokenizer-worker-num"),
    tuning_flags: TuningFlags {
        slots: Some("--max-running-requests"),
        token_budget: Some("--chunked-prefill-size"),
        kv_tokens: Some("--max-total-tokens"),
    },
    prefills_first: true,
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
    concurrency_setting: SettingName::new("its --max_batch_size"),
    token_budget_setting: SettingName::new("its --max_num_tokens"),
    kv_cache_setting: SettingName::new("its --kv_cache_free_gpu_memory_fraction"),
    front_end_setting: SettingName::new("its --num_postprocess_workers"),
    tuning_flags: TuningFlags {
        slots: Some("--max_batch_size"),
        token_budget: Some("--max_num_tokens"),
        kv_tokens: None,
    },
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
    concurrency_setting: SettingName::new("its --parallel"),
    token_budget_setting: SettingName::new("its --batch-size"),
    mixed_steps_setting: SettingName::new("its --cont-batching"),
    kv_cache_setting: SettingName::new("its --ctx-size"),
    front_end_setting: SettingName::new("its --threads-http"),
    tuning_flags: TuningFlags {
        slots: Some("--parallel"),
        token_budget: Some("--batch-size"),
        kv_tokens: Some("--ctx-size"),
    },
    speculation_report: SpeculationReport::InReplies,
    ..UNKNOWN
};

pub(super) const LMDEPLOY: Profile = Profile {
    name: "LMDeploy",
    owner: Some("lmdeploy"),
    concurrency_setting: SettingName::new("its --max-batch-size"),
    token_budget_setting: SettingName::new("its --max-prefill-token-num"),
    kv_cache_setting: SettingName::new("its --cache-max-entry-count"),
    front_end_setting: MORE_SERVERS,
    tuning_flags: TuningFlags {
        slots: Some("--max-batch-size"),
        token_budget: Some("--max-prefill-token-num"),
        kv_tokens: None,
    },
    ..UNKNOWN
};

pub(super) const OLLAMA: Profile = Profile {
    name: "Ollama",
    owner: Some("library"),
    settings_paths: &["api/version"],
    concurrency_setting: SettingName::new("OLLAMA_NUM_PARALLEL"),
    token_budget_setting: SettingName::new("the model's num_batch"),
    kv_cache_setting: SettingName::new("the model's num_ctx"),
    front_end_setting: MORE_SERVERS,
    ..UNKNOWN
};

pub(super) const FLEXFLOW: Profile = Profile {
    name: "FlexFlow",
    concurrency_setting: SettingName::new("its max_requests_per_batch"),
    token_budget_setting: SettingName::new("its max_tokens_per_batch"),
    kv_cache_setting: SettingName::new("the memory for its KV cache"),
    front_end_setting: MORE_SERVERS,
    ..UNKNOWN
};

pub(super) const TRANSFORMERS: Profile = Profile {
    name: "transformers",
    concurrency_setting: UNKNOWN.concurrency_setting.or_in_process("a larger batch"),
    token_budget_setting: SettingName::new("its max_batch_tokens"),
    kv_cache_setting: SettingName::new("its num_blocks"),
    front_end_setting: MORE_SERVERS,
    ..UNKNOWN
};
