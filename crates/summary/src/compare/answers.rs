//! Compares the answers of two runs. A side whose answers are broken is never the better one.

use serde::Serialize;
use tokentime_analysis::{Answers, Drift, Tally};
use tokentime_findings::{Code, Finding, answers_beside};

use super::{Change, Verdict};
use crate::Analysis;

/// How far the new run's log-probabilities are from the base's, on the idle server.
#[derive(Debug, Serialize)]
pub struct LogprobDrift {
    pub new_against_base: Drift,
    pub base_against_itself: Option<Drift>,
}

impl LogprobDrift {
    pub(super) fn of(sides: [&Analysis; 2]) -> Option<Self> {
        let [base, new] = sides.map(|side| side.summary.answers.as_ref());
        let new_against_base = base?.logprobs.drift(&new?.logprobs)?;
        Some(Self { new_against_base, base_against_itself: base?.logprob_noise })
    }
}

/// What is wrong with the answers of the base, and with those of the new run.
pub(super) struct Faults {
    /// The findings that each side has only beside the other.
    pub(super) beside: [Vec<Finding>; 2],
    codes: [Vec<Code>; 2],
}

impl Faults {
    pub(super) fn of(sides: [&Analysis; 2]) -> Self {
        let [base, new] = sides.map(|side| side.summary.case(side.measured_rows()));
        let beside = [
            answers_beside(&base, &new, "in the new run"),
            answers_beside(&new, &base, "in the base run"),
        ];
        let codes = [0, 1].map(|side| {
            let all = sides[side].summary.findings.iter().chain(&beside[side]);
            all.filter(|finding| finding.is_about_broken_answers())
                .map(|finding| finding.code)
                .collect()
        });
        Self { beside, codes }
    }

    pub(super) fn are_broken(&self) -> [bool; 2] {
        self.codes.each_ref().map(|codes| !codes.is_empty())
    }

    /// Withdraws a verdict that favours a broken side.
    pub(super) fn temper(&self, change: Change) -> Change {
        match self.are_broken() {
            [_, true] if change.verdict == Verdict::Better => change.without_verdict(),
            [true, _] if change.is_regression() => change.without_verdict(),
            _ => change,
        }
    }

    /// The metric `answers`. Its shares are of the check that found a fault, or else of the strictest.
    pub(super) fn change(&self, sides: [&Analysis; 2]) -> Option<Change> {
        let [base, new] = sides.map(|side| side.summary.answers.as_ref());
        let (base, new) = (base?, new?);
        let are_checked = [base, new].iter().all(|own| own.wrong.is_some());
        let tally: fn(&Answers) -> Tally = match self.codes[1].first().or(self.codes[0].first()) {
            Some(Code::CrossedAnswers) if are_checked => Answers::crossed,
            Some(Code::DegenerateOutput) => Answers::flawed,
            _ if are_checked => Answers::wrong,
            _ => Answers::degenerate,
        };
        let verdict = match self.are_broken() {
            [_, true] => Verdict::Worse,
            [true, false] => Verdict::Better,
            [false, false] => Verdict::Same,
        };
        Some(Change::decided(tally(base).share()?, tally(new).share()?, verdict))
    }
}
