//! Downloads tokenizers and datasets from the Hugging Face hub. It shares its settings and its cache
//! with Python's `huggingface_hub`. Reading the files is left to the caller.

mod cache;
mod error;
mod folder;
mod http;
mod listing;
mod name;
mod repository;
mod select;
mod settings;
mod splits;

use std::path::{Path, PathBuf};

use error::Cause;
pub use error::HubError;
use name::Name;
use repository::Repository;
use select::Selected;
use settings::Settings;

/// No further file of a dataset is taken once it has this many bytes. Some datasets have terabytes,
/// and a run keeps at most 256 MiB of prompts.
const ENOUGH_BYTES: u64 = 1 << 30;
/// Each file costs two requests, which count against the hub's rate limit.
const MAX_FILES: usize = 100;

/// A dataset's files on this machine.
#[derive(Debug)]
pub struct Download {
    /// At least one, in the order in which they should be read.
    pub files: Vec<PathBuf>,
    /// What was chosen for the user, and whether the cache stood in for the hub.
    pub notes: Vec<String>,
}

/// A server's choice reaches only what is public: it gets neither the user's token nor their cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NamedBy {
    User,
    Server,
}

/// The `tokenizer.json` of the model `OWNER/NAME[@REVISION]`.
pub fn tokenizer(name: &str) -> Result<PathBuf, HubError> {
    download_from_model(name, "tokenizer.json", NamedBy::User)
        .map_err(|cause| HubError::tokenizer(name, cause))
}

/// Any other file of such a model.
pub fn model_file(name: &str, file: &str, named_by: NamedBy) -> Result<PathBuf, HubError> {
    download_from_model(name, file, named_by).map_err(HubError::model)
}

fn download_from_model(name: &str, file: &str, named_by: NamedBy) -> Result<PathBuf, Cause> {
    let mut settings = Settings::from_environment()?;
    if named_by == NamedBy::Server {
        settings.token = None;
        // The shared cache may hold private repositories.
        settings.cache = settings.home.join("tokentime/.public");
        settings.home.clone_from(&settings.cache);
    }
    Repository::new(Name::model(name)?, settings).file(file)
}

/// The files of a dataset in a local folder, chosen as [`dataset`] chooses them. If it has no
/// table of entries, those that `is_entry` accepts.
pub fn dataset_in(
    folder: &Path,
    part: Option<&str>,
    is_entry: fn(&Path) -> bool,
) -> Result<Download, HubError> {
    folder::select_in(folder, part, is_entry).map_err(|cause| HubError::folder(folder, cause))
}

/// The files of the dataset `OWNER/NAME[@REVISION][/PART]`. The part is a file, a folder, a pattern
/// with `*`, a configuration, a split, or `CONFIGURATION/SPLIT`.
pub fn dataset(name: &str) -> Result<Download, HubError> {
    let download = || {
        let (repository, selected) = select_files(name)?;
        download_files(repository, selected)
    };
    download().map_err(|cause| HubError::dataset(name, cause))
}

/// Like [`dataset`], but a name that stands for several files is refused before any is downloaded.
pub fn trace(name: &str) -> Result<Download, HubError> {
    let download = || {
        let (repository, selected) = select_files(name)?;
        if selected.files.len() > 1 {
            return Err(select::ask_for_one_file(&naming(&repository.name), &selected.files));
        }
        download_files(repository, selected)
    };
    download().map_err(|cause| HubError::dataset(name, cause))
}

fn naming(name: &Name) -> impl Fn(&str) -> String {
    move |part| format!("hf:{name}/{part}")
}

fn select_files(name: &str) -> Result<(Repository, Selected), Cause> {
    let (name, part) = Name::dataset(name)?;
    let mut repository = Repository::new(name, Settings::from_environment()?);
    let selected = match part {
        Some(file) if select::names_one_file(file) => Selected::file(file),
        _ => {
            let listing = repository.listing()?;
            select::select(&naming(&repository.name), &listing, part)?
        }
    };
    Ok((repository, selected))
}

fn download_files(mut repository: Repository, selected: Selected) -> Result<Download, Cause> {
    let mut files = Vec::new();
    let mut bytes = 0;
    for file in selected.files.iter().take(MAX_FILES) {
        let path = repository.file(file)?;
        bytes += path.metadata().map_or(0, |metadata| metadata.len());
        files.push(path);
        if bytes >= ENOUGH_BYTES {
            break;
        }
    }
    let mut notes = Vec::from_iter(selected.note);
    if files.len() < selected.files.len() {
        notes.push(format!(
            "Only the first {} of the dataset's {} files are read: downloading stops at {} GiB or {MAX_FILES} files.",
            files.len(),
            selected.files.len(),
            ENOUGH_BYTES >> 30
        ));
    }
    notes.extend(repository.notes());
    Ok(Download { files, notes })
}
