//! Refuses, before any work is done, an output that would overwrite an input, a stored run or
//! another output. `result_file` does the writing.

use std::path::{Path, PathBuf};

use tokentime_record::{SweepFolder, inputs, is_run_file};
use tokentime_runner::Result;

use crate::result_file::{check_unread, is_stream, real_path};

/// A file to write, and the flag that names it.
pub type Output<'a> = (&'static str, Option<&'a Path>);

/// Checks the outputs, and makes it an error to read one of them later. Changes nothing on disk.
///
/// `run_folder` is where the command will store its runs. It need not exist yet.
pub fn reserve(outputs: &[Output], run_folder: Option<&Path>) -> Result<()> {
    let mut earlier: Vec<(String, PathBuf)> = Vec::new();
    for &(flag, path) in outputs {
        let Some(path) = path else { continue };
        let name = format!("{flag} {}", path.display());
        let real = check(flag, path, run_folder)?;
        // Several outputs may share a terminal or a pipe.
        if is_stream(path) {
            continue;
        }
        let is_same = |other: &Path| other == real || inputs::is_same_file(other, &real);
        if let Some((other, _)) = earlier.iter().find(|(_, other)| is_same(other)) {
            return Err(format!("{name} would overwrite {other}; choose another name").into());
        }
        inputs::reserve(&real, name.clone());
        earlier.push((name, real));
    }
    Ok(())
}

/// Gives the file that a write to `path` would land in.
pub fn check(flag: &str, path: &Path, run_folder: Option<&Path>) -> Result<PathBuf> {
    let refusal = |fault: &str| format!("{flag} {} {fault}", path.display());
    let real = real_path(path).map_err(|e| refusal(&format!("cannot be written: {e}")))?;
    check_unread(&real).map_err(|error| format!("{flag} {}: {error}", path.display()))?;
    match fault(path, &real, run_folder) {
        Some(fault) => Err(refusal(fault).into()),
        None => Ok(real),
    }
}

fn fault(path: &Path, real: &Path, run_folder: Option<&Path>) -> Option<&'static str> {
    let run_folder = run_folder.and_then(|folder| real_path(folder).ok());
    let will_be_folder = |path| run_folder.as_ref().is_some_and(|run| run.starts_with(path));
    let folder = real.parent().unwrap_or(real);
    let holds_run = run_folder.as_deref() == Some(folder)
        || folder.join("manifest.json").is_file()
        || SweepFolder::is_at(folder);
    if holds_run && is_run_file(real) {
        return Some("would overwrite part of a run; choose another name");
    }
    let names_folder = real.is_dir()
        || will_be_folder(real)
        || path.to_string_lossy().ends_with(std::path::is_separator);
    (names_folder || !(folder.is_dir() || will_be_folder(folder)))
        .then_some("must name a file in a folder that exists")
}
