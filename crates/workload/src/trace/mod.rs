//! Recorded traffic: when each request came, and how long it and its reply were.

mod blocks;
mod columns;
mod dates;
mod file;
mod links;
mod logged;
mod planner;
mod read;
mod sessions;
mod stored;
mod unit;
mod weka;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokentime_input::InputError;
use tokentime_record::{Nanos, ReadError, TimeUnit, TraceFormat};

use crate::synthetic::TRACE_NUMBERS;
use crate::{Filter, Prompt, PromptStream, Schedule, Shape, Synthetic, unused_fields};
pub use file::TraceFile;
use planner::BlockPlanner;
pub use sessions::SessionTrace;

/// The prompts of the busiest second are made ahead of time, up to this many.
const MAX_PROMPTS_AHEAD: usize = 4096;
/// About 400 MB of text.
const MAX_TOKENS_AHEAD: u64 = 64_000_000;
/// Another `skip` moves the blocks' numbers by this much, so that a later run shares none of them.
const BLOCK_NUMBERS_PER_SKIP: u64 = 1_000_003;

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Run(#[from] ReadError),
    #[error("{}: {cause}", path.display())]
    Unusable { path: PathBuf, cause: String },
    /// The file does not show something that the caller can set.
    #[error("{cause}; {setting}")]
    Unclear { cause: String, setting: TraceSetting },
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum TraceSetting {
    #[error(
        "name the columns of the time, the input length and the output length with ‹trace_time_column›, ‹trace_input_column› and ‹trace_output_column›"
    )]
    Columns,
    #[error("give the time unit with ‹trace_time_unit› (s, ms, us or ns)")]
    TimeUnit,
    #[error("give the tokens that each stands for with ‹trace_block_size›")]
    BlockSize,
}

/// Each overrules what the file would suggest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TraceOptions {
    pub time_column: Option<String>,
    pub input_column: Option<String>,
    pub output_column: Option<String>,
    pub prompt_column: Option<String>,
    /// No prompts are wanted, even if it has them.
    pub lengths_only: bool,
    pub time_unit: Option<TimeUnit>,
    /// The tokens that each of `hash_ids` stands for.
    pub block_size: Option<u32>,
    /// A row must pass all of these.
    pub filters: Vec<Filter>,
}

#[derive(Clone)]
struct TraceRequest {
    at: Nanos,
    input: u32,
    output: u32,
    /// Its range in `Trace::block_ids`.
    block_ids: Range<u32>,
    /// Its position in `Trace::links`.
    row: u32,
}

#[derive(Clone, Default)]
pub struct Trace {
    requests: Vec<TraceRequest>,
    /// Equal ids at the start of two prompts are a prefix that they share.
    block_ids: Vec<u32>,
    /// Empty unless the rows name their parents.
    links: Vec<links::Link>,
    /// Empty unless it is a log with prompts.
    logged: Arc<[logged::Logged]>,
    /// Its lengths are a server's counts, with the chat template.
    pub counts_template: bool,
    pub format: TraceFormat,
    /// Rows with no input or no output, as failed requests are recorded.
    pub empty: u64,
    /// What the user chose, so that the notes can tell it from what was inferred.
    options: TraceOptions,
}

/// `items` are in the order of their times.
fn most_within_a_second<T>(items: &[T], time: impl Fn(&T) -> Nanos) -> usize {
    let within = |(first, item)| {
        items.partition_point(|later| time(later) <= time(item) + Nanos::from_secs(1)) - first
    };
    items.iter().enumerate().map(within).max().unwrap_or(0)
}

impl Trace {
    fn within(self, path: &Path, window: Range<Nanos>, speed: f64) -> Result<Self, TraceError> {
        let (mut trace, Range { start: from, end: until }) = (self, window);
        trace.requests.sort_by_key(|request| request.at);
        let last = trace.requests.iter().map(|request| request.at).rfind(|&at| at < until);
        trace.requests.retain(|request| (from..until).contains(&request.at));
        let cause = last
            .map_or("it has no request with both an input and an output".into(), |last| {
                format!("no request falls in the window; the last before its end is at {last}")
            });
        let start =
            trace.requests.first().ok_or(TraceError::Unusable { path: path.into(), cause })?.at;
        for request in &mut trace.requests {
            request.at =
                Nanos::new((request.at.saturating_sub(start).get() as f64 / speed).round() as u64);
        }
        Ok(trace)
    }

    /// Keeps the first `requests`, and those due before `duration`.
    pub fn cut(&mut self, requests: Option<u64>, duration: Option<Nanos>) {
        self.requests.truncate(requests.map_or(usize::MAX, |count| count as usize));
        self.requests.retain(|request| duration.is_none_or(|duration| request.at < duration));
    }

    /// Refuses a trace whose prompts would take too much memory while they wait to be sent.
    pub fn check_size(&self, path: &Path) -> Result<(), TraceError> {
        let count = self.burst().min(MAX_PROMPTS_AHEAD);
        // A sliding sum over `count` consecutive prompts.
        let mut tokens = 0;
        let mut peak_tokens = 0;
        for (at, request) in self.requests.iter().enumerate() {
            let sent_tokens = at.checked_sub(count).map_or(0, |old| self.requests[old].input);
            tokens = tokens + u64::from(request.input) - u64::from(sent_tokens);
            peak_tokens = tokens.max(peak_tokens);
        }
        if peak_tokens <= MAX_TOKENS_AHEAD {
            return Ok(());
        }
        let cause = format!(
            "{count} prompts must be ready at once, and their {peak_tokens} tokens are over the limit of 64 million; replay fewer requests, or more slowly"
        );
        Err(TraceError::Unusable { path: path.into(), cause })
    }

    /// How the file was read, and what of it is not replayed.
    pub fn notes(&self) -> Vec<String> {
        let format = &self.format;
        let mut notes = Vec::new();
        if let (Some(time), Some(input), Some(output)) = (
            &format.time_column,
            format.input_column.as_ref().or(format.prompt_column.as_ref()),
            &format.output_column,
        ) {
            let unit = match format.time_unit.zip(format.time_unit_evidence.as_ref()) {
                Some((unit, evidence)) => format!("in {unit} ({evidence})"),
                None => "as dates".into(),
            };
            notes.push(format!(
                "The trace's times are read from `{time}` {unit}, and its lengths from `{input}` and `{output}`."
            ));
        }
        notes.extend(
            format
                .prompt_column
                .as_ref()
                .map(|name| format!("Its prompts are sent as they are in `{name}`.")),
        );
        if let Some((size, evidence)) = format.block_size.zip(format.block_size_evidence.as_ref()) {
            notes.push(format!(
                "Each of the trace's `hash_ids` is read as a block of {size} tokens ({evidence})."
            ));
        }
        if !format.left_out.is_empty() {
            notes.push(format!(
                "Left out of the trace's requests, with the number of rows that have each: {}.",
                unused_fields::describe(&format.left_out)
            ));
        }
        if self.empty > 0 {
            notes.push(format!(
                "Left out {} of the trace's rows: no input or no output, as a failed request has.",
                self.empty
            ));
        }
        notes.extend(self.override_note());
        notes
    }

    /// Names the settings that overrule whatever was inferred.
    fn override_note(&self) -> Option<String> {
        let mut settings = Vec::new();
        if self.format.time_unit.is_some() && self.options.time_unit.is_none() {
            settings.push("‹trace_time_unit›");
        }
        if self.format.block_size_evidence.is_some() && self.options.block_size.is_none() {
            settings.push("‹trace_block_size›");
        }
        if settings.is_empty() {
            return None;
        }
        Some(format!("To read the trace another way, give {}.", settings.join(" or ")))
    }

    /// The tokens of each request's prompt and reply together.
    pub fn lengths(&self) -> impl Iterator<Item = u32> {
        self.requests.iter().map(|request| request.input + request.output)
    }

    /// The input and output length of each request.
    pub fn pairs(&self) -> Arc<[(u32, u32)]> {
        self.requests.iter().map(|request| (request.input, request.output)).collect()
    }

    pub fn requests(&self) -> u64 {
        self.requests.len() as u64
    }

    pub fn span(&self) -> Nanos {
        self.requests.last().map_or(Nanos::ZERO, |request| request.at)
    }

    /// The most requests that come due within a second.
    pub fn burst(&self) -> usize {
        most_within_a_second(&self.requests, |request| request.at)
    }

    /// Its last time is repeated, since a schedule has no end.
    pub fn schedule(&self) -> Schedule {
        Box::new(
            Vec::from_iter(self.requests.iter().map(|request| request.at))
                .into_iter()
                .chain(std::iter::repeat(self.span())),
        )
    }

    fn ids_of(&self, request: &TraceRequest) -> &[u32] {
        &self.block_ids[request.block_ids.start as usize..request.block_ids.end as usize]
    }

    pub fn prompts(self, synthetic: Arc<Synthetic>, skip: u64, shape: Shape) -> PromptStream {
        let (as_ids, partition) = (shape.token_ids, shape.partition);
        if !self.logged.is_empty() {
            return self.logged_prompts(partition);
        }
        let first_block_number = TRACE_NUMBERS + skip * BLOCK_NUMBERS_PER_SKIP;
        let mut planner =
            BlockPlanner::new(self.format.block_size.unwrap_or(0), first_block_number);
        // Every request is planned, also those of other shards, since they too send prefixes.
        let planned = (0..self.requests.len()).zip(skip..).map(move |(position, number)| {
            let request = &self.requests[position];
            let ids = self.ids_of(request);
            let template = if self.counts_template { shape.template_tokens() } else { 0 };
            let (blocks, shared_tokens) = planner.plan(
                ids.iter().copied(),
                request.input.saturating_sub(template).max(1),
                number,
            );
            (blocks, request.output, (!ids.is_empty()).then_some(shared_tokens))
        });
        Box::new(partition.pick(planned).map(move |(blocks, output_tokens, shared_tokens)| {
            Ok(Prompt { output_tokens, shared_tokens, ..synthetic.compose(&blocks, as_ids)? })
        }))
    }
}
