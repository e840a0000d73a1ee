//! One metric of two runs: the ratio, its interval and the verdict.

use std::collections::HashMap;

use serde::Serialize;

use crate::interval::{Estimate, Spread, is_correlated};
use crate::{Analysis, Metric};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Better,
    Worse,
    Same,
    Unclear,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub base: f64,
    pub new: f64,
    /// New over base.
    pub ratio: f64,
    pub interval: Option<[f64; 2]>,
    pub verdict: Verdict,
    /// Requests were set against those with the same prompt.
    pub paired: bool,
    /// About how many more requests on each side would settle an `unclear`, if the ratio holds.
    pub more_requests: Option<u64>,
}

impl Change {
    pub(super) fn between(
        metric: Metric,
        base: &Analysis,
        new: &Analysis,
        threshold: f64,
    ) -> Option<Self> {
        let (base, new) = (metric.estimate_in(base)?, metric.estimate_in(new)?);
        let (ratio, fewest) =
            (new.value / base.value, base.residuals.len().min(new.residuals.len()));
        let (residuals, paired) =
            differences(&base, new_in_base_order(&base, &new).as_ref().unwrap_or(&new));
        // However long one side is, the other must have enough of its own.
        let spread = Spread::of(if fewest < 10 { &residuals[..fewest] } else { &residuals });
        let (interval, margin) = (spread.around(ratio), 1.0 + threshold);
        let (up, down) = if metric == Metric::OutputTokensPerS {
            (Verdict::Better, Verdict::Worse)
        } else {
            (Verdict::Worse, Verdict::Better)
        };
        let verdict = match interval {
            Some([low, _]) if low > margin => up,
            Some([_, high]) if high < 1.0 / margin => down,
            Some([low, high]) if low >= 1.0 / margin && high <= margin => Verdict::Same,
            _ => Verdict::Unclear,
        };
        // An interval narrows with the root of the data, until it fits on one side of the threshold.
        let room = (ratio.ln().abs() - margin.ln()).abs().max(margin.ln() / 4.0).max(1e-3);
        let times_as_many = match spread {
            Spread::Known(half) => (half / room).powi(2),
            Spread::TooLittle(times) => times,
        };
        let more_requests = (verdict == Verdict::Unclear && fewest > 0)
            .then(|| (fewest as f64 * (times_as_many - 1.0)).round().max(1.0) as u64);
        Some(Self {
            base: base.value,
            new: new.value,
            ratio,
            interval,
            verdict,
            paired,
            more_requests,
        })
    }
}

/// The same prompts in another order can be paired too, unless reordering would hide that
/// neighbouring requests are correlated.
fn new_in_base_order(base: &Estimate, new: &Estimate) -> Option<Estimate> {
    if base.prompts == new.prompts
        || base.prompts.len() != new.prompts.len()
        || is_correlated(&new.residuals)
    {
        return None;
    }
    let mut by_prompt: HashMap<_, _> = new.prompts.iter().zip(&new.residuals).collect();
    let residuals = base
        .prompts
        .iter()
        .map(|prompt| by_prompt.remove(prompt).copied())
        .collect::<Option<_>>()?;
    Some(Estimate { value: new.value, prompts: base.prompts.clone(), residuals })
}

/// The residuals of the ratio, position by position, and whether most positions share a prompt.
fn differences(base: &Estimate, new: &Estimate) -> (Vec<f64>, bool) {
    let length = base.residuals.len().max(new.residuals.len());
    let weighted = |side: &Estimate, at: usize| {
        side.residuals.get(at).map_or(0.0, |own| own * length as f64 / side.residuals.len() as f64)
    };
    let shared =
        base.prompts.iter().zip(&new.prompts).filter(|(a, b)| a.is_some() && a == b).count();
    ((0..length).map(|at| weighted(new, at) - weighted(base, at)).collect(), shared * 2 > length)
}
