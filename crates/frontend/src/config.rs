//! Joins what the user gave with the settings of a TOML file, or of a stored run or sweep.

use std::ffi::OsString;
use std::path::Path;

use tokentime_record::{SweepFolder, names_a_run};
use tokentime_runner::Result;
use tokentime_runner::settings::{Settings, Values, remove_displaced};
use tokentime_runner::spec::{ClassValue, remove_displaced_by_trace};
use tokentime_runner::stored::{Recalled, Stored};

use crate::tables::{Measuring, Resume, Source, is_source};
use crate::toml_file;

/// All the settings of one command.
pub struct Given {
    pub command: Measuring,
    pub values: Values,
    /// What the user should hear before the work starts. These may mention settings.
    pub notes: Vec<String>,
}

impl Given {
    /// `typed` are flags, or Python's keywords.
    pub fn new(command: Measuring, mut typed: Values) -> Result<Self> {
        let resumed = Resume::read(&typed)?.resume;
        let source = Source::read(&typed)?.config.or(resumed.clone());
        typed.retain(|name| !is_source(name));
        if let Some(folder) = resumed {
            if !SweepFolder::is_at(&folder) {
                return Err(
                    format!("‹resume› {} is not the folder of a sweep", folder.display()).into()
                );
            }
            if typed.contains("out") {
                return Err("‹resume› names the folder; leave out ‹out›".into());
            }
            typed.add("out", [folder]);
        }
        let typed_for_classes = source.as_ref().and_then(|_| typed.remove("class"));
        let Recalled { mut values, missing } = match &source {
            None => return Ok(Self { command, values: typed, notes: Vec::new() }),
            Some(path) if names_a_run(path) => from_stored(command, path, &typed)?,
            Some(path) => from_toml(command, path, &typed)?,
        };
        remove_displaced_by_trace(command.table(), &mut values, &typed);
        values.extend(typed);
        typed_for_classes.into_iter().for_each(|texts| override_in_classes(&mut values, texts));
        let note = format!(
            "Secrets are never stored, so this goes without {}. Give that again if the server needs it.",
            missing.join(", ")
        );
        Ok(Self {
            command,
            values,
            notes: if missing.is_empty() { Vec::new() } else { vec![note] },
        })
    }
}

/// What is typed for a class replaces only that setting of that class.
fn override_in_classes(values: &mut Values, typed: Vec<OsString>) {
    let key = |text: &OsString| Some(ClassValue::parse(text.to_str()?).ok()?.key());
    let mut kept = values.remove("class").unwrap_or_default();
    kept.retain(|old| typed.iter().all(|new| key(new) != key(old)));
    values.add("class", kept.into_iter().chain(typed));
}

fn from_toml(command: Measuring, path: &Path, typed: &Values) -> Result<Recalled> {
    let mut values = toml_file::read(command, path)?;
    values.find_files_in(&path.with_file_name(""), command.table());
    values.retain(|name| !typed.contains(name));
    remove_displaced(command.table(), &mut values, typed);
    Ok(Recalled { values, missing: Vec::new() })
}

fn from_stored(command: Measuring, path: &Path, typed: &Values) -> Result<Recalled> {
    let stored = Stored::open(path)?;
    let (place, kind) = (path.display(), stored.kind());
    if kind.to_string() != command.name() {
        return Err(format!("{place} was made by `tokentime {kind}`; repeat it with that").into());
    }
    stored.accept(typed).map_err(|cause| format!("cannot repeat {place}: {cause}").into())
}
