//! Gets a repository's files: from the hub when they have changed, and otherwise from the cache.

use std::fs::{self, File};
use std::path::PathBuf;

use crate::cache::{self, Cache};
use crate::error::Cause;
use crate::http::{self, FileVersion};
use crate::listing::{Listing, Reply};
use crate::name::{Name, is_commit_hash};
use crate::settings::Settings;

/// Hidden, so that it cannot be the name of a file that is downloaded.
const LISTING_FILE: &str = ".listing";

pub(crate) struct Repository {
    pub(crate) name: Name,
    settings: Settings,
    cache: Cache,
    /// Once it is known, every file is taken from this commit, even if the branch moves on.
    commit: Option<String>,
    /// Why the cache had to stand in for the hub.
    hub_failure: Option<Cause>,
    /// The files were listed from the cache, which may not have all of them.
    is_listed_from_cache: bool,
}

impl Repository {
    pub(crate) fn new(name: Name, settings: Settings) -> Self {
        Self {
            cache: Cache::new(&name, &settings),
            commit: Some(name.revision.clone()).filter(|revision| is_commit_hash(revision)),
            name,
            settings,
            hub_failure: None,
            is_listed_from_cache: false,
        }
    }

    pub(crate) fn file(&mut self, file: &str) -> Result<PathBuf, Cause> {
        // A commit never changes, and a hub that has just failed is not asked again needlessly.
        if let Some(path) = self.file_at_known_commit(file) {
            return Ok(path);
        }
        if self.hub_failure.is_some()
            && let Some(path) = self.cached_file(file)
        {
            return Ok(path);
        }
        let revision = self.commit.as_ref().unwrap_or(&self.name.revision);
        let url_path = self.name.file_url_path(revision, file);
        match http::file_version(&self.settings, &url_path, file) {
            Ok(Some(version)) => self.download_version(file, version),
            Ok(None) => {
                let path = self.cache.private_path(file);
                cache::write_atomically(&path, |sink| {
                    http::download(&self.settings, &url_path, file, sink).map(drop)
                })?;
                Ok(path)
            }
            Err(cause) => {
                let cached = self.cached_file(file);
                self.fall_back(cached, cause)
            }
        }
    }

    fn download_version(&mut self, file: &str, version: FileVersion) -> Result<PathBuf, Cause> {
        let url_path = self.name.file_url_path(&version.commit, file);
        let path = self.cache.add(file, &version, |sink| {
            http::download(&self.settings, &url_path, file, sink)?;
            check_size(sink, &version)
        })?;
        self.cache.remember_commit(&self.name.revision, &version.commit);
        self.commit = Some(version.commit);
        Ok(path)
    }

    fn file_at_known_commit(&self, file: &str) -> Option<PathBuf> {
        let commit = self.commit.as_ref()?;
        Some(self.cache.snapshot(commit).join(file)).filter(|path| path.is_file())
    }

    /// The snapshot of the revision as it was last seen, and then the private folder.
    fn cached_folders(&self) -> impl Iterator<Item = PathBuf> {
        let commit = self.commit.clone().or_else(|| self.cache.commit_of(&self.name.revision));
        let snapshot = commit.map(|commit| self.cache.snapshot(&commit));
        snapshot.into_iter().chain([self.cache.private_path("")])
    }

    fn cached_file(&self, file: &str) -> Option<PathBuf> {
        self.cached_folders().map(|folder| folder.join(file)).find(|path| path.is_file())
    }

    fn fall_back<T>(&mut self, cached: Option<T>, cause: Cause) -> Result<T, Cause> {
        match cached {
            Some(cached) if cause.allows_cached_copy() => {
                self.hub_failure = Some(cause);
                Ok(cached)
            }
            _ => Err(cause),
        }
    }

    pub(crate) fn listing(&mut self) -> Result<Listing, Cause> {
        let listing = match self.download_listing() {
            Ok(listing) => listing,
            Err(cause) => {
                let cached = self.saved_listing().or_else(|| self.list_cached_files());
                self.fall_back(cached, cause)?
            }
        };
        if listing.commit.is_some() {
            self.commit.clone_from(&listing.commit);
        }
        Ok(listing)
    }

    fn download_listing(&self) -> Result<Listing, Cause> {
        let reply = Reply::download(&self.settings, &self.name)?;
        // The copy is only for later use offline, so a read-only cache is no error.
        let json = serde_json::json!(reply).to_string();
        _ = cache::write_bytes(&self.cache.private_path(LISTING_FILE), json.as_bytes());
        Ok(reply.into_listing())
    }

    fn saved_listing(&self) -> Option<Listing> {
        let json = fs::read(self.cache.private_path(LISTING_FILE)).ok()?;
        serde_json::from_slice(&json).ok().map(Reply::into_listing)
    }

    /// For a cache that Python filled, which has files but not our listing.
    fn list_cached_files(&mut self) -> Option<Listing> {
        let listing = self
            .cached_folders()
            .map(|folder| Listing::of_files(cache::files_under(&folder)))
            .find(|listing| !listing.files.is_empty())?;
        self.is_listed_from_cache = true;
        Some(listing)
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        match &self.hub_failure {
            None | Some(Cause::Offline(_)) => {}
            Some(cause) => notes.push(format!(
                "The dataset is read from the cache, and may be out of date: {cause}."
            )),
        }
        if self.is_listed_from_cache {
            notes.push(
                "The dataset's files were chosen among those in the cache. The hub may have more."
                    .into(),
            );
        }
        notes
    }
}

/// A wrong file would stay in the cache for good, and Python would use it too.
fn check_size(file: &File, version: &FileVersion) -> Result<(), Cause> {
    let received = file.metadata().map_or(0, |metadata| metadata.len());
    match version.bytes {
        Some(expected) if expected != received => {
            Err(Cause::BadReply(format!("{received} bytes came of a file that has {expected}")))
        }
        _ => Ok(()),
    }
}
