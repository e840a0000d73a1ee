//! Continuous batching: which sequences are in each step. `cost` says how long the step takes.

use tokentime_record::RunTime;

use super::contexts::IdleContexts;
use super::cost::{StepTimer, Work};
use super::{Config, Policy, Queue, Scheduler, Sequence, Stats, Step, Streaming, Token};

pub(super) struct Batching {
    max_seqs: usize,
    token_budget: u64,
    policy: Policy,
    plans_ahead: bool,
    streaming: Streaming,
    timer: StepTimer,
    kv: KvCache,
    /// Oldest first. All of these are older than those in `prefilling`.
    decoding: Vec<Sequence>,
    prefilling: Queue,
    /// The tokens held by the sequences in `decoding`.
    context_tokens: u64,
    /// The step under way, or else the last one.
    step: Step,
    is_stepping: bool,
    preemptions: u64,
}

/// Counts the KV cache in tokens, and hands it out in whole blocks.
struct KvCache {
    capacity: Option<u64>,
    block_tokens: u64,
    reserved: u64,
    /// The longest start that contexts have in common. It is held once.
    common: u64,
    idle: IdleContexts,
    /// As in vLLM, any sequence leaves its blocks in the prefix cache, even a preempted one.
    keeps_all: bool,
}

impl KvCache {
    fn new(config: &Config) -> Self {
        let block_tokens = u64::from(config.block_tokens.max(1));
        let capacity = config.kv_tokens.map(|tokens| (tokens / block_tokens).max(1) * block_tokens);
        let keeps_all = capacity.is_some() && config.prefix_cache && config.policy == Policy::Mixed;
        Self {
            capacity,
            block_tokens,
            reserved: 0,
            common: 0,
            idle: IdleContexts::default(),
            keeps_all,
        }
    }

    fn is_overfull(&self) -> bool {
        self.capacity.is_some_and(|capacity| self.reserved + self.common > capacity)
    }

    /// As in vLLM, the whole prompt must fit, not just its first chunk. An empty cache takes any.
    fn has_room_for(&self, sequence: &Sequence) -> bool {
        let fits = |capacity| self.reserved + self.common + sequence.own_tokens() <= capacity;
        self.reserved == 0 || self.capacity.is_none_or(fits)
    }

    fn reserve(&mut self, sequence: &mut Sequence) {
        if sequence.own_tokens() > sequence.reserved_tokens {
            let needed = sequence.own_tokens().next_multiple_of(self.block_tokens);
            self.reserved += needed - sequence.reserved_tokens;
            sequence.reserved_tokens = needed;
            self.evict();
        }
    }

    fn evict(&mut self) {
        if let Some(capacity) = self.capacity {
            self.idle.shrink_to(capacity.saturating_sub(self.reserved + self.common));
        }
    }

    /// Gives the tokens that it need not compute, as they are still there.
    fn resume(&mut self, sequence: &mut Sequence) -> u64 {
        let common = u64::from(sequence.common_tokens());
        self.common = self.common.max(common);
        let kept = common + self.idle.take(sequence.context_id());
        let mut found = u64::from(sequence.cached_tokens);
        if sequence.job.context.is_some() {
            found = found.min(kept);
        }
        if sequence.scheduled.is_none() {
            sequence.cached_tokens = found as u32;
        } else if self.keeps_all {
            // The last token is always computed, and only whole blocks are found.
            let most = kept.min(sequence.held_tokens() - 1);
            found = found.max(most - most % self.block_tokens);
        }
        found
    }

    fn release(&mut self, sequence: &mut Sequence) {
        if self.keeps_all || sequence.job.context.is_some() {
            let computed = sequence.own_tokens().saturating_sub(sequence.tokens_to_prefill);
            self.idle.put(sequence.context_id(), computed);
        }
        self.reserved -= std::mem::take(&mut sequence.reserved_tokens);
    }
}

impl Batching {
    pub(super) fn new(config: &Config, timer: StepTimer) -> Self {
        Self {
            max_seqs: config.max_seqs,
            token_budget: config.max_batched_tokens.map_or(u64::MAX, |most| most.max(1).into()),
            policy: config.policy,
            plans_ahead: config.plans_ahead,
            streaming: Streaming::new(config),
            timer,
            kv: KvCache::new(config),
            decoding: Vec::new(),
            prefilling: Queue::new(),
            context_tokens: 0,
            step: Step::default(),
            is_stepping: false,
            preemptions: 0,
        }
    }

    fn running(&self) -> usize {
        self.decoding.len() + self.prefilling.len()
    }

    fn begin_step(&mut self, at: RunTime, waiting: &mut Queue) {
        self.preempt(waiting);
        let decode_tokens = match self.policy {
            Policy::Mixed => self.decoding.len() as u64 * self.streaming.tokens_per_step(),
            Policy::PrefillFirst => 0,
        };
        let mut work = self.prefill(at, waiting, self.token_budget.saturating_sub(decode_tokens));
        if self.policy == Policy::Mixed || self.prefilling.is_empty() {
            work.decoding = self.decoding.len() as u64;
            work.context_tokens = self.context_tokens;
        }
        self.step = self.timer.time(at, work);
    }

    /// Sends the newest sequences back to the head of the queue until the rest fit.
    fn preempt(&mut self, waiting: &mut Queue) {
        // One sequence always runs, however large, so that the engine cannot get stuck.
        while self.kv.is_overfull()
            && self.running() > 1
            && let Some(mut newest) = self.take_newest()
        {
            self.kv.release(&mut newest);
            self.preemptions += 1;
            self.kv.evict();
            waiting.push_front(newest);
        }
    }

    fn take_newest(&mut self) -> Option<Sequence> {
        self.prefilling.pop_back().or_else(|| {
            let newest = self.decoding.pop()?;
            self.context_tokens -= newest.held_tokens();
            Some(newest)
        })
    }

    /// Spends `budget` on the prompt that the last step left unfinished, and then on new ones.
    fn prefill(&mut self, at: RunTime, waiting: &mut Queue, budget: u64) -> Work {
        let mut work = Work::default();
        let mut next = 0;
        while work.prefill_tokens < budget
            && (next < self.prefilling.len() || self.admit(at, waiting))
        {
            let sequence = &mut self.prefilling[next];
            let chunk = sequence.tokens_to_prefill.min(budget - work.prefill_tokens);
            work.add_chunk(sequence.held_tokens() - sequence.tokens_to_prefill, chunk);
            sequence.tokens_to_prefill -= chunk;
            next += 1;
        }
        work
    }

    /// Starts the first sequence that waits, and says whether there was one with room to run.
    fn admit(&mut self, at: RunTime, waiting: &mut Queue) -> bool {
        let has_slot = self.running() < self.max_seqs;
        let follows_a_step = self.plans_ahead && self.running() > 0;
        let planned_at = if follows_a_step { at.earlier_by(self.step.duration) } else { at };
        let can_start = |next: &mut Sequence| {
            has_slot && next.job.arrived <= planned_at && self.kv.has_room_for(next)
        };
        let Some(mut next) = waiting.pop_front_if(can_start) else { return false };
        // A preempted sequence has its output so far to compute too.
        next.tokens_to_prefill = next.held_tokens() - self.kv.resume(&mut next);
        next.scheduled.get_or_insert(at);
        self.kv.reserve(&mut next);
        self.prefilling.push_back(next);
        true
    }

    fn end_step(&mut self, at: RunTime, tokens: &mut Vec<Token>) {
        let mut generate = |sequence: &mut Sequence, context_tokens: &mut u64| {
            let goes_on = sequence.step(at, self.streaming, tokens);
            if goes_on {
                *context_tokens += sequence.held_tokens();
                self.kv.reserve(sequence);
            } else {
                self.kv.release(sequence);
            }
            goes_on
        };
        if self.step.decoding > 0 {
            self.context_tokens = 0;
            self.decoding.retain_mut(|sequence| generate(sequence, &mut self.context_tokens));
        }
        while let Some(mut done) = self.prefilling.pop_front_if(|next| next.tokens_to_prefill == 0)
        {
            self.step.first_tokens += u64::from(done.generated == 0);
            if generate(&mut done, &mut self.context_tokens) {
                self.decoding.push(done);
            }
        }
    }
}

impl Scheduler for Batching {
    fn next_change(&self, waiting: &Queue) -> Option<RunTime> {
        if self.is_stepping || self.running() > 0 {
            return Some(self.step.end);
        }
        waiting.front().map(|next| next.job.arrived.max(self.step.end))
    }

    fn change(
        &mut self,
        at: RunTime,
        waiting: &mut Queue,
        tokens: &mut Vec<Token>,
    ) -> Option<Step> {
        self.is_stepping = !self.is_stepping;
        if self.is_stepping {
            self.begin_step(at, waiting);
            return None;
        }
        self.end_step(at, tokens);
        Some(self.step)
    }

    fn cancel(&mut self, id: u64, _: RunTime) {
        let is_cancelled = |sequence: &Sequence| sequence.job.id == id;
        if let Some(index) = self.decoding.iter().position(is_cancelled) {
            let mut sequence = self.decoding.remove(index);
            self.context_tokens -= sequence.held_tokens();
            self.kv.release(&mut sequence);
        } else if let Some(index) = self.prefilling.iter().position(is_cancelled)
            && let Some(mut sequence) = self.prefilling.remove(index)
        {
            self.kv.release(&mut sequence);
        }
    }

    fn describe(&self, stats: &mut Stats) {
        stats.running = self.running();
        stats.preemptions = self.preemptions;
        stats.kv_usage =
            self.kv.capacity.map(|capacity| (self.kv.reserved as f64 / capacity as f64).min(1.0));
    }
}
