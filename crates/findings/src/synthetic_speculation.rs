//! > The server gives 2.35 tokens a step by speculating, but the prompts are synthetic, and a model answers those unlike real
//! > ones. Acceptance on your traffic will differ: use your own prompts or --dataset builtin, with --no-ignore-eos.
//!
//! **What it means.** How many drafted tokens are accepted depends on the text, and this text is not like real traffic. With
//! `ignore_eos`, a model often continues in loops that are easy to guess.
//!
//! **What to do.** Use your own prompts or `--dataset builtin`, with `--no-ignore-eos`.
//!
//! **Rule.** Both of these hold:
//!
//! - The server [speculates](speculative-decoding.md#a-runs-figures).
//! - The prompts are synthetic, or `ignore_eos` was sent and not refused.

use serde_json::json;
use tokentime_record::Load;

use crate::{Case, Code, Finding, Suggestion};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let figures = case.deployment.speculation.as_ref()?;
    let workload = &case.figures.run.workload;
    // We know how the prompts were made only if we made them.
    if case.figures.imported.is_some() || workload.load == Load::Unknown {
        return None;
    }
    let synthetic = workload.prompts.dataset.is_none();
    let forces_length = workload.ignore_eos && !case.figures.outcome.dropped("ignore_eos");
    let cause = match (synthetic, forces_length) {
        (true, _) => "the prompts are synthetic, and a model answers those unlike real ones",
        (false, true) => {
            "ignore_eos makes the model go on past its answer, often in loops that are easy to guess"
        }
        (false, false) => return None,
    };
    let message = format!(
        "The server gives {:.2} tokens a step by speculating, but {cause}. Acceptance on your traffic will differ: use your own prompts or ‹dataset=builtin›, with ‹no_ignore_eos›.",
        figures.tokens_per_step
    );
    let evidence = json!({"synthetic": synthetic, "ignore_eos": forces_length});
    let suggestion = Suggestion::NaturalReplies {
        use_builtin_prompts: synthetic,
        allow_eos: workload.ignore_eos,
    };
    Some(
        Finding::warning(Code::SyntheticSpeculation, message, evidence)
            .with_suggestion(Some(suggestion)),
    )
}
