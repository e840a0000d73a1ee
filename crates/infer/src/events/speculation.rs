//! Speculative decoding's figures, under one set of definitions whatever the server counts.

use serde::Serialize;
use tokentime_analysis::thresholds::MOST;
use tokentime_analysis::{DraftTotals, Figures, Row, Scan, Source, ratio, share};
use tokentime_record::{Manifest, Software, Stated};

use super::{decoding_rows, interval};

/// Fewer tokens per step come from a stray multi-byte character, and more from a buffer.
pub(crate) const PLAUSIBLE_TOKENS_PER_STEP: std::ops::RangeInclusive<f64> = 1.15..=8.0;

#[derive(Debug, Serialize)]
pub struct Speculation {
    pub source: Source,
    /// Decode steps: the prefill pass and its token are left out.
    pub steps: u64,
    pub tokens_per_step: f64,
    pub step_ms: Option<f64>,
    /// The steps that had a draft.
    pub draft_steps: Option<u64>,
    pub drafted_tokens: Option<u64>,
    pub accepted_tokens: Option<u64>,
    pub acceptance_rate: Option<f64>,
    /// vLLM's figure: one plus the tokens accepted in a step that had a draft.
    pub acceptance_length: Option<f64>,
    /// TensorRT-LLM's figure: all tokens over all passes, the prefill among them.
    pub tokens_per_pass: f64,
    /// For each position of a draft, the share of drafts accepted that far.
    pub acceptance_by_position: Option<Vec<f64>>,
}

/// Sums over the successful requests that decoded anything.
struct Totals {
    requests: f64,
    tokens: f64,
    /// The tokens after each request's first event.
    decoded_tokens: f64,
    steps: f64,
}

/// `None` if no request has the count.
fn total(scan: &Scan, count: fn(&Row) -> Option<u32>) -> Option<f64> {
    decoding_rows(scan).filter_map(count).map(f64::from).reduce(|a, b| a + b)
}

/// The number of decode steps, with the drafts, from the best source that shows speculation.
fn count_steps(scan: &Scan, figures: &Figures, decoded: f64) -> Option<(Source, DraftTotals, f64)> {
    let in_replies = DraftTotals {
        steps: total(scan, |row| row.step_counts.draft_steps.get()),
        drafted: total(scan, |row| row.step_counts.drafted.get()),
        accepted: total(scan, |row| row.step_counts.accepted.get()),
        reached: scan.drafts.reached.clone(),
    };
    if decoding_rows(scan).all(|row| row.step_counts.reported_steps.get().is_some()) {
        let steps = total(scan, Row::steps)?;
        let speculates = steps < decoded || in_replies.has_drafts();
        return speculates.then_some((Source::Server, in_replies, steps));
    }
    let scraped = figures.server.as_ref().and_then(|view| view.own.drafts.as_ref());
    // TensorRT-LLM's replies may say only what was accepted, while its counters have the drafts too.
    let counters_say_more = in_replies.drafted.is_none()
        && scraped.is_some_and(|drafts| drafts.drafted > Some(0.0) && drafts.accepted.is_some());
    if in_replies.has_drafts() && !counters_say_more {
        let steps = total(scan, |row| {
            match row.step_counts.accepted.get().or(row.step_counts.draft_steps.get()) {
                Some(_) => row.steps(),
                // llama.cpp says nothing of a request for which nothing was drafted.
                None => Some(row.decoded_tokens()),
            }
        })?;
        return Some((Source::Server, in_replies, steps));
    }
    if let Some(drafts) = scraped.filter(|drafts| drafts.has_drafts()) {
        // The counters also hold the work on requests that were cut off.
        let all_decoded: f64 = scan.rows.iter().map(|row| f64::from(row.decoded_tokens())).sum();
        let all_steps = drafts.steps_for(all_decoded, drafts.steps.unwrap_or(0.0));
        return Some((Source::Prometheus, drafts.clone(), all_steps * decoded / all_decoded));
    }
    // Hidden tokens are taken to come as many to a step as those that were seen.
    let streamed = total(scan, |row| Some(row.later_tokens))?;
    let steps = total(scan, |row| Some(row.step_counts.seen_steps))? * decoded / streamed;
    shows_in_the_times(&figures.run, scan, scraped.is_some(), decoded / steps).then_some((
        Source::Inferred,
        DraftTotals::default(),
        steps,
    ))
}

impl Speculation {
    pub(crate) fn of(scan: &Scan, figures: &Figures) -> Option<Self> {
        let stated = figures.imported.as_ref().map(|file| &file.origin.stated);
        if let Some(stated) = stated.filter(|stated| stated.draft_steps.is_some()) {
            return Self::from_stated(stated, &scan.rows);
        }
        let decoded_tokens = total(scan, |row| Some(row.decoded_tokens()))?;
        let (source, drafts, steps) = count_steps(scan, figures, decoded_tokens)?;
        let totals = Totals {
            requests: decoding_rows(scan).count() as f64,
            tokens: total(scan, |row| row.output_tokens)?,
            decoded_tokens,
            steps,
        };
        Self::new(source, &drafts, totals, pooled_tpot_ms(&scan.rows))
    }

    /// From the totals in another tool's file. Its `rows`, if it has any, give the time of a step.
    fn from_stated(stated: &Stated, rows: &[Row]) -> Option<Self> {
        let requests = stated.ok? as f64;
        let draft_steps = stated.draft_steps?;
        let tokens = stated.output_tokens? as f64;
        let decoded_tokens = tokens - requests;
        if decoded_tokens <= 0.0 {
            return None;
        }
        let drafts = DraftTotals {
            steps: stated.accepted_tokens.and(stated.draft_steps),
            drafted: stated.drafted_tokens,
            accepted: stated.accepted_tokens,
            reached: stated
                .acceptance_by_position
                .iter()
                .map(|share| share * draft_steps)
                .collect(),
        };
        let steps = drafts.steps_for(decoded_tokens, draft_steps);
        let tpot_ms = pooled_tpot_ms(rows).or_else(|| stated.tpot_ms?.mean);
        Self::new(
            Source::Server,
            &drafts,
            Totals { requests, tokens, decoded_tokens, steps },
            tpot_ms,
        )
    }

    fn new(
        source: Source,
        drafts: &DraftTotals,
        totals: Totals,
        tpot_ms: Option<f64>,
    ) -> Option<Self> {
        let Totals { requests, tokens, decoded_tokens, steps } = totals;
        let tokens_per_step = ratio(decoded_tokens, steps)?;
        let per_draft = |count: f64| ratio(count, drafts.steps?);
        Some(Self {
            source,
            steps: steps.round() as u64,
            tokens_per_step,
            step_ms: tpot_ms.map(|tpot| tpot * tokens_per_step),
            draft_steps: drafts.steps.map(|count| count.round() as u64),
            drafted_tokens: drafts.drafted.map(|count| count as u64),
            accepted_tokens: drafts.accepted.map(|count| count as u64),
            acceptance_rate: drafts
                .accepted
                .zip(drafts.drafted)
                .and_then(|(accepted, drafted)| ratio(accepted, drafted)),
            acceptance_length: drafts.accepted.and_then(per_draft).map(|accepted| 1.0 + accepted),
            tokens_per_pass: tokens / (steps + requests),
            acceptance_by_position: drafts
                .reached
                .iter()
                .map(|&count| per_draft(count))
                .collect::<Option<Vec<_>>>()
                .filter(|all| !all.is_empty()),
        })
    }
}

/// All decode time divided by all tokens after the first.
pub fn pooled_tpot_ms(rows: &[Row]) -> Option<f64> {
    let timed = rows.iter().filter_map(|row| Some((row.tpot_ms()?, f64::from(row.later_tokens))));
    let (ms, tokens) =
        timed.fold((0.0, 0.0), |(ms, all), (tpot, tokens)| (ms + tpot * tokens, all + tokens));
    ratio(ms, tokens)
}

fn shows_in_the_times(
    run: &Manifest,
    scan: &Scan,
    has_metrics: bool,
    tokens_per_step: f64,
) -> bool {
    // These would have told us, and have other reasons to send tokens together.
    let would_tell = Software::reports_speculation(run.server.software.as_ref(), has_metrics);
    // A client that fell behind by a step reads tokens together too.
    let is_clear = |row: &Row| {
        row.step_counts.first_token_came_alone
            && !row.gap_stats.has_withheld_tokens
            && row
                .tpot_ms()
                .is_some_and(|tpot| row.gap_stats.uncertainty.millis() < tpot * tokens_per_step)
    };
    !would_tell
        && PLAUSIBLE_TOKENS_PER_STEP.contains(&tokens_per_step)
        && share(decoding_rows(scan).map(is_clear)) >= Some(MOST)
        // In process, an event is a step of the engine.
        && (run.server.in_process || interval::fitting(scan).is_none())
}
