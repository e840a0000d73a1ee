//! Reports go to standard output or a file; messages go to standard error.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use tokentime_analysis::Analysis;
use tokentime_report::{Format, printable};

use crate::exit::Result;

/// A closed standard error must not end a run, so failures are ignored.
pub(crate) fn say(message: &str) {
    _ = writeln!(io::stderr(), "{}", printable(message));
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    Text,
    Json,
    Jsonl,
    Csv,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
pub(crate) struct OutputArgs {
    /// The summary as text or json, or a row for each request as jsonl or csv
    #[arg(long, value_enum, default_value = "text")]
    format: FormatName,
    /// Write the report to this file instead of standard output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl OutputArgs {
    pub(crate) fn check(&self, run_folder: &Path) -> Result<()> {
        check_destination(self.output.as_deref(), run_folder)
    }

    pub(crate) fn write(&self, analysis: &Analysis) -> Result<()> {
        let format = match self.format {
            FormatName::Text => Format::Text,
            FormatName::Json => Format::Json,
            FormatName::Jsonl => Format::Jsonl,
            FormatName::Csv => Format::Csv,
        };
        deliver(self.output.as_deref(), |out| tokentime_report::write(analysis, format, out))
    }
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
    let in_run =
        folder == std::path::absolute(run_folder)? || folder.join("manifest.json").is_file();
    if in_run && tokentime_record::is_run_file(path) {
        return Err(format!(
            "--output {} would overwrite part of a run; choose another name",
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
