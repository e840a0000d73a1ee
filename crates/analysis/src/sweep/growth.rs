//! Whether the queue kept growing under an open load. Such a load passes only because it was short.

use tokentime_record::{Nanos, RunTime};

use crate::Row;
use crate::batch::Overlap;
use crate::distribution::median;

/// Of the time that passes, or of the requests that come.
const GROWTH: f64 = 0.02;
const LEAST_MS: f64 = 20.0;
const LEAST_REQUESTS: usize = 12;

pub(super) fn queue_grows(rows: &[Row]) -> bool {
    let firsts: Vec<&Row> = rows.iter().filter(|row| row.turn <= Some(1) && row.counts()).collect();
    firsts.len() >= LEAST_REQUESTS
        && (waits_grow(&firsts) == Some(true) || backlog_grows(&firsts) == Some(true))
}

fn thirds<T>(all: &[T]) -> [&[T]; 3] {
    [0, 1, 2].map(|third| &all[all.len() * third / 3..all.len() * (third + 1) / 3])
}

/// A server with a limit on running requests makes the later ones wait longer.
fn waits_grow(rows: &[&Row]) -> Option<bool> {
    let wait = |row: &&Row| row.first_token.unwrap_or(row.done).past(row.due).millis();
    let parts = thirds(rows);
    let [first, second, last] = parts.map(|part| median(part.iter().map(wait)));
    let (first, second, last) = (first?, second?, last?);
    let passed = parts[2][parts[2].len() / 2].due.past(parts[0][parts[0].len() / 2].due).millis();
    // A queue that drains now and then is not growing: even the luckiest late request waits.
    let luckiest = parts[2].iter().map(wait).reduce(f64::min)?;
    Some(
        first < second
            && second < last
            && luckiest > first
            && last - first > LEAST_MS.max(GROWTH * passed),
    )
}

/// A server that admits everything slows down instead, so ever more requests are in it.
fn backlog_grows(rows: &[&Row]) -> Option<bool> {
    let usual = median(thirds(rows)[0].iter().map(|row| row.done.past(row.due).secs()))?;
    let (start, end) =
        (rows[0].due + Nanos::from_millis_f64(usual * 2e3)?, rows[rows.len() - 1].due);
    let third = end.since(start)?.secs() / 3.0;
    let edge = |number: f64| -> RunTime { start + Nanos::new((third * number * 1e9) as u64) };
    let inside = Overlap::of(rows.iter().map(|row| (row.due, row.done)));
    let [first, second, last] =
        [0.0, 1.0, 2.0].map(|number| inside.mean(edge(number), edge(number + 1.0)));
    let (first, second, last) = (first?, second?, last?);
    let came = 2.0 * third * rows.len() as f64 / end.past(rows[0].due).secs();
    // The number inside varies by chance by about its square root.
    let chance = 1.0 + 3.0 * first.sqrt();
    Some(
        third > usual
            && first < second
            && second < last
            && last - first > chance.max(GROWTH * came),
    )
}
