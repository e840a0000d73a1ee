//! Splits each request's TPOT by what the engine was doing meanwhile.

use serde::Serialize;
use tokentime_analysis::Scan;

use super::decode_cost::DecodeCost;
use crate::clocks::{Engine, Member, Step, prefix_sums};

/// They add up to the mean TPOT, in milliseconds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TpotParts {
    /// What a request would take by itself. This and `batch` are unknown if the batch never varied.
    pub alone: Option<f64>,
    /// What the other requests in the batch, and their context, add.
    pub batch: Option<f64>,
    /// Other requests' prompts.
    pub prefill: f64,
    /// Pauses of the engine, and time spent preempted.
    pub other: f64,
    /// `alone` and `batch` together.
    #[serde(skip)]
    pub decoding: f64,
}

/// The parts of some requests' TPOTs, added up.
#[derive(Clone, Copy)]
pub(super) struct TpotSums {
    requests: f64,
    alone: Option<f64>,
    decoding: f64,
    prefill: f64,
}

impl TpotSums {
    /// Over the measured requests that have a TPOT.
    pub(super) fn of(engine: &Engine, cost: &DecodeCost, scan: &Scan) -> Option<TpotSums> {
        let (rows, measured) = (&scan.rows, scan.measured_positions());
        let sums = |of: fn(&Step) -> f64| prefix_sums(engine.steps.iter().map(of));
        let prefill = sums(|step| step.prefill.millis());
        let decoding = sums(|step| step.ms() - step.prefill.millis() - step.pause.millis());
        let steps = sums(|step| if step.decoding > 0 { step.count.into() } else { 0.0 });
        let parts = |member: &Member| {
            let row = &rows[member.row];
            let tpot = row.tpot_ms()?;
            let per_token = |sums: &[f64]| {
                let between = |(from, to): (usize, usize)| sums[to + 1] - sums[from + 1];
                let absent = member.absence().map_or(0.0, between);
                (between((member.first, member.last)) - absent) / f64::from(row.later_tokens)
            };
            let prefill = per_token(&prefill).min(tpot);
            let decoding = per_token(&decoding).min(tpot - prefill);
            let alone =
                cost.alone(row.mean_context()).map(|step| (step * per_token(&steps)).min(decoding));
            Some(TpotSums { requests: 1.0, alone, decoding, prefill })
        };
        engine
            .members
            .iter()
            .filter(|member| member.first < engine.steps.len() && measured.contains(&member.row))
            .filter_map(parts)
            .reduce(TpotSums::and)
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            alone: self.alone.zip(other.alone).map(|(own, other)| own + other),
            decoding: self.decoding + other.decoding,
            prefill: self.prefill + other.prefill,
        }
    }

    /// `other` takes what the rest leave of `mean_tpot_ms`, since a few requests may have no parts.
    pub(super) fn mean(self, mean_tpot_ms: f64) -> TpotParts {
        let [decoding, prefill] = [self.decoding, self.prefill].map(|sum| sum / self.requests);
        let alone = self.alone.map(|sum| sum / self.requests);
        let batch = alone.map(|alone| decoding - alone);
        TpotParts { alone, batch, prefill, other: mean_tpot_ms - decoding - prefill, decoding }
    }
}
