//! Describes an `ab`: its arms, one run's spec for them all, and how that is cut into rounds.

use std::sync::LazyLock;

use serde_json::Value;
use tokentime_record::{Bound, Nanos, PointSetting};

use crate::settings::{
    Content, Lists, Setting, Settings, Values, find, positive_time, set_point, switch, text, whole,
    with_lists,
};
use crate::spec::LoadSpec;
use crate::{Result, RunSpec};

const ROUNDS: u32 = 4;
const REQUESTS: u64 = 20;
const READY_TIMEOUT: Nanos = Nanos::from_secs(15 * 60);
/// Each arm is named by a letter.
const MAX_ARMS: usize = 26;

/// The help of the settings that mean something a little different here.
const OWN_HELP: [(&str, &str); 6] = [
    ("concurrency", "Requests in flight; with ‹rate›, the most. A list gives a table [default: 1]"),
    ("api", "The API to load [default: chat, unless the URL names another]"),
    (
        "requests",
        "Requests for each arm at each load, rounded up to fill the rounds [default: 20, or one batch for each round if that is more]",
    ),
    ("duration", "How long each arm is measured at each load, over all its rounds"),
    (
        "warmup",
        "Requests, or a time, before an arm's first round at each load and after each start [default: 1, then a wave of short requests]",
    ),
    ("out", "The new folder for each arm's run [default: a dated one under tokentime-runs/]"),
];

crate::settings! {
    pub struct AbOptions {
        /// Each a URL, or a quoted command that starts a server on {port}. The first is the base
        arms: Vec<String> = text("ARM", Content::Secret).positional();
        /// How many turns each arm takes at each load
        rounds: Option<u32> = whole("N", 1..=1000).default(ROUNDS);
        /// Stop each started server after its turn, when they do not fit together
        one_at_a_time: bool = switch();
        /// How long a started server may take to get ready
        ready_timeout: Option<Nanos> = positive_time().default(READY_TIMEOUT);
    }
}

impl AbOptions {
    pub(super) fn ready_timeout(&self) -> Nanos {
        self.ready_timeout.unwrap_or(READY_TIMEOUT)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct AbSpec {
    /// What every arm gets. It has no URL.
    pub run: RunSpec,
    pub options: AbOptions,
    lists: Lists,
}

impl AbSpec {
    pub fn table() -> &'static [Setting] {
        static TABLE: LazyLock<Vec<Setting>> = LazyLock::new(|| {
            let mut of_runs = with_lists(|setting| find(LoadSpec::table(), setting.name).is_some());
            of_runs.retain(|setting| !setting.is_positional);
            for setting in &mut of_runs {
                if let Some((_, help)) = OWN_HELP.iter().find(|(name, _)| *name == setting.name) {
                    setting.help = (*help).into();
                }
                if setting.sweep_rank.is_some() && setting.value_name == "N" {
                    setting.value_name = "N,…";
                }
            }
            [AbOptions::table(), &of_runs].concat()
        });
        &TABLE
    }

    pub fn read(values: &Values) -> Result<Self> {
        let mut values = values.clone();
        let lists = Lists::take(Self::table(), &mut values);
        Ok(Self { run: RunSpec::read(&values)?, options: AbOptions::read(&values)?, lists })
    }

    pub fn values(&self) -> Values {
        let mut values = self.run.values();
        self.lists.write(&mut values);
        self.options.write(&mut values);
        values
    }

    /// The name of the setting that tells the loads apart, and each load with its spec, checked.
    pub(super) fn loads(&self) -> Result<(&'static str, Vec<(Value, RunSpec)>)> {
        if !(2..=MAX_ARMS).contains(&self.options.arms.len()) {
            return Err(
                "give from 2 to 26 arms: each a URL, or a command that starts a server".into()
            );
        }
        self.run.check_for_several_runs("an ab")?;
        self.run.refuse_classes("an ab")?;
        let mut varied = self.lists.varied();
        let listed = varied.next().or(self.lists.0.last());
        if let (Some((one, _)), Some((other, _))) = (listed, varied.next()) {
            return Err(format!("only one of ‹{one}› and ‹{other}› can be a list").into());
        }
        let usual = if self.run.load.replays_times() { "trace_speed" } else { "concurrency" };
        let (axis, values) = listed.cloned().unwrap_or((usual, vec![1.into()]));
        let mut loads: Vec<(Value, RunSpec)> = Vec::new();
        for value in values {
            if loads.iter().any(|(earlier, _)| *earlier == value) {
                return Err(format!("‹{axis}› lists {value} twice; give each load once").into());
            }
            let mut spec = self.run.clone();
            set_point(&mut spec, &PointSetting::from_iter([(axis.into(), value.clone())]))?;
            spec.check()?;
            loads.push((value, spec));
        }
        Ok((axis, loads))
    }

    /// The bound of each round of one load.
    pub(super) fn rounds(&self, load: &LoadSpec) -> Vec<Bound> {
        let wanted = u64::from(self.options.rounds.unwrap_or(ROUNDS));
        if load.replays_times() {
            // A part of a trace has another load than the whole, so each round replays it all.
            return vec![
                Bound { requests: load.requests, duration: load.duration };
                wanted as usize
            ];
        }
        // A round is a whole number of batches, so that it runs at the load that it is named for.
        let in_closed_loop = load.concurrency.filter(|_| load.rate.is_none());
        let batch_size = u64::from(load.batch.or(in_closed_loop).unwrap_or(1));
        let usual = REQUESTS.max(wanted * batch_size);
        let requests = load.requests.or(load.duration.is_none().then_some(usual));
        let batches = requests.map(|requests| requests.div_ceil(batch_size));
        let rounds = wanted.min(batches.unwrap_or(wanted));
        let bound = |round: u64| Bound {
            requests: batches
                .map(|all| (all / rounds + u64::from(round < all % rounds)) * batch_size),
            duration: load.duration.map(|whole| Nanos::new(whole.get().div_ceil(rounds))),
        };
        (0..rounds).map(bound).collect()
    }
}

#[test]
fn rounds_share_out_the_requests_and_the_duration() {
    let rounds = |load: LoadSpec| -> Vec<(Option<u64>, Option<f64>)> {
        let bounds = AbSpec::read(&Values::default()).unwrap().rounds(&load);
        bounds.iter().map(|bound| (bound.requests, bound.duration.map(Nanos::secs))).collect()
    };
    let closed = LoadSpec { concurrency: Some(4), ..LoadSpec::default() };
    assert_eq!(rounds(closed.clone()), [8, 4, 4, 4].map(|count| (Some(count), None)));
    assert_eq!(rounds(LoadSpec { rate: Some(1.0), ..closed.clone() }), [(Some(5), None); 4]);
    let many = LoadSpec { concurrency: Some(32), ..LoadSpec::default() };
    assert_eq!(rounds(many), [(Some(32), None); 4]);
    let timed = LoadSpec { duration: Some(Nanos::from_secs(10)), ..closed };
    assert_eq!(rounds(timed), [(None, Some(2.5)); 4]);
}
