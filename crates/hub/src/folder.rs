//! A dataset that is already in a folder, laid out as on the hub.

use std::path::{Path, PathBuf};

use tokentime_record::inputs;

use crate::error::Cause;
use crate::listing::Listing;
use crate::{Download, select, splits};

/// Looking through more would take long, and suggests that it is the wrong folder.
const MAX_FILES: usize = 200_000;

/// Every file under `folder` that is not hidden, in the order of their names.
fn files_under(folder: &Path) -> Result<Vec<PathBuf>, Cause> {
    let pattern = format!("{}/**/*", glob::Pattern::escape(&folder.to_string_lossy()));
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let all =
        glob::glob_with(&pattern, options).map_err(|error| Cause::Usage(error.to_string()))?;
    let mut paths = Vec::from_iter(all.flatten().take(MAX_FILES + 1));
    if paths.len() > MAX_FILES {
        return Err(Cause::Usage(format!("it has over {MAX_FILES} files; name a folder in it")));
    }
    paths.retain(|path| path.is_file());
    Ok(paths)
}

pub(crate) fn select_in(
    folder: &Path,
    part: Option<&str>,
    is_entry: fn(&Path) -> bool,
) -> Result<Download, Cause> {
    // The pattern's matches have no `./` before them.
    let folder = &std::path::absolute(folder).map_err(|error| Cause::Usage(error.to_string()))?;
    let relative = |path: &PathBuf| Some(path.strip_prefix(folder).ok()?.to_str()?.to_owned());
    let mut all = files_under(folder)?;
    let listing = Listing::of_files(all.iter().filter_map(relative).collect());
    all.retain(|path| is_entry(path));
    let tables = splits::data_files(&listing);
    // An output must not replace a part that this run happens not to choose.
    for file in tables.iter().map(|file| folder.join(file)).chain(all.clone()) {
        inputs::protect(&file)
            .map_err(|error| Cause::Usage(format!("{}: {error}", file.display())))?;
    }
    // Text beside such files is their transcripts or a licence.
    let has_table = tables.iter().any(|file| !file.ends_with(".txt"));
    if !all.is_empty() && !has_table {
        return Ok(Download { files: all, notes: Vec::new() });
    }
    let selected = select::select(&|part| format!("‹dataset_part={part}›"), &listing, part)?;
    let files = selected.files.iter().map(|file| folder.join(file)).collect();
    Ok(Download { files, notes: Vec::from_iter(selected.note) })
}
