//! > 9 of 84 answers (11%) were wrong under load, against 0 of 16 on the idle server. Asked again alone, 9 of them came
//! > right, and then went wrong 0 times in 96. It was seen from 16 requests in flight, and not alone; a sweep over
//! > --concurrency shows where it starts. Turn off quantization, speculation and prefix caching in turn, and bypass any proxy.
//!
//! **What it means.** The server can answer these questions, and under this load it does not. The run misses its SLOs, and is
//! never the better one of two. The report shows some of the wrong replies.
//!
//! **What to do.** Find the setting that breaks the answers. Until then, keep the load below where it starts.
//!
//! **Rule.** It needs [`--check-answers`](answers.md#questions). One of these holds, by Fisher's exact test:
//!
//! - Questions that were wrong under load come right alone, and stay right when they are repeated, at a chance under 1%.
//!   One that is wrong alone too is the model's own limit, and does not count.
//! - More answers are wrong under load than the idle server got wrong before it, at a chance under 0.1%.
//! - In a comparison or a sweep, more are wrong than in the other run or at the lightest load, at a chance under 0.1%.
//!   If both had the same questions, as in `ab`, under 1% is enough.

use serde_json::json;
use tokentime_analysis::Answers;

use crate::broken_answers::{CHANCE, SMALL_CHANCE, SUSPECTS, count, onset};
use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let answers = case.figures.answers.as_ref()?;
    let recheck = answers
        .recheck
        .as_ref()
        .filter(|own| own.only_under_load.chance_beside(own.repeats) <= CHANCE);
    let is_over_floor =
        answers.idle.is_some_and(|idle| answers.comparable.chance_beside(idle) <= SMALL_CHANCE);
    if recheck.is_none() && !is_over_floor {
        return None;
    }
    let floor = answers
        .idle
        .map(|idle| format!(", against {} of {} on the idle server", idle.bad, idle.of));
    let again = recheck.map(|own| {
        format!(
            " Asked again alone, {} of them came right, and then went wrong {} times in {}.",
            own.only_under_load.bad, own.repeats.bad, own.repeats.of
        )
    });
    let message = format!(
        "{} were wrong under load{}.{}{} {SUSPECTS}",
        count(answers.wrong(), "answers"),
        floor.unwrap_or_default(),
        again.unwrap_or_default(),
        onset(answers.starts.wrong, true),
    );
    let evidence = json!({
        "wrong": answers.wrong, "checked": answers.checked, "idle": answers.idle, "recheck": answers.recheck,
        "from_in_flight": answers.starts.wrong.map(|start| start.in_flight),
    });
    Some(Finding::warning(Code::WrongAnswers, message, evidence))
}

/// Of `own` beside `other`, which is `other_name` in the message.
pub(crate) fn beside(own: &Case, other: &Case, other_name: &str) -> Option<Finding> {
    let [questions, others] = [own, other].map(|side| &side.figures.run.workload);
    let is_alike = questions.questions == others.questions
        && questions.prompts.input_tokens == others.prompts.input_tokens;
    // The same questions are as hard on both sides, which leaves less to chance than the test allows for.
    let are_same =
        own.figures.run.seed == other.figures.run.seed && questions.prompts == others.prompts;
    let chance = if are_same { CHANCE } else { SMALL_CHANCE };
    let all = |answers: &Answers| answers.wrong() + answers.idle.unwrap_or_default();
    let (answers, usual) = (own.figures.answers.as_ref()?, all(other.figures.answers.as_ref()?));
    let wrong = Some(all(answers)).filter(|own| is_alike && own.chance_beside(usual) <= chance)?;
    let alone = answers.idle.filter(|idle| idle.chance_beside(usual) <= CHANCE);
    let remedy = match alone {
        Some(idle) => format!(
            "Even idle it got {} of {} wrong, so check its weights, chat template, RoPE settings and context length.",
            idle.bad, idle.of
        ),
        None => SUSPECTS.into(),
    };
    let message = format!(
        "{} were wrong, against {} of {} {other_name}. {remedy}",
        count(wrong, "answers"),
        usual.bad,
        usual.of
    );
    Some(Finding::warning(Code::WrongAnswers, message, json!({"wrong": wrong, "usual": usual})))
}
