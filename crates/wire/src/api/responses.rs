//! OpenAI's Responses API.

use serde_json::{Map, Value, json};

use super::{Dialect, Input, ONLY_IN_CHAT, keep_members, openai, remove_fields, tools};
use crate::Field;
use crate::chunk::{Chunk, keep, set};
use crate::json::{Cursor, JsonResult, Raw};

pub(super) const DIALECT: Dialect = Dialect {
    path: "responses",
    limit: Some("max_output_tokens"),
    fields: &[Field::IgnoreEos, Field::Tools, Field::ToolChoice, Field::Greedy],
    prompt,
    translate,
    read,
    ..openai::CHAT
};

fn prompt(input: &Input) -> Value {
    let text =
        |part: &mut Value| *part = json!({"type": "input_text", "text": part["text"].take()});
    let image = |url: &str| json!({"type": "input_image", "image_url": url, "detail": "auto"});
    let messages = input.chat_with(text, image);
    json!({"input": Vec::from_iter(messages.into_iter().flat_map(items))})
}

/// Each call and each result is an item of its own.
fn items(mut message: Value) -> Vec<Value> {
    if tools::is_result(&message) {
        let (id, output) = (message["tool_call_id"].take(), message["content"].take());
        return vec![json!({"type": "function_call_output", "call_id": id, "output": output})];
    }
    let calls = tools::take_calls(&mut message);
    keep_members(&mut message, &["role", "content", "type", "phase", "id", "status"]);
    if message["role"] == "assistant" {
        // OpenAI refuses `input_text` here, and vLLM an `output_text` that it did not write.
        if let Some(parts) = message["content"].as_array() {
            let texts = parts.iter().filter_map(|part| part["text"].as_str());
            message["content"] = String::from_iter(texts).into();
        }
        // llama.cpp cannot otherwise tell what kind of item it is.
        message["type"] = "message".into();
    }
    let has_text = !message["content"].is_null() && message["content"] != "";
    let item = |call: &Value| {
        let Value::Object(mut item) = call["function"].clone() else { return call.clone() };
        item.extend([
            ("type".into(), "function_call".into()),
            ("call_id".into(), call["id"].clone()),
        ]);
        item.into()
    };
    let said = (has_text || calls.is_empty()).then_some(message);
    said.into_iter().chain(calls.iter().map(item)).collect()
}

fn translate(fields: &mut Map<String, Value>) {
    tools::rewrite_definitions(fields, |mut function| {
        function.insert("type".into(), "function".into());
        function
    });
    if let Some(choice) = fields.get_mut("tool_choice")
        && let Some(name) = choice.pointer("/function/name")
    {
        *choice = json!({"type": "function", "name": name});
    }
    if let Some(Value::Object(mut format)) = fields.shift_remove("response_format") {
        if let Some(Value::Object(details)) = format.shift_remove("json_schema") {
            format.extend(details);
        }
        fields.insert("text".into(), json!({"format": format}));
    }
    if let Some(effort) = fields.get("reasoning_effort").cloned() {
        fields.entry("reasoning").or_insert(json!({"effort": effort}));
    }
    remove_fields(fields, &ONLY_IN_CHAT);
    remove_fields(fields, &["stop", "stop_sequences", "thinking", "output_config"]);
}

fn read<'a>(chunk: &mut Chunk<'a>, text: &'a str) -> JsonResult {
    let mut kind = None;
    let mut delta = Raw::default();
    let mut output = Raw::default();
    let mut item = Raw::default();
    Cursor::document(text, |key, cursor| match key {
        "type" => set(&mut kind, cursor, Raw::string_content),
        "delta" => keep(&mut delta, cursor),
        "item" => keep(&mut item, cursor),
        // Only a reply that is not streamed has this outside `response`, where it would be a repeat.
        "output" => keep(&mut output, cursor),
        "response" => cursor.object(|key, cursor| read_response(chunk, key, cursor)),
        _ => read_response(chunk, key, cursor),
    })?;
    match kind.and_then(|kind| kind.strip_prefix("response.")) {
        Some("output_text.delta" | "refusal.delta") => {
            chunk.choice.get_or_insert_default().answer = delta
        }
        Some("reasoning_text.delta" | "reasoning.delta") => {
            chunk.choice.get_or_insert_default().reasoning = delta
        }
        Some("reasoning_summary_text.delta") => {
            chunk.choice.get_or_insert_default().summary = delta
        }
        Some(other) if other.ends_with(".delta") => {
            chunk.choice.get_or_insert_default().structured = delta
        }
        Some("output_item.done") => chunk.finished_item = item,
        Some("completed" | "incomplete" | "cancelled") => chunk.is_last = true,
        Some("failed") => _ = chunk.error.get_or_insert(Raw(r#""the response failed""#)),
        None if kind == Some("error") => chunk.error = Some(Raw(text)),
        None => {
            chunk.choice.get_or_insert_default().answer = output;
            chunk.finished_item = output;
        }
        Some(_) => {}
    }
    Ok(())
}

fn read_response<'a>(chunk: &mut Chunk<'a>, key: &str, cursor: &mut Cursor<'a>) -> JsonResult {
    match key {
        "id" => set(&mut chunk.id, cursor, Raw::string_content),
        "model" | "provider" | "service_tier" => chunk.names.read(key, cursor),
        "error" => chunk.read_error(cursor),
        "timings" => chunk.read_timings(cursor),
        "usage" => chunk.read_usage(cursor),
        "status" => {
            let reason = match cursor.raw()?.string_content() {
                Some("completed") => "stop",
                Some("incomplete") => "length",
                Some(status @ ("cancelled" | "failed")) => status,
                _ => return Ok(()),
            };
            // The details, which are more exact, may have come first.
            chunk.choice.get_or_insert_default().finish_reason.get_or_insert(reason);
            Ok(())
        }
        "incomplete_details" => cursor.object(|key, cursor| match key {
            "reason" => {
                set(&mut chunk.choice.get_or_insert_default().finish_reason, cursor, |why| {
                    why.string_content()
                        .map(|why| if why == "max_output_tokens" { "length" } else { why })
                })
            }
            _ => cursor.skip(),
        }),
        _ => cursor.skip(),
    }
}
