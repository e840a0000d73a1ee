//! Fixed timing: each sequence's tokens come at set times after it gets a slot.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};

use tokentime_record::{Nanos, RunTime};

use super::{Config, Job, Runner, Sequence, Token};

pub(super) struct Fixed {
    config: Config,
    first: Nanos,
    gap: Nanos,
    running: HashMap<u64, Sequence>,
    /// The next token of each sequence. Those of cancelled ones are passed over when they come.
    due: BinaryHeap<Reverse<(RunTime, u64)>>,
    /// When a full engine last got a free slot.
    freed: RunTime,
}

impl Fixed {
    pub(super) fn new(config: Config, first: Nanos, gap: Nanos) -> Self {
        Self {
            config,
            first,
            gap,
            running: HashMap::new(),
            due: BinaryHeap::new(),
            freed: RunTime::START,
        }
    }

    fn next_admission(&self, waiting: &VecDeque<Job>) -> Option<RunTime> {
        let job = waiting.front().filter(|_| self.running.len() < self.config.max_seqs)?;
        Some(job.arrived.max(self.freed))
    }
}

impl Runner for Fixed {
    fn next_change(&self, waiting: &VecDeque<Job>) -> Option<RunTime> {
        let token = self.due.peek().map(|&Reverse((at, _))| at);
        token.into_iter().chain(self.next_admission(waiting)).min()
    }

    fn change(&mut self, at: RunTime, waiting: &mut VecDeque<Job>, tokens: &mut Vec<Token>) {
        if self.next_admission(waiting) == Some(at)
            && let Some(job) = waiting.pop_front()
        {
            self.due.push(Reverse((at + self.first, job.id)));
            self.running.insert(job.id, Sequence { job, scheduled: at, made: 0 });
        } else if let Some(Reverse((_, id))) = self.due.pop()
            && let Some(sequence) = self.running.get_mut(&id)
        {
            let token = sequence.next_token(at);
            tokens.push(token);
            match token.is_last {
                true => self.cancel(id, at),
                false => self.due.push(Reverse((at + self.gap, id))),
            }
        }
    }

    fn cancel(&mut self, id: u64, now: RunTime) {
        let was_full = self.running.len() == self.config.max_seqs;
        if self.running.remove(&id).is_some() && was_full {
            self.freed = now;
        }
    }
}
