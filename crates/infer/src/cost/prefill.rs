//! Finds the steps that carried prompts, and the pauses that no prompt explains.

use std::ops::Range;

use tokentime_analysis::thresholds::{CLEARLY_LONGER, MIN_CASES, MOST, NOTABLE};
use tokentime_analysis::{median, share};
use tokentime_record::{Nanos, RunTime};

use super::decode_cost::DecodeCost;
use crate::clocks::{Engine, Member, Step};
use crate::events::is_pause;

/// Steps in a row that all carried prompts.
pub(super) struct Stretch {
    pub(super) steps: Range<usize>,
    pub(super) start: RunTime,
    /// The members whose first token came in them.
    pub(super) members: Range<usize>,
}

/// Sets each step's `has_prefill`, `prefill` and `pause`.
pub(super) fn attribute(engine: &mut Engine, cost: &DecodeCost) {
    let excess_ms: Vec<f64> =
        engine.steps.iter().map(|step| step.ms() - f64::from(step.count) * cost.of(step)).collect();
    let is_long = |position: usize| {
        excess_ms[position] > (CLEARLY_LONGER - 1.0) * cost.of(&engine.steps[position])
    };
    // Under a stream interval, steps that are counted in the wrong gap leave it too short, and another too long.
    let miscounted = engine.steps.iter().zip(&excess_ms).filter(|(step, _)| step.count > 1);
    let doubt_ms = miscounted.map(|(_, excess)| -excess).fold(0.0, f64::max);
    let (ends_prompt, waiting_since) = prompts_ahead(engine);
    let mut carries = ends_prompt;
    // A long step carried a chunk if the next one carried a prompt that had been sent by then.
    for position in (0..engine.steps.len()).rev() {
        let step = &engine.steps[position];
        let was_sent = was_sent(step, waiting_since[position + 1], cost);
        carries[position] |=
            step.decoding == 0 || (carries[position + 1] && was_sent && is_long(position));
    }
    for ((step, excess), carries) in engine.steps.iter_mut().zip(excess_ms).zip(carries) {
        let span = Nanos::from_millis_f64(excess.max(0.0)).unwrap_or_default();
        step.has_prefill = carries;
        if carries {
            step.prefill = span;
        } else if is_pause(excess - doubt_ms, cost.of(step)) {
            step.pause = span;
        }
    }
    take_pauses_for_chunks(engine, &waiting_since, cost);
    // With few of the steps seen, the time of one prefill is too unsure to hold an irregular pause.
    if !engine.has_interval() || has_period(engine) {
        find_pauses_in_prefill(engine);
    }
}

/// Whether a prompt was sent in time for the last of the steps that `step` stands for.
fn was_sent(step: &Step, sent: Option<RunTime>, cost: &DecodeCost) -> bool {
    let earlier_steps_ms = f64::from(step.count - 1) * cost.of(step);
    sent.is_some_and(|sent| sent.past(step.start).millis() <= earlier_steps_ms)
}

fn has_period(engine: &Engine) -> bool {
    let pauses = engine.steps.iter().copied().filter(|step| step.pause > Nanos::ZERO);
    period_s(&Vec::from_iter(pauses)).is_some()
}

/// While a prompt waits, a long step is more likely a chunk of it that the engine then set aside,
/// as it does when its cache is full. Only a fixed period tells otherwise.
fn take_pauses_for_chunks(
    engine: &mut Engine,
    waiting_since: &[Option<RunTime>],
    cost: &DecodeCost,
) {
    if has_period(engine) {
        return;
    }
    for (step, waiting) in engine.steps.iter_mut().zip(&waiting_since[1..]) {
        if step.pause > Nanos::ZERO && (cost.is_rough || was_sent(step, *waiting, cost)) {
            (step.has_prefill, step.prefill, step.pause) = (true, step.pause, Nanos::ZERO);
        }
    }
}

/// For each step, and one more: whether a prompt ends in it, and the earliest send of those that
/// end in it or later. A request that comes back from a preemption computes its prompt again.
fn prompts_ahead(engine: &Engine) -> (Vec<bool>, Vec<Option<RunTime>>) {
    let mut earliest: Vec<Option<RunTime>> = vec![None; engine.steps.len() + 1];
    let earlier = |a: Option<RunTime>, b: Option<RunTime>| a.into_iter().chain(b).min();
    for member in &engine.members {
        earliest[member.first] = earlier(earliest[member.first], Some(member.sent));
        if let Some((left, back)) = member.absence() {
            earliest[back] = earlier(earliest[back], Some(engine.steps[left].end));
        }
    }
    let ends_prompt = earliest.iter().map(Option::is_some).collect();
    for position in (0..engine.steps.len()).rev() {
        earliest[position] = earlier(earliest[position], earliest[position + 1]);
    }
    (ends_prompt, earliest)
}

pub(super) fn stretches(engine: &Engine) -> Vec<Stretch> {
    let members_before = |step: usize| engine.members.partition_point(|member| member.first < step);
    let mut all = Vec::new();
    let mut start = 0;
    // Under a stream interval, one `Step` may be many plain steps and then a prompt.
    let goes_on = |a: &Step, b: &Step| {
        a.has_prefill == b.has_prefill
            && a.end == b.start
            && b.earlier_steps_ms() <= b.prefill.millis()
    };
    for group in engine.steps.chunk_by(goes_on) {
        let end = start + group.len();
        if group[0].has_prefill {
            all.push(Stretch {
                steps: start..end,
                start: group[0].start
                    + Nanos::from_millis_f64(group[0].earlier_steps_ms()).unwrap_or_default(),
                members: members_before(start)..members_before(end),
            });
        }
        start = end;
    }
    all
}

/// `None` if the length of one is unknown.
pub(super) fn prompt_tokens(members: &[Member]) -> Option<f64> {
    members.iter().map(|member| member.prompt_tokens.map(f64::from)).sum()
}

/// A server that pauses also does so during a prefill, which then takes a pause longer than others.
fn find_pauses_in_prefill(engine: &mut Engine) -> Option<()> {
    let pauses = engine.steps.iter().filter(|step| step.pause > Nanos::ZERO);
    let pauses: Vec<f64> = pauses.map(|step| step.pause.millis()).collect();
    let usual_pause = median(pauses.iter().copied()).filter(|_| pauses.len() > 1)?;
    let measure = |stretch: Stretch| {
        let tokens = prompt_tokens(&engine.members[stretch.members]).filter(|&all| all > 0.0)?;
        let ms: f64 =
            engine.steps[stretch.steps.clone()].iter().map(|step| step.prefill.millis()).sum();
        Some((stretch.steps, tokens, ms))
    };
    let measured: Vec<_> = stretches(engine).into_iter().filter_map(measure).collect();
    let ms_per_token = median(measured.iter().map(|(_, tokens, ms)| ms / tokens))?;
    for (steps, tokens, ms) in measured {
        let expected = ms_per_token * tokens;
        if ms - expected >= (usual_pause / CLEARLY_LONGER).max(expected) {
            let longest = engine.steps[steps].iter_mut().max_by_key(|step| step.prefill)?;
            longest.pause = longest.prefill.min(Nanos::from_millis_f64(usual_pause)?);
            longest.prefill = longest.prefill.saturating_sub(longest.pause);
        }
    }
    Some(())
}

/// The token budget of a step, if prompts were seen to be cut into chunks.
///
/// Prompts of T tokens that took L steps show a budget of at least T / L. Budgets are nearly always
/// a power of two, so the next one is given if it is under T / (L - 1).
pub(super) fn chunk_tokens(engine: &Engine) -> Option<u64> {
    let mut least: f64 = 0.0;
    let mut upper_bounds = Vec::new();
    let mut chunk_steps = 0;
    for stretch in stretches(engine) {
        let steps = &engine.steps[stretch.steps];
        // With nobody decoding, the ends of chunks are not seen.
        if steps.iter().any(|step| step.decoding == 0 || step.count > 1)
            || stretch.members.is_empty()
        {
            continue;
        }
        let members = &engine.members[stretch.members];
        let decoded: f64 = steps.iter().map(|step| f64::from(step.decoding)).sum();
        let tokens = prompt_tokens(members)? + decoded;
        least = least.max(tokens / steps.len() as f64);
        let unfinished = steps.len() - members.chunk_by(|a, b| a.first == b.first).count();
        if unfinished > 0 {
            chunk_steps += unfinished;
            upper_bounds.push(tokens / (steps.len() - 1) as f64);
        }
    }
    let most = median(upper_bounds).filter(|_| chunk_steps >= MIN_CASES)?;
    // Counts of the prompts and of the batch may be a few tokens off.
    let power = ((least * 0.98) as u64).checked_next_power_of_two()?;
    // Many short prompts that trickle in from a busy front end also fill steps to some odd size.
    let is_cut = |member: &Member| prompt_tokens(std::slice::from_ref(member)) > Some(least / 2.0);
    let odd = || engine.members.iter().any(is_cut).then_some(least.round() as u64);
    let budget = if power as f64 <= most * (1.0 + NOTABLE) { Some(power) } else { odd() };
    budget.filter(|_| least <= CLEARLY_LONGER * most)
}

/// The time from one pause to the next, if it is nearly always the same.
pub(super) fn period_s(pauses: &[Step]) -> Option<f64> {
    let between = || pauses.windows(2).map(|pair| pair[1].start.past(pair[0].start).secs());
    let period = median(between()).filter(|_| pauses.len() >= MIN_CASES)?;
    let is_regular = |time: f64| time.max(period) <= CLEARLY_LONGER * time.min(period);
    (share(between().map(is_regular))? >= MOST).then_some(period)
}

/// The steps from one token of a stream to its next, with a prompt in some of them. There are
/// several where the engine gives prompts steps of their own.
pub(super) fn stalls(steps: &[Step]) -> impl Iterator<Item = &[Step]> {
    let gaps = steps.chunk_by(|a, b| a.decoding == 0 && a.end == b.start).filter_map(|group| {
        let (last, before) = group.split_last().filter(|(last, _)| last.decoding > 0)?;
        // If all the streams are new, the oldest has waited only since its first token.
        let are_all_new = last.decoding <= before.iter().map(|step| step.prompts).sum();
        group.get(usize::from(are_all_new)..)
    });
    gaps.filter(|gap| gap.iter().any(|step| step.has_prefill))
}

/// Whether most of that prefill was in steps that decoded nothing. `None` if there was none.
pub(super) fn is_prefill_first<'a>(gaps: impl Iterator<Item = &'a [Step]>) -> Option<bool> {
    let [mut alone, mut shared] = [Nanos::ZERO; 2];
    for step in gaps.flatten() {
        let total = if step.decoding == 0 { &mut alone } else { &mut shared };
        *total = *total + step.prefill;
    }
    (alone + shared > Nanos::ZERO).then_some(alone > shared)
}
