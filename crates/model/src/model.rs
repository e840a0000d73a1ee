//! A fitted model of one server: the content of `model.json`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tokentime_record::{Nanos, Server, Tunable};
use tokentime_sim::{Config, Curve, Curves, Faults, Policy, Timing};

/// vLLM's default.
const KV_BLOCK_TOKENS: u32 = 16;
/// A model with a longer cost is damaged, and its times would overflow.
const MAX_COST_MS: f64 = 1e7;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub format: u32,
    pub server: Server,
    pub scheduler: Scheduler,
    pub costs: Costs,
    /// What the server's chat template adds to a prompt.
    pub template_tokens: u32,
    pub seen: Seen,
    /// How far it is off on the runs that it was fitted to.
    pub error: Errors,
    /// How it did on a load that it was not fitted to.
    pub check: Option<Check>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scheduler {
    pub order: Order,
    pub plans_ahead: bool,
    pub max_num_seqs: Known,
    pub max_num_batched_tokens: Known,
    pub kv_tokens: Known,
    pub replicas: u64,
    /// `None` if no prompt shared its start with another.
    pub prefix_cache: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    /// Prompts share steps with decoding.
    #[default]
    Mixed,
    PrefillFirst,
}

/// A limit of the server. If it was not reached, the value is the most that was seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Known {
    pub value: u64,
    pub basis: Basis,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// By the server, or by the user.
    #[serde(rename = "told")]
    Reported,
    Found,
    #[default]
    NotReached,
    /// The user asked what would happen with this value.
    Supposed,
}

/// In milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Costs {
    /// A step, by the number of requests that decode in it.
    pub decode_ms: Curve,
    pub per_1k_context_ms: f64,
    /// By the tokens that a step computes. Prompts add its rise from the decoded tokens to all of them.
    pub compute_ms: Curve,
    pub prompt_step_ms: f64,
    /// Attention: for each million pairs of a prompt's token and a token at or before it.
    pub per_1m_pairs_ms: f64,
    /// Every request takes this long outside the engine, and these two in a front end that takes one at a time.
    pub overhead_ms: f64,
    pub front_end_ms: f64,
    pub front_end_per_1k_tokens_ms: f64,
    /// The standard deviation of a step, as a share of its mean.
    pub noise: f64,
}

/// How far the measurements went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    pub batch_size: u64,
    pub prompt_tokens: Option<u64>,
    /// The longest prompt with its reply.
    pub context_tokens: u64,
    /// The most that the requests of one step held.
    pub held_tokens: u64,
    /// The server speculated, which the model folds into the time of a step.
    pub speculation: bool,
}

/// Typical errors, as shares of the measured values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Errors {
    pub ttft: Option<f64>,
    pub tpot: Option<f64>,
}

/// Each mean as it was predicted, and as it was then measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub requests: u64,
    pub ttft_ms: [f64; 2],
    pub tpot_ms: [f64; 2],
}

impl Known {
    pub fn limit(self) -> Option<u64> {
        (self.basis != Basis::NotReached).then_some(self.value)
    }
}

impl Model {
    pub const FORMAT: u32 = 1;
    pub const FILE: &str = "model.json";

    pub fn with(&self, changes: &BTreeMap<Tunable, u64>) -> Self {
        let mut model = self.clone();
        let own = &mut model.scheduler;
        for (tunable, &value) in changes {
            let supposed = Known { value, basis: Basis::Supposed };
            match tunable {
                Tunable::MaxNumSeqs => own.max_num_seqs = supposed,
                Tunable::MaxNumBatchedTokens => own.max_num_batched_tokens = supposed,
                Tunable::KvTokens => own.kv_tokens = supposed,
                Tunable::Replicas => own.replicas = value,
            }
        }
        model
    }

    /// What is wrong with a model that was read from a file, if anything is.
    pub fn fault(&self) -> Option<&'static str> {
        let costs = &self.costs;
        let numbers = [
            costs.per_1k_context_ms,
            costs.prompt_step_ms,
            costs.per_1m_pairs_ms,
            costs.overhead_ms,
            costs.front_end_ms,
            costs.front_end_per_1k_tokens_ms,
            costs.decode_ms.at(1024.0),
            costs.compute_ms.at(1024.0),
        ];
        let limits = [
            self.scheduler.max_num_seqs,
            self.scheduler.max_num_batched_tokens,
            self.scheduler.kv_tokens,
        ];
        if !costs.decode_ms.is_rising()
            || !costs.compute_ms.is_rising()
            || costs.decode_ms.at(1.0) <= 0.0
        {
            Some("its curves must have rising amounts, and times that never fall")
        } else if !numbers.iter().all(|ms| (0.0..=MAX_COST_MS).contains(ms))
            || !(0.0..=1.0).contains(&costs.noise)
        {
            Some("one of its costs is negative, or far too large")
        } else if !(1..=Tunable::MAX_REPLICAS).contains(&self.scheduler.replicas)
            || limits.iter().any(|one| one.limit() == Some(0))
        {
            Some("its limits must be above zero, with at most 1,024 replicas")
        } else {
            None
        }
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
        let share = 1.0 / own.replicas as f64;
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
            noise: costs.noise,
            replica_speeds: vec![1.0 / slowdown; own.replicas as usize],
            prefix_cache: own.prefix_cache == Some(true),
            faults: Faults {
                front_end: nanos(costs.overhead_ms + costs.front_end_ms * (1.0 - share)),
                serial_front_end: nanos(costs.front_end_ms * share),
                serial_per_1k_tokens: nanos(costs.front_end_per_1k_tokens_ms * share),
                ..Faults::default()
            },
            ..Config::default()
        }
    }

    /// A step in which `requests` decode, each holding `context_tokens`.
    pub fn step_ms(&self, requests: u64, context_tokens: u64) -> f64 {
        let held = (requests * context_tokens) as f64;
        self.costs.decode_ms.at(requests as f64) + self.costs.per_1k_context_ms * held / 1e3
    }

    /// The TTFT of a prompt on an idle server.
    pub fn first_token_ms(&self, tokens: u32) -> f64 {
        let config = Config { noise: 0.0, ..self.config(1.0) };
        crate::replay::alone(&config, tokens)
    }

    /// The server as the model takes it to be, for the manifest of a predicted run.
    pub fn described_server(&self) -> Server {
        let own = &self.scheduler;
        let narrow = |known: Known| known.limit().and_then(|value| value.try_into().ok());
        let mut server =
            Server { simulated: true, round_trip: None, startup: None, ..self.server.clone() };
        server.engine.max_batch_size = narrow(own.max_num_seqs);
        server.engine.max_num_tokens = narrow(own.max_num_batched_tokens);
        server.engine.kv_cache_tokens = own.kv_tokens.limit();
        server
    }

    /// The larger of its errors on its sources and on its check.
    pub fn worst_errors(&self) -> Errors {
        let off = |[predicted, measured]: [f64; 2]| (predicted / measured - 1.0).abs();
        let worse = |own: Option<f64>, checked: Option<f64>| {
            own.into_iter().chain(checked).reduce(f64::max)
        };
        Errors {
            ttft: worse(self.error.ttft, self.check.map(|check| off(check.ttft_ms))),
            tpot: worse(self.error.tpot, self.check.map(|check| off(check.tpot_ms))),
        }
    }
}
