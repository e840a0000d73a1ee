//! How long the engine worked on each prompt, without the time that it waited behind others.
//!
//! An engine reads prompts in turn. So work on one starts no sooner than the first token before it.

use tokentime_record::{Nanos, RunTime};

use super::Turn;
use crate::steps::Explanation;
use crate::{Row, Source, Step};

/// First tokens that are this close came from one step.
const SAME_STEP: Nanos = Nanos::from_millis(5);

/// The prompts that ended in one step, and the work since the first tokens before theirs.
pub(super) struct PromptStep {
    /// Their positions among the turns.
    pub(super) turns: Vec<usize>,
    pub(super) ms: f64,
    /// A prompt that was waiting then. Its start may have been computed in this time too.
    pub(super) next: Option<usize>,
}

/// Also sets each turn's `prefill_ms`.
pub(super) fn steps(rows: &[Row], engine: &Explanation, turns: &mut [Turn]) -> Vec<PromptStep> {
    let prefill_steps = engine.prefill_steps();
    let row = |turn: usize| &rows[turns[turn].row];
    let server = |row: &Row| {
        (row.target, row.placement.filter(|_| prefill_steps.is_some()).map(|own| own.engine))
    };
    let is_timed = |&turn: &usize| shows_prefill(row(turn));
    let mut order = Vec::from_iter((0..turns.len()).filter(is_timed));
    order.sort_by_key(|&turn| (server(row(turn)), row(turn).first_token));
    let first = |turn: usize| row(turn).first_token.unwrap_or_default();
    let mut all = Vec::new();
    for on_server in order.chunk_by(|&a, &b| server(row(a)) == server(row(b))) {
        let mut free_at = RunTime::START;
        let mut rest = on_server;
        for group in on_server.chunk_by(|&a, &b| first(b).past(first(a)) <= SAME_STEP) {
            rest = &rest[group.len()..];
            let end = first(group[0]);
            let can_wait = engine.limit.is_some() && prefill_steps.is_none();
            let taken_in = group.iter().map(|&turn| taken_in(row(turn), can_wait)).min().flatten();
            if let Some(from) = taken_in.map(|at| at.max(free_at)) {
                let ms = match (&prefill_steps, server(row(group[0]))) {
                    (Some(steps), (_, Some(engine))) => overlap_ms(steps, engine, from, end),
                    _ => end.past(from).millis(),
                };
                let next = rest.first().copied().filter(|&next| row(next).sent < Some(end));
                all.push(PromptStep { turns: group.into(), ms, next });
            }
            free_at = end;
        }
    }
    share_out(&all, rows, turns);
    all
}

/// Whether its first token event came when its prefill ended, or the server timed that.
fn shows_prefill(row: &Row) -> bool {
    let is_timed = row.prefill.is_some_and(|(_, source)| source == Source::Server);
    row.ttft().is_some() && (is_timed || !(row.hides_reasoning || row.opens_with_call()))
}

/// When the engine could have begun its prompt. `None` if it `can_wait` for room, for an unknown time.
fn taken_in(row: &Row, can_wait: bool) -> Option<RunTime> {
    match (row.prefill, row.queue) {
        (Some((prefill, Source::Server)), _) => Some(row.first_token?.earlier_by(prefill)),
        (_, Some((queue, source))) if can_wait || source == Source::Server => {
            Some(row.sent? + queue)
        }
        _ => row.sent.filter(|_| !can_wait),
    }
}

/// `steps` are in the order of their engines, and then of their times.
fn overlap_ms(steps: &[&Step], engine: u8, from: RunTime, to: RunTime) -> f64 {
    let first = steps.partition_point(|step| (step.engine, step.end) <= (engine, from));
    let within = steps[first..].iter().take_while(|step| step.engine == engine && step.start < to);
    within.map(|step| step.end.min(to).past(step.start.max(from)).millis()).sum()
}

/// A step's time goes to its prompts by the tokens that each had to compute, as far as that is known.
fn share_out(steps: &[PromptStep], rows: &[Row], turns: &mut [Turn]) {
    let computed = |turn: &Turn| {
        (turn.input - rows[turn.row].cached_tokens.map_or(turn.possible, f64::from)).max(1.0)
    };
    for step in steps {
        let all: f64 = step.turns.iter().map(|&turn| computed(&turns[turn])).sum();
        for &turn in &step.turns {
            let ttft = rows[turns[turn].row].ttft().unwrap_or_default().millis();
            turns[turn].prefill_ms = Some((step.ms * computed(&turns[turn]) / all).min(ttft));
        }
    }
}
