//! Describes a question to a model: its sources, a load or a series of them, and what to suppose.

use std::path::PathBuf;
use std::sync::LazyLock;

use tokentime_record::{Axis, Changes, Tunable};

use crate::Result;
use crate::settings::{Content, Setting, Settings, Values, parse, path, text, value};
use crate::sweep::{MAX_POINTS, SweepSpec};

const NAMES: &str = "the names are max_num_seqs, max_num_batched_tokens, kv_tokens, replicas, prefill_replicas, decode_replicas, ranks, draft_tokens, acceptance_rate, stream_interval and cpu_cache_tokens";
const REPLICAS: &str = "replicas";
/// A model has nothing for these to act on.
const LEFT_OUT: [&str; 6] = ["url", "save_text", "cancel", "cancel_after", "no_stream", "workers"];
const OWN_HELP: [(&str, &str); 3] = [
    ("duration", "Predict a run of this length, from an idle server [default: the steady state]"),
    ("out", "Store the prediction in this new folder, as a run or a sweep"),
    ("search", "Find the highest rate or concurrency that meets the SLOs, or the fewest replicas"),
];

crate::settings! {
    pub struct PredictOptions {
        /// A profile, or stored runs, sweeps or other tools' files of one server
        source: Vec<PathBuf> = path("SOURCE", Content::Input(&[])).positional();
        /// Suppose that a setting were this, or each of a list; repeatable. The names are max_num_seqs, max_num_batched_tokens, kv_tokens, replicas, prefill_replicas, decode_replicas, ranks, draft_tokens, acceptance_rate, stream_interval and cpu_cache_tokens
        set: Vec<(Tunable, Vec<f64>)> = value("NAME=VALUE[,VALUE]", parse_change, spell_change);
        /// Then measure the answer on this server, and show both
        verify: Option<String> = text("URL", Content::Url).not_repeated().not_suggested();
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PredictSpec {
    pub options: PredictOptions,
    /// The load. It need not be a series.
    pub sweep: SweepSpec,
    pub(super) searches_replicas: bool,
}

impl PredictSpec {
    pub fn table() -> &'static [Setting] {
        static TABLE: LazyLock<Vec<Setting>> = LazyLock::new(|| {
            let mut of_sweeps = SweepSpec::table().to_vec();
            of_sweeps
                .retain(|setting| !LEFT_OUT.contains(&setting.name) && !setting.is_for_single_runs);
            for setting in &mut of_sweeps {
                if let Some((_, help)) = OWN_HELP.iter().find(|(name, _)| *name == setting.name) {
                    setting.help = (*help).into();
                }
                match setting.name {
                    "search" => setting.choices.push((REPLICAS.into(), "")),
                    "grace" => {
                        setting.help =
                            "How long running requests may take to finish after the duration".into()
                    }
                    _ => {}
                }
            }
            [PredictOptions::table(), &of_sweeps].concat()
        });
        &TABLE
    }

    pub fn read(values: &Values) -> Result<Self> {
        if let Some(name) = LEFT_OUT.iter().find(|name| values.contains(name)) {
            return Err(format!("a prediction takes no ‹{name}›; leave it out").into());
        }
        let mut values = values.clone();
        let searches_replicas = values.get("search").is_some_and(|texts| texts == [REPLICAS]);
        if searches_replicas {
            values.remove("search");
        }
        let mut sweep = SweepSpec::read(&values)?;
        let load = &sweep.run.load;
        let has_load = load.rate.is_some()
            || load.concurrency.is_some()
            || load.batch.is_some()
            || load.replays_times();
        if sweep.options.sizing.target_rate.is_some()
            && !has_load
            && !sweep.is_series()
            && !searches_replicas
        {
            sweep.options.search = Some(Axis::Rate);
        }
        Ok(Self { options: PredictOptions::read(&values)?, sweep, searches_replicas })
    }

    pub fn values(&self) -> Values {
        let mut values = self.options.values();
        values.extend(self.sweep.values());
        if self.searches_replicas {
            values.add("search", [REPLICAS]);
        }
        values
    }

    /// Whether the answer is a table, and not one run.
    pub fn is_series(&self) -> bool {
        self.sweep.is_series() || self.searches_replicas || self.varied().next().is_some()
    }

    /// The server's settings that have several values.
    pub(super) fn varied(&self) -> impl Iterator<Item = Tunable> {
        self.options.set.iter().filter(|(_, values)| values.len() > 1).map(|(tunable, _)| *tunable)
    }

    pub(super) fn check(&self) -> Result<()> {
        let PredictOptions { source, set, verify } = &self.options;
        let run = &self.sweep.run;
        let names = Vec::from_iter(set.iter().map(|(tunable, _)| *tunable));
        let count =
            set.iter().fold(1usize, |count, (_, values)| count.saturating_mul(values.len()));
        let fault = if source.is_empty() {
            "name what to predict from: the folder that `tokentime profile` made, or stored runs"
        } else if names.iter().enumerate().any(|(position, name)| names[..position].contains(name))
        {
            "‹set› names one setting twice; give it a list, as in ‹set=replicas=1,2,4›"
        } else if count > MAX_POINTS {
            "the lists make over 1,000 points; shorten them"
        } else if self.searches_replicas
            && (names.contains(&Tunable::Replicas) || self.sweep.is_series() || count > 1)
        {
            "a search for replicas needs one load and one value of each other setting"
        } else if self.searches_replicas && run.all_slos().is_empty() {
            "a search needs an objective; add one such as ‹slo=ttft:p99=1s›"
        } else if verify.is_some() && (count > 1 || self.searches_replicas) {
            "‹verify› measures the server as it is now, so it cannot try several of its settings; choose one, start the server with it, and verify that"
        } else if self.sweep.options.sizing.target_rate.is_some() && !self.sweep.is_series() {
            "‹target_rate› needs the load that one replica can take; add ‹search=rate›, or for this very load use ‹search=replicas›"
        } else {
            let mut with_url =
                crate::RunSpec { url: Vec::from_iter(verify.clone()), ..run.clone() };
            // A search chooses the rate, which other settings may need.
            with_url.load.rate =
                run.load.rate.or((self.sweep.options.search == Some(Axis::Rate)).then_some(1.0));
            return with_url.check();
        };
        Err(fault.into())
    }

    /// Every combination of the supposed values.
    pub(super) fn changes(&self) -> Vec<Changes> {
        self.options.set.iter().fold(vec![Changes::new()], |all, (tunable, values)| {
            let with = |earlier: &Changes, value: f64| {
                let mut changes = earlier.clone();
                changes.insert(*tunable, value);
                changes
            };
            all.iter()
                .flat_map(|earlier| values.iter().map(|&value| with(earlier, value)))
                .collect()
        })
    }
}

fn parse_change(text: &str) -> std::result::Result<(Tunable, Vec<f64>), String> {
    let (name, list) = text.split_once('=').ok_or("write it like max_num_seqs=64,128")?;
    let tunable =
        Tunable::named(&name.trim().trim_start_matches('-').replace('-', "_")).ok_or(NAMES)?;
    if tunable == Tunable::AcceptanceRate {
        return Ok((
            tunable,
            list.split(',')
                .map(|text| parse::share(text.trim()))
                .collect::<std::result::Result<_, _>>()?,
        ));
    }
    let range = tunable.range();
    let number = |text: &str| {
        Some(text.trim().parse::<u64>().ok()? as f64).filter(|own| range.contains(own))
    };
    let values = list.split(',').map(number).collect::<Option<_>>();
    Ok((
        tunable,
        values.ok_or(format!("give whole numbers from {} to {}", range.start(), range.end()))?,
    ))
}

fn spell_change((tunable, values): &(Tunable, Vec<f64>)) -> String {
    format!("{tunable}={}", Vec::from_iter(values.iter().map(f64::to_string)).join(","))
}
