//! OpenAI's embeddings API. A reply has no tokens, so it gives only a latency and the input's count.

use serde_json::{Map, json};

use super::{Dialect, Framing, Takes, openai};
use crate::chunk::{Chunk, set_flag};
use crate::json::{Cursor, JsonResult};

pub(super) const DIALECT: Dialect = Dialect {
    path: "embeddings",
    framing: Framing::None,
    limit: None,
    fields: &[],
    prompt: |input| match input.texts {
        [] => json!({"input": input.ids_or_text()}),
        texts => json!({"input": texts}),
    },
    translate: Map::clear,
    read,
    ..openai::COMPLETIONS
};

/// vLLM's form for models that embed a chat, or an image.
pub(super) const OF_MESSAGES: Dialect =
    Dialect { takes: Takes::Messages, prompt: openai::CHAT.prompt, ..DIALECT };

fn read<'a>(chunk: &mut Chunk<'a>, text: &'a str) -> JsonResult {
    Cursor::document(text, |key, cursor| match key {
        "data" => set_flag(&mut chunk.is_tokenless_result, cursor),
        "usage" => chunk.read_usage(cursor),
        "error" => chunk.read_error(cursor),
        _ => cursor.skip(),
    })
}
