//! The figures of a run's sessions: where their time went, and what the prefix cache did for them.

mod time;

use serde::Serialize;
use tokentime_analysis::{Distribution, Row, Source, mean};
use tokentime_record::Manifest;

use crate::cache::{PrefixCache, Turn};
pub use time::{Session, SessionPart, TimeParts, spans};

/// The JSON lists no more sessions than this.
const MAX_LISTED: usize = 1000;

#[derive(Debug, Serialize)]
pub struct Sessions {
    /// Those that sent a request. A subagent is part of its parent's session.
    pub count: u64,
    /// Those that ran from their first turn to their last.
    pub whole: u64,
    pub subagents: u64,
    /// Of the whole sessions.
    pub duration_ms: Option<Distribution>,
    /// Of the time of all sessions, whole or not. They add up to 1.
    pub time_shares: Option<TimeParts>,
    /// The share of the prompts' tokens that the server had seen before.
    pub possible_cache_hit_rate: Option<f64>,
    /// The share that it found in its cache.
    pub cache_hit_rate: Option<f64>,
    pub cache_hit_source: Option<Source>,
    pub new_tokens_per_request: Option<f64>,
    /// The cache that would have kept the context of nineteen turns in twenty.
    pub working_set_tokens: Option<u64>,
    /// The first sessions.
    pub each: Vec<Session>,
    /// The requests that the server read, in the order of their rows.
    #[serde(skip)]
    pub turns: Vec<Turn>,
}

impl Sessions {
    /// They cover all of a run's requests, also those outside a sweep point's window.
    pub(crate) fn of(cache: PrefixCache, rows: &[Row], run: &Manifest) -> Option<Self> {
        let (planned, turns) = (run.workload.conversations?, cache.turns);
        let mut each = time::sessions(rows, &turns, planned.turns);
        let whole = || each.iter().filter(|session| session.is_whole);
        let sessions = Self {
            count: each.len() as u64,
            whole: whole().count() as u64,
            subagents: each.iter().map(|session| session.subagents).sum(),
            duration_ms: Distribution::of(whole().map(|session| session.duration_ms)),
            time_shares: TimeParts::shares(&each),
            possible_cache_hit_rate: cache.possible_hit_rate,
            cache_hit_rate: cache.hit_rate.map(|(rate, _)| rate),
            cache_hit_source: cache.hit_rate.map(|(_, source)| source),
            new_tokens_per_request: mean(turns.iter().map(Turn::new_tokens)),
            working_set_tokens: cache.working_set_tokens,
            each: Vec::new(),
            turns,
        };
        each.truncate(MAX_LISTED);
        (sessions.count > 0).then_some(Self { each, ..sessions })
    }
}
