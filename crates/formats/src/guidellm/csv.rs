//! GuideLLM's `benchmarks.csv` from version 0.4 on, which is turned into the form of its JSON.
//!
//! Its header has three lines: the group, the field and the statistic. A distribution takes four cells.

use serde_json::{Value, json};
use tokentime_input::{Budget, Record, column_key};

use super::shifted::{self, Positions};
use super::{SUMMARY_NOTE, from_summary};
use crate::imported::ImportedRun;
use crate::memory::RUN_BYTES;
use crate::skipped::Skipped;
use crate::table::{Rows, decimal};
use crate::values::{count, name, number};

/// The mean, the median, the standard deviation and a list of percentiles.
pub(super) const DISTRIBUTION_CELLS: usize = 4;
/// The cells that hold JSON are settings. One this long is not.
const MAX_JSON_BYTES: usize = 1 << 20;

/// The keys of each column's group and field.
struct Header(Vec<(String, String)>);

impl Header {
    fn column(&self, group: &str, field: &str) -> Option<usize> {
        let wanted = (column_key(group), column_key(field));
        self.0.iter().position(|column| *column == wanted)
    }

    fn cell<'a>(&self, row: &'a Record, group: &str, field: &str) -> &'a str {
        self.column(group, field).map_or("", |column| row.text(column).trim())
    }

    fn positions(&self) -> Positions {
        Positions {
            latency: self.column("Request Latency", "Successful Sec"),
            ttft: self.column("Time to First Token", "Successful ms"),
            tpot: self.column("Inter Token Latency", "Successful ms"),
            concurrency: self.column("Server Throughput", "Successful Concurrency"),
            input: self.column("Token Metrics", "Successful Input Tokens"),
            output: self.column("Token Metrics", "Successful Output Tokens"),
        }
    }

    /// The run's metadata comes after all figures, so it is in its column only if they are.
    fn fits(&self, row: &Record) -> bool {
        self.cell(row, "Runtime Info", "Metadata").contains("guidellm_version")
    }
}

pub(crate) fn read_csv(text: &str, skipped: &mut Skipped, budget: &Budget) -> Vec<ImportedRun> {
    let mut imported = Vec::new();
    let Some(mut rows) = Rows::find(text, &["Run Info", "Request Counts"]) else { return imported };
    let mut header = Header(Vec::new());
    while let Some(row) = rows.next(skipped, budget) {
        let keys = || (0..rows.columns.len()).map(|column| column_key(row.text(column)));
        if keys().any(|key| key == "runindex") {
            header = Header(rows.columns.iter().cloned().zip(keys()).collect());
        } else if !keys().any(|key| key == "stddev") {
            match run(&header, &row) {
                Some(run) if budget.reserve(RUN_BYTES) => imported.push(run.at_line(row.line)),
                _ => skipped.add(row.line, "a row with no count of requests"),
            }
        }
    }
    imported
}

fn run(header: &Header, row: &Record) -> Option<ImportedRun> {
    let requests = |status| row.integer(header.column("Request Counts", status)?);
    let totals = [requests("Successful")?, requests("Incomplete")?, requests("Errored")?];
    let [ok, incomplete, errored] = totals;
    let duration = decimal(header.cell(row, "Timings", "Duration"));
    let is_shifted = !header.fits(row);
    let positions = match header.column("Request Counts", "Total") {
        Some(total) if is_shifted => shifted::positions(row, total + 1, totals, duration),
        _ => header.positions(),
    };
    let of = |position: Option<usize>| json!({"successful": position.and_then(|at| distribution(row, at, ok))});
    let mut imported = from_summary(&json!({
        "duration": duration,
        "config": {"strategy": strategy(header, row)},
        "metrics": {
            "request_totals": {"successful": ok, "incomplete": incomplete, "errored": errored},
            "request_latency": of(positions.latency),
            "time_to_first_token_ms": of(positions.ttft),
            "inter_token_latency_ms": of(positions.tpot),
            "request_concurrency": of(positions.concurrency),
            "prompt_token_count": of(positions.input),
            "output_token_count": of(positions.output),
        },
    }));
    imported.origin.model = name(&parsed(header.cell(row, "Run Info", "Backend"))["model"]);
    imported.origin.asked_output_tokens =
        super::asked_output_tokens(&parsed(header.cell(row, "Run Info", "Requests"))["data"]);
    imported.add_note(SUMMARY_NOTE);
    let used = [positions.latency, positions.ttft, positions.tpot, positions.output];
    let is_unread = |at: usize| !row.text(at).is_empty() && distribution(row, at, ok).is_none();
    if used.into_iter().flatten().any(is_unread) {
        let why = "figures that are cut off, or whose columns were moved";
        imported.origin.skipped.push(format!("line {}: {why}", row.line));
    }
    if is_shifted && positions.ttft.is_some() {
        imported.add_note("This row does not fit the file's header, as happens when only some runs have failed or unfinished requests. Its columns were inferred, and checked against each other.");
    } else if is_shifted && ok > 0 {
        imported.note_missing("TTFT, TPOT and the tokens: this row does not fit the file's header, and its columns could not be inferred.");
    }
    imported.note_missing("Each request's times, which intervals, the batch view and most findings need: give its benchmarks.json.");
    Some(imported)
}

fn parsed(cell: &str) -> Value {
    let cell = if cell.len() > MAX_JSON_BYTES { "" } else { cell };
    serde_json::from_str(cell).unwrap_or_default()
}

/// The distribution of `requests` values whose cells start at `at`. `None` unless it is whole.
fn distribution(row: &Record, at: usize, requests: i64) -> Option<Value> {
    let [mean, median, std_dev] = [0, 1, 2].map(|offset| decimal(row.text(at + offset)));
    let list = parsed(row.text(at + DISTRIBUTION_CELLS - 1));
    let [min, _, _, _, _, _, _, p90, p95, p99, max] = &list.as_array()?[..] else { return None };
    Some(json!({
        "mean": mean, "median": median, "std_dev": std_dev, "min": min, "max": max,
        "percentiles": {"p90": p90, "p95": p95, "p99": p99},
        "total_sum": mean.map(|mean| mean * requests as f64),
    }))
}

/// The profile lists a sweep's strategies. The row's own cell is such as `constant` or `constant@2.50`.
fn strategy(header: &Header, row: &Record) -> Value {
    let cell = header.cell(row, "Benchmark", "Strategy");
    let (kind, amount) = cell.split_once('@').unwrap_or((cell, ""));
    let index = count(&header.cell(row, "Run Info", "Run Index").into());
    let profile = parsed(header.cell(row, "Run Info", "Profile"));
    match index.map(|index| &profile["completed_strategies"][index as usize]) {
        Some(listed) if listed["type_"] == kind => listed.clone(),
        _ => json!({"type_": kind, "rate": number(&amount.into()), "streams": amount}),
    }
}
