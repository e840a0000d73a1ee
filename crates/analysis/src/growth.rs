//! Whether the queue kept growing under an open load. Such a load passes only because it was short.

use tokentime_record::{Nanos, RunTime};

use crate::Row;
use crate::distribution::median;
use crate::overlap::Overlap;

/// An open loop's backlog builds up for about this many times a request's time.
pub(crate) const BUILD_UP_LATENCIES: f64 = 2.0;
/// A wait must grow by this share of the time that passes, and a backlog by this share of arrivals.
const MIN_GROWTH: f64 = 0.02;
/// A wait that grows by less is noise.
const MIN_GROWTH_MS: f64 = 20.0;
/// Four for each third of the run.
const MIN_REQUESTS: usize = 12;
/// The backlog must grow by more than this many times its variation by chance.
const CHANCE_STDS: f64 = 3.0;

/// How long a request waited for its first token.
#[derive(Clone, Copy)]
pub(crate) struct Wait {
    due: RunTime,
    ms: f64,
}

impl Wait {
    /// `None` for a failure, and for a later turn, which is not due by the schedule.
    pub(crate) fn of(row: &Row) -> Option<Self> {
        let ms = row.first_token.unwrap_or(row.done).past(row.due).millis();
        (row.is_first_turn() && row.is_counted()).then_some(Self { due: row.due, ms })
    }
}

/// Each round starts with no queue, so rounds are laid over one another: each request with how long
/// after its round's start it came, in that order.
pub(crate) fn overlaid<'a>(rounds: &[&'a [Row]]) -> Vec<(RunTime, &'a Row)> {
    let since_start = |rows: &&'a [Row]| {
        let start = rows[0].due;
        rows.iter().map(move |row| (RunTime::START + row.due.past(start), row))
    };
    let mut all = Vec::from_iter(rounds.iter().flat_map(since_start));
    all.retain(|(_, row)| row.is_first_turn());
    all.sort_by_key(|&(at, _)| at);
    all
}

pub(crate) fn queue_grows(rounds: &[&[Row]]) -> bool {
    let in_round = |(due, row): (RunTime, &Row)| Some(Wait { due, ..Wait::of(row)? });
    let waits = Vec::from_iter(overlaid(rounds).into_iter().filter_map(in_round));
    let has_backlog = |rows: &&[Row]| {
        let first_turns = Vec::from_iter(rows.iter().filter(|row| Wait::of(row).is_some()));
        first_turns.len() >= MIN_REQUESTS && backlog_grows(&first_turns) == Some(true)
    };
    waits_grow(&waits, MIN_GROWTH) || (!rounds.is_empty() && rounds.iter().all(has_backlog))
}

fn thirds<T>(all: &[T]) -> [&[T]; 3] {
    [0, 1, 2].map(|third| &all[all.len() * third / 3..all.len() * (third + 1) / 3])
}

/// A server with a limit on running requests makes the later ones wait longer.
pub(crate) fn waits_grow(waits: &[Wait], min_growth: f64) -> bool {
    if waits.len() < MIN_REQUESTS {
        return false;
    }
    let parts = thirds(waits);
    let [first, second, last] =
        parts.map(|part| median(part.iter().map(|wait| wait.ms)).unwrap_or_default());
    let middle = |part: &[Wait]| part[part.len() / 2].due;
    let elapsed_ms = middle(parts[2]).past(middle(parts[0])).millis();
    // A queue that drains now and then is not growing: in a growing one, every late request waits.
    first < second
        && second < last
        && parts[2].iter().all(|wait| wait.ms > first)
        && last - first > MIN_GROWTH_MS.max(min_growth * elapsed_ms)
}

/// A server that admits everything slows down instead, so ever more requests are in it.
fn backlog_grows(rows: &[&Row]) -> Option<bool> {
    let usual = median(thirds(rows)[0].iter().map(|row| row.done.past(row.due).secs()))?;
    let start = rows[0].due + Nanos::from_millis_f64(usual * (BUILD_UP_LATENCIES * 1e3))?;
    let end = rows[rows.len() - 1].due;
    let third = end.since(start)?.secs() / 3.0;
    let edge = |number: f64| -> RunTime { start + Nanos::new((third * number * 1e9) as u64) };
    let backlog = Overlap::of(rows.iter().map(|row| (row.due, row.done)));
    let [first, second, last] =
        [0.0, 1.0, 2.0].map(|number| backlog.mean(edge(number), edge(number + 1.0)));
    let (first, second, last) = (first?, second?, last?);
    let arrivals = 2.0 * third * rows.len() as f64 / end.past(rows[0].due).secs();
    // The backlog varies by chance by about its square root.
    let chance = 1.0 + CHANCE_STDS * first.sqrt();
    Some(
        third > usual
            && first < second
            && second < last
            && last - first > chance.max(MIN_GROWTH * arrivals),
    )
}
