//! Finds the figures in a CSV row that does not fit the header.
//!
//! GuideLLM 0.5 takes its header from the first run, but gives each run a distribution for every
//! status that its requests had. The order is fixed, so the number of statuses tells the positions.
//! It also omits a distribution of zeros, so positions count only if their figures agree.

use tokentime_input::Record;

use super::csv::DISTRIBUTION_CELLS;
use crate::table::decimal;

/// Its means are weighted in different ways, and so agree only this well.
const TOLERANCE: f64 = 0.02;
/// Two means of counts add up to the third, apart from rounding.
const SUM_TOLERANCE: f64 = 1e-4;

/// The first cell of each distribution of the successful requests.
#[derive(Clone, Copy, Default)]
pub(super) struct Positions {
    pub(super) latency: Option<usize>,
    pub(super) ttft: Option<usize>,
    pub(super) tpot: Option<usize>,
    pub(super) concurrency: Option<usize>,
    pub(super) input: Option<usize>,
    pub(super) output: Option<usize>,
}

/// The distributions start at `first`. `totals` counts the requests of each status, successes first.
pub(super) fn positions(
    row: &Record,
    first: usize,
    totals: [i64; 3],
    duration_s: Option<f64>,
) -> Positions {
    let only_latency =
        Positions { latency: (totals[0] > 0).then_some(first), ..Positions::default() };
    checked(row, first, totals, duration_s).unwrap_or(only_latency)
}

fn checked(
    row: &Record,
    latency: usize,
    totals: [i64; 3],
    duration_s: Option<f64>,
) -> Option<Positions> {
    let mean = |at: usize| decimal(row.text(at));
    let statuses = totals.iter().filter(|&&count| count > 0).count();
    let step = statuses * DISTRIBUTION_CELLS;
    // Only successes have a latency.
    let [_events, ttft, _per_token, tpot, rate] =
        [0, 1, 2, 3, 4].map(|index| latency + DISTRIBUTION_CELLS + index * step);
    let ok = totals[0] as f64;
    if ok <= 0.0 || (mean(rate)? * duration_s? - ok).abs() > 1.0 + TOLERANCE * ok {
        return None;
    }
    // Not every status has a rate, so the counts of tokens are found by their sum.
    let starts_token_counts = |&input: &usize| {
        let means = [0, 1, 2].map(|index| mean(input + index * step));
        matches!(means, [Some(a), Some(b), Some(sum)] if agrees(a + b, sum, SUM_TOLERANCE))
    };
    let mut candidates = (1..=statuses).map(|rates| rate + rates * DISTRIBUTION_CELLS + step);
    let input = candidates.find(starts_token_counts)?;
    let output = input + step;
    let by_parts_ms = mean(ttft)? + mean(tpot)? * (mean(output)? - 1.0);
    agrees(by_parts_ms, mean(latency)? * 1e3, TOLERANCE).then_some(Positions {
        latency: Some(latency),
        ttft: Some(ttft),
        tpot: Some(tpot),
        concurrency: Some(input - step),
        input: Some(input),
        output: Some(output),
    })
}

fn agrees(got: f64, want: f64, tolerance: f64) -> bool {
    (got - want).abs() <= tolerance * want
}
