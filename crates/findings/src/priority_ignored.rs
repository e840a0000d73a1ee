//! > The server ignores priority: in 41 cases a request of chat came while one of batch was waiting, and it went ahead
//! > in 0. Turn on scheduling by priority (its --scheduling-policy priority).
//!
//! **What it means.** The [classes](workloads.md#classes) send different values of `priority`, and the server took their
//! requests in the order of arrival.
//!
//! **What to do.** Start the server with scheduling by priority, and check that no gateway drops the field. In vLLM the
//! lower value is the more urgent. In SGLang and TensorRT-LLM it is the higher.
//!
//! **Rule.** Eight or more requests of the most urgent class came while one of the least urgent was still waiting. Under half of
//! them got their first token before it did.

use serde_json::json;
use tokentime_infer::Priority;
use tokentime_record::Knob;

use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let priority @ Priority { urgent, other, contests, went_ahead, .. } =
        case.deployment.priority.as_ref().filter(|own| !own.honoured)?;
    let message = format!(
        "The server ignores priority: in {contests} cases a request of {urgent} came while one of {other} was waiting, and it went ahead in {went_ahead}. Turn on scheduling by priority{}.",
        case.setting(Knob::Priority)
    );
    Some(Finding::warning(Code::PriorityIgnored, message, json!(priority)))
}
