//! Real prompts from a ShareGPT or JSON Lines file.

mod entry;
mod json;

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::{Choice, Prompt, PromptStream, Tokenizer, TokenizerError, random};
use entry::{Entry, Length};

/// The most prompts kept from a file; a larger one is sampled.
const MAX_KEPT: usize = 100_000;
/// The most prompts that a server is asked to count before a run.
const MAX_COUNTED_BY_SERVER: usize = 2_000;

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
#[derive(Clone, Copy, Debug)]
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

/// Decodes by the byte-order mark, if there is one.
pub(crate) fn open_text(path: &Path) -> io::Result<impl io::BufRead + use<>> {
    let decoder = DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .utf8_passthru(true)
        .build(File::open(path)?);
    Ok(BufReader::with_capacity(64 << 10, decoder))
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
    pub fn suits(&self, tokenizer: &dyn Tokenizer) -> bool {
        tokenizer.is_local() || self.entries.len() <= MAX_COUNTED_BY_SERVER
    }

    /// The prompts, over and over. Each asks for `fixed` output tokens, or else for the length
    /// that the file gives it, or else for `fallback`.
    ///
    /// With `skip`, that many are passed over, and a prompt that comes round again gets a number
    /// before it, so that no server has it in its prefix cache.
    pub fn stream(
        self,
        tokenizer: Option<Arc<dyn Tokenizer>>,
        fixed: Option<u32>,
        fallback: u32,
        skip: Option<u64>,
    ) -> Result<PromptStream, TokenizerError> {
        let is_remote = tokenizer.as_ref().is_some_and(|tokenizer| !tokenizer.is_local());
        let count = move |text: &str| match &tokenizer {
            Some(tokenizer) => tokenizer.count(text),
            None => Ok(text.len().div_ceil(4) as u32),
        };
        let prompt = move |entry: &Entry| {
            let output_tokens = match (fixed, &entry.length) {
                (Some(tokens), _) | (None, &Length::Tokens(tokens)) => tokens,
                (None, Length::Like(reply)) => count(reply)?.max(1),
                (None, Length::Unknown) => fallback,
            };
            let (text, messages) = (entry.text.clone(), entry.messages.clone());
            Ok(Prompt { input_tokens: count(&text)?, text, messages, output_tokens })
        };
        let (kept, entries) = (self.kept(), self.entries);
        let ready = is_remote
            .then(|| entries.iter().map(&prompt).collect::<Result<Vec<_>, _>>())
            .transpose()?;
        Ok(Box::new((skip.unwrap_or(0)..).map(move |number| {
            let (lap, at) = (number / kept, (number % kept) as usize);
            let own = ready
                .as_ref()
                .map_or_else(|| prompt(&entries[at]), |ready| Ok(ready[at].clone()))?;
            Ok(if skip.is_some() && lap > 0 { numbered(own, number) } else { own })
        })))
    }
}

fn numbered(mut prompt: Prompt, number: u64) -> Prompt {
    let mark = format!("{number}. ");
    prompt.text.insert_str(0, &mark);
    if let Some(serde_json::Value::String(text)) =
        prompt.messages.as_mut().and_then(|all| all.pointer_mut("/0/content"))
    {
        text.insert_str(0, &mark);
    }
    prompt
}
