//! Real prompts from a ShareGPT or JSON Lines file.

mod entry;
mod json;
mod prompts;

use std::io;
use std::path::{Path, PathBuf};

use rand::RngExt;
use rand::seq::SliceRandom;
use tokentime_input::open_text;

use crate::{Choice, Tokenizer, random};
use entry::{Entry, Length};
pub use prompts::Limits;

/// The most prompts kept from a file; a larger one is sampled.
const MAX_KEPT: usize = 100_000;
/// The most prompts that a server is asked to count before a run.
const MAX_COUNTED_BY_SERVER: u64 = 2_000;

#[derive(Debug, thiserror::Error)]
pub enum DatasetError {
    #[error("cannot read {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{}: {source}; a dataset is ShareGPT JSON, or JSON Lines such as {{\"prompt\": \"…\"}}", path.display())]
    Json { path: PathBuf, source: serde_json::Error },
    #[error(
        "{} has no prompts: none of its {entries} entries has a `prompt`, a `text`, or a user's turn in `messages` or `conversations`",
        path.display()
    )]
    Empty { path: PathBuf, entries: u64 },
}

/// Which of a file's prompts to keep.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selection {
    pub most: Option<u64>,
    /// Shuffles by this seed; the file's order without one.
    pub seed: Option<u64>,
}

pub struct Dataset {
    entries: Vec<Entry>,
    /// Prompts in the file.
    pub found: u64,
    /// Entries with no prompt in them.
    pub skipped: u64,
}

impl Dataset {
    /// Reads the file once, holding only the prompts that it keeps.
    pub fn open(path: &Path, selection: Selection) -> Result<Self, DatasetError> {
        let text =
            open_text(path).map_err(|source| DatasetError::Io { path: path.into(), source })?;
        Self::read(text, path, selection)
    }

    /// Twenty natural prompts (chat, code and summaries), written for this project.
    pub fn builtin(selection: Selection) -> Result<Self, DatasetError> {
        Self::read(include_str!("builtin.jsonl").as_bytes(), "builtin".as_ref(), selection)
    }

    fn read(
        text: impl io::BufRead,
        path: &Path,
        selection: Selection,
    ) -> Result<Self, DatasetError> {
        let most = selection.most.map_or(MAX_KEPT, |most| most.min(MAX_KEPT as u64) as usize);
        let mut rng = selection.seed.map(|seed| random(seed, Choice::Order, 0));
        let mut set = Self { entries: Vec::new(), found: 0, skipped: 0 };
        let read = json::for_each(text, |value| {
            let Some(entry) = Entry::from_json(value)? else {
                set.skipped += 1;
                return Ok(());
            };
            set.found += 1;
            if set.entries.len() < most {
                set.entries.push(entry);
            } else if let Some(kept) = rng
                .as_mut()
                .and_then(|rng| set.entries.get_mut(rng.random_range(0..set.found) as usize))
            {
                // Reservoir sampling: every prompt so far is equally likely to be held.
                *kept = entry;
            }
            Ok(())
        });
        read.map_err(|source| match source.is_io() {
            true => DatasetError::Io { path: path.into(), source: source.into() },
            false => DatasetError::Json { path: path.into(), source },
        })?;
        if set.entries.is_empty() {
            return Err(DatasetError::Empty { path: path.into(), entries: set.skipped });
        }
        if let Some(rng) = &mut rng {
            set.entries.shuffle(rng);
        }
        Ok(set)
    }

    pub fn kept(&self) -> u64 {
        self.entries.len() as u64
    }

    /// Whether some lengths come from the text of a reply, and so need a tokenizer to be exact.
    pub fn has_replies(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.length, Length::Like(_)))
    }

    /// Whether `tokenizer` can count these prompts without delaying the run or loading the server.
    pub fn suits(&self, tokenizer: &dyn Tokenizer, most: Option<u64>) -> bool {
        tokenizer.is_local() || self.kept().min(most.unwrap_or(u64::MAX)) <= MAX_COUNTED_BY_SERVER
    }

    pub fn has_token_ids(&self) -> bool {
        self.entries.iter().any(|entry| entry.prompt.token_ids.is_some())
    }
}
