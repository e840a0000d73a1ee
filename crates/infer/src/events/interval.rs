//! Whether a server sends a fixed number of tokens in each event.
//! Speculation also sends several, but their number varies with the drafts accepted.

use std::ops::RangeInclusive;

use tokentime_analysis::thresholds::MOST;
use tokentime_analysis::{EVENTS_PER_MERGE, EventSize, Row, Scan, ratio};

use super::decoding_rows;

/// Each interval that is tried costs a pass over the requests.
const MAX_INTERVALS_TRIED: u32 = 16;

/// The intervals that fit the run. With no running count, several may give the same number of events.
pub(super) fn fitting(scan: &Scan) -> Option<RangeInclusive<u32>> {
    let rows = || decoding_rows(scan).filter(|row| row.has_events && row.events > 1);
    let (count, tokens, gaps) = rows().fold((0.0, 0.0, 0.0), |(count, tokens, gaps), row| {
        (count + 1.0, tokens + f64::from(row.later_tokens), gaps + f64::from(row.events - 1))
    });
    let mean_tokens = ratio(tokens, gaps)?;
    // A reply of a single gap fits any interval.
    if mean_tokens.round() < 2.0 || gaps < 2.0 * count {
        return None;
    }
    // A reply's last event is short, so the interval is above the mean. A long reply bounds it best.
    let longest = rows().max_by_key(|row| row.events)?;
    let least = mean_tokens.round() as u32;
    let most = longest.later_tokens.div_ceil(longest.events.saturating_sub(2).max(1));
    let fits_run =
        |&interval: &u32| rows().filter(|row| fits(row, interval)).count() as f64 >= MOST * count;
    // Short replies leave a choice, which a running count of tokens settles.
    if let Some(size) =
        longest.step_counts.largest_event.get().filter(|size| *size >= least && fits_run(size))
    {
        return Some(size..=size);
    }
    let mut fitting =
        (least..=most.min(least.saturating_add(MAX_INTERVALS_TRIED))).filter(fits_run);
    let smallest = fitting.next()?;
    Some(smallest..=fitting.next_back().unwrap_or(smallest))
}

/// Servers count the interval from the first token, or from the start of the reply.
fn fits(row: &Row, interval: u32) -> bool {
    match row.step_counts.event_size {
        _ if row.gap_stats.has_withheld_tokens => false,
        EventSize::Varies => false,
        EventSize::Fixed(size) => u32::from(size) == interval,
        EventSize::Unknown => {
            let fewest = row.later_tokens.div_ceil(interval);
            let most = row.later_tokens.saturating_add(1).div_ceil(interval);
            (fewest - fewest / EVENTS_PER_MERGE..=most).contains(&(row.events - 1))
        }
    }
}
