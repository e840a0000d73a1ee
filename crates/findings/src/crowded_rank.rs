//! > Requests waited for one engine while the others had room. Engine 0 of the 4 in the metrics had 4.0 running and 6.8
//! > waiting, and the others 0.4 running each. Spread the requests: look for a header or a router's rule that pins them, such
//! > as routing by prefix.
//!
//! **What it means.** Each rank or replica has its own slots and cache. One of them was full, so more slots for all would be
//! the wrong remedy. Engines are numbered from 0, in the order of the metrics URLs and then of their labels.
//!
//! **What to do.** Make the router or the data-parallel balancer send each request to the least busy engine.
//!
//! **Rule.** Requests waited, and the [metrics](deployments.md#server-metrics) give each engine's gauges. Over three or more scrapes with
//! a queue, one engine had at least one request waiting on average. The others had at most a fifth as many waiting, and under
//! 80% as many running.

use serde_json::json;
use tokentime_infer::Crowding;

use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let Crowding { engine, engines, running, waiting, others_running } =
        case.deployment.crowding.filter(|_| case.deployment.limit.is_some())?;
    let message = format!(
        "Requests waited for one engine while the others had room. Engine {engine} of the {engines} in the metrics had {running:.1} running and {waiting:.1} waiting, and the others {others_running:.1} running each. Spread the requests: look for a header or a router's rule that pins them, such as routing by prefix."
    );
    let evidence = json!({
        "engine": engine,
        "engines": engines,
        "mean_running": running,
        "mean_waiting": waiting,
        "others_mean_running": others_running,
    });
    Some(Finding::warning(Code::CrowdedRank, message, evidence))
}
