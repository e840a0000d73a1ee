//! How long the engine worked on each prompt, without the time that it waited behind others.
//!
//! An engine reads prompts in turn. So work on one starts no sooner than the first token before it.

use tokentime_analysis::Row;
use tokentime_record::{Nanos, RunTime};

use super::turns::Turn;
use crate::cost::Engines;
use crate::{QueueTimes, Step};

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
pub(super) fn steps(
    rows: &[Row],
    engines: &Engines,
    times: &QueueTimes,
    has_queue: bool,
    turns: &mut [Turn],
) -> Vec<PromptStep> {
    let prefill_steps =
        engines.has_costs().then(|| Vec::from_iter(engines.steps().filter(|own| own.has_prefill)));
    let mut engine_of = vec![None; rows.len()];
    for (own, number) in engines.each.iter().zip(0..=u8::MAX).filter(|_| prefill_steps.is_some()) {
        for member in &own.engine.members {
            engine_of[member.row] = Some(number);
        }
    }
    let row = |turn: usize| &rows[turns[turn].row];
    let server = |turn: usize| (row(turn).target, engine_of[turns[turn].row]);
    let is_timed = |&turn: &usize| shows_prefill(row(turn));
    let mut order = Vec::from_iter((0..turns.len()).filter(is_timed));
    order.sort_by_key(|&turn| (server(turn), row(turn).first_token));
    let first = |turn: usize| row(turn).first_token.unwrap_or_default();
    let mut all = Vec::new();
    for on_server in order.chunk_by(|&a, &b| server(a) == server(b)) {
        let mut free_at = RunTime::START;
        let mut rest = on_server;
        for group in on_server.chunk_by(|&a, &b| first(b).past(first(a)) <= SAME_STEP) {
            rest = &rest[group.len()..];
            let end = first(group[0]);
            let can_wait = has_queue && prefill_steps.is_none();
            let taken_in =
                group.iter().map(|&turn| taken_in(row(turn), times, can_wait)).min().flatten();
            if let Some(from) = taken_in.map(|at| at.max(free_at)) {
                let ms = match (&prefill_steps, server(group[0])) {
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
    row.ttft().is_some()
        && (row.prefill.is_some() || !(row.hides_reasoning || row.opens_with_call()))
}

/// When the engine could have begun its prompt. `None` if it `can_wait` for room, for an unknown time.
fn taken_in(row: &Row, times: &QueueTimes, can_wait: bool) -> Option<RunTime> {
    match (row.prefill, times.parts(row).queue) {
        (Some(prefill), _) => Some(row.first_token?.earlier_by(prefill)),
        (_, Some((queue, _))) if can_wait || row.queue.is_some() => Some(row.sent? + queue),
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
