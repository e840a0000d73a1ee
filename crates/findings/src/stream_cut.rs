//! > 12 requests were cut off 3.0 s after they were sent. Something on the way has a timeout: raise it in the gateway,
//! > the load balancer or the server. The latencies leave them out, so they flatter the server.
//!
//! **What it means.** The failed requests all ended after the same time, so a timer ended them, and not a fault of the engine.
//!
//! **What to do.** Raise that timeout, or ask for shorter replies.
//!
//! **Rule.** Three or more requests, and 80% of those that were cut off, ended after the same time, to within 50 ms or 1%.
//!
//! - A request was cut off if its stream ended early or with an error, or if its status is 408, 502, 504 or 524.
//! - The time is at least 500 ms. It runs from the sending or, for an idle timeout, from the latest token.
//! - Under 1% of the successful requests lasted longer.
//! - If all of them had the same number of tokens, the time must be a multiple of 500 ms.

use serde_json::json;

use crate::words::{duration, requests};
use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let cut = case.deployment.stream_cut?;
    let (since, remedy) = match cut.is_idle {
        true => ("their latest token", "an idle timeout: raise it (in nginx, proxy_read_timeout)"),
        false => (
            "they were sent",
            "a timeout: raise it in the gateway, the load balancer or the server",
        ),
    };
    let message = format!(
        "{} were cut off {} after {since}. Something on the way has {remedy}. The latencies leave them out, so they flatter the server.",
        requests(cut.requests),
        duration(cut.after_ms),
    );
    let evidence = json!({"requests": cut.requests, "after_ms": cut.after_ms, "idle": cut.is_idle});
    Some(Finding::warning(Code::StreamCut, message, evidence))
}
