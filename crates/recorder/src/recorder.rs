//! Starts a recording, takes its requests and ends it.

use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Instant, SystemTime};

use tokentime_record::{
    Client, Ending, Entry, Manifest, RunWriter, Server, TextHash, Workload, WriteError,
};

use crate::scribe::{self, Shared, lock};
use crate::track::Track;
use crate::{Options, Request, Submission};

/// The run's folder is in use, or cannot be written.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(WriteError);

type Scribe = (Sender<Ending>, JoinHandle<Result<(), WriteError>>);

/// A recording. If it is dropped without `finish`, its run is stored and marked as partial.
pub struct Recorder {
    shared: Arc<Shared>,
    scribe: Mutex<Option<Scribe>>,
}

impl Recorder {
    /// Starts the clock. `folder` must be new or empty.
    pub fn create(folder: impl AsRef<Path>, options: Options) -> Result<Self, Error> {
        let manifest = Manifest {
            server: Server {
                model: options.model,
                software: options.engine,
                in_process: true,
                ..Server::default()
            },
            workload: Workload::unknown(),
            client: Client::here(),
            ..Manifest::default()
        };
        Self::of_manifest(folder.as_ref(), manifest, options.save_text)
    }

    #[doc(hidden)]
    pub fn of_manifest(folder: &Path, manifest: Manifest, save_text: bool) -> Result<Self, Error> {
        let (zero, Manifest { format, tokentime, started_at, .. }) =
            (Instant::now(), Manifest::starting_at(SystemTime::now()));
        let manifest = Manifest { format, tokentime, started_at, ..manifest };
        let writer = RunWriter::create(folder, &manifest).map_err(Error)?;
        let (shared, (sender, ending)) =
            (Arc::new(Shared { zero, save_text, inbox: Mutex::default() }), mpsc::channel());
        let own = shared.clone();
        let scribe = thread::spawn(move || scribe::write(&own, writer, &ending));
        Ok(Self { shared, scribe: Some((sender, scribe)).into() })
    }

    /// When its clock started. No event can be earlier.
    pub fn started(&self) -> Instant {
        self.shared.zero
    }

    /// A request was handed to the engine. Its latencies count from here.
    pub fn submitted(&self, submission: Submission) -> Request {
        self.submitted_as(None, submission)
    }

    /// `plan` is what one of tokentime's own workloads knows of it.
    #[doc(hidden)]
    pub fn submitted_as(
        &self,
        plan: Option<tokentime_record::Request>,
        told: Submission,
    ) -> Request {
        let (is_scheduled, mut plan) = (plan.is_some(), plan.unwrap_or_default());
        plan.warmup |= told.warmup;
        plan.input_tokens = told.input_tokens;
        plan.asked_output_tokens = plan.asked_output_tokens.or(told.max_tokens);
        plan.prompt_hash = plan.prompt_hash.or_else(|| told.prompt.map(TextHash::of));
        plan.prompt = told.prompt.filter(|_| self.shared.save_text).map(String::from);
        let mut inbox = lock(&self.shared.inbox);
        let (count, sent) =
            (&mut inbox.counts[usize::from(plan.warmup)], self.shared.time(told.at));
        let index = std::mem::replace(count, *count + 1);
        if sent.is_none() && !is_scheduled {
            plan.due = self.shared.time(None).unwrap_or_default();
        }
        let (track, checked) =
            Track::new(tokentime_record::Request { index, ..plan }, is_scheduled, sent);
        let request =
            Request { shared: self.shared.clone(), track: Arc::new(track.into()), index, at: None };
        inbox.tracks.push(request.track.clone());
        drop(inbox);
        if checked.is_err() {
            request.record(|_, _| checked);
        }
        request
    }

    /// Adds a note to the report.
    pub fn note(&self, message: impl Into<String>) {
        self.log(Entry::Note { message: message.into() });
    }

    #[doc(hidden)]
    pub fn log(&self, entry: Entry) {
        lock(&self.shared.inbox).entries.push(entry);
    }

    /// Stores the rest and marks the run as complete. Later events are not stored.
    pub fn finish(&self) -> Result<(), Error> {
        self.close(Some(Ending::Done))
    }

    /// The same, for a run that was cut short.
    pub fn interrupt(&self) -> Result<(), Error> {
        self.close(Some(Ending::Interrupted))
    }

    fn close(&self, ending: Option<Ending>) -> Result<(), Error> {
        // The lock is held throughout, so that a second caller returns only once all is stored.
        let mut scribe = lock(&self.scribe);
        let Some((sender, thread)) = scribe.take() else { return Ok(()) };
        ending.into_iter().for_each(|ending| _ = sender.send(ending));
        drop(sender);
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(Error)
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        _ = self.close(None);
    }
}
