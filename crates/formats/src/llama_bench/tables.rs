//! llama-bench's CSV, and the Markdown table that it prints by default.

use serde_json::{Map, Value};
use tokentime_input::{Budget, column_key};
use tokentime_record::Statistics;

use super::{MAX_SETTINGS, Test, read_test, run, settings};
use crate::imported::ImportedRun;
use crate::memory::RUN_BYTES;
use crate::skipped::Skipped;
use crate::table::{Rows, decimal};
use crate::text::numbered_lines;
use crate::values::{name, truncated};

/// The fields that are read by name. A header's keys have lost their underscores.
const CSV_FIELDS: [&str; 9] = [
    "n_prompt",
    "n_gen",
    "n_depth",
    "avg_ns",
    "avg_ts",
    "test_time",
    "build_commit",
    "model_filename",
    "model_type",
];
const UNREADABLE_ROW: &str = "a row that is cut off, or lacks its model, test or speed";

pub(crate) fn read_csv(text: &str, skipped: &mut Skipped, budget: &Budget) -> Vec<ImportedRun> {
    let mut imported = Vec::new();
    let Some(mut rows) = Rows::find(text, &["n_gen", "avg_ns", "avg_ts"]) else { return imported };
    let field = |key: &String| {
        let known = CSV_FIELDS.into_iter().find(|name| column_key(name) == *key);
        known.map_or_else(|| key.clone(), String::from)
    };
    let fields: Vec<String> = rows.columns.iter().take(2 * MAX_SETTINGS).map(field).collect();
    while let Some(row) = rows.next(skipped, budget) {
        let cell = |(column, field): (usize, &String)| {
            let value = row.integer(column).map_or_else(|| row.text(column).into(), Value::from);
            (field.clone(), value)
        };
        let result = Value::Object(fields.iter().enumerate().map(cell).collect());
        // `avg_ts` comes after `avg_ns`, so with it that number is whole.
        match read_test(&result).filter(|_| result["avg_ts"] != "") {
            Some(run) if budget.reserve(RUN_BYTES) => imported.push(run.at_line(row.line)),
            _ => skipped.add(row.line, UNREADABLE_ROW),
        }
    }
    imported
}

/// A log may hold several tables, each with columns of its own.
pub(crate) fn read_markdown(
    text: &str,
    skipped: &mut Skipped,
    budget: &Budget,
) -> Vec<ImportedRun> {
    let mut imported = Vec::new();
    if !text.contains("t/s") {
        return imported;
    }
    let mut header: Vec<&str> = Vec::new();
    for (number, line) in numbered_lines(text, budget) {
        let cells = cells(line);
        let is_rule = || cells.iter().all(|cell| cell.trim_matches(['-', ':']).is_empty());
        if cells.contains(&"test") && cells.contains(&"t/s") {
            header = cells;
        } else if !header.is_empty() && !is_rule() {
            match markdown_row(&header, &cells) {
                Some(run) if budget.reserve(RUN_BYTES) => imported.push(run.at_line(number)),
                _ => skipped.add(number, UNREADABLE_ROW),
            }
        }
    }
    imported
}

/// What stands between two bars. A log's prefix, and a cell that was cut off, do not.
fn cells(line: &str) -> Vec<&str> {
    let inside = line.split_once('|').and_then(|(_, rest)| rest.rsplit_once('|'));
    let cells = inside.into_iter().flat_map(|(cells, _)| cells.split('|'));
    cells.take(MAX_SETTINGS).map(str::trim).collect()
}

fn markdown_row(header: &[&str], cells: &[&str]) -> Option<ImportedRun> {
    if cells.len() != header.len() {
        return None;
    }
    let pairs = header.iter().zip(cells);
    let mut row: Map<String, Value> =
        pairs.map(|(key, cell)| (truncated(key), truncated(cell).into())).collect();
    let test = parse_test(row.remove("test")?.as_str()?)?;
    let speed = row.remove("t/s")?;
    let tokens_per_s = decimal(speed.as_str()?.split([' ', '±']).next()?)?;
    let mean = Some(1e3 * test.tokens() / tokens_per_s);
    let mut imported = run(test, Statistics { mean, ..Statistics::default() })?;
    imported.origin.model = row.remove("model").as_ref().and_then(name);
    imported.origin.settings = settings(&row.into());
    imported.note_missing("Each repetition's time, so the mean time is calculated from its mean t/s. Run it with `-o jsonl` to keep them.");
    Some(imported)
}

/// Such as `pp512`, `tg 128` or `pp512+tg128 @ d4096`.
fn parse_test(name: &str) -> Option<Test> {
    let mut test = Test { prompt: 0, generated: 0, depth: 0 };
    for part in name.split(['+', '@']).map(str::trim) {
        let (kind, tokens) = part.split_at(part.find(|c: char| c.is_ascii_digit())?);
        let field = match kind.trim() {
            "pp" => &mut test.prompt,
            "tg" => &mut test.generated,
            "d" => &mut test.depth,
            _ => return None,
        };
        *field = tokens.parse().ok()?;
    }
    Some(test)
}
