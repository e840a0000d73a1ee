//! A wait between the first token and the second: a hand-over to a decode server, or a queue for one.

use tokentime_analysis::thresholds::{CLEARLY_LONGER, JOINING_STEPS, MIN_CASES};
use tokentime_analysis::{Row, Scan, median, ratio};
use tokentime_record::{Nanos, RunTime};

use super::{PLAUSIBLE_TOKENS_PER_STEP, is_pause};

#[derive(Clone, Copy, Debug)]
pub struct SlowSecondToken {
    /// Of the replies.
    pub share: f64,
    pub first_gap_ms: f64,
    pub later_gap_ms: f64,
}

/// A request's first gap, and the mean of its later ones.
#[derive(Clone, Copy)]
pub(crate) struct FirstGap {
    start: RunTime,
    pub(crate) ms: f64,
    later_ms: f64,
    pub(crate) is_slow: bool,
}

impl FirstGap {
    pub(crate) fn of(row: &Row) -> Option<Self> {
        let later_gaps =
            row.events.checked_sub(2).filter(|_| row.is_counted() && !row.opens_with_call())?;
        let start = row.first_token.filter(|_| {
            f64::from(row.later_tokens)
                <= PLAUSIBLE_TOKENS_PER_STEP.end() * f64::from(later_gaps + 1)
        })?;
        let stats = &row.gap_stats;
        let ms = f64::from(stats.first_gap_ms);
        let later_ms = ratio(row.last_token?.past(start).millis() - ms, later_gaps.into())?;
        let certain_ms = ms - stats.uncertainty.millis();
        let is_slow = is_pause(certain_ms - later_ms, later_ms)
            && certain_ms >= CLEARLY_LONGER * f64::from(stats.longest_later_gap_ms)
            // One token and then all the others at once is a buffer.
            && !(stats.has_bursts && stats.longest_later_gap_ms < 1.0);
        Some(Self { start, ms, later_ms, is_slow })
    }

    /// The instant that lies this many milliseconds into the gap.
    fn at(&self, ms: f64) -> RunTime {
        self.start + Nanos::from_millis_f64(ms).unwrap_or_default()
    }
}

impl SlowSecondToken {
    pub(super) fn of(scan: &Scan) -> Option<Self> {
        let gaps = || scan.rows.iter().filter_map(FirstGap::of);
        let mut slow = Vec::from_iter(gaps().filter(|gap| gap.is_slow));
        let all = gaps().count();
        // In fewer than half of the replies, it may be chance that the first gap was the slow one.
        let is_common = |slow: &[FirstGap]| slow.len() >= MIN_CASES.max(all.div_ceil(2));
        let share = ratio(slow.len() as f64, all as f64).filter(|_| is_common(&slow))?;
        if scan.span.is_some() {
            drop_waits_for_prefill(&mut slow, scan, &Vec::from_iter(gaps()));
        }
        is_common(&slow).then_some(Self {
            share,
            first_gap_ms: median(slow.iter().map(|gap| gap.ms))?,
            later_gap_ms: median(slow.iter().map(|gap| gap.later_ms))?,
        })
    }
}

/// Requests that start together wait for each other's prefill. Such a gap ends with another
/// request's first token, and nothing decodes during it.
fn drop_waits_for_prefill(slow: &mut Vec<FirstGap>, scan: &Scan, gaps: &[FirstGap]) {
    let mut first_tokens: Vec<RunTime> =
        scan.rows.iter().filter_map(|row| row.first_token).collect();
    let mut second_tokens: Vec<RunTime> = gaps.iter().map(|gap| gap.at(gap.ms)).collect();
    first_tokens.sort_unstable();
    second_tokens.sort_unstable();
    slow.retain(|gap| {
        let any_between = |times: &[RunTime], from_ms: f64, to_ms: f64| {
            let next = times.partition_point(|&at| at <= gap.at(from_ms));
            times.get(next).is_some_and(|&at| at < gap.at(to_ms))
        };
        let resumed_ms = gap.ms - JOINING_STEPS * gap.later_ms;
        !any_between(&first_tokens, resumed_ms, gap.ms + gap.later_ms)
            || any_between(&second_tokens, gap.later_ms, resumed_ms)
    });
}
