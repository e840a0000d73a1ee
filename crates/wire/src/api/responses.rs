//! OpenAI's Responses API.

use serde_json::{Value, json};

use super::{Dialect, Input, openai};
use crate::Field;
use crate::chunk::{Chunk, count, keep, positive, set};
use crate::json::{Cursor, Raw, Walked};

pub(super) const DIALECT: Dialect = Dialect {
    path: "responses",
    limit: Some("max_output_tokens"),
    fields: &[Field::IgnoreEos],
    prompt,
    read,
    ..openai::CHAT
};

fn prompt(input: &Input) -> Value {
    let text = |text: &Value| json!({"type": "input_text", "text": text});
    json!({"input": input.chat_with(text, |url| json!({"type": "input_image", "image_url": url, "detail": "auto"}))})
}

fn read<'a>(chunk: &mut Chunk<'a>, text: &'a str) -> Walked {
    let (mut kind, mut delta, mut output) = (None, Raw::default(), Raw::default());
    Cursor::document(text, |key, cursor| match key {
        "type" => set(&mut kind, cursor, Raw::inside),
        "delta" => keep(&mut delta, cursor),
        // Only a reply that is not streamed has this outside `response`, where it would be a repeat.
        "output" => keep(&mut output, cursor),
        "response" => cursor.object(|key, cursor| read_response(chunk, key, cursor)),
        _ => read_response(chunk, key, cursor),
    })?;
    match kind.and_then(|kind| kind.strip_prefix("response.")) {
        Some("output_text.delta" | "refusal.delta") => {
            chunk.choice.get_or_insert_default().answer = delta
        }
        Some("reasoning_text.delta" | "reasoning_summary_text.delta") => {
            chunk.choice.get_or_insert_default().reasoning = delta
        }
        Some(other) if other.ends_with(".delta") => {
            chunk.choice.get_or_insert_default().structured = delta
        }
        Some("completed" | "incomplete") => chunk.is_last = true,
        Some("failed") => chunk.is_error = true,
        None if kind == Some("error") => chunk.is_error = true,
        None => chunk.choice.get_or_insert_default().answer = output,
        Some(_) => {}
    }
    Ok(())
}

fn read_response<'a>(chunk: &mut Chunk<'a>, key: &str, cursor: &mut Cursor<'a>) -> Walked {
    match key {
        "id" => set(&mut chunk.id, cursor, Raw::inside),
        "error" => cursor.raw().map(|error| chunk.is_error |= error.has_content()),
        "timings" => chunk.read_timings(cursor),
        "status" => cursor.raw().map(|status| match status.inside() {
            Some("completed") => chunk.choice.get_or_insert_default().finish_reason = Some("stop"),
            Some("incomplete") => {
                chunk.choice.get_or_insert_default().finish_reason = Some("length")
            }
            _ => {}
        }),
        "usage" => cursor.object(|key, cursor| match key {
            "input_tokens" => set(&mut chunk.input_tokens, cursor, positive),
            "output_tokens" => set(&mut chunk.output_tokens, cursor, positive),
            "input_tokens_details" => cursor.object(|key, cursor| match key {
                "cached_tokens" => set(&mut chunk.told.server.cached_tokens, cursor, count),
                _ => cursor.skip(),
            }),
            _ => cursor.skip(),
        }),
        _ => cursor.skip(),
    }
}
