//! What can be told from another tool's file where it has no times of sending.

use serde_json::json;
use tokentime_record::Load;

use super::{Code, Finding, rate};
use crate::Summary;
use crate::scan::Scan;

/// Random arrivals stretch a run by chance, but seldom by this much.
const STRETCH: f64 = 1.3;

pub(super) fn impossible_time(summary: &Summary, _: &Scan) -> Option<Finding> {
    let origin = &summary.imported.as_ref()?.origin;
    Some(Finding::warning(
        Code::ImpossibleTiming,
        origin.impossible.clone()?,
        json!({"tool": origin.tool}),
    ))
}

/// The run lasted far longer than its schedule and its slowest request explain.
pub(super) fn outlasted_its_schedule(summary: &Summary, _: &Scan) -> Option<Finding> {
    let origin = &summary.imported.as_ref().filter(|file| !file.origin.has_due)?.origin;
    let Load::Open { rate: asked, cap, .. } = origin.load? else { return None };
    let (known, seconds) = (&summary.known_ms, summary.duration_s?);
    let by_parts =
        || Some(known.ttft?.p50? + known.tpot?.p50? * summary.tokens.output_per_request?);
    let usual_s = known.e2e.and_then(|e2e| e2e.p50).or_else(by_parts)? / 1e3;
    let (requests, served) = (summary.requests.total as f64, summary.throughput.requests_per_s?);
    let planned = requests / asked;
    let is_late = seconds > planned * (STRETCH + 3.0 / requests.sqrt()) + 3.0 * usual_s;
    let (code, cause) = match cap {
        Some(cap) => (
            Code::RateNotMet,
            format!(
                "Requests waited in the client for one of {cap} places, and its latencies leave that wait out."
            ),
        ),
        None => (
            Code::Overload,
            "The server did not keep up, so the latencies depend on how long the run was.".into(),
        ),
    };
    let message = format!(
        "{asked} requests/s were asked for and {} were served: a schedule of {planned:.0} s took {seconds:.0} s (inferred from the totals). {cause} Lower the rate.",
        rate(served)
    );
    is_late.then(|| {
        Finding::warning(code, message, json!({"asked_per_s": asked, "served_per_s": served}))
    })
}
