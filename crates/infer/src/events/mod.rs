//! What the server sent together, and who bunched or delayed it: the engine, a setting or the network.

mod interval;
mod second_token;
mod speculation;

use std::ops::RangeInclusive;

use tokentime_analysis::thresholds::{JOINING_STEPS, MIN_CASES, MOST, NOISE_MS};
use tokentime_analysis::{Figures, Row, Scan, ratio, share};

pub(crate) use second_token::FirstGap;
pub use second_token::SlowSecondToken;
pub(crate) use speculation::PLAUSIBLE_TOKENS_PER_STEP;
pub use speculation::{Speculation, pooled_tpot_ms};

/// A new connection is clearly free of a delayed ACK, which takes 40 ms, if it is this quick.
const MAX_NEW_CONNECTION_MS: f64 = 25.0;

/// A busy machine alone stops a stream for up to this long.
const MIN_PAUSE_MS: f64 = 50.0;

/// Whether a gap that is `excess_ms` longer than a step of `step_ms` has a pause in it.
pub(crate) fn is_pause(excess_ms: f64, step_ms: f64) -> bool {
    excess_ms >= MIN_PAUSE_MS.max(JOINING_STEPS * step_ms)
}

#[derive(Debug, Default)]
pub struct Events {
    pub(crate) speculates: bool,
    has_single_tokens: bool,
    /// The fixed numbers of tokens in an event that fit the replies.
    pub interval: Option<RangeInclusive<u32>>,
    /// Of the streamed replies, those that came in one piece.
    pub share_at_once: Option<f64>,
    /// The events in a usual burst, if something on the way made bursts.
    pub burst_size: Option<usize>,
    /// The share of gaps that are too short to be a step of the engine.
    pub share_of_gaps_in_bursts: Option<f64>,
    pub delayed_ack: Option<DelayedAck>,
    pub slow_second_token: Option<SlowSecondToken>,
}

/// Nagle's algorithm holds a server's second write until its first is acknowledged, and on a reused
/// connection the client's kernel delays that ACK.
#[derive(Clone, Copy, Debug)]
pub struct DelayedAck {
    /// Of the replies on reused connections.
    pub share: f64,
    /// From the headers to the first token on a new connection, if that was clearly quicker.
    pub new_connection_ms: Option<f64>,
}

impl Events {
    pub(crate) fn of(scan: &Scan, figures: &Figures, speculates: bool) -> Self {
        // A client that reads late makes bursts of its own.
        let is_exact =
            figures.timing.as_ref().and_then(|own| own.itl_error_bound_ms) < Some(NOISE_MS);
        let interval = interval::fitting(scan).filter(|_| !speculates);
        Self {
            speculates,
            has_single_tokens: share(
                decoding_rows(scan)
                    .filter(|row| row.later_tokens as usize >= MIN_CASES)
                    .map(|row| row.events > row.later_tokens / 2 + 1),
            ) >= Some(MOST),
            share_at_once: share_at_once(&scan.rows, figures),
            burst_size: scan.delivery.burst_size().filter(|_| is_exact && !speculates),
            share_of_gaps_in_bursts: scan.burst_gaps,
            delayed_ack: DelayedAck::of(scan, figures),
            // The first gap of a stream interval is many steps, and its last may be one.
            slow_second_token: SlowSecondToken::of(scan).filter(|_| interval.is_none()),
            interval,
        }
    }

    /// The stream interval. Where several fit, the largest is the likeliest.
    pub(crate) fn tokens_per_event(&self) -> Option<u32> {
        let single = (self.has_single_tokens && !self.speculates).then_some(1);
        self.interval.as_ref().map(|fitting| *fitting.end()).or(single)
    }
}

fn decoding_rows(scan: &Scan) -> impl Iterator<Item = &Row> {
    scan.rows.iter().filter(|row| row.is_ok() && row.later_tokens > 0)
}

fn share_at_once(rows: &[Row], figures: &Figures) -> Option<f64> {
    // A file or a recording may simply not have the events.
    let has_every_event = figures.imported.is_none() && !figures.run.server.in_process;
    let came_at_once = |row: &Row| {
        let is_exact = row.gap_stats.uncertainty.millis() < NOISE_MS;
        (has_every_event && row.events == 0) || (row.gap_stats.is_one_burst && is_exact)
    };
    let replies = rows.iter().filter(|row| row.is_ok() && !row.is_unanswered);
    share(replies.map(came_at_once)).filter(|_| figures.run.workload.stream)
}

impl DelayedAck {
    fn of(scan: &Scan, figures: &Figures) -> Option<Self> {
        let delivery = &scan.delivery;
        let share_of = |count: u64, least: f64| {
            ratio(count as f64, delivery.reused as f64)
                .filter(|&share| count >= MIN_CASES as u64 && share >= least)
        };
        // Under load, the warm-up is quicker only because it ran alone.
        let new_connection_ms = delivery
            .new_connection_ms(figures.concurrency.peak == Some(1))
            .filter(|&ms| ms <= MAX_NEW_CONNECTION_MS);
        let share = share_of(delivery.delayed_then_burst, 0.5)
            .or(new_connection_ms.and(share_of(delivery.delayed, MOST)))?;
        Some(Self { share, new_connection_ms })
    }
}
