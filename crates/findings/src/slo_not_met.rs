//! > Even at concurrency 1, the SLOs were missed, or the queue grew. Loosen them, or shorten the prompts.
//!
//! **What it means.** The server cannot meet the SLOs even at the lowest load of the sweep.
//!
//! **What to do.** Loosen the SLOs, or shorten the prompts. If a figure was not measured, turn streaming on.
//!
//! **Rule.** One of these holds:
//!
//! - A sweep is complete, and no load [passed](sweeps.md#passing) below the lowest one that failed.
//! - A search stopped because the figure that an SLO limits was not measured, or because the server went down in each try of one load.

use serde_json::Value;

use crate::{Code, Finding};

pub enum Reason<'a> {
    /// The lowest load failed. This is its axis and its value.
    LowestFailed(&'a str, f64),
    ServerDown,
    NotMeasured,
}

pub fn in_sweep(reason: Reason, evidence: Value) -> Finding {
    let message = match reason {
        Reason::LowestFailed(axis, load) => format!(
            "Even at {axis} {load}, the SLOs were missed, or the queue grew. Loosen them, or shorten the prompts."
        ),
        Reason::ServerDown => "The search stopped because the server went down in each try of one load, so no maximum was found. Look in its log: the load itself may bring it down.".into(),
        Reason::NotMeasured => "The search stopped because what the SLOs limit was not measured. TTFT and TPOT need a streamed reply.".into(),
    };
    Finding::warning(Code::SloNotMet, message, evidence)
}
