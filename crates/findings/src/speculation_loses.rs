//! > Speculation decodes at 0.61× the plain speed: a step gives 1.91 tokens but costs as much as 3.14 plain ones. Even
//! > accepting every draft would not pay for that: use a cheaper draft, or none.
//!
//! **What it means.** The drafts cost about as much time as they save, or more.
//!
//! **What to do.** Read the [break-even point](speculative-decoding.md). Use a better or cheaper draft, less load, or no
//! speculation. If almost no draft is accepted, check that the draft model matches the target and has the same tokenizer.
//!
//! **Rule.** One of these holds:
//!
//! - In a comparison where one side speculates, that side decodes faster by less than `--threshold`, or is slower.
//! - In a single run, a step gives under 1.02 tokens on average.

use serde_json::json;

use crate::{Case, Code, Finding};

/// No draft is cheap enough to pay at fewer tokens a step than this.
const MIN_USEFUL_TOKENS_PER_STEP: f64 = 1.02;

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let tokens_per_step = case
        .deployment
        .speculation
        .as_ref()
        .map(|figures| figures.tokens_per_step)
        .filter(|&tokens| tokens < MIN_USEFUL_TOKENS_PER_STEP)?;
    let message = format!(
        "Speculation gives {tokens_per_step:.2} tokens a step: hardly a draft is accepted, so drafting only adds to each step's cost. Check that the draft model matches the target, with the same tokenizer."
    );
    Some(Finding::warning(
        Code::SpeculationLoses,
        message,
        json!({"tokens_per_step": tokens_per_step}),
    ))
}

/// `cost` is that of a step with a draft, in plain steps.
pub fn in_comparison(
    tokens_per_step: f64,
    cost: f64,
    break_even_acceptance: Option<f64>,
    threshold: f64,
) -> Option<Finding> {
    let speed_up = tokens_per_step / cost;
    let remedy = match break_even_acceptance {
        Some(needed) if needed >= 1.0 => {
            "Even accepting every draft would not pay for that: use a cheaper draft, or none."
                .into()
        }
        Some(needed) => format!(
            "It breaks even at {:.0}% acceptance: use a better or cheaper draft, or less load.",
            needed * 100.0
        ),
        None => "Use a better or cheaper draft, or less load.".to_owned(),
    };
    let message = format!(
        "Speculation decodes at {:.2}× the plain speed: a step gives {:.2} tokens but costs as much as {:.2} plain ones. {remedy}",
        speed_up, tokens_per_step, cost
    );
    let evidence = json!({
        "speed_up": speed_up,
        "tokens_per_step": tokens_per_step,
        "break_even_tokens_per_step": cost,
    });
    (speed_up < 1.0 + threshold)
        .then(|| Finding::warning(Code::SpeculationLoses, message, evidence))
}
