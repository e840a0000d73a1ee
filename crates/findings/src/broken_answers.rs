//! What the three findings about answers share.

use tokentime_analysis::{Start, Tally};

use crate::words::percent;
use crate::{Case, Code, Finding, Severity, degenerate_output, wrong_answers};

/// A gate meets these tests on every run, so chance must pass for a fault only this seldom.
pub(crate) const CHANCE: f64 = 0.01;
/// For tests that are made many times, or on replies that are not quite alike.
pub(crate) const SMALL_CHANCE: f64 = 0.001;

impl Finding {
    /// Whether it says that the replies are not to be trusted, however quick they were.
    pub fn is_about_broken_answers(&self) -> bool {
        matches!(self.code, Code::DegenerateOutput | Code::WrongAnswers | Code::CrossedAnswers)
            && self.severity > Severity::Info
    }
}

/// What is wrong with the answers of `own` that only the `other` run shows. `other_name` is as in
/// "against 2% in the base run".
pub fn answers_beside(own: &Case, other: &Case, other_name: &str) -> Vec<Finding> {
    let found = [degenerate_output::beside, wrong_answers::beside]
        .map(|check| check(own, other, other_name));
    found.into_iter().flatten().filter(|finding| !own.has(finding.code)).collect()
}

/// Such as `12 of 120 replies (10%)`.
pub(crate) fn count(tally: Tally, what: &str) -> String {
    format!("{} of {} {what} ({})", tally.bad, tally.of, percent(tally.share().unwrap_or(0.0)))
}

/// From what load on. `is_right_alone` if the idle server did not do it.
pub(crate) fn onset(start: Option<Start>, is_right_alone: bool) -> String {
    let sweep = "a sweep over ‹concurrency› shows where it starts";
    match start {
        None => String::new(),
        Some(Start { in_flight: 1, .. }) => " It happens even with one request in flight.".into(),
        Some(Start { in_flight, lighter_replies }) if lighter_replies >= ENOUGH_LIGHTER => format!(
            " It starts at {in_flight} requests in flight: all {lighter_replies} replies at a lighter load were fine."
        ),
        Some(Start { in_flight, .. }) if is_right_alone => {
            format!(" It was seen from {in_flight} requests in flight, and not alone; {sweep}.")
        }
        Some(Start { in_flight, .. }) => {
            format!(" It was seen from {in_flight} requests in flight; {sweep}.")
        }
    }
}

/// Fewer replies would, one time in twenty, miss a fault that strikes one in ten.
const ENOUGH_LIGHTER: u64 = 29;

pub(crate) const SUSPECTS: &str =
    "Turn off quantization, speculation and prefix caching in turn, and bypass any proxy.";
