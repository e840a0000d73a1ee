//! The lines of `log.jsonl`. Each has its number, and the last also counts `requests.jsonl`.

use std::hash::{DefaultHasher, Hasher};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::format_1::UnnumberedLines;
use super::limits::{MAX_DOCUMENT_VALUES, MAX_LOG_MEMORY, has_too_many_values};
use super::number_set::NumberSet;
use super::thinning::Scrapes;
use super::{Lines, ReadError};
use crate::{Damage, Entry};

/// What a line costs beside its entry: its share of the lists and sets that hold it.
const LINE_OVERHEAD_BYTES: usize = 48;

/// The keys that the writer adds to an entry.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Counts {
    /// From 1.
    pub(super) line: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) request_lines: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct CountedEntry<'a> {
    #[serde(flatten)]
    pub(super) entry: &'a Entry,
    #[serde(flatten)]
    pub(super) counts: Counts,
}

#[derive(Default)]
pub(super) struct Log {
    pub(super) entries: Vec<Entry>,
    pub(super) damage: Damage,
    /// How many lines were written to `requests.jsonl`, if the log's end entry says.
    pub(super) request_lines: Option<u64>,
}

struct Line {
    entry: Entry,
    counts: Counts,
    hash: u64,
    bytes: usize,
}

/// A run without a log is one that never ended.
pub(super) fn read(path: &Path, thins_scrapes: bool) -> Result<Log, ReadError> {
    let mut log = Log::default();
    if !path.exists() {
        return Ok(log);
    }
    let mut seen = Seen::default();
    let mut duplicates = 0;
    let mut memory = 0;
    let mut scrapes = Scrapes::default();
    let damage = Lines::open(path)?.try_for_each(parse, |line| {
        if !seen.insert(line) {
            duplicates += 1;
            return Ok(());
        }
        if let (Entry::Server(sample), true) = (&line.entry, thins_scrapes) {
            scrapes.add(sample);
            return Ok(());
        }
        memory += line.memory();
        if memory > MAX_LOG_MEMORY {
            let limit = format!("{} MiB of entries", MAX_LOG_MEMORY >> 20);
            return Err(ReadError::over_limit(path, limit));
        }
        log.request_lines = log.request_lines.or(line.counts.request_lines);
        log.entries.push(line.entry.clone());
        Ok(())
    })?;
    log.entries.splice(0..0, scrapes.into_entries());
    log.damage = Damage { duplicates, ..damage };
    log.damage.count_missing(seen.highest_number, seen.numbers.len());
    if let Some(written) = seen.end_number {
        log.damage.extra = (log.entries.len() as u64).saturating_sub(written);
    }
    Ok(log)
}

fn parse(text: &mut [u8]) -> Option<Line> {
    if has_too_many_values(text, MAX_DOCUMENT_VALUES) {
        return None;
    }
    let mut hasher = DefaultHasher::new();
    hasher.write(text);
    Some(Line {
        entry: serde_json::from_slice(text).ok()?,
        counts: serde_json::from_slice(text).ok()?,
        hash: hasher.finish(),
        bytes: text.len(),
    })
}

impl Line {
    /// Roughly how many bytes of memory it takes.
    fn memory(&self) -> usize {
        let on_heap = match &self.entry {
            Entry::Worker(_) | Entry::Served(_) => 0,
            Entry::Server(sample) => {
                size_of_val(&**sample) + size_of_val(&*sample.accepted_by_position) + self.bytes
            }
            Entry::Gpu(sample) => size_of_val(&**sample) + self.bytes,
            _ => self.bytes,
        };
        LINE_OVERHEAD_BYTES + size_of::<Entry>() + on_heap
    }
}

#[derive(Default)]
struct Seen {
    numbers: NumberSet,
    highest_number: u64,
    end_number: Option<u64>,
    unnumbered: UnnumberedLines,
}

impl Seen {
    /// False for a duplicate.
    fn insert(&mut self, line: &Line) -> bool {
        let is_new = match line.counts.line {
            Some(number) => {
                self.highest_number = self.highest_number.max(number);
                self.numbers.insert(number)
            }
            None => self.unnumbered.insert(&line.entry, line.hash),
        };
        if matches!(line.entry, Entry::End { .. }) {
            self.end_number = self.end_number.or(line.counts.line);
        }
        is_new
    }
}
