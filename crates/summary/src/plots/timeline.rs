//! A bar for each request, cut into its phases.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;
use tokentime_analysis::{Row, Source};
use tokentime_infer::QueueTimes;
use tokentime_record::{Nanos, Request, RunTime, Status};

/// Keeps the page small and quick to draw, as does `MAX_TICKS`.
const MAX_BARS: usize = 3_000;
/// How many of the worst requests are shown, for each way of being bad.
const OUTLIERS: usize = 100;
const MAX_TICKS: usize = 300_000;
const MAX_TICKS_IN_A_BAR: usize = MAX_TICKS / 10;
/// Characters of an error message.
const MAX_MESSAGE_CHARS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    ClientWait,
    Queue,
    Prefill,
    /// Before the first token, but known to be neither queue nor prefill, or not known to be either.
    Unsplit,
    Decode,
    /// In the server, with no token seen.
    Opaque,
}

/// Each phase with its start and its end, in order. None is empty.
pub fn phases(row: &Row, times: &QueueTimes) -> Vec<(Phase, RunTime, RunTime)> {
    let parts = times.parts(row);
    let sent = row.sent.unwrap_or(row.done);
    let first = row.first_token.filter(|_| row.last_token.is_some());
    let part = |part: Option<(Nanos, Source)>| part.map_or(Nanos::ZERO, |(span, _)| span);
    let limit = first.unwrap_or(row.done);
    let scheduled = (sent + part(parts.queue)).min(limit);
    let ends = [
        (Phase::ClientWait, sent),
        (Phase::Queue, scheduled),
        // Where only the prefill is timed, it is what came just before the first token.
        (Phase::Unsplit, first.map_or(scheduled, |first| first.earlier_by(part(parts.prefill)))),
        (Phase::Prefill, first.unwrap_or(scheduled)),
        (if first.is_some() { Phase::Decode } else { Phase::Opaque }, row.done),
    ];
    let mut spans = Vec::new();
    let mut from = row.due;
    for (phase, end) in ends {
        if end > from {
            spans.push((phase, from, end));
            from = end;
        }
    }
    spans
}

#[derive(Debug, Serialize)]
pub struct Bar {
    pub index: u64,
    pub status: Status,
    /// In seconds from the first due time.
    pub phases: Vec<(Phase, f64, f64)>,
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub e2e_ms: Option<f64>,
    pub is_inferred: bool,
    pub error: Option<String>,
    /// Microseconds to the first token event from the first due time, and then from each to the next.
    pub ticks: Vec<u64>,
}

#[derive(Debug, Serialize)]
pub struct Timeline {
    /// All of the run's, or an even sample with the slowest and some failures added.
    pub bars: Vec<Bar>,
    pub requests: usize,
    /// The index of the request that took longest from its due time, failures apart.
    pub slowest: Option<u64>,
    /// One bar in this many has ticks.
    pub ticks_every: usize,
    #[serde(skip)]
    zero: RunTime,
}

/// The positions of the rows to show, in order.
pub(super) fn choose(rows: &[Row]) -> Vec<usize> {
    if rows.len() <= MAX_BARS {
        return (0..rows.len()).collect();
    }
    let kinds: [fn(&Row) -> Option<Nanos>; 5] =
        [Row::ttft, Row::e2e, Row::longest_gap, Row::client_wait, |row| {
            (!row.is_counted()).then(|| row.done.past(row.due))
        }];
    let even = MAX_BARS - kinds.len() * OUTLIERS - 1;
    let mut chosen: BTreeSet<usize> =
        (0..even).map(|number| number * (rows.len() - 1) / (even - 1)).collect();
    for of in kinds {
        let mut ranked: Vec<_> =
            rows.iter().enumerate().filter_map(|(at, row)| Some((Reverse(of(row)?), at))).collect();
        if ranked.len() > OUTLIERS {
            ranked.select_nth_unstable(OUTLIERS);
        }
        chosen.extend(ranked.iter().take(OUTLIERS).map(|&(_, at)| at));
    }
    chosen.extend(slowest(rows));
    chosen.into_iter().collect()
}

fn slowest(rows: &[Row]) -> Option<usize> {
    (0..rows.len())
        .filter(|&at| rows[at].is_counted())
        .max_by_key(|&at| rows[at].done.past(rows[at].due))
}

impl Timeline {
    pub(super) fn of(rows: &[Row], times: &QueueTimes, chosen: &[usize]) -> Option<Self> {
        let zero = rows.iter().filter(|row| row.has_start).map(|row| row.due).min()?;
        let seconds = |at: RunTime| (at.past(zero).get() / 1000) as f64 / 1e6;
        let round = |ms: Option<f64>| ms.map(|ms| (ms * 1e3).round() / 1e3);
        let bar = |row: &Row| Bar {
            index: row.index,
            status: row.status,
            phases: phases(row, times)
                .into_iter()
                .map(|(phase, from, to)| (phase, seconds(from), seconds(to)))
                .collect(),
            input_tokens: row.input_tokens,
            output_tokens: row.output_tokens,
            ttft_ms: round(row.ttft().map(Nanos::millis)),
            tpot_ms: round(row.tpot_ms()),
            e2e_ms: round(row.e2e().map(Nanos::millis)),
            is_inferred: times
                .parts(row)
                .queue
                .is_some_and(|(_, source)| source == Source::Inferred),
            error: row
                .error
                .as_ref()
                .map(|failure| failure.message.chars().take(MAX_MESSAGE_CHARS).collect()),
            ticks: Vec::new(),
        };
        let events: usize = chosen.iter().map(|&at| rows[at].events as usize).sum();
        let bars = chosen.iter().map(|&at| bar(&rows[at])).collect();
        Some(Self {
            bars,
            requests: rows.len(),
            slowest: slowest(rows).filter(|_| rows.len() > 1).map(|at| rows[at].index),
            ticks_every: events.div_ceil(MAX_TICKS).max(1),
            zero,
        })
    }

    pub(super) fn add_ticks(&mut self, request: &Request) {
        let Ok(at) = self.bars.binary_search_by_key(&request.index, |bar| bar.index) else {
            return;
        };
        if at % self.ticks_every == 0 && request.detail.is_whole() {
            let mut ticks = Vec::new();
            let mut previous = 0;
            for time in request.event_times().take(MAX_TICKS_IN_A_BAR) {
                let micros = time.past(self.zero).get() / 1000;
                ticks.push(micros - previous);
                previous = micros;
            }
            self.bars[at].ticks = ticks;
        }
    }
}
