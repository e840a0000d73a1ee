//! Tells cache hits from misses by prefill time, for a server that does not count them.
//!
//! It finds the cost of a token with which each prompt's time is best explained as a hit or as a
//! miss. A prompt that took clearly longer than a hit then lost some of its context.

use tokentime_analysis::median;
use tokentime_analysis::thresholds::{CLEARLY_LONGER, MIN_GROUP, NOISE_MS};

use super::prefill::PromptStep;
use super::turns::Turn;
use super::turns::common_tokens;

/// Attention doubles the cost of a token at some length of context. For models from small
/// mixtures of experts to large dense ones, that is one of these.
const DOUBLING_CONTEXTS: [f64; 4] = [8e3, 16e3, 32e3, 128e3];
/// These bound the work of the fit.
const MAX_FITTED_STEPS: usize = 1000;
const MAX_CANDIDATES: usize = 100;
/// The logarithm of a time over the one expected. Further off than this, all times count alike.
const MAX_MISFIT: f64 = 0.5;
/// Tokenizing a cached prompt and looking it up may take this share of the time to compute it.
const LOOKUP_SHARE: f64 = 0.06;

/// The time of a prefill.
#[derive(Clone, Copy)]
pub(super) struct PrefillCost {
    fixed_ms: f64,
    token_ms: f64,
    doubling_context: f64,
}

impl PrefillCost {
    /// `cached` gives the tokens that each turn may have found in the cache, in each of several cases.
    fn fit(steps: &[PromptStep], turns: &[Turn], cases: &[&dyn Fn(&Turn) -> f64]) -> Option<Self> {
        let every = steps.len().div_ceil(MAX_FITTED_STEPS).max(1);
        let steps = Vec::from_iter(steps.iter().filter(|step| step.ms > 0.0).step_by(every));
        let fixed_ms = steps
            .iter()
            .map(|step| step.ms)
            .reduce(f64::min)
            .filter(|_| steps.len() >= 2 * MIN_GROUP)?;
        let mut best: Option<(f64, f64, Self)> = None;
        // The quickest prompt shows the fixed time only if it was short.
        for (doubling_context, fixed_ms) in DOUBLING_CONTEXTS
            .into_iter()
            .flat_map(|own| [(own, fixed_ms), (own, fixed_ms / 2.0), (own, 0.0)])
        {
            let unit = Self { fixed_ms: 0.0, token_ms: 1.0, doubling_context };
            let work = |step: &&PromptStep| {
                Vec::from_iter(cases.iter().map(|case| unit.of_step(step, turns, case)))
            };
            let work = Vec::from_iter(steps.iter().map(work));
            let exact = steps.iter().zip(&work).step_by(steps.len().div_ceil(MAX_CANDIDATES));
            let candidates = exact
                .flat_map(|(step, cases)| cases.iter().map(|work| (step.ms - fixed_ms) / work));
            for token_ms in candidates.filter(|&ms| ms > 0.0) {
                let misfits = || {
                    steps.iter().zip(&work).map(|(step, cases)| {
                        let misfit =
                            |work: &f64| (step.ms / (fixed_ms + token_ms * work)).ln().abs();
                        cases.iter().map(misfit).fold(MAX_MISFIT, f64::min)
                    })
                };
                let total: f64 = misfits().sum();
                if best.is_none_or(|(least, ..)| total < least) {
                    best = Some((
                        total,
                        median(misfits())?,
                        Self { fixed_ms, token_ms, doubling_context },
                    ));
                }
            }
        }
        best.filter(|&(_, usual, _)| usual <= CLEARLY_LONGER.ln()).map(|(.., cost)| cost)
    }

    /// Where the server counted each turn's cached tokens.
    pub(super) fn of_counts(steps: &[PromptStep], turns: &[Turn]) -> Option<Self> {
        Self::fit(steps, turns, &[&|turn| turn.resent - turn.lost.unwrap_or(0.0)])
    }

    /// Of computing a prompt's tokens from position `from` to `to`.
    pub(super) fn ms(&self, from: f64, to: f64) -> f64 {
        self.token_ms * (to - from) * (1.0 + from.midpoint(to) / self.doubling_context)
    }

    fn of_step(&self, step: &PromptStep, turns: &[Turn], cached: &dyn Fn(&Turn) -> f64) -> f64 {
        let own = step.turns.iter().map(|&turn| self.ms(cached(&turns[turn]), turns[turn].input));
        self.fixed_ms + own.sum::<f64>()
    }
}

/// Sets `lost` of each turn that was timed. `None` if the times fit no cost, or a miss would not show in them.
pub(super) fn infer_losses(steps: &[PromptStep], turns: &mut [Turn]) -> Option<PrefillCost> {
    let common = common_tokens(turns);
    let hit = |turn: &Turn| turn.possible;
    let cost =
        PrefillCost::fit(steps, turns, &[&hit, &|turn| turn.possible.min(common), &|_| 0.0])?;
    let expected = Vec::from_iter(steps.iter().map(|step| Expected::of(step, turns, &cost)));
    let returning = steps
        .iter()
        .zip(&expected)
        .filter(|(step, _)| step.turns.iter().any(|&turn| turns[turn].is_return));
    median(returning.map(|(_, own)| own.as_miss - own.slowest_hit))
        .filter(|&margin| margin > 0.0)?;
    for (step, Expected { as_hit, slowest_hit, as_miss }) in steps.iter().zip(expected) {
        let share = if step.ms > slowest_hit {
            ((step.ms - as_hit) / (as_miss - as_hit)).min(1.0)
        } else {
            0.0
        };
        for &turn in &step.turns {
            turns[turn].lost = Some((share * turns[turn].resent).round());
        }
    }
    Some(cost)
}

/// The times that a step's prompts would take, in milliseconds.
struct Expected {
    as_hit: f64,
    slowest_hit: f64,
    as_miss: f64,
}

impl Expected {
    fn of(step: &PromptStep, turns: &[Turn], cost: &PrefillCost) -> Self {
        let as_hit = cost.of_step(step, turns, &|turn| turn.resent);
        let of_next = step.next.map_or(0.0, |next| cost.ms(turns[next].resent, turns[next].input));
        let tokens: f64 = step.turns.iter().map(|&turn| turns[turn].input).sum();
        let slack = (LOOKUP_SHARE * cost.token_ms * tokens).max(NOISE_MS);
        Self {
            as_hit,
            slowest_hit: CLEARLY_LONGER * (as_hit + of_next) + slack,
            as_miss: cost.of_step(step, turns, &|_| 0.0),
        }
    }
}
