//! The optional fields of a request, and how a server refuses one.

use tokentime_record::{Api, Failure, Software};

/// A field that we add ourselves, and can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// vLLM's and SGLang's running token count.
    ContinuousUsage,
    /// llama.cpp's running token count.
    TimingsPerToken,
    StreamOptions,
    /// SGLang's figures, which it gives only for a chat reply that is not streamed.
    MetaInfo,
    /// SGLang's counts of drafted and accepted tokens.
    DraftDetails,
    /// SGLang's count of cached tokens, which otherwise needs a flag on the server.
    CacheDetails,
    /// Dynamo's times for each request, and the workers that served it.
    WorkerDetails,
    IgnoreEos,
    /// The limit's older name. Without it the newer one is sent.
    MaxTokens,
    /// The tools of a synthetic agent.
    Tools,
    /// Lets the model call them. Without it they are only shown to it.
    ToolChoice,
    /// Anthropic caches nothing without it.
    CacheControl,
    /// Makes a question's answer repeatable. Some reasoning models refuse it.
    Greedy,
    Logprobs,
}

impl Field {
    pub(crate) const OF_CHAT: [Self; 13] = [
        Self::ContinuousUsage,
        Self::TimingsPerToken,
        Self::StreamOptions,
        Self::MetaInfo,
        Self::DraftDetails,
        Self::CacheDetails,
        Self::WorkerDetails,
        Self::IgnoreEos,
        Self::MaxTokens,
        Self::Tools,
        Self::ToolChoice,
        Self::Greedy,
        Self::Logprobs,
    ];

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Self::OF_CHAT.into_iter().chain([Self::CacheControl])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::ContinuousUsage => "continuous_usage_stats",
            Self::TimingsPerToken => "timings_per_token",
            Self::StreamOptions => "stream_options",
            Self::MetaInfo => "return_meta_info",
            Self::DraftDetails => "return_spec_tokens_details",
            Self::CacheDetails => "return_cached_tokens_details",
            Self::WorkerDetails => "nvext",
            Self::IgnoreEos => "ignore_eos",
            Self::MaxTokens => "max_tokens",
            Self::Tools => "tools",
            Self::ToolChoice => "tool_choice",
            Self::CacheControl => "cache_control",
            Self::Greedy => "temperature",
            Self::Logprobs => "logprobs",
        }
    }

    fn bit(self) -> u16 {
        1 << self as u16
    }

    fn is_refused_by(self, message: &str) -> bool {
        // Context-length errors name `max_tokens` and `tools` too, but object to their size.
        const OBJECTIONS: [&str; 8] = [
            "unsupported",
            "not support",
            "param requires",
            "unknown",
            "unexpected",
            "unrecognized",
            "deprecated",
            "not permitted",
        ];
        match self {
            // OpenAI's chat API objects to the pair. An agent without its tools would be another load.
            Self::Tools if message.contains("reasoning_effort") => false,
            Self::MaxTokens | Self::Tools => {
                message.contains(self.name())
                    && OBJECTIONS.iter().any(|word| message.contains(word))
            }
            // vLLM's words, when it was started without a parser for tool calls.
            Self::ToolChoice => message.contains("tool choice") || message.contains(self.name()),
            _ => message.contains(self.name()),
        }
    }
}

/// A set of optional fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fields(u16);

impl Fields {
    /// The extra fields that a server is known to understand. They ask for running token counts
    /// and for the server's own figures. The simulator understands vLLM's.
    pub fn understood_by(software: Option<&Software>, simulated: bool, api: Api) -> Self {
        let extensions = Software::request_extensions(software);
        let mut fields = Self::default();
        fields.set(Field::ContinuousUsage, extensions.continuous_usage || simulated);
        fields.set(Field::MetaInfo, extensions.chat_meta_info && api == Api::Chat);
        fields.set(Field::DraftDetails, extensions.token_details);
        fields.set(Field::CacheDetails, extensions.token_details);
        fields.set(Field::WorkerDetails, extensions.worker_details);
        fields.set(Field::TimingsPerToken, extensions.timings_per_token);
        fields
    }

    pub fn has(self, field: Field) -> bool {
        self.0 & field.bit() != 0
    }

    pub fn set(&mut self, field: Field, wanted: bool) {
        if wanted {
            self.0 |= field.bit();
        } else {
            self.0 &= !field.bit();
        }
    }

    pub fn within(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn all() -> Self {
        Self(u16::MAX)
    }

    /// The fields of this set that `failure` objects to.
    pub fn refused_by(self, failure: &Failure) -> Vec<Field> {
        if !matches!(failure.http_status, Some(400 | 422)) {
            return Vec::new();
        }
        let message = failure.message.to_lowercase();
        let mut refused: Vec<Field> =
            Field::all().filter(|&f| self.has(f) && f.is_refused_by(&message)).collect();
        // `stream_options.continuous_usage_stats` objects to the inner field alone.
        if refused.contains(&Field::ContinuousUsage) {
            refused.retain(|&field| field != Field::StreamOptions);
        }
        refused
    }
}

#[cfg(test)]
mod tests {
    use tokentime_record::ErrorKind;

    use super::*;

    #[test]
    fn a_server_is_sent_only_the_extra_fields_that_it_understands() {
        use Field::{CacheDetails, ContinuousUsage, DraftDetails, MetaInfo, TimingsPerToken};
        let cases: [(Option<Software>, bool, Api, &[Field]); 7] = [
            (Some(Software::Vllm), false, Api::Chat, &[ContinuousUsage]),
            (
                Some(Software::Sglang),
                false,
                Api::Chat,
                &[ContinuousUsage, MetaInfo, DraftDetails, CacheDetails],
            ),
            (
                Some(Software::Sglang),
                false,
                Api::Completions,
                &[ContinuousUsage, DraftDetails, CacheDetails],
            ),
            (Some(Software::LlamaCpp), false, Api::Chat, &[TimingsPerToken]),
            (Some(Software::Ollama), false, Api::Chat, &[]),
            (None, false, Api::Chat, &[]),
            (None, true, Api::Chat, &[ContinuousUsage]),
        ];
        for (software, simulated, api, want) in cases {
            let fields = Fields::understood_by(software.as_ref(), simulated, api);
            let got: Vec<_> = Field::all().filter(|&field| fields.has(field)).collect();
            assert_eq!(got, want, "{software:?}, {api}");
        }
    }

    #[test]
    fn only_an_objection_to_a_field_drops_it() {
        let cases: [(u16, &str, &[Field]); 10] = [
            (400, "Function tools with reasoning_effort are not supported for this model", &[]),
            (422, "Unexpected fields in the request: {'ignore_eos'}", &[Field::IgnoreEos]),
            (
                400,
                "Unknown parameter: 'stream_options.continuous_usage_stats'",
                &[Field::ContinuousUsage],
            ),
            (
                400,
                "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'",
                &[Field::MaxTokens],
            ),
            (400, "'max_tokens' or 'max_completion_tokens' is too large: 9000", &[]),
            (
                400,
                "the context is 4096 tokens, and you sent 4000 in messages and 400 in tools",
                &[],
            ),
            (400, "smollm2 does not support tools", &[Field::Tools]),
            (400, "\"auto\" tool choice requires --enable-auto-tool-choice", &[Field::ToolChoice]),
            (500, "crashed while applying ignore_eos", &[]),
            (400, "the prompt is too long", &[]),
        ];
        for (status, message, want) in cases {
            let failure = Failure {
                kind: ErrorKind::Status,
                message: message.into(),
                http_status: Some(status),
            };
            assert_eq!(Fields::all().refused_by(&failure), want, "{message}");
        }
    }
}
