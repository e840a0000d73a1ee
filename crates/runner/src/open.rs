//! Opens whatever a user points `report` or `compare` at: a run of ours, or another tool's file.

use std::path::Path;

use tokentime_record::{Run, SweepFolder, names_a_run};

use crate::Result;
use crate::observe::{is_saved_scrape, saved_scrapes};

/// `FILE#2` is the second run in a file of several.
pub fn runs(path: &Path) -> Result<Vec<Run>> {
    let numbered = path.to_str().filter(|_| !path.exists()).and_then(|text| text.rsplit_once('#'));
    if let Some((file, Ok(number))) = numbered.map(|(file, number)| (file, number.parse::<usize>()))
    {
        let all = runs(file.as_ref())?;
        let count = all.len();
        let chosen = all.into_iter().zip(1..).find(|&(_, at)| at == number);
        return Ok(vec![
            chosen.ok_or(format!("{file} has runs 1 to {count}, and no run {number}"))?.0,
        ]);
    }
    if is_saved_scrape(path) {
        return Ok(vec![saved_scrapes(&[path])?]);
    }
    Ok(if names_a_run(path) { vec![Run::open(path)?] } else { tokentime_formats::read(path)? })
}

pub fn one_run(path: &Path) -> Result<Run> {
    if SweepFolder::is_at(path) {
        return Err(format!("{} is a sweep; name the folder of one of its points, or give both sweeps to `tokentime report`", path.display()).into());
    }
    let [run] = runs(path)?.try_into().map_err(|all: Vec<Run>| {
        format!(
            "{0} holds {1} runs; choose one, as in {0}#1 (`tokentime report` lists them)",
            path.display(),
            all.len()
        )
    })?;
    Ok(run)
}
