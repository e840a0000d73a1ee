//! A fitted model of one server: the content of `model.json`.

use serde::{Deserialize, Serialize};
use tokentime_record::{Server, Tunable};
use tokentime_sim::{Config, Curve, Drafting};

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
    /// In a split deployment, those that decode.
    pub replicas: u64,
    /// Each of these is absent where the server has no such thing.
    pub prefill_replicas: Option<Known>,
    /// The limits are those of one rank.
    pub ranks: Option<u64>,
    pub drafts: Option<Drafts>,
    pub stream_interval: Option<u32>,
    pub cpu_cache_tokens: Option<u64>,
    /// The share of all output to come for which room is kept in the KV cache.
    #[serde(default)]
    pub output_reserve: f64,
    /// `None` if no prompt shared its start with another.
    pub prefix_cache: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drafts {
    pub tokens: u32,
    /// The chance that the first is accepted. Each later one has `decay` times the chance before it.
    pub acceptance: f64,
    pub decay: f64,
    /// Made-up prompts give a drafter too easy or too hard a time.
    pub is_of_real_text: bool,
}

impl Drafts {
    /// With no cost.
    pub(crate) fn drafting(self) -> Drafting {
        let Self { tokens, acceptance, decay, .. } = self;
        Drafting { tokens, acceptance, decay, cost: Default::default() }
    }

    pub fn mean_accepted(self) -> f64 {
        self.drafting().mean_accepted()
    }

    pub(crate) fn accepting(self, mean: f64) -> Self {
        Self { acceptance: self.drafting().accepting(mean).acceptance, ..self }
    }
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
    /// Another value would explain the measurements as well. This one is used for want of a better.
    NotFound,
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
    /// What each drafted token adds to a step. It is assumed, since one draft length cannot show it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub draft_ms: f64,
    /// From a prefill server to one that decodes: the link's time, and the steps that a busy engine lets pass.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub transfer_per_1k_tokens_ms: f64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub hand_over_steps: f64,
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
    /// The server speculated. With no `drafts`, that is folded into the time of a step.
    pub speculation: bool,
    /// The deployment is split, and did not say how many prefill servers it has.
    #[serde(default)]
    pub has_unknown_pool: bool,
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

impl Costs {
    /// What it adds to a step to make and to check a draft of `tokens` for each request.
    pub(crate) fn drafting_ms(&self, requests: f64, tokens: u32) -> f64 {
        let tokens = f64::from(tokens);
        tokens * self.draft_ms + self.compute_ms.at(requests * (1.0 + tokens))
            - self.compute_ms.at(requests)
    }
}

impl Known {
    pub fn is_sure(self) -> bool {
        matches!(self.basis, Basis::Reported | Basis::Found)
    }

    pub fn limit(self) -> Option<u64> {
        (self.basis != Basis::NotReached).then_some(self.value)
    }
}

impl Scheduler {
    /// In all pools.
    pub fn engines(&self) -> u64 {
        self.replicas * self.ranks.unwrap_or(1) + self.prefill_replicas.map_or(0, |own| own.value)
    }

    fn is_in_range(&self) -> bool {
        let drafts = self.drafts;
        let shares = [
            drafts.map(|own| own.acceptance),
            drafts.map(|own| own.decay),
            Some(self.output_reserve),
        ];
        let counts = [
            (Tunable::PrefillReplicas, self.prefill_replicas.map(|own| own.value as f64)),
            (Tunable::Ranks, self.ranks.map(|count| count as f64)),
            (Tunable::DraftTokens, drafts.map(|own| own.tokens.into())),
        ];
        let mut all =
            counts.into_iter().chain(shares.map(|share| (Tunable::AcceptanceRate, share)));
        all.all(|(name, value)| value.is_none_or(|value| name.range().contains(&value)))
    }
}

impl Model {
    pub const FORMAT: u32 = 2;
    pub const FILE: &str = "model.json";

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
            costs.draft_ms,
            costs.transfer_per_1k_tokens_ms,
            costs.hand_over_steps,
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
        } else if !self.scheduler.is_in_range() {
            Some("its pools, ranks, drafts or shares are outside what ‹set› allows")
        } else {
            None
        }
    }

    /// A step in which `requests` decode, each holding `context_tokens`.
    pub fn step_ms(&self, requests: u64, context_tokens: u64) -> f64 {
        let held = (requests * context_tokens) as f64;
        let drafts = self.scheduler.drafts.map_or(0, |own| own.tokens);
        self.costs.decode_ms.at(requests as f64)
            + self.costs.drafting_ms(requests as f64, drafts)
            + self.costs.per_1k_context_ms * held / 1e3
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

/// A cost that the deployment does not have is left out, so that it cannot pass for a measured zero.
fn is_zero(cost: &f64) -> bool {
    *cost == 0.0
}
