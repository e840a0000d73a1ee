//! Ollama's own chat API, which streams JSON Lines.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::{Dialect, Framing, Input, embedded, openai, system, tools};
use crate::Field;
use crate::chunk::{Chunk, count, keep, positive, set, set_flag};
use crate::json::{Cursor, JsonResult, Raw};
use crate::usage::set_time;

pub(super) const DIALECT: Dialect = Dialect {
    path: "api/chat",
    is_versioned: false,
    framing: Framing::Lines,
    limit: Some("num_predict"),
    options_object: Some("options"),
    fields: &[Field::Tools, Field::Greedy],
    prompt,
    translate,
    read,
    ..openai::CHAT
};

/// A message's content is text alone, with its images beside it.
fn prompt(input: &Input) -> Value {
    let mut messages = input.chat();
    let mut called = HashMap::new();
    for message in &mut messages {
        // Some templates know a result only by its tool's name.
        if tools::is_result(message) && message["tool_name"].is_null() {
            let name = called.get(&message["tool_call_id"].to_string()).or(message.get("name"));
            if let Some(name) = name.cloned() {
                message["tool_name"] = name;
            }
        }
        if system::is_system(message) {
            message["role"] = "system".into();
        }
        let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut);
        for call in calls.into_iter().flatten().filter(|call| call["function"].is_object()) {
            call["function"]["arguments"] = tools::arguments_object(call);
            called.insert(call["id"].to_string(), call["function"]["name"].clone());
        }
        let Some(parts) = message["content"].as_array().cloned() else { continue };
        let images =
            parts.iter().filter_map(|part| Some(embedded(part["image_url"]["url"].as_str()?)?.1));
        message["content"] =
            String::from_iter(parts.iter().filter_map(|part| part["text"].as_str())).into();
        message["images"] = images.collect();
    }
    json!({"messages": messages})
}

fn translate(fields: &mut Map<String, Value>) {
    // Its models always choose for themselves.
    fields.shift_remove("tool_choice");
    if let Some(schema) = tools::take_schema(fields) {
        fields.insert("format".into(), schema);
    }
}

fn read<'a>(chunk: &mut Chunk<'a>, text: &'a str) -> JsonResult {
    let choice = chunk.choice.insert(Default::default());
    let server = &mut chunk.reported.server;
    let millis = |nanos: Raw| nanos.number().map(|nanos| nanos / 1e6);
    Cursor::document(text, |key, cursor| match key {
        "message" => cursor.object(|key, cursor| choice.read_message(key, cursor)),
        "response" => keep(&mut choice.answer, cursor),
        "done" => set_flag(&mut chunk.is_last, cursor),
        "done_reason" => set(&mut choice.finish_reason, cursor, Raw::string_content),
        "prompt_eval_count" => set(&mut chunk.input_tokens, cursor, positive),
        "prompt_eval_cached_count" => set(&mut server.cached_tokens, cursor, count),
        "eval_count" => set(&mut chunk.output_tokens, cursor, positive),
        "load_duration" => set_time(server, |s| &mut s.load, millis(cursor.raw()?)),
        "prompt_eval_duration" => set_time(server, |s| &mut s.prefill, millis(cursor.raw()?)),
        "eval_duration" => set_time(server, |s| &mut s.decode, millis(cursor.raw()?)),
        "error" => set(&mut chunk.error, cursor, |error| error.has_content().then_some(error)),
        _ => chunk.names.read(key, cursor),
    })?;
    // Every line names the role, so it does not mark an opening event.
    choice.has_role = false;
    Ok(())
}
