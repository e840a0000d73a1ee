//! Opens a run folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    LOG, Lines, MANIFEST, REQUESTS, RequestsFile, format_1, journal, log_file, read_document,
};
use crate::{FORMAT_VERSION, MAX_SHARDS, Manifest, Run};

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} is not a stored run; give a folder that `tokentime run` wrote, with {MANIFEST} in it", .0.display())]
    NotARun(PathBuf),
    #[error("{} is damaged, or is not a tokentime manifest: {source}", path.display())]
    Manifest { path: PathBuf, source: serde_json::Error },
    #[error("{} has format version {found}, and this tokentime reads up to {FORMAT_VERSION}; upgrade tokentime", path.display())]
    Newer { path: PathBuf, found: u32 },
    #[error("{} is over the limit of {limit}; it is damaged, or tokentime did not write it", path.display())]
    OverLimit { path: PathBuf, limit: String },
    #[error("{} names the point {folder:?}, which is not a folder inside the sweep; remove that line, or copy the run into the sweep", path.display())]
    PointOutside { path: PathBuf, folder: String },
    #[error(
        "there is not enough memory for more than {0} of the run's requests; report it on a machine with more"
    )]
    OutOfMemory(usize),
}

impl ReadError {
    pub(crate) fn io(path: &Path, source: io::Error) -> Self {
        Self::Io { path: path.into(), source }
    }

    pub(crate) fn over_limit(path: &Path, limit: String) -> Self {
        Self::OverLimit { path: path.into(), limit }
    }
}

pub(crate) fn open(path: &Path) -> Result<Run, ReadError> {
    let folder = folder_of(path)?;
    let manifest = read_manifest(&folder)?;
    // The log is read first: if it holds an end, the requests read after it are whole.
    let log = log_file::read(&folder.join(LOG), manifest.observed.is_some())?;
    let lines = Lines::open(&folder.join(REQUESTS))?;
    let held = journal::unfinished(&folder, &lines)?;
    let stored = Some(RequestsFile { lines, written: log.request_lines, upgrade: None });
    let run =
        Run { manifest, log: log.entries, log_damage: log.damage, origin: None, stored, held };
    if run.manifest.format == 1 { format_1::upgrade_run(run) } else { Ok(run) }
}

fn folder_of(path: &Path) -> Result<PathBuf, ReadError> {
    fs::metadata(path).map_err(|source| ReadError::io(path, source))?;
    let folder = if super::is_run_file(path) { path.with_file_name(".") } else { path.into() };
    if folder.join(MANIFEST).is_file() { Ok(folder) } else { Err(ReadError::NotARun(path.into())) }
}

pub(crate) fn read_manifest(folder: &Path) -> Result<Manifest, ReadError> {
    let path = folder.join(MANIFEST);
    let manifest: Manifest = read_versioned(&path)?;
    let shard_counts = [
        manifest.shard.as_ref().map(|shard| shard.count),
        manifest.merged.as_ref().map(|merged| merged.count),
    ];
    if shard_counts.into_iter().flatten().any(|count| !(1..=MAX_SHARDS).contains(&count)) {
        return Err(ReadError::over_limit(&path, format!("1 to {MAX_SHARDS} shards")));
    }
    Ok(manifest)
}

/// Reads a JSON file that names its format version.
pub(crate) fn read_versioned<T: DeserializeOwned>(path: &Path) -> Result<T, ReadError> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let bytes = read_document(path)?;
    let damaged = |source| ReadError::Manifest { path: path.into(), source };
    let mut document: Value = serde_json::from_slice(without_bom(&bytes)).map_err(damaged)?;
    let Version { format } = Version::deserialize(&document).map_err(damaged)?;
    if format > FORMAT_VERSION {
        return Err(ReadError::Newer { path: path.into(), found: format });
    }
    if format == 1 {
        format_1::replace_command(&mut document);
    }
    serde_json::from_value(document).map_err(damaged)
}

pub(super) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}
