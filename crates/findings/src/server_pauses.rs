//! > All streams stopped together for about 250 ms every 2.0 s, with none of our prompts to explain it. That is 12% of the
//! > engine's time. Look for what runs on the server at that period, such as garbage collection, logging or a health check.
//!
//! **What it means.** The whole engine stood still, again and again. Each pause is too short for [`stalls`](#stalls), or they
//! are its cause.
//!
//! **What to do.** Find what the server did at those times. The HTML report marks them.
//!
//! **Rule.** [Pauses](causes.md#the-method) take at least 3% of the engine's time, and two or more of them stopped several
//! streams. There is no finding if the server had other clients, or if the client's own timing could explain them.

use serde_json::json;

use crate::words::{duration, percent};
use crate::{Case, Code, Finding};

/// Less of the engine's time than this is lost on any busy machine.
const MIN_PAUSED_SHARE: f64 = 0.03;

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let steps = case.deployment.steps.as_ref()?;
    let share = steps.paused_share.filter(|&share| share >= MIN_PAUSED_SHARE)?;
    // One pause may be the machine's, and one stream's pause may be its connection's.
    let pauses = steps.pauses.filter(|pauses| pauses.shared_count > 1)?;
    let own_error_ms = case.figures.timing.as_ref().and_then(|timing| timing.itl_error_bound_ms);
    // Another client's prompts, or our own late reads, would look the same.
    if case.figures.server.as_ref().is_some_and(|server| server.other_traffic)
        || case.has_false_gaps()
        || own_error_ms > Some(pauses.median_ms / 2.0)
    {
        return None;
    }
    let (when, remedy) = match pauses.period_s {
        Some(period) => (
            format!("every {}", duration(period * 1e3)),
            "Look for what runs on the server at that period, such as garbage collection, logging or a health check.",
        ),
        None => (
            format!("{} times, at no fixed period", pauses.count),
            "The record cannot tell garbage collection from a throttled machine or another client's prompts: look at the server's log for those times.",
        ),
    };
    let message = format!(
        "All streams stopped together for about {} {when}, with none of our prompts to explain it. That is {} of the engine's time. {remedy}",
        duration(pauses.median_ms),
        percent(share),
    );
    let evidence = json!({
        "share": share,
        "count": pauses.count,
        "median_ms": pauses.median_ms,
        "period_s": pauses.period_s,
    });
    Some(Finding::warning(Code::ServerPauses, message, evidence))
}
