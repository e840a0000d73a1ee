//! `tokentime compare`.

use std::path::PathBuf;

use tokentime_frontend::comparison::{Judging, render};
use tokentime_frontend::exit::Exit;
use tokentime_frontend::explain;
use tokentime_frontend::flags::Flags;
use tokentime_frontend::output::{check_output, deliver_text, quoted, say};
use tokentime_record::Slo;
use tokentime_runner::open::one_run;
use tokentime_runner::settings::value;
use tokentime_runner::spec::parse_slo;
use tokentime_runner::{Result, settings};
use tokentime_summary::{Analysis, analyse};

/// Each run is named by a letter.
const MAX_RUNS: usize = 26;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The run to compare against: its folder, or another tool's file
    base: PathBuf,
    /// The run to judge
    new: PathBuf,
    /// More runs to judge, which gives one table with the best marked
    more: Vec<PathBuf>,
    #[command(flatten)]
    judging: Flags<Judging>,
    #[command(flatten)]
    slos: Flags<Slos>,
}

settings! {
    struct Slos under "Verdict" {
        /// Judge every run by this SLO, such as ttft=200ms or ttft:p99=1.5s; repeatable [default: those of the first run that has any]
        slo: Vec<Slo> = value("NAME=TIME", parse_slo, Slo::to_string).comma_separated();
    }
}

const EXAMPLES: &str = "\
Examples:
  tokentime compare before after
  tokentime compare before after --fail-if tpot=worse --format markdown
  tokentime compare before after --slo ttft=500ms --fail-if worse
  tokentime compare base small-batch large-batch";

pub(crate) fn main(args: &Args) -> Result<Exit> {
    let judging = &args.judging;
    let paths = [&[args.base.clone(), args.new.clone()], &args.more[..]].concat();
    if paths.len() > MAX_RUNS {
        return Err("give up to 26 runs; `tokentime report` lists a folder of more".into());
    }
    check_output(judging.output.as_deref(), None)?;
    let analyses = analysed(&paths, &args.slos.slo)?;
    let sides = Vec::from_iter(paths.iter().map(PathBuf::as_path).zip(&analyses));
    for (path, _) in sides.iter().filter(|(_, side)| !side.summary.complete) {
        let path = quoted(path);
        say(&format!("Warning: {path} is partial or damaged; `tokentime report {path}` says how."));
    }
    let compare = |new| explain::compared(&analyses[0], new, judging.threshold());
    let comparisons = Vec::from_iter(analyses[1..].iter().map(compare));
    let text = render(&comparisons, &sides, judging.format(), judging.look.layout());
    deliver_text(judging.output.as_deref(), &text)?;
    let which = |path: &PathBuf| {
        if comparisons.len() > 1 { format!(" for {}", quoted(path)) } else { String::new() }
    };
    Ok(judging.exit(paths[1..].iter().map(which).zip(&comparisons)))
}

/// All are judged by `slos`, or else by those of the first run that has any.
fn analysed(paths: &[PathBuf], slos: &[Slo]) -> Result<Vec<Analysis>> {
    let mut runs = paths.iter().map(|path| one_run(path)).collect::<Result<Vec<_>>>()?;
    let stored = runs.iter().map(|run| &run.manifest.slos[..]);
    let shared =
        [slos].into_iter().chain(stored).find(|slos| !slos.is_empty()).unwrap_or_default().to_vec();
    let attainment = runs.iter().find_map(|run| run.manifest.attainment);
    for run in &mut runs {
        (run.manifest.slos, run.manifest.attainment) = (shared.clone(), attainment);
    }
    runs.iter().map(|run| Ok(analyse(run)?)).collect()
}
