//! > In 4 requests, a gap of up to 1.5 s ended with one event that carried the tokens of all that time. The engine did not
//! > pause: the server held them back, as a tool-call parser does until a call is whole. ITL shows that gap, and TPOT is not affected.
//!
//! **What it means.** The engine kept its pace, but the server sent many tokens in one event. This is `info`.
//!
//! **What to do.** Nothing, unless your application needs a tool call's arguments as they are made.
//!
//! **Rule.** All of these hold:
//!
//! - An event has at least 8 tokens, and at least four times as many as the reply's median event. If the server gives no running
//!   count, and the reply ends with a tool call, the tokens that had no event of their own are taken to follow the longest gap.
//! - The gap before it is at least 500 ms, and within a factor of two of the time that those tokens take at the reply's usual pace.

use serde_json::json;
use tokentime_analysis::Row;
use tokentime_analysis::thresholds::STALL_MS;
use tokentime_record::Nanos;

use crate::words::{duration, requests};
use crate::{Case, Code, Finding, Severity};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let held = case
        .rows
        .iter()
        // A reply that is shorter than a stream interval also comes in two events.
        .filter(|row| row.events > 2 || case.deployment.events.interval.is_none())
        .filter(|row| row.gap_stats.has_withheld_tokens && !row.gap_stats.stalls(STALL_MS));
    let gaps: Vec<f64> =
        held.filter_map(Row::longest_gap).map(Nanos::millis).filter(|&ms| ms >= STALL_MS).collect();
    let longest_gap_ms = gaps.iter().copied().reduce(f64::max)?;
    let count = gaps.len() as u64;
    let message = format!(
        "In {}, a gap of up to {} ended with one event that carried the tokens of all that time. The engine did not pause: the server held them back, as a tool-call parser does until a call is whole. ITL shows that gap, and TPOT is not affected.",
        requests(count),
        duration(longest_gap_ms),
    );
    let evidence = json!({"requests": count, "longest_gap_ms": longest_gap_ms});
    Some(Finding::warning(Code::HeldTokens, message, evidence).with_severity(Severity::Info))
}
