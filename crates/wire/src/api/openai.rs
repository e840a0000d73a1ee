//! OpenAI's chat and completions APIs, whose replies `Chunk` reads by itself.

use serde_json::{Value, json};

use super::{Dialect, Framing, Takes, remove_fields, tools};
use crate::Field;

pub(super) const CHAT: Dialect = Dialect {
    path: "chat/completions",
    is_versioned: true,
    framing: Framing::Events,
    takes: Takes::Messages,
    limit: Some("max_tokens"),
    options_object: None,
    has_model: true,
    fields: &Field::OF_CHAT,
    prompt: |input| Value::from_iter([("messages", input.chat())]),
    translate: |fields| {
        if let Some(stop) = fields.shift_remove("stop_sequences") {
            fields.entry("stop").or_insert(stop);
        }
    },
    read: |chunk, text| chunk.read(text),
};

pub(super) const COMPLETIONS: Dialect = Dialect {
    path: "completions",
    takes: Takes::TokenIds,
    prompt: |input| json!({"prompt": input.ids_or_text()}),
    translate: |fields| {
        tools::remove(fields);
        remove_fields(fields, &["functions", "function_call", "reasoning_effort"]);
    },
    ..CHAT
};
