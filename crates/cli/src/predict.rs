//! `tokentime predict`.

use std::slice::from_ref;

use tokentime_frontend::config::Given;
use tokentime_frontend::exit::Exit;
use tokentime_frontend::explain;
use tokentime_frontend::output::{OutputOptions, SWEEP_FORMATS, say_error, say_stored};
use tokentime_frontend::signals::Signals;
use tokentime_frontend::terminal::Terminal;
use tokentime_runner::predict::{self, PredictSpec, Predicted};
use tokentime_runner::settings::Settings;
use tokentime_runner::{Outcome, Result};

use crate::report;
use crate::sweep;

pub(crate) const EXAMPLES: &str = "\
Examples:
  tokentime predict PROFILE --rate 12 --input-tokens 2000 --output-tokens 300
  tokentime predict PROFILE --preset chat --slo ttft:p99=1s --slo tpot=50ms --target-rate 200
  tokentime predict PROFILE --trace day.jsonl --slo ttft:p99=2s --search replicas
  tokentime predict PROFILE --rate 8 --set max_num_batched_tokens=512,2048,8192
  tokentime predict PROFILE --concurrency 32 --verify http://127.0.0.1:8000
  tokentime predict c1.json c32.json --concurrency 64";

pub(crate) fn main(given: &Given) -> Result<Exit> {
    let spec = PredictSpec::read(&given.values)?;
    let output = OutputOptions::read(&given.values)?;
    let run = &spec.sweep.run;
    let format = spec.is_series().then(|| output.one_of("a series", &SWEEP_FORMATS)).transpose()?;
    output.check(run.out.as_deref())?;
    let mut terminal = Terminal::new(given, Signals::install()?);
    let (predicted, outcome) = predict::predict(&spec, &mut terminal)?;
    if let Outcome::GaveUp(message) = &outcome {
        say_error(message);
    }
    let printed = match predicted {
        Predicted::Run(mut answer) => {
            explain::spell_summary(&mut answer.analysis.summary);
            report::print_analysed(
                from_ref(&answer.run),
                from_ref(&answer.analysis),
                &run.objectives,
                &output,
            )
        }
        Predicted::Sweep(both) => {
            let (plan, mut sweep) = *both;
            explain::spell_sweep(&mut sweep, &plan);
            let format = format.unwrap_or(SWEEP_FORMATS[0]);
            sweep::print_opened(
                &[("the prediction".into(), sweep)],
                format,
                &run.objectives,
                &output,
            )
        }
    };
    if let Some(folder) = &run.out {
        say_stored(folder);
    }
    Exit::after(outcome, printed)
}
