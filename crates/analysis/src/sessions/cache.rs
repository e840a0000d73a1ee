//! What the prefix cache really gave a run's sessions, from the best source that there is.

use super::Turn;
use super::inference::{PrefillCost, infer_losses};
use super::prefill::PromptStep;
use super::turns::common_tokens;
use crate::distribution::ratio;
use crate::scan::Scan;
use crate::{Row, ServerView, Source};

/// A cache keeps whole blocks, which have up to this many tokens in most engines.
const BLOCK_TOKENS: f64 = 256.0;
/// A source must cover this share of the requests, or of their tokens.
const MIN_COVERAGE: f64 = 0.8;
/// Counters that looked up more than this many times our tokens are not only of our requests.
const MAX_COVERAGE: f64 = 1.25;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CacheUse {
    pub(crate) hit_rate: Option<(f64, Source)>,
    /// What sessions had sent before and the server computed again, and how long that took.
    pub(crate) lost_tokens: f64,
    pub(crate) lost_ms: Option<f64>,
    pub(crate) common_tokens: f64,
}

impl CacheUse {
    /// Also sets each turn's `lost`, where that can be known.
    pub(super) fn of(
        scan: &Scan,
        server: Option<&ServerView>,
        steps: &[PromptStep],
        turns: &mut [Turn],
    ) -> Self {
        let counted = count_losses(&scan.rows, turns);
        let cost = match counted {
            Some(_) => PrefillCost::of_counts(steps, turns),
            None => infer_losses(steps, turns),
        };
        let returning = || turns.iter().filter(|turn| turn.is_return);
        let lost_tokens: f64 = returning().filter_map(|turn| turn.lost).sum();
        let by_turn = |rate: f64, source| (rate, source, lost_tokens);
        let found = counted
            .map(|rate| by_turn(rate, Source::Server))
            .or_else(|| scraped(server?, turns))
            .or_else(|| inferred_rate(turns).map(|rate| by_turn(rate, Source::Inferred)));
        let lost = found.map_or(0.0, |(.., lost)| lost);
        // A cache loses the end of a context first, and later tokens cost more.
        let token_ms = cost.and_then(|cost| {
            let ms =
                returning().filter_map(|turn| Some(cost.ms(turn.resent - turn.lost?, turn.resent)));
            ratio(ms.sum(), lost_tokens).or(Some(cost.ms(0.0, 1.0)))
        });
        Self {
            hit_rate: found.map(|(rate, source, _)| (rate, source)),
            lost_tokens: lost,
            lost_ms: token_ms.map(|ms| ms * lost),
            common_tokens: common_tokens(turns),
        }
    }
}

/// From the counts in the server's replies. Gives the hit rate, if most replies had one.
fn count_losses(rows: &[Row], turns: &mut [Turn]) -> Option<f64> {
    let cached = |turn: &Turn| rows[turn.row].cached_tokens.map(f64::from);
    let known = Vec::from_iter(turns.iter().filter_map(|turn| Some((cached(turn)?, turn.input))));
    let ended = turns.iter().filter(|turn| rows[turn.row].is_ok()).count();
    if (known.len() as f64) < MIN_COVERAGE * ended as f64 {
        return None;
    }
    let rate = hit_rate(&known)?;
    for turn in turns {
        let missing = cached(turn).map(|cached| turn.resent - cached);
        turn.lost = missing.map(|tokens| if tokens > BLOCK_TOKENS { tokens } else { 0.0 });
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
    if !(MIN_COVERAGE..=MAX_COVERAGE).contains(&ratio(looked_up, input)?) {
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
    hit_rate(&known).filter(|_| known.len() as f64 >= MIN_COVERAGE * turns.len() as f64)
}

/// Takes the cached tokens and all the tokens of each prompt.
fn hit_rate(prompts: &[(f64, f64)]) -> Option<f64> {
    ratio(
        prompts.iter().map(|(cached, _)| cached).sum(),
        prompts.iter().map(|(_, input)| input).sum(),
    )
}
