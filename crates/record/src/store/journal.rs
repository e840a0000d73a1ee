//! Keeps the token events of running requests on disk, so that a kill loses at most a second.
//!
//! Stretches are appended to numbered files. A file is removed once each request in it has
//! ended, so the journal stays small and a finished run has none.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::write::Appender;
use super::{Lines, ReadError};
use crate::Request;

const FILE_BYTES: u64 = 16 << 20;
const PREFIX: &str = "in-flight-";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    warmup: bool,
    index: u64,
}

impl From<&Request> for Key {
    fn from(request: &Request) -> Self {
        Self { warmup: request.warmup, index: request.index }
    }
}

pub(super) struct Journal {
    folder: PathBuf,
    /// Each file with the requests in it that are still running; the last may be `current`.
    files: Vec<(PathBuf, HashSet<Key>)>,
    current: Option<Appender>,
    created: u64,
}

impl Journal {
    pub(super) fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), files: Vec::new(), current: None, created: 0 }
    }

    pub(super) fn add(&mut self, stretch: &Request) -> io::Result<()> {
        let file = match &mut self.current {
            Some(file) => file,
            None => {
                let path = self.folder.join(format!("{PREFIX}{:08}.jsonl", self.created));
                let file = Appender::create(&path)?;
                self.created += 1;
                self.files.push((path, HashSet::new()));
                self.current.insert(file)
            }
        };
        if let Some((_, running)) = self.files.last_mut() {
            running.insert(stretch.into());
        }
        file.line(stretch)?;
        if file.written >= FILE_BYTES { self.close() } else { Ok(()) }
    }

    pub(super) fn forget(&mut self, request: &Request) {
        for (_, running) in &mut self.files {
            running.remove(&request.into());
        }
    }

    pub(super) fn close(&mut self) -> io::Result<()> {
        self.current.take().map_or(Ok(()), |mut file| file.flush())
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.current.as_mut().map_or(Ok(()), Appender::flush)?;
        let closed = self.files.len() - usize::from(self.current.is_some());
        let mut spent = self.files.extract_if(..closed, |(_, running)| running.is_empty());
        spent.try_for_each(|(path, _)| fs::remove_file(path))
    }
}

/// The requests that are in the journal but never reached `ended`.
pub(super) fn unfinished(folder: &Path, ended: &Lines) -> Result<Vec<Request>, ReadError> {
    let mut paths: Vec<PathBuf> = fs::read_dir(folder)
        .map_err(|source| ReadError::Io { path: folder.into(), source })?
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
        .map(|entry| entry.path())
        .collect();
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    paths.sort();
    let mut done = HashSet::new();
    ended.requests(|request| {
        done.insert(Key::from(request));
    })?;
    let mut running: BTreeMap<Key, Request> = BTreeMap::new();
    // A run that is still going may remove a file after it was listed.
    for lines in paths.iter().filter_map(|path| Lines::open(path).ok()) {
        lines.requests(|stretch| {
            let key = Key::from(stretch);
            if !done.contains(&key) {
                let so_far = running.remove(&key).unwrap_or_default();
                running.insert(key, so_far.followed_by(stretch.clone()));
            }
        })?;
    }
    Ok(running.into_values().collect())
}
