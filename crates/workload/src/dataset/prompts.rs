//! Counts a dataset's entries, drops those of the wrong length, and supplies the rest.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokentime_record::{Lengths, Nanos, Partition, TextHash};

use super::entry::{Entry, ReplyLength};
use super::{Dataset, recorded};
use crate::lengths::{draw, estimated_tokens};
use crate::session::Conversation;
use crate::{
    MediaPosition, Prompt, PromptStream, RandomStream, SessionStream, Tokenizer, TokenizerError,
    random,
};

/// How a dataset's entries become a run's prompts.
pub struct Supply {
    pub tokenizer: Option<Arc<dyn Tokenizer>>,
    /// Each reply has this length, or else the one that the file gives it, or else `fallback`.
    pub fixed: Option<Lengths>,
    pub fallback: u32,
    pub seed: u64,
    pub skip: Option<u64>,
    pub partition: Partition,
    pub media_position: MediaPosition,
}

impl Supply {
    /// With estimated lengths, from the first entry on.
    pub fn with_fallback(fallback: u32) -> Self {
        Self {
            tokenizer: None,
            fixed: None,
            fallback,
            seed: 0,
            skip: None,
            partition: Partition::WHOLE,
            media_position: MediaPosition::default(),
        }
    }
}

/// An entry as it is sent once.
pub(super) struct Drawn {
    number: u64,
    /// It repeats a prompt, which a cache may still have from the last time.
    needs_number: bool,
    /// Counted. Sessions share it, since it may be as long as a context.
    pub(super) entry: Arc<Entry>,
    /// For each turn.
    pub(super) output_tokens: Vec<u32>,
}

impl Drawn {
    /// Its prompt, and then what each later turn adds.
    fn prompts(&self) -> impl Iterator<Item = Prompt> {
        let turns = self.entry.turns().zip(&self.output_tokens);
        turns.map(|(turn, &output_tokens)| Prompt { output_tokens, ..turn.prompt.clone() })
    }

    fn opening(&self, position: MediaPosition) -> Result<Prompt, TokenizerError> {
        let mut prompt = self.prompts().next().unwrap_or_default();
        if self.needs_number {
            prompt = with_number(prompt, self.number);
        }
        prompt
            .attach_media(&self.entry.media, position)
            .map_err(|e| TokenizerError(e.to_string()))?;
        Ok(prompt)
    }
}

/// The lengths that an entry must have to be kept.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// Applies to the prompt, and to the reply that the file gives it.
    pub min_tokens: Option<u32>,
    pub max_input_tokens: Option<u32>,
    pub max_total_tokens: Option<u32>,
}

impl Limits {
    /// Why an entry is dropped, if it is. `fixed` replaces the file's length of the reply.
    fn reason_to_drop(self, entry: &Entry, fixed: Option<u32>) -> Option<String> {
        let input = entry.prompt.input_tokens;
        let reply = match entry.length {
            ReplyLength::Tokens(tokens) => tokens,
            _ => 0,
        };
        if let Some(min) = self.min_tokens {
            if input < min {
                return Some(format!("a prompt under {min} tokens"));
            }
            if fixed.is_none() && reply < min {
                return Some(format!("no reply, or one under {min} tokens"));
            }
        }
        if let Some(max) = self.max_input_tokens
            && input > max
        {
            return Some(format!("a prompt over {max} tokens"));
        }
        let total = input.saturating_add(fixed.unwrap_or(reply));
        if let Some(max) = self.max_total_tokens
            && total > max
        {
            return Some(format!("over {max} tokens with the reply"));
        }
        None
    }
}

impl Entry {
    /// Counts what has not been counted yet.
    fn count(
        &mut self,
        tokenizer: Option<&dyn Tokenizer>,
        needs_reply: bool,
    ) -> Result<(), TokenizerError> {
        let count = |text: &str| match tokenizer {
            Some(tokenizer) => tokenizer.count(text).map(|tokens| tokens.max(1)),
            None => Ok(estimated_tokens(text)),
        };
        if self.prompt.input_tokens == 0 {
            self.prompt.input_tokens = count(&self.prompt.text)?;
        }
        if needs_reply && let ReplyLength::OfText(reply) = &self.length {
            self.length = ReplyLength::Tokens(count(reply)?);
        }
        self.later_turns.iter_mut().try_for_each(|turn| turn.count(tokenizer, needs_reply))
    }
}

impl Dataset {
    /// Keeps the first `max_prompts` entries that are within `limits`. Gives how many were dropped on
    /// the way, by cause.
    pub fn keep_within(
        &mut self,
        limits: Limits,
        tokenizer: Option<&dyn Tokenizer>,
        fixed: Option<&Lengths>,
        max_prompts: u64,
    ) -> Result<BTreeMap<String, u64>, TokenizerError> {
        let mut dropped = BTreeMap::new();
        for mut entry in std::mem::take(&mut self.entries) {
            if self.kept() == max_prompts {
                break;
            }
            entry.count(tokenizer, fixed.is_none())?;
            match limits.reason_to_drop(&entry, fixed.map(|lengths| lengths.mean() as u32)) {
                Some(reason) => *dropped.entry(reason).or_default() += 1,
                None => self.entries.push(entry),
            }
        }
        Ok(dropped)
    }

    /// The hash of the prompts that are kept, in their order.
    pub fn hash(&self) -> TextHash {
        let mut hash = TextHash::default();
        for entry in &self.entries {
            hash.add(&entry.prompt.text);
        }
        hash
    }

    /// The prompts, over and over.
    ///
    /// With `skip`, that many are skipped, and a prompt that repeats gets a number
    /// before it, so that no server has it in its prefix cache.
    ///
    /// # Panics
    /// If no entry is left.
    pub fn stream(self, supply: Supply) -> Result<PromptStream, TokenizerError> {
        let position = supply.media_position;
        Ok(Box::new(self.draw(supply)?.map(move |drawn| drawn?.opening(position))))
    }

    /// The same as sessions, with `pause` between their turns.
    pub fn sessions(self, supply: Supply, pause: Nanos) -> Result<SessionStream, TokenizerError> {
        let (kept, position) = (self.kept(), supply.media_position);
        let sent_openings = Arc::default();
        Ok(Box::new(self.draw(supply)?.map(move |drawn| {
            let drawn = drawn?;
            if drawn.entry.is_recorded {
                // The sessions of one pass keep what they share, such as a system prompt.
                let pass = drawn.number / kept;
                return Ok(recorded::session(drawn, pass, pause, Arc::clone(&sent_openings)));
            }
            let later = drawn.prompts().skip(1).map(|said| (said, pause)).collect();
            Ok(Conversation::new(drawn.opening(position)?, later, false).into())
        })))
    }

    fn draw(
        mut self,
        supply: Supply,
    ) -> Result<impl Iterator<Item = Result<Drawn, TokenizerError>>, TokenizerError> {
        let Supply { tokenizer, fixed, fallback, seed, skip, partition, .. } = supply;
        // A server is asked before the run, and not while it is being measured.
        if let Some(remote) = tokenizer.as_deref().filter(|tokenizer| !tokenizer.is_local()) {
            self.entries
                .iter_mut()
                .try_for_each(|entry| entry.count(Some(remote), fixed.is_none()))?;
        }
        let kept = self.kept();
        let mut entries = Vec::from_iter(self.entries.into_iter().map(Arc::new));
        Ok(partition.numbers(skip.unwrap_or(0)).map(move |number| {
            let entry = &mut entries[(number % kept) as usize];
            // One that a session holds has been counted.
            if let Some(entry) = Arc::get_mut(entry) {
                entry.count(tokenizer.as_deref(), fixed.is_none())?;
            }
            let mut rng = random(seed, RandomStream::OutputLength, number);
            let lengths = entry.turns().map(|turn| match (&fixed, &turn.length) {
                (Some(lengths), _) => draw(lengths, &mut rng),
                (None, &ReplyLength::Tokens(tokens)) => tokens,
                (None, _) => fallback,
            });
            let needs_number = skip.is_some() && number >= kept;
            Ok(Drawn {
                number,
                needs_number,
                output_tokens: lengths.collect(),
                entry: entry.clone(),
            })
        }))
    }

    /// For each entry, the tokens of each turn's prompt and reply together, without a tokenizer.
    pub fn estimated_lengths(
        &self,
        reply: Option<u32>,
        fallback: u32,
    ) -> impl Iterator<Item = Vec<u32>> {
        self.entries.iter().map(move |entry| {
            let mut so_far = 0;
            Vec::from_iter(entry.turns().map(|turn| {
                let Prompt { input_tokens, text, .. } = &turn.prompt;
                let output = reply.unwrap_or(match &turn.length {
                    ReplyLength::Tokens(tokens) => *tokens,
                    ReplyLength::OfText(text) => estimated_tokens(text),
                    ReplyLength::Unknown => fallback,
                });
                let input = if *input_tokens > 0 { *input_tokens } else { estimated_tokens(text) };
                let total = input.saturating_add(so_far).saturating_add(output);
                // A recorded turn's text starts with the reply before it.
                so_far = if entry.is_recorded { total - output } else { total };
                total
            }))
        })
    }
}

/// Puts `number` before a prompt, so that no prefix cache has it from an earlier run.
pub fn with_number(mut prompt: Prompt, number: u64) -> Prompt {
    let prefix = format!("{number}. ");
    prompt.text.insert_str(0, &prefix);
    let content = prompt.messages.as_mut().and_then(|all| all.pointer_mut("/0/content"));
    let first_text =
        content.and_then(|own| if own.is_array() { own.pointer_mut("/0/text") } else { Some(own) });
    if let Some(serde_json::Value::String(text)) = first_text {
        text.insert_str(0, &prefix);
    }
    if let Some(first) = prompt.token_ids.as_mut().and_then(|ids| ids.first_mut()) {
        *first = crate::synthetic::plain_id(number);
    }
    prompt
}
