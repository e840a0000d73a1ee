//! Writes an analysis for people and for programs. It computes nothing.

mod calibration;
mod comparison;
mod describe;
mod format;
mod history;
mod html;
mod page;
mod perfetto;
mod prediction;
mod preview;
mod profile;
mod ranking;
mod rows;
mod slo;
mod steps;
mod sweep;
mod text;
mod tuning;

use std::io::{self, Write};

use describe::describe_load;
use tokentime_record::Run;
use tokentime_summary::{Analysis, Plots};

pub use calibration::{Calibration, CalibrationLimit, CalibrationStep};
pub use describe::{describe_bound, describe_extent, describe_prompts, describe_traffic};
pub use format::{number, printable};
pub use history::write_history;
pub use html::{Compared, comparison_page};
pub use page::Page;
pub use preview::{Planned, Preview};
pub use profile::{describe_caps, describe_probe, write_profile};
pub use rows::{Values, columns};
pub use slo::why_unmet;
pub use sweep::{describe_point, write_sweeps};
pub use text::{explanation_only, live_view};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Markdown,
    Json,
    Jsonl,
    Csv,
    Parquet,
    Html,
    Perfetto,
}

/// What the user chose about a report, apart from its format.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout<'a> {
    /// The report is short, and ends by saying that this gives the rest. Without it, all is shown.
    pub short_unless: Option<&'a str>,
    /// In place of a page's own.
    pub title: Option<&'a str>,
}

impl Layout<'_> {
    /// As text or as Markdown.
    pub fn render(self, page: &Page, format: Format) -> String {
        match format {
            Format::Markdown => page.markdown(self.title),
            _ => page.text_under(self.title),
        }
    }
}

/// `records` are the runs of one file, which most often has one, and `runs` their analyses.
pub fn write(
    records: &[Run],
    runs: &[Analysis],
    format: Format,
    layout: Layout,
    out: &mut dyn Write,
) -> io::Result<()> {
    match (format, runs) {
        (Format::Text | Format::Markdown, _) => {
            let page = match (runs, layout.short_unless) {
                ([only], Some(hint)) => text::short(only, hint),
                ([only], None) => text::full(only),
                _ => text::overview(runs),
            };
            out.write_all(layout.render(&page, format).as_bytes())
        }
        (Format::Html, [only]) => {
            let plots = Plots::of(&records[0], only).map_err(io::Error::other)?;
            out.write_all(html::run(only, &plots, layout.title).as_bytes())
        }
        (Format::Html, _) => out.write_all(html::several_runs(runs, layout.title).as_bytes()),
        (Format::Perfetto, [only]) => perfetto::write(&records[0], only, out),
        (Format::Perfetto, _) => {
            Err(io::Error::other("a trace is of one run; choose it, as in FILE#1"))
        }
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
