//! Reads settings from TOML. Its keys are the names of the flags.

use std::io::Read;
use std::path::Path;

use serde_json::{Map, Value};
use tokentime_runner::Result;
use tokentime_runner::settings::{Arity, Content, Setting, Values};

use crate::tables::{Measuring, is_source};

const MAX_BYTES: u64 = 1 << 20;

pub(crate) fn read(command: Measuring, path: &Path) -> Result<Values> {
    let file = path.display();
    let text = read_text(path)?;
    // The parser's own report quotes the line, which may hold a key.
    let mut table: Map<String, Value> = toml::from_str(&text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = 1 + before.filter(|&byte| byte == b'\n').count();
        format!("{file}, line {line}: {}; text such as 30s needs quotes", error.message())
    })?;
    // A table that is named after a command is for that command alone.
    for other in Measuring::ALL {
        if let Some(Value::Object(own)) =
            table.shift_remove(other.name()).filter(|_| other == command)
        {
            table.extend(own);
        }
    }
    let mut values = Values::default();
    for (key, value) in &table {
        add(command, key, value, &mut values).map_err(|cause| match line_of(key, &text) {
            Some(line) => format!("{file}, line {line}: {cause}"),
            None => format!("{file}: {cause}"),
        })?;
    }
    Ok(values)
}

fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    tokentime_input::open_text(path)
        .and_then(|source| source.take(MAX_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if text.len() as u64 > MAX_BYTES {
        return Err(format!("{} is over the limit of 1 MiB for settings", path.display()).into());
    }
    Ok(text)
}

/// From 1.
fn line_of(key: &str, text: &str) -> Option<usize> {
    let has_key = |line: &str| line.trim_start().trim_start_matches(['[', '"']).starts_with(key);
    Some(text.lines().position(has_key)? + 1)
}

fn add(command: Measuring, key: &str, value: &Value, values: &mut Values) -> Result<()> {
    let setting = setting_for(command, key)?;
    if let (Content::OfClass, Value::Object(classes)) = (setting.content, value) {
        return classes.iter().try_for_each(|(name, members)| add_class(name, members, values));
    }
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let texts: Vec<String> = match (value, setting.arity) {
        (Value::Bool(false), Arity::Switch) => return Ok(()),
        (Value::Bool(true), Arity::Switch) => Vec::new(),
        (_, Arity::Switch) => return Err(format!("`{key}` is true or false").into()),
        (Value::Array(items), _) => items.iter().map(text).collect(),
        (Value::Object(members), _) if setting.content != Content::Json => {
            members.iter().map(|(name, value)| format!("{name}={}", text(value))).collect()
        }
        _ => vec![text(value)],
    };
    if setting.arity == Arity::Switch || !texts.is_empty() {
        values.add(setting.name, texts);
    }
    Ok(())
}

fn add_class(name: &str, members: &Value, values: &mut Values) -> Result<()> {
    let members = members.as_object().filter(|all| !all.is_empty());
    let mut own = Values::default();
    for (key, value) in
        members.ok_or(format!("give [class.{name}] some settings, such as its rate"))?
    {
        add(Measuring::Run, key, value, &mut own)?;
    }
    for (key, texts) in own.iter() {
        let texts = texts
            .iter()
            .map(|text| text.to_string_lossy())
            .chain(texts.is_empty().then_some("true".into()));
        values.add("class", texts.map(|text| format!("{name}.{key}={text}")));
    }
    Ok(())
}

fn setting_for(command: Measuring, key: &str) -> Result<&'static Setting> {
    let wanted = key.to_lowercase().replace('-', "_");
    let known = || command.table().iter().filter(|setting| !is_source(setting.name));
    known().find(|setting| setting.name == wanted).ok_or_else(|| {
        let likeness = |setting: &Setting| strsim::jaro_winkler(setting.name, &wanted);
        let nearest = known().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let (name, nearest) = (command.name(), nearest.map_or("", |setting| setting.name));
        format!("`tokentime {name}` has no setting `{key}`; the nearest is `{nearest}`").into()
    })
}
