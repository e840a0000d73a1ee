//! Reports go to standard output or a file; messages go to standard error.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use tokentime_analysis::Analysis;
use tokentime_formats::Measured;
use tokentime_record::{Run, SweepFolder};
use tokentime_report::{Format, printable};

use crate::exit::Result;

/// A closed standard error must not end a run, so failures are ignored.
pub(crate) fn say(message: &str) {
    _ = writeln!(io::stderr(), "{}", printable(message));
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum FormatName {
    /// The summary, for people
    Text,
    /// The summary, for programs
    Json,
    /// A row for each request
    Jsonl,
    /// A row for each request
    Csv,
    /// A row for each request
    Parquet,
    /// The result file of vllm bench serve
    Vllm,
    /// The console block of vllm bench serve
    VllmText,
    /// trtllm-bench's --report_json
    Trtllm,
    /// trtllm-bench's console report
    TrtllmText,
    /// trtllm-bench's --request_json
    TrtllmRequests,
    /// trtllm-bench's --output_json
    TrtllmOutputs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
pub(crate) struct OutputArgs {
    /// What to print
    #[arg(long, value_enum, default_value = "text")]
    format: FormatName,
    /// Write the report to this file instead of standard output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl OutputArgs {
    pub(crate) fn check(&self, input: &Path) -> Result<()> {
        if self.format == FormatName::Parquet && self.output.is_none() && io::stdout().is_terminal()
        {
            return Err("Parquet is not text; give --output a file for it".into());
        }
        check_destination(self.output.as_deref(), input)
    }

    pub(crate) fn needs_text(&self) -> bool {
        self.format == FormatName::TrtllmOutputs
    }

    /// `None` for another tool's format.
    fn own(&self) -> Option<Format> {
        match self.format {
            FormatName::Text => Some(Format::Text),
            FormatName::Json => Some(Format::Json),
            FormatName::Jsonl => Some(Format::Jsonl),
            FormatName::Csv => Some(Format::Csv),
            FormatName::Parquet => Some(Format::Parquet),
            _ => None,
        }
    }

    pub(crate) fn write(&self, runs: &[Run], analyses: &[Analysis]) -> Result<()> {
        let Some(format) = self.own() else {
            let each = runs
                .iter()
                .zip(analyses)
                .map(|(run, analysis)| foreign(self.format, &Measured::new(run, analysis)?));
            return deliver_text(self.output.as_deref(), &each.collect::<Result<String>>()?);
        };
        deliver(self.output.as_deref(), |out| tokentime_report::write(analyses, format, out))
    }

    /// The format, for `what` is not a single run and so has only some.
    pub(crate) fn plain(&self, what: &str) -> Result<Format> {
        let format = self.own().filter(|&format| format != Format::Parquet);
        Ok(format.ok_or(format!("{what} is written as text, json, jsonl or csv"))?)
    }

    pub(crate) fn deliver(
        &self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        deliver(self.output.as_deref(), write)
    }
}

/// A run in one of another tool's formats.
pub(crate) fn foreign(format: FormatName, run: &Measured) -> Result<String> {
    use tokentime_formats as formats;
    let vllm = || formats::vllm_result(run, &formats::VllmOptions::default());
    Ok(match format {
        FormatName::Vllm => format!("{}\n", vllm()),
        FormatName::VllmText => formats::vllm_console(&vllm()),
        FormatName::TrtllmText => formats::trtllm_console(&formats::trtllm_report(run)),
        FormatName::TrtllmRequests => {
            let requests = formats::trtllm_requests(run);
            format!("{:#}\n", requests.ok_or("trtllm-bench's request file needs each request's start time, which this run lacks")?)
        }
        FormatName::TrtllmOutputs => {
            let outputs = formats::trtllm_outputs(run);
            format!(
                "{:#}\n",
                outputs.ok_or(
                    "this run did not keep the text of its replies; measure again with --save-text"
                )?
            )
        }
        _ => format!("{:#}\n", formats::trtllm_report(run)),
    })
}

pub(crate) fn deliver_text(file: Option<&Path>, text: &str) -> Result<()> {
    deliver(file, |out| out.write_all(text.as_bytes()))
}

/// Writes to `file`, or else to standard output.
pub(crate) fn deliver(
    file: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let sink: io::Result<Box<dyn Write>> = match file {
        Some(path) => File::create(path).map(|file| Box::new(file) as _),
        None => Ok(Box::new(io::stdout().lock())),
    };
    let written =
        sink.map(BufWriter::new).and_then(|mut out| write(&mut out).and_then(|()| out.flush()));
    match written {
        // The reader, such as `head`, has seen enough.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            let place = file.map_or("standard output".into(), |path| path.display().to_string());
            Err(format!("cannot write the report to {place}: {error}").into())
        }
        _ => Ok(()),
    }
}

/// Finds a mistaken `--output` before the work is done. It changes nothing.
pub(crate) fn check_destination(file: Option<&Path>, run_folder: &Path) -> Result<()> {
    let Some(path) = file else { return Ok(()) };
    let folder = std::path::absolute(path)?.with_file_name("");
    let in_run = folder == std::path::absolute(run_folder)?
        || folder.join("manifest.json").is_file()
        || SweepFolder::is_at(&folder);
    if in_run && tokentime_record::is_run_file(path) {
        return Err(format!(
            "--output {} would overwrite part of a run; choose another name",
            path.display()
        )
        .into());
    }
    // The input may end in the number of a run.
    let inputs = [
        run_folder,
        run_folder
            .to_str()
            .and_then(|text| text.rsplit_once('#'))
            .map_or(run_folder, |(file, _)| file.as_ref()),
    ];
    if path.canonicalize().is_ok_and(|own| {
        inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == own))
    }) && !path.is_dir()
    {
        return Err(format!(
            "--output {} would overwrite the file that is being read; choose another name",
            path.display()
        )
        .into());
    }
    if path.is_dir() || !(in_run || folder.is_dir()) {
        return Err(format!(
            "--output {} must name a file in a folder that exists",
            path.display()
        )
        .into());
    }
    Ok(())
}
