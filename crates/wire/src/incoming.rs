//! What another client's request asks for. Nothing that is kept of it gives its text away.

use std::hash::Hasher;

use serde_json::{Map, Value};
use tokentime_record::{Api, PrefixHashes, TextHash, facts, salted_hasher};

use crate::{APIS, Dialect, Framing, Structure};

/// In the order in which chat templates put them.
const BEFORE_TURNS: [&str; 4] = ["tools", "system", "instructions", "query"];
const TURNS: [&str; 6] = ["messages", "input", "prompt", "text", "input_ids", "documents"];
const LIMITS: [&str; 5] = [
    "/max_completion_tokens",
    "/max_tokens",
    "/max_output_tokens",
    "/sampling_params/max_new_tokens",
    "/options/num_predict",
];

pub struct Incoming {
    pub model: Option<String>,
    pub stream: bool,
    pub max_tokens: Option<u32>,
    pub expects_json: bool,
    pub schema: Option<TextHash>,
    pub prefix: PrefixHashes,
    /// For each of its messages, a salted hash of the prompt up to that message's end.
    pub turn_hashes: Vec<u64>,
}

impl Incoming {
    /// The API that a POST to this path speaks, if it is one whose body is JSON.
    pub fn api_of(path: &str) -> Option<Api> {
        let is_it = |api: &Api| {
            path.trim_end_matches('/')
                .strip_suffix(Dialect::of(*api).path.trim_end_matches('/'))
                .is_some_and(|rest| rest.ends_with('/'))
        };
        // Ollama's `api/generate` is not SGLang's `generate`.
        APIS.into_iter()
            .find(is_it)
            .filter(|&api| api != Api::Transcription && !path.ends_with("/api/generate"))
    }

    /// `None` if the body is not a JSON object.
    pub fn read(api: Api, body: &[u8]) -> Option<Self> {
        let body: Value = serde_json::from_slice(body).ok()?;
        let members = body.as_object()?;
        let (text, ends) = prompt_text(members);
        let (mut hasher, mut start) = (salted_hasher(), 0);
        let hash_to = |end: usize| {
            hasher.write(&text.as_bytes()[std::mem::replace(&mut start, end)..end]);
            hasher.finish()
        };
        let salted = |hash: TextHash| {
            let mut hasher = salted_hasher();
            hasher.write_u64(hash.get());
            hasher.finish().into()
        };
        Some(Self {
            model: body["model"]
                .as_str()
                .filter(|name| name.len() <= facts::MAX_BYTES)
                .map(String::from),
            stream: body["stream"].as_bool().unwrap_or(Dialect::of(api).framing == Framing::Lines),
            max_tokens: LIMITS
                .iter()
                .find_map(|path| body.pointer(path)?.as_u64()?.try_into().ok()),
            expects_json: Structure::of(members) == Structure::Json,
            schema: Structure::hash(members).map(salted),
            prefix: PrefixHashes::of(&text),
            turn_hashes: ends.into_iter().map(hash_to).collect(),
        })
    }
}

/// All that the model reads of a request's body, in that order, and where each message ends.
pub fn prompt_text(body: &Map<String, Value>) -> (String, Vec<usize>) {
    let (mut text, mut ends) = (String::new(), Vec::new());
    BEFORE_TURNS
        .iter()
        .filter_map(|name| body.get(*name))
        .for_each(|value| append(value, &mut text));
    let turns = TURNS.iter().find_map(|name| body.get(*name)).unwrap_or(&Value::Null);
    let messages = turns.as_array().filter(|items| items.first().is_some_and(Value::is_object));
    for message in messages.map_or(std::slice::from_ref(turns), Vec::as_slice) {
        append(message, &mut text);
        ends.push(text.len());
    }
    (text, ends)
}

fn append(value: &Value, text: &mut String) {
    match value {
        Value::String(own) => text.extend([own, " "]),
        Value::Number(own) => text.extend([&own.to_string(), " "]),
        Value::Array(items) => items.iter().for_each(|item| append(item, text)),
        Value::Object(members) => {
            for (name, member) in members {
                match (name.as_str(), member.as_str()) {
                    // Clients move these marks, and write one text as a string or as a typed part.
                    ("cache_control" | "type", _) => {}
                    // An image's bytes are not its tokens.
                    ("data" | "url" | "image_url", Some(data)) => {
                        text.push_str(&TextHash::of(data).to_string())
                    }
                    _ => append(member, text),
                }
            }
        }
        Value::Bool(_) | Value::Null => {}
    }
}

#[test]
fn a_later_turn_starts_with_the_hashes_of_the_one_before() {
    let read = |body: &str| Incoming::read(Api::Anthropic, body.as_bytes()).unwrap();
    let first = read(
        r#"{"max_tokens": 9, "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {"ttl": "1h"}}]}], "system": "Be brief."}"#,
    );
    let second = read(
        r#"{"system": "Be brief.", "stream": true, "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}, {"role": "user", "content": "Bye"}]}"#,
    );
    assert_eq!(first.turn_hashes, second.turn_hashes[..1]);
    assert_eq!(
        (first.max_tokens, first.stream, second.stream, first.prefix.bytes),
        (Some(9), false, true, 18)
    );
}

#[test]
fn a_path_names_its_api_under_any_prefix() {
    for (path, want) in [
        ("/v1/chat/completions", Some(Api::Chat)),
        ("/openai/deployments/m/completions", Some(Api::Completions)),
        ("/v1/messages", Some(Api::Anthropic)),
        ("/api/chat", Some(Api::Ollama)),
        ("/v1/messages/count_tokens", None),
        ("/api/generate", None),
        ("/v1/autocompletions", None),
    ] {
        assert_eq!(Incoming::api_of(path), want, "{path}");
    }
}
