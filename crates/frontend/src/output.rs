//! Reports go to standard output or a file; messages go to standard error.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tokentime_formats::Measured;
use tokentime_record::{ReadError, Run};
use tokentime_report::{Format, Layout, printable};
use tokentime_summary::Analysis;

use tokentime_runner::export::Export;
use tokentime_runner::settings::{Content, choice, path, switch, text};
use tokentime_runner::{Result, settings};

use crate::command_line::quote;
use crate::destination;
use crate::flags::spell;
use crate::result_file;

/// A closed standard error must not end a run, so failures are ignored.
pub fn say(message: &str) {
    _ = writeln!(io::stderr(), "{}", printable(message));
}

pub fn say_error(message: &str) {
    say(&format!("error: {}", spell(message)));
}

/// A collector that is down costs a message, and never the run.
pub fn export(to: &Export, runs: &[Run], analyses: &[Analysis]) -> Result<()> {
    let Some(mut collector) = to.collector()? else { return Ok(()) };
    if let Err(message) =
        runs.iter().zip(analyses).try_for_each(|(run, own)| collector.send_run(run, &own.summary))
    {
        say(&message);
    }
    Ok(())
}

pub fn quoted(path: &Path) -> String {
    quote(&path.display().to_string())
}

pub fn say_stored(folder: &Path) {
    say(&format!("Stored. To see it again: tokentime report {}", quoted(folder)));
    say("For a page with charts, add: --format html --output report.html");
}

/// One of our own formats, or another tool's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReportFormat {
    Own(Format),
    Prometheus,
    Foreign(ForeignFormat),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ForeignFormat {
    Vllm,
    VllmText,
    Trtllm,
    TrtllmText,
    TrtllmRequests,
    TrtllmOutputs,
}

pub const PROFILE_FORMATS: [Format; 4] =
    [Format::Text, Format::Html, Format::Json, Format::Markdown];

pub const SWEEP_FORMATS: [Format; 6] =
    [Format::Text, Format::Html, Format::Json, Format::Jsonl, Format::Csv, Format::Markdown];
pub const REPORT_FORMATS: [(ReportFormat, &str, &str); 15] = {
    use ForeignFormat::*;
    use ReportFormat::{Foreign, Own};
    [
        (Own(Format::Text), "text", "The summary, for people"),
        (Own(Format::Json), "json", "The summary, for programs"),
        (Own(Format::Html), "html", "One page with charts, which needs no network"),
        (Own(Format::Perfetto), "perfetto", "A trace for ui.perfetto.dev"),
        (Own(Format::Jsonl), "jsonl", "A row for each request"),
        (Own(Format::Csv), "csv", "A row for each request"),
        (Own(Format::Parquet), "parquet", "A row for each request"),
        (Foreign(Vllm), "vllm", "The result file of vllm bench serve"),
        (Foreign(VllmText), "vllm-text", "The console block of vllm bench serve"),
        (Foreign(Trtllm), "trtllm", "trtllm-bench's --report_json"),
        (Foreign(TrtllmText), "trtllm-text", "trtllm-bench's console report"),
        (Foreign(TrtllmRequests), "trtllm-requests", "trtllm-bench's --request_json"),
        (Foreign(TrtllmOutputs), "trtllm-outputs", "trtllm-bench's --output_json"),
        (Own(Format::Markdown), "markdown", "The summary, for a pull request or a wiki"),
        (ReportFormat::Prometheus, "prometheus", "The figures and findings, as gauges"),
    ]
};
const TEXT: ReportFormat = ReportFormat::Own(Format::Text);

settings! {
    pub struct OutputOptions under "Report" {
        /// What to print
        format: Option<ReportFormat> = choice("FORMAT", &REPORT_FORMATS).default(TEXT).not_repeated();
        /// Write the report to this file instead of standard output
        output: Option<PathBuf> = path("FILE", Content::Output).not_repeated().not_suggested();
    }
    includes {
        look: Look;
    }
}

settings! {
    pub struct Look under "Report" {
        /// Show every figure and finding in the text or Markdown report
        verbose: bool = switch().not_repeated();
        /// The title of the page or the report
        title: Option<String> = text("TEXT", Content::Public).not_repeated().not_suggested();
    }
}

impl Look {
    pub fn layout(&self) -> Layout<'_> {
        Layout {
            short_unless: (!self.verbose).then_some("add --verbose"),
            title: self.title.as_deref(),
        }
    }
}

impl OutputOptions {
    fn format(&self) -> ReportFormat {
        self.format.unwrap_or(TEXT)
    }

    pub fn check(&self, run_folder: Option<&Path>) -> Result<()> {
        let for_files = [Format::Parquet, Format::Html, Format::Perfetto].map(ReportFormat::Own);
        if for_files.contains(&self.format()) && self.output.is_none() && io::stdout().is_terminal()
        {
            return Err("that format is not for a terminal; give --output a file for it".into());
        }
        check_output(self.output.as_deref(), run_folder)
    }

    pub fn needs_text(&self) -> bool {
        self.format() == ReportFormat::Foreign(ForeignFormat::TrtllmOutputs)
    }

    pub fn write(&self, runs: &[Run], analyses: &[Analysis]) -> Result<()> {
        self.deliver(|out| render(self.format(), self.look.layout(), runs, analyses, out))
    }

    /// The format, where `what` is not a single run and so has only some.
    pub fn one_of(&self, what: &str, formats: &[Format]) -> Result<Format> {
        match self.format() {
            ReportFormat::Own(format) if formats.contains(&format) => Ok(format),
            _ => {
                let names = formats.iter().map(|format| format!("{format:?}").to_lowercase());
                Err(format!("the formats for {what} are {}", Vec::from_iter(names).join(", "))
                    .into())
            }
        }
    }

    pub fn deliver(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        deliver(self.output.as_deref(), write)
    }
}

pub fn render(
    format: ReportFormat,
    layout: Layout,
    runs: &[Run],
    analyses: &[Analysis],
    out: &mut dyn Write,
) -> io::Result<()> {
    let format = match format {
        ReportFormat::Own(format) => {
            return tokentime_report::write(runs, analyses, format, layout, out);
        }
        ReportFormat::Prometheus => {
            let [only] = analyses else {
                return Err(io::Error::other(
                    "that format is for one run; choose it, as in FILE#1",
                ));
            };
            return out.write_all(tokentime_export::prometheus_text(&only.summary).as_bytes());
        }
        ReportFormat::Foreign(format) => format,
    };
    if runs.iter().any(|run| run.manifest.prediction.is_some()) {
        return Err(io::Error::other(
            "another tool's format cannot say that its figures are predicted; use json or csv",
        ));
    }
    if runs.iter().any(|run| run.manifest.is_watched()) {
        return Err(io::Error::other(
            "a watched server has no requests for another tool's format; use json or prometheus",
        ));
    }
    let mut each = runs.iter().zip(analyses);
    each.try_for_each(|(run, analysis)| write_foreign(format, &Measured::new(run, analysis), out))
}

/// Writes a run in one of another tool's formats.
pub fn write_foreign(format: ForeignFormat, run: &Measured, out: &mut dyn Write) -> io::Result<()> {
    use tokentime_formats as formats;
    let vllm = || formats::vllm_result(run, &Default::default()).map_err(io::Error::other);
    let given = |file: std::result::Result<Option<Value>, ReadError>, lack: &str| {
        file.map_err(io::Error::other)?.ok_or(io::Error::other(lack))
    };
    match format {
        ForeignFormat::Vllm => {
            formats::write_vllm_result(run, &vllm()?, true, out)?;
            writeln!(out)
        }
        ForeignFormat::VllmText => write!(out, "{}", formats::vllm_console(&vllm()?)),
        ForeignFormat::Trtllm => writeln!(out, "{:#}", formats::trtllm_report(run)),
        ForeignFormat::TrtllmText => {
            write!(out, "{}", formats::trtllm_console(&formats::trtllm_report(run)))
        }
        ForeignFormat::TrtllmRequests => {
            let lack =
                "trtllm-bench's request file needs each request's start time, which this run lacks";
            writeln!(out, "{:#}", given(formats::trtllm_requests(run), lack)?)
        }
        ForeignFormat::TrtllmOutputs => {
            let lack =
                "this run did not keep the text of its replies; measure again with ‹save_text›";
            writeln!(out, "{:#}", given(formats::trtllm_outputs(run), lack)?)
        }
    }
}

pub fn deliver_text(file: Option<&Path>, text: &str) -> Result<()> {
    deliver(file, |out| out.write_all(text.as_bytes()))
}

/// Writes to `file`, or else to standard output.
pub fn deliver(
    file: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let written = match file {
        Some(path) => result_file::replace(path, write),
        None => {
            let mut out = BufWriter::new(io::stdout().lock());
            write(&mut out).and_then(|()| out.flush())
        }
    };
    match written {
        // The reader, such as `head`, has seen enough.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            let place = file.map_or("standard output".into(), |path| path.display().to_string());
            let advice = match error.kind() {
                io::ErrorKind::FileTooLarge => "; raise the limit with `ulimit -f`",
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "; free some space",
                _ => "",
            };
            Err(format!("cannot write the report to {place}: {error}{advice}").into())
        }
        _ => Ok(()),
    }
}

/// Finds a mistaken `--output` before the work is done.
pub fn check_output(file: Option<&Path>, run_folder: Option<&Path>) -> Result<()> {
    destination::reserve(&[("--output", file)], run_folder)
}

/// Writes a report to `file`, unless that would overwrite a file that was read or a stored run.
pub fn write_report(file: &Path, report: &[u8]) -> Result<()> {
    destination::check("the file", file, None)?;
    deliver(Some(file), |out| out.write_all(report))
}
