//! Several runs side by side: which is best in each metric, and which may be as good.

use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_findings::Code;

use super::Change;
use super::pairing::Pairing;
use crate::{Analysis, Metric, Verdict};

#[derive(Debug, Serialize)]
pub struct Ranking {
    /// In the order given. The first is the base.
    pub runs: Vec<Ranked>,
}

#[derive(Debug, Serialize)]
pub struct Ranked {
    pub name: String,
    pub metrics: BTreeMap<Metric, Standing>,
    pub warnings: Vec<Code>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Standing {
    pub value: f64,
    pub is_best: bool,
    /// The best is not clearly better than this one.
    pub may_be_best: bool,
}

impl Ranking {
    pub fn of(runs: &[(String, &Analysis)], threshold: f64) -> Self {
        let named = |(name, run): &(String, &Analysis)| Ranked {
            name: name.clone(),
            metrics: BTreeMap::new(),
            warnings: run.summary.warnings().map(|finding| finding.code).collect(),
        };
        let mut ranked: Vec<Ranked> = runs.iter().map(named).collect();
        let share_slos =
            runs.windows(2).all(|pair| pair[0].1.summary.run.slos == pair[1].1.summary.run.slos);
        for metric in Metric::all().filter(|&metric| metric != Metric::Attainment || share_slos) {
            let sign = if metric.is_higher_better() { -1.0 } else { 1.0 };
            let values = Vec::from_iter(runs.iter().map(|(_, run)| metric.value_in(&run.summary)));
            let measured =
                values.iter().zip(runs).filter_map(|(value, run)| Some(((*value)?, run.1)));
            let Some((top, best)) = measured.min_by(|a, b| (sign * a.0).total_cmp(&(sign * b.0)))
            else {
                continue;
            };
            for ((own, (_, run)), value) in ranked.iter_mut().zip(runs).zip(values) {
                let Some(value) = value else { continue };
                let pairing = Pairing::of(best, run);
                let change = Change::between(metric, [best, run], pairing.as_ref(), threshold);
                let may_be_best = change.is_none_or(|change| change.verdict != Verdict::Worse);
                own.metrics.insert(metric, Standing { value, is_best: value == top, may_be_best });
            }
        }
        Self { runs: ranked }
    }
}
