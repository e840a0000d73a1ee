//! Writes an analysis for people and for programs. It computes nothing.

mod calibration;
mod comparison;
mod rows;
mod text;
mod words;

use std::io::{self, Write};

use tokentime_analysis::Analysis;

pub use calibration::{Calibration, CalibrationLimit, CalibrationStep};
pub use comparison::Document;
pub use words::{describe_bound, describe_load, describe_prompts, number, printable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Jsonl,
    Csv,
}

pub fn write(analysis: &Analysis, format: Format, out: &mut dyn Write) -> io::Result<()> {
    match format {
        Format::Text => out.write_all(text::render(&analysis.summary).as_bytes()),
        Format::Json => {
            serde_json::to_writer_pretty(&mut *out, &analysis.summary)?;
            writeln!(out)
        }
        Format::Jsonl => rows::write_jsonl(analysis, out),
        Format::Csv => rows::write_csv(analysis, out),
    }
}
