//! Real prompts from a file.

mod entry;
mod prompts;
mod turns;

use std::path::{Path, PathBuf};

use rand::RngExt;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use tokentime_input::{InputError, Row, for_each_row};

use crate::{Choice, Tokenizer, random};
pub use entry::Columns;
use entry::{Entry, Length, PROMPTS};
pub use prompts::Limits;

/// A larger file is sampled: to this many if it is not known how many are needed, and never to more.
const USUALLY_KEPT: u64 = 20_000;
const MAX_KEPT: u64 = 1_000_000;
/// The most prompts that a server is asked to count before a run.
const MAX_COUNTED_BY_SERVER: u64 = 2_000;

#[derive(Debug, thiserror::Error)]
pub enum DatasetError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("{} has no prompts: {why}. Name the column that holds them with --prompt-column", path.display())]
    Empty { path: PathBuf, why: String },
    #[error("no entry of {} has the column that --output-column names", .0.display())]
    NoOutput(PathBuf),
}

/// Which of a file's prompts to keep.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub most: Option<u64>,
    /// Shuffles by this seed; the file's order without one.
    pub seed: Option<u64>,
    pub columns: Columns,
    /// The user's turns to keep after the first.
    pub later_turns: usize,
}

pub struct Dataset {
    entries: Vec<Entry>,
    /// Prompts in the file.
    pub found: u64,
    /// Entries with no prompt in them.
    pub skipped: u64,
}

struct Sampler<'a> {
    set: Dataset,
    selection: &'a Selection,
    rng: Option<ChaCha8Rng>,
    /// The names in the first entry that had no prompt.
    other_names: Option<String>,
}

impl<'a> Sampler<'a> {
    fn new(selection: &'a Selection) -> Self {
        let (set, rng) = (
            Dataset { entries: Vec::new(), found: 0, skipped: 0 },
            selection.seed.map(|seed| random(seed, Choice::Order, 0)),
        );
        Self { set, selection, rng, other_names: None }
    }

    fn add(&mut self, row: Row) -> Result<(), String> {
        let (set, selection) = (&mut self.set, self.selection);
        let Some(entry) = Entry::of(&row, &selection.columns, selection.later_turns + 1)? else {
            set.skipped += 1;
            let names = row.value.as_object().map(|members| {
                Vec::from_iter(members.keys().take(12).map(String::as_str)).join(", ")
            });
            self.other_names = self.other_names.take().or(names);
            return Ok(());
        };
        set.found += 1;
        if set.kept() < selection.most.unwrap_or(USUALLY_KEPT).min(MAX_KEPT) {
            set.entries.push(entry);
        } else if let Some(kept) = self
            .rng
            .as_mut()
            .and_then(|rng| set.entries.get_mut(rng.random_range(0..set.found) as usize))
        {
            // Reservoir sampling: every prompt so far is equally likely to be held.
            *kept = entry;
        }
        Ok(())
    }

    fn finish(mut self) -> Dataset {
        self.rng.iter_mut().for_each(|rng| self.set.entries.shuffle(rng));
        self.set
    }
}

impl Dataset {
    /// Reads the file once, holding only the prompts that it keeps.
    pub fn open(path: &Path, selection: Selection) -> Result<Self, DatasetError> {
        let mut sampler = Sampler::new(&selection);
        let named = Vec::from_iter(selection.columns.prompt.as_deref());
        let mut has_output = selection.columns.output.is_none();
        for_each_row(path, if named.is_empty() { &PROMPTS } else { &named }, |row| {
            has_output = has_output
                || selection
                    .columns
                    .output
                    .iter()
                    .any(|name| tokentime_input::member(&row.value, &[name]).is_some());
            sampler.add(row)
        })
        .map_err(|error| match error {
            InputError::NoHeader { path, wanted } => DatasetError::Empty {
                path,
                why: format!("its first lines have no header with {wanted}"),
            },
            other => other.into(),
        })?;
        match (sampler.set.found, &sampler.other_names) {
            (0, Some(names)) => Err(DatasetError::Empty {
                path: path.into(),
                why: format!("its entries have {names}"),
            }),
            (0, None) => {
                Err(DatasetError::Empty { path: path.into(), why: "it has no entries".into() })
            }
            _ if !has_output => Err(DatasetError::NoOutput(path.into())),
            _ => Ok(sampler.finish()),
        }
    }

    /// Twenty natural prompts (chat, code and summaries), written for this project.
    pub fn builtin(selection: Selection) -> Self {
        let mut sampler = Sampler::new(&selection);
        let entries = include_str!("builtin.jsonl")
            .lines()
            .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        entries.for_each(|value| _ = sampler.add(value.into()));
        sampler.finish()
    }

    pub fn kept(&self) -> u64 {
        self.entries.len() as u64
    }

    /// Whether some lengths come from the text of a reply, and so need a tokenizer to be exact.
    pub fn has_replies(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.length, Length::Like(_)))
    }

    pub fn has_token_ids(&self) -> bool {
        self.entries.iter().any(|entry| entry.prompt.token_ids.is_some())
    }

    /// How many of those kept have fewer turns than `turns`.
    pub fn shorter_than(&self, turns: u32) -> usize {
        self.entries.iter().filter(|entry| entry.later.len() + 1 < turns as usize).count()
    }

    /// Whether `tokenizer` can count `most` of these without delaying the run or loading the server.
    pub fn suits(&self, tokenizer: &dyn Tokenizer, most: Option<u64>) -> bool {
        tokenizer.is_local() || self.kept().min(most.unwrap_or(u64::MAX)) <= MAX_COUNTED_BY_SERVER
    }
}
