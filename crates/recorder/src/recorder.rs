//! Starts a recording, takes its requests and ends it.

use std::fmt;
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use tokentime_record::{
    Client, Ending, Entry, Manifest, RunWriter, Server, Software, TextHash, Workload, WriteError,
    spell_mentions,
};

use crate::request_state::RequestState;
use crate::writer::{self, Shared, lock};
use crate::{Options, Request, Submission};

const WRITER_PATIENCE: Duration = Duration::from_secs(10);

/// The run's folder is in use, or cannot be written.
#[derive(Debug)]
pub struct Error(WriteError);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // A recorder's folder is an argument, so there is no setting to mention.
        let spell = |name: &str, _: Option<&str>| (name == "out").then(|| "the recorder".into());
        f.write_str(&spell_mentions(&self.0.to_string(), spell))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}

struct WriterThread {
    ending: Sender<Ending>,
    handle: JoinHandle<Result<(), WriteError>>,
}

/// A recording. If it is dropped without `finish`, its run is stored and marked as partial.
pub struct Recorder {
    shared: Arc<Shared>,
    writer: Mutex<Option<WriterThread>>,
}

impl Recorder {
    /// Starts the clock. `folder` must be new or empty.
    pub fn create(folder: impl AsRef<Path>, options: Options) -> Result<Self, Error> {
        let manifest = Manifest {
            server: Server {
                model: options.model,
                software: options.engine.map(Software::from),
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
        let zero = Instant::now();
        let Manifest { format, tokentime, started_at, .. } =
            Manifest::starting_at(SystemTime::now());
        let manifest = Manifest { format, tokentime, started_at, ..manifest };
        let writer = RunWriter::create(folder, &manifest).map_err(Error)?;
        let shared = Arc::new(Shared { zero, save_text, inbox: Mutex::default() });
        let (ending, receiver) = mpsc::channel();
        let for_thread = shared.clone();
        let handle = thread::spawn(move || writer::write(&for_thread, writer, &receiver));
        Ok(Self { shared, writer: Some(WriterThread { ending, handle }).into() })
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
        submission: Submission,
    ) -> Request {
        let is_scheduled = plan.is_some();
        let mut plan = plan.unwrap_or_default();
        plan.warmup |= submission.warmup;
        plan.input_tokens = submission.input_tokens;
        plan.asked_output_tokens = plan.asked_output_tokens.or(submission.max_tokens);
        plan.prompt_hash = plan.prompt_hash.or_else(|| submission.prompt.map(TextHash::of));
        plan.prompt = submission.prompt.filter(|_| self.shared.save_text).map(String::from);
        let mut inbox = lock(&self.shared.inbox);
        let sent = self.shared.time(submission.at);
        let index = inbox.next_index(plan.warmup);
        if sent.is_none() && !is_scheduled {
            plan.due = self.shared.time(None).unwrap_or_default();
        }
        let (state, checked) =
            RequestState::new(tokentime_record::Request { index, ..plan }, is_scheduled, sent);
        let request =
            Request { shared: self.shared.clone(), state: Arc::new(state.into()), index, at: None };
        inbox.requests.push(request.state.clone());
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

    /// The questions that have ended since the last call.
    #[doc(hidden)]
    pub fn take_graded(&self) -> Vec<tokentime_record::Question> {
        let (taker, graded) = mpsc::channel();
        lock(&self.shared.inbox).takers.push(taker);
        // Only a writer that has failed does not answer, and `finish` reports that.
        graded.recv_timeout(WRITER_PATIENCE).unwrap_or_default()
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
        let mut writer = lock(&self.writer);
        let Some(WriterThread { ending: sender, handle }) = writer.take() else { return Ok(()) };
        if let Some(ending) = ending {
            // If the thread has failed, joining it gives the error.
            _ = sender.send(ending);
        }
        drop(sender);
        handle.join().unwrap_or(Err(WriteError::Crashed)).map_err(Error)
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        _ = self.close(None);
    }
}
