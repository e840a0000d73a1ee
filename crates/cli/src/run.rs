//! `tokentime run`.

use std::path::Path;

use tokentime_frontend::config::Given;
use tokentime_frontend::exit::Exit;
use tokentime_frontend::output::{OutputOptions, say, say_error, say_stored};
use tokentime_frontend::signals::Signals;
use tokentime_frontend::tables::DryRun;
use tokentime_frontend::terminal::Terminal;
use tokentime_record::Run;
use tokentime_report::Format;
use tokentime_runner::export::Export;
use tokentime_runner::settings::Settings;
use tokentime_runner::{Outcome, Result, RunSpec};

use crate::report;

pub(crate) const EXAMPLES: &str = "\
Examples:
  tokentime run
      a few seconds against the built-in simulator
  tokentime run http://127.0.0.1:8000
      one request at a time, for 100 requests or 30 s
  tokentime run URL --concurrency 32 --duration 2m --input-tokens 1024 --output-tokens 256
  tokentime run URL --rate 10 --requests 500 --dataset ShareGPT.json
  tokentime run URL --rate 5 --slo ttft=500ms --slo tpot=50ms --fail-under 99%
  tokentime run URL --batch 8 --requests 80 --format json --output summary.json";

pub(crate) fn main(given: &Given) -> Result<Exit> {
    let mut spec = RunSpec::read(&given.values)?;
    let output = OutputOptions::read(&given.values)?;
    let mut terminal = Terminal::new(given, Signals::install()?);
    if DryRun::read(&given.values)?.dry_run {
        return dry_run(&spec, &output, &terminal);
    }
    let folder = spec.folder();
    output.check(Some(&folder))?;
    spec.save_text |= output.needs_text();
    let export = Export::read(&given.values)?;
    export.collector()?;
    let print = |run| report::print(vec![run], &spec.objectives, &output, &export);
    measure_and_report(&spec, &folder, &mut terminal, &print)
}

pub(crate) fn dry_run(spec: &RunSpec, output: &OutputOptions, terminal: &Terminal) -> Result<Exit> {
    output.check(None)?;
    let formats = [Format::Text, Format::Json, Format::Jsonl, Format::Csv];
    let format = output.one_of("a dry run", &formats)?;
    let preview = tokentime_runner::preview(spec, terminal)?;
    output.deliver(|out| preview.write(format, out))?;
    Ok(Exit::Done)
}

/// However the run ends, what was stored is reported.
pub(crate) fn measure_and_report(
    spec: &RunSpec,
    folder: &Path,
    terminal: &mut Terminal,
    report: &dyn Fn(Run) -> Result<Exit>,
) -> Result<Exit> {
    let outcome = tokentime_runner::measure(spec, folder, terminal)?;
    tokentime_net::return_free_memory();
    if let Outcome::GaveUp(message) = &outcome {
        // The reason stays the only line beside the report.
        say_error(message);
        return report(Run::open(folder)?).map(|_| Exit::Failed);
    }
    say("");
    let reported = report(Run::open(folder)?);
    say("");
    say_stored(folder);
    Exit::after(outcome, reported)
}
