//! Makes the next turns of sessions, on a thread of its own: a long context takes milliseconds to build.

use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};

use tokentime_record::RunTime;
use tokentime_wire::{CallPieces, Trace};
use tokentime_workload::{Ended, Reply, Session, TokenizerError};

use super::Plan;
use super::dispatcher::Ticket;
use super::feeder::prepare;
use super::shared::{PreparedPrompt, Shared};

/// Held by each of a session's turns that is under way. Only this thread locks it.
pub(super) type SessionHandle = Arc<Mutex<Session>>;

/// A turn that succeeded, and that others wait for.
pub(super) struct EndedTurn {
    pub(super) worker: usize,
    pub(super) session: SessionHandle,
    pub(super) ticket: Ticket,
    pub(super) ended: Ended,
    pub(super) answer: Answer,
}

/// A copy of what goes back to the server, as it came.
#[derive(Default)]
pub(super) struct Answer {
    text: String,
    calls: CallPieces,
    tokens: u32,
    had_reasoning: bool,
}

impl Answer {
    pub(super) fn of(trace: &Trace) -> Self {
        let (_, tokens) = trace.counts();
        let (text, calls) = (trace.answer().into(), trace.calls().clone());
        Self { text, calls, tokens, had_reasoning: trace.has_reasoning() }
    }
}

/// What follows an `EndedTurn`: each prompt, with the time when it is due.
pub(super) struct NextTurns {
    pub(super) session: SessionHandle,
    pub(super) ticket: Ticket,
    pub(super) after: RunTime,
    pub(super) turns: Vec<(RunTime, PreparedPrompt)>,
}

/// Answers the workers until all of them have ended.
pub(super) fn make_turns(
    inbox: Receiver<EndedTurn>,
    workers: &[Sender<NextTurns>],
    plan: &Plan,
    shared: &Shared,
) -> Result<(), TokenizerError> {
    tokentime_net::lower_thread_priority();
    for EndedTurn { worker, session, ticket, ended, answer } in inbox {
        if shared.is_over() {
            break;
        }
        let Answer { text, calls, tokens, had_reasoning } = answer;
        let reply = Reply { text, calls: calls.to_calls(), tokens, had_reasoning };
        let made = session.lock().unwrap_or_else(PoisonError::into_inner).next_turns(ended, reply);
        let turns = made?.into_iter().map(|(due, prompt)| (due, prepare(prompt, plan))).collect();
        // A worker that has stopped needs no more turns.
        _ = workers[worker].send(NextTurns { session, ticket, after: ended.end, turns });
        shared.wake(worker);
    }
    Ok(())
}
