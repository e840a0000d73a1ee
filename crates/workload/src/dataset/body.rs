//! The fields of a dataset's entry that are sent with its prompt: tools, a schema and sampling.

use serde_json::{Map, Value};
use tokentime_input::{Row, column_key};

use super::entry::json_in_text;
use crate::unused_fields::is_set;

#[derive(Clone, Copy)]
enum Kind {
    Number,
    Whole,
    Flag,
    Text,
    Object,
    ListOfObjects,
    /// A word, or a list or an object.
    TextOrJson,
}

/// A dataset's column may have one of these names and mean something else, so its type must fit too.
const FIELDS: [(&str, Kind); 26] = [
    ("tools", Kind::ListOfObjects),
    ("functions", Kind::ListOfObjects),
    ("tool_choice", Kind::TextOrJson),
    ("function_call", Kind::TextOrJson),
    ("parallel_tool_calls", Kind::Flag),
    ("response_format", Kind::Object),
    ("structured_outputs", Kind::Object),
    ("guided_json", Kind::Object),
    ("output_config", Kind::Object),
    ("temperature", Kind::Number),
    ("top_p", Kind::Number),
    ("top_k", Kind::Whole),
    ("min_p", Kind::Number),
    ("frequency_penalty", Kind::Number),
    ("presence_penalty", Kind::Number),
    ("repetition_penalty", Kind::Number),
    ("logit_bias", Kind::Object),
    ("stop", Kind::TextOrJson),
    ("stop_sequences", Kind::TextOrJson),
    ("seed", Kind::Whole),
    ("min_tokens", Kind::Whole),
    ("ignore_eos", Kind::Flag),
    ("reasoning_effort", Kind::Text),
    ("thinking", Kind::Object),
    ("chat_template_kwargs", Kind::Object),
    ("prompt_cache_key", Kind::Text),
];
/// The run decides these, and times one choice of a reply.
const NEVER_SENT: [&str; 5] = ["model", "stream", "stream_options", "n", "best_of"];

/// Moves the names of the fields that can be sent out of `unused`, and gives those fields.
/// If the request `is_body`, as in a batch file, that is all of them.
pub(super) fn take_fields(
    row: &Row,
    request: &Value,
    is_body: bool,
    unused: &mut Vec<&str>,
) -> Result<Map<String, Value>, String> {
    let mut fields = Map::new();
    for (key, value) in request.as_object().into_iter().flatten() {
        if !unused.contains(&key.as_str()) || !is_set(value) || NEVER_SENT.contains(&key.as_str()) {
            continue;
        }
        let known = FIELDS.iter().find(|(name, _)| column_key(name) == column_key(key));
        let field = match known {
            _ if is_body => Some((key.as_str(), value.clone())),
            Some(&(name, kind)) => read(row, value, kind)?.map(|value| (name, value)),
            None => None,
        };
        if let Some((name, value)) = field {
            fields.insert(name.into(), value);
            unused.retain(|other| other != key);
        }
    }
    Ok(fields)
}

/// A table holds every value as text. `None` if it is not of this kind.
fn read(row: &Row, value: &Value, kind: Kind) -> Result<Option<Value>, String> {
    let parsed = value.as_str().map(json_in_text).transpose()?.flatten();
    let json = parsed.unwrap_or_else(|| value.clone());
    Ok(match kind {
        Kind::Number if value.is_number() => Some(json),
        Kind::Number => row.number(value).map(Value::from),
        Kind::Whole => row.integer(value).map(Value::from),
        Kind::Flag => {
            let word = || value.as_str()?.to_lowercase().parse().ok();
            value.as_bool().or_else(word).map(Value::from)
        }
        Kind::Text => value.is_string().then(|| value.clone()),
        Kind::Object => Some(json).filter(Value::is_object),
        Kind::ListOfObjects => Some(json).filter(|list| list[0].is_object()),
        Kind::TextOrJson => Some(json).filter(|json| !json.is_number() && !json.is_boolean()),
    })
}
