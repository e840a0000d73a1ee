//! `tokentime tune`.

use tokentime_frontend::config::Given;
use tokentime_frontend::exit::Exit;
use tokentime_frontend::output::{
    OutputOptions, SWEEP_FORMATS, quoted, say, say_error, say_stored,
};
use tokentime_frontend::signals::Signals;
use tokentime_frontend::terminal::Terminal;
use tokentime_runner::settings::Settings;
use tokentime_runner::tune::{self, TuneSpec};
use tokentime_runner::{Outcome, Result};

use crate::sweep;

pub(crate) const EXAMPLES: &str = "\
Examples:
  tokentime tune 'vllm serve MODEL --port {port}' --preset chat --slo ttft:p99=1s --slo tpot=50ms
  tokentime tune 'llama-server -m model.gguf --port {port}' --slo e2e:p90=20s --time-limit 30m
  tokentime tune 'vllm serve MODEL --port {port}' --resume tokentime-runs/NAME";

pub(crate) fn main(given: &Given) -> Result<Exit> {
    let spec = TuneSpec::read(&given.values)?;
    let output = OutputOptions::read(&given.values)?;
    let folder = spec.sweep.run.folder();
    output.one_of("a sweep", &SWEEP_FORMATS)?;
    output.check(Some(&folder))?;
    let outcome = tune::measure(&spec, &folder, &mut Terminal::new(given, Signals::patient()?))?;
    if let Outcome::GaveUp(message) = &outcome {
        say_error(message);
    }
    say("");
    let (printed, is_complete) = sweep::print_measured(&spec.sweep, &folder, &output);
    say_stored(&folder);
    if !is_complete {
        say(&format!("To go on: tokentime tune 'COMMAND' --resume {}", quoted(&folder)));
    }
    Exit::after(outcome, printed)
}
