//! Anthropic's Messages API.

use serde_json::{Map, Value, json};

use super::{
    Dialect, Input, ONLY_IN_CHAT, embedded, keep_members, openai, remove_fields, system, tools,
};
use crate::Field;
use crate::chunk::{Chunk, count, keep, positive, set};
use crate::json::{Cursor, JsonResult, Raw};
use crate::provider::is_blank;

pub(super) const DIALECT: Dialect = Dialect {
    path: "messages",
    fields: &[
        Field::IgnoreEos,
        Field::Tools,
        Field::ToolChoice,
        Field::CacheControl,
        Field::Greedy,
    ],
    prompt,
    translate,
    read,
    ..openai::CHAT
};

fn prompt(input: &Input) -> Value {
    let image = |url: &str| match embedded(url) {
        Some((kind, data)) => {
            json!({"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}})
        }
        None => json!({"type": "image", "source": {"type": "url", "url": url}}),
    };
    // A part keeps its other fields, since `cache_control` changes what is measured.
    let mut messages = input.chat_with(|part| part["type"] = "text".into(), image);
    messages.retain(|message| !system::is_system(message));
    let messages = with_tool_blocks(messages);
    match system::anthropic_system(input.messages).filter(|system| !is_blank(system)) {
        Some(system) if input.asks_for_caching => {
            json!({"system": with_cache_mark(system), "messages": messages})
        }
        Some(system) => json!({"system": system, "messages": messages}),
        None => json!({"messages": messages}),
    }
}

/// The request's own mark follows a session. This one lets different sessions share their start.
fn with_cache_mark(system: Value) -> Value {
    let mut blocks =
        if system.is_array() { system } else { json!([{"type": "text", "text": system}]) };
    if let Some(Value::Object(last)) = blocks.as_array_mut().and_then(|all| all.last_mut()) {
        last.insert(Field::CacheControl.name().into(), json!({"type": "ephemeral"}));
    }
    blocks
}

/// Calls are blocks of the assistant's message, and their results are blocks of one user message.
fn with_tool_blocks(messages: Vec<Value>) -> Vec<Value> {
    let mut all: Vec<Value> = Vec::new();
    let mut follows_result = false;
    for mut message in messages {
        let is_result = tools::is_result(&message);
        if is_result {
            let block = json!({
                "type": "tool_result",
                "tool_use_id": message["tool_call_id"],
                "content": message["content"].take(),
            });
            match all.last_mut().and_then(|last| last["content"].as_array_mut()) {
                Some(blocks) if follows_result => blocks.push(block),
                _ => all.push(json!({"role": "user", "content": [block]})),
            }
        } else {
            add_calls_to_content(&mut message);
            keep_members(&mut message, &["role", "content"]);
            all.push(message);
        }
        follows_result = is_result;
    }
    all
}

fn add_calls_to_content(message: &mut Value) {
    let calls = tools::take_calls(message);
    if calls.is_empty() {
        return;
    }
    let mut blocks = match message["content"].take() {
        Value::Array(parts) => parts,
        Value::String(text) if !text.trim().is_empty() => {
            vec![json!({"type": "text", "text": text})]
        }
        _ => Vec::new(),
    };
    blocks.extend(calls.iter().map(|call| {
        let (name, input) = (&call["function"]["name"], tools::arguments_object(call));
        json!({"type": "tool_use", "id": call["id"], "name": name, "input": input})
    }));
    message["content"] = blocks.into();
}

fn translate(fields: &mut Map<String, Value>) {
    tools::rewrite_definitions(fields, |mut function| {
        let schema = function.shift_remove("parameters");
        function.insert("input_schema".into(), schema.unwrap_or(json!({"type": "object"})));
        function
    });
    translate_tool_choice(fields);
    let schema = tools::take_schema(fields);
    let format = schema.map(|schema| json!({"type": "json_schema", "schema": schema}));
    let effort =
        fields.get("reasoning_effort").filter(|&effort| effort != "none" && effort != "minimal");
    for (name, value) in [("format", format), ("effort", effort.cloned())] {
        if let Some(value) = value
            && let Value::Object(config) = fields.entry("output_config").or_insert(json!({}))
        {
            config.insert(name.into(), value);
        }
    }
    remove_fields(fields, &ONLY_IN_CHAT);
    remove_fields(fields, &["prompt_cache_key", "top_logprobs", "user", "store"]);
    if let Some(stop) = fields.shift_remove("stop") {
        fields.insert("stop_sequences".into(), if stop.is_array() { stop } else { json!([stop]) });
    }
}

fn translate_tool_choice(fields: &mut Map<String, Value>) {
    let is_one_at_a_time = fields.shift_remove("parallel_tool_calls") == Some(false.into());
    if is_one_at_a_time {
        fields.entry("tool_choice").or_insert("auto".into());
    }
    let Some(choice) = fields.get_mut("tool_choice") else { return };
    match (choice.as_str(), choice.pointer("/function/name")) {
        (Some("required"), _) => *choice = json!({"type": "any"}),
        (Some(mode), _) => *choice = json!({"type": mode}),
        (_, Some(name)) => *choice = json!({"type": "tool", "name": name}),
        _ => {}
    }
    if is_one_at_a_time && choice.is_object() && choice["type"] != "none" {
        choice["disable_parallel_tool_use"] = true.into();
    }
}

fn read<'a>(chunk: &mut Chunk<'a>, text: &'a str) -> JsonResult {
    let mut kind = None;
    Cursor::document(text, |key, cursor| match key {
        "type" => set(&mut kind, cursor, Raw::string_content),
        "message" | "delta" | "content_block" => {
            cursor.object(|key, cursor| read_member(chunk, key, cursor))
        }
        _ => read_member(chunk, key, cursor),
    })?;
    if let Some(choice) = &mut chunk.choice {
        match kind {
            // A reply that is not streamed lists its calls among its content.
            Some("message") | None if choice.answer.0.starts_with('[') => {
                choice.calls = choice.answer
            }
            _ if choice.structured.has_content() => choice.calls = Raw(text),
            _ => {}
        }
    }
    match kind {
        // Its count is of tokens that have yet to be sent.
        Some("message_start") => {
            chunk.output_tokens = None;
            chunk.choice = None;
        }
        Some("content_block_start") => chunk.choice.get_or_insert_default().has_role = true,
        Some("message_stop") => chunk.is_last = true,
        Some("error") => chunk.error = Some(Raw(text)),
        _ => {}
    }
    Ok(())
}

fn read_member<'a>(chunk: &mut Chunk<'a>, key: &str, cursor: &mut Cursor<'a>) -> JsonResult {
    match key {
        "id" => set(&mut chunk.id, cursor, Raw::string_content),
        "model" | "provider" | "service_tier" => chunk.names.read(key, cursor),
        "text" | "content" => keep(&mut chunk.choice.get_or_insert_default().answer, cursor),
        "thinking" => keep(&mut chunk.choice.get_or_insert_default().reasoning, cursor),
        // Thinking that is left out has only a signature, and redacted thinking only data.
        "signature" | "data" => {
            chunk.choice.get_or_insert_default().is_opaque = cursor.raw()?.has_content();
            Ok(())
        }
        "name" | "partial_json" => {
            keep(&mut chunk.choice.get_or_insert_default().structured, cursor)
        }
        "stop_reason" => {
            set(&mut chunk.choice.get_or_insert_default().finish_reason, cursor, |reason| {
                reason
                    .string_content()
                    .map(|reason| if reason == "max_tokens" { "length" } else { reason })
            })
        }
        "usage" => read_usage(chunk, cursor),
        _ => cursor.skip(),
    }
}

/// Its `input_tokens` leaves out those that were read from the cache, or written to it.
fn read_usage<'a>(chunk: &mut Chunk<'a>, cursor: &mut Cursor<'a>) -> JsonResult {
    let mut uncached = None;
    let mut written = None;
    let reported = &mut chunk.reported;
    cursor.object(|key, cursor| match key {
        "input_tokens" => set(&mut uncached, cursor, count),
        "cache_creation_input_tokens" => set(&mut written, cursor, count),
        "cache_read_input_tokens" => set(&mut reported.server.cached_tokens, cursor, count),
        "output_tokens_details" => reported.read_token_details(cursor),
        "output_tokens" => set(&mut chunk.output_tokens, cursor, positive),
        _ => cursor.skip(),
    })?;
    let cached = reported.server.cached_tokens;
    let all = uncached.map(|uncached| {
        [written, cached].into_iter().flatten().fold(uncached, u32::saturating_add)
    });
    chunk.input_tokens = all.filter(|&all| all > 0);
    Ok(())
}
