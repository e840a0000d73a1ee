//! Sorts the pages of metrics by the pool that their servers are in, and adds up each pool's.

use std::collections::BTreeMap;

use tokentime_record::{EngineGauges, Entry, Pool, Run, ServerCounts, ServerSample};

use crate::scan::Scan;
use crate::thresholds::MOST;

type Page = Vec<ServerSample>;

/// The scrapes of the servers that decode, and of those that only prefill. Each has its `pool`, if that is known.
pub(super) fn samples(run: &Run, scan: &Scan) -> [Page; 2] {
    let mut pages = BTreeMap::<Option<u16>, Page>::new();
    for entry in &run.log {
        if let Entry::Server(sample) = entry {
            pages.entry(sample.page).or_default().push((**sample).clone());
        }
    }
    let are_replies_long = match run.manifest.is_watched() {
        true => pages.values().filter_map(|page| page.last()).any(|last| {
            last.counts.output_tokens > last.counts.requests.map(|all| 2.0 * all)
                && last.counts.requests > Some(0.0)
        }),
        false => scan.rows.iter().filter(|row| row.is_ok()).all(|row| row.output_tokens > Some(2)),
    };
    let are_prompts_fresh = || !run.manifest.is_watched() && scan.has_fresh_prompts(&run.manifest);
    let pool = |page: &Page| {
        let last = page.last()?;
        last.pool.or_else(|| pool_by_counts(&last.counts, are_replies_long, are_prompts_fresh))
    };
    let is_split = pages.values().any(|page| pool(page).is_some());
    let (prefill, others) = pages.into_values().partition(|page| pool(page) == Some(Pool::Prefill));
    [(others, is_split.then_some(Pool::Decode)), (prefill, Some(Pool::Prefill))]
        .map(|(pages, pool)| sum(pages).into_iter().map(|one| in_pool(one, pool)).collect())
}

fn pool_by_counts(
    counts: &ServerCounts,
    are_replies_long: bool,
    are_prompts_fresh: impl Fn() -> bool,
) -> Option<Pool> {
    let requests = counts.requests.filter(|&count| count > 0.0)?;
    let is_most =
        |part: Option<f64>, all: Option<f64>| part > Some(0.0) && part >= all.map(|all| MOST * all);
    // A prefill server makes one token for a request, however long the reply then is.
    if counts.output_tokens.is_some_and(|tokens| tokens > 0.0 && tokens * MOST <= requests) {
        return are_replies_long.then_some(Pool::Prefill);
    }
    let receives = is_most(counts.transfer_count, Some(requests))
        || is_most(counts.transferred_tokens, counts.cache_queries)
        || (is_most(counts.external_tokens, counts.cache_queries) && are_prompts_fresh());
    receives.then_some(Pool::Decode)
}

/// A decode server counts what it is sent as hits in an external cache.
fn in_pool(mut sample: ServerSample, pool: Option<Pool>) -> ServerSample {
    let counts = &mut sample.counts;
    if let Some((hits, sent)) = counts.cache_hits.zip(counts.external_tokens)
        && pool == Some(Pool::Decode)
    {
        counts.cache_hits = Some((hits - sent).max(0.0));
    }
    ServerSample { pool, ..sample }
}

/// Adds to each scrape of the first page the other pages' scrapes that were nearest in time.
fn sum(mut pages: Vec<Page>) -> Page {
    // A router counts the same requests as the engines behind it.
    let is_engine = |page: &Page| page.iter().any(|sample| sample.running.is_some());
    if pages.iter().any(is_engine) {
        pages.retain(is_engine);
    }
    let mut pages = pages.into_iter();
    let mut total = pages.next().unwrap_or_default();
    let last = total.len().saturating_sub(1);
    for page in pages {
        for (position, sample) in total.iter_mut().enumerate() {
            let after = page.partition_point(|own| own.at < sample.at).min(page.len() - 1);
            let distance = |&at: &usize| page[at].at.get().abs_diff(sample.at.get());
            let nearest = match position {
                0 => 0,
                _ if position == last => page.len() - 1,
                _ => [after.saturating_sub(1), after].into_iter().min_by_key(distance).unwrap_or(0),
            };
            add(sample, &page[nearest]);
        }
    }
    total
}

fn add(total: &mut ServerSample, other: &ServerSample) {
    let both = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(|a, b| a + b);
    total.each_engine = [engines(total), engines(other)].concat();
    total.engines = total.engines.zip(other.engines).map(|(a, b)| a.saturating_add(b));
    total.running = both(total.running, other.running);
    total.waiting = both(total.waiting, other.waiting);
    total.transferring = both(total.transferring, other.transferring);
    total.kv_cache_usage =
        total.kv_cache_usage.into_iter().chain(other.kv_cache_usage).reduce(f64::max);
    total.adapters = total.adapters.into_iter().chain(other.adapters).max_by_key(|own| own.wanted);
    total.add_counts(other);
}

/// The gauges of each engine in a scrape, if it has them.
pub fn engines(sample: &ServerSample) -> Vec<EngineGauges> {
    let kv_cache_usage = sample.kv_cache_usage;
    match (sample.running, sample.waiting) {
        (Some(running), Some(waiting)) if sample.engines == Some(1) => {
            vec![EngineGauges { running, waiting, kv_cache_usage }]
        }
        _ => sample.each_engine.clone(),
    }
}
