//! > The server's KV cache was full, and its count of preemptions rose by 5. Each pauses a stream and repeats its work.
//! > Lower the load or the lengths, or give the server a larger KV cache (its --gpu-memory-utilization).
//!
//! **What it means.** The server ran out of KV cache and paused running requests. That lengthens their gaps and lowers
//! the throughput.
//!
//! **What to do.** Lower the load, use shorter prompts or replies, or give the server a larger KV cache.
//!
//! **Rule.**
//!
//! - The preemption counter in the [server metrics](deployments.md#server-metrics) rose during the run.
//! - It is only `info` with fewer than one preemption per 100 requests, or if another warning already names the cache.

use serde_json::json;
use tokentime_analysis::Caveat;
use tokentime_analysis::thresholds::RARE;
use tokentime_infer::LimitKind;
use tokentime_record::Knob;

use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let server = case.figures.server.as_ref()?;
    let count = server.preemptions.filter(|&count| count > 0.0)?;
    let at_least = if server.caveat.is_some_and(Caveat::loses_counts) { "at least " } else { "" };
    let message = format!(
        "The server's KV cache was full, and its count of preemptions rose by {at_least}{count}. Each pauses a stream and repeats its work. Lower the load or the lengths, or give the server a larger KV cache{}.",
        case.setting(Knob::KvCache)
    );
    let evidence = json!({
        "preemptions": count,
        "peak_kv_cache_usage": server.peak_kv_cache_usage,
    });
    let matters = count >= RARE * case.figures.requests.total as f64
        && !case.waits_for(&[LimitKind::KvCache]);
    Some(Finding::warning(Code::Preemption, message, evidence).info_unless(matters))
}
