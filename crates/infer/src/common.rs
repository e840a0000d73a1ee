//! What the slow or the failed requests have in common: a recorded property, or their age.

use std::collections::BTreeSet;

use tokentime_analysis::thresholds::{
    CHANCE_STDS, CLEARLY_LONGER, MIN_CASES, MOST, NOISE_MS, RARE, STALL_MS,
};
use tokentime_analysis::{Row, mean, median, ratio, share};
use tokentime_record::{ErrorKind, Nanos, facts};

use crate::separation::separation;
use crate::unqueued::new_tokens;

/// These bound the work: each property costs a pass over the requests.
const MAX_REQUESTS: usize = 20_000;
const MAX_PROPERTIES: usize = 256;
/// Timers fire this near to their setting.
const TIMER_TOLERANCE_MS: f64 = 50.0;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Property {
    NewSchema,
    /// A fact's name and its value.
    Fact(String, String),
}

impl Property {
    fn holds_for(&self, row: &Row) -> bool {
        match self {
            Self::NewSchema => row.has_new_schema,
            Self::Fact(name, value) => row.fact(name) == Some(value),
        }
    }

    pub fn is_fact(&self, names: &[&str]) -> bool {
        matches!(self, Self::Fact(name, _) if names.contains(&name.as_str()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Ttft,
    Tpot,
    Failures,
}

/// The property that best sets the worse requests apart.
#[derive(Clone, Debug)]
pub struct Contrast {
    pub property: Property,
    pub effect: Effect,
    /// Of the requests, those that have it.
    pub share: f64,
    /// With it and without: the median in milliseconds, or the share that failed.
    pub figures: [f64; 2],
}

impl Contrast {
    pub(crate) fn of(rows: &[Row]) -> Option<Self> {
        // Blocks keep a pattern such as every third request, which a stride could miss.
        let block = MAX_REQUESTS / 100;
        let sample = rows.chunks(block).step_by(rows.len() / MAX_REQUESTS + 1).flatten();
        // The opening requests wait for each other, and each of them is the first with its schema.
        let sample = Vec::from_iter(sample.filter(|row| !row.is_in_opening));
        let stated = sample.iter().flat_map(|row| row.facts.iter().flat_map(|all| all.iter()));
        let stated = BTreeSet::from_iter(stated).into_iter().take(MAX_PROPERTIES);
        let stated = stated.map(|(name, value)| Property::Fact(name.clone(), value.clone()));
        let found = stated.chain([Property::NewSchema]).filter_map(|own| Self::by(own, &sample));
        // A gateway may say the same in several ways, and the model's name is the plainest.
        let rank = |own: &Self| {
            (own.effect, own.figures[0] / own.figures[1], own.property.is_fact(&[facts::MODEL]))
        };
        found.max_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal))
    }

    fn by(property: Property, rows: &[&Row]) -> Option<Self> {
        let (with, without): (Vec<&Row>, _) = rows.iter().partition(|row| property.holds_for(row));
        let sides = [&with[..], &without[..]];
        let [own, other] = sides.map(|rows| mean(rows.iter().map(|row| new_tokens(row))));
        // A router may send the longer prompts one way.
        let allowance = (own? / other?).max(1.0);
        let slower = |of: fn(&Row) -> Option<f64>, allowance: f64, least_ms: f64| {
            let [own, other] =
                sides.map(|rows| Vec::from_iter(rows.iter().filter_map(|row| of(row))));
            let usual @ [own_ms, other_ms] = [median(own.clone())?, median(other.clone())?];
            let is_slower =
                own_ms >= (CLEARLY_LONGER * allowance * other_ms).max(other_ms + least_ms);
            (is_slower && own.len() > MIN_CASES * 2 && separation(own, other)?).then_some(usual)
        };
        let (effect, figures) = (failure_shares(sides).map(|both| (Effect::Failures, both)))
            .or_else(|| Some((Effect::Tpot, slower(Row::tpot_ms, 1.0, 1.0)?)))
            .or_else(|| {
                Some((Effect::Ttft, slower(|row| Some(row.ttft()?.millis()), allowance, NOISE_MS)?))
            })?;
        Some(Self { property, effect, share: with.len() as f64 / rows.len() as f64, figures })
    }
}

/// The share that failed on each side, if the first has nearly all the failures and that is no chance.
fn failure_shares(sides: [&[&Row]; 2]) -> Option<[f64; 2]> {
    let [own, other] = sides.map(|rows| rows.iter().filter(|row| !row.is_counted()).count() as f64);
    let [own_all, other_all] = sides.map(|rows| rows.len() as f64);
    let part = own_all / (own_all + other_all);
    let expected = (own + other) * part;
    let is_clear = own >= (MIN_CASES as f64).max(MOST * (own + other))
        && own - expected > CHANCE_STDS * (expected * (1.0 - part)).sqrt();
    is_clear.then_some([ratio(own, own_all)?, ratio(other, other_all)?])
}

/// Requests that something on the way ended after the same time.
#[derive(Clone, Copy, Debug)]
pub struct StreamCut {
    pub requests: u64,
    pub after_ms: f64,
    /// That time ran from their latest token, and not from their sending.
    pub is_idle: bool,
}

impl StreamCut {
    pub(crate) fn of(rows: &[Row]) -> Option<Self> {
        let was_cut = |row: &&Row| {
            row.error.as_ref().is_some_and(|error| {
                matches!(error.kind, ErrorKind::Truncated | ErrorKind::StreamError)
                    || matches!(error.http_status, Some(408 | 502 | 504 | 524))
            })
        };
        let cut = Vec::from_iter(rows.iter().filter(was_cut));
        let age = |row: &Row| row.done.since(row.sent?);
        let silence = |row: &Row| row.done.since(row.last_token?);
        let by_age = Self::after(&cut, age, false).filter(|found| {
            // A limit on tokens also ends equal replies at one age, but seldom at a round one.
            let off_round_ms = (found.after_ms + STALL_MS / 2.0) % STALL_MS - STALL_MS / 2.0;
            let is_timer = off_round_ms.abs() <= TIMER_TOLERANCE_MS
                || cut.iter().any(|row| row.events != cut[0].events || row.events == 0);
            is_timer && found.outlived_by_none(rows, Row::e2e)
        });
        let by_silence = || {
            Self::after(&cut, silence, true)
                .filter(|own| own.outlived_by_none(rows, Row::longest_gap))
        };
        by_age.or_else(by_silence)
    }

    fn after(cut: &[&Row], time: fn(&Row) -> Option<Nanos>, is_idle: bool) -> Option<Self> {
        let times = || cut.iter().filter_map(|row| time(row)).map(Nanos::millis);
        let after_ms = median(times()).filter(|&ms| ms >= STALL_MS)?;
        let alike = times().filter(|ms| (ms - after_ms).abs() <= tolerance_ms(after_ms)).count();
        (alike >= MIN_CASES && alike as f64 >= MOST * cut.len() as f64).then_some(Self {
            requests: alike as u64,
            after_ms,
            is_idle,
        })
    }

    fn outlived_by_none(&self, rows: &[Row], time: fn(&Row) -> Option<Nanos>) -> bool {
        let most_ms = self.after_ms + tolerance_ms(self.after_ms);
        let successes = rows.iter().filter(|row| row.is_ok()).filter_map(time);
        share(successes.map(|own| own.millis() > most_ms)) < Some(RARE)
    }
}

fn tolerance_ms(after_ms: f64) -> f64 {
    TIMER_TOLERANCE_MS.max(RARE * after_ms)
}
