//! > The 8 users started together and their replies are equally long, so they stay in step: 140 ms of the 180 ms TTFT is a wait
//! > for each other's prompts. That is the load's own doing. Mixed --output-tokens spread them out, as real users are.
//!
//! **What it means.** The users of a closed loop start at the same moment, so their prompts queue for prefill. With equal lengths
//! they also end together, and it happens in every round. Real users seldom do that.
//!
//! **What to do.** Use mixed lengths. If only the first wave is slow, run for longer or use `--ramp`.
//!
//! **Rule.** The load is a closed loop of at least two rounds, and requests waited for nothing but prefill. One of these holds:
//!
//! - The replies are equally long, and 80% of the later requests were sent together with half of the users. Others' prefill is
//!   at least a quarter of TTFT, and 10 ms. It is a warning if a later request missed an SLO, and otherwise `info`.
//! - The first wave has twice the TTFT of the rest, and lifts the mean by 30% and 10 ms. That is `info`. It is a warning,
//!   whatever the mean, if only the first wave missed an SLO.

use serde_json::json;
use tokentime_infer::{LimitKind, Opening};
use tokentime_record::Lengths;

use crate::words::duration;
use crate::{Case, Code, Finding, Suggestion, TextKind};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let has_other_limit = case.deployment.limit.is_some_and(|own| own.kind != LimitKind::Prefill);
    match case.deployment.opening.filter(|_| !has_other_limit && !case.has(Code::ColdStart))? {
        Opening::InStep { users, reply_tokens } => in_step(case, users, reply_tokens),
        Opening::FirstWave { users, first_ms, later_ms, only_it_misses } => {
            let misses = if only_it_misses { " Only they missed an SLO." } else { "" };
            let message = format!(
                "The first {users} requests were sent at once and waited for each other's prompts: their mean TTFT is {}, and that of the rest {}.{misses} That is the load's own doing. A longer run, or a ‹ramp›, gives it less weight.",
                duration(first_ms),
                duration(later_ms),
            );
            let evidence =
                json!({"users": users, "first_ttft_ms": first_ms, "later_ttft_ms": later_ms});
            Some(
                Finding::warning(Code::OpeningBurst, message, evidence).info_unless(only_it_misses),
            )
        }
    }
}

fn in_step(case: &Case, users: usize, length: u32) -> Option<Finding> {
    let parts = case.deployment.ttft_parts_ms?;
    let message = format!(
        "The {users} users started together and their replies are equally long, so they stay in step: {} of the {} TTFT is a wait for each other's prompts. That is the load's own doing. Mixed ‹output_tokens› spread them out, as real users are.",
        duration(parts.others_prefill),
        duration(parts.total()),
    );
    let evidence = json!({"users": users, "others_prefill_ms": parts.others_prefill});
    let mixed = Suggestion::MixedLengths {
        of: TextKind::Replies,
        least: length - length / 2,
        most: length.saturating_add(length / 2),
    };
    let is_asked = case.figures.run.workload.prompts.output_tokens == Some(Lengths::Fixed(length));
    let finding = Finding::warning(Code::OpeningBurst, message, evidence)
        .with_suggestion(is_asked.then_some(mixed));
    Some(finding.info_unless(case.rows[users..].iter().any(|row| row.meets_slos == Some(false))))
}
