//! What the engine's steps show: prefill among the decoding, pauses, and unequal replicas.

use tokentime_record::Knob;

use super::limit::setting;
use super::{Code, Evidence, Finding, duration, percent};
use crate::distribution::ratio;
use crate::scan::Scan;
use crate::{LimitKind, Replica, Steps, Summary};

/// From this share, prefill makes TPOT a third longer.
const MIN_PREFILL_SHARE: f64 = 0.25;
/// A smaller part of TPOT is not felt, whatever its share.
const MIN_PREFILL_MS: f64 = 1.0;
/// Below this budget, smaller chunks cost more in steps than they save in stalls.
const SMALL_BUDGET: u64 = 512;
const MIN_PAUSED_SHARE: f64 = 0.03;
/// One pause may be the machine's, and one stream's pause may be its connection's.
const MIN_SHARED_PAUSES: u64 = 2;
/// A clock with fewer of the requests may be a few streams that the front end delayed.
const MIN_REPLICA_SHARE: f64 = 0.1;
const MIN_REPLICA_REQUESTS: u64 = 4;
const UNEVEN_TPOT_FACTOR: f64 = 1.3;
/// Streams that stalled fall out of phase, and pass for an engine whose steps are no longer.
const MIN_STEP_FACTOR: f64 = 1.15;
const UNEVEN_LOAD_FACTOR: f64 = 2.0;
const UNEXPLAINED_STALLS: &str = "This run does not show why. If they remain with ‹concurrency=1›, other requests are not the cause.";

pub(super) fn prefill_interference(summary: &Summary, _: &Scan) -> Option<Finding> {
    let (steps, parts) = summary.steps.as_ref().zip(summary.tpot_parts_ms)?;
    let tpot = summary.latency_ms.tpot?.mean;
    let share = ratio(parts.prefill, tpot)
        .filter(|&share| share >= MIN_PREFILL_SHARE && parts.prefill >= MIN_PREFILL_MS)?;
    let message = format!(
        "Other requests' prefill is {} of TPOT (inferred from token times): {} would be {} without it, and streams stood still for up to {}. To shorten TPOT, send fewer or shorter prompts, or run prefill on its own servers. {}",
        percent(share),
        duration(tpot),
        duration(tpot - parts.prefill),
        duration(steps.longest_prefill_stall_ms?),
        chunk_advice(summary, steps),
    );
    let evidence = Evidence::PrefillInTpot {
        share,
        prefill_ms: parts.prefill,
        prefill_chunk_tokens: steps.prefill_chunk_tokens,
    };
    Some(Finding::warning(Code::PrefillInterference, message, evidence))
}

/// How to shorten the steps that carry prompts. It never advises chunks where they are seen.
fn chunk_advice(summary: &Summary, steps: &Steps) -> String {
    let budget = setting(summary, Knob::TokenBudget);
    if steps.prefill_first == Some(true) {
        return format!(
            "This engine decodes nothing while it reads prompts. For shorter stalls, let the two share steps{}, and then lower the token budget{budget}.",
            setting(summary, Knob::MixedSteps)
        );
    }
    match steps.prefill_chunk_tokens {
        Some(tokens) if tokens <= SMALL_BUDGET => format!(
            "Prompts already go in chunks of only {tokens} tokens, so a lower token budget{budget} would gain little."
        ),
        Some(tokens) => format!(
            "Prompts already go in chunks of about {tokens} tokens. A lower token budget{budget} shortens each stall, and lengthens TTFT."
        ),
        None => format!(
            "A lower token budget for a step{budget} shortens each stall, and lengthens TTFT."
        ),
    }
}

/// Why streams stood still for `threshold_ms` or more, as far as the record shows.
pub(super) fn cause_of_stalls(summary: &Summary, threshold_ms: f64) -> String {
    let Some(steps) = summary.steps.as_ref().filter(|_| summary.concurrency.peak > Some(1)) else {
        return match summary.concurrency.peak {
            Some(1) => "Look at the network, and at the server's log for that time.".into(),
            _ => UNEXPLAINED_STALLS.into(),
        };
    };
    let preemptions = summary.server.as_ref().and_then(|server| server.preemptions);
    // A stall is a step with its decoding, and a pause is only what was added to that.
    let has_pause = steps.pauses.is_some_and(|pauses| pauses.longest_ms >= threshold_ms / 2.0);
    if summary.limit.is_some_and(|limit| limit.kind == LimitKind::KvCache) {
        "With its KV cache full, the engine sets requests aside and computes them again.".into()
    } else if steps.longest_prefill_stall_ms >= Some(threshold_ms) {
        format!("They waited for other requests' prompts. {}", chunk_advice(summary, steps))
    } else if has_pause && preemptions <= Some(0.0) {
        "The whole engine stood still, with none of our prompts to explain it: look at the server's log for that time.".into()
    } else if steps.interrupted_requests == 0 && preemptions <= Some(0.0) {
        UNEXPLAINED_STALLS.into()
    } else if preemptions == Some(0.0) {
        "The engine went on with other streams and preempted none, so look at the network and at any proxy.".into()
    } else {
        format!(
            "The engine went on with other streams, as when it preempts a request for a full KV cache{}.",
            setting(summary, Knob::KvCache)
        )
    }
}

pub(super) fn server_pauses(summary: &Summary, _: &Scan) -> Option<Finding> {
    let steps = summary.steps.as_ref()?;
    let share = steps.paused_share.filter(|&share| share >= MIN_PAUSED_SHARE)?;
    let pauses = steps.pauses.filter(|pauses| pauses.shared_count >= MIN_SHARED_PAUSES)?;
    let own_error_ms = summary.timing.as_ref().and_then(|timing| timing.itl_error_bound_ms);
    // Another client's prompts, or our own late reads, would look the same.
    if summary.server.as_ref().is_some_and(|server| server.other_traffic)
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
    let evidence = Evidence::Pauses {
        share,
        count: pauses.count,
        median_ms: pauses.median_ms,
        period_s: pauses.period_s,
    };
    Some(Finding::warning(Code::ServerPauses, message, evidence))
}

/// The engines that ran a fair part of the requests, if there are several.
pub(super) fn replicas(summary: &Summary) -> Option<Vec<Replica>> {
    let all = &summary.steps.as_ref()?.replicas;
    let total: u64 = all.iter().map(|replica| replica.requests).sum();
    let least = MIN_REPLICA_REQUESTS
        .max((MIN_REPLICA_SHARE * 2.0 * total as f64 / all.len().max(2) as f64) as u64);
    let fair = Vec::from_iter(all.iter().copied().filter(|replica| replica.requests >= least));
    (fair.len() > 1).then_some(fair)
}

pub(super) fn uneven_replicas(summary: &Summary, _: &Scan) -> Option<Finding> {
    let replicas = replicas(summary)?;
    let by_tpot = |a: &&Replica, b: &&Replica| {
        a.tpot_ms.partial_cmp(&b.tpot_ms).unwrap_or(std::cmp::Ordering::Equal)
    };
    let (fast, slow) = (replicas.iter().min_by(by_tpot)?, replicas.iter().max_by(by_tpot)?);
    let factor = |of: fn(&Replica) -> Option<f64>| ratio(of(slow)?, of(fast)?);
    let has_more_load = factor(|replica| Some(replica.requests as f64)) >= Some(UNEVEN_LOAD_FACTOR);
    let is_uneven = factor(|replica| replica.tpot_ms) >= Some(UNEVEN_TPOT_FACTOR) || has_more_load;
    if !is_uneven || factor(|replica| replica.step_ms) < Some(MIN_STEP_FACTOR) {
        return None;
    }
    let is_slower_alone =
        factor(|replica| replica.alone_step_ms).map(|factor| factor >= UNEVEN_TPOT_FACTOR);
    let remedy = match is_slower_alone {
        Some(true) => {
            "It is slower at the same load, so check that replica's hardware and settings."
        }
        None if !has_more_load => {
            "It got no more than its share, so check that replica's hardware and settings."
        }
        _ => {
            "It carries more of the load, so make the balancer send each request to the least busy replica."
        }
    };
    let message = format!(
        "The token times show {} engines, and they are unequal: TPOT is {} on one, over {} requests, and {} on another, over {}. {remedy}",
        replicas.len(),
        duration(slow.tpot_ms?),
        slow.requests,
        duration(fast.tpot_ms?),
        fast.requests,
    );
    Some(Finding::warning(Code::UnevenReplicas, message, Evidence::Replicas { replicas }))
}
