//! OpenAI's chat and completions APIs, whose replies `Chunk` reads by itself.

use serde_json::{Value, json};

use super::{Dialect, Framing, Takes, tools};
use crate::Field;

pub(super) const CHAT: Dialect = Dialect {
    path: "chat/completions",
    is_versioned: true,
    framing: Framing::Events,
    takes: Takes::Messages,
    limit: Some("max_tokens"),
    options_object: None,
    has_model: true,
    fields: &Field::ALL,
    prompt: |input| Value::from_iter([("messages", input.chat())]),
    translate: |_| {},
    read: |chunk, text| chunk.read(text),
};

pub(super) const COMPLETIONS: Dialect = Dialect {
    path: "completions",
    takes: Takes::TokenIds,
    prompt: |input| json!({"prompt": input.ids_or_text()}),
    translate: tools::remove,
    ..CHAT
};
