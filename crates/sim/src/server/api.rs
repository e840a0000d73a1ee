//! Reads the simulator's requests, and answers those that generate nothing.

use std::hash::{DefaultHasher, Hasher};

use serde::Deserialize;
use serde_json::{Value, json};
use tokentime_record::{Api, TextHash};
use tokentime_wire::http::Head;

use super::Reporting;
use crate::BLOCK_TOKENS;

pub(super) const MODEL: &str = "simulated";
/// The default of OpenAI's completions API.
const DEFAULT_OUTPUT_TOKENS: u32 = 16;
const MAX_OUTPUT_TOKENS: u32 = 1_000_000;

pub(super) enum Call {
    Generate(Generation),
    Answer(u16, Value),
    Metrics,
}

pub(super) struct Generation {
    pub(super) api: Api,
    pub(super) stream: bool,
    pub(super) options: StreamOptions,
    pub(super) prompt: String,
    pub(super) reports_figures: bool,
    pub(super) prompt_hash: TextHash,
    pub(super) input_tokens: u32,
    pub(super) output_tokens: u32,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(super) struct StreamOptions {
    pub(super) include_usage: bool,
    pub(super) continuous_usage_stats: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    prompt: Value,
    messages: Vec<Value>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    max_tokens: Option<u32>,
    max_completion_tokens: Option<u32>,
}

pub(super) fn call(head: &Head, body: &[u8], reporting: Reporting) -> Call {
    let path = head.target.split('?').next().unwrap_or_default();
    let with_body = |then: &dyn Fn(Body) -> Call| match serde_json::from_slice(body) {
        Ok(body) => then(body),
        Err(error) => refuse(400, &format!("invalid request: {error}")),
    };
    match (head.method.as_str(), path) {
        ("POST", "/v1/chat/completions") => with_body(&|body| generate(Api::Chat, body, reporting)),
        ("POST", "/v1/completions") => {
            with_body(&|body| generate(Api::Completions, body, reporting))
        }
        ("POST", "/tokenize") => {
            with_body(&|body| Call::Answer(200, json!({"count": count_tokens(&body.text())})))
        }
        ("GET", "/v1/models") => {
            let model = json!({"id": MODEL, "object": "model", "owned_by": "tokentime"});
            Call::Answer(200, json!({"object": "list", "data": [model]}))
        }
        ("GET", "/metrics") if reporting.metrics => Call::Metrics,
        ("GET", "/health") => Call::Answer(200, json!({"status": "ok"})),
        _ => refuse(404, "no such route"),
    }
}

fn refuse(status: u16, message: &str) -> Call {
    Call::Answer(status, json!({"error": {"message": message, "code": status}}))
}

fn generate(api: Api, body: Body, reporting: Reporting) -> Call {
    let output_tokens =
        body.max_completion_tokens.or(body.max_tokens).unwrap_or(DEFAULT_OUTPUT_TOKENS);
    if !(1..=MAX_OUTPUT_TOKENS).contains(&output_tokens) {
        return refuse(400, "the output limit must be from 1 to a million tokens");
    }
    let text = body.text();
    Call::Generate(Generation {
        api,
        stream: body.stream.unwrap_or(false),
        options: body.stream_options.unwrap_or_default(),
        prompt_hash: TextHash::of(&text),
        input_tokens: count_tokens(&text),
        output_tokens,
        prompt: text,
        reports_figures: reporting.per_request,
    })
}

impl Body {
    fn text(&self) -> String {
        let contents = self.messages.iter().map(|message| &message["content"]);
        contents
            .chain([&self.prompt])
            .filter(|value| !value.is_null())
            .map(text_of)
            .collect::<Vec<_>>()
            .join("\n\n")
    }
}

/// A token id reads as a word, so that it counts as one token.
fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text_of).collect::<Vec<_>>().join(" "),
        Value::Object(_) => text_of(&value["text"]),
        Value::Number(id) => id.to_string(),
        _ => String::new(),
    }
}

/// The simulator's tokenizer: each word and each mark of punctuation is a token.
/// It has no branch, since a slow count would make the tokens of other requests late.
fn starts_token(before: u8, byte: u8) -> bool {
    let in_word = |byte: u8| !byte.is_ascii() | byte.is_ascii_alphanumeric();
    byte.is_ascii_punctuation() | (in_word(byte) & !in_word(before))
}

/// For each byte, whether a token starts there.
fn token_marks(text: &str) -> impl Iterator<Item = bool> {
    let bytes = text.as_bytes();
    let later = bytes.iter().zip(bytes.get(1..).unwrap_or_default());
    let first = bytes.first().map(|&byte| starts_token(b' ', byte));
    first.into_iter().chain(later.map(|(&before, &byte)| starts_token(before, byte)))
}

fn token_starts(text: &str) -> impl Iterator<Item = usize> {
    token_marks(text).enumerate().filter_map(|(at, starts)| starts.then_some(at))
}

fn count_tokens(text: &str) -> u32 {
    token_marks(text).map(u32::from).sum()
}

/// For each whole block of tokens, a hash of the text up to its end.
pub(super) fn blocks(text: &str) -> Vec<u64> {
    let ends = token_starts(text).chain([text.len()]).step_by(BLOCK_TOKENS as usize).skip(1);
    let mut hasher = DefaultHasher::new();
    let mut hashes = Vec::new();
    let mut start = 0;
    for end in ends {
        hasher.write(text.as_bytes()[start..end].trim_ascii());
        hashes.push(hasher.finish());
        start = end;
    }
    hashes
}

#[test]
fn words_and_punctuation_are_tokens() {
    assert_eq!(count_tokens("Hello,  naïve world."), 5);
    assert_eq!(blocks(&"a ".repeat(40))[..1], blocks(&"a ".repeat(16)));
}
