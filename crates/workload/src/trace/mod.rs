//! Recorded traffic: when each request came, and how long it and its reply were.

mod dates;
mod read;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokentime_input::InputError;
use tokentime_record::{Nanos, Portion, ReadError};

use crate::synthetic::{Block, TRACE_NUMBERS};
use crate::{Prompt, PromptStream, Schedule, Synthetic};

/// Mooncake's ids each stand for this many tokens.
const BLOCK_TOKENS: u32 = 512;
/// Another `skip` moves the blocks' numbers by this much, so that a later run shares none of them.
const BLOCKS_APART: u64 = 1_000_003;

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Run(#[from] ReadError),
    #[error("{}: {cause}", path.display())]
    Unusable { path: PathBuf, cause: String },
}

struct Call {
    at: Nanos,
    input: u32,
    output: u32,
    /// Equal ids at the start of two prompts are a prefix that they share.
    blocks: Box<[u32]>,
}

pub struct Trace {
    calls: Vec<Call>,
    /// Rows with no input or no output, as failed requests are recorded.
    pub empty: u64,
}

impl Trace {
    /// The requests within `window` of the first, made to start at once and to come `speed` times as fast.
    pub fn open(
        path: &Path,
        window: (Nanos, Option<Nanos>),
        speed: f64,
    ) -> Result<Self, TraceError> {
        let (from, until) = (window.0, window.1.unwrap_or(Nanos::new(u64::MAX - 1)));
        let mut trace = read::calls(path, until)?;
        trace.calls.sort_by_key(|call| call.at);
        let last = trace.calls.last().map(|call| call.at);
        trace.calls.retain(|call| (from..until).contains(&call.at));
        let cause = last
            .map_or("it has no request with both an input and an output".into(), |last| {
                format!("no request falls in the window; the last before its end is at {last}")
            });
        let start =
            trace.calls.first().ok_or(TraceError::Unusable { path: path.into(), cause })?.at;
        for call in &mut trace.calls {
            call.at =
                Nanos::new((call.at.saturating_sub(start).get() as f64 / speed).round() as u64);
        }
        Ok(trace)
    }

    /// Keeps the first `requests`, and those due before `duration`.
    pub fn cut(&mut self, requests: Option<u64>, duration: Option<Nanos>) {
        self.calls.truncate(requests.map_or(usize::MAX, |most| most as usize));
        self.calls.retain(|call| duration.is_none_or(|duration| call.at < duration));
    }

    pub fn requests(&self) -> u64 {
        self.calls.len() as u64
    }

    pub fn span(&self) -> Nanos {
        self.calls.last().map_or(Nanos::ZERO, |call| call.at)
    }

    /// The most requests that come due within a second.
    pub fn burst(&self) -> usize {
        let within = |(first, call): (usize, &Call)| {
            self.calls.partition_point(|later| later.at <= call.at + Nanos::from_secs(1)) - first
        };
        self.calls.iter().enumerate().map(within).max().unwrap_or(0)
    }

    /// Its last time is repeated, since a schedule has no end.
    pub fn schedule(&self) -> Schedule {
        Box::new(
            Vec::from_iter(self.calls.iter().map(|call| call.at))
                .into_iter()
                .chain(std::iter::repeat(self.span())),
        )
    }

    pub fn prompts(
        self,
        maker: Arc<Synthetic>,
        skip: u64,
        as_ids: bool,
        portion: Portion,
    ) -> PromptStream {
        let mut seen = HashSet::new();
        let planned = self.calls.into_iter().zip(skip..).map(move |(call, own)| {
            let (mut left, mut shared, mut is_shared) = (call.input, 0, true);
            let mut blocks = Vec::new();
            for &id in &call.blocks {
                let tokens = left.min(BLOCK_TOKENS);
                is_shared &= !seen.insert(id);
                (left, shared) = (left - tokens, shared + if is_shared { tokens } else { 0 });
                blocks.push(Block {
                    number: TRACE_NUMBERS + skip * BLOCKS_APART + u64::from(id),
                    tokens,
                });
            }
            blocks.push(Block { number: own, tokens: left });
            blocks.retain(|block| block.tokens > 0);
            (blocks, call.output, (!call.blocks.is_empty()).then_some(shared))
        });
        Box::new(portion.pick(planned).map(move |(blocks, output_tokens, shared_tokens)| {
            Ok(Prompt { output_tokens, shared_tokens, ..maker.compose(&blocks, as_ids)? })
        }))
    }
}
