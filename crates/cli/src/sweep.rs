//! `tokentime sweep`, and the report of stored sweeps.

use std::path::{Path, PathBuf};

use tokentime_findings::Severity;
use tokentime_frontend::config::Given;
use tokentime_frontend::exit::Exit;
use tokentime_frontend::explain;
use tokentime_frontend::output::{
    OutputOptions, SWEEP_FORMATS, quoted, say, say_error, say_stored,
};
use tokentime_frontend::signals::Signals;
use tokentime_frontend::tables::DryRun;
use tokentime_frontend::terminal::{Terminal, describe_estimate};
use tokentime_report::{Format, write_sweeps};
use tokentime_runner::settings::Settings;
use tokentime_runner::spec::Objectives;
use tokentime_runner::sweep::{self, Sizing, SweepSpec};
use tokentime_runner::{Outcome, Result};
use tokentime_summary::{Point, Sweep};

use crate::run;

pub(crate) const EXAMPLES: &str = "\
Examples:
  tokentime sweep URL --concurrency 1,2,4,8,16,32
  tokentime sweep URL --rate 1,2,4 --input-tokens 128,2048 --price-per-hour 2.5
  tokentime sweep URL --search rate --slo ttft:p99=1.5s --slo tpot=60ms --target-rate 20
  tokentime sweep --resume tokentime-runs/NAME";

const FORMATS_OF_SEVERAL: [Format; 3] = [Format::Text, Format::Html, Format::Markdown];

pub(crate) fn main(given: &Given) -> Result<Exit> {
    let spec = SweepSpec::read(&given.values)?;
    let output = OutputOptions::read(&given.values)?;
    let mut terminal = Terminal::new(given, Signals::install()?);
    if DryRun::read(&given.values)?.dry_run {
        let (estimate, first) = sweep::preview(&spec)?;
        say(&describe_estimate(&estimate));
        return run::dry_run(&first, &output, &terminal);
    }
    let folder = spec.run.folder();
    output.one_of("a sweep", &SWEEP_FORMATS)?;
    output.check(Some(&folder))?;
    let outcome = sweep::measure(&spec, &folder, &mut terminal)?;
    if let Outcome::GaveUp(message) = &outcome {
        say_error(message);
    }
    say("");
    let (printed, _) = print_measured(&spec, &folder, &output);
    say_stored(&folder);
    if !matches!(outcome, Outcome::Done) {
        say(&format!("To go on: tokentime sweep --resume {}", quoted(&folder)));
    }
    Exit::after(outcome, printed)
}

/// With whether the sweep is complete.
pub(crate) fn print_measured(
    spec: &SweepSpec,
    folder: &Path,
    output: &OutputOptions,
) -> (Result<Exit>, bool) {
    let fail_under = spec.run.objectives.fail_under.and(spec.point_attainment());
    let objectives = Objectives { fail_under, ..spec.run.objectives.clone() };
    let sweep = opened(folder, &objectives, &spec.options.sizing);
    let is_complete = sweep.as_ref().is_ok_and(|(_, sweep)| sweep.complete);
    let print = |sweep| {
        print_opened(&[sweep], output.one_of("a sweep", &SWEEP_FORMATS)?, &objectives, output)
    };
    (sweep.and_then(print), is_complete)
}

fn opened(path: &Path, objectives: &Objectives, sizing: &Sizing) -> Result<(String, Sweep)> {
    let (plan, mut sweep) = sweep::open(path, objectives, sizing)?;
    explain::spell_sweep(&mut sweep, &plan);
    Ok((path.display().to_string(), sweep))
}

pub(crate) fn print(
    folders: &[PathBuf],
    objectives: &Objectives,
    sizing: &Sizing,
    output: &OutputOptions,
) -> Result<Exit> {
    let format = match folders {
        [_] => output.one_of("a sweep", &SWEEP_FORMATS)?,
        _ => output.one_of("several sweeps", &FORMATS_OF_SEVERAL)?,
    };
    let sweeps =
        folders.iter().map(|path| opened(path, objectives, sizing)).collect::<Result<Vec<_>>>()?;
    print_opened(&sweeps, format, objectives, output)
}

pub(crate) fn print_opened(
    sweeps: &[(String, Sweep)],
    format: Format,
    objectives: &Objectives,
    output: &OutputOptions,
) -> Result<Exit> {
    output.deliver(|out| write_sweeps(sweeps, format, output.look.layout(), out))?;
    let passes = |point: &Point| {
        point.summary.requests.ok > 0
            && (objectives.fail_under.is_none() || point.passes == Some(true))
    };
    let has_passed = sweeps.iter().all(|(_, sweep)| sweep.points.iter().any(passes));
    if !has_passed && objectives.fail_under.is_some() {
        say("The gate failed: no point was shown to reach that attainment.");
    }
    let mut findings = sweeps.iter().flat_map(|(_, sweep)| &sweep.findings);
    let is_valid = findings.all(|finding| finding.severity < Severity::Invalid);
    Ok(if has_passed && is_valid { Exit::Done } else { Exit::Failed })
}
