//! Several runs side by side: which is best in each metric, and which may be as good.

use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_findings::Code;

use super::pairing::Pairing;
use super::{Change, Faults};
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
        let is_broken =
            |run: &Analysis| runs.iter().any(|(_, other)| Faults::of([other, run]).are_broken()[1]);
        let may_win = Vec::from_iter(runs.iter().map(|(_, run)| !is_broken(run)));
        let share_slos =
            runs.windows(2).all(|pair| pair[0].1.summary.run.slos == pair[1].1.summary.run.slos);
        for metric in Metric::all().filter(|&metric| metric != Metric::Attainment || share_slos) {
            let sign = if metric.is_higher_better() { -1.0 } else { 1.0 };
            let values = Vec::from_iter(runs.iter().map(|(_, run)| metric.value_in(&run.summary)));
            let measured =
                (0..runs.len()).filter_map(|position| Some((position, values[position]?)));
            let contenders = measured.clone().filter(|&(position, _)| may_win[position]);
            let best = contenders.min_by(|a, b| (sign * a.1).total_cmp(&(sign * b.1)));
            for (position, value) in measured {
                let best = best.filter(|_| may_win[position]);
                let may_be_best = best.is_some_and(|(best, _)| {
                    let sides = [runs[best].1, runs[position].1];
                    let change = Change::between(
                        metric,
                        sides,
                        Pairing::of(sides[0], sides[1]).as_ref(),
                        threshold,
                    );
                    change.is_none_or(|change| change.verdict != Verdict::Worse)
                });
                let is_best = best.is_some_and(|(_, top)| value == top);
                ranked[position].metrics.insert(metric, Standing { value, is_best, may_be_best });
            }
        }
        Self { runs: ranked }
    }
}
