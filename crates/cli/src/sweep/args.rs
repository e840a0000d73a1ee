//! The flags of `tokentime sweep`: those of `run`, with lists for some, and a few of its own.

use std::path::PathBuf;

use clap::builder::Resettable;
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches, ValueEnum};
use serde_json::Value;
use tokentime_record::{Axis, Search, Setting};

use crate::exit::Result;
use crate::{parse, run};

/// The flags that take a list. The last varies fastest.
pub(super) const LISTS: [&str; 6] =
    ["input_tokens", "output_tokens", "batch", "concurrency", "trace_speed", "rate"];
pub(super) const OWN: [&str; 4] = ["search", "max", "attainment", "resume"];
const MAX_POINTS: usize = 1000;

const EXAMPLES: &str = "\
Examples:
  tokentime sweep URL --concurrency 1,2,4,8,16,32
  tokentime sweep URL --rate 1,2,4 --input-tokens 128,2048 --price-per-hour 2.5
  tokentime sweep URL --search rate --slo ttft=500ms --slo tpot=50ms
  tokentime sweep --resume tokentime-runs/NAME";

#[derive(Clone, Copy, ValueEnum)]
enum AxisName {
    Concurrency,
    Rate,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sweep")]
struct Own {
    /// Find the highest of these that meets the SLOs
    #[arg(long, value_enum, requires = "slos")]
    search: Option<AxisName>,
    /// Search no higher than this [default: 1024 at a time, or 4096 a second]
    #[arg(long, value_name = "N", requires = "search", value_parser = parse::within(1e-3, 1e6))]
    max: Option<f64>,
    /// The share of requests that must meet the SLOs
    #[arg(long, value_name = "SHARE", default_value = "99%", value_parser = parse::share)]
    attainment: f64,
    /// Go on with the sweep in this folder
    #[arg(long, value_name = "DIR")]
    resume: Option<PathBuf>,
}

pub(crate) struct Args {
    own: Own,
    /// Those that were given, in the order of `LISTS`.
    lists: Vec<(&'static str, Vec<Value>)>,
}

impl clap::Args for Args {
    fn augment_args(command: Command) -> Command {
        // Each point's value is checked as that of a run.
        let as_list = |arg: Arg| {
            let help = format!(
                "{}; or a list",
                arg.get_help()
                    .map(ToString::to_string)
                    .unwrap_or_default()
                    .split(" [default")
                    .next()
                    .unwrap_or_default()
            );
            arg.value_parser(clap::value_parser!(String))
                .action(ArgAction::Append)
                .value_delimiter(',')
                .help(help)
                .long_help(None)
        };
        let change = |arg: Arg| match arg.get_id().as_str() {
            id if LISTS.contains(&id) => as_list(arg),
            // A search sets the rate itself.
            "arrival" | "burstiness" | "exact_rate" => arg.requires(Resettable::Reset),
            "shard" | "start_at" => arg.hide(true),
            _ => arg,
        };
        Own::augment_args(run::Args::augment_args(command).mut_args(change)).after_help(EXAMPLES)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Args {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        let value = |text: &String| {
            text.trim().parse().ok().filter(Value::is_number).unwrap_or_else(|| text.trim().into())
        };
        let list = |id| Some((id, matches.get_many::<String>(id)?.map(value).collect()));
        Ok(Self {
            own: Own::from_arg_matches(matches)?,
            lists: LISTS.into_iter().filter_map(list).collect(),
        })
    }

    fn update_from_arg_matches(
        &mut self,
        matches: &ArgMatches,
    ) -> std::result::Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|args| *self = args)
    }
}

impl Args {
    pub(super) fn attainment(&self) -> f64 {
        self.own.attainment
    }

    /// Every combination of the lists. A flag with one value is no part of a point's setting,
    /// unless nothing varies.
    pub(super) fn settings(&self) -> Result<Vec<Setting>> {
        if self.own.search.is_some() {
            return Ok(Vec::new());
        }
        let varied: Vec<_> = self.lists.iter().filter(|(_, values)| values.len() > 1).collect();
        let lists = if varied.is_empty() { Vec::from_iter(self.lists.last()) } else { varied };
        match lists.iter().try_fold(1usize, |count, (_, values)| count.checked_mul(values.len())) {
            _ if lists.is_empty() => {
                return Err(
                    "a sweep needs a list, such as --concurrency 1,2,4,8, or --search".into()
                );
            }
            Some(..=MAX_POINTS) => {}
            _ => return Err("the lists make over 1,000 points; shorten them".into()),
        }
        let widen = |settings: Vec<Setting>, (name, values): &(&str, Vec<Value>)| {
            let with = |setting: &Setting, value: &Value| {
                setting.clone().into_iter().chain([(name.to_string(), value.clone())]).collect()
            };
            settings
                .iter()
                .flat_map(|setting| values.iter().map(move |value| with(setting, value)))
                .collect()
        };
        Ok(lists.into_iter().fold(vec![Setting::new()], widen))
    }

    /// A value for the flag that is searched is its cap, and a list is its range.
    pub(super) fn search(&self) -> Result<Option<Search>> {
        let (axis, least, most) = match self.own.search {
            None => return Ok(None),
            Some(AxisName::Concurrency) => (Axis::Concurrency, 1.0, 1024.0),
            Some(AxisName::Rate) => (Axis::Rate, 1.0 / 64.0, 4096.0),
        };
        if let Some((name, _)) =
            self.lists.iter().find(|(name, values)| *name != axis.name() && values.len() > 1)
        {
            return Err(format!(
                "a search varies one thing; give --{} one value",
                name.replace('_', "-")
            )
            .into());
        }
        let given = self
            .lists
            .iter()
            .filter(|(name, _)| *name == axis.name())
            .flat_map(|(_, values)| values);
        let given: Vec<f64> = given
            .map(|value| value.as_f64().filter(|&load| load > 0.0))
            .collect::<Option<_>>()
            .ok_or("a search's range is of numbers above zero")?;
        let most = self.own.max.or(given.iter().copied().reduce(f64::max)).unwrap_or(most);
        let most = if axis == Axis::Concurrency { most.floor().max(1.0) } else { most };
        let low = given.iter().copied().reduce(f64::min).filter(|_| given.len() > 1);
        Ok(Some(Search {
            axis,
            start: low.unwrap_or(1.0).min(most),
            least: low.unwrap_or(least).min(most),
            most,
        }))
    }
}
