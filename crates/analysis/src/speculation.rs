//! Speculative decoding's figures, under one set of definitions whatever the server counts.

use serde::Serialize;
use tokentime_record::{Manifest, Request, Run, RunTime, Software, Stated};

use crate::distribution::ratio;
use crate::scan::Scan;
use crate::stream_interval::{EventSize, stream_interval};
use crate::{Row, ServerView, Source};

/// Events of one step come closer than this, and than this share of the mean gap.
const SAME_STEP_NS: u64 = 3_000_000;
const SAME_STEP_SHARE: f64 = 0.15;
/// Fewer tokens per step come from a stray multi-byte character, and more from a buffer.
const PLAUSIBLE_TOKENS_PER_STEP: std::ops::RangeInclusive<f64> = 1.15..=8.0;
/// Speculation is inferred only if this many requests in every five show it clearly.
const MIN_CLEAR_IN_FIVE: usize = 4;

/// What is kept of one request's steps.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StepCounts {
    /// Steps that show in the token times: a lower bound.
    seen_steps: u32,
    /// The first token came alone, as it does from a prefill and does not from a buffer.
    first_token_came_alone: bool,
    pub(crate) event_size: EventSize,
    pub(crate) drafted: MaybeCount,
    pub(crate) accepted: MaybeCount,
    pub(crate) draft_steps: MaybeCount,
    /// The engine's own count, which leaves nothing to work out.
    reported_steps: MaybeCount,
}

/// An `Option<u32>` in half the room, since every row has several. It is stored plus one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MaybeCount(u32);

impl MaybeCount {
    pub(crate) fn get(self) -> Option<u32> {
        self.0.checked_sub(1)
    }
}

impl From<Option<u32>> for MaybeCount {
    fn from(count: Option<u32>) -> Self {
        Self(count.map_or(0, |count| count.saturating_add(1)))
    }
}

impl StepCounts {
    pub(crate) fn of(request: &Request, last_token: Option<RunTime>) -> Self {
        let decode_ns =
            last_token.zip(request.first_token).map_or(0, |(last, first)| last.past(first).get());
        let share_of_mean_gap =
            decode_ns as f64 * SAME_STEP_SHARE / request.gaps.len().max(1) as f64;
        let same_step_ns = SAME_STEP_NS.min(share_of_mean_gap as u64);
        let first_holds_one =
            request.event_tokens.as_ref().is_none_or(|tokens| tokens.first() == Some(&1));
        Self {
            seen_steps: request.gaps.iter().filter(|&&gap| gap > same_step_ns).count() as u32,
            first_token_came_alone: first_holds_one
                && request.gaps.first().is_some_and(|&gap| gap > same_step_ns),
            event_size: EventSize::of(request),
            drafted: request.server.drafted_tokens.into(),
            accepted: request.server.accepted_tokens.into(),
            draft_steps: request.server.draft_steps.into(),
            reported_steps: request.server.decode_steps.into(),
        }
    }

    /// Whether the server counted its steps or its drafts.
    pub(crate) fn is_counted(self) -> bool {
        self.accepted.get().or(self.draft_steps.get()).or(self.reported_steps.get()).is_some()
    }

    /// Each step gives its accepted tokens and one more. The last may be cut short by the limit,
    /// which the steps that were seen make up for.
    pub(crate) fn steps(self, later_tokens: u32) -> Option<u32> {
        let counted = self.accepted.get().map(|accepted| later_tokens.saturating_sub(accepted));
        let least =
            counted.unwrap_or(0).max(self.seen_steps).max(self.draft_steps.get().unwrap_or(0));
        Some(self.reported_steps.get().unwrap_or(least).min(later_tokens))
            .filter(|&steps| steps > 0)
    }
}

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

/// Totals over a run.
#[derive(Clone, Debug, Default)]
pub(crate) struct DraftTotals {
    pub(crate) steps: Option<f64>,
    pub(crate) drafted: Option<f64>,
    pub(crate) accepted: Option<f64>,
    /// Drafts accepted at least as far as each position.
    pub(crate) reached: Vec<f64>,
}

impl DraftTotals {
    /// A histogram counts the steps that accepted no token, one token, and so on.
    pub(crate) fn add_histogram(&mut self, histogram: &[u32]) {
        self.reached.resize(self.reached.len().max(histogram.len().saturating_sub(1)), 0.0);
        for (accepted, &steps) in histogram.iter().enumerate() {
            for count in &mut self.reached[..accepted] {
                *count += f64::from(steps);
            }
        }
    }
}

/// Sums over the successful requests that decoded anything.
struct Totals {
    requests: f64,
    tokens: f64,
    /// The tokens after each request's first event.
    decoded_tokens: f64,
    steps: f64,
}

impl DraftTotals {
    fn has_drafts(&self) -> bool {
        self.drafted.or(self.accepted).or(self.steps) > Some(0.0)
    }

    /// Each step gives its accepted tokens and one more.
    fn steps_for(&self, decoded_tokens: f64, draft_steps: f64) -> f64 {
        let by_accepted = self.accepted.map_or(0.0, |accepted| decoded_tokens - accepted);
        by_accepted.max(draft_steps).min(decoded_tokens)
    }
}

pub(crate) fn decoding_rows(scan: &Scan) -> impl Iterator<Item = &Row> {
    scan.rows.iter().filter(|row| row.is_ok() && row.later_tokens > 0)
}

/// `None` if no request has the count.
fn total(scan: &Scan, count: fn(&Row) -> Option<u32>) -> Option<f64> {
    decoding_rows(scan).filter_map(count).map(f64::from).reduce(|a, b| a + b)
}

/// The number of decode steps, with the drafts, from the best source that shows speculation.
fn count_steps(
    run: &Run,
    scan: &Scan,
    server: Option<&ServerView>,
    decoded: f64,
) -> Option<(Source, DraftTotals, f64)> {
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
    let scraped = server.and_then(|view| view.own.drafts.as_ref());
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
    shows_in_the_times(&run.manifest, scan, scraped.is_some(), decoded / steps).then_some((
        Source::Inferred,
        DraftTotals::default(),
        steps,
    ))
}

impl Speculation {
    pub(crate) fn of(run: &Run, scan: &Scan, server: Option<&ServerView>) -> Option<Self> {
        let stated = run.origin.as_ref().map(|origin| &origin.stated);
        if let Some(stated) = stated.filter(|stated| stated.draft_steps.is_some()) {
            return Self::from_stated(stated, &scan.rows);
        }
        let decoded_tokens = total(scan, |row| Some(row.decoded_tokens()))?;
        let (source, drafts, steps) = count_steps(run, scan, server, decoded_tokens)?;
        let totals = Totals {
            requests: decoding_rows(scan).count() as f64,
            tokens: total(scan, |row| row.output_tokens)?,
            decoded_tokens,
            steps,
        };
        Self::new(source, &drafts, totals, pooled_tpot_ms(&scan.rows))
    }

    /// From the totals in another tool's file. Its `rows`, if it has any, give the time of a step.
    pub(crate) fn from_stated(stated: &Stated, rows: &[Row]) -> Option<Self> {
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
pub(crate) fn pooled_tpot_ms(rows: &[Row]) -> Option<f64> {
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
    let rows = || decoding_rows(scan);
    // A client that fell behind by a step reads tokens together too.
    let is_clear = |row: &&Row| {
        row.step_counts.first_token_came_alone
            && !row.gap_stats.has_held_tokens
            && row
                .tpot_ms()
                .is_some_and(|tpot| row.gap_stats.uncertainty.millis() < tpot * tokens_per_step)
    };
    !would_tell
        && PLAUSIBLE_TOKENS_PER_STEP.contains(&tokens_per_step)
        && rows().filter(is_clear).count() * 5 >= rows().count() * MIN_CLEAR_IN_FIVE
        // In process, an event is a step of the engine.
        && (run.server.in_process || stream_interval(scan).is_none())
}
