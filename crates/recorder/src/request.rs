//! The handle that takes one request's events.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokentime_record::{Entry, ErrorKind, Failure, RunTime, Status};

use crate::scribe::{Shared, lock};
use crate::track::{Checked, Track};
use crate::{Outcome, Tokens};

const MAX_MESSAGE: usize = 500;

/// A request that has been submitted. Its clones are the same request.
#[derive(Clone)]
pub struct Request {
    pub(crate) shared: Arc<Shared>,
    pub(crate) track: Arc<Mutex<Track>>,
    pub(crate) index: u64,
    pub(crate) at: Option<Instant>,
}

impl Request {
    /// The same request, for an event that happened at `time` and not now.
    #[must_use]
    pub fn at(&self, time: Instant) -> Self {
        Self { at: Some(time), ..self.clone() }
    }

    /// It left the engine's queue. This splits its TTFT into queue and prefill.
    pub fn scheduled(&self) {
        self.record(Track::scheduled);
    }

    /// The engine made these tokens.
    pub fn tokens(&self, tokens: impl Into<Tokens>) {
        self.record(|track, at| track.tokens(tokens.into(), at));
    }

    /// Says that its output tokens are not the engine's own count.
    pub fn estimated(&self) {
        lock(&self.track).estimated();
    }

    /// It succeeded.
    pub fn finished(&self) {
        self.finished_with(Outcome::default());
    }

    /// It succeeded, and this is known of it.
    pub fn finished_with(&self, outcome: Outcome) {
        self.record(|track, at| {
            track.learn(outcome, self.shared.save_text).and(track.end(Status::Ok, None, at))
        });
    }

    /// It failed. The message's start is stored, so keep secrets out of it.
    pub fn failed(&self, message: &str) {
        let failure = Failure::new(
            ErrorKind::StreamError,
            String::from_iter(message.chars().take(MAX_MESSAGE)),
        );
        self.record(|track, at| track.end(Status::Failed, Some(failure), at));
    }

    /// It was dropped on purpose.
    pub fn cancelled(&self) {
        self.record(|track, at| track.end(Status::Cancelled, None, at));
    }

    /// It was still running when the run stopped. One that is never ended stops at its last event.
    pub fn unfinished(&self) {
        self.record(
            |track, at| {
                if track.has_ended { Ok(()) } else { track.end(Status::Unfinished, None, at) }
            },
        );
    }

    /// Whether one of the events that end it has come.
    pub fn has_ended(&self) -> bool {
        lock(&self.track).has_ended
    }

    pub(crate) fn record(&self, event: impl FnOnce(&mut Track, Option<RunTime>) -> Checked) {
        let mut track = lock(&self.track);
        // The clock is read under the lock, so that two threads cannot put their events out of order.
        let checked = event(&mut track, self.shared.time(self.at));
        if let Err(what) = checked
            && !std::mem::replace(&mut track.is_flagged, true)
        {
            drop(track);
            let entry = Entry::OutOfOrder { index: self.index, message: what.into() };
            lock(&self.shared.inbox).entries.push(entry);
        }
    }
}
