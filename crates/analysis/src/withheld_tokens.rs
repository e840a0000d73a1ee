//! Tokens that a server made at its usual pace and then sent in one event, as a tool-call parser does.

use tokentime_record::{Finish, Request};

use crate::distribution::median;

/// An event held tokens if it has this many, and this many times the median event's.
const MIN_HELD_TOKENS: u32 = 8;
const MIN_TIMES_USUAL: f64 = 4.0;
/// The time that the tokens took to make is an estimate, good to within this factor.
const PACE_TOLERANCE: f64 = 2.0;

/// The request's gaps without the time spent making held tokens. `None` if none were held.
pub(crate) fn engine_gaps(request: &Request) -> Option<Vec<u64>> {
    let inferred;
    let counts = match &request.event_tokens {
        Some(counts) => counts,
        None => {
            inferred = tool_call_counts(request)?;
            &inferred
        }
    };
    if counts.len() != request.gaps.len() + 1 || *counts.iter().max()? < MIN_HELD_TOKENS {
        return None;
    }
    // A stream interval fills every event but the first and the last alike.
    if let [_, middle @ .., last] = &counts[..]
        && middle.first().is_some_and(|size| size >= last && middle.iter().all(|own| own == size))
        && request.finish() != Some(Finish::ToolCall)
    {
        return None;
    }
    // The first event is counted twice, so that a reply of two events has a small median.
    let usual = median(counts.iter().chain(counts.first()).map(|&count| f64::from(count)))?;
    let is_large =
        |count: u32| count >= MIN_HELD_TOKENS && f64::from(count) >= MIN_TIMES_USUAL * usual;
    let events = || request.gaps.iter().copied().zip(counts[1..].iter().copied());
    let ordinary = events().filter(|&(_, count)| count > 0 && !is_large(count));
    let pace = median(ordinary.map(|(gap, count)| gap as f64 / f64::from(count)));
    let engine_gap = |(gap, count): (u64, u32)| {
        let making = pace.map_or(gap as f64, |pace| pace * f64::from(count));
        match gap as f64 / making {
            // A step of speculation gives many tokens in the time of one.
            factor if !is_large(count) || factor < 1.0 / PACE_TOLERANCE => gap,
            factor if factor > PACE_TOLERANCE => gap.saturating_sub(making as u64),
            _ => gap / u64::from(count),
        }
    };
    Some(events().map(engine_gap).collect()).filter(|gaps| *gaps != request.gaps)
}

/// With no running count, a tool call's tokens that had no event are put after the longest gap.
fn tool_call_counts(request: &Request) -> Option<Vec<u32>> {
    let without_event = request.streamed_tokens()?.checked_sub(request.event_count() as u32)?;
    if without_event + 1 < MIN_HELD_TOKENS || request.finish() != Some(Finish::ToolCall) {
        return None;
    }
    let (longest, _) = request.gaps.iter().enumerate().max_by_key(|&(_, gap)| gap)?;
    let mut counts = vec![1; request.event_count()];
    counts[longest + 1] += without_event;
    Some(counts)
}
