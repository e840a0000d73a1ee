//! Makes prompts ahead of their due time, off the measuring threads, a bounded number at once.

use tokentime_net::Clock;
use tokentime_record::{Load, TextHash};
use tokentime_workload::{Prompt, TokenizerError};

use super::shared::{Prepared, Shared};
use super::{Phase, Plan};

const SPARE_PROMPTS: usize = 32;

/// How many prompts the start needs, and how many to keep ready after it.
pub(super) fn lead(load: Load) -> (usize, usize) {
    let at_once = match load {
        Load::Open { rate, .. } => (rate / 4.0).clamp(1.0, 4096.0) as usize,
        // Requests that start together end together, and then all need a prompt at once.
        closed => closed.places().unwrap_or(1) as usize,
    };
    (at_once, at_once + SPARE_PROMPTS)
}

pub(super) fn feed(
    phase: Phase,
    plan: &Plan,
    shared: &Shared,
    clock: Clock,
) -> Result<(), TokenizerError> {
    let most = phase.bound.requests.map_or(usize::MAX, |most| most as usize);
    let opening = lead(plan.load).0.min(most);
    for (prompt, made) in phase.prompts.take(most).zip(1..) {
        if !shared.supply(prepare(prompt.inspect_err(|_| shared.end())?, plan)) {
            break;
        }
        if made == opening {
            shared.ready(clock.now());
        }
    }
    Ok(())
}

fn prepare(prompt: Prompt, plan: &Plan) -> Prepared {
    Prepared {
        body_end: tokentime_wire::prompt_fields(
            plan.api,
            &prompt.text,
            prompt.messages.as_ref(),
            prompt.token_ids.as_deref(),
        ),
        hash: TextHash::of(&prompt.text),
        text: plan.save_text.then_some(prompt.text),
        input_tokens: prompt.input_tokens,
        output_tokens: prompt.output_tokens,
    }
}
