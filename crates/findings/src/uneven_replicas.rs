//! > The token times show 2 engines, and they are unequal: TPOT is 49 ms on one, over 74 requests, and 23 ms on another, over 77.
//! > It is slower at the same load, so check that replica's hardware and settings.
//!
//! **What it means.** Several engines serve this load, and the means mix a slow one with a fast one.
//!
//! **What to do.** Repair the slow replica or, if it only carries more load, change how the balancer spreads requests.
//!
//! **Rule.** Two engines each ran at least four requests, and a fifth of an even share. One has 1.3 times the other's TPOT, or
//! twice its requests. Its median step is also at least 10% longer.

use serde_json::json;
use tokentime_analysis::ratio;
use tokentime_analysis::thresholds::{CLEARLY_LONGER, NOTABLE};
use tokentime_infer::{Effect, Replica};

use crate::words::duration;
use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let replicas = &case.deployment.topology.replicas;
    let by_tpot = |a: &&Replica, b: &&Replica| {
        a.tpot_ms.partial_cmp(&b.tpot_ms).unwrap_or(std::cmp::Ordering::Equal)
    };
    let (fast, slow) = (replicas.iter().min_by(by_tpot)?, replicas.iter().max_by(by_tpot)?);
    let factor = |of: fn(&Replica) -> Option<f64>| ratio(of(slow)?, of(fast)?);
    let has_more_load = factor(|replica| Some(replica.requests as f64)) >= Some(2.0);
    let is_uneven = factor(|replica| replica.tpot_ms) >= Some(CLEARLY_LONGER) || has_more_load;
    // Streams that stalled fall out of phase, and pass for an engine whose steps are no longer.
    let has_longer_steps = factor(|replica| replica.step_ms) >= Some(1.0 + NOTABLE);
    if !is_uneven
        || !has_longer_steps
        || case.has_false_gaps()
        || case.explains(Effect::Tpot)
        || case.has(Code::CrowdedRank)
    {
        return None;
    }
    let is_slower_alone =
        factor(|replica| replica.alone_step_ms).map(|factor| factor >= CLEARLY_LONGER);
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
    Some(Finding::warning(Code::UnevenReplicas, message, json!({"replicas": replicas})))
}
