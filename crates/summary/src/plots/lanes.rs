//! A row for each session, and one for each of its subagents.

use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_analysis::Row;
use tokentime_infer::{Session, SessionPart, Sessions, TimeParts, spans, turn_of};
use tokentime_record::RunTime;

/// More rows would be thinner than a pixel.
const MAX_LANES: usize = 300;
const MAX_SPANS: usize = 60_000;

#[derive(Debug, Serialize)]
pub struct Lane {
    pub session: u32,
    pub subagent: Option<u16>,
    pub requests: usize,
    pub misses: usize,
    pub has_failed: bool,
    /// Of the whole session.
    pub time_ms: TimeParts,
    /// In seconds from the first due time. A flag marks a prefill that missed the cache.
    pub spans: Vec<(SessionPart, f64, f64, bool)>,
}

pub(super) fn of(rows: &[Row], sessions: &Sessions) -> Vec<Lane> {
    let zero = rows.iter().map(|row| row.due).min().unwrap_or_default();
    let mut lanes = Vec::new();
    let mut drawn = 0;
    for session in &sessions.each {
        if lanes.len() >= MAX_LANES || drawn >= MAX_SPANS {
            break;
        }
        let mut agents = BTreeMap::<Option<u16>, Lane>::new();
        for &position in &session.rows {
            let subagent = rows[position].subagent;
            let lane = agents.entry(subagent).or_insert_with(|| Lane::new(session, subagent));
            lane.add(rows, position, sessions, zero);
        }
        drawn += agents.values().map(|lane| lane.spans.len()).sum::<usize>();
        lanes.extend(agents.into_values());
    }
    lanes
}

impl Lane {
    fn new(session: &Session, subagent: Option<u16>) -> Self {
        let (session, time_ms) = (session.session, session.time_ms);
        Self {
            session,
            subagent,
            requests: 0,
            misses: 0,
            has_failed: false,
            time_ms,
            spans: Vec::new(),
        }
    }

    fn add(&mut self, rows: &[Row], position: usize, sessions: &Sessions, zero: RunTime) {
        let seconds = |at: RunTime| (at.past(zero).get() / 100_000) as f64 / 1e4;
        let turn = turn_of(&sessions.turns, position);
        let is_miss = turn.is_some_and(|turn| turn.is_miss() == Some(true));
        self.requests += 1;
        self.misses += usize::from(is_miss);
        self.has_failed |= !rows[position].is_counted();
        for (part, from, to) in spans(&rows[position], turn) {
            self.spans.push((
                part,
                seconds(from),
                seconds(to),
                is_miss && part == SessionPart::Prefill,
            ));
        }
    }
}
