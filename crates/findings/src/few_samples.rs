//! > With 32 requests, p99 is hardly more than the maximum; p99 needs 100 or more.
//!
//! **What it means.** A high percentile of a few values is just the worst one or two of them.
//!
//! **What to do.** If you need p99, send more requests. Otherwise quote the mean or the median.
//!
//! **Rule.**
//!
//! - From 1 to 99 requests succeeded. This is `info`. With fewer than 10, the message names p90 too.
//! - A search stopped because no request ended within a point. This is a warning: give it a longer `--duration`.
//! - A sweep's point above the best load was [too short to judge](sweeps.md#passing). This is a warning too.

use serde_json::json;

use crate::words::requests;
use crate::{Case, Code, Finding, Severity};

/// Below this many values, the 99th percentile lies between the two largest.
const MIN_FOR_P99: u64 = 100;
const MIN_FOR_P90: u64 = 10;

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let count =
        case.figures.requests.successes().filter(|count| (1..MIN_FOR_P99).contains(count))?;
    if case.figures.latency_stats.e2e.is_none() && case.figures.latency_stats.ttft.is_none() {
        return None;
    }
    let weak = if count < MIN_FOR_P90 { "p90 and p99 are" } else { "p99 is" };
    let message = format!(
        "With {}, {weak} hardly more than the maximum; p99 needs {MIN_FOR_P99} or more.",
        requests(count)
    );
    Some(
        Finding::warning(Code::FewSamples, message, json!({"requests": count}))
            .with_severity(Severity::Info),
    )
}

/// For a sweep whose point at `label` was too short or, without one, a search in which no request ended.
pub fn in_sweep(label: Option<&str>, evidence: serde_json::Value) -> Finding {
    let message = match label {
        Some(label) => format!(
            "The point at {label} was too short to judge: it had no steady state, or too few finished requests. The limit may be higher than shown. Measure again with no ‹duration› or ‹requests›, or with a larger one."
        ),
        None => "The search stopped because no request ended within a point. Give it a longer ‹duration›, or none.".into(),
    };
    Finding::warning(Code::FewSamples, message, evidence)
}
