//! What each engine's steps cost, and which of them carried prompts or paused.

mod decode_cost;
mod prefill;
mod steps;
mod tpot;
mod ttft;

use tokentime_analysis::thresholds::NOTABLE;
use tokentime_analysis::{Scan, mean, ratio};
use tokentime_record::Nanos;

use crate::clocks::{Engine, Member, Step, Unseen};
use decode_cost::DecodeCost;
pub use steps::{Pauses, Replica, Steps};
pub use tpot::TpotParts;
use tpot::TpotSums;
pub use ttft::TtftParts;
pub(crate) use ttft::{FirstToken, first_tokens};

/// All that the steps show of a run. It has no engine if they cannot be seen.
pub(crate) struct Engines {
    pub(crate) each: Vec<CostedEngine>,
    pub(crate) unseen: Option<Unseen>,
}

pub(crate) struct CostedEngine {
    pub(crate) engine: Engine,
    /// `None` if hardly a step was free of prefill.
    pub(crate) cost: Option<DecodeCost>,
    mean_tpot_ms: Option<f64>,
    tpot_sums: Option<TpotSums>,
}

impl Engines {
    pub(crate) fn of(found: Result<Vec<Engine>, Unseen>, scan: &Scan) -> Self {
        let unseen = found.as_ref().err().copied();
        let is_alone = found.as_ref().is_ok_and(|all| all.len() == 1);
        let costed =
            found.into_iter().flatten().map(|engine| CostedEngine::new(engine, scan, is_alone));
        Self { each: costed.collect(), unseen }
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = &Step> {
        self.each.iter().flat_map(|own| &own.engine.steps)
    }

    pub(crate) fn into_steps(self) -> Vec<Step> {
        self.each.into_iter().flat_map(|own| own.engine.steps).collect()
    }

    pub(crate) fn requests(&self) -> usize {
        self.each.iter().map(|own| own.engine.members.len()).sum()
    }

    /// Whether nearly all requests ran on engines whose cost of decoding is known.
    pub(crate) fn has_costs(&self) -> bool {
        let without_cost = self.each.iter().filter(|own| own.cost.is_none());
        let unexplained: usize = without_cost.map(|own| own.engine.members.len()).sum();
        (unexplained as f64) < NOTABLE * self.requests() as f64
    }

    pub(crate) fn tpot_parts(&self, mean_tpot_ms: f64) -> Option<TpotParts> {
        let sums = self.each.iter().filter_map(|own| own.tpot_sums).reduce(TpotSums::and)?;
        self.has_costs().then(|| sums.mean(mean_tpot_ms))
    }
}

impl CostedEngine {
    fn new(mut engine: Engine, scan: &Scan, is_alone: bool) -> Self {
        let cost =
            DecodeCost::fit(&engine).filter(|cost| !is_alone || !cost.hides_prefill(&engine, scan));
        let cost = cost.or_else(|| DecodeCost::under_prefill(&engine, scan));
        if let Some(cost) = &cost {
            prefill::attribute(&mut engine, cost);
        }
        let tpot_ms = |member: &Member| scan.rows[member.row].tpot_ms();
        Self {
            mean_tpot_ms: mean(engine.members.iter().filter_map(tpot_ms)),
            tpot_sums: cost.as_ref().and_then(|cost| TpotSums::of(&engine, cost, scan)),
            engine,
            cost,
        }
    }

    /// The requests that left the batch for a while, as preempted ones do.
    pub(crate) fn absences(&self) -> usize {
        self.engine.members.iter().filter(|member| member.absence().is_some()).count()
    }

    /// How many times as long as its decoding a step took. `None` if it decoded nothing.
    pub(crate) fn stretch(&self, position: usize) -> Option<f64> {
        let step = self.engine.steps.get(position)?;
        let cost_ms = self.cost.as_ref()?.of(step);
        // Of the steps that one event stands for, only the last need have had a prompt.
        Some(ratio(step.ms(), cost_ms)? - f64::from(step.count - 1))
    }

    /// Of its steps. A small token budget can fill them all, and leave most of their time to decoding.
    pub(crate) fn share_with_prompts(&self) -> Option<f64> {
        let steps = self.engine.steps.iter();
        let count: f64 = steps.clone().map(|step| f64::from(step.count)).sum();
        ratio(steps.filter(|step| step.has_prefill).count() as f64, count)
    }

    pub(crate) fn prefill_share(&self) -> Option<f64> {
        share_of_time(self.engine.steps.iter(), |step| step.prefill)
    }
}

/// Of the time that the steps took.
fn share_of_time<'a>(
    steps: impl Iterator<Item = &'a Step>,
    part: fn(&Step) -> Nanos,
) -> Option<f64> {
    let (own, all) =
        steps.fold((0.0, 0.0), |(own, all), step| (own + part(step).millis(), all + step.ms()));
    ratio(own, all)
}
