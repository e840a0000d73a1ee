//! The batch as a whole: how many requests decode together, and what that costs each.

use serde::Serialize;
use tokentime_record::{Nanos, Stated};

use crate::distribution::ratio;
use crate::scan::Scan;
use crate::{Row, StepTime};

/// The length of `decoding_over_time`.
const TIME_POINTS: usize = 60;

#[derive(Debug, Serialize)]
pub struct Batch {
    pub ms_per_token: Option<f64>,
    /// The most requests that all the engines run at once. The summary fills this in, if a limit shows.
    pub slots: Option<u64>,
    pub mean_decoding: Option<f64>,
    pub peak_decoding: Option<u64>,
    /// The mean number decoding in each of sixty equal parts of the span.
    pub decoding_over_time: Vec<f64>,
    pub step_ms: Vec<StepTime>,
    pub per_user_tokens_per_s: Option<f64>,
    pub system_tokens_per_s: Option<f64>,
    pub waves: Vec<Wave>,
}

#[derive(Debug, Serialize)]
pub struct Wave {
    pub wave: u32,
    pub requests: u64,
    /// First send to last token; absent unless all its requests succeeded.
    pub latency_ms: Option<f64>,
    pub ms_per_token: Option<f64>,
}

impl Batch {
    /// From another tool's summary.
    pub(crate) fn from_stated(
        stated: &Stated,
        tokens_per_s: Option<f64>,
        mean_tpot_ms: Option<f64>,
    ) -> Self {
        let steps = || stated.steps.iter().copied();
        let decoding_ms = steps().map(|(size, ms)| size as f64 * ms).sum();
        Self {
            ms_per_token: tokens_per_s.and_then(|rate| ratio(1e3, rate)),
            slots: None,
            mean_decoding: ratio(decoding_ms, steps().map(|(_, ms)| ms).sum()),
            peak_decoding: steps().map(|(size, _)| size).max(),
            decoding_over_time: Vec::new(),
            step_ms: StepTime::medians(steps().filter(|&(size, _)| size > 0)),
            per_user_tokens_per_s: mean_tpot_ms.and_then(|tpot| ratio(1e3, tpot)),
            system_tokens_per_s: tokens_per_s,
            waves: Vec::new(),
        }
    }

    pub(crate) fn of(scan: &Scan, tokens_per_s: Option<f64>, mean_tpot_ms: Option<f64>) -> Self {
        let (start, span) = scan.span.unwrap_or_default();
        let peak = scan.decoding.peak();
        let point = |number: usize| {
            start + Nanos::new((span.get() as f64 * number as f64 / TIME_POINTS as f64) as u64)
        };
        let over_time = (0..TIME_POINTS)
            .filter_map(|number| peak.and(scan.decoding.mean(point(number), point(number + 1))));
        Self {
            ms_per_token: tokens_per_s.and_then(|rate| ratio(1e3, rate)),
            slots: None,
            mean_decoding: peak.and(scan.decoding.mean(start, start + span)),
            peak_decoding: peak.map(|peak| peak as u64),
            decoding_over_time: over_time.map(|mean| (mean * 1e3).round() / 1e3).collect(),
            step_ms: scan.steps.medians(&scan.decoding),
            per_user_tokens_per_s: mean_tpot_ms.and_then(|tpot| ratio(1e3, tpot)),
            system_tokens_per_s: tokens_per_s,
            waves: scan
                .with_questions()
                .chunk_by(|a, b| a.wave == b.wave)
                .filter_map(Wave::of)
                .collect(),
        }
    }
}

impl Wave {
    fn of(rows: &[Row]) -> Option<Self> {
        let wave = rows[0].wave?;
        let start = rows.iter().filter_map(|row| row.sent).min();
        let end = rows.iter().map(|row| row.done).max().filter(|_| rows.iter().all(Row::is_ok));
        let latency_ms =
            end.zip(start).and_then(|(end, start)| end.since(start)).map(Nanos::millis);
        let tokens = rows.iter().filter_map(|row| row.output_tokens).map(f64::from).sum();
        Some(Self {
            wave,
            requests: rows.len() as u64,
            latency_ms,
            ms_per_token: latency_ms.and_then(|ms| ratio(ms, tokens)),
        })
    }
}
