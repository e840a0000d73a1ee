//! Reads settings from TOML. Its keys are the names of the flags.

use std::io::Read;
use std::path::Path;

use clap::{Arg, Command};
use serde_json::{Map, Value};

use super::{SOURCES, Settings};
use crate::exit::Result;

const MAX_BYTES: u64 = 1 << 20;
/// A table of one of these names is for that command alone.
const COMMANDS: [&str; 3] = ["run", "sweep", "ab"];

pub(super) fn read(command: &Command, path: &Path) -> Result<Settings> {
    let (file, mut text) = (path.display(), String::new());
    let read = tokentime_input::open_text(path)
        .and_then(|source| source.take(MAX_BYTES + 1).read_to_string(&mut text));
    if read.map_err(|error| format!("cannot read {file}: {error}"))? as u64 > MAX_BYTES {
        return Err(format!("{file} is over the limit of 1 MiB for settings").into());
    }
    // The parser's own report quotes the line, which may hold a key.
    let mut table: Map<String, Value> = toml::from_str(&text).map_err(|error| {
        let line = 1 + text
            .bytes()
            .take(error.span().map_or(0, |span| span.start))
            .filter(|&byte| byte == b'\n')
            .count();
        format!("{file}, line {line}: {}; text such as 30s needs quotes", error.message())
    })?;
    for name in COMMANDS {
        if let Some(Value::Object(own)) =
            table.shift_remove(name).filter(|_| name == command.get_name())
        {
            table.extend(own);
        }
    }
    let placed = |key: &str, cause: String| {
        let line = text
            .lines()
            .position(|line| line.trim_start().trim_start_matches(['[', '"']).starts_with(key));
        format!(
            "{file}{}: {cause}",
            line.map(|line| format!(", line {}", line + 1)).unwrap_or_default()
        )
    };
    let each = table
        .iter()
        .map(|(key, value)| setting(command, key, value).map_err(|cause| placed(key, cause)));
    Ok(each.collect::<std::result::Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

fn name(arg: &Arg) -> String {
    arg.get_long().unwrap_or(arg.get_id().as_str()).replace('-', "_")
}

/// `None` for a switch that is off.
fn setting(
    command: &Command,
    key: &str,
    value: &Value,
) -> std::result::Result<Option<(String, Vec<String>)>, String> {
    let args = || command.get_arguments().filter(|arg| !SOURCES.contains(&arg.get_id().as_str()));
    let wanted = key.to_lowercase().replace('-', "_");
    let arg = args().find(|arg| name(arg) == wanted).ok_or_else(|| {
        let nearest = args().map(name).max_by(|a, b| {
            strsim::jaro_winkler(a, &wanted).total_cmp(&strsim::jaro_winkler(b, &wanted))
        });
        format!(
            "`tokentime {}` has no setting `{key}`; the nearest is `{}`",
            command.get_name(),
            nearest.unwrap_or_default()
        )
    })?;
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let values = match (value, arg.get_action().takes_values()) {
        (Value::Bool(is_on), false) => {
            return Ok(is_on.then(|| (arg.get_id().to_string(), Vec::new())));
        }
        (_, false) => return Err(format!("`{key}` is true or false")),
        (Value::Array(items), _) => items.iter().map(text).collect(),
        (Value::Object(members), _) if wanted != "extra_body" => {
            members.iter().map(|(name, value)| format!("{name}={}", text(value))).collect()
        }
        _ => vec![text(value)],
    };
    Ok((!values.is_empty()).then(|| (arg.get_id().to_string(), values)))
}
