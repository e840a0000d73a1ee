//! What the prefix cache really gave a run, from the best source that there is.

mod inference;
mod misses;
mod prefill;
mod reuse;
mod turns;
mod working_set;

use tokentime_analysis::thresholds::MOST;
use tokentime_analysis::{Distribution, Figures, Row, Scan, ServerView, Source, ratio};

use crate::cost::Engines;
use crate::{QueueTimes, Topology};
use inference::{PrefillCost, infer_losses};
pub use misses::{MissCause, Misses};
pub use reuse::Reuse;
pub use turns::{Turn, common_tokens, turn_of};

/// A cache keeps whole blocks, which have up to this many tokens unless the server states more.
pub(crate) const BLOCK_TOKENS: f64 = 256.0;

/// For a run whose requests were meant to find some of their tokens in it.
pub(crate) struct PrefixCache {
    /// The requests that the server read, in the order of their rows.
    pub(crate) turns: Vec<Turn>,
    /// The share of the prompts' tokens that the server had seen before, and the share that it found.
    pub(crate) possible_hit_rate: Option<f64>,
    pub(crate) hit_rate: Option<(f64, Source)>,
    /// The cache that would have kept the context of nineteen turns in twenty.
    pub(crate) working_set_tokens: Option<u64>,
    /// What had been sent before and the server computed again, and how long that took.
    lost_tokens: f64,
    lost_ms: Option<f64>,
    block_tokens: f64,
}

impl PrefixCache {
    pub(crate) fn of(
        scan: &Scan,
        figures: &Figures,
        engines: &Engines,
        times: &QueueTimes,
        topology: &Topology,
        has_queue: bool,
    ) -> Option<Self> {
        let workload = &figures.run.workload;
        let prefixes = workload.prompts.prefixes.filter(|_| workload.conversations.is_none());
        if workload.conversations.is_none() && prefixes.is_none() {
            return None;
        }
        let block_tokens =
            BLOCK_TOKENS.max(figures.run.server.engine.block_tokens.unwrap_or(0).into());
        let rows = &scan.rows;
        let mut turns = turns::of(&figures.run, rows);
        let steps = prefill::steps(rows, engines, times, has_queue, &mut turns);
        working_set::fill_in(rows, &mut turns);
        let counted = match topology.hits_are_transfers {
            true => None,
            false => count_losses(rows, &mut turns, block_tokens),
        };
        let cost = match counted {
            Some(_) => PrefillCost::of_counts(&steps, &turns),
            // The decode steps show nothing of another server's prefill.
            None if topology.is_split() => None,
            None => infer_losses(&steps, &mut turns),
        };
        let returning = || turns.iter().filter(|turn| turn.is_return);
        let lost_tokens: f64 = returning().filter_map(|turn| turn.lost).sum();
        let by_turn = |rate: f64, source| (rate, source, lost_tokens);
        let found = counted
            .map(|rate| by_turn(rate, Source::Server))
            .or_else(|| scraped(metrics(figures)?, &turns))
            .or_else(|| inferred_rate(&turns).map(|rate| by_turn(rate, Source::Inferred)));
        let lost = found.map_or(0.0, |(.., lost)| lost);
        // A cache loses the end of a context first, and later tokens cost more.
        let token_ms = cost.and_then(|cost| {
            let ms =
                returning().filter_map(|turn| Some(cost.ms(turn.resent - turn.lost?, turn.resent)));
            ratio(ms.sum(), lost_tokens).or(Some(cost.ms(0.0, 1.0)))
        });
        let sum = |of: fn(&Turn) -> f64| turns.iter().map(of).sum::<f64>();
        let needs = Distribution::of(turns.iter().filter_map(|turn| turn.working_set));
        Some(Self {
            possible_hit_rate: ratio(sum(|turn| turn.possible), sum(|turn| turn.input)),
            working_set_tokens: prefixes
                .map(|own| u64::from(own.pool) * u64::from(own.tokens))
                .or(needs.map(|all| all.p95.round() as u64)),
            block_tokens,
            hit_rate: found.map(|(rate, source, _)| (rate, source)),
            lost_tokens: lost,
            lost_ms: token_ms.map(|ms| ms * lost),
            turns,
        })
    }
}

/// Those of the servers that read the prompts.
fn metrics(figures: &Figures) -> Option<&ServerView> {
    figures.prefill_server.as_ref().or(figures.server.as_ref().filter(|own| own.pool.is_none()))
}

/// From the counts in the server's replies. Gives the hit rate, if most replies had one.
fn count_losses(rows: &[Row], turns: &mut [Turn], block_tokens: f64) -> Option<f64> {
    let cached = |turn: &Turn| rows[turn.row].cached_tokens.map(f64::from);
    let known = Vec::from_iter(turns.iter().filter_map(|turn| Some((cached(turn)?, turn.input))));
    let ended = turns.iter().filter(|turn| rows[turn.row].is_ok()).count();
    if (known.len() as f64) < MOST * ended as f64 {
        return None;
    }
    let rate = hit_rate(&known)?;
    for turn in turns {
        let missing = cached(turn).map(|cached| turn.resent - cached);
        turn.lost = missing.map(|tokens| if tokens > block_tokens { tokens } else { 0.0 });
    }
    Some(rate)
}

/// From the server's counters: the hit rate, and the least that returning sessions can have lost.
fn scraped(server: &ServerView, turns: &[Turn]) -> Option<(f64, Source, f64)> {
    let counts = server.cache?;
    let sum = |of: fn(&Turn) -> f64| turns.iter().map(of).sum::<f64>();
    let input = sum(|turn| turn.input);
    // With its prefix cache off, vLLM looks nothing up.
    let looked_up = counts.queries.filter(|&queries| queries > 0.0).unwrap_or(input);
    if !(MOST..=1.0 / MOST).contains(&ratio(looked_up, input)?) {
        return None;
    }
    let rate = (counts.hits / looked_up).min(1.0);
    let computed = (1.0 - rate) * looked_up.min(input);
    // Each replica has to compute the common start once.
    let unavoidable = input - sum(|turn| turn.resent)
        + f64::from(server.replicas.unwrap_or(0)) * common_tokens(turns);
    Some((rate, Source::Prometheus, (computed - unavoidable).max(0.0)))
}

fn inferred_rate(turns: &[Turn]) -> Option<f64> {
    let known =
        Vec::from_iter(turns.iter().filter_map(|turn| Some((turn.cached_tokens()?, turn.input))));
    hit_rate(&known).filter(|_| known.len() as f64 >= MOST * turns.len() as f64)
}

/// Takes the cached tokens and all the tokens of each prompt.
fn hit_rate(prompts: &[(f64, f64)]) -> Option<f64> {
    ratio(
        prompts.iter().map(|(cached, _)| cached).sum(),
        prompts.iter().map(|(_, input)| input).sum(),
    )
}
