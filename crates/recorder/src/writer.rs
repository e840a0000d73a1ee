//! Stores requests soon after they end, on a thread of its own.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokentime_record::{Ending, Entry, Nanos, Question, RunTime, RunWriter, WriteError};

use crate::request_state::RequestState;

/// How often ended requests are stored, which bounds what a kill can lose.
const STORE_INTERVAL: Duration = Duration::from_millis(200);

/// What the recording threads share.
pub(crate) struct Shared {
    pub(crate) zero: Instant,
    pub(crate) save_text: bool,
    pub(crate) inbox: Mutex<Inbox>,
}

/// What the writer has not seen yet.
#[derive(Default)]
pub(crate) struct Inbox {
    pub(crate) requests: Vec<Arc<Mutex<RequestState>>>,
    pub(crate) entries: Vec<Entry>,
    /// Requests for the questions that have been graded since the last such request.
    pub(crate) takers: Vec<Sender<Vec<Question>>>,
    measured_count: u64,
    warmup_count: u64,
}

impl Inbox {
    /// Numbers a new request. The warm-up's are numbered apart.
    pub(crate) fn next_index(&mut self, warmup: bool) -> u64 {
        let count = if warmup { &mut self.warmup_count } else { &mut self.measured_count };
        let index = *count;
        *count += 1;
        index
    }
}

impl Shared {
    /// `None` for a time before the recorder's.
    pub(crate) fn time(&self, at: Option<Instant>) -> Option<RunTime> {
        let since = at.unwrap_or_else(Instant::now).checked_duration_since(self.zero)?;
        Some(RunTime::START + Nanos::from(since))
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs until it receives the ending. If `ending` is dropped instead, the run gets no end mark.
pub(crate) fn write(
    shared: &Shared,
    mut writer: RunWriter,
    ending: &Receiver<Ending>,
) -> Result<(), WriteError> {
    let mut open = Vec::new();
    let mut graded = Vec::new();
    let mut end = RunTime::START;
    loop {
        let received = ending.recv_timeout(STORE_INTERVAL);
        let is_last = received != Err(RecvTimeoutError::Timeout);
        let takers = std::mem::take(&mut lock(&shared.inbox).takers);
        open.append(&mut lock(&shared.inbox).requests);
        for state in open.extract_if(.., |state| is_last || lock(state).has_ended) {
            let request = lock(&state).take();
            end = end.max(request.end);
            writer.request(&request)?;
            graded.extend(request.question.map(|question| *question));
        }
        for taker in takers {
            _ = taker.send(std::mem::take(&mut graded));
        }
        let entries = std::mem::take(&mut lock(&shared.inbox).entries);
        entries.iter().try_for_each(|entry| writer.log(entry))?;
        match received {
            Ok(ending) => return writer.finish(&Entry::End { at: end, ending, error: None }),
            Err(RecvTimeoutError::Disconnected) => return writer.flush(),
            Err(RecvTimeoutError::Timeout) => writer.flush()?,
        }
    }
}
