//! Opens a run folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{LOG, Lines, MANIFEST, REQUESTS, journal};
use crate::{Entry, FORMAT_VERSION, Manifest, Run};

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
}

pub(crate) fn open(path: &Path) -> Result<Run, ReadError> {
    let folder = folder_of(path)?;
    let manifest = read_manifest(&folder)?;
    // The log is read first: if it holds an end, the requests read after it are whole.
    let mut log = Vec::new();
    if let Ok(lines) = Lines::open(&folder.join(LOG)) {
        lines.for_each(
            |line| serde_json::from_slice(line).ok(),
            |entry: &Entry| log.push(entry.clone()),
        )?;
    }
    let stored = Lines::open(&folder.join(REQUESTS))?;
    let held = journal::unfinished(&folder, &stored)?;
    Ok(Run { manifest, log, origin: None, stored: Some(stored), held })
}

fn folder_of(path: &Path) -> Result<PathBuf, ReadError> {
    fs::metadata(path).map_err(|source| ReadError::Io { path: path.into(), source })?;
    let folder = if super::is_run_file(path) { path.with_file_name(".") } else { path.into() };
    if folder.join(MANIFEST).is_file() { Ok(folder) } else { Err(ReadError::NotARun(path.into())) }
}

pub(crate) fn read_manifest(folder: &Path) -> Result<Manifest, ReadError> {
    read_versioned(&folder.join(MANIFEST))
}

/// Reads a JSON file that names its format version.
pub(crate) fn read_versioned<T: DeserializeOwned>(path: &Path) -> Result<T, ReadError> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let bytes = fs::read(path).map_err(|source| ReadError::Io { path: path.into(), source })?;
    let damaged = |source| ReadError::Manifest { path: path.into(), source };
    let Version { format } = serde_json::from_slice(without_bom(&bytes)).map_err(damaged)?;
    if format > FORMAT_VERSION {
        return Err(ReadError::Newer { path: path.into(), found: format });
    }
    serde_json::from_slice(without_bom(&bytes)).map_err(damaged)
}

pub(super) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}
