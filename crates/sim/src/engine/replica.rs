//! One copy of the engine, with its own queue, caches, counters and steps.

use tokentime_record::{Nanos, RunTime};

use super::batching::Batching;
use super::cache::PrefixCache;
use super::cost::StepTimer;
use super::fixed::Fixed;
use super::{Config, Finish, Job, Queue, Scheduler, Sequence, Stats, Step, Timing, Token};

pub(super) struct Replica {
    number: u32,
    waiting: Queue,
    scheduler: Box<dyn Scheduler>,
    cache: PrefixCache,
    stats: Stats,
}

impl Replica {
    pub(super) fn new(config: &Config, number: u32, speed: f64) -> Self {
        let scaled = |time: Nanos| Nanos::new((time.get() as f64 / speed).round() as u64);
        let scheduler: Box<dyn Scheduler> = match config.timing {
            Timing::Batching(costs) => {
                Box::new(Batching::new(config, StepTimer::new(config, costs, number, speed)))
            }
            Timing::Fixed { first, gap } => {
                Box::new(Fixed::new(config, scaled(first), scaled(gap)))
            }
        };
        let cache = PrefixCache::new(config.prefix_cache);
        Self { number, waiting: Queue::new(), scheduler, cache, stats: Stats::default() }
    }

    pub(super) fn submit(&mut self, mut job: Job, finish: Finish) {
        // The last token of a prompt is always computed, to get the first of the reply.
        let blocks = std::mem::take(&mut job.blocks);
        let cached_tokens =
            self.cache.insert(&blocks, job.shared_tokens).min(job.input_tokens.saturating_sub(1));
        self.stats.add_prompt(job.input_tokens, cached_tokens);
        self.receive(Sequence::new(job, finish, cached_tokens));
    }

    /// Its `arrived` may lie ahead, but not before that of an earlier one.
    pub(super) fn receive(&mut self, mut sequence: Sequence) {
        sequence.engine = self.number;
        self.waiting.push_back(sequence);
    }

    pub(super) fn step_under_way(&self) -> Option<Step> {
        self.scheduler.step_under_way()
    }

    pub(super) fn hold_until(&mut self, end: RunTime) {
        self.scheduler.hold_until(end);
    }

    /// As vLLM's balancer counts it.
    pub(super) fn load(&self) -> usize {
        let stats = self.stats();
        stats.waiting + stats.running
    }

    pub(super) fn cancel(&mut self, id: u64, now: RunTime) {
        self.waiting.retain(|sequence| sequence.job.id != id);
        self.scheduler.cancel(id, now);
    }

    pub(super) fn cancel_oldest(&mut self, id: u64, now: RunTime) {
        self.waiting.pop_front_if(|sequence| sequence.job.id == id);
        self.scheduler.cancel(id, now);
    }

    pub(super) fn next_change(&self) -> Option<RunTime> {
        self.scheduler.next_change(&self.waiting)
    }

    /// Makes the change that is due `at`, and gives the step that it ended, if any.
    pub(super) fn change(&mut self, at: RunTime, tokens: &mut Vec<Token>) -> Option<Step> {
        let earlier = tokens.len();
        let step = self.scheduler.change(at, &mut self.waiting, tokens);
        for token in &tokens[earlier..] {
            self.stats.add_token(token);
        }
        step
    }

    pub(super) fn stats(&self) -> Stats {
        let mut stats = Stats { waiting: self.waiting.len(), ..self.stats };
        self.scheduler.describe(&mut stats);
        stats
    }
}
