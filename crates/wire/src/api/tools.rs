//! Tools and schemas in the form of OpenAI's chat API, for the APIs that rewrite them.

use serde_json::{Map, Value, json};

type Members = Map<String, Value>;

pub(super) fn is_result(message: &Value) -> bool {
    message["role"] == "tool"
}

pub(super) fn take_calls(message: &mut Value) -> Vec<Value> {
    match message.as_object_mut().and_then(|members| members.shift_remove("tool_calls")) {
        Some(Value::Array(calls)) => calls,
        _ => Vec::new(),
    }
}

/// A call's arguments, for an API that takes an object in place of its text.
pub(super) fn arguments_object(call: &Value) -> Value {
    let given = &call["function"]["arguments"];
    let parsed = given.as_str().map_or(Some(given.clone()), |text| serde_json::from_str(text).ok());
    parsed.filter(Value::is_object).unwrap_or_else(|| json!({"text": given}))
}

/// Replaces each tool with what `rewrite` makes of its function. A tool in another form stays.
pub(super) fn rewrite_definitions(fields: &mut Members, rewrite: fn(Members) -> Members) {
    for tool in fields.get_mut("tools").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(Value::Object(function)) = tool.get("function") {
            *tool = rewrite(function.clone()).into();
        }
    }
}

/// Removes `response_format`, and gives the schema that it asks for.
pub(super) fn take_schema(fields: &mut Members) -> Option<Value> {
    let format =
        fields.shift_remove("response_format").filter(|format| format["type"] != "text")?;
    Some(format.pointer("/json_schema/schema").cloned().unwrap_or(json!({"type": "object"})))
}

/// For a request that has no tools, or an API that has none.
pub(crate) fn remove(fields: &mut Members) {
    super::remove_fields(fields, &["tools", "tool_choice", "parallel_tool_calls"]);
}
