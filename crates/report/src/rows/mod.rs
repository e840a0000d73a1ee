//! A row for each measured request, as JSON Lines, CSV or Parquet.

mod columns;
mod parquet;

use std::io::{self, Write};

use serde::Serializer;
use serde_json::{Map, Value};
use tokentime_summary::Analysis;

pub(crate) use self::parquet::write_parquet;
use crate::{Format, printable};
use columns::{COLUMNS, lines};

/// One column of the table of requests.
pub enum Values {
    Counts(Vec<Option<u64>>),
    Numbers(Vec<Option<f64>>),
    Texts(Vec<Option<String>>),
    Flags(Vec<Option<bool>>),
}

pub fn columns(runs: &[Analysis]) -> impl Iterator<Item = (&'static str, Values)> {
    COLUMNS.iter().map(move |&(name, column)| (name, column.values(lines(runs))))
}

pub(crate) fn write_jsonl(runs: &[Analysis], out: &mut dyn Write) -> io::Result<()> {
    lines(runs).try_for_each(|line| {
        let members = COLUMNS.iter().map(|(name, column)| (name, column.value(&line)));
        serde_json::Serializer::new(&mut *out).collect_map(members)?;
        writeln!(out)
    })
}

pub(crate) fn write_csv(runs: &[Analysis], out: &mut dyn Write) -> io::Result<()> {
    let failed = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut table = csv::Writer::from_writer(out);
    table.write_record(COLUMNS.iter().map(|(name, _)| name)).map_err(failed)?;
    for line in lines(runs) {
        table
            .write_record(COLUMNS.iter().map(|(_, column)| cell(column.value(&line))))
            .map_err(failed)?;
    }
    table.flush()
}

/// Records that all have the same keys, as JSON Lines or else as CSV.
pub(crate) fn write_records(
    records: Vec<Map<String, Value>>,
    format: Format,
    out: &mut dyn Write,
) -> io::Result<()> {
    if format == Format::Jsonl {
        return records.into_iter().try_for_each(|record| writeln!(out, "{}", Value::from(record)));
    }
    let mut table = csv::Writer::from_writer(out);
    if let Some(first) = records.first() {
        table.write_record(first.keys().map(|key| printable(key)))?;
    }
    for record in records {
        table.write_record(record.into_values().map(cell))?;
    }
    table.flush()
}

pub(crate) fn cell(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        // A spreadsheet would run a cell that starts like a formula.
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", printable(&text))
        }
        Value::String(text) => printable(&text),
        other => other.to_string(),
    }
}
