//! SGLang's own `/generate`. Unless the server is told otherwise, each event has all the text so far.

use serde_json::json;

use super::{Dialect, openai};
use crate::Field;
use crate::chunk::{Choice, Chunk, Echo, keep, positive, set};
use crate::json::{Cursor, JsonResult, Raw};

pub(super) const DIALECT: Dialect = Dialect {
    path: "generate",
    is_versioned: false,
    limit: Some("max_new_tokens"),
    options_object: Some("sampling_params"),
    has_model: false,
    fields: &[Field::IgnoreEos, Field::Greedy],
    prompt: |input| match input.ids {
        Some(ids) => json!({"input_ids": ids}),
        None => json!({"text": input.text}),
    },
    read,
    ..openai::COMPLETIONS
};

fn read<'a>(chunk: &mut Chunk<'a>, text: &'a str) -> JsonResult {
    let mut choice = Choice::default();
    let mut meta = Raw::default();
    Cursor::document(text, |key, cursor| match key {
        "text" => keep(&mut choice.answer, cursor),
        "meta_info" => {
            meta = cursor.clone().raw()?;
            chunk.reported.read_meta_info(cursor)
        }
        "error" => chunk.read_error(cursor),
        _ => cursor.skip(),
    })?;
    chunk.echo = Echo::Output;
    if meta.0.starts_with('{') {
        Cursor::document(meta.0, |key, cursor| match key {
            "id" => set(&mut chunk.id, cursor, Raw::string_content),
            "prompt_tokens" => set(&mut chunk.input_tokens, cursor, positive),
            "completion_tokens" => set(&mut chunk.output_tokens, cursor, positive),
            "finish_reason" => cursor.object(|key, cursor| match key {
                "type" => set(&mut choice.finish_reason, cursor, Raw::string_content),
                // Only a reply that was aborted has one.
                "message" => chunk.read_error(cursor),
                _ => cursor.skip(),
            }),
            _ => cursor.skip(),
        })?;
    }
    chunk.choice = Some(choice);
    Ok(())
}
