//! The scheduler's limits, as far as the server told them or a run met them.

use tokentime_infer::LimitKind;

use crate::{Basis, Known, Order, Scheduler, Seen, Source, median};

/// Tried if no run showed its chunks.
const USUAL_BUDGETS: [u64; 6] = [256, 512, 1024, 2048, 4096, 8192];

pub(crate) fn scheduler(sources: &[Source], seen: Seen) -> Scheduler {
    let reported = |of: fn(&tokentime_record::Engine) -> Option<u64>| {
        let value = sources.iter().find_map(|source| of(&source.server.engine));
        value.filter(|&value| value > 0).map(|value| Known { value, basis: Basis::Reported })
    };
    let found = |value: Option<u64>| value.map(|value| Known { value, basis: Basis::Found });
    let not_reached = |value| Known { value, basis: Basis::NotReached };
    let limits = || sources.iter().filter_map(|source| source.limit);
    // A count at which requests waited is no limit on slots if another run went past it.
    let slots = sources
        .iter()
        .filter_map(|source| source.found_slots)
        .max()
        .filter(|&slots| slots >= seen.batch_size);
    let full_caches = limits().filter(|limit| limit.kind == LimitKind::KvCache);
    let cache = full_caches
        .filter_map(|limit| limit.most_tokens)
        .max()
        .map(|tokens| tokens.max(seen.held_tokens));
    // A step may fall short of the budget for other reasons, but never goes past it.
    let budget = sources.iter().filter_map(|source| source.chunk_tokens).max();
    Scheduler {
        max_num_seqs: reported(|engine| engine.max_batch_size.map(u64::from))
            .or(found(slots))
            .unwrap_or(not_reached(seen.batch_size)),
        max_num_batched_tokens: reported(|engine| engine.max_num_tokens.map(u64::from))
            .or(found(budget))
            .unwrap_or(not_reached(seen.prompt_tokens.unwrap_or(0))),
        kv_tokens: reported(|engine| engine.kv_cache_tokens)
            .or(found(cache))
            .unwrap_or(not_reached(seen.held_tokens)),
        replicas: replicas(sources),
        prefix_cache: sources.iter().filter_map(|source| source.had_cache_hits).max(),
        ..Scheduler::default()
    }
}

/// A light load does not show every replica, and a busy front end may show one too many.
pub(crate) fn replicas(sources: &[Source]) -> u64 {
    let most = sources.iter().map(|source| source.replicas).max().unwrap_or(1);
    let busy = sources.iter().filter(|source| source.peak_in_flight >= 2 * most);
    median(busy.map(|source| source.replicas as f64)).map_or(most, |count| count as u64)
}

/// The schedulers that differ from `known` in one thing which only a replay can tell.
pub(crate) fn alternatives(known: &Scheduler) -> Vec<Scheduler> {
    let mut all = Vec::new();
    let mut add = |change: &dyn Fn(&mut Scheduler)| {
        let mut other = known.clone();
        change(&mut other);
        all.push(other);
    };
    add(&|own| own.plans_ahead = !own.plans_ahead);
    add(&|own| {
        own.order = if own.order == Order::Mixed { Order::PrefillFirst } else { Order::Mixed }
    });
    // The most that was seen may have been the limit, though no run could say so by itself.
    if known.max_num_seqs.basis == Basis::NotReached {
        add(&|own| own.max_num_seqs.basis = Basis::Found);
    }
    if known.kv_tokens.basis == Basis::NotReached {
        add(&|own| own.kv_tokens.basis = Basis::Found);
    }
    if known.max_num_batched_tokens.basis == Basis::NotReached {
        for value in USUAL_BUDGETS {
            add(&|own| own.max_num_batched_tokens = Known { value, basis: Basis::Found });
        }
    }
    all
}
