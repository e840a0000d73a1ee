//! Spoils requests on their way in, and tokens on their way out.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use tokentime_record::{Nanos, RunTime};

use super::{Faults, Finish, Job, Token};

const STRIKES_AFTER: u32 = 3;

impl Faults {
    fn strikes(self, id: u64) -> bool {
        (id + 1).is_multiple_of(self.every.max(1))
    }

    /// Changes `job` as the faults require, and says how it will end.
    pub(super) fn spoil(self, job: &mut Job) -> Finish {
        job.arrived = job.arrived + self.front_end;
        let (most, finish) = match self.stop_after {
            _ if self.error && self.strikes(job.id) => (STRIKES_AFTER, Finish::Error),
            _ if self.cut && self.strikes(job.id) => (STRIKES_AFTER, Finish::Cut),
            Some(most) if most < job.output_tokens => (most, Finish::Stop),
            _ => (u32::MAX, Finish::Length),
        };
        job.output_tokens = job.output_tokens.min(most);
        finish
    }
}

/// Holds back the tokens of stalled and buffered streams.
pub(super) struct Courier {
    faults: Faults,
    delayed: BinaryHeap<Reverse<Token>>,
    buffered: HashMap<u64, Vec<Token>>,
}

impl Courier {
    pub(super) fn new(faults: Faults) -> Self {
        Self { faults, delayed: BinaryHeap::new(), buffered: HashMap::new() }
    }

    pub(super) fn accept(&mut self, token: Token, out: &mut Vec<Token>) {
        if self.faults.stall > Nanos::ZERO
            && token.number > STRIKES_AFTER
            && self.faults.strikes(token.id)
        {
            self.delayed.push(Reverse(Token { at: token.at + self.faults.stall, ..token }));
        } else {
            self.pass(token, out);
        }
    }

    pub(super) fn next_delivery(&self) -> Option<RunTime> {
        self.delayed.peek().map(|Reverse(token)| token.at)
    }

    /// Says whether a delayed token was due.
    pub(super) fn deliver(&mut self, now: RunTime, out: &mut Vec<Token>) -> bool {
        let due = self.next_delivery().filter(|&at| at <= now).and_then(|_| self.delayed.pop());
        due.map(|Reverse(token)| self.pass(token, out)).is_some()
    }

    pub(super) fn forget(&mut self, id: u64) {
        self.buffered.remove(&id);
    }

    fn pass(&mut self, token: Token, out: &mut Vec<Token>) {
        if !self.faults.buffer {
            return out.push(token);
        }
        self.buffered.entry(token.id).or_default().push(token);
        if token.finish.is_some() {
            out.extend(
                self.buffered
                    .remove(&token.id)
                    .into_iter()
                    .flatten()
                    .map(|held| Token { at: token.at, ..held }),
            );
        }
    }
}
