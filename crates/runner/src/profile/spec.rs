//! Describes a profile: the server, how to speak to it, and what may be sent.

use std::sync::LazyLock;

use tokentime_model::Caps;
use tokentime_record::Nanos;

use crate::settings::{Setting, Settings, Values, positive_time, whole};
use crate::setup::may_be_billed;
use crate::spec::{EngineSpec, Labels, RequestSpec, WatchSpec};
use crate::{Result, RunSpec};

const DURATION: Nanos = Nanos::from_secs(120);
const MIN_DURATION: Nanos = Nanos::from_secs(5);
/// Above 256, so that the usual default of 256 slots can be met.
const MAX_CONCURRENCY: u32 = 320;
/// The first load alone needs nearly this many.
const MIN_TOKENS: u64 = 2000;
/// A dollar or a few at the prices of hosted models.
const BILLED_TOKENS: u64 = 200_000;
/// The profile chooses the rest of a run's settings itself.
const OF_RUNS: [&str; 7] = ["url", "model", "api", "out", "timeout", "seed", "tokenizer"];

crate::settings! {
    pub struct ProfileOptions under "Profile" {
        /// Stop within this time; more gives a closer fit on a slow server
        duration: Option<Nanos> = positive_time().default(DURATION);
        /// Never have more than N requests in flight
        max_concurrency: Option<u32> = whole("N", 1..=65_536).default(MAX_CONCURRENCY);
        /// Use at most N tokens in all, of prompts and replies [default: 200,000 for a server elsewhere that takes a key]
        max_tokens: Option<u64> = whole("N", MIN_TOKENS..=u64::MAX);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProfileSpec {
    pub run: RunSpec,
    pub options: ProfileOptions,
}

impl ProfileSpec {
    pub fn table() -> &'static [Setting] {
        static TABLE: LazyLock<Vec<Setting>> = LazyLock::new(|| {
            let mut of_runs = RunSpec::table().to_vec();
            of_runs.retain(|setting| OF_RUNS.contains(&setting.name));
            for setting in &mut of_runs {
                setting.heading = None;
                match setting.name {
                    "url" => {
                        setting.help =
                            "The server, with or without /v1 [default: the built-in simulator]"
                                .into()
                    }
                    "model" => {
                        setting.help = "The model to ask for [default: the server's first]".into()
                    }
                    _ => {}
                }
            }
            let groups = [
                ProfileOptions::table(),
                RequestSpec::table(),
                WatchSpec::table(),
                Labels::table(),
                EngineSpec::table(),
            ];
            let mut all = [of_runs, groups.concat()].concat();
            all.retain(|setting| setting.name != "no_stream");
            all
        });
        &TABLE
    }

    pub fn read(values: &Values) -> Result<Self> {
        let mut run = RunSpec::read(values)?;
        run.load.duration = None;
        let own = run.values();
        if let Some((name, _)) =
            own.iter().find(|(name, _)| crate::settings::find(Self::table(), name).is_none())
        {
            return Err(format!("a profile chooses its own loads; leave out ‹{name}›").into());
        }
        let spec = Self { run, options: ProfileOptions::read(values)? };
        if spec.run.url.len() > 1 || spec.run.model.len() > 1 {
            return Err("a profile is of one model on one server; give one of each".into());
        }
        if spec.caps().duration < MIN_DURATION {
            return Err(format!("a profile needs a ‹duration› of {MIN_DURATION} or more").into());
        }
        spec.run.check().map(|()| spec)
    }

    pub fn values(&self) -> Values {
        let mut values = self.run.values();
        self.options.write(&mut values);
        values
    }

    pub fn caps(&self) -> Caps {
        let usual = if self.run.url.is_empty() { Nanos::from_secs(20) } else { DURATION };
        Caps {
            duration: self.options.duration.unwrap_or(usual),
            concurrency: self.options.max_concurrency.unwrap_or(MAX_CONCURRENCY),
            tokens: self.options.max_tokens.or(may_be_billed(&self.run).then_some(BILLED_TOKENS)),
        }
    }
}
