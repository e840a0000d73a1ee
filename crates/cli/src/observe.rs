//! `tokentime watch` and `tokentime proxy`.

use tokentime_frontend::config::Given;
use tokentime_frontend::exit::Exit;
use tokentime_frontend::output::{OutputOptions, say, say_stored};
use tokentime_frontend::signals::Signals;
use tokentime_frontend::terminal::Terminal;
use tokentime_record::Run;
use tokentime_runner::Result;
use tokentime_runner::export::Export;
use tokentime_runner::observe::{ObserveSpec, Way, observe};
use tokentime_runner::settings::Settings;

use crate::report;

pub(crate) const WATCH_EXAMPLES: &str = "\
Examples:
  tokentime watch http://127.0.0.1:8000
  tokentime watch prefill=http://10.0.0.1:8000 decode=http://10.0.0.2:8000 --duration 5m
  tokentime watch URL --slo ttft:p99=1s --metrics-port 9464";

pub(crate) const PROXY_EXAMPLES: &str = "\
Examples:
  tokentime proxy http://127.0.0.1:8000 --port 8001 --out traffic
      then point the application at http://127.0.0.1:8001/v1
  tokentime run URL --trace traffic --trace-speed 2
      replay what was recorded, twice as fast";

pub(crate) fn main(way: Way, given: &Given) -> Result<Exit> {
    let spec = ObserveSpec::read(way, &given.values)?;
    let (output, folder) = (OutputOptions::read(&given.values)?, spec.folder());
    output.check(Some(&folder))?;
    let outcome = observe(&spec, &folder, &mut Terminal::new(given, Signals::install()?))?;
    say("");
    // Its spans were sent as it went.
    let reported =
        report::print(vec![Run::open(&folder)?], &spec.run.objectives, &output, &Export::default());
    say("");
    say_stored(&folder);
    Exit::after(outcome, reported)
}
