//! The kinds of server that we know, and all that we know of each.
//!
//! To add one, give it a variant, a profile in `profiles.rs`, and a place in `KNOWN`. Its
//! Prometheus names go in `metrics.rs`. Only a server whose replies have figures
//! under new names also needs those in the wire crate's `usage.rs`.

mod metrics;
mod profiles;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Engine, Server, Tunable};
pub use metrics::{Exporter, Formula, Metric};
use profiles::{
    DYNAMO, FLEXFLOW, LLAMA_CPP, LMDEPLOY, OLLAMA, SGLANG, TENSORRT_LLM, TRANSFORMERS, UNKNOWN,
    VLLM,
};

/// The software of a server or an engine. It is stored and shown as its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Software {
    Vllm,
    Sglang,
    TensorRtLlm,
    LlamaCpp,
    LmDeploy,
    Ollama,
    FlexFlow,
    Transformers,
    /// NVIDIA's front end and router, over one of the engines above.
    Dynamo,
    /// A name that a recorder or an imported file gave.
    Other(String),
}

static KNOWN: [Software; 9] = [
    Software::Vllm,
    Software::Sglang,
    Software::TensorRtLlm,
    Software::LlamaCpp,
    Software::LmDeploy,
    Software::Ollama,
    Software::FlexFlow,
    Software::Transformers,
    Software::Dynamo,
];

struct Profile {
    name: &'static str,
    /// The `owned_by` of the models in its `/v1/models`.
    owner: Option<&'static str>,
    extensions: RequestExtensions,
    /// Where to ask for Prometheus text, in order. Paths are relative to the server's root.
    metrics_paths: &'static [&'static str],
    /// Where to ask for its settings, in order.
    settings_paths: &'static [&'static str],
    /// Its metrics state some of its settings.
    has_settings_in_metrics: bool,
    /// Turns the answer into an object with the field names of `Engine`.
    translate_settings: fn(Value) -> Value,
    /// Pairs of a field of `Engine` and this software's name for it. Result files use these too.
    setting_aliases: &'static [(&'static str, &'static str)],
    /// The name of a setting in its server, in words that fit into advice.
    settings: &'static [(Knob, &'static str)],
    /// The same for an engine in the measuring program, where the names differ.
    in_process_settings: Option<&'static [(Knob, &'static str)]>,
    /// The flags that set a limit, on a server that has these other settings.
    flags: fn(Tunable, u64, &Engine) -> Option<String>,
    /// It does not start with a token budget below its slots.
    needs_budget_for_slots: bool,
    /// By default, it decodes nothing while a prompt can be prefilled.
    prefills_first: bool,
    /// The share of all output to come for which it keeps room in the KV cache, if that is known.
    output_reserve: Option<f64>,
    speculation_report: SpeculationReport,
}

/// What advice may ask the user to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Knob {
    /// How many requests run together.
    Slots,
    /// The tokens of one step, and so the size of a prefill chunk.
    TokenBudget,
    /// Whether prompts share steps with decoding.
    MixedSteps,
    /// The room for running requests.
    KvCache,
    /// The room for contexts between their turns.
    PrefixCache,
    /// How many LoRA adapters one batch may have.
    Adapters,
    /// Whether a request's `priority` is heeded.
    Priority,
    /// The workers that take in requests.
    FrontEnd,
}

/// The request fields and headers outside OpenAI's API that a server is known to understand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestExtensions {
    /// `stream_options.continuous_usage_stats`
    pub continuous_usage: bool,
    /// `return_meta_info`, in the chat API only.
    pub chat_meta_info: bool,
    /// `return_spec_tokens_details` and `return_cached_tokens_details`
    pub token_details: bool,
    /// `nvext.extra_fields`
    pub worker_details: bool,
    /// `timings_per_token`
    pub timings_per_token: bool,
    /// The name and value of a header that asks for its own times with each reply.
    pub timing_header: Option<(&'static str, &'static str)>,
}

/// Where a server always says that it uses speculative decoding.
#[derive(Clone, Copy)]
enum SpeculationReport {
    Nowhere,
    InMetrics,
    InReplies,
}

impl Software {
    fn profile(&self) -> &'static Profile {
        match self {
            Self::Vllm => &VLLM,
            Self::Sglang => &SGLANG,
            Self::TensorRtLlm => &TENSORRT_LLM,
            Self::LlamaCpp => &LLAMA_CPP,
            Self::LmDeploy => &LMDEPLOY,
            Self::Ollama => &OLLAMA,
            Self::FlexFlow => &FLEXFLOW,
            Self::Transformers => &TRANSFORMERS,
            Self::Dynamo => &DYNAMO,
            Self::Other(_) => &UNKNOWN,
        }
    }

    fn profile_of(software: Option<&Self>) -> &'static Profile {
        software.map_or(&UNKNOWN, Self::profile)
    }

    /// Recognises a server by the `owned_by` of a model that it lists.
    pub fn from_owner(owner: &str) -> Option<Self> {
        KNOWN.iter().find(|known| known.profile().owner == Some(owner)).cloned()
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Other(name) => name,
            known => known.profile().name,
        }
    }

    pub fn request_extensions(software: Option<&Self>) -> RequestExtensions {
        Self::profile_of(software).extensions
    }

    /// Where to ask for Prometheus metrics, in order, relative to the server's root.
    pub fn metrics_paths(software: Option<&Self>) -> &'static [&'static str] {
        Self::profile_of(software).metrics_paths
    }

    /// Where to ask for the engine's settings, in order, relative to the server's root.
    pub fn settings_paths(&self) -> &'static [&'static str] {
        self.profile().settings_paths
    }

    /// Whether its metrics state some of its settings.
    pub fn has_settings_in_metrics(&self) -> bool {
        self.profile().has_settings_in_metrics
    }

    /// Turns what one of `settings_paths` answered into an object that `Engine` can read.
    pub fn translate_settings(&self, answer: Value) -> Value {
        (self.profile().translate_settings)(answer)
    }

    /// The other names that servers have for a field of `Engine`.
    pub(crate) fn setting_aliases(field: &str) -> impl Iterator<Item = &'static str> {
        let pairs = profiles().flat_map(|profile| profile.setting_aliases);
        pairs.filter(move |(ours, _)| *ours == field).map(|(_, theirs)| *theirs)
    }

    /// In words that fit into advice. `None` if it has no such setting.
    pub fn setting(software: Option<&Self>, knob: Knob, in_process: bool) -> Option<&'static str> {
        let own = Self::profile_of(software);
        let names = own.in_process_settings.filter(|_| in_process).unwrap_or(own.settings);
        let name = |knob| names.iter().find(|(named, _)| *named == knob).map(|(_, name)| *name);
        name(knob).or(name(Knob::KvCache).filter(|_| knob == Knob::PrefixCache))
    }

    /// The flags that give `server` this limit, if it has such.
    pub(crate) fn flags(server: &Server, tunable: Tunable, value: u64) -> Option<String> {
        (Self::profile_of(server.software.as_ref()).flags)(tunable, value, &server.engine)
    }

    pub fn needs_budget_for_slots(&self) -> bool {
        self.profile().needs_budget_for_slots
    }

    pub fn prefills_first(software: Option<&Self>) -> bool {
        Self::profile_of(software).prefills_first
    }

    /// Whether it may keep room in its KV cache for output that a request has yet to make.
    pub fn may_reserve_output(software: Option<&Self>) -> bool {
        Self::output_reserve(software) != Some(0.0)
    }

    pub fn output_reserve(software: Option<&Self>) -> Option<f64> {
        Self::profile_of(software).output_reserve
    }

    /// Whether we would have heard from the server if it had used speculative decoding.
    pub fn reports_speculation(software: Option<&Self>, has_metrics: bool) -> bool {
        match Self::profile_of(software).speculation_report {
            SpeculationReport::Nowhere => false,
            SpeculationReport::InMetrics => has_metrics,
            SpeculationReport::InReplies => true,
        }
    }
}

fn profiles() -> impl Iterator<Item = &'static Profile> {
    KNOWN.iter().map(Software::profile)
}

impl From<&str> for Software {
    fn from(name: &str) -> Self {
        let known = KNOWN.iter().find(|known| known.name() == name);
        known.cloned().unwrap_or_else(|| Self::Other(name.into()))
    }
}

impl From<String> for Software {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl From<Software> for String {
    fn from(software: Software) -> Self {
        software.name().into()
    }
}

impl fmt::Display for Software {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn software_is_stored_under_its_released_name_and_recognised_by_its_owner() {
        for (software, name, owner) in [
            (Software::Vllm, "vLLM", Some("vllm")),
            (Software::Sglang, "SGLang", Some("sglang")),
            (Software::TensorRtLlm, "TensorRT-LLM", Some("tensorrt_llm")),
            (Software::LlamaCpp, "llama.cpp", Some("llamacpp")),
            (Software::LmDeploy, "LMDeploy", Some("lmdeploy")),
            (Software::Ollama, "Ollama", Some("library")),
            (Software::FlexFlow, "FlexFlow", None),
            (Software::Transformers, "transformers", None),
            (Software::Other("vllm".into()), "vllm", None),
            (Software::Other(String::new()), "", None),
        ] {
            assert_eq!(json!(software), json!(name));
            assert_eq!(serde_json::from_value::<Software>(json!(name)).unwrap(), software);
            if let Some(owner) = owner {
                assert_eq!(Software::from_owner(owner), Some(software));
            }
        }
        assert_eq!(Software::from_owner("openai"), None);
    }

    #[test]
    fn limits_are_recorded_only_where_the_server_states_them() {
        let state = json!({"effective_max_running_requests_per_dp": 48});
        let sglang = |states: Value, chunk: i32| {
            json!({"max_running_requests": 64, "chunked_prefill_size": chunk,
                   "max_total_num_tokens": 8192, "internal_states": states})
        };
        let llama = |slots: u32| json!({"total_slots": slots, "default_generation_settings": {"n_ctx": 2048}});
        for (software, answer, want) in [
            (Software::Sglang, sglang(json!([state]), 512), (Some(48), Some(512), Some(8192))),
            (Software::Sglang, sglang(json!([state, state]), -1), (Some(64), None, Some(8192))),
            (Software::LlamaCpp, llama(1), (Some(1), None, Some(2048))),
            (Software::LlamaCpp, llama(4), (Some(4), None, None)),
        ] {
            let mut engine = crate::Engine::default();
            engine.update_from(&software.translate_settings(answer.clone()));
            let got = (engine.max_batch_size, engine.max_num_tokens, engine.kv_cache_tokens);
            assert_eq!(got, want, "{answer}");
        }
    }

    #[test]
    fn advice_names_only_settings_that_have_the_effect() {
        use Software::{LlamaCpp, Sglang, TensorRtLlm, Transformers, Vllm};
        for (software, knob, want) in [
            (LlamaCpp, Knob::Slots, Some("--ctx-size")),
            (LlamaCpp, Knob::PrefixCache, Some("--cache-ram")),
            (Vllm, Knob::PrefixCache, Some("--gpu-memory-utilization")),
            (Vllm, Knob::MixedSteps, None),
            (TensorRtLlm, Knob::MixedSteps, None),
            (TensorRtLlm, Knob::TokenBudget, Some("--enable_chunked_prefill")),
            (TensorRtLlm, Knob::FrontEnd, Some("--num_serve_frontends")),
            (Transformers, Knob::Slots, Some("--continuous-batching")),
        ] {
            let got = Software::setting(Some(&software), knob, false);
            assert_eq!(got.map(|name| name.contains(want.unwrap())), want.map(|_| true), "{got:?}");
        }
        assert_eq!(Software::setting(Some(&Transformers), Knob::KvCache, true), None);

        let engine = Engine { max_sequence_length: Some(4096), ..Engine::default() };
        for (software, tunable, want) in [
            (LlamaCpp, Tunable::MaxNumSeqs, Some("--parallel 8 --ctx-size 32768")),
            (LlamaCpp, Tunable::KvTokens, None),
            (Sglang, Tunable::KvTokens, None),
            (
                TensorRtLlm,
                Tunable::MaxNumBatchedTokens,
                Some("--max_num_tokens 8 --enable_chunked_prefill"),
            ),
        ] {
            let server =
                Server { software: Some(software), engine: engine.clone(), ..Server::default() };
            assert_eq!(Software::flags(&server, tunable, 8).as_deref(), want);
        }
    }

    #[test]
    fn metrics_that_empty_when_read_are_not_asked_for() {
        assert_eq!(Software::metrics_paths(Some(&Software::TensorRtLlm)), ["prometheus/metrics"]);
        assert_eq!(Software::metrics_paths(None), ["metrics", "prometheus/metrics"]);
    }
}
