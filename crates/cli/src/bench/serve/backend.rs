//! vLLM's backends: the API of each, and what its client puts in every request.

use serde_json::{Map, Value, json};
use tokentime_record::Api;
use tokentime_runner::spec::LimitField;
use tokentime_runner::{Result, RunSpec, read_extra_body};
use tokentime_wire::{Dialect, Structure};

use crate::bench::only;
use crate::bench::serve_args::{Args, Request};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Backend {
    Plain(Api),
    /// Embeds an image without its text.
    Clip,
    /// Embeds an image with an instruction after it.
    Vlm2Vec,
    /// Embeddings without vLLM's own fields.
    Infinity,
}

const COMPLETIONS: Option<Backend> = Some(Backend::Plain(Api::Completions));

/// Those from `sglang` to `llama.cpp` are benchmark_serving.py's. `None` is not supported.
pub(super) const BACKENDS: [(&str, Option<Backend>); 20] = [
    ("openai", COMPLETIONS),
    ("openai-chat", Some(Backend::Plain(Api::Chat))),
    ("vllm", COMPLETIONS),
    ("sglang", COMPLETIONS),
    ("lmdeploy", COMPLETIONS),
    ("scalellm", COMPLETIONS),
    ("llama.cpp", COMPLETIONS),
    ("vllm-chat", Some(Backend::Plain(Api::Chat))),
    ("openai-responses", Some(Backend::Plain(Api::Responses))),
    ("openai-audio", Some(Backend::Plain(Api::Transcription))),
    ("openai-embeddings", Some(Backend::Plain(Api::Embeddings))),
    ("openai-embeddings-chat", Some(Backend::Plain(Api::ChatEmbeddings))),
    ("openai-embeddings-clip", Some(Backend::Clip)),
    ("openai-embeddings-vlm2vec", Some(Backend::Vlm2Vec)),
    ("infinity-embeddings", Some(Backend::Infinity)),
    ("vllm-rerank", Some(Backend::Plain(Api::Rerank))),
    ("infinity-embeddings-clip", None),
    ("vllm-pooling", None),
    ("vllm-systemone", None),
    ("openai-decisions", None),
];

impl Backend {
    pub(super) fn of(args: &Args) -> Result<Self> {
        let known = BACKENDS.iter().find(|(name, _)| *name == args.backend);
        let backend = known.and_then(|&(_, backend)| backend).ok_or(format!(
            "--backend {} is not supported: tokentime does not have its API. `tokentime run --help` lists those that it has, under --api",
            args.backend
        ))?;
        let names = |api| {
            args.endpoint.trim_end_matches('/').ends_with(&format!("/{}", Dialect::of(api).path))
        };
        match backend.api() {
            Api::Completions if names(Api::Chat) => Ok(Self::Plain(Api::Chat)),
            // The default endpoint stands for the backend's own.
            api if names(api) || names(Api::Completions) => Ok(backend),
            api => Err(format!(
                "--endpoint {} is not supported; for --backend {} it must end in /{}",
                args.endpoint,
                args.backend,
                Dialect::of(api).path
            )
            .into()),
        }
    }

    pub(super) fn api(self) -> Api {
        match self {
            Self::Plain(api) => api,
            Self::Clip | Self::Vlm2Vec => Api::ChatEmbeddings,
            Self::Infinity => Api::Embeddings,
        }
    }

    pub(super) fn is_pooling(self) -> bool {
        self.api().is_pooling()
    }

    /// Whether it sends images, audio or video.
    pub(super) fn takes_media(self) -> bool {
        matches!(self.api(), Api::Chat | Api::ChatEmbeddings | Api::Transcription)
    }

    /// Whether it sends plain text, which the server wraps in no chat template.
    pub(super) fn takes_plain_text(self) -> bool {
        matches!(self.api(), Api::Completions | Api::Embeddings)
    }

    pub(super) fn set_request(self, request: &Request, spec: &mut RunSpec) -> Result<()> {
        spec.api = Some(self.api());
        spec.request.header = request.header.clone();
        spec.request.request_id_prefix = request.request_id_prefix.clone();
        spec.request.limit_field =
            (self.api() == Api::Chat).then_some(LimitField::MaxCompletionTokens);
        let body = self.body(request)?;
        spec.request.extra_body = (!body.is_empty()).then(|| Value::from(body).to_string());
        Ok(())
    }

    fn usual_fields(self, request: &Request) -> Vec<(&'static str, Value)> {
        match self.api() {
            // The first overrules a penalty that a model's own configuration may set.
            Api::Completions => {
                vec![("repetition_penalty", json!(1.0)), ("logprobs", json!(request.logprobs))]
            }
            Api::Responses => vec![("store", json!(false))],
            Api::Transcription => vec![("language", json!("en"))],
            _ if self.is_pooling() && self != Self::Infinity => {
                vec![("truncate_prompt_tokens", json!(-1))]
            }
            _ => Vec::new(),
        }
    }

    fn body(self, request: &Request) -> Result<Map<String, Value>> {
        only("--best-of", request.best_of, 1)?;
        let sampling = [
            ("temperature", json!(request.temperature)),
            ("top_p", json!(request.top_p)),
            ("top_k", json!(request.top_k)),
            ("min_p", json!(request.min_p)),
            ("frequency_penalty", json!(request.frequency_penalty)),
            ("presence_penalty", json!(request.presence_penalty)),
            ("repetition_penalty", json!(request.repetition_penalty)),
        ];
        let sampling = sampling.into_iter().filter(|_| !self.is_pooling());
        let set = self
            .usual_fields(request)
            .into_iter()
            .chain(sampling)
            .filter(|(_, value)| !value.is_null());
        let mut body: Map<String, Value> = set.map(|(name, value)| (name.into(), value)).collect();
        if let Some(text) = &request.extra_body {
            body.extend(read_extra_body(text)?);
            // vLLM's client sends it even with a schema, where a run would leave it out.
            if request.ignore_eos && Structure::of(&body) != Structure::Free {
                body.entry("ignore_eos").or_insert(true.into());
            }
        }
        Ok(body)
    }
}
