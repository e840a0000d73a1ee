//! Opens a folder of runs.

use std::fs;
use std::path::{Path, PathBuf};

use tokentime_record::{Run, SweepFolder, is_run_file};
use tokentime_summary::{History, Listed, analyse};

use crate::Result;
use crate::spec::Objectives;

/// Deep enough for the arms of an `ab` that is stored in the folder.
const MAX_DEPTH: usize = 3;
const MAX_FOLDERS: usize = 10_000;

pub struct Listing {
    pub history: History,
    /// What was left out, and why.
    pub skipped: Vec<String>,
}

/// Whether `path` is a folder with none of a run's or a sweep's own files in it.
pub fn is_folder_of_runs(path: &Path) -> bool {
    fs::read_dir(path)
        .is_ok_and(|entries| !entries.flatten().any(|entry| is_run_file(&entry.path())))
}

/// Lists the runs that have every one of `labels`.
pub fn open(
    folder: &Path,
    labels: &[(String, String)],
    objectives: &Objectives,
    threshold: f64,
) -> Result<Listing> {
    let found = stored_folders(folder)?;
    let (mut runs, mut skipped) = (Vec::new(), Vec::new());
    for path in &found {
        let name = path.strip_prefix(folder).unwrap_or(path).display().to_string();
        if SweepFolder::is_at(path) {
            skipped.push(format!("{name} is a sweep, which has a report of its own"));
            continue;
        }
        match listed(path, &name, labels, objectives) {
            Ok(run) => runs.extend(run),
            Err(error) => skipped.push(error.to_string()),
        }
    }
    if runs.is_empty() {
        let cause = match skipped.first() {
            _ if found.is_empty() => {
                "is not a run, and holds none; name the folder that `run` printed".into()
            }
            Some(why) if skipped.len() == found.len() => {
                format!("holds no run that can be listed: {why}")
            }
            _ => "holds no run with those labels; leave out ‹label› to see them all".into(),
        };
        return Err(format!("{} {cause}", folder.display()).into());
    }
    Ok(Listing { history: History::new(runs, threshold), skipped })
}

fn listed(
    path: &Path,
    name: &str,
    labels: &[(String, String)],
    objectives: &Objectives,
) -> Result<Option<Listed>> {
    let own = Run::manifest_of(path)?.labels;
    if !labels.iter().all(|(name, value)| own.get(name) == Some(value)) {
        return Ok(None);
    }
    let mut run = Run::open(path)?;
    objectives.apply(&mut run.manifest)?;
    Ok(Some(Listed::new(name.into(), &analyse(&run)?)))
}

/// The runs and sweeps under `top`. A symbolic link is followed only to one of those.
pub(crate) fn stored_folders(top: &Path) -> Result<Vec<PathBuf>> {
    let (mut found, mut level, mut seen) = (Vec::new(), vec![top.to_path_buf()], 0);
    for _ in 0..MAX_DEPTH {
        let mut next = Vec::new();
        let entries = level.iter().flat_map(fs::read_dir).flatten().flatten();
        for path in entries.map(|entry| entry.path()).filter(|path| path.is_dir()) {
            seen += 1;
            if seen > MAX_FOLDERS {
                return Err(format!(
                    "{} has over 10,000 folders in it; name a smaller one",
                    top.display()
                )
                .into());
            }
            if !is_folder_of_runs(&path) {
                found.push(path);
            } else if !path.is_symlink() {
                next.push(path);
            }
        }
        level = next;
    }
    found.sort();
    Ok(found)
}
