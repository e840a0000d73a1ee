//! The run folder: a manifest and append-only JSON Lines. docs/run-format.md describes it.

mod journal;
mod lines;
mod read;
mod request_line;
mod write;

pub(crate) use lines::Lines;
pub use read::ReadError;
pub(crate) use read::{open, read_manifest, read_versioned};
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
    [MANIFEST, REQUESTS, LOG, "sweep.json", "points.jsonl"].iter().any(|name| path.ends_with(name))
}
