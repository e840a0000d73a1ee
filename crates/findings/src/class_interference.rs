//! > Class batch delays class chat (inferred). Requests of chat waited 1.2 s for a slot, 95% of their TTFT, and batch held
//! > 88% of the slots. Give chat a higher `priority` in its body, or cap the concurrency of batch below the server's limit.
//!
//! **What it means.** One [class](workloads.md#classes) took most of something that they all share, and another paid for it.
//!
//! **What to do.** Follow the message, or give the classes separate replicas.
//!
//! **Rule.** One class took at least half of the slots, of the KV cache or of the prompt tokens, and over twice as much as another.
//! For that other class, waiting for it was at least a quarter of TTFT, or prefill was at least a quarter of TPOT.

use serde_json::json;
use tokentime_infer::{Interference, Resource};
use tokentime_record::Knob;

use crate::words::{duration, percent};
use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let found @ Interference { delayed, cause, resource, .. } =
        case.deployment.interference.as_ref()?;
    let (delay, share, taken) =
        (duration(found.delay_ms), percent(found.delay_share), percent(found.cause_share));
    let waited =
        |what| format!("Requests of {delayed} waited {delay} for {what}, {share} of their TTFT");
    let account = match resource {
        Resource::Slots => format!("{}, and {cause} held {taken} of the slots", waited("a slot")),
        Resource::KvCache => {
            format!("{}, and {cause} held {taken} of it", waited("room in the KV cache"))
        }
        Resource::Prefill => {
            format!("{}, and {cause} sent {taken} of the prompt tokens", waited("other prompts"))
        }
        Resource::Steps => format!(
            "Prefill adds {delay} to each token, {share} of TPOT, and {cause} sent {taken} of the prompt tokens"
        ),
    };
    let cap = format!("cap the concurrency of {cause} below the server's limit");
    let remedy = match &case.deployment.priority {
        _ if *resource == Resource::Steps => format!(
            "Send less of {cause}, or give it a replica of its own; a lower token budget{} spreads the delay out",
            case.setting(Knob::TokenBudget)
        ),
        Some(own) if own.honoured && own.urgent == *delayed => format!(
            "Priority puts {delayed} first in the queue, but it still waits for those that run: {cap}"
        ),
        Some(own) if own.honoured => {
            format!("That follows from their priorities. To change it, {cap}")
        }
        Some(_) => format!("Have the server honour priority, or {cap}"),
        None => format!("Give {delayed} a more urgent `priority` in its body, or {cap}"),
    };
    let message = format!("Class {cause} delays class {delayed} (inferred). {account}. {remedy}.");
    let evidence = json!({"delayed": delayed, "cause": cause, "resource": resource, "cause_share": found.cause_share, "delay_ms": found.delay_ms, "delay_share": found.delay_share});
    Some(Finding::warning(Code::ClassInterference, message, evidence))
}
