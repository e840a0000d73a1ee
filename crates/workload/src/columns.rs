//! What a user says about a file's columns: which rows to keep, and how to make a prompt of one.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;
use tokentime_input::{Row, column_key};

/// The value at `path`: a column's name, then `.NAME` or `.NUMBER` for each step into it.
pub(crate) fn lookup<'a>(row: &'a Value, path: &str) -> Option<&'a Value> {
    let step = |value: &'a Value, name: &str| match value {
        Value::Array(items) => items.get(name.parse::<usize>().ok()?),
        Value::Object(members) => {
            let key = column_key(name);
            members.iter().find(|(own, _)| column_key(own) == key).map(|(_, value)| value)
        }
        _ => None,
    };
    // A column's own name may have a dot in it.
    row.get(path).or_else(|| path.split('.').try_fold(row, step))
}

/// The column that `path` starts in.
pub(crate) fn column_of<'a>(row: &'a Value, path: &str) -> Option<&'a str> {
    let first = column_key(path.split('.').next()?);
    let mut names = row.as_object()?.keys().map(String::as_str);
    names.find(|name| *name == path || column_key(name) == first)
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// `COLUMN=VALUE`, or `COLUMN=LOW..HIGH` for a number.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    column: String,
    wanted: String,
    range: Option<(f64, f64)>,
}

impl Filter {
    pub(crate) fn keeps(&self, row: &Row) -> bool {
        lookup(&row.value, &self.column).is_some_and(|value| match self.range {
            Some((low, high)) => row.number(value).is_some_and(|own| (low..=high).contains(&own)),
            None => as_text(value) == self.wanted,
        })
    }
}

impl FromStr for Filter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('=').filter(|(column, _)| !column.trim().is_empty());
        let (column, wanted) = parts.ok_or("write it like category=writing or score=0.2..0.8")?;
        let range = wanted
            .split_once("..")
            .and_then(|(low, high)| Some((low.trim().parse().ok()?, high.trim().parse().ok()?)));
        Ok(Self { column: column.trim().into(), wanted: wanted.trim().into(), range })
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.column, self.wanted)
    }
}

/// Text in which `{COLUMN}` stands for a row's value, `{{` for a brace and `\n` for a new line.
#[derive(Clone, Debug, PartialEq)]
pub struct PromptFormat {
    /// Each column, with the text before it.
    columns: Vec<(String, String)>,
    ending: String,
}

impl PromptFormat {
    /// `None` if the row lacks one of the columns.
    pub(crate) fn fill(&self, row: &Value) -> Option<String> {
        let mut text = String::new();
        for (before, path) in &self.columns {
            text += before;
            text += &as_text(lookup(row, path)?);
        }
        Some(text + &self.ending)
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(_, path)| path.as_str())
    }
}

impl FromStr for PromptFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let plain = |text: &str| text.replace("}}", "}").replace("\\n", "\n");
        let (mut columns, mut before, mut rest) = (Vec::new(), String::new(), text);
        while let Some((start, after)) = rest.split_once('{') {
            before += &plain(start);
            if let Some(after) = after.strip_prefix('{') {
                before.push('{');
                rest = after;
                continue;
            }
            let (path, after) =
                after.split_once('}').ok_or("a { is never closed; write {{ for a brace")?;
            columns.push((std::mem::take(&mut before), path.trim().into()));
            rest = after;
        }
        Ok(Self { columns, ending: before + &plain(rest) })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_format_is_filled_from_columns_and_their_parts() {
        let row = json!({"Input": "", "n": 3, "a.b": "dot", "chat": [[{"content": "hi"}]]});
        for (format, want) in [
            (r"{input}\n{n} {{x}}", Some("\n3 {x}")),
            ("{chat.0.0.content}, {a.b}", Some("hi, dot")),
            ("fixed", Some("fixed")),
            ("{chat.1}", None),
            ("{absent}", None),
        ] {
            let got = format.parse::<PromptFormat>().unwrap().fill(&row);
            assert_eq!(got.as_deref(), want, "{format}");
        }
        assert!("{open".parse::<PromptFormat>().is_err());
    }

    #[test]
    fn a_filter_takes_a_value_or_a_range() {
        let row = Row::from(json!({"Model": "GPT-4", "distance": "0.5", "dots": "a..b"}));
        for (filter, want) in [
            ("model=GPT-4", true),
            ("model=ChatGPT", false),
            ("distance=0.5..1", true),
            ("distance=0..0.49", false),
            ("dots=a..b", true),
            ("absent=1", false),
        ] {
            assert_eq!(filter.parse::<Filter>().unwrap().keeps(&row), want, "{filter}");
        }
    }
}
