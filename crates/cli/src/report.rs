//! `tokentime report`, which is also how `run` ends.

use std::path::{Path, PathBuf};

use tokentime_frontend::exit::Exit;
use tokentime_frontend::explain;
use tokentime_frontend::flags::Flags;
use tokentime_frontend::gate::{Gates, Judged};
use tokentime_frontend::output::{OutputOptions, SWEEP_FORMATS, export, say};
use tokentime_record::{Run, SweepFolder};
use tokentime_report::write_history;
use tokentime_runner::export::Export;
use tokentime_runner::observe::{is_saved_scrape, saved_scrapes};
use tokentime_runner::predict::stored_model;
use tokentime_runner::settings::value;
use tokentime_runner::spec::{EngineSpec, Objectives, parse_label};
use tokentime_runner::sweep::Sizing;
use tokentime_runner::{Result, history, settings};
use tokentime_summary::Analysis;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The folder of a run or a sweep, or another tool's result, log or console output, or one or two saved pages of metrics; FILE#2 is its second run. Several sweeps are shown together. A folder of runs is listed
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    filter: Flags<Filter>,
    #[command(flatten)]
    gates: Flags<Gates>,
    #[command(flatten)]
    sizing: Flags<Sizing>,
    #[command(flatten)]
    objectives: Flags<Objectives>,
    #[command(flatten)]
    output: Flags<OutputOptions>,
    #[command(flatten)]
    export: Flags<Export>,
    #[command(flatten)]
    engine: Flags<EngineSpec>,
}

settings! {
    struct Filter {
        /// In a folder of runs, list only those with this label; repeatable
        label: Vec<(String, String)> = value("NAME=VALUE", parse_label, |(name, value)| format!("{name}={value}"));
    }
}

const EXAMPLES: &str = "\
Examples:
  tokentime report tokentime-runs/NAME
  tokentime report tokentime-runs/NAME --slo ttft=200ms --slo tpot=50ms
  tokentime report tokentime-runs/NAME --format csv --output requests.csv
  tokentime report tokentime-runs/NAME --format html --output report.html
  tokentime report tokentime-runs --label gpu=h100
  tokentime report nightly --fail-if worse
  tokentime report vllm-result.json
  tokentime report flexflow.log";

pub(crate) fn main(args: &Args) -> Result<Exit> {
    args.output.check(None)?;
    let are_sweeps = args.paths.iter().all(|path| SweepFolder::is_at(path));
    if args.sizing.target_rate.is_some() && !are_sweeps {
        return Err("‹target_rate› needs a sweep, which finds what one replica can serve".into());
    }
    let model = if let [only] = &args.paths[..] { stored_model(only)? } else { None };
    let is_one_run = model.is_none()
        && !are_sweeps
        && !args.paths.iter().any(|path| history::is_folder_of_runs(path));
    if args.export.collector()?.is_some() && !is_one_run {
        return Err("‹otlp_endpoint› sends one run; name its folder".into());
    }
    let mut runs = match &args.paths[..] {
        [only] if model.is_none() && history::is_folder_of_runs(only) => return list(only, args),
        _ if *args.gates != Gates::default() => {
            return Err("here ‹fail_if› and ‹threshold› judge the newest of a folder of runs; for two runs, use `tokentime compare`".into());
        }
        _ if let Some(model) = &model => return crate::profile::print(model, &args.output),
        _ if !args.filter.label.is_empty() => {
            return Err("here ‹label› chooses among runs; name the folder that holds them".into());
        }
        all if are_sweeps => {
            return crate::sweep::print(all, &args.objectives, &args.sizing, &args.output);
        }
        [only] => tokentime_runner::open::runs(only)?,
        all if all.iter().all(|path| is_saved_scrape(path)) => vec![saved_scrapes(all)?],
        _ => {
            return Err(
                "only sweeps are reported together; for two runs, use `tokentime compare`".into()
            );
        }
    };
    for server in runs.iter_mut().map(|run| &mut run.manifest.server) {
        server.engine = server.engine.or(&args.engine.given());
    }
    print(runs, &args.objectives, &args.output, &args.export)
}

fn list(folder: &Path, args: &Args) -> Result<Exit> {
    let format = args.output.one_of("a folder of runs", &SWEEP_FORMATS)?;
    if args.objectives.fail_under.is_some() {
        return Err("‹fail_under› judges one run or one sweep; name its folder".into());
    }
    let listing =
        history::open(folder, &args.filter.label, &args.objectives, args.gates.threshold())?;
    for why in &listing.skipped {
        say(&format!("Left out: {why}."));
    }
    args.output
        .deliver(|out| write_history(&listing.history, format, args.output.look.layout(), out))?;
    let history = &listing.history;
    let which = history.runs.last().map(|run| format!(" for {}", run.name)).unwrap_or_default();
    Ok(if args.gates.pass(&which, &Judged::of_history(history)) {
        Exit::Done
    } else {
        Exit::Failed
    })
}

/// A live run is reported from its folder too, so the two reports cannot differ.
pub(crate) fn print(
    mut runs: Vec<Run>,
    objectives: &Objectives,
    output: &OutputOptions,
    to: &Export,
) -> Result<Exit> {
    for run in &mut runs {
        objectives.apply(&mut run.manifest)?;
    }
    let analyses = runs.iter().map(explain::analysed).collect::<Result<Vec<_>>>()?;
    let exit = print_analysed(&runs, &analyses, objectives, output);
    export(to, &runs, &analyses).and(exit)
}

pub(crate) fn print_analysed(
    runs: &[Run],
    analyses: &[Analysis],
    objectives: &Objectives,
    output: &OutputOptions,
) -> Result<Exit> {
    output.write(runs, analyses)?;
    let summaries = || analyses.iter().map(|analysis| &analysis.summary);
    if let Some(why) = summaries().find_map(|summary| objectives.failure(summary)) {
        say(&format!("The gate failed: {why}."));
        return Ok(Exit::Failed);
    }
    Ok(Exit::of_runs(summaries()))
}
