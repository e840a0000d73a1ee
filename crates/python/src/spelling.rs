//! Spells settings as Python's keywords and literals.

use std::ffi::OsString;

use serde_json::{Map, Value};
use tokentime_frontend::tables::setting;
use tokentime_record::spell_mentions;
use tokentime_runner::settings::{Arity, Content, Setting, Values};

/// Spells the settings that a text mentions, such as `rate` or `dataset="builtin"`.
pub(crate) fn spell(text: &str) -> String {
    spell_mentions(text, |name, value| {
        let setting = setting(name)?;
        let keyword = if name == "url" { "target" } else { name };
        let Some(text) = value else { return Some(format!("`{keyword}`")) };
        let numbers: Option<Vec<Value>> = text.split(',').map(number).collect();
        let value = match numbers {
            Some(list) if list.len() > 1 => list.into(),
            _ => typed(setting, text),
        };
        Some(format!("`{keyword}={}`", literal(&value)))
    })
}

/// The keywords that stand for `values`.
pub(crate) fn keywords(values: &Values) -> Map<String, Value> {
    let keyword = |(name, texts): (&str, &[OsString])| {
        let setting = setting(name)?;
        let mut items = texts.iter().map(|text| typed(setting, &text.to_string_lossy()));
        let value = match setting.arity {
            Arity::Switch => true.into(),
            Arity::One => items.next()?,
            Arity::Many | Arity::List => items.collect(),
        };
        Some((name.to_owned(), value))
    };
    values.iter().filter_map(keyword).collect()
}

/// A call of `tokentime.run`. `positional` is the text of its first arguments.
pub(crate) fn run_call(positional: Option<String>, keywords: &Map<String, Value>) -> String {
    let named = keywords.iter().map(|(name, value)| format!("{name}={}", literal(value)));
    let arguments: Vec<String> = positional.into_iter().chain(named).collect();
    format!("tokentime.run({})", arguments.join(", "))
}

/// Python source for a value. JSON's strings and numbers are already that.
pub(crate) fn literal(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Number(_) | Value::String(_) => value.to_string(),
        Value::Array(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(literal)).join(", "))
        }
        Value::Object(members) => {
            let member = |(key, item): (&String, &Value)| {
                format!("{}: {}", Value::from(key.as_str()), literal(item))
            };
            format!("{{{}}}", Vec::from_iter(members.iter().map(member)).join(", "))
        }
    }
}

/// A number or a dictionary where the setting takes one, and otherwise a string.
fn typed(setting: &Setting, text: &str) -> Value {
    let parsed = match setting.content {
        Content::Parsed => number(text),
        Content::Json => text.parse().ok().filter(Value::is_object),
        _ => None,
    };
    parsed.unwrap_or_else(|| text.into())
}

fn number(text: &str) -> Option<Value> {
    text.parse().ok().filter(Value::is_number)
}
