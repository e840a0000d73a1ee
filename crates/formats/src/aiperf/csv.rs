//! AIPerf's `profile_export_aiperf.csv`, which is turned into the form of its summary JSON.

use serde_json::{Map, Value, json};
use tokentime_input::{Budget, Record, column_key};
use tokentime_record::Stated;

use super::read_summary;
use crate::imported::ImportedRun;
use crate::memory::RUN_BYTES;
use crate::skipped::Skipped;
use crate::table::{Rows, decimal};

const STATISTICS: [&str; 8] = ["avg", "std", "min", "p50", "p90", "p95", "p99", "max"];
/// The label of each row that is read, and the metric's name in JSON.
const METRICS: [(&str, &str); 15] = [
    ("Time to First Token", "time_to_first_token"),
    ("Time to First Output Token", "time_to_first_output_token"),
    ("Inter Token Latency", "inter_token_latency"),
    ("Inter Chunk Latency", "inter_chunk_latency"),
    ("Request Latency", "request_latency"),
    ("Benchmark Duration", "benchmark_duration"),
    ("Request Count", "request_count"),
    ("Error Request Count", "error_request_count"),
    ("Request Throughput", "request_throughput"),
    ("Output Token Throughput", "output_token_throughput"),
    ("Total Token Throughput", "total_token_throughput"),
    ("Total Input Sequence Length", "total_isl"),
    ("Total Output Sequence Length", "total_osl"),
    ("Total Output Tokens", "total_output_tokens"),
    ("Total Reasoning Tokens", "total_reasoning_tokens"),
];
/// The file rounds every number to this many decimals.
const DECIMALS: usize = 2;
/// From here up, that rounding changes a rate by 0.05% at most.
const MIN_EXACT_RATE: f64 = 10.0;

pub(crate) fn read_csv(text: &str, skipped: &mut Skipped, budget: &Budget) -> Vec<ImportedRun> {
    let whole = whole_rows(text);
    let Some(mut rows) = Rows::find(whole, &["Metric", "avg"]) else { return Vec::new() };
    let label_column = rows.column("Metric").unwrap_or_default();
    let columns = STATISTICS.map(|name| Some((name, rows.column(name)?)));
    let columns: Vec<(&str, usize)> = columns.into_iter().flatten().collect();
    if whole.len() < text.len() {
        skipped.add(text.lines().count() as u64, "cut off, so the rest is missing");
    }
    let mut runs: Vec<(u64, Map<String, Value>)> = Vec::new();
    while let Some(row) = rows.next(skipped, budget) {
        let (label, unit) = label_and_unit(row.text(label_column));
        let Some(&(_, name)) = METRICS.iter().find(|(known, _)| column_key(known) == label) else {
            continue;
        };
        // A metric that comes again belongs to a run that was appended.
        if runs.last().is_none_or(|(_, metrics)| metrics.contains_key(name))
            && budget.reserve(RUN_BYTES)
        {
            runs.push((if runs.is_empty() { 1 } else { row.line }, Map::new()));
        }
        if let Some((_, metrics)) = runs.last_mut() {
            metrics.insert(name.into(), metric(&row, unit, &columns, skipped));
        }
    }
    runs.into_iter().filter_map(|(line, metrics)| Some(run(metrics)?.at_line(line))).collect()
}

/// Without the last line, if that has no line end and may stop inside a label or a number.
fn whole_rows(text: &str) -> &str {
    let start = text.rfind('\n').map_or(0, |end| end + 1);
    let last = text[start..].trim_end_matches(['"', ' ']);
    let has_decimals = last.rsplit_once('.').is_some_and(|(_, digits)| digits.len() == DECIMALS);
    if last.is_empty() || has_decimals { text } else { &text[..start] }
}

fn label_and_unit(cell: &str) -> (String, &str) {
    let (label, unit) = cell.rsplit_once('(').unwrap_or((cell, ""));
    (column_key(label), unit.trim_end().trim_end_matches(')'))
}

/// The table of single values has its value where the first table has `avg`.
fn metric(row: &Record, unit: &str, columns: &[(&str, usize)], skipped: &mut Skipped) -> Value {
    let mut metric = json!({"unit": unit.to_lowercase()});
    for &(name, column) in columns {
        let cell = row.text(column);
        match decimal(cell) {
            Some(number) => metric[name] = number.into(),
            None if cell.trim().is_empty() => {}
            None => skipped.add(row.line, "a figure that is not a plain number"),
        }
    }
    metric
}

fn run(metrics: Map<String, Value>) -> Option<ImportedRun> {
    let mut imported = read_summary(&metrics.into())?;
    let Stated { duration_s, ok, requests_per_s, .. } = &mut imported.origin.stated;
    // The rate is then calculated from the duration, which has more digits.
    if ok.is_some() && duration_s.is_some() && *requests_per_s < *duration_s {
        requests_per_s.take_if(|rate| *rate < MIN_EXACT_RATE);
    }
    imported.note_missing("The model and the load, which its summary JSON has.");
    Some(imported)
}
