//! Writes an analysis for people and for programs. It computes nothing.

mod calibration;
mod comparison;
mod preview;
mod rows;
mod sweep;
mod text;
mod words;

use std::io::{self, Write};

use tokentime_analysis::Analysis;

pub use calibration::{Calibration, CalibrationLimit, CalibrationStep};
pub use comparison::Document;
pub use preview::{Planned, Preview};
pub use sweep::{describe_point, write_sweep};
pub use text::explanation_only;
pub use words::{
    describe_bound, describe_load, describe_prompts, describe_traffic, number, printable,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Jsonl,
    Csv,
    Parquet,
}

/// `runs` are those of one file, which most often has one.
pub fn write(runs: &[Analysis], format: Format, out: &mut dyn Write) -> io::Result<()> {
    match (format, runs) {
        (Format::Text, [only]) => out.write_all(text::render(only).as_bytes()),
        (Format::Text, _) => out.write_all(text::overview(runs).as_bytes()),
        (Format::Json, _) => write_json(runs, out),
        (Format::Jsonl, _) => rows::write_jsonl(runs, out),
        (Format::Csv, _) => rows::write_csv(runs, out),
        (Format::Parquet, _) => rows::write_parquet(runs, out),
    }
}

fn write_json(runs: &[Analysis], out: &mut dyn Write) -> io::Result<()> {
    let summaries: Vec<_> = runs.iter().map(|run| &run.summary).collect();
    match summaries[..] {
        [only] => serde_json::to_writer_pretty(&mut *out, only)?,
        _ => serde_json::to_writer_pretty(
            &mut *out,
            &serde_json::json!({"schema": 1, "runs": summaries}),
        )?,
    }
    writeln!(out)
}
