//! A wait between the first token and the second: a handover to a decode server, or a queue for one.

use tokentime_record::{Load, Nanos, RunTime};

use super::load::lower_rate;
use super::{Code, Evidence, Finding, Suggestion, duration, percent, round_rate};
use crate::distribution::{median, ratio};
use crate::scan::Scan;
use crate::{Row, Summary};

/// A slow first gap is this many times the mean of the later gaps, and this much longer.
const MIN_TIMES_USUAL: f64 = 3.0;
const MIN_EXTRA_MS: f64 = 50.0;
/// It is also this many times the longest later gap. Otherwise any gap can be slow.
const MIN_TIMES_LONGEST: f64 = 1.5;
/// In fewer requests than this share, it may be chance that the first gap was the slow one.
const MIN_SLOW_SHARE: f64 = 0.5;
const MIN_SLOW_REQUESTS: usize = 3;
/// Decoding goes on within this many steps of the end of a prefill that stopped it.
const RESUME_STEPS: f64 = 2.0;
/// A growing queue is judged as one before the first token is: four requests in each quarter,
/// and a wait that doubles and grows by 100 ms and by 5% of the time that passes.
const MIN_REQUESTS_FOR_A_TREND: usize = 16;
const MIN_WAIT_FACTOR: f64 = 2.0;
const MIN_GROWTH_MS: f64 = 100.0;
const MIN_WAIT_SLOPE: f64 = 0.05;

/// A request's first gap, and the mean of its later ones.
#[derive(Clone, Copy)]
struct FirstGap {
    start: RunTime,
    ms: f64,
    later_ms: f64,
    is_slow: bool,
}

impl FirstGap {
    fn of(row: &Row) -> Option<Self> {
        let later_gaps =
            row.events.checked_sub(2).filter(|_| row.is_counted() && !row.opens_with_call())?;
        let start = row.first_token?;
        let stats = &row.gap_stats;
        let ms = f64::from(stats.first_gap_ms);
        let later_ms = ratio(row.last_token?.past(start).millis() - ms, later_gaps.into())?;
        let certain_ms = ms - stats.uncertainty.millis();
        let is_slow = certain_ms >= (MIN_TIMES_USUAL * later_ms).max(later_ms + MIN_EXTRA_MS)
            && certain_ms >= MIN_TIMES_LONGEST * f64::from(stats.longest_later_gap_ms)
            // One token and then all the others at once is a buffer.
            && !(stats.has_bursts && stats.longest_later_gap_ms < 1.0);
        Some(Self { start, ms, later_ms, is_slow })
    }

    /// The instant that lies this many milliseconds into the gap.
    fn at(&self, ms: f64) -> RunTime {
        self.start + Nanos::from_millis_f64(ms).unwrap_or_default()
    }
}

fn first_gaps(scan: &Scan) -> impl Iterator<Item = FirstGap> {
    scan.rows.iter().filter_map(FirstGap::of)
}

/// `overload` or `slow-second-token`.
pub(super) fn waits(summary: &Summary, scan: &Scan) -> Option<Finding> {
    if first_gaps(scan).filter(|gap| gap.is_slow).count() < MIN_SLOW_REQUESTS {
        return None;
    }
    let gaps: Vec<FirstGap> = first_gaps(scan).collect();
    growing_queue(summary, &gaps).or_else(|| slow_second_token(summary, scan, &gaps))
}

fn growing_queue(summary: &Summary, gaps: &[FirstGap]) -> Option<Finding> {
    let Load::Open { rate, .. } = summary.run.workload.load else { return None };
    if gaps.len() < MIN_REQUESTS_FOR_A_TREND {
        return None;
    }
    let quarters = [0, 1, 2, 3].map(|n| &gaps[gaps.len() * n / 4..gaps.len() * (n + 1) / 4]);
    let [first, second, third, last] = quarters.map(|part| median(part.iter().map(|gap| gap.ms)));
    let waits @ [first, second, third, last] = [first?, second?, third?, last?];
    let [start, .., end] = quarters.map(|part| part[part.len() / 2].start);
    let is_growing = first.max(second) < third && third < last && last > MIN_WAIT_FACTOR * first;
    let is_steep = last - first > MIN_GROWTH_MS.max(MIN_WAIT_SLOPE * end.past(start).millis());
    let slow_at_the_end = quarters[3].iter().filter(|gap| gap.is_slow).count();
    if !(is_growing && is_steep && is_common(slow_at_the_end, quarters[3].len())) {
        return None;
    }
    let served =
        ratio(summary.throughput.output_tokens_per_s?, summary.tokens.output_per_request?)?;
    let message = format!(
        "The server did not keep up: {} requests/s arrived and it served about {}. The queue is after the first token, so TTFT does not show it: the wait for the second token grew from {} to {}, and would go on growing. Lower ‹rate›, or add capacity for decoding.",
        round_rate(rate),
        round_rate(served),
        duration(first),
        duration(last),
    );
    let evidence = Evidence::GrowingFirstGap {
        asked_per_s: rate,
        served_per_s: served,
        first_gap_ms_by_quarter: waits,
    };
    let suggestion = lower_rate(summary, served.min(rate));
    Some(Finding::warning(Code::Overload, message, evidence).with_suggestion(suggestion))
}

fn is_common(slow: usize, all: usize) -> bool {
    slow >= MIN_SLOW_REQUESTS && slow as f64 >= MIN_SLOW_SHARE * all as f64
}

fn slow_second_token(summary: &Summary, scan: &Scan, gaps: &[FirstGap]) -> Option<Finding> {
    let mut slow: Vec<FirstGap> = gaps.iter().copied().filter(|gap| gap.is_slow).collect();
    if !is_common(slow.len(), gaps.len()) {
        return None;
    }
    let share = slow.len() as f64 / gaps.len() as f64;
    if scan.span.is_some() {
        drop_waits_for_prefill(&mut slow, scan, gaps);
    }
    if !is_common(slow.len(), gaps.len()) {
        return None;
    }
    let first_gap_ms = median(slow.iter().map(|gap| gap.ms))?;
    let later_gap_ms = median(slow.iter().map(|gap| gap.later_ms))?;
    let was_alone = summary.concurrency.peak == Some(1);
    let remedy = if was_alone {
        "That happens when prefill and decode are on different servers: look at the transfer of the KV cache between them."
    } else {
        "Either the KV cache is moved from a prefill server to a decode server, or requests queue for decoding. With ‹concurrency=1›, only the first would remain."
    };
    let message = format!(
        "In {} of the replies the second token came about {} after the first, and later ones {} apart. TTFT leaves that wait out, and TPOT spreads it over the reply. {remedy}",
        percent(share),
        duration(first_gap_ms),
        duration(later_gap_ms),
    );
    let evidence = Evidence::FirstGap { share, first_gap_ms, later_gap_ms };
    let suggestion = (!was_alone).then_some(Suggestion::Concurrency(1));
    Some(Finding::warning(Code::SlowSecondToken, message, evidence).with_suggestion(suggestion))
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
        let resumed_ms = gap.ms - RESUME_STEPS * gap.later_ms;
        !any_between(&first_tokens, resumed_ms, gap.ms + gap.later_ms)
            || any_between(&second_tokens, gap.later_ms, resumed_ms)
    });
}
