//! Puts a reply's tool calls together. A measuring thread only copies their pieces.

use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use tokentime_record::{RunTime, ToolCalls};

/// What the APIs call a tool call, or a piece of one. OpenAI's later pieces have no type.
const KINDS: [&str; 4] = ["function", "function_call", "tool_use", "input_json_delta"];
/// The members that `Call` reads. Any others, such as a signature, go back with the call.
const KNOWN: [&str; 10] = [
    "index",
    "id",
    "call_id",
    "type",
    "function",
    "name",
    "arguments",
    "input",
    "partial_json",
    "status",
];
/// No model makes this many in a reply, and each must be answered.
const MAX_CALLS: usize = 1024;
/// A tree of JSON is up to 100 times its text, so a larger piece is not read.
const MAX_PIECE_BYTES: usize = 1 << 20;

/// The JSON that may hold tool calls, as it came.
#[derive(Clone, Debug, Default)]
pub struct CallPieces {
    text: String,
    /// Where each piece ends, and when it came.
    ends: Vec<(usize, RunTime)>,
}

struct Call {
    index: Option<u64>,
    id: Option<String>,
    name: String,
    arguments: String,
    others: Map<String, Value>,
    began: RunTime,
}

pub(crate) fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

impl CallPieces {
    pub(crate) fn add(&mut self, piece: &str, at: RunTime) {
        if (1..=MAX_PIECE_BYTES).contains(&piece.len()) {
            self.text.push_str(piece);
            self.ends.push((self.text.len(), at));
        }
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.text.capacity() + self.ends.capacity() * size_of::<(usize, RunTime)>()
    }

    /// `None` without calls. `first_output` is when the first of their tokens came, if that is known.
    pub(crate) fn count(&self, first_output: Option<RunTime>) -> Option<ToolCalls> {
        let calls = self.joined();
        let began = calls.first()?.began;
        Some(ToolCalls {
            count: calls.len() as u16,
            valid: calls.iter().filter(|call| is_json(call.arguments())).count() as u16,
            first: Some(first_output.unwrap_or(began)),
        })
    }

    /// The calls in the form of OpenAI's chat API, ready to be sent back.
    pub fn to_calls(&self) -> Vec<Value> {
        self.joined().into_iter().map(Call::into_value).collect()
    }

    fn joined(&self) -> Vec<Call> {
        let mut calls = Vec::new();
        let mut start = 0;
        for &(end, at) in &self.ends {
            match serde_json::from_str(&self.text[start..end]).unwrap_or_default() {
                Value::Array(pieces) => pieces.iter().for_each(|piece| join(&mut calls, piece, at)),
                piece => join(&mut calls, &piece, at),
            }
            start = end;
        }
        calls
    }
}

/// Adds `event` to the call that it belongs to, or starts a call with it.
fn join(calls: &mut Vec<Call>, event: &Value, at: RunTime) {
    // Anthropic's events number a piece, and hold it one level down.
    let piece = event.get("content_block").or(event.get("delta")).unwrap_or(event);
    let Some(members) = piece.as_object() else { return };
    if piece["type"].as_str().is_some_and(|kind| !KINDS.contains(&kind)) {
        return;
    }
    let function = piece.get("function").unwrap_or(piece);
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(String::from);
    let (index, name) = (event["index"].as_u64(), text(&function["name"]));
    let id = text(&piece["call_id"]).or(text(&piece["id"]));
    // Some servers give every call the same index, or none, so a new id or name also starts one.
    let goes_on = |call: &Call| match (&name, &id) {
        (None, _) => index.is_none() || call.index == index,
        (Some(_), None) => index.is_some() && call.index == index,
        (Some(_), id) => call.id == *id,
    };
    let position = calls.iter().rposition(goes_on).unwrap_or(calls.len());
    if position == calls.len() {
        let Some(name) = name.filter(|_| position < MAX_CALLS) else { return };
        calls.push(Call {
            index,
            id,
            name,
            arguments: String::new(),
            others: Map::new(),
            began: at,
        });
    }
    let call = &mut calls[position];
    match ["arguments", "partial_json", "input"].iter().find_map(|key| function.get(key)) {
        Some(Value::String(text)) => call.arguments.push_str(text),
        // A streamed block opens with an empty object.
        Some(Value::Object(whole)) if !whole.is_empty() => {
            call.arguments = json!(whole).to_string()
        }
        _ => {}
    }
    if members.contains_key("function") {
        let others = members.iter().filter(|(key, _)| !KNOWN.contains(&key.as_str()));
        call.others.extend(others.map(|(key, value)| (key.clone(), value.clone())));
    }
}

impl Call {
    /// A tool without parameters may be called with no text at all.
    fn arguments(&self) -> &str {
        if self.arguments.is_empty() { "{}" } else { &self.arguments }
    }

    fn into_value(self) -> Value {
        // Servers refuse a history with arguments that are not JSON, as when a reply was cut off.
        let arguments = match self.arguments() {
            valid if is_json(valid) => valid.into(),
            broken => json!({"text": broken}).to_string(),
        };
        let mut call = self.others;
        call.extend([
            ("id".into(), self.id.into()),
            ("type".into(), "function".into()),
            ("function".into(), json!({"name": self.name, "arguments": arguments})),
        ]);
        call.into()
    }
}
