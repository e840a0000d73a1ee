//! Decides whether a run's requests are sessions, and readies those for the load.

use std::sync::Arc;

use tokentime_engine::Phase;
use tokentime_record::{Bound, Conversations, Load, Nanos, Partition, Ramp, SessionKind, Workload};
use tokentime_workload::{
    Dataset, Pauses, Prompt, Schedule, Session, SessionStream, TokenizerError, first_turns,
    openings, start_part_way,
};

use super::sources::Sources;
use crate::{Result, RunSpec};

const AGENT_TURNS: u32 = 12;
/// The mean time that an agent's tools take.
const AGENT_PAUSE: Nanos = Nanos::from_secs(1);
/// Above the number of any other request of a warm-up.
const FIRST_PRIMER_INDEX: u64 = 1 << 31;
/// Lengths may be estimates until a session is made. After so many in a row, none is going to fit.
const MAX_LEFT_OUT: u32 = 20_000;
/// Few enough that no prompt waits long in the server's queue.
const PRIMERS_AT_A_TIME: u32 = 8;

/// `None` if each request stands alone.
pub(crate) fn describe(spec: &RunSpec, sources: &Sources) -> Option<Conversations> {
    let (given, cap) = (&spec.prompts, spec.sessions.max_think_time);
    let think =
        given.think_time.unwrap_or(if given.is_agent() { AGENT_PAUSE } else { Nanos::ZERO });
    let recorded_turns = sources.dataset.as_ref().and_then(Dataset::recorded_turns);
    let (kind, turns, think) = match (&sources.sessions, recorded_turns) {
        (Some(trace), _) => (SessionKind::Traced, trace.most_turns(), trace.mean_pause(cap)),
        (_, Some(turns)) => (SessionKind::Recorded, turns, think),
        _ if given.is_agent() => (SessionKind::Agent, given.turns.unwrap_or(AGENT_TURNS), think),
        _ => (SessionKind::Chat, given.turns?, think),
    };
    let think = think.min(cap.unwrap_or(think));
    Some(Conversations {
        turns,
        think,
        kind,
        start_part_way: spec.sessions.start_part_way,
        cut_at_tokens: None,
    })
}

/// Of synthetic sessions. Tools take varying times, unless the user sets one.
pub(super) fn pauses(spec: &RunSpec) -> Pauses {
    match spec.prompts.think_time {
        None if spec.prompts.is_agent() => Pauses::Varied(AGENT_PAUSE),
        given => Pauses::Fixed(given.unwrap_or_default()),
    }
}

/// What is done to each session, whatever its source.
pub(super) struct Finishing {
    pub(super) change: Arc<dyn Fn(Prompt) -> Prompt + Send + Sync>,
    pub(super) max_pause: Option<Nanos>,
    /// A session ends before a turn whose prompt and reply have more tokens than this.
    pub(super) max_tokens: Option<u32>,
}

impl Finishing {
    /// The measured phase, after the part of the warm-up that it needs, if any.
    /// `own` is this shard's part of the workload.
    pub(super) fn phases(
        self,
        sessions: SessionStream,
        own: &Workload,
        partition: Partition,
        schedule: Option<Schedule>,
    ) -> Result<Vec<Phase>> {
        let finish = move |session: Session| {
            let session = session.with_max_pause(self.max_pause).map(self.change.clone());
            session.within(self.max_tokens.unwrap_or(u32::MAX))
        };
        let mut too_long = 0;
        let sessions: SessionStream = Box::new(sessions.filter_map(move |session| {
            let kept = session.map(&finish).transpose();
            too_long = if kept.is_some() { 0 } else { too_long + 1 };
            let error = || Err(TokenizerError("no session fits the model's context".into()));
            kept.or_else(|| (too_long > MAX_LEFT_OUT).then(error))
        }));
        let measured = |sessions, schedule| Phase {
            schedule,
            ..Phase::new(own.load, own.bound, own.grace, first_turns(sessions))
        };
        let part_way = own.conversations.filter(|each| each.start_part_way);
        let (Some(each), Load::Closed { concurrency }) = (part_way, own.load) else {
            return Ok(vec![measured(sessions, schedule)]);
        };
        let started = u64::from(concurrency).min(own.bound.requests.unwrap_or(u64::MAX));
        let (sessions, primers, count) =
            start_part_way(sessions, partition.numbers(0).take(started as usize))?;
        let load = Load::Closed { concurrency: concurrency.min(PRIMERS_AT_A_TIME) };
        let priming = Phase {
            warmup: true,
            first_index: FIRST_PRIMER_INDEX,
            ..Phase::new(load, Bound { requests: Some(count), duration: None }, own.grace, primers)
        };
        // In a steady load, the sessions are at all points of their pauses.
        let spread =
            || openings(concurrency, Ramp { from: 0.0, span: each.think, over_requests: None });
        Ok(vec![priming, measured(sessions, schedule.or_else(|| Some(spread())))])
    }
}
