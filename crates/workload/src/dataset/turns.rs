//! Reads the turns of a conversation, in OpenAI's form and in the many variants of ShareGPT's.

use serde_json::Value;
use tokentime_input::member;

const USER: [&str; 3] = ["human", "user", "prompter"];
const ASSISTANT: [&str; 6] = ["gpt", "chatgpt", "assistant", "bard", "bing", "model"];
const SYSTEM: [&str; 2] = ["system", "developer"];
const SPEAKER: [&str; 3] = ["from", "role", "speaker"];
const TEXT: [&str; 3] = ["value", "content", "text"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    User,
    Assistant,
    System,
    Other,
}

pub(super) struct Turn<'a> {
    pub(super) role: Role,
    pub(super) text: String,
    /// It has a part that is not text, such as an image.
    pub(super) has_media: bool,
    /// The turn itself, if it is an OpenAI message that can be sent as it is.
    pub(super) message: Option<&'a Value>,
}

pub(super) fn parse(conversation: &Value) -> Vec<Turn<'_>> {
    match (conversation, member(conversation, &SPEAKER), member(conversation, &TEXT)) {
        (Value::Array(items), ..) => items.iter().flat_map(turns_of_item).collect(),
        // Parquet files often keep a list for each field.
        (_, Some(Value::Array(speakers)), Some(Value::Array(texts))) => speakers
            .iter()
            .zip(texts)
            .map(|(speaker, text)| Turn::new(role(speaker), text))
            .collect(),
        _ => Vec::new(),
    }
}

fn turns_of_item(item: &Value) -> Vec<Turn<'_>> {
    if let Some(speaker) = member(item, &SPEAKER) {
        let is_message = item.get("content").or(item.get("tool_calls")).is_some()
            && item["role"].as_str().is_some_and(|role| !["human", "gpt"].contains(&role));
        return vec![Turn {
            message: is_message.then_some(item),
            ..Turn::new(role(speaker), item)
        }];
    }
    // A bare text is the user's, as in MT-Bench. An object may hold both sides of an exchange.
    let sides = [
        (Role::System, member(item, &SYSTEM)),
        (Role::User, member(item, &USER).or(item.is_string().then_some(item))),
        (Role::Assistant, member(item, &ASSISTANT)),
    ];
    sides.into_iter().filter_map(|(role, text)| Some(Turn::new(role, text?))).collect()
}

impl Turn<'_> {
    fn new(role: Role, text: &Value) -> Self {
        Self { role, text: text_of(text), has_media: has_media(text), message: None }
    }

    /// The parts of its content that have this type, as Anthropic's messages do.
    fn blocks(&self, kind: &str) -> impl Iterator<Item = &Value> {
        let parts = self.message.and_then(|message| message["content"].as_array());
        parts.into_iter().flatten().filter(move |part| part["type"] == kind)
    }

    pub(super) fn is_tool_result(&self) -> bool {
        let role = self.message.and_then(|message| message["role"].as_str());
        matches!(role, Some("tool" | "function")) || self.blocks("tool_result").next().is_some()
    }

    /// With the names and arguments of its tool calls.
    pub(super) fn whole_text(&self) -> String {
        let message = self.message.unwrap_or(&Value::Null);
        let listed = message["tool_calls"].as_array().into_iter().flatten();
        let calls = listed.map(|call| &call["function"]).chain([&message["function_call"]]);
        let mut text = self.text.clone();
        for call in calls.chain(self.blocks("tool_use")) {
            for part in ["name", "arguments", "input"].into_iter().filter_map(|key| call.get(key)) {
                text += &part.as_str().map_or_else(|| part.to_string(), String::from);
            }
        }
        text
    }
}

fn role(speaker: &Value) -> Role {
    let is_one_of = |names: &[&str]| {
        names.iter().any(|name| {
            speaker.as_str().is_some_and(|speaker| speaker.trim().eq_ignore_ascii_case(name))
        })
    };
    let roles = [(Role::User, &USER[..]), (Role::Assistant, &ASSISTANT), (Role::System, &SYSTEM)];
    roles.into_iter().find(|(_, names)| is_one_of(names)).map_or(Role::Other, |(role, _)| role)
}

fn has_media(value: &Value) -> bool {
    match value {
        Value::Array(parts) => {
            parts.iter().any(|part| part.is_object() && member(part, &TEXT).is_none())
        }
        _ => {
            member(value, &["image", "images"]).is_some_and(crate::unused_fields::is_set)
                || member(value, &TEXT).is_some_and(has_media)
        }
    }
}

pub(crate) fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text_of).collect(),
        _ => member(value, &TEXT).map(text_of).unwrap_or_default(),
    }
}
