//! A trace whose requests wait for one another: Weka's agents, or Bailian's conversations.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};

use tokentime_record::{Nanos, TraceFormat};

use super::planner::BlockPlanner;
use crate::session::{Conversation, Turn};
use crate::synthetic::Block;
use crate::{Prompt, Schedule, Session, SessionStream, Shape, Synthetic, TokenizerError};

// Each session, and each pass over a trace with common ids, has a range of block numbers to itself.
const OWN_IDS: u64 = 1 << 63;
const COMMON_IDS: u64 = 1 << 62;
/// For the end of each prompt, which has no id.
const ENDINGS: u64 = OWN_IDS | COMMON_IDS;
const RANGE_BITS: u32 = 32;
/// About what a chat template adds for one more reply and message.
const TURN_TEMPLATE_TOKENS: u32 = 10;

/// An agent's ids mostly count up, so they are kept as runs.
pub(super) type IdRuns = Box<[RangeInclusive<u32>]>;

pub(super) fn id_runs(ids: &[u32]) -> IdRuns {
    let runs = ids.chunk_by(|one, next| one.checked_add(1) == Some(*next));
    runs.map(|run| run[0]..=run[run.len() - 1]).collect()
}

#[derive(Default)]
pub(super) struct TracedSession {
    /// From the start of the trace, if it has one clock for all its sessions.
    pub(super) start: Option<Nanos>,
    pub(super) turns: Vec<Turn>,
    /// For each turn.
    pub(super) ids: Vec<IdRuns>,
    pub(super) block_size: u32,
    /// Its ids mean the same in other sessions.
    pub(super) has_common_ids: bool,
    /// Each turn is the one before, its reply, and some more.
    pub(super) sends_replies_back: bool,
}

#[derive(Clone)]
pub struct SessionTrace {
    pub(super) sessions: Vec<Arc<TracedSession>>,
    pub format: TraceFormat,
    pub(super) notes: Vec<String>,
    /// Its lengths are a server's counts, with the chat template.
    pub counts_template: bool,
}

impl SessionTrace {
    pub fn sessions(&self) -> u64 {
        self.sessions.len() as u64
    }

    /// Keeps the first so many.
    pub fn cut(&mut self, sessions: u64) {
        self.sessions.truncate(sessions as usize);
    }

    pub fn most_turns(&self) -> u32 {
        self.sessions.iter().map(|session| session.turns.len() as u32).max().unwrap_or(0)
    }

    fn turns(&self) -> impl Iterator<Item = &Turn> {
        self.sessions.iter().flat_map(|session| &session.turns)
    }

    pub fn mean_input_tokens(&self) -> u64 {
        self.turns().map(|turn| u64::from(turn.input_tokens)).sum::<u64>()
            / self.turns().count().max(1) as u64
    }

    pub fn mean_pause(&self, cap: Option<Nanos>) -> Nanos {
        let pauses =
            || self.turns().filter_map(Turn::pause).map(|pause| pause.min(cap.unwrap_or(pause)));
        let millis = pauses().map(Nanos::millis).sum::<f64>() / pauses().count().max(1) as f64;
        Nanos::from_millis(millis.round() as u64)
    }

    /// When each session starts, if the trace says.
    pub fn starts(&self) -> Option<Vec<Nanos>> {
        self.sessions.iter().map(|session| session.start).collect()
    }

    /// The most sessions that start within a second.
    pub fn burst(&self) -> usize {
        super::most_within_a_second(&self.starts().unwrap_or_default(), |&start| start)
    }

    /// Its last time is repeated, since a schedule has no end.
    pub fn schedule(&self) -> Option<Schedule> {
        let starts = self.starts()?;
        let last = *starts.last()?;
        Some(Box::new(starts.into_iter().chain(std::iter::repeat(last))))
    }

    /// For each session, the tokens of each turn's prompt and reply together.
    pub fn lengths(&self) -> impl Iterator<Item = Vec<u32>> {
        self.sessions.iter().map(|session| session.turns.iter().map(Turn::tokens).collect())
    }

    /// Leaves out the sessions whose first turn has over `max_tokens`.
    pub fn keep_within(&mut self, max_tokens: u32) {
        self.sessions.retain(|session| session.turns[0].tokens() <= max_tokens);
    }

    /// How the file was read, and what of it is not replayed. `cap` is the longest pause.
    pub fn notes(&self, cap: Option<Nanos>) -> Vec<String> {
        let longest = self.turns().filter_map(Turn::pause).max().unwrap_or_default();
        let pauses = match cap {
            _ if longest == Nanos::ZERO => String::new(),
            Some(cap) => {
                let cut = self.turns().filter(|turn| turn.pause() > Some(cap)).count();
                format!(" Pauses are cut to {cap}, which shortens up to {cut} of them.")
            }
            None => format!(
                " Its pauses last up to {:.0} s; ‹max_think_time› shortens them.",
                longest.secs()
            ),
        };
        let subagents = |session: &Arc<TracedSession>| {
            session.turns.iter().filter_map(|turn| turn.subagent).max().map_or(0, u64::from)
        };
        let counts = format!(
            "Sessions in the trace: {}. Requests: {}. Subagents: {}.{pauses}",
            self.sessions(),
            self.turns().count(),
            self.sessions.iter().map(subagents).sum::<u64>()
        );
        [counts].into_iter().chain(self.notes.iter().cloned()).collect()
    }

    /// The sessions, over and over, with new text each time. `skip` gives other text too. It also
    /// passes over so many sessions, unless they have times of their own.
    ///
    /// # Panics
    /// If no session is left.
    pub fn stream(
        self,
        synthetic: Arc<Synthetic>,
        skip: u64,
        shape: Shape,
        takes_messages: bool,
    ) -> SessionStream {
        let (as_ids, partition) = (shape.token_ids, shape.partition);
        let count = self.sessions();
        let skipped = if self.sessions[0].start.is_some() { 0 } else { skip };
        let mut common = None;
        Box::new(partition.numbers(0).map(move |own| {
            let (traced, number) =
                (self.sessions[((skipped + own) % count) as usize].clone(), skip + own);
            let new_planner =
                |first| Arc::new(Mutex::new(BlockPlanner::new(traced.block_size, first)));
            let planner = if traced.has_common_ids {
                let pass = skip + (skipped + own) / count;
                common.take_if(|(earlier, _)| *earlier != pass);
                let (_, planner) =
                    common.get_or_insert_with(|| (pass, new_planner(range(COMMON_IDS, pass))));
                Arc::clone(planner)
            } else {
                new_planner(range(OWN_IDS, number))
            };
            let template = if self.counts_template { shape.template_tokens() } else { 0 };
            let (turns, is_live) =
                (traced.turns.clone(), traced.sends_replies_back && takes_messages && !as_ids);
            let maker = synthetic.clone();
            let prompt = move |index: usize| {
                let Turn { input_tokens, output_tokens, .. } = traced.turns[index];
                let (ids, ending) = (
                    traced.ids[index].iter().cloned().flatten(),
                    range(ENDINGS, number) + index as u64,
                );
                let tokens = input_tokens.saturating_sub(template).max(1);
                let (blocks, shared) = planner
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .plan(ids, tokens, ending);
                Ok(Prompt {
                    output_tokens,
                    shared_tokens: Some(shared),
                    ..maker.compose(&blocks, as_ids)?
                })
            };
            if !is_live {
                return Ok(Session::fixed(turns, prompt));
            }
            let said = |(pair, index): (&[Turn], u64)| {
                let tokens = pair[1]
                    .input_tokens
                    .saturating_sub(pair[0].tokens() + template.min(TURN_TEMPLATE_TOKENS))
                    .max(1);
                let text = synthetic
                    .compose(&[Block { number: range(ENDINGS, number) + index, tokens }], false)?;
                Ok((Prompt { output_tokens: pair[1].output_tokens, ..text }, Nanos::ZERO))
            };
            let later =
                turns.windows(2).zip(1..).map(said).collect::<Result<_, TokenizerError>>()?;
            Ok(Session::live(turns, Conversation::new(prompt(0)?, later, false)))
        }))
    }
}

/// The first block number of range `number` of this `kind`.
fn range(kind: u64, number: u64) -> u64 {
    kind | ((number << RANGE_BITS) & !ENDINGS)
}
