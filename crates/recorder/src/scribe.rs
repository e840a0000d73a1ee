//! Stores requests soon after they end, on a thread of its own.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokentime_record::{Ending, Entry, Nanos, RunTime, RunWriter, WriteError};

use crate::track::Track;

const EVERY: Duration = Duration::from_millis(200);

/// What the recording threads share.
pub(crate) struct Shared {
    pub(crate) zero: Instant,
    pub(crate) save_text: bool,
    pub(crate) inbox: Mutex<Inbox>,
}

/// What the scribe has not seen yet.
#[derive(Default)]
pub(crate) struct Inbox {
    pub(crate) tracks: Vec<Arc<Mutex<Track>>>,
    pub(crate) entries: Vec<Entry>,
    /// How many were submitted: measured, and of the warm-up.
    pub(crate) counts: [u64; 2],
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

/// Runs until it is told the ending. If `ending` is dropped instead, the run gets no end mark.
pub(crate) fn write(
    shared: &Shared,
    mut writer: RunWriter,
    ending: &Receiver<Ending>,
) -> Result<(), WriteError> {
    let (mut open, mut end) = (Vec::new(), RunTime::START);
    loop {
        let told = ending.recv_timeout(EVERY);
        let is_last = told != Err(RecvTimeoutError::Timeout);
        open.append(&mut lock(&shared.inbox).tracks);
        for track in open.extract_if(.., |track| is_last || lock(track).has_ended) {
            let request = lock(&track).take();
            end = end.max(request.end);
            writer.request(&request)?;
        }
        let entries = std::mem::take(&mut lock(&shared.inbox).entries);
        entries.iter().try_for_each(|entry| writer.log(entry))?;
        match told {
            Ok(ending) => return writer.finish(&Entry::End { at: end, ending, error: None }),
            Err(RecvTimeoutError::Disconnected) => return writer.flush(),
            Err(RecvTimeoutError::Timeout) => writer.flush()?,
        }
    }
}
