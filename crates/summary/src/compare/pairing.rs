//! Matches the requests of two runs, so that what differs between requests cancels out.

use std::collections::HashMap;

use tokentime_analysis::Row;

use crate::interval::Series;
use crate::{Analysis, Metric};

/// Runs are paired if this share of the longer one's requests have a match.
const MIN_MATCHED_SHARE: f64 = 0.8;
/// A series that is worth less than this share of its length is correlated, and reordering it
/// would hide that.
const MIN_EFFICIENCY_TO_REORDER: f64 = 0.25;

pub(super) struct Pairing<'a> {
    base: &'a [Row],
    new: &'a [Row],
    /// For each of the base's rows, the position of its match. `None` if they are in one order.
    order: Option<Vec<usize>>,
}

impl<'a> Pairing<'a> {
    pub(super) fn of(base_run: &'a Analysis, new_run: &'a Analysis) -> Option<Self> {
        let (base, new) = (base_run.measured_rows(), new_run.measured_rows());
        let same_draws = have_same_draws(base_run, new_run);
        let is_match = |(a, b): &(&Row, &Row)| {
            let asked = |row: &Row| (row.index, row.asked_output_tokens);
            (a.prompt_hash.is_some() && a.prompt_hash == b.prompt_hash)
                || (same_draws && asked(a) == asked(b))
        };
        let matched = base.iter().zip(new).filter(is_match).count();
        if matched as f64 >= MIN_MATCHED_SHARE * base.len().max(new.len()) as f64 {
            return Some(Self { base, new, order: None });
        }
        let mut positions: HashMap<_, _> = new.iter().map(|row| row.prompt_hash).zip(0..).collect();
        let order = base.iter().map(|row| positions.remove(&Some(row.prompt_hash?)));
        let order = order.collect::<Option<_>>().filter(|_| base.len() == new.len())?;
        Some(Self { base, new, order: Some(order) })
    }

    /// How far below and above the logarithm of a ratio of means the truth may lie.
    pub(super) fn widths(&self, metric: Metric) -> Option<[f64; 2]> {
        let (base, mut new) = (metric.residuals(self.base), metric.residuals(self.new));
        let efficiency = Series::of(&base).and(Series::of(&new))?.efficiency();
        if let Some(order) = &self.order {
            if efficiency < MIN_EFFICIENCY_TO_REORDER {
                return None;
            }
            new = order.iter().map(|&position| new[position]).collect();
        }
        let length = base.len().max(new.len());
        Some(padded(&new, length)?.paired_widths(&padded(&base, length)?))
    }
}

/// Whether one seed gave both runs their lengths and arrivals, whatever their text.
fn have_same_draws(base: &Analysis, new: &Analysis) -> bool {
    let [a, b] = [base, new].map(|side| &side.summary.run);
    let has_own_text = [a, b]
        .iter()
        .any(|run| run.workload.prompts.text_seed.is_some() || run.prediction.is_some());
    let skipped = [a, b].map(|run| run.workload.prompts.skip.unwrap_or(0));
    has_own_text && a.seed == b.seed && skipped[0] == skipped[1]
}

/// The requests that only the other run has add nothing to this one's error.
fn padded(residuals: &[f64], length: usize) -> Option<Series> {
    let weight = length as f64 / residuals.len() as f64;
    let mut all = Vec::from_iter(residuals.iter().map(|residual| residual * weight));
    all.resize(length, 0.0);
    Series::of(&all)
}
