//! The scheduler's limits, as far as the server told them or a run met them.

use tokentime_analysis::thresholds::MOST;
use tokentime_infer::{Kind, LimitKind};
use tokentime_record::Software;

use crate::source::SeenDrafts;
use crate::{Basis, Drafts, Known, Order, Scheduler, Seen, Source, median};

/// Tried if no run showed its chunks.
const USUAL_BUDGETS: [u64; 6] = [256, 512, 1024, 2048, 4096, 8192];

/// The kinds of deployment that the sources allow: each is split or not.
pub(crate) fn may_be_split(sources: &[Source]) -> &'static [bool] {
    let split = || sources.iter().filter(|source| source.kind == Kind::Split);
    match split().count() {
        0 => &[false],
        count if count == sources.len() || split().any(|source| source.is_kind_reported) => &[true],
        // Short prompts do not show a split, and a single run may show one by chance.
        _ => &[false, true],
    }
}

pub(crate) fn scheduler(sources: &[Source], seen: Seen, is_split: bool) -> Scheduler {
    let (replicas, ranks) = replicas_and_ranks(sources);
    let software = sources[0].server.software.as_ref();
    // Replies that are too short show none, and a front end that falls behind may show a false one.
    let stream_interval =
        median(sources.iter().filter_map(|source| source.stream_interval).map(f64::from));
    let stream_interval = stream_interval.map(|tokens| tokens as u32).filter(|&tokens| tokens > 1);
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
    let cache =
        full_caches.filter_map(|limit| limit.most_tokens).max().map(|tokens| tokens / ranks);
    // The same goes for a cache, though blocks and shared prefixes blur its count.
    let cache = cache.filter(|&tokens| tokens as f64 >= MOST * seen.held_tokens as f64);
    let cache = cache.map(|tokens| tokens.max(seen.held_tokens));
    // A step may fall short of the budget for other reasons, but never goes past it.
    let budget = sources.iter().filter_map(|source| source.chunk_tokens).max();
    // Chunks show only in one engine's own steps, each seen by itself.
    let budget = budget.filter(|_| !is_split && ranks == 1 && stream_interval.is_none());
    let prefill_engines = sources.iter().filter_map(|source| source.prefill_engines).max();
    let prefill_replicas =
        prefill_engines.map_or(Known { value: 1, basis: Basis::NotFound }, |value| Known {
            value,
            basis: Basis::Reported,
        });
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
        order: if Software::prefills_first(software) { Order::PrefillFirst } else { Order::Mixed },
        replicas,
        prefill_replicas: is_split.then_some(prefill_replicas),
        ranks: (ranks > 1).then_some(ranks),
        drafts: drafts(sources),
        stream_interval,
        output_reserve: Software::output_reserve(software).unwrap_or(0.0),
        prefix_cache: sources.iter().filter_map(|source| source.had_cache_hits).max(),
        ..Scheduler::default()
    }
}

/// A light load does not show every replica, and a busy front end may show one too many.
pub(crate) fn replicas_and_ranks(sources: &[Source]) -> (u64, u64) {
    let ranks = sources.iter().map(|source| source.ranks).max().unwrap_or(1);
    let most = sources.iter().map(|source| source.engines).max().unwrap_or(1);
    let busy = sources.iter().filter(|source| source.peak_in_flight >= 2 * most);
    let engines =
        median(busy.map(|source| source.engines as f64)).map_or(most, |count| count as u64);
    (engines.div_ceil(ranks), ranks)
}

/// A front end that falls behind also sends several tokens together, but only under a heavy load.
pub(crate) fn speculates(sources: &[Source]) -> bool {
    let decoding = || {
        sources
            .iter()
            .filter(|source| source.requests.iter().any(|asked| asked.measured.tpot.is_some()))
    };
    2 * decoding().filter(|source| source.drafts.is_some()).count() > decoding().count()
}

/// From the runs with real prompts, if there are any.
fn drafts(sources: &[Source]) -> Option<Drafts> {
    sources.first().filter(|_| speculates(sources))?;
    let all = || sources.iter().filter_map(|source| source.drafts.as_ref());
    let tokens = all().map(|own| own.tokens).max().filter(|&tokens| tokens > 0)?;
    let is_of_real_text = all().any(|own| own.is_of_real_text);
    let chosen = || all().filter(|own| own.is_of_real_text == is_of_real_text);
    let mean = |of: &dyn Fn(&SeenDrafts) -> Option<f64>| {
        let sums = chosen().filter_map(|own| Some((of(own)? * own.steps, own.steps)));
        let (sum, steps) = sums.reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
        Some(sum / steps).filter(|mean| mean.is_finite())
    };
    let reached = |at: u32| mean(&|own| own.by_position.as_ref()?.get(at as usize).copied());
    // The share that reaches position n, from 0, is acceptance^(n + 1) × decay^(n (n + 1) / 2).
    let decay = reached(0).zip(reached(tokens - 1)).map(|(first, last)| {
        (last / first.powi(tokens as i32)).powf(2.0 / f64::from(tokens * (tokens - 1)))
    });
    let decay = decay.filter(|&own| own > 0.0).map_or(1.0, |own| own.min(1.0));
    let drafts = Drafts { tokens, acceptance: 0.0, decay, is_of_real_text };
    Some(drafts.accepting(mean(&|own| Some(own.mean_accepted))?))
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
    if known.prefill_replicas.is_none() {
        add(&|own| {
            own.order = if own.order == Order::Mixed { Order::PrefillFirst } else { Order::Mixed }
        });
    }
    // The most that was seen may have been the limit, though no run could say so by itself.
    if known.max_num_seqs.basis == Basis::NotReached {
        add(&|own| own.max_num_seqs.basis = Basis::Found);
    }
    if known.kv_tokens.basis == Basis::NotReached {
        add(&|own| own.kv_tokens.basis = Basis::Found);
    }
    if known.max_num_batched_tokens.basis == Basis::NotReached {
        for value in USUAL_BUDGETS {
            add(&|own| own.max_num_batched_tokens = Known { value, basis: Basis::NotFound });
        }
    }
    all
}
