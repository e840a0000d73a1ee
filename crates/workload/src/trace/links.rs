//! Joins the rows of a Bailian trace, or a stored run, into sessions, by the parent that each row names.

use std::collections::HashMap;
use std::sync::Arc;

use tokentime_input::{Row, column_key, member};

use super::sessions::{TracedSession, id_runs};
use super::{SessionTrace, Trace};
use crate::session::{Gap, MAX_TURNS, Turn, Wait};

/// The last only repeats what the links say.
const COLUMNS: [&str; 3] = ["chat_id", "parent_chat_id", "turn"];

/// A row's own id, and that of the request before it in its conversation.
#[derive(Clone, Copy, Default)]
pub(super) struct Link {
    pub(super) id: Option<i64>,
    pub(super) parent: Option<i64>,
    /// Its prompt goes on from its parent's reply, which the server then has in its cache.
    pub(super) holds_reply: bool,
}

impl Link {
    pub(super) fn is_in(row: &Row) -> bool {
        let keys = || row.value.as_object().into_iter().flat_map(|members| members.keys());
        COLUMNS[..2].iter().all(|name| keys().any(|key| column_key(key) == column_key(name)))
    }

    /// A first turn's parent is −1.
    pub(super) fn of(row: &Row) -> Self {
        let number = |name| row.integer(member(&row.value, &[name])?).filter(|&id| id >= 0);
        Self { id: number(COLUMNS[0]), parent: number(COLUMNS[1]), holds_reply: false }
    }
}

impl Trace {
    /// Whether its rows make sessions.
    pub fn has_parents(&self) -> bool {
        self.links.iter().any(|link| link.parent.is_some())
    }

    /// A request follows its parent by the time that the trace has between them, or when the parent ends.
    pub fn into_sessions(mut self) -> SessionTrace {
        let is_link = |name: &str| COLUMNS.iter().any(|own| column_key(own) == column_key(name));
        self.format.left_out.retain(|name, _| !is_link(name));
        let mut sessions: Vec<TracedSession> = Vec::new();
        // Each request's session, its turn there, and its time.
        let mut placed = HashMap::new();
        let mut orphans = 0;
        for request in &self.requests {
            let link = self.links[request.row as usize];
            let parent = link.parent.and_then(|id| placed.get(&id).copied());
            let parent = parent.filter(|&(session, _, _): &(usize, _, _)| {
                sessions[session].turns.len() < MAX_TURNS
            });
            orphans += u64::from(link.parent.is_some() && parent.is_none());
            let wait = parent.map(|(_, turn, at)| Wait {
                turn,
                gap: Gap::AfterDue(request.at.saturating_sub(at)),
            });
            let number = parent.map_or(sessions.len(), |(session, ..)| session);
            if number == sessions.len() {
                let block_size = self.format.block_size.unwrap_or(0);
                sessions.push(TracedSession {
                    start: Some(request.at),
                    block_size,
                    has_common_ids: true,
                    sends_replies_back: true,
                    ..Default::default()
                });
            }
            let session = &mut sessions[number];
            session.sends_replies_back &= parent.is_none() || link.holds_reply;
            placed.extend(link.id.map(|id| (id, (number, session.turns.len(), request.at))));
            let (input_tokens, output_tokens) = (request.input, request.output);
            session.turns.push(Turn {
                subagent: None,
                waits: Vec::from_iter(wait),
                input_tokens,
                output_tokens,
            });
            session.ids.push(id_runs(self.ids_of(request)));
        }
        let mut notes = self.notes();
        if orphans > 0 {
            notes.push(format!("{orphans} of the trace's requests name a parent that is not replayed before them, so each starts a session."));
        }
        SessionTrace {
            sessions: sessions.into_iter().map(Arc::new).collect(),
            format: self.format,
            counts_template: self.counts_template,
            notes,
        }
    }
}
