//! Stores what is observed. A disk that refuses it costs the record, and never the traffic.

use std::collections::BTreeMap;
use std::path::Path;

use tokentime_export::Spans;
use tokentime_proxy::Sink;
use tokentime_record::{Ending, Entry, Manifest, Nanos, Request, RunTime, RunWriter, WriteError};

use super::window::Window;
use crate::{Outcome, Result};

const FLUSH_INTERVAL: Nanos = Nanos::from_millis(100);
/// What was not recorded is logged this often, so that the log stays small.
const COUNT_INTERVAL: Nanos = Nanos::from_secs(10);
const DISK: &str = "the disk refused them";

pub(super) struct Store {
    writer: RunWriter,
    pub(super) window: Window,
    spans: Option<Spans>,
    /// By cause, since they were last logged.
    unrecorded: BTreeMap<String, u64>,
    /// The requests that the disk refused.
    refused: u64,
    error: Option<WriteError>,
    has_said_error: bool,
    next_flush: RunTime,
    next_count: RunTime,
}

impl Store {
    pub(super) fn create(folder: &Path, manifest: &Manifest, makes_spans: bool) -> Result<Self> {
        Ok(Self {
            writer: RunWriter::create(folder, manifest)?,
            window: Window::default(),
            spans: makes_spans.then(|| Spans::new(manifest)),
            unrecorded: BTreeMap::new(),
            refused: 0,
            error: None,
            has_said_error: false,
            next_flush: RunTime::START,
            next_count: RunTime::START,
        })
    }

    pub(super) fn log(&mut self, entry: Entry) {
        let written = self.writer.log(&entry);
        self.check(written);
        if let Entry::Server(sample) = entry {
            self.window.add_sample(*sample);
        }
    }

    fn check(&mut self, written: std::result::Result<(), WriteError>) -> bool {
        written.map_err(|error| self.error = Some(error)).is_ok()
    }

    /// Gives what the user should hear, the first time that the disk refuses.
    pub(super) fn flush(&mut self, now: RunTime) -> Option<String> {
        if now < self.next_flush {
            return None;
        }
        self.next_flush = now + FLUSH_INTERVAL;
        self.window.trim(now);
        if now >= self.next_count && self.log_unrecorded() {
            self.next_count = now + COUNT_INTERVAL;
        }
        let flushed = self.writer.flush();
        self.check(flushed);
        let error =
            self.error.as_ref().filter(|_| !std::mem::replace(&mut self.has_said_error, true))?;
        Some(format!("Warning: {error}. Traffic goes on, and what is not recorded is counted."))
    }

    /// True if there were any.
    fn log_unrecorded(&mut self) -> bool {
        let had_any = !self.unrecorded.is_empty();
        self.unrecorded.retain(|cause, &mut count| {
            self.writer.log(&Entry::Unrecorded { count, cause: cause.clone() }).is_err()
        });
        had_any
    }

    pub(super) fn take_spans(&mut self, now: RunTime) -> Option<Spans> {
        Some(self.spans.as_mut()?.take(now))
    }

    pub(super) fn finish(mut self, at: RunTime, was_cut_short: bool) -> Outcome {
        if self.writer.flush().is_err() {
            let lost = self.writer.unflushed_requests();
            self.unrecorded(lost, DISK);
            self.refused += lost;
        }
        self.log_unrecorded();
        let ending = if was_cut_short { Ending::Interrupted } else { Ending::Done };
        match self.writer.finish(&Entry::End { at, ending, error: None }) {
            Err(error) => Outcome::Broken(
                format!("{error}. Requests that passed and were not recorded: {}", self.refused)
                    .into(),
            ),
            Ok(()) if was_cut_short => Outcome::Interrupted,
            Ok(()) => Outcome::Done,
        }
    }
}

impl Sink for Store {
    fn request(&mut self, request: Request) {
        let written = self.writer.request(&request);
        if !self.check(written) {
            self.refused += 1;
            self.writer.forget(request.index);
            self.unrecorded(1, DISK);
        }
        self.spans.iter_mut().for_each(|spans| spans.add(&request));
        self.window.add(request);
    }

    fn checkpoint(&mut self, checkpoint: &Request) {
        let written = self.writer.checkpoint(checkpoint);
        self.check(written);
        self.window.add_checkpoint(checkpoint);
    }

    fn forget(&mut self, index: u64) {
        self.writer.forget(index);
        self.window.forget(index);
    }

    fn unrecorded(&mut self, count: u64, cause: &str) {
        if count > 0 {
            *self.unrecorded.entry(cause.into()).or_default() += count;
        }
    }
}
