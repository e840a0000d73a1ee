//! How long a step takes, given its work: the costs, the replica's speed, noise and pauses.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};
use tokentime_record::{Nanos, RunTime};

use super::{Config, Costs, Curves, Drafting, Pauses, chance};

/// What one step of one replica did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// From 0.
    pub replica: u32,
    #[serde(rename = "end_ns")]
    pub end: RunTime,
    /// Includes `prefill` and `pause`.
    #[serde(rename = "duration_ns")]
    pub duration: Nanos,
    /// What it took beyond its decoding alone. With nothing to decode, that is all but `pause`.
    #[serde(rename = "prefill_ns")]
    pub prefill: Nanos,
    #[serde(rename = "pause_ns")]
    pub pause: Nanos,
    /// The sequences that decoded, and the tokens that they held at its start.
    pub decoding: u64,
    pub context_tokens: u64,
    pub prefill_tokens: u64,
    pub first_tokens: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Work {
    pub(super) decoding: u64,
    pub(super) context_tokens: u64,
    pub(super) prefill_tokens: u64,
    attention_pairs: f64,
}

impl Work {
    /// Each token of a chunk attends to itself and to all before it, of which `earlier` are done.
    pub(super) fn add_chunk(&mut self, earlier: u64, tokens: u64) {
        self.prefill_tokens += tokens;
        self.attention_pairs += tokens as f64 * (earlier as f64 + (tokens + 1) as f64 / 2.0);
    }
}

pub(super) struct StepTimer {
    costs: Costs,
    curves: Option<Curves>,
    drafting: Option<Drafting>,
    pauses: Option<Pauses>,
    replica: u32,
    speed: f64,
    /// The standard deviation of the noise's logarithm.
    sigma: f64,
    seed: u64,
    steps: u32,
}

impl StepTimer {
    pub(super) fn new(config: &Config, costs: Costs, replica: u32, speed: f64) -> Self {
        Self {
            costs,
            curves: config.curves.clone(),
            drafting: config.drafting,
            pauses: config.pauses,
            replica,
            speed,
            sigma: config.noise.powi(2).ln_1p().sqrt(),
            seed: config.seed,
            steps: 0,
        }
    }

    pub(super) fn time(&mut self, start: RunTime, work: Work) -> Step {
        let scale = self.next_noise() / self.speed;
        let scaled = |nanos: f64| Nanos::new((nanos * scale).round() as u64);
        let decode = self.decode_nanos(work);
        let busy = scaled(decode + self.prefill_nanos(work));
        let pause = self.pauses.map_or(Nanos::ZERO, |pauses| pauses.delay(start, busy));
        Step {
            replica: self.replica,
            end: start + busy + pause,
            duration: busy + pause,
            prefill: if work.decoding == 0 { busy } else { busy.saturating_sub(scaled(decode)) },
            pause,
            decoding: work.decoding,
            context_tokens: work.context_tokens,
            prefill_tokens: work.prefill_tokens,
            first_tokens: 0,
        }
    }

    fn decode_nanos(&self, work: Work) -> f64 {
        let sequences = times(self.costs.step_per_seq, work.decoding as f64);
        let context = times(self.costs.step_per_1k_context, work.context_tokens as f64 / 1e3);
        // Checking a drafted token costs what another sequence would, so load erodes the gain.
        let drafts = self.drafting.filter(|_| work.decoding > 0).map_or(0.0, |drafting| {
            f64::from(drafting.tokens) * (drafting.cost.get() as f64 + sequences)
        });
        let measured_ms = self.curves.as_ref().map_or(0.0, |all| {
            let (sequences, tokens) = (work.decoding as f64, self.decoded_tokens(work));
            let checking = if tokens > sequences {
                all.compute.at(tokens) - all.compute.at(sequences)
            } else {
                0.0
            };
            all.decode.at(sequences) + checking
        });
        self.costs.step.get() as f64 + measured_ms * 1e6 + sequences + context + drafts
    }

    /// With the drafts.
    fn decoded_tokens(&self, work: Work) -> f64 {
        work.decoding as f64 * f64::from(1 + self.drafting.map_or(0, |own| own.tokens))
    }

    fn prefill_nanos(&self, work: Work) -> f64 {
        let measured_ms =
            self.curves.as_ref().filter(|_| work.prefill_tokens > 0).map_or(0.0, |all| {
                let decoded = self.decoded_tokens(work);
                all.prompt_step_ms + all.compute.at(decoded + work.prefill_tokens as f64)
                    - all.compute.at(decoded)
            });
        measured_ms * 1e6
            + times(self.costs.prefill_per_token, work.prefill_tokens as f64)
            + times(self.costs.prefill_per_1m_pairs, work.attention_pairs / 1e6)
    }

    /// A log-normal factor with a mean of 1, by the Box-Muller transform.
    fn next_noise(&mut self) -> f64 {
        if self.sigma == 0.0 {
            return 1.0;
        }
        self.steps = self.steps.wrapping_add(1);
        let uniform = |draw| chance(self.seed, 2 * self.replica + draw, self.steps);
        let normal = (-2.0 * (1.0 - uniform(0)).ln()).sqrt() * (TAU * uniform(1)).cos();
        (self.sigma * normal - self.sigma.powi(2) / 2.0).exp()
    }
}

fn times(cost: Nanos, count: f64) -> f64 {
    cost.get() as f64 * count
}

impl Pauses {
    /// How long pauses hold up work that begins at `start` and needs `busy`.
    fn delay(self, start: RunTime, busy: Nanos) -> Nanos {
        let (every, length) = (self.every.get().max(1), self.length.get());
        let phase = start.get() % every;
        let under_way = if start.get() < every { 0 } else { length.saturating_sub(phase) };
        let until_next = every.saturating_sub(phase + under_way);
        let between = every.saturating_sub(length).max(1);
        let later = busy.get().saturating_sub(until_next).div_ceil(between);
        Nanos::new(later.saturating_mul(length).saturating_add(under_way))
    }
}
