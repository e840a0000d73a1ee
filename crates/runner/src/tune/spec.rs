//! Describes a `tune`: the command that starts the server, and a search for its highest load.

use std::sync::LazyLock;

use tokentime_record::Nanos;

use crate::Result;
use crate::settings::{Content, Setting, Settings, Values, positive_time, text};
use crate::sweep::SweepSpec;

const TIME_LIMIT: Nanos = Nanos::from_secs(15 * 60);
const MIN_TIME_LIMIT: Nanos = Nanos::from_secs(60);
const FLAGS: &str = "{flags}";
const LEFT_OUT: [&str; 2] = ["url", "target_rate"];
const OWN_HELP: [(&str, &str); 2] = [
    ("search", "What to get the most of [default: rate]"),
    ("duration", "Measure each load for this long [default: what fits the time limit]"),
];

crate::settings! {
    pub struct TuneOptions under "Tune" {
        /// A quoted command that starts the server on {port}. Flags are added at its end, or at {flags}
        command: Option<String> = text("COMMAND", Content::Secret).positional().not_repeated();
        /// Start nothing that would end later than this
        time_limit: Option<Nanos> = positive_time().default(TIME_LIMIT).not_repeated();
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TuneSpec {
    /// It has no URL.
    pub sweep: SweepSpec,
    command: String,
    pub(super) time_limit: Nanos,
}

impl TuneSpec {
    pub fn table() -> &'static [Setting] {
        static TABLE: LazyLock<Vec<Setting>> = LazyLock::new(|| {
            let mut of_sweeps = SweepSpec::table().to_vec();
            of_sweeps.retain(|own| !LEFT_OUT.contains(&own.name) && !own.is_for_single_runs);
            for setting in &mut of_sweeps {
                if let Some((_, help)) = OWN_HELP.iter().find(|(name, _)| *name == setting.name) {
                    setting.help = (*help).into();
                }
            }
            [TuneOptions::table(), &of_sweeps].concat()
        });
        &TABLE
    }

    pub fn read(values: &Values) -> Result<Self> {
        let TuneOptions { command, time_limit } = TuneOptions::read(values)?;
        let (command, time_limit) = (command.unwrap_or_default(), time_limit.unwrap_or(TIME_LIMIT));
        let mut values = values.clone();
        if !values.contains("search") {
            values.add("search", ["rate"]);
        }
        let sweep = SweepSpec::read(&values)?;
        sweep.run.refuse_classes("a tune")?;
        let after_port = command.rsplit("{port}").next().unwrap_or_default().replace("2>&1", "");
        Err(if !command.trim().contains(char::is_whitespace) {
            "give the command that starts the server, in quotes, as in 'vllm serve MODEL --port {port}'; it is never stored, so give it again to resume"
        } else if !command.contains(FLAGS) && after_port.contains(['|', ';', '&', '#']) {
            "this command goes on after the server's own flags; put {flags} where more of them belong"
        } else if sweep.run.objectives.slo.is_empty() {
            "the best settings are those that serve most within your limits; add one such as ‹slo=ttft:p99=1s›"
        } else if time_limit < MIN_TIME_LIMIT {
            "give a ‹time_limit› of a minute or more"
        } else {
            return Ok(Self { sweep, command, time_limit });
        }.into())
    }

    /// A later flag overrides an earlier one, in each server that we know.
    pub(super) fn command_with(&self, flags: &str) -> String {
        match self.command.contains(FLAGS) {
            true => self.command.replace(FLAGS, flags),
            false => format!("{} {flags}", self.command.trim_end()),
        }
    }
}
