//! The engine itself: a front end, the pools that take its requests, and their tokens.
//! The caller supplies the time, so tests can run it on a simulated clock.

mod batching;
mod cache;
mod config;
mod contexts;
mod cost;
mod curve;
mod faults;
mod fixed;
mod kv_cache;
mod pool;
mod replica;
mod sequence;
mod split;
mod stats;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use tokentime_record::{Nanos, RunTime};

pub use cache::BLOCK_TOKENS;
pub use config::{Config, Costs, CpuCache, Drafting, Faults, Pauses, Policy, Split, Timing};
pub use cost::Step;
pub use curve::{Curve, Curves};
use faults::Delivery;
use pool::Pool;
use replica::Replica;
use sequence::{Sequence, Streaming};
use split::PrefillPool;
use stats::Stats;

#[derive(Clone, Debug, Default)]
pub struct Job {
    pub id: u64,
    pub arrived: RunTime,
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// For each whole block of the prompt, a hash of it and all before it.
    pub blocks: Vec<u64>,
    /// Its first tokens that an earlier prompt had too, if the caller knows that without `blocks`.
    pub shared_tokens: u32,
    /// With this, the shared tokens are found only while the KV cache still has them.
    pub context: Option<Context>,
    /// The same, for a request outside a session.
    pub prefix: Option<Prefix>,
}

/// A start that several prompts have.
#[derive(Clone, Copy, Debug)]
pub struct Prefix {
    pub id: u64,
    pub tokens: u32,
}

/// One agent's growing prompt.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    pub id: u64,
    /// Its first tokens, which other contexts have too and so keep in the cache.
    pub common_tokens: u32,
    /// Requests with the same number go to the same replica.
    pub route: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finish {
    Length,
    Stop,
    /// An error event ends the stream.
    Error,
    /// The connection closes with no finish reason.
    Cut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token {
    /// When it leaves the server.
    pub at: RunTime,
    pub id: u64,
    /// From 1.
    pub number: u32,
    /// The tokens in its event, of which it is the last. More than one under a stream interval.
    pub count: u32,
    /// Only the last has one.
    pub finish: Option<Finish>,
    /// The replica, or the rank among those of all replicas, from 0.
    pub engine: u32,
    /// When its sequence joined the queue or left a prefill server, began to run, and made its first token.
    pub queued: RunTime,
    pub scheduled: RunTime,
    pub first: RunTime,
    pub cached_tokens: u32,
    pub drafts: Drafts,
}

/// A sequence's speculation so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Drafts {
    pub steps: u32,
    pub drafted: u32,
    pub accepted: u32,
}

/// A number from 0 to 1 that is the same on every run.
fn chance(id: u64, position: u32, step: u32) -> f64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((id, position, step)) as f64
        / (u64::MAX as f64 * (1.0 + f64::EPSILON))
}

type Queue = VecDeque<Sequence>;

/// Decides when the tokens of running sequences come.
trait Scheduler: Send {
    /// When something next happens, given the sequences that wait.
    fn next_change(&self, waiting: &Queue) -> Option<RunTime>;

    /// Makes that change, which is due `at`, and gives the step that it ended, if any.
    fn change(&mut self, at: RunTime, waiting: &mut Queue, tokens: &mut Vec<Token>)
    -> Option<Step>;

    fn cancel(&mut self, id: u64, now: RunTime);

    fn step_under_way(&self) -> Option<Step> {
        None
    }

    /// No step ends, or begins, before `end`.
    fn hold_until(&mut self, _end: RunTime) {}

    /// Fills in what only the scheduler knows.
    fn describe(&self, stats: &mut Stats);
}

pub struct Engine {
    faults: Faults,
    /// Requests in the serial front end. Each one's `arrived` is when it will leave.
    front_end: VecDeque<Job>,
    front_end_free: RunTime,
    prefill: Option<PrefillPool>,
    pool: Pool,
    delivery: Delivery,
    generated: Vec<Token>,
    ended_step: Option<Step>,
    /// Kept, since it is asked for far more often than it changes.
    next: Option<(RunTime, Change)>,
}

/// Changes that are due at the same time are made in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    Delivery,
    FrontEnd,
    Prefill(usize),
    Engine(usize),
}

impl Engine {
    pub fn new(config: &Config) -> Self {
        let pools = config.split.map(|split| PrefillPool::new(config, split));
        let (prefill, pool) =
            pools.map_or_else(|| (None, Pool::new(config)), |(one, other)| (Some(one), other));
        Self {
            faults: config.faults,
            front_end: VecDeque::new(),
            front_end_free: RunTime::START,
            prefill,
            pool,
            delivery: Delivery::new(config.faults),
            generated: Vec::new(),
            ended_step: None,
            next: None,
        }
    }

    pub fn submit(&mut self, job: Job) {
        let by_tokens =
            self.faults.serial_per_1k_tokens.get().saturating_mul(job.input_tokens.into()) / 1000;
        let work = self.faults.serial_front_end + Nanos::new(by_tokens);
        if work == Nanos::ZERO {
            self.route(job);
        } else {
            self.front_end_free = self.front_end_free.max(job.arrived) + work;
            self.front_end.push_back(Job { arrived: self.front_end_free, ..job });
        }
        self.next = self.earliest_change();
    }

    fn route(&mut self, mut job: Job) {
        let finish = self.faults.apply(&mut job);
        if let Some(prefill) = &mut self.prefill {
            return prefill.submit(job, finish);
        }
        let engine = self.pool.route(&job);
        self.pool.engines[engine].submit(job, finish);
    }

    pub fn cancel(&mut self, id: u64, now: RunTime) {
        self.front_end.retain(|job| job.id != id);
        self.forget(id, |engine| engine.cancel(id, now));
    }

    /// As `cancel`, for the oldest request of all. It need not look through long queues.
    pub fn cancel_oldest(&mut self, id: u64, now: RunTime) {
        self.front_end.pop_front_if(|job| job.id == id);
        // Several prefill servers hand requests over in any order.
        let cancel = if self.prefill.is_some() { Replica::cancel } else { Replica::cancel_oldest };
        self.forget(id, |engine| cancel(engine, id, now));
    }

    fn forget(&mut self, id: u64, cancel: impl Fn(&mut Replica)) {
        let prefill =
            self.prefill.as_mut().and_then(|own| own.jobs.remove(&id).and(Some(&mut own.pool)));
        prefill.unwrap_or(&mut self.pool).engines.iter_mut().for_each(cancel);
        self.delivery.forget(id);
        self.next = self.earliest_change();
    }

    /// When something next happens; `None` if the engine is idle.
    pub fn next_change(&self) -> Option<RunTime> {
        self.next.map(|(at, _)| at)
    }

    fn earliest_change(&self) -> Option<(RunTime, Change)> {
        let delivery = self.delivery.next_delivery().map(|at| (at, Change::Delivery));
        let front_end = self.front_end.front().map(|job| (job.arrived, Change::FrontEnd));
        let prefill = self.prefill.as_ref().and_then(|own| own.pool.next_change());
        let prefill = prefill.map(|(at, engine)| (at, Change::Prefill(engine)));
        let engine = self.pool.next_change().map(|(at, engine)| (at, Change::Engine(engine)));
        [delivery, front_end, prefill, engine].into_iter().flatten().min()
    }

    /// Makes the next change if it is due by `now`, and says whether there was one.
    pub fn advance(&mut self, now: RunTime, tokens: &mut Vec<Token>) -> bool {
        self.ended_step = None;
        let Some((at, change)) = self.next.filter(|&(at, _)| at <= now) else {
            return false;
        };
        match change {
            Change::Delivery => self.delivery.deliver_next(tokens),
            Change::FrontEnd => {
                if let Some(job) = self.front_end.pop_front() {
                    self.route(job);
                }
            }
            Change::Prefill(engine) => {
                self.prefill.iter_mut().for_each(|own| own.change(engine, at, &mut self.pool));
            }
            Change::Engine(engine) => {
                self.ended_step = self.pool.change(engine, at, &mut self.generated);
                for token in self.generated.drain(..) {
                    self.delivery.accept(token, tokens);
                }
            }
        }
        self.next = self.earliest_change();
        true
    }

    /// The step that the last call of `advance` ended. Fixed timing has no steps.
    pub fn ended_step(&self) -> Option<Step> {
        self.ended_step
    }

    pub fn preemptions(&self) -> u64 {
        self.pool.engines.iter().map(|replica| replica.stats().preemptions).sum()
    }

    /// The text of `/metrics`. Replicas differ in their `engine` label, as vLLM's do.
    pub fn prometheus(&self) -> String {
        let replicas = self.pool.engines.iter().enumerate();
        let pages = replicas.map(|(number, replica)| replica.stats().prometheus(number));
        pages.chain(["tokentime_simulated 1\n".into()]).collect()
    }
}
