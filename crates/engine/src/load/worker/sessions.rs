//! Carries a session from one turn to the next. It keeps its slot until none of its turns is left.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};

use tokentime_record::RunTime;
use tokentime_workload::Ended;

use super::Worker;
use super::job::Job;
use crate::load::dispatcher::Ticket;
use crate::load::shared::{Evidence, PreparedPrompt};
use crate::load::turn_maker::{Answer, EndedTurn, NextTurns, SessionHandle};

/// A worker's sessions that are between two turns.
pub(in crate::load) struct Sessions {
    to_maker: Sender<EndedTurn>,
    from_maker: Receiver<NextTurns>,
    being_made: usize,
    /// By when each is due, or when the duration ends if that is sooner; and then in the order made.
    pending: BTreeMap<(RunTime, u64), PendingTurn>,
    made: u64,
}

struct PendingTurn {
    session: SessionHandle,
    ticket: Ticket,
    prompt: PreparedPrompt,
}

impl Sessions {
    pub(in crate::load) fn new(
        to_maker: Sender<EndedTurn>,
        from_maker: Receiver<NextTurns>,
    ) -> Self {
        Self { to_maker, from_maker, being_made: 0, pending: BTreeMap::new(), made: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.being_made == 0 && self.pending.is_empty()
    }

    pub(super) fn next_due(&self) -> Option<RunTime> {
        self.pending.first_key_value().map(|(&(at, _), _)| at)
    }
}

impl Worker<'_> {
    /// Passes on a job that ended `at`: to the turns that wait for it, or else its slot to the next request.
    pub(super) fn leave_slot(&mut self, job: &mut Job, at: RunTime, evidence: Evidence) {
        let followed =
            job.position.filter(|own| own.is_followed && matches!(evidence, Evidence::Success));
        match (job.session.take(), followed) {
            (Some(session), Some(position)) => {
                let answer = if position.needs_reply {
                    Answer::of(job.reply.trace())
                } else {
                    Answer::default()
                };
                let ended = Ended { turn: position.turn, due: job.ticket.due, end: at };
                let turn =
                    EndedTurn { worker: self.id, session, ticket: job.ticket, ended, answer };
                // The maker is gone only after an error, which ends the run by itself.
                self.sessions.being_made += usize::from(self.sessions.to_maker.send(turn).is_ok());
                self.shared.observe(evidence);
            }
            (Some(session), None) if Arc::strong_count(&session) > 1 => {
                self.shared.observe(evidence)
            }
            _ => self.shared.release(self.id, at, job.request.retry_after, evidence),
        }
    }

    /// Frees the slot if no other turn of the session is under way.
    fn leave_session(&mut self, session: SessionHandle, at: RunTime) {
        if Arc::into_inner(session).is_some() {
            self.shared.release(self.id, at, None, Evidence::None);
            self.dispatch_soon();
        }
    }

    pub(super) fn take_made_turns(&mut self) {
        while self.sessions.being_made > 0
            && let Ok(NextTurns { session, ticket, after, turns }) =
                self.sessions.from_maker.try_recv()
        {
            self.sessions.being_made -= 1;
            let end = self.shared.lock().dispatcher.end();
            for (due, prompt) in turns {
                let ticket = Ticket { due, slot_freed: None, ..ticket };
                self.sessions.made += 1;
                let key = (end.map_or(due, |end| due.min(end)), self.sessions.made);
                self.sessions
                    .pending
                    .insert(key, PendingTurn { session: session.clone(), ticket, prompt });
            }
            self.leave_session(session, after);
        }
    }

    /// Sends up to `most` turns that are due.
    pub(super) fn send_due_turns(&mut self, most: usize) {
        for sent in 0..most {
            let is_due = |at| at <= self.now() && !self.must_read(sent, self.now());
            if !self.sessions.next_due().is_some_and(is_due) {
                return;
            }
            let Some(((at, _), PendingTurn { session, ticket, prompt })) =
                self.sessions.pending.pop_first()
            else {
                return;
            };
            if at < ticket.due {
                // The duration ended during the pause.
                self.leave_session(session, at);
                continue;
            }
            let assignment = self
                .shared
                .lock()
                .assign(ticket, PreparedPrompt { session: Some(session), ..prompt });
            self.in_flight += 1;
            self.start_request(Job::new(assignment, self.warmup, self.plan), true);
        }
    }
}
