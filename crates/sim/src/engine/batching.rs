//! Continuous batching: which sequences are in each step. `cost` says how long the step takes.

use tokentime_record::RunTime;

use super::cost::{StepTimer, Work};
use super::kv_cache::KvCache;
use super::{Config, Policy, Queue, Scheduler, Sequence, Stats, Step, Streaming, Token};

pub(super) struct Batching {
    max_seqs: usize,
    token_budget: u64,
    policy: Policy,
    plans_ahead: bool,
    output_reserve: f64,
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

impl Batching {
    pub(super) fn new(config: &Config, timer: StepTimer) -> Self {
        Self {
            max_seqs: config.max_seqs,
            token_budget: config.max_batched_tokens.map_or(u64::MAX, |most| most.max(1).into()),
            policy: config.policy,
            plans_ahead: config.plans_ahead,
            output_reserve: config.output_reserve,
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
            has_slot
                && next.job.arrived <= planned_at
                && self.kv.has_room_for(next, self.kept_back(next))
        };
        let Some(mut next) = waiting.pop_front_if(can_start) else { return false };
        // A preempted sequence has its output so far to compute too.
        next.tokens_to_prefill = self.kv.resume(&mut next);
        next.scheduled.get_or_insert(at);
        self.kv.reserve(&mut next);
        self.prefilling.push_back(next);
        true
    }

    fn kept_back(&self, next: &Sequence) -> u64 {
        if self.output_reserve == 0.0 {
            return 0;
        }
        let all = self.decoding.iter().chain(&self.prefilling).chain([next]);
        (self.output_reserve * all.map(Sequence::output_to_come).sum::<u64>() as f64) as u64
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

    fn step_under_way(&self) -> Option<Step> {
        self.is_stepping.then_some(self.step)
    }

    fn hold_until(&mut self, end: RunTime) {
        self.step.duration = self.step.duration + end.past(self.step.end);
        self.step.end = end;
    }

    fn describe(&self, stats: &mut Stats) {
        stats.running = self.running();
        stats.preemptions = self.preemptions;
        stats.kv_usage = self.kv.usage();
    }
}
