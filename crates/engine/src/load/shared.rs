//! What the threads of one phase share. Workers lock it once or twice a request, never per token.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use tokentime_net::Waker;
use tokentime_record::{Failure, Nanos, PrefixHashes, Question, RunTime, TextHash};
use tokentime_wire::{Field, Fields};
use tokentime_workload::Position;

use super::dispatcher::{Dispatcher, Next, Ticket};
use super::fail_fast::FailFast;
use super::turn_maker::SessionHandle;

/// How soon a worker asks again when a request is due and its prompt is not ready.
const PROMPT_RETRY: Nanos = Nanos::from_micros(200);

/// The feeder is woken only when `1 / REFILL_DIVISOR` of its buffer is empty, so that this is rare.
const REFILL_DIVISOR: usize = 8;

/// What the end of a request shows about the server.
#[derive(Clone, Copy)]
pub(super) enum Evidence<'a> {
    /// The request was cancelled, or this client could not send it.
    None,
    Success,
    Failure(&'a Failure),
}

/// A prompt, ready to be sent.
pub(super) struct PreparedPrompt {
    pub(super) prompt_json: Arc<Vec<u8>>,
    pub(super) hash: TextHash,
    pub(super) prefix: Option<PrefixHashes>,
    pub(super) text: Option<String>,
    pub(super) input_tokens: u32,
    pub(super) output_tokens: u32,
    pub(super) shared_tokens: Option<u32>,
    pub(super) audio: Option<Nanos>,
    /// The optional fields that suit it.
    pub(super) fields: Fields,
    pub(super) expects_json: bool,
    pub(super) schema: Option<TextHash>,
    pub(super) position: Option<Position>,
    pub(super) session: Option<SessionHandle>,
    /// The session whose cache it fills, in the warm-up.
    pub(super) primes: Option<u64>,
    pub(super) question: Option<Box<Question>>,
}

/// A request that a worker is to send now.
pub(super) struct Assignment {
    /// Its position among all the phase's requests. The ticket's index counts sessions.
    pub(super) number: u64,
    pub(super) ticket: Ticket,
    pub(super) prompt: PreparedPrompt,
    pub(super) fields: Fields,
}

pub(super) struct State {
    pub(super) dispatcher: Dispatcher,
    /// The optional fields that the server has not refused.
    pub(super) fields: Fields,
    pub(super) fail_fast: FailFast,
    pub(super) gave_up: Option<Failure>,
    prompts: VecDeque<PreparedPrompt>,
    /// A request has been due while no prompt was ready.
    pub(super) has_lacked_prompts: bool,
    /// Threads that are not yet ready for the clock to start.
    threads_not_ready: usize,
    feeder_waits: bool,
    /// The feeder goes on when fewer prompts than this are left.
    refill_below: usize,
    pub(super) assigned: u64,
}

impl State {
    pub(super) fn assign(&mut self, ticket: Ticket, prompt: PreparedPrompt) -> Assignment {
        self.assigned += 1;
        Assignment { number: self.assigned - 1, ticket, prompt, fields: self.fields }
    }
}

pub(super) struct Shared<'a> {
    state: Mutex<State>,
    buffer_has_room: Condvar,
    /// How many prompts are made ahead.
    buffer_size: usize,
    wakers: &'a [Waker],
    over: AtomicBool,
}

impl<'a> Shared<'a> {
    pub(super) fn new(
        dispatcher: Dispatcher,
        fields: Fields,
        fail_fast: FailFast,
        buffer_size: usize,
        wakers: &'a [Waker],
    ) -> Self {
        // The feeder has to be ready too.
        let threads_not_ready = wakers.len() + 1;
        let prompts = VecDeque::new();
        let assigned = dispatcher.first_index;
        let state = State {
            dispatcher,
            fields,
            fail_fast,
            gave_up: None,
            prompts,
            has_lacked_prompts: false,
            threads_not_ready,
            feeder_waits: false,
            refill_below: 0,
            assigned,
        };
        Self {
            state: state.into(),
            buffer_has_room: Condvar::new(),
            buffer_size,
            wakers,
            over: false.into(),
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Unlocks, and then wakes the other workers if they have reason to ask again.
    fn publish(&self, mut state: MutexGuard<State>) {
        let must_wake = state.dispatcher.take_wakeup();
        drop(state);
        if must_wake {
            self.wakers.iter().for_each(Waker::wake);
        }
    }

    /// Starts the phase once every thread has called this.
    pub(super) fn ready(&self, now: RunTime) {
        let mut state = self.lock();
        state.threads_not_ready -= 1;
        if state.threads_not_ready == 0 {
            state.dispatcher.start(now);
        }
        self.publish(state);
    }

    /// The worker's next step, and whether it is waiting only because no prompt is ready.
    pub(super) fn next(&self, worker: usize, now: RunTime) -> (Next<Assignment>, bool) {
        let mut state = self.lock();
        let next = match state.dispatcher.offer(worker, now) {
            Next::Send(ticket) => match state.prompts.pop_front() {
                Some(prompt) => Next::Send(state.assign(ticket, prompt)),
                None => {
                    state.has_lacked_prompts = true;
                    return (Next::Wait(Some(now + PROMPT_RETRY)), true);
                }
            },
            Next::Wait(until) => Next::Wait(until),
            Next::Over => Next::Over,
        };
        if let Next::Send(_) = next {
            state.dispatcher.issue(worker);
            if state.feeder_waits && state.prompts.len() < state.refill_below {
                state.feeder_waits = false;
                self.buffer_has_room.notify_one();
            }
        }
        self.publish(state);
        (next, false)
    }

    /// Frees a request's slot, and ends the phase if no request can succeed.
    pub(super) fn release(
        &self,
        worker: usize,
        at: RunTime,
        retry_after: Option<Nanos>,
        evidence: Evidence,
    ) {
        let mut state = self.lock();
        state.dispatcher.release(worker, at, retry_after);
        self.judge(state, evidence);
    }

    /// The same for a turn whose session keeps its slot.
    pub(super) fn observe(&self, evidence: Evidence) {
        self.judge(self.lock(), evidence);
    }

    fn judge(&self, mut state: MutexGuard<State>, evidence: Evidence) {
        let in_flight = state.dispatcher.in_flight;
        let fatal = match evidence {
            Evidence::None => None,
            Evidence::Success => state.fail_fast.observe(None, in_flight),
            Evidence::Failure(failure) => state.fail_fast.observe(Some(failure), in_flight),
        };
        match fatal {
            Some(failure) => {
                state.gave_up.get_or_insert(failure);
                drop(state);
                self.end();
            }
            None => self.publish(state),
        }
    }

    pub(super) fn wake(&self, worker: usize) {
        self.wakers[worker].wake();
    }

    /// Says whether the field was still in use.
    pub(super) fn drop_field(&self, field: Field) -> bool {
        let fields = &mut self.lock().fields;
        let had = fields.has(field);
        fields.set(field, false);
        had
    }

    /// Adds a prompt, and then waits until there is room for another. False once the phase is over.
    pub(super) fn supply(&self, prompt: PreparedPrompt) -> bool {
        let mut state = self.lock();
        let has_started = state.dispatcher.started().is_some();
        let buffer_size = super::feeder::buffer_size_for(&prompt, self.buffer_size, has_started);
        state.refill_below = buffer_size - buffer_size / REFILL_DIVISOR;
        state.prompts.push_back(prompt);
        state.feeder_waits = state.prompts.len() >= buffer_size;
        drop(self.buffer_has_room.wait_while(state, |state| state.feeder_waits && !self.is_over()));
        !self.is_over()
    }

    /// Tells every thread of the phase to finish now.
    pub(super) fn end(&self) {
        let state = self.lock();
        self.over.store(true, Ordering::Relaxed);
        drop(state);
        self.buffer_has_room.notify_one();
        self.wakers.iter().for_each(Waker::wake);
    }

    pub(super) fn is_over(&self) -> bool {
        self.over.load(Ordering::Relaxed)
    }
}
