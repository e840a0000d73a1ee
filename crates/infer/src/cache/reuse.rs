//! Whether a prefix cache spared the server prompts that were meant to be new.

use std::collections::HashSet;

use tokentime_analysis::{Figures, Row, Source, mean, ratio};

/// Prompts may share their first word or two by chance.
const CHANCE_TOKENS: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
pub struct Reuse {
    /// Of the prompts' tokens as the server counted them or, if it is inferred, of the prompts.
    pub share: f64,
    pub source: Source,
}

impl Reuse {
    pub(crate) fn of(rows: &[Row], figures: &Figures, hits_are_transfers: bool) -> Option<Self> {
        let repeated = || Some((repeated_share(rows, figures)?, Source::Inferred));
        let (share, source) =
            reported_share(figures, rows, hits_are_transfers).or_else(repeated)?;
        Some(Self { share, source })
    }
}

/// The share of the prompts that the server says it had cached. The chat template is left out,
/// because every request shares it.
fn reported_share(
    figures: &Figures,
    rows: &[Row],
    hits_are_transfers: bool,
) -> Option<(f64, Source)> {
    // A later turn is meant to find its history cached, as a shared prefix is.
    let answered = || {
        rows.iter()
            .filter(|row| row.is_counted() && row.input_tokens.is_some() && row.is_first_turn())
    };
    let shared = mean(answered().map(|row| f64::from(row.shared_tokens.unwrap_or(0))))?;
    let input = mean(answered().filter_map(|row| row.input_tokens).map(f64::from))?;
    let without_template = mean(answered().filter_map(|row| row.asked_input_tokens).map(f64::from))
        .unwrap_or(input)
        .min(input);
    let scraped = || {
        let has_no_history = figures.run.workload.conversations.is_none();
        super::metrics(figures).filter(|_| has_no_history)?.own.prefix_hit_rate
    };
    let in_replies = mean(answered().filter_map(|row| row.cached_tokens).map(f64::from));
    let (cached, source) = match in_replies.filter(|_| !hits_are_transfers) {
        Some(cached) => (cached, Source::Server),
        None => (scraped()? * input, Source::Prometheus),
    };
    let template = input - without_template;
    let unexpected = cached - template - shared;
    let unexpected = if unexpected > CHANCE_TOKENS { unexpected } else { 0.0 };
    Some((ratio(unexpected, without_template)?.min(1.0), source))
}

/// The share of prompts that the server had been sent before.
fn repeated_share(rows: &[Row], figures: &Figures) -> Option<f64> {
    if figures.run.repeats_run.is_some() {
        return Some(1.0);
    }
    // A prompt of a few tokens must repeat, and is too short to cache.
    let long = rows.iter().filter(|row| {
        row.shared_tokens.is_none()
            && row.asked_input_tokens.is_none_or(|tokens| f64::from(tokens) > CHANCE_TOKENS)
    });
    let hashes: Vec<_> = long.filter_map(|row| row.prompt_hash).collect();
    let distinct = hashes.iter().collect::<HashSet<_>>().len();
    ratio((hashes.len() - distinct) as f64, hashes.len() as f64)
}
