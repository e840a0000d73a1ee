//! The rerank API of Jina and Cohere, which vLLM, SGLang and llama.cpp have too. The prompts are the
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
    if text.starts_with('[') {
        return read_list(chunk, text);
    }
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

/// SGLang's reply is the list of results alone. Each may count the tokens of its own pair.
fn read_list<'a>(chunk: &mut Chunk<'a>, text: &'a str) -> JsonResult {
    let mut total = Some(0u32);
    Cursor::new(text).array(|cursor| {
        let mut own = None;
        cursor.object(|key, cursor| match key {
            "score" => {
                chunk.is_tokenless_result = true;
                cursor.skip()
            }
            "meta_info" => cursor.object(|key, cursor| match key {
                "prompt_tokens" => set(&mut own, cursor, positive),
                _ => cursor.skip(),
            }),
            _ => cursor.skip(),
        })?;
        total = total.zip(own).map(|(total, own)| total.saturating_add(own));
        Ok(())
    })?;
    chunk.input_tokens = total.filter(|&total| total > 0);
    Ok(())
}
