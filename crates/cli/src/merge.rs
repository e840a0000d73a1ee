//! `tokentime merge`.

use std::path::PathBuf;

use tokentime_frontend::exit::Exit;
use tokentime_frontend::flags::Flags;
use tokentime_frontend::output::{OutputOptions, say_stored};
use tokentime_record::Run;
use tokentime_runner::spec::Objectives;
use tokentime_runner::{Result, dated_folder};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The folder of each shard
    #[arg(value_name = "DIR", required = true)]
    shards: Vec<PathBuf>,
    /// The new folder to store the whole run in [default: a dated one under tokentime-runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    objectives: Flags<Objectives>,
    #[command(flatten)]
    output: Flags<OutputOptions>,
}

const EXAMPLES: &str = "\
Example:
  tokentime run URL --rate 1000 --seed 7 --shard 0/2 --out shard-0    on one machine
  tokentime run URL --rate 1000 --seed 7 --shard 1/2 --out shard-1    on another
  tokentime merge shard-0 shard-1";

pub(crate) fn main(args: &Args) -> Result<Exit> {
    let folder = args.out.clone().unwrap_or_else(dated_folder);
    args.output.check(Some(&folder))?;
    tokentime_record::merge(&args.shards, &folder)?;
    let reported = crate::report::print(
        vec![Run::open(&folder)?],
        &args.objectives,
        &args.output,
        &Default::default(),
    );
    say_stored(&folder);
    reported
}
