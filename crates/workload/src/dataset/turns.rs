//! The turns of a conversation, in the shapes that ShareGPT has been copied into.

use serde_json::Value;
use tokentime_input::member;

const USER: [&str; 3] = ["human", "user", "prompter"];
const ASSISTANT: [&str; 6] = ["gpt", "chatgpt", "assistant", "bard", "bing", "model"];
const SPEAKER: [&str; 3] = ["from", "role", "speaker"];
const TEXT: [&str; 3] = ["value", "content", "text"];

pub(super) struct Turn<'a> {
    /// `user`, `assistant`, or empty for any other.
    pub(super) role: &'static str,
    pub(super) text: String,
    /// The turn itself, if it is an OpenAI message that can be sent as it is.
    pub(super) message: Option<&'a Value>,
}

pub(super) fn all(conversation: &Value) -> Vec<Turn<'_>> {
    match (conversation, member(conversation, &SPEAKER), member(conversation, &TEXT)) {
        (Value::Array(items), ..) => items.iter().flat_map(of_item).collect(),
        // Parquet files often keep a list for each field.
        (_, Some(Value::Array(speakers)), Some(Value::Array(texts))) => speakers
            .iter()
            .zip(texts)
            .map(|(speaker, text)| Turn::new(role(speaker), text))
            .collect(),
        _ => Vec::new(),
    }
}

fn of_item(item: &Value) -> Vec<Turn<'_>> {
    if let Some(speaker) = member(item, &SPEAKER) {
        let is_message = item.get("content").is_some()
            && item["role"].as_str().is_some_and(|role| !["human", "gpt"].contains(&role));
        return vec![Turn {
            message: is_message.then_some(item),
            ..Turn::new(role(speaker), item)
        }];
    }
    // A bare text is the user's, as in MT-Bench. An object may hold both sides of an exchange.
    let sides = [
        ("user", member(item, &USER).or(item.is_string().then_some(item))),
        ("assistant", member(item, &ASSISTANT)),
    ];
    sides.into_iter().filter_map(|(role, text)| Some(Turn::new(role, text?))).collect()
}

impl Turn<'_> {
    fn new(role: &'static str, text: &Value) -> Self {
        Self { role, text: text_of(text), message: None }
    }
}

fn role(speaker: &Value) -> &'static str {
    let is_among = |names: &[&str]| {
        names
            .iter()
            .any(|name| speaker.as_str().is_some_and(|own| own.trim().eq_ignore_ascii_case(name)))
    };
    match (is_among(&USER), is_among(&ASSISTANT)) {
        (true, _) => "user",
        (_, true) => "assistant",
        _ => "",
    }
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text_of).collect(),
        _ => member(value, &TEXT).map(text_of).unwrap_or_default(),
    }
}
