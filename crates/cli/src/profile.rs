//! `tokentime profile`, and the report of a stored profile.

use tokentime_frontend::config::Given;
use tokentime_frontend::exit::Exit;
use tokentime_frontend::flags::spell;
use tokentime_frontend::output::{OutputOptions, PROFILE_FORMATS, quoted, say, say_error};
use tokentime_frontend::signals::Signals;
use tokentime_frontend::tables::DryRun;
use tokentime_frontend::terminal::Terminal;
use tokentime_model::Model;
use tokentime_report::{describe_caps, write_profile};
use tokentime_runner::predict::stored_model;
use tokentime_runner::profile::{self, ProfileSpec};
use tokentime_runner::settings::Settings;
use tokentime_runner::{Outcome, Result};

pub(crate) const EXAMPLES: &str = "\
Examples:
  tokentime profile http://127.0.0.1:8000 --out my-server
  tokentime profile URL --max-concurrency 16 --max-tokens 200000";

pub(crate) fn main(given: &Given) -> Result<Exit> {
    let spec = ProfileSpec::read(&given.values)?;
    let output = OutputOptions::read(&given.values)?;
    if DryRun::read(&given.values)?.dry_run {
        output.check(None)?;
        return output
            .deliver(|out| writeln!(out, "{}", spell(&describe_caps(spec.caps()))))
            .map(|()| Exit::Done);
    }
    let folder = spec.run.folder();
    output.one_of("a profile", &PROFILE_FORMATS)?;
    output.check(Some(&folder))?;
    let mut terminal = Terminal::new(given, Signals::install()?);
    let outcome = profile::measure(&spec, &folder, &mut terminal)?;
    let Some(model) = stored_model(&folder)? else {
        if let Outcome::GaveUp(message) = &outcome {
            say_error(message);
        }
        say(&format!(
            "There is no model. To see the runs so far: tokentime report {}",
            quoted(&folder)
        ));
        return Exit::after(outcome, Ok(Exit::Failed));
    };
    say("");
    let printed = print(&model, &output);
    if matches!(outcome, Outcome::Done) {
        say("");
        say(&format!("Stored. To predict a load: tokentime predict {} --rate 2", quoted(&folder)));
    }
    Exit::after(outcome, printed)
}

pub(crate) fn print(model: &Model, output: &OutputOptions) -> Result<Exit> {
    let format = output.one_of("a profile", &PROFILE_FORMATS)?;
    output.deliver(|out| write_profile(model, format, output.look.layout(), out))?;
    let Some(why) = model.refusal() else { return Ok(Exit::Done) };
    say_error(&format!("nothing can be predicted from this profile, as {why}"));
    Ok(Exit::Failed)
}
