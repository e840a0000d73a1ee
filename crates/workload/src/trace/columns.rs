//! Which columns of a trace hold the time and the two lengths.

use serde_json::Value;
use tokentime_input::{column_key, member};

use super::{TraceOptions, logged};
use crate::columns::{column_of, lookup};
use crate::unused_fields::is_set;

pub(super) const TIME_COLUMNS: [&str; 6] =
    ["timestamp", "arrived_at", "startTime", "start_time", "created_at", "time"];
/// Where gateways put a reply's `usage` in a row, and what the two counts are called.
const USAGES: [&str; 5] =
    ["", "usage.", "response.usage.", "response.body.usage.", "response_body.usage."];
const COUNTS: [[&str; 2]; 2] =
    [["prompt_tokens", "input_tokens"], ["completion_tokens", "output_tokens"]];

/// How many of a file's columns an error lists.
const MAX_COLUMNS_LISTED: usize = 12;

/// A published trace, known by the names of its lengths.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    /// Qwen's Bailian traces have the same names, with another unit and block size.
    Mooncake,
    Azure,
    BurstGpt,
    Vidur,
}

/// Each layout, with its names for the time, the input length and the output length.
const LAYOUTS: [(Layout, [&str; 3]); 4] = [
    (Layout::Mooncake, ["timestamp", "input_length", "output_length"]),
    (Layout::Azure, ["timestamp", "ContextTokens", "GeneratedTokens"]),
    (Layout::BurstGpt, ["timestamp", "Request tokens", "Response tokens"]),
    (Layout::Vidur, ["arrived_at", "num_prefill_tokens", "num_decode_tokens"]),
];

pub(super) struct Column {
    /// As the user or the trace's publisher spells it.
    pub(super) name: String,
    /// As the first row spells it, which is quicker to look up.
    key: String,
}

impl Column {
    pub(super) fn new(name: &str, first_row: &Value) -> Self {
        let found = member(first_row, &[name]);
        let mut members = first_row.as_object().into_iter().flatten();
        let matched =
            members.find(|(_, value)| found.is_some_and(|found| std::ptr::eq(found, *value)));
        Self { name: name.into(), key: matched.map_or(name, |(key, _)| key).into() }
    }

    pub(super) fn get<'a>(&self, row: &'a Value) -> Option<&'a Value> {
        let exact = row.get(&self.key).filter(|value| is_set(value));
        exact
            .or_else(|| member(row, &[&self.name]))
            .or_else(|| lookup(row, &self.name).filter(|value| is_set(value)))
    }

    pub(super) fn require<'a>(&self, row: &'a Value) -> Result<&'a Value, String> {
        self.get(row).ok_or_else(|| format!("{} is missing", self.name))
    }
}

pub(super) struct Columns {
    pub(super) time: Column,
    /// A log with prompts may lack it.
    pub(super) input: Option<Column>,
    pub(super) prompt: Option<String>,
    pub(super) output: Column,
    pub(super) block_ids: Column,
    /// `None` unless the time column is that layout's own, so that its unit applies.
    pub(super) layout: Option<Layout>,
}

impl Columns {
    pub(super) fn find(row: &Value, options: &TraceOptions) -> Result<Self, String> {
        let keys = || row.as_object().into_iter().flat_map(|members| members.keys());
        let has = |name: &str| {
            keys().any(|key| column_key(key) == column_key(name)) || lookup(row, name).is_some()
        };
        let known = LAYOUTS.iter().find(|(_, [_, input, output])| has(input) || has(output));
        let column = |given: &Option<String>, usual: Option<&str>, what: &str| {
            let names =
                Vec::from_iter(keys().take(MAX_COLUMNS_LISTED).map(|name| format!("{name:.40}")))
                    .join(", ");
            match (given.as_deref(), usual) {
                (Some(name), _) if !has(name) => {
                    Err(format!("it has no {name}; its columns are {names}"))
                }
                (Some(name), _) | (None, Some(name)) => Ok(Column::new(name, row)),
                (None, None) => Err(format!("none of its columns ({names}) is known as {what}")),
            }
        };
        let usual_time = TIME_COLUMNS.into_iter().find(|name| has(name));
        let time = column(&options.time_column, usual_time, "the time")?;
        let is_time_column = |name: &str| time.name.eq_ignore_ascii_case(name);
        let [input, output] = [0, 1].map(|side| {
            let of_gateway = || {
                USAGES
                    .iter()
                    .flat_map(|usage| COUNTS[side].map(|name| format!("{usage}{name}")))
                    .find(|name| has(name))
            };
            known.map(|(_, names)| names[side + 1].to_owned()).or_else(of_gateway)
        });
        let prompt = match &options.prompt_column {
            Some(_) => Some(column(&options.prompt_column, None, "")?.name),
            // A published trace has its own way to say what prompts share.
            None => logged::usual_column(row).filter(|_| known.is_none() && !options.lengths_only),
        };
        let has_input = prompt.is_none() || input.is_some() || options.input_column.is_some();
        Ok(Self {
            input: has_input
                .then(|| column(&options.input_column, input.as_deref(), "the input length"))
                .transpose()?,
            output: column(&options.output_column, output.as_deref(), "the output length")?,
            prompt,
            block_ids: Column::new("hash_ids", row),
            layout: known.filter(|(_, names)| is_time_column(names[0])).map(|&(layout, _)| layout),
            time,
        })
    }

    /// The names of the row's other fields that hold something.
    pub(super) fn unused<'a>(&self, row: &'a Value) -> impl Iterator<Item = &'a String> {
        let columns = Vec::from_iter(
            [&self.time, &self.output, &self.block_ids].into_iter().chain(&self.input),
        );
        let members = row.as_object().into_iter().flatten();
        let is_used = move |key: &String| {
            let mut names = columns.iter().map(|column| &column.name).chain(&self.prompt);
            columns.iter().any(|column| column.key == *key)
                || names.any(|name| column_of(row, name) == Some(key))
        };
        members.filter(move |(key, value)| is_set(value) && !is_used(key)).map(|(key, _)| key)
    }
}
