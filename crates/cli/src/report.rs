//! `tokentime report`, which is also how `run` ends.

use std::path::{Path, PathBuf};

use tokentime_record::Run;

use crate::exit::{Exit, Result};
use crate::output::{OutputArgs, say};
use crate::slo::SloArgs;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The folder of a run
    path: PathBuf,
    #[command(flatten)]
    slo: SloArgs,
    #[command(flatten)]
    output: OutputArgs,
}

const EXAMPLES: &str = "\
Examples:
  tokentime report tokentime-runs/NAME
  tokentime report tokentime-runs/NAME --slo ttft=200ms --slo tpot=50ms
  tokentime report tokentime-runs/NAME --format csv --output requests.csv";

pub(crate) fn main(args: &Args) -> Result<Exit> {
    args.output.check(&args.path)?;
    print(&args.path, &args.slo, &args.output)
}

/// A live run is reported from its folder too, so the two reports cannot differ.
pub(crate) fn print(folder: &Path, slo: &SloArgs, output: &OutputArgs) -> Result<Exit> {
    let mut run = Run::open(folder)?;
    if !slo.slos.is_empty() {
        run.manifest.slos = slo.slos.clone();
    }
    slo.check(&run.manifest.slos)?;
    let analysis = tokentime_analysis::analyse(&run)?;
    output.write(&analysis)?;
    let gate =
        slo.failure(&analysis.summary).inspect(|why| say(&format!("The gate failed: {why}.")));
    Ok(if analysis.summary.requests.ok == 0 || gate.is_some() { Exit::Failed } else { Exit::Done })
}
