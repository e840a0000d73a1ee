//! Makes a simulated engine of a model, with any settings that a question changes.

use tokentime_record::{Changes, Nanos, Tunable};
use tokentime_sim::{Config, CpuCache, Curves, Drafting, Faults, Policy, Split, Timing};

use crate::{Basis, Drafts, Known, Model, Order};

/// vLLM's default.
const KV_BLOCK_TOKENS: u32 = 16;
/// These two are assumed. A small head that drafts takes about this share of a step for each token.
pub(crate) const DRAFT_SHARE: f64 = 0.05;
/// A token comes from CPU memory in about this share of the time that computing it takes.
const CPU_FETCH_SHARE: f64 = 0.1;

impl Model {
    pub fn with(&self, changes: &Changes) -> Self {
        let mut model = self.clone();
        let own = &mut model.scheduler;
        for (tunable, &value) in changes {
            let count = value as u64;
            let supposed = Known { value: count, basis: Basis::Supposed };
            match tunable {
                Tunable::MaxNumSeqs => own.max_num_seqs = supposed,
                Tunable::MaxNumBatchedTokens => own.max_num_batched_tokens = supposed,
                Tunable::KvTokens => own.kv_tokens = supposed,
                // These are copies of the whole, so a split deployment keeps its ratio.
                Tunable::Replicas if let Some(prefill) = &mut own.prefill_replicas => {
                    (prefill.value, own.replicas) = (prefill.value * count, own.replicas * count);
                }
                Tunable::Replicas | Tunable::DecodeReplicas => own.replicas = count,
                Tunable::PrefillReplicas => own.prefill_replicas = Some(supposed),
                Tunable::Ranks => own.ranks = Some(count),
                Tunable::StreamInterval => own.stream_interval = Some(count as u32),
                Tunable::CpuCacheTokens => {
                    own.cpu_cache_tokens = Some(count).filter(|&all| all > 0)
                }
                Tunable::DraftTokens | Tunable::AcceptanceRate => {}
            }
        }
        model.change_drafts(changes);
        model
    }

    /// The rate is that of drafts of the measured length, or else of one token.
    fn change_drafts(&mut self, changes: &Changes) {
        let mut drafts = self.scheduler.drafts;
        if let Some(rate) = changes.get(&Tunable::AcceptanceRate) {
            if drafts.is_none() {
                self.costs.draft_ms = DRAFT_SHARE * self.step_ms(1, 0);
            }
            let own = drafts.unwrap_or(Drafts {
                tokens: 1,
                acceptance: 0.0,
                decay: 1.0,
                is_of_real_text: true,
            });
            drafts = Some(Drafts {
                is_of_real_text: true,
                ..own.accepting(rate * f64::from(own.tokens))
            });
        }
        let tokens = changes.get(&Tunable::DraftTokens).map(|&tokens| tokens as u32);
        let drafts = drafts.map(|own| Drafts { tokens: tokens.unwrap_or(own.tokens), ..own });
        self.scheduler.drafts = drafts.filter(|own| own.tokens > 0);
    }

    /// The simulator's settings, with every step `slowdown` times as long.
    pub fn config(&self, slowdown: f64) -> Config {
        let (costs, own) = (&self.costs, &self.scheduler);
        let nanos = |ms: f64| Nanos::from_millis_f64(ms).unwrap_or_default();
        let linear = tokentime_sim::Costs {
            step: Nanos::ZERO,
            prefill_per_token: Nanos::ZERO,
            step_per_seq: Nanos::ZERO,
            step_per_1k_context: nanos(costs.per_1k_context_ms),
            prefill_per_1m_pairs: nanos(costs.per_1m_pairs_ms),
        };
        // The simulator has one front end for all replicas, where each real one has its own.
        let share =
            1.0 / own.replicas.max(own.prefill_replicas.map_or(1, |count| count.value)) as f64;
        Config {
            max_seqs: own.max_num_seqs.limit().map_or(usize::MAX, |most| most as usize),
            timing: Timing::Batching(linear),
            curves: Some(Curves {
                decode: costs.decode_ms.clone(),
                compute: costs.compute_ms.clone(),
                prompt_step_ms: costs.prompt_step_ms,
            }),
            plans_ahead: own.plans_ahead,
            kv_tokens: own.kv_tokens.limit(),
            block_tokens: KV_BLOCK_TOKENS,
            max_batched_tokens: own
                .max_num_batched_tokens
                .limit()
                .map(|most| most.try_into().unwrap_or(u32::MAX)),
            policy: if own.order == Order::Mixed { Policy::Mixed } else { Policy::PrefillFirst },
            // The slowest of several noisy ranks would be slower than the steps that were measured.
            noise: if own.ranks > Some(1) { 0.0 } else { costs.noise },
            replica_speeds: vec![1.0 / slowdown; own.replicas as usize],
            ranks: own.ranks.unwrap_or(1) as u32,
            split: own.prefill_replicas.map(|count| Split {
                prefill_replicas: count.value as u32,
                transfer_per_1k_tokens: nanos(costs.transfer_per_1k_tokens_ms * slowdown),
                hand_over_steps: costs.hand_over_steps,
            }),
            drafting: own
                .drafts
                .map(|drafts| Drafting { cost: nanos(costs.draft_ms), ..drafts.drafting() }),
            stream_interval: own.stream_interval.unwrap_or(1),
            prefix_cache: own.prefix_cache == Some(true),
            cpu_cache: own
                .cpu_cache_tokens
                .map(|tokens| CpuCache { tokens, fetch_share: CPU_FETCH_SHARE }),
            output_reserve: own.output_reserve,
            faults: Faults {
                front_end: nanos(costs.overhead_ms + costs.front_end_ms * (1.0 - share)),
                serial_front_end: nanos(costs.front_end_ms * share),
                serial_per_1k_tokens: nanos(costs.front_end_per_1k_tokens_ms * share),
                ..Faults::default()
            },
            ..Config::default()
        }
    }
}
