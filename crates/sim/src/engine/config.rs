//! The simulated engine's settings.

use tokentime_record::Nanos;

use super::Curves;

/// Limits and caches are those of each replica, or of each of its ranks.
#[derive(Clone, Debug)]
pub struct Config {
    /// The most sequences that run at once; the rest wait.
    pub max_seqs: usize,
    pub timing: Timing,
    /// When batching, these add to the costs.
    pub curves: Option<Curves>,
    /// A step is planned while the one before it runs, so a new request waits for one more.
    pub plans_ahead: bool,
    /// The tokens that running sequences may hold, when batching. Past it the newest is preempted.
    pub kv_tokens: Option<u64>,
    /// Sequences take the KV cache in whole blocks of this many tokens.
    pub block_tokens: u32,
    /// The most tokens that a step computes. A longer prompt is prefilled in chunks.
    pub max_batched_tokens: Option<u32>,
    pub policy: Policy,
    /// The standard deviation of a step's time, as a share of its mean.
    pub noise: f64,
    /// The same seed gives the same noise.
    pub seed: u64,
    pub pauses: Option<Pauses>,
    /// After its first token, a stream waits until it has this many to send in one event.
    pub stream_interval: u32,
    /// One for each replica. At a speed of 0.5, everything takes twice as long.
    pub replica_speeds: Vec<f64>,
    /// Each replica has so many ranks, with limits of their own. All take each step together.
    pub ranks: u32,
    /// With this, the replicas only decode.
    pub split: Option<Split>,
    pub prefix_cache: bool,
    pub cpu_cache: Option<CpuCache>,
    /// A request is admitted only if the KV cache also has room for this share of all the output to come.
    pub output_reserve: f64,
    pub drafting: Option<Drafting>,
    pub faults: Faults,
}

/// Other servers read the prompts, and hand each context over to a replica that decodes.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub prefill_replicas: u32,
    /// Each decoding replica has one link, which takes one context at a time.
    pub transfer_per_1k_tokens: Nanos,
    /// A busy replica lets this many steps pass before and after a transfer.
    pub hand_over_steps: f64,
}

/// A second tier of the prefix cache, which has a copy of every context until its own room runs out.
#[derive(Clone, Copy, Debug)]
pub struct CpuCache {
    pub tokens: u64,
    /// To fetch a token from it takes this share of the work of computing it.
    pub fetch_share: f64,
}

/// How prefill and decoding share steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// As in vLLM: every step decodes, and prompts get what is left of its token budget.
    Mixed,
    /// As in SGLang: nothing decodes while there is a prompt that can be prefilled.
    PrefillFirst,
}

/// When batching, all replicas stand still for `length` at each multiple of `every`, which is longer.
#[derive(Clone, Copy, Debug)]
pub struct Pauses {
    pub every: Nanos,
    pub length: Nanos,
}

/// Speculative decoding: each step after a sequence's first also checks a draft.
#[derive(Clone, Copy, Debug)]
pub struct Drafting {
    pub tokens: u32,
    /// The chance that the first drafted token is accepted.
    pub acceptance: f64,
    /// Each later one has this share of the chance of the one before it, if that was accepted.
    pub decay: f64,
    /// What each drafted token adds to a step when batching, beside a sequence's share.
    pub cost: Nanos,
}

impl Drafting {
    pub(super) fn chances(self) -> impl Iterator<Item = f64> {
        std::iter::successors(Some(self.acceptance), move |chance| Some(chance * self.decay))
    }

    /// The mean number of a draft's tokens that are accepted.
    pub fn mean_accepted(self) -> f64 {
        let reached = self.chances().scan(1.0, |all, own| {
            *all *= own;
            Some(*all)
        });
        reached.take(self.tokens as usize).sum()
    }

    /// With the `acceptance` that gives this mean, or the nearest to it.
    pub fn accepting(self, mean: f64) -> Self {
        let (mut low, mut high) = (0.0, 1.0);
        for _ in 0..20 {
            let acceptance = f64::midpoint(low, high);
            let is_low = Self { acceptance, ..self }.mean_accepted() < mean;
            *(if is_low { &mut low } else { &mut high }) = acceptance;
        }
        Self { acceptance: high, ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Timing {
    /// Running sequences share steps, each of which gives every one of them a token.
    Batching(Costs),
    /// Each running sequence keeps its own time, whatever the others do.
    Fixed { first: Nanos, gap: Nanos },
}

/// A step takes `step`, plus each of the other costs times the amount of that work in it.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    pub step: Nanos,
    pub prefill_per_token: Nanos,
    pub step_per_seq: Nanos,
    /// For each thousand tokens that the decoding sequences hold.
    pub step_per_1k_context: Nanos,
    /// Attention: for each million pairs of a prefilled token and a token at or before it.
    pub prefill_per_1m_pairs: Nanos,
}

/// What goes wrong around the engine.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// Every request takes this long to reach the queue.
    pub front_end: Nanos,
    /// Before that, one thread spends this long on each request in turn. No gauge counts them.
    pub serial_front_end: Nanos,
    /// It spends this much more on each thousand tokens of the prompt.
    pub serial_per_1k_tokens: Nanos,
    /// A proxy holds each stream until it has ended.
    pub buffer: bool,
    /// The model stops after this many tokens, whatever was asked.
    pub stop_after: Option<u32>,
    /// These three affect one request in `every`, after its third token.
    pub stall: Nanos,
    pub error: bool,
    pub cut: bool,
    pub every: u64,
}

impl Default for Costs {
    fn default() -> Self {
        Self {
            step: Nanos::from_millis(4),
            prefill_per_token: Nanos::from_micros(100),
            step_per_seq: Nanos::from_micros(100),
            step_per_1k_context: Nanos::ZERO,
            prefill_per_1m_pairs: Nanos::ZERO,
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_seqs: 256,
            timing: Timing::Batching(Costs::default()),
            curves: None,
            plans_ahead: false,
            kv_tokens: None,
            block_tokens: 1,
            max_batched_tokens: None,
            policy: Policy::Mixed,
            noise: 0.0,
            seed: 0,
            pauses: None,
            stream_interval: 1,
            replica_speeds: vec![1.0],
            ranks: 1,
            split: None,
            prefix_cache: false,
            cpu_cache: None,
            output_reserve: 0.0,
            drafting: None,
            faults: Faults::default(),
        }
    }
}
