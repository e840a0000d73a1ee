//! What requests waited for, from a server's metrics alone.

use tokentime_analysis::thresholds::{LARGE, MIN_CASES, MOST, NOTABLE, NOTICEABLE_MS};
use tokentime_analysis::{Figures, ServerView, engine_gauges, mean, ratio, share};
use tokentime_record::{Pool, Server, Software};

use super::gauges::{self, FULL_CACHE};
use super::limit::{Limit, LimitKind};

/// A smaller power of two is too likely to be chance.
const LEAST_ROUND_COUNT: u64 = 8;
/// No server's default budget for a step is smaller.
const LEAST_BUDGET: f64 = 256.0;

pub(crate) fn limit(figures: &Figures) -> Option<Limit> {
    let queued = |view: &&ServerView| has_queue(view, figures);
    let decode = figures.server.as_ref().filter(queued);
    let in_decode = decode.map(|view| of_pool(view, &figures.run.server));
    let views = || [&figures.server, &figures.prefill_server].into_iter().flatten();
    if views().all(|view| view.pool.is_none()) || in_decode.is_some_and(|own| own.is_full()) {
        return in_decode;
    }
    let most_waiting = views().filter_map(|view| view.mean_waiting).fold(0.0, f64::max);
    let link = views().find(|view| view.mean_transferring >= Some((most_waiting / 2.0).max(1.0)));
    let prefill = figures.prefill_server.as_ref().filter(queued);
    match (link, prefill.filter(|own| own.mean_waiting >= decode.and_then(|own| own.mean_waiting)))
    {
        (Some(view), _) if decode.or(prefill).is_some() => {
            Some(Limit { pool: Some(Pool::Prefill), ..of_kind(LimitKind::KvTransfer, view) })
        }
        (_, Some(view)) => Some(of_kind(LimitKind::Prefill, view)),
        _ => in_decode,
    }
}

/// Requests also wait for a moment while they join a batch.
fn has_queue(view: &ServerView, figures: &Figures) -> bool {
    let ttft_ms = figures.latency_stats.ttft.and_then(|own| own.mean).unwrap_or(0.0);
    let is_long = view.queue_ms >= Some(NOTICEABLE_MS.max(LARGE * ttft_ms))
        && view.scrapes_with_waiting >= MIN_CASES as u64;
    (view.mean_waiting >= Some(1.0) || is_long) && !view.has_several_servers()
}

fn of_kind(kind: LimitKind, view: &ServerView) -> Limit {
    let running = view.fresh_samples.iter().flat_map(engine_gauges).map(|own| own.running);
    // By Little's law, where the server does not time its queue.
    let by_length = || ratio(view.mean_waiting? * view.seconds()? * 1e3, view.requests?);
    Limit {
        kind,
        pool: view.pool,
        wait_ms: view.queue_ms.or_else(by_length),
        most_running: running.fold(0.0, f64::max) as u64,
        most_tokens: None,
        slots: None,
        may_be_transfer: false,
    }
}

fn of_pool(view: &ServerView, server: &Server) -> Limit {
    let limit = of_kind(LimitKind::Unknown, view);
    let kind = cause(view, server, limit.most_running);
    let slots = (kind == LimitKind::Slots)
        .then(|| limit.most_running * u64::from(view.engines.unwrap_or(1)));
    Limit { kind, slots, ..limit }
}

fn cause(view: &ServerView, server: &Server, most: u64) -> LimitKind {
    let samples = Vec::from_iter(view.fresh_samples.iter().filter(|own| own.waiting > Some(0.0)));
    let waiting =
        || samples.iter().flat_map(|own| engine_gauges(own)).filter(|own| own.waiting > 0.0);
    let stated_slots = server.engine.max_batch_size.map(u64::from);
    // llama.cpp defers a request only for want of a slot.
    if server.software == Some(Software::LlamaCpp)
        || share(waiting().map(|own| Some(own.running as u64) == stated_slots)) >= Some(MOST)
    {
        return LimitKind::Slots;
    }
    let is_round = most >= LEAST_ROUND_COUNT && most.is_power_of_two();
    let reads_prompts = view.pool.is_none() && prompts_in_hand(view) >= Some(MOST);
    let usage = mean(waiting().filter_map(|own| own.kv_cache_usage));
    match gauges::limit_at(view, &samples) {
        Some((LimitKind::Slots, _)) | None if reads_prompts && spends_its_budget(view) => {
            LimitKind::Prefill
        }
        // An even flow of prompts also keeps the count even, and a glance shows nothing of how it varies.
        Some((LimitKind::Slots, _))
            if stated_slots.is_some()
                || (!is_round && (reads_prompts || samples.len() < MIN_CASES)) =>
        {
            LimitKind::Unknown
        }
        Some((kind, _)) => kind,
        // One more request of the mean size would not have fitted.
        None if usage
            .is_some_and(|usage| usage * (1.0 + 1.0 / most.max(1) as f64) >= FULL_CACHE) =>
        {
            LimitKind::KvCache
        }
        None if reads_prompts && usage < Some(FULL_CACHE - NOTABLE) => LimitKind::Prefill,
        None => LimitKind::Unknown,
    }
}

/// How many prompts each engine was reading, on average.
fn prompts_in_hand(view: &ServerView) -> Option<f64> {
    ratio(view.fresh_samples.last()?.counts.prefill_s?, view.seconds()? * f64::from(view.engines?))
}

/// Whether its mean step was just under a power of two, as it is when nearly every step is full.
fn spends_its_budget(view: &ServerView) -> bool {
    let tokens = view
        .fresh_samples
        .last()
        .and_then(|last| ratio(last.counts.step_tokens?, last.counts.steps?));
    tokens.is_some_and(|tokens| {
        let budget = tokens.log2().round().exp2();
        budget >= LEAST_BUDGET && (tokens / budget - 1.0).abs() <= NOTABLE / 2.0
    })
}
