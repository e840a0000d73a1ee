//! Where a dataset's cells may point. A dataset may be anyone's, and what it names is uploaded.

use std::io;
use std::path::{Path, PathBuf};

/// The folders that the user chose: the dataset's own, and perhaps one for its media.
#[derive(Default)]
pub(crate) struct MediaFolders {
    /// A relative path starts from the first of these that has it.
    starts: Vec<PathBuf>,
    /// With links followed, a file must lie in one of these.
    allowed: Vec<PathBuf>,
}

impl MediaFolders {
    pub(crate) fn new(dataset: &Path, given: Option<&Path>) -> Self {
        let own = dataset.with_file_name(".");
        let starts = Vec::from_iter(given.map(PathBuf::from).into_iter().chain([own]));
        let mut allowed = Vec::from_iter(starts.iter().flat_map(|folder| folder.canonicalize()));
        // In the hub's cache every file of a dataset is a link into one folder of this name.
        let stored_in = dataset.canonicalize().map(|file| file.with_file_name(""));
        allowed.extend(stored_in.ok().filter(|folder| folder.ends_with("blobs")));
        Self { starts, allowed }
    }

    /// The only way from a cell's text to a path.
    pub(super) fn find(&self, name: &str) -> io::Result<PathBuf> {
        let file = self.starts.iter().find_map(|folder| folder.join(name).canonicalize().ok());
        file.filter(|file| self.allowed.iter().any(|folder| file.starts_with(folder))).ok_or_else(|| {
            io::Error::other(format!(
                "the dataset names {name}, which is not in its folder; give ‹media_folder› the folder that holds it"
            ))
        })
    }
}
