//! The signs that prompts are read on other servers than those that decode.

use std::collections::HashSet;

use tokentime_analysis::thresholds::{
    CLEARLY_LONGER, JOINING_STEPS, MIN_GROUP, MOST, NOISE_MS, NOTABLE,
};
use tokentime_analysis::{Figures, Row, Scan, ServerView, Source, mean, median, ratio, share};
use tokentime_record::{Nanos, Pool, facts};

use crate::clocks::prefix_sums;
use crate::cost::{CostedEngine, Engines};
use crate::unqueued::{Unqueued, new_tokens};

/// A GPU can read a shorter prompt in the time that it takes to read its weights.
const LONG_PROMPT_TOKENS: f64 = 400.0;

pub(super) fn is_reported(scan: &Scan, figures: &Figures) -> bool {
    let has_two_workers = |row: &Row| {
        let workers = row.fact(facts::PREFILL_WORKER).zip(row.fact(facts::DECODE_WORKER));
        row.prefill_pool_ms.is_some() || workers.is_some_and(|(prefill, decode)| prefill != decode)
    };
    figures.prefill_server.is_some()
        || figures.server.as_ref().is_some_and(|own| own.pool.is_some())
        || figures.run.server.workers.iter().any(|worker| worker.pool == Some(Pool::Prefill))
        || scan.rows.iter().any(has_two_workers)
}

pub(super) fn stated_engines(scan: &Scan, figures: &Figures) -> Option<u32> {
    let named =
        HashSet::<_>::from_iter(scan.rows.iter().filter_map(|row| row.fact(facts::PREFILL_WORKER)));
    let listed = figures.run.server.workers.iter().filter(|own| own.pool == Some(Pool::Prefill));
    let scraped = figures.prefill_server.as_ref().and_then(|own| own.engines).unwrap_or(0);
    Some(scraped.max(named.len().max(listed.count()) as u32)).filter(|&count| count > 0)
}

/// A decode server is sent all of a context but its last token, and may count that as cached.
/// Prompts that really were cached get their first token in the next step.
pub(super) fn hits_are_transfers(scan: &Scan, figures: &Figures, is_split: bool) -> bool {
    let is_whole = |row: &Row| Some(row.cached_tokens?.saturating_add(1) >= row.input_tokens?);
    share(scan.rows.iter().filter_map(is_whole)) >= Some(MOST)
        && (is_split || were_slow_alone(scan, figures))
}

fn were_slow_alone(scan: &Scan, figures: &Figures) -> bool {
    let unqueued = Unqueued::of(scan);
    let usual_ms = median(scan.rows.iter().map(|row| unqueued.ms(row) - round_trip_ms(figures)));
    // An engine that times its prefill shows whether that time was its own.
    let timed_ms = median(scan.rows.iter().filter_map(|row| row.prefill).map(Nanos::millis));
    slowest_hit_ms(figures).is_some_and(|ms| usual_ms > Some(ms))
        && timed_ms < usual_ms.map(|ms| ms / 2.0)
        && scan.has_fresh_prompts(&figures.run)
}

/// The longest TTFT of a prompt that takes a single step, on an engine with no queue.
fn slowest_hit_ms(figures: &Figures) -> Option<f64> {
    Some((JOINING_STEPS + 1.0) * figures.latency_ms.tpot?.min + NOISE_MS)
}

fn round_trip_ms(figures: &Figures) -> f64 {
    figures.run.server.round_trip.map_or(0.0, Nanos::millis)
}

/// Its prompt is long, and is not known to have been cached.
fn is_long(row: &Row) -> bool {
    new_tokens(row) >= LONG_PROMPT_TOKENS
        && row.cached_tokens <= row.input_tokens.map(|all| all / 2)
}

/// Whether long prompts did not lengthen the steps in which they ended.
pub(super) fn prompts_are_unseen(scan: &Scan, engines: &Engines) -> bool {
    let last_steps = engines.each.iter().flat_map(|own| {
        let long = own.engine.members.iter().filter(|member| is_long(&scan.rows[member.row]));
        long.filter_map(|member| own.stretch(member.first))
    });
    let last_steps = Vec::from_iter(last_steps);
    last_steps.len() >= MIN_GROUP && median(last_steps) < Some(CLEARLY_LONGER)
}

/// Whether those prompts still took several steps' time to read.
pub(super) fn prompts_took_time(scan: &Scan, figures: &Figures, engines: &Engines) -> bool {
    let unqueued = Unqueued::of(scan);
    let long = Vec::from_iter(scan.rows.iter().filter(|row| is_long(row)));
    let own_ms = |row: &Row| unqueued.ms(row) - round_trip_ms(figures);
    // A delay that is the same for every length is no prefill.
    let least = scan.rows.iter().chain(&scan.lone_warmups).filter_map(Row::ttft).min();
    let is_quick = |row: &&Row| {
        row.ttft()
            .zip(least)
            .is_some_and(|(own, least)| own.millis() < (1.0 + NOTABLE) * least.millis())
    };
    let quick =
        || scan.rows.iter().filter(|row| !row.is_in_opening).filter(is_quick).map(new_tokens);
    let is_flat = quick().fold(0.0, f64::max) >= 2.0 * quick().fold(f64::MAX, f64::min);
    // Small chunks would lengthen each step a little, for as long as a prompt is read.
    let added = engines.each.iter().filter_map(|own| added_share(own, scan, &unqueued));
    !is_flat
        && median(long.into_iter().map(own_ms)) > slowest_hit_ms(figures)
        && mean(added) < Some(NOTABLE)
}

/// What the steps took beyond their decoding while prompts were being read, as a share of their time.
fn added_share(own: &CostedEngine, scan: &Scan, unqueued: &Unqueued) -> Option<f64> {
    let steps = &own.engine.steps;
    let cost = own.cost.as_ref()?;
    let all = prefix_sums(steps.iter().map(|step| if step.decoding > 0 { step.ms() } else { 0.0 }));
    let decoding = prefix_sums(steps.iter().map(|step| f64::from(step.count) * cost.of(step)));
    let (mut all_ms, mut decoding_ms) = (0.0, 0.0);
    for member in own.engine.members.iter().filter(|member| member.first < steps.len()) {
        let span = Nanos::from_millis_f64(unqueued.ms(&scan.rows[member.row]))?;
        let began = steps[member.first].end.earlier_by(span);
        let from = steps.partition_point(|step| step.end <= began).min(member.first);
        all_ms += all[member.first + 1] - all[from];
        decoding_ms += decoding[member.first + 1] - decoding[from];
    }
    ratio(all_ms - decoding_ms, all_ms)
}

/// The best that the replies or the metrics give.
pub(super) fn hand_over_ms(scan: &Scan, figures: &Figures) -> Option<(f64, Source)> {
    let in_replies = |row: &Row| match row.prefill_pool_ms {
        Some(ms) => Some((row.ttft()?.millis() - f64::from(ms)).max(0.0)),
        // These are the times of the server that replied.
        None => Some((row.queue? + row.prefill?).millis()),
    };
    let inside = |view: &Option<ServerView>| {
        let own = &view.as_ref()?.own;
        Some(own.queue_ms? + own.prefill_ms?)
    };
    let by_counters = || {
        let finished = scan.rows.iter().filter(|row| row.is_ok()).filter_map(Row::ttft);
        let rest = || {
            Some((mean(finished.map(Nanos::millis))? - inside(&figures.prefill_server)?).max(0.0))
        };
        inside(&figures.server).or_else(rest)
    };
    // Under overload, the few replies that ended are those that did not wait.
    let timed = share(scan.measured().iter().map(|row| in_replies(row).is_some()));
    let by_replies =
        mean(scan.measured().iter().filter_map(in_replies)).filter(|_| timed >= Some(0.5));
    by_replies.map(|ms| (ms, Source::Server)).or_else(|| Some((by_counters()?, Source::Prometheus)))
}
