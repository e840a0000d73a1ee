//! What each provider's API accepts of a history, and of a dataset's own fields.

use serde_json::{Map, Value, json};
use tokentime_record::{Software, TextHash};

/// Stands for a reply that had no text, as when the limit ended it during its reasoning.
const FILLER: &str = "OK";
/// The members of a message in OpenAI's chat and Responses APIs, and those that gateways pass on.
const MEMBERS: [&str; 11] = [
    "role",
    "content",
    "name",
    "tool_calls",
    "tool_call_id",
    "function_call",
    "refusal",
    "audio",
    "phase",
    "prefix",
    "cache_control",
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Provider {
    /// An engine that we know. It ignores what it does not use, and its template may use anything.
    #[default]
    Engine,
    DeepSeek,
    Gemini,
    Mistral,
    /// Taken to be as strict as the hosted APIs are.
    Other,
}

impl Provider {
    pub fn of(host: &str, software: Option<&Software>) -> Self {
        match host {
            "api.deepseek.com" => Self::DeepSeek,
            "generativelanguage.googleapis.com" => Self::Gemini,
            _ if host.ends_with(".mistral.ai") => Self::Mistral,
            _ if software.is_some() => Self::Engine,
            _ => Self::Other,
        }
    }

    /// `fields` are in the form of OpenAI's chat API.
    pub(crate) fn fit_fields(self, fields: &mut Map<String, Value>) {
        if matches!(self, Self::Mistral | Self::Gemini)
            && let Some(seed) = fields.shift_remove("seed")
            && self == Self::Mistral
        {
            fields.insert("random_seed".into(), seed);
        }
    }

    pub(crate) fn fit_message(self, message: &mut Value) {
        let Some(members) = message.as_object_mut().filter(|all| all.contains_key("role")) else {
            return;
        };
        members.retain(|name, value| self.takes(name, value));
        if let Some(Value::Array(parts)) = members.get_mut("content") {
            parts.retain(|part| self == Self::Engine || !is_refused_part(part));
        }
        if let Some(id) = members.get_mut("tool_call_id") {
            self.fit_call_id(id);
        }
        if message["role"] == "assistant" {
            self.fit_reply(message);
        }
    }

    fn takes(self, name: &str, value: &Value) -> bool {
        match name {
            "content" => true,
            _ if value.is_null() => false,
            "tool_calls" => *value != json!([]),
            "reasoning_content" if self == Self::DeepSeek => true,
            _ => self == Self::Engine || MEMBERS.contains(&name),
        }
    }

    fn fit_reply(self, reply: &mut Value) {
        let calls = reply.get_mut("tool_calls").and_then(Value::as_array_mut);
        for call in calls.into_iter().flatten().filter_map(Value::as_object_mut) {
            call.get_mut("id").into_iter().for_each(|id| self.fit_call_id(id));
            if self == Self::Gemini {
                // Its word for a call that its model did not make.
                let unsigned = json!({"thought_signature": "skip_thought_signature_validator"});
                call.entry("extra_content").or_insert(json!({"google": unsigned}));
            }
        }
        let says_more =
            ["tool_calls", "function_call", "audio"].iter().any(|name| reply.get(name).is_some());
        if !says_more && is_blank(&reply["content"]) {
            reply["content"] = FILLER.into();
        }
        // It wants each turn's reasoning back, and we do not keep that.
        if self == Self::DeepSeek && reply["reasoning_content"].is_null() {
            reply["reasoning_content"] = " ".into();
        }
    }

    /// An id that would be refused gets another, the same in a call and in its result.
    fn fit_call_id(self, id: &mut Value) {
        let Some(text) = id.as_str() else { return };
        let is_valid = match self {
            Self::Engine => true,
            Self::Mistral => text.len() == 9 && text.bytes().all(|c| c.is_ascii_alphanumeric()),
            _ => text.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c)),
        };
        if !is_valid {
            *id = TextHash::of(text).to_string()[..9].into();
        }
    }
}

pub(crate) fn is_blank(content: &Value) -> bool {
    match content {
        Value::String(text) => text.trim().is_empty(),
        Value::Array(parts) => parts.is_empty(),
        other => other.is_null(),
    }
}

fn is_refused_part(part: &Value) -> bool {
    match part["type"].as_str() {
        Some("text") => is_blank(&part["text"]),
        Some("thinking") => is_blank(&part["signature"]),
        _ => false,
    }
}
