//! `tokentime ab`.

use tokentime_frontend::ab_result::AbResult;
use tokentime_frontend::comparison::Judging;
use tokentime_frontend::config::Given;
use tokentime_frontend::exit::Exit;
use tokentime_frontend::output::{check_output, deliver_text, say, say_error};
use tokentime_frontend::signals::Signals;
use tokentime_frontend::terminal::Terminal;
use tokentime_runner::ab::{self, AbSpec, Measured};
use tokentime_runner::settings::Settings;
use tokentime_runner::spec::Objectives;
use tokentime_runner::{Outcome, Result};

pub(crate) const EXAMPLES: &str = "\
Examples:
  tokentime ab http://127.0.0.1:8000 http://127.0.0.1:8001 --requests 200
  tokentime ab URL_A URL_B --rate 2,4,8 --duration 2m --slo ttft=500ms
  tokentime ab 'llama-server -m big.gguf --port {port}' \\
      'llama-server -m big.gguf -md small.gguf --spec-type draft-simple --port {port}' \\
      --dataset builtin --temperature 0 --concurrency 1,2,4";

pub(crate) fn main(given: &Given) -> Result<Exit> {
    let spec = AbSpec::read(&given.values)?;
    let judging = Judging::read(&given.values)?;
    let folder = spec.run.folder();
    check_output(judging.output.as_deref(), Some(&folder))?;
    let mut terminal = Terminal::new(given, Signals::patient()?);
    let measured = ab::measure(&spec, &folder, &mut terminal)?;
    if let Outcome::GaveUp(message) = &measured.outcome {
        say_error(message);
    }
    let reported = report(&measured, &judging, &spec.run.objectives);
    if folder.exists() {
        say(&format!(
            "Stored under {}, with a run for each arm that `report` and `compare` open.",
            folder.display()
        ));
    }
    Exit::after(measured.outcome, reported)
}

fn report(measured: &Measured, judging: &Judging, objectives: &Objectives) -> Result<Exit> {
    let Some(result) = AbResult::new(measured.axis, &measured.loads, judging.threshold()) else {
        return Ok(Exit::Failed);
    };
    deliver_text(
        judging.output.as_deref(),
        &result.render(judging.format(), judging.look.layout()),
    )?;
    if judging.exit(result.comparisons()) != Exit::Done {
        return Ok(Exit::Failed);
    }
    for at in &measured.loads {
        for arm in &at.arms {
            if let Some(why) = objectives.failure(&arm.analysis.summary) {
                say(&format!(
                    "The gate failed: on arm {} at {} {}, {why}.",
                    arm.name, measured.axis, at.load
                ));
                return Ok(Exit::Failed);
            }
        }
    }
    Ok(Exit::Done)
}
