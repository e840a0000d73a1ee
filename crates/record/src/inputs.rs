//! Remembers every file that this process reads, so that no output replaces one.
//!
//! Inputs are opened here, and outputs are reserved here. Whichever comes second is refused.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

/// The same through any link to a file. With the time, a deleted file's number can be used again.
type FileId = (Place, Option<SystemTime>);

struct Ledger {
    read: BTreeSet<FileId>,
    /// With the words that name the output.
    reserved: BTreeMap<FileId, String>,
}

static LEDGER: Mutex<Ledger> =
    Mutex::new(Ledger { read: BTreeSet::new(), reserved: BTreeMap::new() });

thread_local! {
    static OPENED: RefCell<Option<Vec<PathBuf>>> = const { RefCell::new(None) };
}

/// Opens a file that a workload or a report is made from.
pub fn open(path: &Path) -> io::Result<File> {
    protect(path)?;
    OPENED.with_borrow_mut(|opened| opened.as_mut().map(|all| all.push(path.into())));
    File::open(path)
}

/// Counts a file as read without opening it: a key, or a part of a dataset that may not be drawn.
pub fn protect(path: &Path) -> io::Result<()> {
    let Some(id) = identify(path) else { return Ok(()) };
    let mut ledger = ledger();
    let output = ledger.reserved.get(&id).cloned();
    ledger.read.insert(id);
    match output {
        Some(name) => {
            Err(io::Error::other(format!("{name} would overwrite it; choose another name")))
        }
        None => Ok(()),
    }
}

/// From now on, reading `path` is an error that names `output`.
pub fn reserve(path: &Path, output: String) {
    if let Some(id) = identify(path) {
        ledger().reserved.insert(id, output);
    }
}

pub fn was_read(path: &Path) -> bool {
    identify(path).is_some_and(|id| ledger().read.contains(&id))
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    identify(a).is_some_and(|id| identify(b) == Some(id))
}

/// Does `work`, and also gives the files that it opened on this thread.
pub fn opened_by<T>(work: impl FnOnce() -> T) -> (T, Vec<PathBuf>) {
    OPENED.set(Some(Vec::new()));
    let result = work();
    (result, OPENED.take().unwrap_or_default())
}

fn ledger() -> MutexGuard<'static, Ledger> {
    LEDGER.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(unix)]
type Place = (u64, u64);
#[cfg(not(unix))]
type Place = PathBuf;

/// `None` unless it is a regular file. A terminal can be both read and written.
fn identify(path: &Path) -> Option<FileId> {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    #[cfg(unix)]
    let place = {
        use std::os::unix::fs::MetadataExt;
        (file.dev(), file.ino())
    };
    #[cfg(not(unix))]
    let place = path.canonicalize().ok()?;
    Some((place, file.modified().ok()))
}
