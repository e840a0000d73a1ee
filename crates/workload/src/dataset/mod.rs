//! Real prompts from a file.

mod body;
mod entry;
mod fields;
mod media;
mod message_rows;
mod notes;
mod prompts;
mod recorded;
mod sampler;
mod turns;

use std::path::{Path, PathBuf};

use serde_json::Value;
use tokentime_input::{InputError, Row, for_each_row, member};
use tokentime_record::{DatasetFormat, Nanos, ReplyLengths};

use crate::media::{Media, MediaFolders, kind_of_name};
use crate::unused_fields::{FieldCounts, is_set};
use crate::{Filter, Tokenizer};
use entry::{Entry, ReplyLength};
pub use fields::Columns;
use fields::PROMPT_COLUMNS;
use message_rows::MessageRows;
pub use notes::Usage;
pub use prompts::{Limits, Supply, with_number};
use sampler::{MAX_KEPT_BYTES, Sampler};
pub(crate) use turns::text_of;

/// The most prompts that a server is asked to count before a run.
const MAX_COUNTED_BY_SERVER: u64 = 2_000;
/// How many of a file's columns an error lists.
const MAX_COLUMNS_LISTED: usize = 12;

#[derive(Debug, thiserror::Error)]
pub enum DatasetError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("{} has no prompts: {why}. Name the column that holds them with ‹prompt_column›", path.display())]
    Empty { path: PathBuf, why: String },
    #[error("no entry of {} has the column that ‹output_column› names", .0.display())]
    NoOutput(PathBuf),
    #[error("none of the {entries} entries of {} passes ‹filter› or ‹audio_length›; loosen it", path.display())]
    Filtered { path: PathBuf, entries: u64 },
    #[error("{0}")]
    Entry(String),
}

/// Which of a file's prompts to keep.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub max_prompts: Option<u64>,
    /// Shuffles by this seed; the file's order without one.
    pub seed: Option<u64>,
    pub columns: Columns,
    /// The most turns to keep of a conversation.
    pub turns: Option<usize>,
    pub replay: Replay,
    /// A row must pass all of these.
    pub filters: Vec<Filter>,
    /// The shortest and the longest audio to keep.
    pub audio_length: Option<(Nanos, Option<Nanos>)>,
    /// Where the files that its cells name are, if not beside it.
    pub media_folder: Option<PathBuf>,
}

/// Which conversations are replayed as they were recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Replay {
    /// Those with tool results.
    #[default]
    Agents,
    All,
    /// For an engine that takes single prompts, and no other fields.
    Never,
}

#[derive(Clone)]
pub struct Dataset {
    entries: Vec<Entry>,
    /// Prompts in the file.
    pub found: u64,
    /// Entries with no prompt in them.
    pub skipped: u64,
    /// Entries that the user's filters dropped.
    filtered: u64,
    /// The limit on memory made the sample smaller than was asked for.
    hit_memory_limit: bool,
    format: DatasetFormat,
}

struct Reader<'a> {
    selection: &'a Selection,
    sampler: Sampler,
    skipped: u64,
    filtered: u64,
    /// The names in the first entry that had no prompt.
    columns_without_prompt: Option<String>,
    /// Some entry has the output column that the user named.
    has_output_column: bool,
    prompt_columns: FieldCounts,
    output_columns: FieldCounts,
    sent_fields: FieldCounts,
    left_out: FieldCounts,
}

impl<'a> Reader<'a> {
    fn new(selection: &'a Selection) -> Self {
        Self {
            selection,
            sampler: Sampler::new(selection, MAX_KEPT_BYTES),
            skipped: 0,
            filtered: 0,
            columns_without_prompt: None,
            has_output_column: false,
            prompt_columns: FieldCounts::default(),
            output_columns: FieldCounts::default(),
            sent_fields: FieldCounts::default(),
            left_out: FieldCounts::default(),
        }
    }

    fn add(&mut self, row: &Row, folders: &MediaFolders) -> Result<(), String> {
        self.add_with(row, self.selection, folders)
    }

    fn add_with(
        &mut self,
        row: &Row,
        selection: &Selection,
        folders: &MediaFolders,
    ) -> Result<(), String> {
        if !self.selection.filters.iter().all(|filter| filter.keeps(row)) {
            self.filtered += 1;
            return Ok(());
        }
        let Some(parsed_row) = fields::read(row, selection, folders)? else {
            self.skipped += 1;
            if self.columns_without_prompt.is_none()
                && let Some(members) = row.value.as_object()
            {
                let names = members.iter().take(MAX_COLUMNS_LISTED).map(|(name, value)| {
                    format!("{name:.40}{}", if is_set(value) { "" } else { " (empty)" })
                });
                self.columns_without_prompt = Some(Vec::from_iter(names).join(", "));
            }
            return Ok(());
        };
        if !self.keeps_audio(&parsed_row.entry)? {
            return Ok(());
        }
        for name in parsed_row.prompt_fields {
            self.prompt_columns.add(name);
        }
        for name in parsed_row.left_out {
            self.left_out.add(name);
        }
        for name in parsed_row.entry.prompt.fields.iter().flat_map(|fields| fields.keys()) {
            self.sent_fields.add(name);
        }
        if let Some(name) = parsed_row.length_field {
            self.output_columns.add(name);
        }
        self.sampler.add(parsed_row.entry)
    }

    /// Counts the entry as filtered if it is not kept.
    fn keeps_audio(&mut self, entry: &Entry) -> Result<bool, String> {
        let Some((shortest, longest)) = self.selection.audio_length else { return Ok(true) };
        let length = entry.audio_length()?;
        let is_kept = length >= shortest && longest.is_none_or(|longest| length <= longest);
        self.filtered += u64::from(!is_kept);
        Ok(is_kept)
    }

    /// A picture, a sound or a video is an entry by itself.
    fn add_media_file(&mut self, path: &Path) -> Result<(), String> {
        let text = self.selection.columns.format.as_ref().and_then(|own| own.fill(&Value::Null));
        let media = vec![Media::file(path.into())?];
        let entry = Entry { media, ..Entry::from_text(text.unwrap_or_default()) };
        if self.keeps_audio(&entry)? { self.sampler.add(entry) } else { Ok(()) }
    }

    fn add_file(&mut self, path: &Path) -> Result<(), DatasetError> {
        if is_media_file(path) {
            return self.add_media_file(path).map_err(DatasetError::Entry);
        }
        let columns = &self.selection.columns;
        let mut header = match (&columns.format, &columns.prompt) {
            (Some(format), _) => format.paths().collect(),
            (_, Some(name)) => vec![name.as_str()],
            _ => PROMPT_COLUMNS.to_vec(),
        };
        header.extend(columns.media.iter().map(String::as_str));
        let folders = MediaFolders::new(path, self.selection.media_folder.as_deref());
        let (mut messages, has_usual_columns) =
            (MessageRows::default(), columns.format.is_none() && columns.prompt.is_none());
        let replay =
            if self.selection.replay == Replay::Never { Replay::Never } else { Replay::All };
        let of_sessions = Selection { replay, ..self.selection.clone() };
        let read = for_each_row(path, &header, |row| {
            if has_usual_columns && MessageRows::takes(&row) {
                return messages
                    .add(&row)?
                    .map_or(Ok(()), |whole| self.add_with(&whole, &of_sessions, &folders));
            }
            if let Some(name) = &columns.output {
                self.has_output_column |= member(fields::request(&row), &[name]).is_some();
            }
            self.add(&row, &folders)
        });
        read.map_err(|error| match error {
            InputError::NoHeader { path, wanted } => DatasetError::Empty {
                path,
                why: format!("its first lines have no header with {wanted}"),
            },
            other => other.into(),
        })?;
        let last =
            messages.finish().map_or(Ok(()), |whole| self.add_with(&whole, &of_sessions, &folders));
        last.map_err(|cause| {
            DatasetError::Entry(format!("{}, in its last conversation: {cause}", path.display()))
        })
    }

    fn why_empty(&self) -> String {
        match &self.columns_without_prompt {
            Some(names) => format!("its entries have {names}"),
            None if self.skipped > 0 => "its entries have no named columns".into(),
            None => "it has no entries".into(),
        }
    }

    fn finish(self) -> Dataset {
        Dataset {
            found: self.sampler.seen,
            skipped: self.skipped,
            filtered: self.filtered,
            hit_memory_limit: self.sampler.hit_memory_limit,
            entries: self.sampler.finish(),
            format: DatasetFormat {
                prompt_columns: self.prompt_columns.names(),
                output_columns: self.output_columns.names(),
                sent_fields: self.sent_fields.without_labels(),
                left_out: self.left_out.without_labels(),
                reply_lengths: None,
            },
        }
    }
}

/// By its name.
pub fn is_media_file(path: &Path) -> bool {
    kind_of_name(&path.to_string_lossy()).is_some()
}

impl Dataset {
    /// Reads the file once, holding only the prompts that it keeps.
    pub fn open(path: &Path, selection: Selection) -> Result<Self, DatasetError> {
        Self::open_all(&[path.into()], selection)
    }

    /// Reads `paths` in order as one dataset, so a sample is drawn from all of them. An error
    /// about the dataset as a whole names the first.
    pub fn open_all(paths: &[PathBuf], selection: Selection) -> Result<Self, DatasetError> {
        let mut reader = Reader::new(&selection);
        for path in paths {
            reader.add_file(path)?;
        }
        let path = paths.first().cloned().unwrap_or_default();
        if reader.sampler.seen == 0 && reader.filtered > 0 {
            return Err(DatasetError::Filtered { path, entries: reader.filtered });
        }
        if reader.sampler.seen == 0 {
            return Err(DatasetError::Empty { path, why: reader.why_empty() });
        }
        if selection.columns.output.is_some() && !reader.has_output_column {
            return Err(DatasetError::NoOutput(path));
        }
        let dataset = reader.finish();
        dataset.check_media_files()?;
        Ok(dataset)
    }

    /// Twenty natural prompts (chat, code and summaries), written for this project.
    pub fn builtin(selection: Selection) -> Self {
        let mut reader = Reader::new(&selection);
        let entries = include_str!("builtin.jsonl")
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let folders = MediaFolders::default();
        for value in entries {
            _ = reader.add(&value.into(), &folders);
        }
        // The user did not choose this file's columns, so the notes leave them out.
        Dataset { format: DatasetFormat::default(), ..reader.finish() }
    }

    /// How the file was read, for the manifest.
    pub fn format(&self, usage: &Usage) -> DatasetFormat {
        let (unknown, turns) = self.unknown_lengths();
        let tokens = usage.default_output_tokens;
        let reply_lengths = usage.takes_output_lengths.then_some(match unknown {
            0 => ReplyLengths::File,
            _ if unknown == turns => ReplyLengths::Default { tokens },
            _ => ReplyLengths::FileOrDefault { tokens },
        });
        let mut format = DatasetFormat { reply_lengths, ..self.format.clone() };
        if !usage.takes_output_lengths {
            format.output_columns.clear();
        }
        format
    }

    /// How many of the kept turns have no length for their reply, and how many turns there are.
    fn unknown_lengths(&self) -> (usize, usize) {
        let unknown = self.turns().filter(|turn| matches!(turn.length, ReplyLength::Unknown));
        (unknown.count(), self.turns().count())
    }

    /// Every user turn of every kept entry.
    fn turns(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().flat_map(Entry::turns)
    }

    /// The most turns of a kept entry, if some are replayed as they were recorded.
    pub fn recorded_turns(&self) -> Option<u32> {
        let most = self.entries.iter().map(|entry| entry.later_turns.len() as u32 + 1).max();
        most.filter(|_| self.entries.iter().any(|entry| entry.is_recorded))
    }

    /// The mean memory of a kept prompt.
    pub fn mean_bytes(&self) -> u64 {
        let bytes = |entry: &Entry| entry.prompt.bytes() as u64 + entry.media_bytes();
        self.entries.iter().map(bytes).sum::<u64>() / self.kept().max(1)
    }

    pub fn kept(&self) -> u64 {
        self.entries.len() as u64
    }

    /// Whether some lengths come from the text of a reply, and so need a tokenizer to be exact.
    pub fn has_replies(&self) -> bool {
        self.turns().any(|turn| matches!(turn.length, ReplyLength::OfText(_)))
    }

    pub fn has_token_ids(&self) -> bool {
        self.entries.iter().any(|entry| entry.prompt.token_ids.is_some())
    }

    /// How many of those kept have fewer turns than `turns`.
    fn shorter_than(&self, turns: u32) -> usize {
        self.entries.iter().filter(|entry| entry.later_turns.len() + 1 < turns as usize).count()
    }

    /// Whether `tokenizer` can count `max_prompts` of these without delaying the run or loading the server.
    pub fn suits(&self, tokenizer: &dyn Tokenizer, max_prompts: Option<u64>) -> bool {
        tokenizer.is_local()
            || self.kept().min(max_prompts.unwrap_or(u64::MAX)) <= MAX_COUNTED_BY_SERVER
    }
}
