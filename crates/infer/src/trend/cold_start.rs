//! A cost that the server paid once, at the start of the run.

use std::collections::{HashMap, HashSet};

use tokentime_analysis::thresholds::{CLEARLY_LONGER, MIN_CASES, RARE, STALL_MS};
use tokentime_analysis::{Figures, Row, Scan, Source, mean, ratio};
use tokentime_record::{Nanos, RunTime};

#[derive(Clone, Copy, Debug)]
pub struct ColdStart {
    pub source: Source,
    pub cost_ms: f64,
    pub affected_requests: u64,
    /// The means of TTFT and of the end-to-end latency without it.
    pub means_without: [Option<f64>; 2],
    /// Requests sent from then on were not held up by it, if that is known.
    pub recovered: Option<RunTime>,
}

/// A time at the start in which the server gave no token.
#[derive(Clone, Copy)]
struct Silence {
    from: RunTime,
    to: RunTime,
    recovered: RunTime,
}

const LATENCIES: [fn(&Row) -> Option<Nanos>; 2] = [Row::ttft, Row::e2e];

impl ColdStart {
    pub(super) fn of(scan: &Scan, figures: &Figures) -> Option<Self> {
        Self::reported(scan).or_else(|| Self::inferred(scan, figures))
    }

    /// The server said how long it took to load the model.
    fn reported(scan: &Scan) -> Option<Self> {
        let loads: HashMap<u64, Nanos> = scan.delivery.model_loads.iter().copied().collect();
        let load = |row: &Row| loads.get(&row.index).copied().unwrap_or_default();
        Some(Self {
            source: Source::Server,
            cost_ms: loads.values().max()?.millis(),
            affected_requests: loads.len() as u64,
            means_without: LATENCIES.map(|of| {
                let rests = scan.rows.iter().filter_map(|row| of(row)?.checked_sub(load(row)));
                mean(rests.map(Nanos::millis))
            }),
            recovered: None,
        })
    }

    fn inferred(scan: &Scan, figures: &Figures) -> Option<Self> {
        let Silence { from, to, recovered } = opening_silence(figures, scan)?;
        let held_up = scan.rows.iter().filter(|row| was_sent_before(row, recovered));
        let later = || scan.rows.iter().filter(|row| row.sent >= Some(recovered));
        Some(Self {
            source: Source::Inferred,
            cost_ms: to.past(from).millis(),
            affected_requests: held_up.count() as u64,
            means_without: LATENCIES.map(|of| mean(later().filter_map(of).map(Nanos::millis))),
            recovered: Some(recovered),
        })
    }
}

fn was_sent_before(row: &Row, time: RunTime) -> bool {
    row.sent.is_some_and(|sent| sent < time)
}

/// The first long wait among the opening requests, if neither a queue nor prefill explains it.
fn opening_silence(figures: &Figures, scan: &Scan) -> Option<Silence> {
    let opening = scan.rows.iter().take(figures.concurrency.peak? as usize);
    let (row, (from, to)) =
        opening.filter_map(|row| Some((row, long_wait(row)?))).min_by_key(|&(_, (_, to))| to)?;
    let wait_ms = to.past(from).millis();
    let same_server =
        || scan.rows.iter().filter(|other| other.target == row.target && other.is_counted());
    let early: Vec<&Row> = same_server().filter(|row| was_sent_before(row, to)).collect();
    let recovered = early.iter().filter_map(|row| row.first_token).fold(to, RunTime::max);
    let silence = Silence { from, to, recovered };
    if early.iter().any(|row| ran_during(row, silence)) {
        return None;
    }
    let later: Vec<&Row> = same_server().filter(|row| row.sent >= Some(recovered)).collect();
    let waited_too = |row: &&&Row| {
        row.ttft().max(row.longest_gap()).is_some_and(|wait| wait.millis() > wait_ms / 2.0)
    };
    let repeats = later.iter().filter(waited_too).count();
    let happened_once = later.len() >= MIN_CASES && repeats as f64 <= RARE * later.len() as f64;
    (happened_once && wait_ms > CLEARLY_LONGER * most_prefill_ms(&early, &later, silence)?)
        .then_some(silence)
}

/// The wait for a request's first token, or else for its second, if it was long.
fn long_wait(row: &Row) -> Option<(RunTime, RunTime)> {
    let first = row.first_token.filter(|_| !row.hides_reasoning && !row.gap_stats.is_one_burst)?;
    let second = first + Nanos::from_millis_f64(row.gap_stats.first_gap_ms.into())?;
    let is_long = |&(from, to): &(RunTime, RunTime)| {
        to.past(from).saturating_sub(row.gap_stats.uncertainty).millis() >= STALL_MS
    };
    [(row.sent?, first), (first, second)].into_iter().find(is_long)
}

/// Whether the request got tokens in the middle half of the silence. Others then waited for it.
fn ran_during(row: &Row, silence: Silence) -> bool {
    let quarter = Nanos::new(silence.to.past(silence.from).get() / 4);
    let started = row.first_token.is_some_and(|first| first + quarter < silence.to);
    started && row.done > silence.from + quarter && row.longest_gap() < Some(quarter + quarter)
}

/// An upper bound on the prefill that the server can have done in the silence. A later request's
/// TTFT bounds its own prefill, and a longer prompt is allowed more than its proportion.
fn most_prefill_ms(early: &[&Row], later: &[&Row], silence: Silence) -> Option<f64> {
    /// Attention makes prefill grow faster than the prompt.
    const LENGTH_EXPONENT: f64 = 1.5;
    let seen: HashSet<_> = early.iter().filter_map(|row| row.prompt_hash).collect();
    let is_new = |row: &&&Row| {
        row.is_first_turn() && row.prompt_hash.is_none_or(|hash| !seen.contains(&hash))
    };
    let (ttft, fastest) = later
        .iter()
        .filter(is_new)
        .filter_map(|row| Some((row.ttft()?, row)))
        .min_by_key(|&(ttft, _)| ttft)?;
    let cost_ms = |row: &&Row| {
        let longer = ratio(uncached_tokens(row), uncached_tokens(fastest)).unwrap_or(1.0);
        ttft.millis() * longer.max(1.0).powf(LENGTH_EXPONENT)
    };
    let served =
        early.iter().filter(|row| row.first_token.is_some_and(|first| first <= silence.to + ttft));
    Some(served.map(cost_ms).sum())
}

fn uncached_tokens(row: &Row) -> f64 {
    let cached = row.cached_tokens.or(row.shared_tokens).unwrap_or(0);
    row.input_tokens.unwrap_or(0).saturating_sub(cached).max(1).into()
}
