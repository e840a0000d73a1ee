//! > The server sends 8 tokens in each event, as with a stream interval (in vLLM and SGLang, --stream-interval). ITL is the time
//! > between events, and TPOT the time per token.
//!
//! **What it means.** ITL is several times TPOT, because the server groups tokens on purpose. This is `info`. Speculation that
//! accepts every draft looks the same, if the server does not report its drafts.
//!
//! **What to do.** Compare TPOT, not ITL, with a server that sends each token.
//!
//! **Rule.**
//!
//! - In four of five replies, the number of events is what one fixed number of tokens per event gives, and no speculation was reported.
//! - With no running count of tokens, several numbers may fit. `evidence.tokens_per_event` gives the least and the most.

use serde_json::json;

use crate::{Case, Code, Finding, Severity};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let (least, most) = case.deployment.events.interval.clone()?.into_inner();
    let size = if least == most { least.to_string() } else { format!("{least} to {most}") };
    let message = format!(
        "The server sends {size} tokens in each event, as with a stream interval (in vLLM and SGLang, --stream-interval). ITL is the time between events, and TPOT the time per token."
    );
    let evidence = json!({"tokens_per_event": [least, most]});
    Some(Finding::warning(Code::StreamInterval, message, evidence).with_severity(Severity::Info))
}
