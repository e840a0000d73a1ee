//! Makes prompts ahead of their due time, off the measuring threads, a bounded number at once.

use std::sync::{Arc, Mutex};

use tokentime_net::{Clock, lower_thread_priority, return_large_buffers};
use tokentime_record::{Load, PrefixHashes, TextHash};
use tokentime_wire::{Input, Structure};
use tokentime_workload::{Prompt, TokenizerError};

use super::shared::{PreparedPrompt, Shared};
use super::{Phase, Plan};

/// Prompts kept ready beyond those that can be needed at one instant.
const SPARE_PROMPTS: usize = 32;
/// Many spare prompts above this size would take too much memory, so fewer are kept.
const LARGE_PROMPT_BYTES: usize = 1 << 20;
const SPARE_LARGE_PROMPTS: usize = 2;
/// Sessions of several turns start one by one, so only this much of their openings is kept ready.
const SESSION_BUFFER_BYTES: usize = 16 << 20;
/// The memory of an opening above this size goes back to the system after its use.
const LARGE_BUFFER_BYTES: usize = 256 << 10;
/// An open loop starts with the prompts for this much of its schedule, up to a limit.
const OPEN_LOOP_LEAD_SECS: f64 = 0.25;
const MAX_OPEN_LOOP_PROMPTS: usize = 4096;

/// How many prompts must be ready before a phase starts.
pub(super) fn initial_prompts(load: Load, burst: usize) -> usize {
    match load {
        Load::Open { rate, .. } => {
            ((rate * OPEN_LOOP_LEAD_SECS) as usize).max(burst).clamp(1, MAX_OPEN_LOOP_PROMPTS)
        }
        // Requests that start together end together, and then all need a new prompt.
        closed => closed.slots().unwrap_or(1) as usize,
    }
}

/// How many prompts to keep ready during a phase.
pub(super) fn buffer_size(load: Load, burst: usize) -> usize {
    initial_prompts(load, burst) + SPARE_PROMPTS
}

/// The `usual` buffer size, or a smaller one if prompts are as large as this one.
pub(super) fn buffer_size_for(prompt: &PreparedPrompt, usual: usize, has_started: bool) -> usize {
    if has_started && prompt.position.is_some_and(|position| position.is_followed) {
        (SESSION_BUFFER_BYTES / prompt.prompt_json.len()).max(SPARE_LARGE_PROMPTS).min(usual)
    } else if prompt.prompt_json.len() > LARGE_PROMPT_BYTES {
        usual.saturating_sub(SPARE_PROMPTS) + SPARE_LARGE_PROMPTS
    } else {
        usual
    }
}

pub(super) fn feed(
    phase: Phase,
    plan: &Plan,
    shared: &Shared,
    clock: Clock,
) -> Result<(), TokenizerError> {
    let most = phase.bound.requests.map_or(usize::MAX, |most| most as usize);
    let initial = initial_prompts(phase.load, plan.burst).min(most);
    for (prompt, made) in phase.prompts.take(most).zip(1..) {
        let prepared = prepare(prompt?, plan);
        // Another thread makes the later turns, so the room of the first ones would lie unused.
        if made == 1
            && prepared.session.is_some()
            && prepared.prompt_json.len() > LARGE_BUFFER_BYTES
        {
            return_large_buffers(LARGE_BUFFER_BYTES);
        }
        if !shared.supply(prepared) {
            break;
        }
        if made == initial {
            shared.ready(clock.now());
            // Not sooner: until now the workers were waiting for this thread.
            lower_thread_priority();
        }
        // Even at a low priority it may keep a core for milliseconds, while tokens wait to be read.
        // But other programs take the core too, so it stops giving way once prompts have run short.
        if made >= initial && !shared.lock().has_lacked_prompts {
            std::thread::yield_now();
        }
    }
    Ok(())
}

pub fn input_of(prompt: &Prompt) -> Input<'_> {
    Input {
        text: &prompt.text,
        messages: prompt.messages.as_ref(),
        ids: prompt.token_ids.as_deref(),
        texts: &prompt.texts,
        fields: prompt.fields.as_deref(),
        stage: prompt.question.as_ref().map(|question| question.stage),
        ..Input::default()
    }
}

pub(super) fn prepare(prompt: Prompt, plan: &Plan) -> PreparedPrompt {
    // Endpoints differ only in how a body opens.
    let (body, input) = (&plan.endpoints[0].body, input_of(&prompt));
    PreparedPrompt {
        prompt_json: body.closing(input).into(),
        fields: body.fields_for(input),
        expects_json: body.structure(input) == Structure::Json,
        schema: body.own_schema(input),
        hash: TextHash::of(&prompt.text),
        prefix: plan.hashes_prefixes.then(|| PrefixHashes::of(&prompt.text)),
        input_tokens: prompt.input_tokens,
        output_tokens: prompt.output_tokens,
        shared_tokens: prompt.shared_tokens,
        audio: prompt.audio,
        position: prompt.position,
        primes: prompt.primes,
        question: prompt.question,
        session: prompt.session.map(|session| Arc::new(Mutex::new(*session))),
        text: plan.save_text.then_some(prompt.text),
    }
}
