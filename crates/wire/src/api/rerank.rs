//! The rerank API of Jina and Cohere, which vLLM and llama.cpp have too. The prompts are the
//! documents, and the query is one of the body's fixed fields.

use serde_json::json;

use super::{Dialect, Takes, embeddings};
use crate::chunk::{Chunk, positive, set, set_flag};
use crate::json::{Cursor, JsonResult};

pub(super) const DIALECT: Dialect = Dialect {
    path: "rerank",
    takes: Takes::TextOnly,
    prompt: |input| match input.texts {
        [] => json!({"documents": [input.text]}),
        texts => json!({"documents": texts}),
    },
    read,
    ..embeddings::DIALECT
};

fn read<'a>(chunk: &mut Chunk<'a>, text: &'a str) -> JsonResult {
    Cursor::document(text, |key, cursor| match key {
        "results" | "data" => set_flag(&mut chunk.is_tokenless_result, cursor),
        // Nothing is generated, so the total is the input.
        "usage" => cursor.object(|key, cursor| match key {
            "prompt_tokens" | "total_tokens" => set(&mut chunk.input_tokens, cursor, positive),
            _ => cursor.skip(),
        }),
        "error" => chunk.read_error(cursor),
        _ => cursor.skip(),
    })
}
