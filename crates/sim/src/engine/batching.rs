//! Continuous batching: sequences join and leave between shared steps.

use std::collections::VecDeque;

use tokentime_record::{Nanos, RunTime};

use super::{Config, Costs, Job, Runner, Sequence, Token};

pub(super) struct Batching {
    config: Config,
    costs: Costs,
    running: Vec<Sequence>,
    /// The end of the step under way, or else of the last one.
    step_end: RunTime,
    is_stepping: bool,
}

impl Batching {
    pub(super) fn new(config: Config, costs: Costs) -> Self {
        Self { config, costs, running: Vec::new(), step_end: RunTime::START, is_stepping: false }
    }

    fn begin_step(&mut self, at: RunTime, waiting: &mut VecDeque<Job>) {
        let mut cost =
            self.costs.step.get() + self.costs.step_per_seq.get() * self.running.len() as u64;
        while self.running.len() < self.config.max_seqs
            && let Some(job) = waiting.pop_front_if(|job| job.arrived <= at)
        {
            cost += self.costs.prefill_per_token.get() * u64::from(job.input_tokens);
            self.running.push(Sequence { job, scheduled: at, made: 0 });
        }
        self.step_end = at + Nanos::new(cost);
    }
}

impl Runner for Batching {
    fn next_change(&self, waiting: &VecDeque<Job>) -> Option<RunTime> {
        if self.is_stepping || !self.running.is_empty() {
            return Some(self.step_end);
        }
        waiting.front().map(|job| job.arrived.max(self.step_end))
    }

    fn change(&mut self, at: RunTime, waiting: &mut VecDeque<Job>, tokens: &mut Vec<Token>) {
        self.is_stepping = !self.is_stepping;
        if self.is_stepping {
            return self.begin_step(at, waiting);
        }
        self.running.retain_mut(|sequence| {
            let token = sequence.next_token(at);
            tokens.push(token);
            !token.is_last
        });
    }

    fn cancel(&mut self, id: u64, _: RunTime) {
        self.running.retain(|sequence| sequence.job.id != id);
    }
}
