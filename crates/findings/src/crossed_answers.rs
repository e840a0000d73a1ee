//! > 3 replies held the code word of another request, so one user can get another's text. It was seen from 16 requests in
//! > flight; a sweep over --concurrency shows where it starts. Bypass any proxy, and then turn off prefix caching.
//!
//! **What it means.** Text crossed from one request to another. That is a leak, and not only a wrong answer. The run misses
//! its SLOs, and is never the better one of two.
//!
//! **What to do.** Do not serve users with it. A proxy that mixes up its streams and a cache that matches the wrong blocks
//! are the usual causes.
//!
//! **Rule.** It needs [`--check-answers`](answers.md#questions). Any reply of the run holds a code word that only another
//! request's prompt had. Each word has eight digits, so no model guesses one.

use serde_json::json;

use crate::broken_answers::onset;
use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let answers = case.figures.answers.as_ref()?;
    let leaked = answers.leaked.filter(|&count| count > 0)?;
    let message = format!(
        "{leaked} {} held the code word of another request, so one user can get another's text.{} Bypass any proxy, and then turn off prefix caching.",
        if leaked == 1 { "reply" } else { "replies" },
        onset(answers.starts.leaked, false),
    );
    let evidence = json!({"leaked": leaked, "from_in_flight": answers.starts.leaked.map(|start| start.in_flight)});
    Some(Finding::warning(Code::CrossedAnswers, message, evidence))
}
