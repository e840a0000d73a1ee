//! Joins a file with a row for each message, as MLPerf's agentic dataset is, into a row for each conversation.

use std::collections::HashSet;

use serde_json::{Map, Value, json};
use tokentime_input::{Row, member};
use tokentime_record::TextHash;

use crate::unused_fields::is_set;

/// What belongs to one message, and not to its conversation.
const OF_A_MESSAGE: [&str; 6] =
    ["role", "content", "reasoning_content", "tool_calls", "tool_call_id", "name"];
const ONLY_STRUCTURE: [&str; 3] = ["conversation_id", "turn", "tool_results"];
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct MessageRows {
    id: Option<Value>,
    messages: Vec<Value>,
    /// The first value of each other field, such as `system` and `tools`.
    fields: Map<String, Value>,
    bytes: usize,
    seen: HashSet<TextHash>,
}

impl MessageRows {
    pub(super) fn takes(row: &Row) -> bool {
        member(&row.value, &["conversation_id"]).is_some()
            && member(&row.value, &["role"]).is_some_and(Value::is_string)
    }

    /// Gives the conversation before it, if this row starts another.
    pub(super) fn add(&mut self, row: &Row) -> Result<Option<Row>, String> {
        let id = member(&row.value, &["conversation_id"]).cloned();
        let ended = if id == self.id { None } else { self.finish() };
        if self.messages.is_empty() && !self.seen.insert(TextHash::of(&json!(id).to_string())) {
            return Err("its conversation has rows further up too; sort the file by conversation_id and turn".into());
        }
        (self.id, self.bytes) = (id, self.bytes + row.value.to_string().len());
        if self.bytes > MAX_BYTES {
            return Err("its conversation is over the limit of 64 MiB".into());
        }
        let set = row
            .value
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, value)| is_set(value) && !ONLY_STRUCTURE.contains(&name.as_str()));
        let (message, others): (Map<_, _>, _) = set
            .map(|(name, value)| (name.clone(), value.clone()))
            .partition(|(name, _)| OF_A_MESSAGE.contains(&name.as_str()));
        others.into_iter().for_each(|(name, value)| _ = self.fields.entry(name).or_insert(value));
        let result = |one: &Value| json!({"role": "tool", "tool_call_id": one["tool_call_id"], "content": one["content"]});
        match row.value["tool_results"].as_array().filter(|all| !all.is_empty()) {
            Some(results) => self.messages.extend(results.iter().map(result)),
            None => self.messages.push(message.into()),
        }
        Ok(ended)
    }

    pub(super) fn finish(&mut self) -> Option<Row> {
        let (messages, mut fields) =
            (std::mem::take(&mut self.messages), std::mem::take(&mut self.fields));
        self.bytes = 0;
        (!messages.is_empty()).then(|| {
            fields.insert("messages".into(), messages.into());
            Value::from(fields).into()
        })
    }
}
