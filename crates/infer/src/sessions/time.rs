//! Splits each session's time into waiting, prefill, decoding and the client's own pauses.

use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_analysis::{Row, ratio};
use tokentime_record::{Nanos, RunTime};

use crate::cache::{Turn, turn_of};

#[derive(Debug, Serialize)]
pub struct Session {
    pub session: u32,
    pub requests: u64,
    pub subagents: u64,
    /// It ran from its first turn to its last, and none failed.
    #[serde(rename = "whole")]
    pub is_whole: bool,
    /// From its first request's sending to its last one's end.
    pub duration_ms: f64,
    /// They add up to the duration. Requests that run together share that time evenly.
    pub time_ms: TimeParts,
    /// The positions of its rows.
    #[serde(skip)]
    pub rows: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct TimeParts {
    /// Before a first token, while the engine was not reading that prompt. This and `prefill` are inferred.
    pub waiting: Option<f64>,
    pub prefill: Option<f64>,
    pub decoding: Option<f64>,
    /// In the server, and not known to be one of those: a whole reply, or one that failed.
    pub unsplit: Option<f64>,
    /// No request was in the server: tools ran, or the user thought.
    pub pauses: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SessionPart {
    Waiting,
    Prefill,
    Decoding,
    Unsplit,
    Pauses,
}

const PARTS: usize = 5;

impl TimeParts {
    fn to_array(self) -> [Option<f64>; PARTS] {
        [self.waiting, self.prefill, self.decoding, self.unsplit, self.pauses]
    }

    fn from_array([waiting, prefill, decoding, unsplit, pauses]: [Option<f64>; PARTS]) -> Self {
        Self { waiting, prefill, decoding, unsplit, pauses }
    }

    pub(super) fn shares(sessions: &[Session]) -> Option<Self> {
        let total: f64 = sessions.iter().map(|session| session.duration_ms).sum();
        let share = |part: usize| {
            let ms = sessions.iter().filter_map(|session| session.time_ms.to_array()[part]);
            ratio(ms.reduce(|a, b| a + b)?, total)
        };
        (total > 0.0).then(|| Self::from_array(std::array::from_fn(share)))
    }
}

/// In the order of their numbers. `usual_turns` stands in where a run did not store a session's own.
pub(super) fn sessions(rows: &[Row], turns: &[Turn], usual_turns: u32) -> Vec<Session> {
    let mut members = BTreeMap::<u32, Vec<usize>>::new();
    for (position, row) in rows.iter().enumerate().filter(|(_, row)| row.sent.is_some()) {
        if let Some(session) = row.conversation {
            members.entry(session).or_default().push(position);
        }
    }
    let session = |(session, positions): (u32, Vec<usize>)| {
        let own = || positions.iter().map(|&position| &rows[position]);
        let planned = own().find_map(|row| row.session_turns).map_or(usual_turns, u32::from);
        let mut subagents = Vec::from_iter(own().filter_map(|row| row.subagent));
        subagents.sort_unstable();
        subagents.dedup();
        let spans =
            positions.iter().flat_map(|&position| spans(&rows[position], turn_of(turns, position)));
        let time_ms = split(spans);
        Session {
            session,
            requests: positions.len() as u64,
            subagents: subagents.len() as u64,
            is_whole: own().filter(|row| row.is_ok()).count() == planned as usize,
            duration_ms: time_ms.into_iter().flatten().sum(),
            time_ms: TimeParts::from_array(time_ms),
            rows: positions,
        }
    };
    members.into_iter().map(session).collect()
}

/// The parts of one request, each with its start and its end.
pub fn spans(row: &Row, turn: Option<&Turn>) -> Vec<(SessionPart, RunTime, RunTime)> {
    let prefill = turn.and_then(|turn| Nanos::from_millis_f64(turn.prefill_ms?));
    let sent = row.sent.unwrap_or(row.done);
    let Some(first) = row.first_token.filter(|&first| (sent..=row.done).contains(&first)) else {
        return vec![(SessionPart::Unsplit, sent, row.done.max(sent))];
    };
    let mut spans = match prefill.map(|prefill| first.earlier_by(prefill).max(sent)) {
        Some(began) => {
            vec![(SessionPart::Waiting, sent, began), (SessionPart::Prefill, began, first)]
        }
        None => vec![(SessionPart::Unsplit, sent, first)],
    };
    spans.push((SessionPart::Decoding, first, row.done));
    spans
}

/// The milliseconds of each part, from the first span's start to the last one's end.
fn split(spans: impl Iterator<Item = (SessionPart, RunTime, RunTime)>) -> [Option<f64>; PARTS] {
    let mut changes =
        Vec::from_iter(spans.flat_map(|(part, from, to)| [(from, part, 1.0), (to, part, -1.0)]));
    changes.sort_by_key(|&(at, ..)| at);
    let mut parts = [None; PARTS];
    let mut running = [0.0; PARTS];
    let mut previous = changes.first().map_or(RunTime::START, |&(at, ..)| at);
    for (at, part, change) in changes {
        let (ms, all) = (at.past(previous).millis(), running.iter().sum::<f64>());
        *parts[SessionPart::Pauses as usize].get_or_insert(0.0) +=
            if all == 0.0 { ms } else { 0.0 };
        for (total, count) in parts.iter_mut().zip(running).filter(|(_, count)| *count > 0.0) {
            *total.get_or_insert(0.0) += ms * count / all;
        }
        running[part as usize] += change;
        previous = at;
    }
    parts
}
