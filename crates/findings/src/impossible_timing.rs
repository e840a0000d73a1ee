//! > For 3 requests, the server's own times were negative or longer than the wait that we saw, as when a timestamp was never
//! > set. They are left out; our own measurements stand.
//!
//! **What it means.** Some times cannot be true. The figures that need them are left out.
//!
//! **What to do.** If the server's times are wrong, use the client's figures. If the recorded times are out of order, look
//! for a timestamp that was never set or is from another clock, and measure again.
//!
//! **Rule.** One of these holds:
//!
//! - The server reported a negative time. Or its queue and prefill times together exceed the measured TTFT, by more than 2%
//!   plus 5 ms.
//! - A request's instants, or a [recorder's](python.md#the-recorder) events, are out of order. This is `invalid`.
//! - A FlexFlow file has a `ttft` from speculative decoding, for which FlexFlow never sets the start.

use serde_json::json;

use crate::words::requests;
use crate::{Case, Code, Finding, Severity};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    in_file(case).or_else(|| events_out_of_order(case)).or_else(|| in_requests(case))
}

fn in_file(case: &Case) -> Option<Finding> {
    let origin = &case.figures.imported.as_ref()?.origin;
    Some(Finding::warning(
        Code::ImpossibleTiming,
        origin.impossible.clone()?,
        json!({"tool": origin.tool}),
    ))
}

fn events_out_of_order(case: &Case) -> Option<Finding> {
    let all = &case.figures.outcome.out_of_order;
    let (index, first) = all.first()?;
    let message = format!(
        "For {}, events were recorded out of order: request {index} had {first}. What cannot be true is left out. Look for a timestamp that was never set, or that is from another clock.",
        requests(all.len() as u64)
    );
    let evidence = json!({"out_of_order": all.len() as u64, "first_request": *index});
    Some(
        Finding::warning(Code::ImpossibleTiming, message, evidence)
            .with_severity(Severity::Invalid),
    )
}

fn in_requests(case: &Case) -> Option<Finding> {
    let out_of_order = case.rows.iter().filter(|row| row.is_out_of_order()).count() as u64;
    let misreported = case.rows.iter().filter(|row| row.has_impossible_server_times).count() as u64;
    let (message, severity) = match (out_of_order, misreported) {
        (0, 0) => return None,
        (0, count) => (
            format!(
                "For {}, the server's own times were negative or longer than the wait that we saw, as when a timestamp was never set. They are left out; our own measurements stand.",
                requests(count)
            ),
            Severity::Warning,
        ),
        (count, _) => (
            format!(
                "For {}, the recorded times are out of order, as when a timestamp was never set or a clock was changed. Those latencies are left out. Measure again.",
                requests(count)
            ),
            Severity::Invalid,
        ),
    };
    let evidence = json!({"out_of_order": out_of_order, "server_figures": misreported});
    Some(Finding::warning(Code::ImpossibleTiming, message, evidence).with_severity(severity))
}
