//! Figures for the middle of a run, after the load has built up and before it drains.

use serde::Serialize;
use tokentime_record::{Load, Nanos, RunTime, Workload};

use crate::distribution::{mean, median, ratio};
use crate::scan::{Scan, span};
use crate::{Distribution, Row};

/// With fewer requests in the window, its figures would be mostly chance.
const MIN_REQUESTS: u64 = 5;

#[derive(Debug, Serialize)]
pub struct Steady {
    /// The window, from the first send.
    pub from_s: f64,
    pub to_s: f64,
    /// Those sent in the window, whose latencies these are.
    pub requests: u64,
    pub requests_per_s: f64,
    pub output_tokens_per_s: Option<f64>,
    pub ttft_ms: Option<Distribution>,
    pub tpot_ms: Option<Distribution>,
    pub e2e_ms: Option<Distribution>,
    #[serde(skip)]
    window: (RunTime, RunTime),
}

impl Steady {
    pub fn of(workload: &Workload, scan: &Scan) -> Option<Self> {
        match scan.window {
            Some(_) => Self::of_window(scan),
            None => Self::of_middle(workload, scan),
        }
    }

    /// A sweep's point says which requests it measured. The load was on until they had ended.
    fn of_window(scan: &Scan) -> Option<Self> {
        let measured = scan.with_questions();
        let (from, length) = span(measured)?;
        let successes = || measured.iter().filter(|row| row.is_ok());
        let each = mean(successes().filter_map(|row| row.output_tokens).map(f64::from));
        let by_tokens = || {
            let rate = ratio(scan.timeline.between(from, from + length)?, length.secs())?;
            Some([ratio(rate, each?)?, rate])
        };
        // Only until the last measured request was sent is every request in flight known to have ended.
        let last_sent = measured.iter().filter_map(|row| row.sent).max()?;
        let rates = by_tokens()
            .or_else(|| rates_by_overlap(&scan.rows, from, last_sent))
            .or_else(|| rates_by_overlap(measured, from, from + length))?;
        Self::new(scan, (from, from + length), measured.iter(), rates)
    }

    /// The window opens at the first send after any ramp and a usual request's time, and closes at the last send.
    fn of_middle(workload: &Workload, scan: &Scan) -> Option<Self> {
        if matches!(workload.load, Load::Waves { .. }) {
            return None;
        }
        let rows = &scan.rows;
        let (start, _) = scan.span?;
        let usual =
            Nanos::from_millis_f64(median(rows.iter().filter_map(Row::e2e).map(Nanos::millis))?)?;
        let ramp = workload.ramp.map_or(Nanos::ZERO, |ramp| ramp.span);
        let sends = || rows.iter().filter_map(|row| row.sent);
        let from = sends().filter(|&sent| sent >= start + ramp + usual).min()?;
        let to = sends().max()?;
        let seconds =
            to.since(from).filter(|&length| length >= usual && length > Nanos::ZERO)?.secs();
        let ended =
            || rows.iter().filter(move |row| row.is_ok() && from < row.done && row.done <= to);
        let by_request = || ended().filter_map(|row| row.output_tokens).map(f64::from).sum();
        let tokens = scan.timeline.between(from, to).unwrap_or_else(by_request);
        let rates = [ended().count() as f64 / seconds, tokens / seconds];
        Self::new(scan, (from, to), rows.iter().filter(|row| row.sent >= Some(from)), rates)
            .filter(|steady| steady.requests >= MIN_REQUESTS)
    }

    fn new<'a>(
        scan: &Scan,
        (from, to): (RunTime, RunTime),
        rows: impl Iterator<Item = &'a Row> + Clone,
        [requests_per_s, output_tokens_per_s]: [f64; 2],
    ) -> Option<Self> {
        let (start, _) = scan.span?;
        let inside = || rows.clone().filter(|row| row.is_counted() && row.stage.is_none());
        Some(Self {
            from_s: from.past(start).secs(),
            to_s: to.past(start).secs(),
            requests: inside().count() as u64,
            requests_per_s: requests_per_s * scan.share_in_rate(),
            output_tokens_per_s: scan
                .rows
                .iter()
                .all(Row::has_output_count)
                .then_some(output_tokens_per_s),
            ttft_ms: Distribution::of(inside().filter_map(Row::ttft).map(Nanos::millis)),
            tpot_ms: Distribution::of(inside().filter_map(Row::tpot_ms)),
            e2e_ms: Distribution::of(inside().filter_map(Row::e2e).map(Nanos::millis)),
            window: (from, to),
        })
    }

    /// Whether the request ran wholly under the steady load.
    pub fn contains(&self, row: &Row) -> bool {
        row.sent >= Some(self.window.0) && row.done <= self.window.1
    }
}

/// Requests and output tokens per second. A success counts by the share of its time that lay between `from` and `to`.
fn rates_by_overlap(rows: &[Row], from: RunTime, to: RunTime) -> Option<[f64; 2]> {
    let share = |row: &Row| {
        let inside = row.done.min(to).since(row.sent?.max(from))?;
        ratio(inside.secs(), row.e2e()?.secs())
    };
    let (mut requests, mut tokens) = (0.0, 0.0);
    for (row, share) in rows.iter().filter_map(|row| Some((row, share(row)?))) {
        requests += share;
        tokens += share * f64::from(row.output_tokens.unwrap_or(0));
    }
    let seconds = to.past(from).secs();
    Some([ratio(requests, seconds)?, ratio(tokens, seconds)?])
}
