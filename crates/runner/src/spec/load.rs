//! When requests are sent, and for how long.

use std::path::PathBuf;

use tokentime_record::{Bound, Lengths, Nanos, RampCurve, TimeUnit};

use crate::settings::{
    Content, Setting, Values, choice, number, parse, path, positive_time, remove_displaced, share,
    switch, text, time, value, whole,
};
use crate::setup::sources::has_times;

const MAX_STREAMS: u32 = 10_000_000;
const MAX_REQUESTS: u64 = 1 << 30;
const MAX_CYCLE: u64 = 100_000;
const CANCEL_AFTER: Nanos = Nanos::from_secs(1);
const GRACE: Nanos = Nanos::from_secs(5);
const TIMEOUT: Nanos = Nanos::from_secs(600);
/// The default begins with this. The rest of it depends on the load and the targets.
const WARMUP: Bound = Bound { requests: Some(1), duration: None };

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArrivalKind {
    Poisson,
    Constant,
    Gamma,
}

const ARRIVALS: [(ArrivalKind, &str, &str); 3] = [
    (ArrivalKind::Poisson, "poisson", ""),
    (ArrivalKind::Constant, "constant", ""),
    (ArrivalKind::Gamma, "gamma", ""),
];

const RAMP_CURVES: [(RampCurve, RampCurve, &str); 2] = [
    (RampCurve::Linear, RampCurve::Linear, ""),
    (RampCurve::Exponential, RampCurve::Exponential, ""),
];

crate::settings! {
    pub struct LoadSpec under "Load" {
        /// Keep N requests in flight; with ‹rate›, allow at most N [default: 1]
        concurrency: Option<u32> = whole("N", 1..=MAX_STREAMS).swept(3);
        /// Send R requests a second, whatever the server does
        rate: Option<f64> = number("R", 1e-4, 1e6).swept(5);
        /// How the requests of ‹rate› are spaced [default: poisson]
        arrival: Option<ArrivalKind> = choice("ARRIVAL", &ARRIVALS).requires("rate");
        /// The shape of gamma arrivals: 1 is Poisson, less is burstier [default: 0.5]
        burstiness: Option<f64> = number("SHAPE", 1e-3, 1e6).requires("rate");
        /// Stretch random arrivals so that the whole run has exactly ‹rate›
        exact_rate: bool = switch().requires("rate");
        /// Repeat N random arrivals, chosen so that their bursts are of the usual size; tails then vary less by chance
        arrival_cycle: Option<u64> = whole("N", 1..=MAX_CYCLE).requires("rate");
        /// Send N requests together, and the next N when all have ended
        batch: Option<u32> =
            whole("N", 1..=MAX_STREAMS).conflicts(&["rate", "concurrency"]).swept(2);
        /// Rise evenly to ‹rate› or ‹concurrency› over this time
        ramp: Option<Nanos> = positive_time().conflicts(&["batch"]);
        /// Raise the rate with each request, from ‹ramp_from› at the first to ‹rate› at the last of ‹requests›
        ramp_over_requests: Option<RampCurve> = choice("CURVE", &RAMP_CURVES)
            .requires("rate").conflicts(&["ramp", "exact_rate"]);
        /// The rate or concurrency that the ramp starts from [default: 0]
        ramp_from: Option<f64> = number("N", 0.0, 1e7).requires_any(&["ramp", "ramp_over_requests"]);
        /// Replay the times and lengths of a Mooncake, Bailian, Azure, BurstGPT, Vidur or Weka trace, a gateway's log, or a stored run
        trace: Option<PathBuf> = path("PATH", Content::Input(&[])).conflicts(&[
            "batch", "dataset", "input_tokens", "output_tokens", "preset", "prefix_tokens",
            "turns", "include_template", "include_start_token", "lengths_from",
        ]);
        /// Replay it this many times as fast [default: 1]
        trace_speed: Option<f64> = number("X", 1e-6, 1e9).requires("trace").swept(4);
        /// Replay only this part of it, such as 10m..20m
        trace_window: Option<(Nanos, Option<Nanos>)> =
            value("FROM..TO", parse::window, spell_window).requires("trace");
        /// The trace's column of arrival times [default: a usual name]
        trace_time_column: Option<String> = text("NAME", Content::Public).requires("trace");
        /// Its column of input lengths [default: a usual name]
        trace_input_column: Option<String> = text("NAME", Content::Public).requires("trace");
        /// Its column of output lengths [default: a usual name]
        trace_output_column: Option<String> = text("NAME", Content::Public).requires("trace");
        /// The unit of its times: s, ms, us or ns [default: inferred; a dry run shows it]
        trace_time_unit: Option<TimeUnit> = value("UNIT", str::parse, spell_unit).requires("trace");
        /// The tokens that each of its hash_ids stands for [default: inferred; a dry run shows it]
        trace_block_size: Option<u32> = whole("N", 1..=Lengths::MAX).requires("trace");
        /// Drop this share of requests in mid-flight, as impatient users do
        cancel: Option<f64> = share().needs_server();
        /// Drop them this long after they were sent, unless they have ended
        cancel_after: Option<Nanos> = positive_time().default(CANCEL_AFTER).requires("cancel");
        /// Stop after N measured requests
        requests: Option<u64> = whole("N", 1..=MAX_REQUESTS);
        /// Stop sending after this long [default: 30s, unless ‹requests› is given]
        duration: Option<Nanos> = positive_time();
        /// How long running requests may take to finish after the duration
        grace: Option<Nanos> = time().default(GRACE);
        /// Requests, or a time such as 10s, to run first and leave out of the figures [default: 1 for each target, then a wave of short requests]
        warmup: Option<Bound> = value("N|TIME", parse::bound, spell_bound);
        /// Fail a request that has not ended this long after it was sent
        timeout: Option<Nanos> = positive_time().default(TIMEOUT).needs_server();
        /// Decides prompts and arrival times [default: a fresh one, which is recorded]
        seed: Option<u64> = whole("SEED", 0..=u64::MAX).not_suggested();
        /// Keep the lengths and arrivals of ‹seed›, but change each prompt's text, so that no prefix cache has it
        fresh_text: bool = switch();
        /// Pass over the first N prompts of the seed's order, and number those that come round again
        skip: Option<u64> = whole("N", 0..=MAX_REQUESTS - 1).not_suggested();
        /// Measuring threads [default: as many cores as the load can use]
        workers: Option<u32> = whole("N", 1..=1024).needs_server();
    }
}

impl LoadSpec {
    pub fn cancel_after(&self) -> Nanos {
        self.cancel_after.unwrap_or(CANCEL_AFTER)
    }

    pub fn grace(&self) -> Nanos {
        self.grace.unwrap_or(GRACE)
    }

    pub fn warmup(&self) -> Bound {
        self.warmup.unwrap_or(WARMUP)
    }

    pub fn timeout(&self) -> Nanos {
        self.timeout.unwrap_or(TIMEOUT)
    }

    /// Whether a trace gives the arrival times. Weka's gives none.
    pub(crate) fn replays_times(&self) -> bool {
        self.trace.as_deref().is_some_and(has_times)
    }

    /// The table of settings, as it is when the trace has arrival times.
    pub(crate) fn with_timed_trace(table: &[Setting]) -> Vec<Setting> {
        let mut table = table.to_vec();
        for setting in table.iter_mut().filter(|setting| ["rate", "ramp"].contains(&setting.name)) {
            setting.conflicts.push("trace");
        }
        table
    }

    /// A fresh seed is short enough to type again.
    pub(crate) fn seed_or_fresh(&self) -> u64 {
        self.seed.unwrap_or_else(|| rand::random::<u32>().into())
    }
}

/// Like `remove_displaced`, for the conflicts that only a trace's file shows. It opens that file.
pub fn remove_displaced_by_trace(table: &[Setting], old: &mut Values, new: &Values) {
    let trace = new.get("trace").or(old.get("trace")).and_then(<[_]>::last);
    if trace.is_some_and(|path| has_times(path.as_ref())) {
        remove_displaced(&LoadSpec::with_timed_trace(table), old, new);
    }
}

pub(super) fn spell_window((from, to): &(Nanos, Option<Nanos>)) -> String {
    format!("{from}..{}", to.map(|to| to.to_string()).unwrap_or_default())
}

fn spell_bound(bound: &Bound) -> String {
    match bound.requests {
        Some(count) => count.to_string(),
        None => bound.duration.unwrap_or_default().to_string(),
    }
}

fn spell_unit(unit: &TimeUnit) -> String {
    match unit {
        TimeUnit::Seconds => "s",
        TimeUnit::Milliseconds => "ms",
        TimeUnit::Microseconds => "us",
        TimeUnit::Nanoseconds => "ns",
    }
    .into()
}
