//! Whether the shards of a merged run made the load that they were meant to.

use serde_json::json;

use super::{Code, Finding, Severity, time};
use crate::Summary;
use crate::scan::Scan;

/// Starts may differ by this share of the run, or by this long.
const SPREAD_SHARE: f64 = 0.05;
const SPREAD_MS: f64 = 100.0;

pub(super) fn missing(summary: &Summary, _: &Scan) -> Option<Finding> {
    let merged = summary.run.merged.as_ref()?;
    let message = format!(
        "{} The totals and rates lack those requests, and the server may have had a lighter load than was asked for. Merge again with every shard, or run them all again.",
        merged.shortfall()?
    );
    let evidence =
        json!({"count": merged.count, "missing": merged.missing, "partial": merged.partial});
    Some(Finding::warning(Code::MissingShard, message, evidence).graded(Severity::Invalid))
}

pub(super) fn apart(summary: &Summary, _: &Scan) -> Option<Finding> {
    let spread = summary.run.merged.as_ref()?.start_spread_ms;
    let message = format!(
        "The shards started {} apart, or their clocks differ by that, so for part of the run the server had less than the whole load. Give them one --start-at that leaves time for the warm-up.",
        time(spread)
    );
    (spread > SPREAD_MS.max(SPREAD_SHARE * summary.duration_s? * 1e3))
        .then(|| Finding::warning(Code::ShardsApart, message, json!({"start_spread_ms": spread})))
}
