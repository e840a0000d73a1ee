//! A stored run may come from anywhere, so reading one is bounded. docs/limits.md lists the limits.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use super::ReadError;

/// Room for the saved text of a prompt of several million tokens.
pub(super) const MAX_LINE_BYTES: u64 = 64 << 20;
/// Past either of these a file is not a damaged record but something else, perhaps endless.
pub(super) const MAX_DAMAGED_LINES: u64 = 1_000_000;
pub(super) const MAX_DAMAGED_BYTES: u64 = 256 << 20;
/// For what is kept in memory: the log, and the requests that a killed run left running.
pub(super) const MAX_LOG_MEMORY: usize = 512 << 20;
pub(super) const MAX_JOURNAL_MEMORY: usize = 256 << 20;
/// For a file that is read whole. The settings, the bulk of a manifest, are at most a few MiB.
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
/// A JSON value of two bytes can take 360 in memory. This leaves room to list every shard.
pub(super) const MAX_DOCUMENT_VALUES: usize = 250_000;
/// Each token event is a value or two, and takes 8 to 16 bytes.
pub(super) const MAX_REQUEST_VALUES: usize = 8_000_000;

/// Judged without parsing: each value but the outermost follows a comma or an opening bracket.
pub(super) fn has_too_many_values(json: &[u8], limit: usize) -> bool {
    json.len() > limit && memchr::memchr3_iter(b',', b'[', b'{', json).nth(limit).is_some()
}

/// Refuses pipes and devices, which may block or never end.
pub(super) fn size_of_file(path: &Path) -> Result<u64, ReadError> {
    let metadata = fs::metadata(path).map_err(|source| ReadError::io(path, source))?;
    if !metadata.is_file() {
        return Err(ReadError::io(path, io::Error::other("it is not a regular file")));
    }
    Ok(metadata.len())
}

/// Reads a manifest, a sweep's plan or its list of points.
pub(crate) fn read_document(path: &Path) -> Result<Vec<u8>, ReadError> {
    let size = size_of_file(path)?;
    if size > MAX_DOCUMENT_BYTES {
        return Err(ReadError::over_limit(path, format!("{} MiB", MAX_DOCUMENT_BYTES >> 20)));
    }
    let mut bytes = Vec::new();
    crate::inputs::open(path)
        .and_then(|file| file.take(size).read_to_end(&mut bytes))
        .map_err(|source| ReadError::io(path, source))?;
    if has_too_many_values(&bytes, MAX_DOCUMENT_VALUES) {
        return Err(ReadError::over_limit(path, format!("{MAX_DOCUMENT_VALUES} JSON values")));
    }
    Ok(bytes)
}
