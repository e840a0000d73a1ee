//! Creates a run folder and appends to it.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::journal::Journal;
use super::log_file::{CountedEntry, Counts};
use super::{FolderLock, LOG, MANIFEST, REQUESTS};
use crate::{Entry, FORMAT_VERSION, Manifest, Request, Run};

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("{} is not empty, and a run is never overwritten; give ‹out› a new folder", .0.display())]
    Exists(PathBuf),
    #[error("another tokentime is writing to {}; wait for it to end, or give ‹out› a new folder", .0.display())]
    InUse(PathBuf),
    #[error("cannot write the run to {}: {source}; free some space there or give ‹out› another folder", folder.display())]
    Io { folder: PathBuf, source: io::Error },
    #[error(
        "tokentime's writer crashed, so the run is stored only in part; please report this bug"
    )]
    Crashed,
}

const BUFFER_BYTES: usize = 64 << 10;

pub struct RunWriter {
    folder: PathBuf,
    requests: Appender,
    log: Appender,
    journal: Journal,
    _lock: FolderLock,
}

impl RunWriter {
    /// Fails if `folder` holds anything, so that a caller can ask before doing slow work.
    pub fn check_unused(folder: &Path) -> Result<(), WriteError> {
        match fs::read_dir(folder).map(|mut entries| entries.next()) {
            Ok(Some(_)) => Err(WriteError::Exists(folder.into())),
            _ => Ok(()),
        }
    }

    pub fn create(folder: &Path, manifest: &Manifest) -> Result<Self, WriteError> {
        Self::check_unused(folder)?;
        let _lock = FolderLock::acquire(folder)?;
        let failed = |source| WriteError::Io { folder: folder.into(), source };
        // Where folders cannot be locked, creating this file is what claims one.
        let requests = Appender::create(&folder.join(REQUESTS)).map_err(|e| match e.kind() {
            io::ErrorKind::AlreadyExists => WriteError::Exists(folder.into()),
            _ => failed(e),
        })?;
        let log = Appender::create(&folder.join(LOG)).map_err(failed)?;
        // A merged run's manifest may come from shards of an earlier format.
        let manifest = Manifest { format: FORMAT_VERSION, ..manifest.clone() };
        let text = serde_json::to_string_pretty(&manifest).map_err(|e| failed(e.into()))?;
        fs::write(folder.join(MANIFEST), text + "\n").map_err(failed)?;
        Ok(Self { folder: folder.into(), requests, log, journal: Journal::new(folder), _lock })
    }

    /// Stores a run that is held in memory. Its log's end, if it has one, comes last.
    pub fn store(folder: &Path, run: &Run) -> Result<(), WriteError> {
        let mut writer = Self::create(folder, &run.manifest)?;
        run.held.iter().try_for_each(|request| writer.request(request))?;
        writer.flush()?;
        run.log.iter().try_for_each(|entry| writer.log(entry))?;
        writer.flush()
    }

    /// Stores a request that has ended.
    pub fn request(&mut self, request: &Request) -> Result<(), WriteError> {
        self.requests.line(request).map_err(|e| self.failed(e))?;
        self.journal.forget(request);
        Ok(())
    }

    /// The requests that were taken, and have not yet reached the operating system.
    pub fn unflushed_requests(&self) -> u64 {
        self.requests.file.buffer().iter().filter(|&&byte| byte == b'\n').count() as u64
    }

    /// Lets the checkpoints of a request go that will never be stored.
    pub fn forget(&mut self, index: u64) {
        self.journal.forget(&Request { index, ..Request::default() });
    }

    /// Stores what a running request has done since its previous checkpoint.
    pub fn checkpoint(&mut self, checkpoint: &Request) -> Result<(), WriteError> {
        self.journal.add(checkpoint).map_err(|e| self.failed(e))
    }

    /// Numbers the entry, and adds the count of requests to an end entry. A reader can then
    /// detect lost lines.
    pub fn log(&mut self, entry: &Entry) -> Result<(), WriteError> {
        let counts = Counts {
            line: Some(self.log.lines + 1),
            request_lines: matches!(entry, Entry::End { .. }).then_some(self.requests.lines),
        };
        self.log.line(&CountedEntry { entry, counts }).map_err(|e| self.failed(e))
    }

    /// Hands everything to the operating system, where it outlives this process.
    pub fn flush(&mut self) -> Result<(), WriteError> {
        // Requests go first, because flushing the journal deletes the checkpoints of ended requests.
        let flushed = self.requests.flush().and_then(|()| self.journal.flush());
        flushed.and_then(|()| self.log.flush()).map_err(|e| self.failed(e))
    }

    /// Writes the end entry last, because it says that the run is complete.
    pub fn finish(mut self, end: &Entry) -> Result<(), WriteError> {
        self.journal.close().map_err(|e| self.failed(e))?;
        self.flush()?;
        self.log(end)?;
        self.flush()
    }

    fn failed(&self, source: io::Error) -> WriteError {
        WriteError::Io { folder: self.folder.clone(), source }
    }
}

/// A new JSON Lines file.
pub(super) struct Appender {
    file: BufWriter<File>,
    line: Vec<u8>,
    lines: u64,
    pub(super) written: u64,
}

impl Appender {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let file = BufWriter::with_capacity(BUFFER_BYTES, File::create_new(path)?);
        Ok(Self { file, line: Vec::new(), lines: 0, written: 0 })
    }

    pub(super) fn line(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.line.clear();
        serde_json::to_writer(&mut self.line, value)?;
        self.line.push(b'\n');
        self.file.write_all(&self.line)?;
        self.lines += 1;
        self.written += self.line.len() as u64;
        Ok(())
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
