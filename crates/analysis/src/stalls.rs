//! Stalls in streams: their longest gaps, and the tokens that came on time.

use serde::Serialize;
use tokentime_record::{Nanos, Slo, SloMetric};

use crate::distribution::ratio;
use crate::gaps::BURST_GAP;
use crate::thresholds::STALL_MS;
use crate::{Distribution, Row};

/// Twenty tokens per second is as fast as people skim.
const READING_PACE: Nanos = Nanos::from_millis(50);
/// A stall is also this many times the usual gap.
const STALL_TIMES_USUAL: f64 = 10.0;
/// A median gap under this many times `BURST_GAP` is a gap within a burst, and not a step.
const BURST_MEDIAN_FACTOR: f64 = 5.0;

/// The pace that tokens are held to: an SLO's, if there is one.
pub(crate) fn pace(slos: &[Slo]) -> Nanos {
    let limits = slos.iter().filter(|slo| matches!(slo.metric, SloMetric::Tpot | SloMetric::Itl));
    limits.map(|slo| slo.limit).min().unwrap_or(READING_PACE)
}

#[derive(Debug, Serialize)]
pub struct Stalls {
    /// The longest gap of each request.
    pub longest_gap_ms: Distribution,
    pub threshold_ms: f64,
    pub stalled_requests: u64,
    pub pace_ms: f64,
    pub tokens_on_time: Option<f64>,
}

impl Stalls {
    pub(crate) fn of(rows: &[Row], itl: Option<Distribution>, pace: Nanos) -> Option<Self> {
        let streamed =
            || rows.iter().filter(|row| row.longest_gap().is_some() && !row.gap_stats.is_one_burst);
        // Where events come in bursts the median gap is near zero, and the mean is the usual one.
        let itl = itl?;
        let usual = if itl.p50 < BURST_GAP.millis() * BURST_MEDIAN_FACTOR {
            itl.mean.min(itl.p90)
        } else {
            itl.p50
        };
        let threshold_ms = STALL_MS.max(STALL_TIMES_USUAL * usual);
        let stalled = |row: &&Row| row.gap_stats.stalls(threshold_ms);
        let tokens: f64 = streamed().filter_map(Row::streamed_tokens).map(f64::from).sum();
        let late: f64 = streamed().map(|row| f64::from(row.gap_stats.late_tokens)).sum();
        Some(Self {
            longest_gap_ms: Distribution::of(
                streamed().filter_map(Row::longest_gap).map(Nanos::millis),
            )?,
            threshold_ms,
            stalled_requests: streamed().filter(stalled).count() as u64,
            pace_ms: pace.millis(),
            tokens_on_time: ratio(tokens - late, tokens),
        })
    }
}
