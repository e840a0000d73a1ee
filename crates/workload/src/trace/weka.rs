//! Reads Weka's agent traces: one JSON object for each session, with its subagents inside.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use tokentime_input::{InputError, Row, member};
use tokentime_record::{Nanos, TraceFormat};

use super::read::{block_ids, tokens};
use super::sessions::{TracedSession, id_runs};
use super::{SessionTrace, TraceError, TraceOptions};
use crate::session::{Gap, MAX_TURNS, Turn, Wait};

const USUAL_BLOCK_SIZE: u32 = 64;
/// About 300 MB with their ids.
const MAX_REQUESTS: usize = 1_000_000;
const MAX_ID_RUNS: usize = 10_000_000;
/// A year. A longer time is a mistake, such as a Unix time in nanoseconds.
const MAX_SECONDS: f64 = 3.2e7;
const FILE_ENDINGS: [&str; 4] = [".json", ".jsonl", ".json.gz", ".jsonl.gz"];

pub(super) fn is_session(row: &Row) -> bool {
    member(&row.value, &["requests"]).is_some_and(Value::is_array)
}

/// The traces in a folder, by name. Editors and archives leave hidden files beside them.
pub(super) fn files_in(folder: &Path) -> Result<Vec<PathBuf>, TraceError> {
    let unreadable = |source| InputError::Io { path: folder.into(), source };
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if !name.starts_with('.') && FILE_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

pub(super) struct Reader {
    sessions: Vec<Arc<TracedSession>>,
    block_size: Option<u32>,
    speed: f64,
    requests: usize,
    id_runs: usize,
    /// Requests with no input, and sessions with no request.
    empty: u64,
}

/// The turns that the next request of one agent waits for.
#[derive(Clone, Default)]
struct Agent {
    subagent: Option<u16>,
    previous: Option<Previous>,
    /// The last turns of the subagents that it has started since then.
    children: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Previous {
    turn: usize,
    /// In seconds. Traces differ in what a subagent's times count from, so only differences are used.
    start: Option<f64>,
    length: Option<f64>,
}

impl Reader {
    pub(super) fn new(speed: f64, options: &TraceOptions) -> Self {
        Self {
            sessions: Vec::new(),
            block_size: options.block_size,
            speed,
            requests: 0,
            id_runs: 0,
            empty: 0,
        }
    }

    pub(super) fn add(&mut self, row: &Row) -> Result<(), String> {
        if !is_session(row) {
            return Err("it has no list of `requests`, as each session of a Weka trace has".into());
        }
        let stated =
            member(&row.value, &["block_size"]).map(|size| tokens(row, "block_size", size));
        let mut session = TracedSession {
            block_size: self.block_size.or(stated.transpose()?).unwrap_or(USUAL_BLOCK_SIZE),
            has_common_ids: member(&row.value, &["hash_id_scope"])
                .is_some_and(|scope| scope == "global"),
            ..TracedSession::default()
        };
        self.add_agent(row, &row.value, &mut session, Agent::default(), Vec::new())?;
        if session.turns.is_empty() {
            self.empty += 1;
        } else {
            self.sessions.push(session.into());
        }
        Ok(())
    }

    /// Adds the requests of `owner`, of which the first waits for `opening`. Gives the turns that end it.
    fn add_agent(
        &mut self,
        row: &Row,
        owner: &Value,
        session: &mut TracedSession,
        mut agent: Agent,
        opening: Vec<Wait>,
    ) -> Result<Vec<usize>, String> {
        for entry in member(owner, &["requests"]).and_then(Value::as_array).into_iter().flatten() {
            let mut waits = match agent.previous {
                Some(previous) => vec![self.wait_after(row, previous, entry)?],
                None => opening.clone(),
            };
            if member(entry, &["type"]).is_some_and(|kind| kind == "subagent") {
                let number = session
                    .turns
                    .iter()
                    .filter_map(|turn| turn.subagent)
                    .chain(agent.subagent)
                    .max();
                let child = Agent { subagent: Some(number.unwrap_or(0) + 1), ..Agent::default() };
                agent.children.extend(self.add_agent(row, entry, session, child, waits)?);
                continue;
            }
            waits.extend(
                agent.children.iter().map(|&turn| Wait { turn, gap: Gap::AfterEnd(Nanos::ZERO) }),
            );
            if self.add_request(
                row,
                entry,
                session,
                Turn { subagent: agent.subagent, waits, ..Turn::default() },
            )? {
                let (start, length) = (seconds(row, entry, "t")?, seconds(row, entry, "api_time")?);
                agent.previous = Some(Previous { turn: session.turns.len() - 1, start, length });
                agent.children.clear();
            }
        }
        Ok(agent.previous.map(|previous| previous.turn).into_iter().chain(agent.children).collect())
    }

    fn wait_after(&self, row: &Row, previous: Previous, entry: &Value) -> Result<Wait, String> {
        let span = |seconds: f64| {
            Nanos::new((seconds.clamp(0.0, MAX_SECONDS) * 1e9 / self.speed).round() as u64)
        };
        let since_start =
            seconds(row, entry, "t")?.zip(previous.start).map(|(own, earlier)| own - earlier);
        let gap = match (seconds(row, entry, "think_time")?, since_start, previous.length) {
            (Some(pause), ..) => Gap::AfterEnd(span(pause)),
            (None, Some(gap), Some(length)) => Gap::AfterEnd(span(gap - length)),
            (None, gap, _) => Gap::AfterDue(span(gap.unwrap_or(0.0))),
        };
        Ok(Wait { turn: previous.turn, gap })
    }

    /// False if it has no input.
    fn add_request(
        &mut self,
        row: &Row,
        entry: &Value,
        session: &mut TracedSession,
        mut turn: Turn,
    ) -> Result<bool, String> {
        let about = |cause| format!("request {} of a session: {cause}", session.turns.len() + 1);
        let length =
            |name| tokens(row, name, member(entry, &[name]).ok_or(format!("`{name}` is missing"))?);
        turn.input_tokens = length("in").map_err(about)?;
        turn.output_tokens = length("out").map_err(about)?.max(1);
        let ids = id_runs(&block_ids(row, member(entry, &["hash_ids"])).map_err(about)?);
        if turn.input_tokens == 0 {
            self.empty += 1;
            return Ok(false);
        }
        (self.requests, self.id_runs) = (self.requests + 1, self.id_runs + ids.len());
        if session.turns.len() == MAX_TURNS
            || self.requests > MAX_REQUESTS
            || self.id_runs > MAX_ID_RUNS
        {
            return Err("the trace passes a limit: 20,000 requests in a session, a million in all, or 10 million runs of hash_ids; replay a part of it".into());
        }
        // A session starts with one request, even if it opens with several subagents.
        if turn.waits.is_empty() && !session.turns.is_empty() {
            turn.waits.push(Wait { turn: 0, gap: Gap::AfterEnd(Nanos::ZERO) });
        }
        session.turns.push(turn);
        session.ids.push(ids);
        Ok(true)
    }

    pub(super) fn finish(self, path: &Path) -> Result<SessionTrace, TraceError> {
        let Some(first) = self.sessions.first() else {
            let cause = "it has no session with a request";
            return Err(TraceError::Unusable { path: path.into(), cause: cause.into() });
        };
        let format = TraceFormat { block_size: Some(first.block_size), ..TraceFormat::default() };
        let mut notes = vec![format!(
            "It is read as a Weka trace, with blocks of {} tokens. All of its requests go to this run's model and are streamed alike, whatever their `model` and `type`.",
            first.block_size
        )];
        if self.empty > 0 {
            notes.push(format!(
                "Left out {} of the trace's requests or sessions: they have no input.",
                self.empty
            ));
        }
        Ok(SessionTrace { sessions: self.sessions, format, notes, counts_template: false })
    }
}

fn seconds(row: &Row, entry: &Value, name: &str) -> Result<Option<f64>, String> {
    let read = |given: &Value| {
        let refusal =
            || format!("{name} must be a number of seconds, not {:.40}", given.to_string());
        row.number(given).filter(|seconds| seconds.is_finite()).ok_or_else(refusal)
    };
    member(entry, &[name]).map(read).transpose()
}
