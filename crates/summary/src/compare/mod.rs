//! Says whether two runs differ, by how much and how surely.

mod answers;
mod gain;
mod pairing;
mod ranking;
mod ratio;

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use tokentime_analysis::SloResult;
use tokentime_findings::{Finding, not_comparable};
use tokentime_record::TextHash;

use crate::{Analysis, Metric};

use answers::Faults;
pub use answers::LogprobDrift;
pub use gain::Gain;
use pairing::Pairing;
pub use ranking::{Ranked, Ranking, Standing};
pub use ratio::{Change, Verdict};

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub schema: u32,
    pub simulated: bool,
    /// Whether the base is a prediction, and whether the new run is.
    pub predicted: [bool; 2],
    /// Changes smaller than this share count as noise.
    pub threshold: f64,
    /// Successes; absent for a file that does not count them.
    pub base_requests: Option<u64>,
    pub new_requests: Option<u64>,
    /// Failures; absent for a file that does not count them.
    pub base_failed: Option<u64>,
    pub new_failed: Option<u64>,
    /// Both runs are whole, and may be quoted.
    #[serde(skip)]
    pub is_sound: bool,
    /// Whether the answers of the base are broken, and whether those of the new run are.
    pub broken_answers: [bool; 2],
    /// Those that both runs measured.
    pub metrics: BTreeMap<Metric, Change>,
    /// Present when both sides were judged by the same SLOs.
    pub slo: Option<SloPair>,
    /// Present when exactly one side speculates.
    pub speculation: Option<Gain>,
    /// Present when both sides sampled greedily from some of the same prompts.
    pub replies: Option<Replies>,
    /// Present when both sides checked the same questions, and gave log-probabilities.
    pub logprobs: Option<LogprobDrift>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub struct SloPair {
    pub base: SloResult,
    pub new: SloResult,
}

impl SloPair {
    pub fn is_newly_missed(&self) -> bool {
        (self.base.met, self.new.met) == (Some(true), Some(false))
    }
}

#[derive(Debug, Serialize)]
pub struct Replies {
    pub compared: u64,
    pub identical: u64,
}

pub fn compare(base: &Analysis, new: &Analysis, threshold: f64) -> Comparison {
    let pairing = Pairing::of(base, new);
    let faults = Faults::of([base, new]);
    let change = |metric: Metric| {
        let change = match metric {
            Metric::Answers => faults.change([base, new])?,
            _ => faults.temper(Change::between(metric, [base, new], pairing.as_ref(), threshold)?),
        };
        Some((metric, change))
    };
    let slo = (base.summary.slo.clone().zip(new.summary.slo.clone()))
        .filter(|_| base.summary.run.slos == new.summary.run.slos)
        .map(|(base, new)| SloPair { base, new });
    let metrics = Metric::all().filter(|&metric| metric != Metric::Attainment || slo.is_some());
    let speculation = Gain::of(base, new);
    let [base_case, new_case] = [base, new].map(|side| side.summary.case(side.measured_rows()));
    let mut findings = Vec::from_iter(not_comparable::between(&base_case, &new_case));
    findings.extend(speculation.as_ref().and_then(|gain| gain.loss(threshold)));
    // What distorts one side distorts the comparison.
    for ((label, side), beside) in
        [("Base run", base), ("New run", new)].into_iter().zip(&faults.beside)
    {
        findings.extend(
            beside.iter().chain(side.summary.warnings()).map(|finding| finding.labelled(label)),
        );
    }
    findings.sort_by_key(|finding| !finding.is_about_broken_answers());
    Comparison {
        schema: 1,
        simulated: base.summary.simulated || new.summary.simulated,
        predicted: [base, new].map(|side| side.summary.prediction.is_some()),
        threshold,
        base_requests: base.summary.requests.successes(),
        new_requests: new.summary.requests.successes(),
        base_failed: base.summary.requests.failures(),
        new_failed: new.summary.requests.failures(),
        is_sound: [base, new].iter().all(|side| side.summary.is_sound()),
        broken_answers: faults.are_broken(),
        logprobs: LogprobDrift::of([base, new]),
        metrics: metrics.filter_map(change).collect(),
        slo,
        speculation,
        replies: Replies::of(base, new),
        findings,
    }
}

impl Replies {
    fn of(base: &Analysis, new: &Analysis) -> Option<Self> {
        let (base, new) = (greedy_replies(base)?, greedy_replies(new)?);
        let mut replies = Self { compared: 0, identical: 0 };
        for (prompt, base_reply) in &base {
            if let Some(new_reply) = new.get(prompt) {
                replies.compared += 1;
                replies.identical += u64::from(new_reply == base_reply);
            }
        }
        (replies.compared > 0).then_some(replies)
    }
}

/// The hash of each reply by the hash of its prompt, if the run sampled greedily.
fn greedy_replies(side: &Analysis) -> Option<HashMap<TextHash, TextHash>> {
    let setting = |name: &str| side.summary.run.workload.body.get(name)?.as_f64();
    let is_greedy = setting("temperature") == Some(0.0) || setting("top_k") == Some(1.0);
    let successes = side.rows.iter().filter(|row| row.is_ok());
    is_greedy.then(|| successes.filter_map(|row| row.prompt_hash.zip(row.reply_hash)).collect())
}
