//! > The server had other clients during the run (it counted 30 requests and we sent 10). They add to the load, and its
//! > own counters are not ours alone. Measure it when it is idle.
//!
//! **What it means.** The server had more load than you sent. tokentime does not use its counters for queue and prefill times.
//!
//! **What to do.** Measure the server when nobody else is using it.
//!
//! **Rule.** The server metrics have no [caveat](deployments.md#checks-on-the-metrics), and one of these holds:
//!
//! - The server counted more requests or output tokens than the run can explain, by more than 2% plus one.
//! - The server had a queue before the run began, and its counters do not show that it served only the run's successful requests.

use serde_json::json;

use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let server = case.figures.server.as_ref().filter(|server| server.other_traffic)?;
    // Behind a balancer, one scrape and the next may be of different replicas.
    if !case.deployment.topology.replicas.is_empty() {
        return None;
    }
    let counted = server.requests.map_or(String::new(), |theirs| {
        format!(" (it counted {theirs} requests and we sent {})", case.figures.requests.total)
    });
    let message = format!(
        "The server had other clients during the run{counted}. They add to the load, and its own counters are not ours alone. Measure it when it is idle."
    );
    let evidence = json!({
        "server_requests": server.requests,
        "our_requests": case.figures.requests.total,
    });
    Some(Finding::warning(Code::OtherTraffic, message, evidence))
}
