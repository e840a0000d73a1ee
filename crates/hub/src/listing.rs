//! What the hub's API says about a dataset: its commit, its files and its card.

use std::io::{self, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Cause;
use crate::http;
use crate::name::{Name, is_commit_hash, is_safe_path};
use crate::settings::Settings;

/// Room for the names of some 300,000 files.
const MAX_BYTES: usize = 32 << 20;
/// The hub may cut a longer list short without a sign. Its tree has every file, so many on a page.
const PAGE_ENTRIES: usize = 1000;
const MAX_PAGES: usize = 500;

pub(crate) struct Listing {
    pub(crate) commit: Option<String>,
    /// Sorted, so that every machine reads them in the same order.
    pub(crate) files: Vec<String>,
    /// The `configs` of the dataset's card, or null.
    pub(crate) configs: Value,
}

/// Also the form in which a listing is kept.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    sha: Option<String>,
    siblings: Option<Vec<Sibling>>,
    #[serde(rename = "cardData")]
    card: Option<Card>,
}

#[derive(Serialize, Deserialize)]
struct Sibling {
    rfilename: String,
}

#[derive(Deserialize)]
struct TreeEntry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
}

#[derive(Serialize, Deserialize)]
struct Card {
    #[serde(default)]
    configs: Value,
}

impl Listing {
    pub(crate) fn of_files(mut files: Vec<String>) -> Self {
        files.retain(|file| is_safe_path(file));
        files.sort_unstable();
        Self { commit: None, files, configs: Value::Null }
    }
}

impl Reply {
    pub(crate) fn download(settings: &Settings, name: &Name) -> Result<Self, Cause> {
        let (mut reply, _): (Self, _) = page(settings, &name.listing_url_path())?;
        let listed = reply.siblings.as_ref().map_or(0, Vec::len);
        match reply.sha.as_deref().filter(|commit| is_commit_hash(commit)) {
            Some(commit) if listed == 0 || listed >= PAGE_ENTRIES => {
                reply.siblings = Some(whole_tree(settings, &name.tree_url_path(commit))?);
            }
            None if reply.siblings.is_none() => return Err(not_a_listing()),
            _ => {}
        }
        Ok(reply)
    }

    pub(crate) fn into_listing(self) -> Listing {
        let files = self.siblings.into_iter().flatten().map(|file| file.rfilename);
        Listing {
            commit: self.sha.filter(|commit| is_commit_hash(commit)),
            configs: self.card.map(|card| card.configs).unwrap_or_default(),
            ..Listing::of_files(files.collect())
        }
    }
}

fn whole_tree(settings: &Settings, url_path: &str) -> Result<Vec<Sibling>, Cause> {
    let (mut files, mut bytes, mut query) = (Vec::new(), 0, "recursive=true".to_string());
    for _ in 0..MAX_PAGES {
        let (entries, next): (Vec<TreeEntry>, _) = page(settings, &format!("{url_path}?{query}"))?;
        for entry in entries.into_iter().filter(|entry| entry.kind == "file") {
            bytes += entry.path.len();
            files.push(Sibling { rfilename: entry.path });
        }
        match next {
            None => return Ok(files),
            Some(next) if next == query || bytes > MAX_BYTES => break,
            Some(next) => query = next,
        }
    }
    Err(Cause::BadReply(format!(
        "the list of its files does not end within {MAX_PAGES} pages and {} MiB, so name one file",
        MAX_BYTES >> 20
    )))
}

/// With the query of the next page. The rest of its link is not used, so the token stays with the hub.
fn page<T: DeserializeOwned>(
    settings: &Settings,
    url_path: &str,
) -> Result<(T, Option<String>), Cause> {
    let mut json = ListingBuffer::default();
    let head = http::download(settings, url_path, "list", &mut json)?;
    let mut links =
        head.header("link").unwrap_or_default().split('<').filter_map(|link| link.split_once('>'));
    let next = links.find(|(_, about)| about.replace('"', "").contains("rel=next"));
    let query = next.map(|(url, _)| url.split_once('?').ok_or_else(not_a_listing)).transpose()?;
    let page = serde_json::from_slice(&json.0).map_err(|_| not_a_listing())?;
    Ok((page, query.map(|(_, query)| query.into())))
}

fn not_a_listing() -> Cause {
    Cause::BadReply("the reply is not a list of a dataset's files".into())
}

/// Collects a page's JSON, up to the limit on its size.
#[derive(Default)]
struct ListingBuffer(Vec<u8>);

impl Write for ListingBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_BYTES {
            return Err(io::Error::other(format!(
                "the list of its files is over the limit of {} MiB, so name one file",
                MAX_BYTES >> 20
            )));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
