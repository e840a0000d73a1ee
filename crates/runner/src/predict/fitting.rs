//! Gets a model: from a profile's file, or by fitting one to whatever runs the user has.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tokentime_model::{Model, Source, fit};
use tokentime_record::{Run, SweepFolder};
use tokentime_summary::analyse;

use crate::{Result, history, open};

/// A model's file is a few kilobytes. Nothing larger is taken for one.
const MAX_MODEL_BYTES: u64 = 1 << 20;
/// A fit replays each run hundreds of times.
const MAX_RUNS: usize = 100;

pub struct Fitted {
    pub model: Model,
    /// What was left out of it or changed in it, in whole sentences.
    pub notes: Vec<String>,
}

pub fn model_of(paths: &[PathBuf]) -> Result<Fitted> {
    let (mut sources, mut left_out, mut notes) = (Vec::new(), Vec::new(), Vec::new());
    for path in paths {
        if let Some(mut model) = stored_model(path)? {
            let name = path.display();
            if let Some(why) = model.refusal() {
                return Err(format!("nothing is predicted from {name}, as {why}").into());
            } else if paths.len() == 1 {
                return Ok(Fitted { notes: model.take_edited_limits(), model });
            } else if path.is_file() {
                return Err(format!(
                    "{name} is a model, which cannot take in more runs; name the profile's folder"
                )
                .into());
            }
            notes.push(format!(
                "The model is fitted anew to all the runs, so any edit of {} is not used. To use one, name {name} alone.",
                path.join(Model::FILE).display()
            ));
        }
        for place in places(path)? {
            for run in open::runs(&place)? {
                match source_of(&run) {
                    Ok(source) => sources.push(source),
                    Err(why) => left_out.push(format!("{}: {why}", place.display())),
                }
            }
            if sources.len() > MAX_RUNS {
                return Err(format!("the sources hold over {MAX_RUNS} runs; name fewer").into());
            }
        }
    }
    if sources.is_empty() {
        let why = left_out.first().map_or("they hold no run", String::as_str);
        return Err(format!("cannot predict from these sources; {why}. `tokentime profile URL` measures what is needed").into());
    }
    notes.extend(left_out.iter().map(|why| format!("Left out {why}.")));
    Ok(Fitted { model: fit(&sources)?, notes })
}

pub(super) fn source_of(run: &Run) -> Result<Source> {
    Ok(Source::of(&analyse(run)?)?)
}

/// The runs and files that `path` stands for.
fn places(path: &Path) -> Result<Vec<PathBuf>> {
    if !SweepFolder::is_at(path) && !history::is_folder_of_runs(path) {
        return Ok(vec![path.into()]);
    }
    let inner = history::stored_folders(path)?.into_iter().map(|folder| {
        match SweepFolder::is_at(&folder) {
            true => history::stored_folders(&folder),
            false => Ok(vec![folder]),
        }
    });
    Ok(inner.collect::<Result<Vec<_>>>()?.concat())
}

/// The model in a profile's folder, or in a file of its own. `None` if `path` is something else.
pub fn stored_model(path: &Path) -> Result<Option<Model>> {
    let file = if path.is_dir() { path.join(Model::FILE) } else { path.into() };
    if !file.is_file() {
        return Ok(None);
    }
    let mut text = Vec::new();
    let source = tokentime_input::open_text(&file)
        .map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    let read = source.take(MAX_MODEL_BYTES).read_to_end(&mut text);
    let parsed = read.and_then(|_| Ok(serde_json::from_slice::<Value>(&text)?));
    let has_costs =
        parsed.as_ref().is_ok_and(|value| value.get("scheduler").and(value.get("costs")).is_some());
    if !has_costs && !file.ends_with(Model::FILE) {
        return Ok(None);
    }
    let damaged = |cause: &dyn std::fmt::Display| {
        format!(
            "{} is not a usable model: {cause}; mend it, or profile the server again",
            file.display()
        )
    };
    let value = parsed.map_err(|error| damaged(&error))?;
    if value["format"].as_u64() > Some(Model::FORMAT.into()) {
        return Err(
            format!("{} was made by a later tokentime; use that version", file.display()).into()
        );
    }
    let model: Model = serde_json::from_value(value).map_err(|error| damaged(&error))?;
    let mut edited = model.clone();
    edited.take_edited_limits();
    match edited.fault() {
        Some(cause) => Err(damaged(&cause).into()),
        None => Ok(Some(model)),
    }
}
