//! The run folder: a manifest and append-only JSON Lines. docs/run-format.md describes it.

mod format_1;
mod journal;
mod limits;
mod lines;
mod lock;
mod log_file;
mod number_set;
mod read;
mod request_line;
mod requests_file;
mod thinning;
mod write;

pub(crate) use limits::read_document;
use lines::Lines;
pub use lock::FolderLock;
pub use read::ReadError;
pub(crate) use read::{open, read_manifest, read_versioned};
pub(crate) use requests_file::RequestsFile;
pub use write::{RunWriter, WriteError};

const MANIFEST: &str = "manifest.json";
const REQUESTS: &str = "requests.jsonl";
const LOG: &str = "log.jsonl";

/// Whether `path` is a folder, or one of the files of the run that it lies in.
pub fn names_a_run(path: &std::path::Path) -> bool {
    path.is_dir() || (is_run_file(path) && path.with_file_name(MANIFEST).exists())
}

/// Whether `path` has the name of one of a run's own files.
pub fn is_run_file(path: &std::path::Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    [MANIFEST, REQUESTS, LOG, "sweep.json", "points.jsonl"].contains(&&*name)
        || name.starts_with(journal::PREFIX)
}
