//! Tells the user how a dataset was read, and what of it the run does not send.

use super::Dataset;
use super::sampler::MAX_KEPT_BYTES;
use crate::unused_fields;

/// How a run uses its dataset.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// `None` if only time ends the run.
    pub requests: Option<u64>,
    pub skip: Option<u64>,
    pub turns: Option<u32>,
    /// The API takes an output length, and the run takes it from the file.
    pub takes_output_lengths: bool,
    /// The output length of an entry that gives none.
    pub default_output_tokens: u32,
    /// The API takes chat messages.
    pub sends_messages: bool,
}

impl Dataset {
    pub fn notes(&self, usage: &Usage) -> Vec<String> {
        let Self { found, skipped, .. } = *self;
        let kept = self.kept();
        let mut notes = Vec::from_iter(self.columns_note(usage));
        notes.extend(self.bodies_notes(usage));
        if !self.format.left_out.is_empty() {
            notes.push(format!(
                "Left out of the dataset's requests, with the number of its {found} entries that have each: {}.",
                unused_fields::describe(&self.format.left_out)
            ));
        }
        let chats = self.entries.iter().filter(|entry| entry.prompt.messages.is_some()).count();
        if chats > 0 && !usage.sends_messages {
            notes.push(format!(
                "This API takes no messages, so {chats} of the {kept} prompts are sent as plain text, without their roles, images or tool calls."
            ));
        }
        let (unknown, turns) = self.unknown_lengths();
        if usage.takes_output_lengths && unknown > 0 {
            notes.push(format!(
                "The dataset gives no length of a reply for {unknown} of the {turns} prompts kept, so those ask for {} tokens.",
                usage.default_output_tokens
            ));
        }
        if skipped > 0 {
            let all = skipped + found;
            notes.push(format!(
                "Skipped {skipped} of the dataset's {all} entries: no prompt in them."
            ));
        }
        if self.filtered > 0 {
            notes.push(format!("The filters dropped {} of the dataset's entries.", self.filtered));
        }
        if self.hit_memory_limit {
            notes.push(format!(
                "Kept {kept} of the dataset's {found} prompts, to stay within the limit of {} MiB.",
                MAX_KEPT_BYTES >> 20
            ));
        }
        // Recorded sessions that come again are numbered.
        notes.extend(self.repeats_note(usage).filter(|_| self.recorded_turns().is_none()));
        if let Some(turns) = usage.turns {
            let short = self.shorter_than(turns);
            if short > 0 {
                notes.push(format!("{short} of the {kept} conversations have fewer than {turns} turns, and end sooner."));
            }
        }
        notes
    }

    fn bodies_notes(&self, usage: &Usage) -> impl Iterator<Item = String> {
        let recorded = self.entries.iter().filter(|entry| entry.is_recorded).count();
        let replayed = (recorded > 0).then(|| {
            format!(
                "{recorded} of the {} entries kept are replayed as sessions, one reply at a time. Each turn is sent with the file's earlier replies, not the server's.",
                self.kept()
            )
        });
        let fields = &self.format.sent_fields;
        let sent = (!fields.is_empty()).then(|| {
            let limit = if usage.sends_messages { "" } else { " This API takes no tools." };
            format!(
                "Sent with the dataset's prompts, unless a flag sets the same field: {}.{limit}",
                unused_fields::describe(fields)
            )
        });
        replayed.into_iter().chain(sent)
    }

    fn columns_note(&self, usage: &Usage) -> Option<String> {
        let format = self.format(usage);
        if format.prompt_columns.is_empty() {
            return None;
        }
        let lengths = match &format.output_columns[..] {
            [] => String::new(),
            columns => format!("; the lengths of replies, from `{}`", columns.join("`, `")),
        };
        let prompts = format.prompt_columns.join("`, `");
        Some(format!("The dataset's prompts are from `{prompts}`{lengths}."))
    }

    fn repeats_note(&self, usage: &Usage) -> Option<String> {
        let kept = self.kept();
        let prompts = if kept < self.found { "prompts that were kept" } else { "prompts" };
        let cached = "and may then be in the server's prefix cache";
        match (usage.skip, usage.requests) {
            (None, None) => Some(format!(
                "If the run passes {kept} requests, the dataset's {prompts} repeat, {cached}."
            )),
            (None, Some(requests)) if requests > kept => {
                Some(format!("After {kept} requests the dataset's {prompts} repeat, {cached}."))
            }
            (Some(skip), requests) if skip + requests.unwrap_or(1) > kept => Some(format!(
                "The dataset's {kept} {prompts} are used up, so they come again with a number before them."
            )),
            _ => None,
        }
    }
}
