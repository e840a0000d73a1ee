//! > The server's speed changed during the run: median TPOT went from 31 ms to 20 ms, so no one figure describes it.
//! > It may still have been warming up: try a longer --warmup.
//!
//! **What it means.** The start and the end of the run had different latencies, so a mean describes neither.
//!
//! **What to do.** If the server got faster, use a longer `--warmup`. If it got slower, look for throttling or other load,
//! and run for longer.
//!
//! **Rule.** The run has no trace, no sessions and no `overload` finding. Its [steady window](metrics.md#the-steady-state)
//! holds at least 24 requests, and lasts five times the median end-to-end latency, or 20 times in an open loop. The window's
//! first and last fifth differ in one of these ways:
//!
//! - Median TPOT differs by 10% or more, and so do the usual gaps at the same load. For that, each request of the slower part
//!   is compared with those of the faster part whose batch and context were at least 95% as large. At least half have such a
//!   match, and four in five of those are 5% slower. Gaps under 2 ms are not compared.
//! - Median TTFT is over 30% longer, after allowing for longer contexts in proportion. It also exceeds the faster part's
//!   longest by a standard deviation plus 10 ms.

use serde_json::json;
use tokentime_infer::{Drift, LimitKind};

use crate::words::duration;
use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let has_cause = case.warns(&[Code::Overload, Code::UnevenReplicas, Code::WarmCache])
        || case.waits_for(&[LimitKind::KvCache]);
    let Drift { latency, early_ms, late_ms } =
        case.deployment.trend.drift.filter(|_| !has_cause)?;
    let remedy = if late_ms < early_ms {
        "It may still have been warming up: try a longer ‹warmup›."
    } else {
        "Look for throttling or other load, and run for longer."
    };
    let message = format!(
        "The server's speed changed during the run: median {latency} went from {} to {}, so no one figure describes it. {remedy}",
        duration(early_ms),
        duration(late_ms)
    );
    let evidence =
        json!({"metric": latency.to_lowercase(), "early_ms": early_ms, "late_ms": late_ms});
    Some(Finding::warning(Code::NotSteady, message, evidence))
}
