//! `tokentime report`, which is also how `run` ends.

use std::path::{Path, PathBuf};

use tokentime_record::Run;

use crate::exit::{Exit, Result};
use crate::output::OutputArgs;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The folder of a run
    path: PathBuf,
    #[command(flatten)]
    output: OutputArgs,
}

const EXAMPLES: &str = "\
Examples:
  tokentime report tokentime-runs/NAME
  tokentime report tokentime-runs/NAME --format csv --output requests.csv";

pub(crate) fn main(args: &Args) -> Result<Exit> {
    args.output.check(&args.path)?;
    print(&args.path, &args.output)
}

/// A live run is reported from its folder too, so the two reports cannot differ.
pub(crate) fn print(folder: &Path, output: &OutputArgs) -> Result<Exit> {
    let analysis = tokentime_analysis::analyse(&Run::open(folder)?)?;
    output.write(&analysis)?;
    Ok(if analysis.summary.requests.ok == 0 { Exit::Failed } else { Exit::Done })
}
