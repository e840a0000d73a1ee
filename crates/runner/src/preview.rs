//! A dry run: makes the prompts and the schedule, and sends none of them.

use std::collections::BTreeMap;

use serde_json::Value;
use tokentime_engine::{Plan, input_of};
use tokentime_net::Clock;
use tokentime_record::{Load, Nanos, RunTime, SessionKind, TextHash};
use tokentime_report::{Planned, Preview};
use tokentime_wire::{Dialect, Takes};
use tokentime_workload::{Ended, Prompt, Reply};

use crate::setup::Setup;
use crate::{Frontend, Result, RunSpec, secrecy};

const USUALLY_SHOWN: u64 = 1_000;
const MAX_SHOWN: u64 = 20_000;
/// Making more text than this would take over a few seconds.
const MAX_BYTES_MADE: usize = 1 << 30;

pub fn preview(spec: &RunSpec, frontend: &dyn Frontend) -> Result<Preview> {
    spec.refuse_classes("a dry run")?;
    let Setup { mut manifest, plan, mut phases, obstacle, simulator: _simulator, .. } =
        Setup::new(spec, None, Clock::start(), frontend)?;
    let phase = phases.pop().ok_or("there is nothing to measure")?;
    if let Some(failure) = obstacle {
        manifest.notes.push(format!("The server could not be asked: {failure}."));
    }
    let mut schedule = phase.schedule.filter(|_| matches!(phase.load, Load::Open { .. }));
    // A chat's later prompts are mostly the server's own replies.
    let lists_turns =
        manifest.workload.conversations.is_some_and(|each| each.kind != SessionKind::Chat);
    let mut preview =
        Preview { schema: 1, run: manifest, first_body: Value::Null, requests: Vec::new() };
    let mut bytes_made = 0;
    let count = phase.bound.requests.unwrap_or(USUALLY_SHOWN).min(MAX_SHOWN);
    for (index, prompt) in (0..count).zip(phase.prompts) {
        let prompt = prompt?;
        let due = schedule.as_mut().and_then(Iterator::next);
        if due.zip(phase.bound.duration).is_some_and(|(due, end)| due >= end) {
            break;
        }
        if index == 0 {
            preview.first_body = redacted_body(&prompt, &plan, spec);
        }
        let mut add = |prompt: &Prompt, pause: Option<Nanos>| {
            let position = prompt.position.filter(|_| lists_turns);
            preview.requests.push(Planned {
                index: plan.partition.number(index),
                due_ms: due.filter(|_| pause.is_none()).map(|due| due.millis()),
                input_tokens: prompt.input_tokens,
                output_tokens: Dialect::of(plan.api).limit.map(|_| prompt.output_tokens),
                shared_tokens: prompt.shared_tokens,
                turns: prompt.position.map_or(1, |own| own.turns.into()),
                prompt_hash: TextHash::of(&prompt.text),
                turn: position.map(|own| own.turn),
                subagent: position.and_then(|own| own.subagent),
                pause_ms: pause.map(Nanos::millis),
            });
            bytes_made += prompt.bytes();
            bytes_made <= MAX_BYTES_MADE && (preview.requests.len() as u64) < MAX_SHOWN
        };
        if !add(&prompt, None) || (lists_turns && !later_turns(prompt, &mut add)?) {
            break;
        }
    }
    Ok(preview)
}

/// Plays a session as if replies were as long as asked and took no time. Gives `add` each later turn
/// with its pause, until that returns false.
fn later_turns(
    mut first: Prompt,
    add: &mut impl FnMut(&Prompt, Option<Nanos>) -> bool,
) -> Result<bool> {
    let Some(mut session) = first.session.take() else { return Ok(true) };
    // By their numbers, which is the order in the file.
    let mut ready = BTreeMap::new();
    let (mut due, mut prompt) = (RunTime::START, first);
    loop {
        let turn = prompt.position.map_or(1, |own| own.turn);
        let reply = Reply { tokens: prompt.output_tokens, ..Reply::default() };
        for (later_due, later) in session.next_turns(Ended { turn, due, end: due }, reply)? {
            ready.insert(
                later.position.map(|own| own.turn),
                (later_due, later_due.past(due), later),
            );
        }
        let Some((_, (next_due, pause, next))) = ready.pop_first() else { return Ok(true) };
        if !add(&next, Some(pause)) {
            return Ok(false);
        }
        (due, prompt) = (next_due, next);
    }
}

fn redacted_body(prompt: &Prompt, plan: &Plan, spec: &RunSpec) -> Value {
    let template = &plan.endpoints[0].body;
    let input = input_of(prompt);
    let fields = template.fields.within(template.fields_for(input));
    if Dialect::of(plan.api).takes == Takes::Audio {
        // Its body is a form, and most of it is a sound file.
        return Value::Null;
    }
    let opening = template.opening(fields, prompt.output_tokens).into_bytes();
    let body = serde_json::from_slice(&[opening, template.closing(input)].concat());
    secrecy::hide_keys(secrecy::redact_body(&body.unwrap_or_default()), &secrecy::keys(spec)).into()
}
