//! What a record has of each request's decode steps and drafts.

use tokentime_record::{Request, RunTime};

use crate::gaps::same_step_gap;

/// A busy front end merges up to one event in this many with the next.
pub const EVENTS_PER_MERGE: u32 = 30;

/// What a running count of tokens shows of a reply's events.
#[derive(Clone, Copy, Debug, Default)]
pub enum EventSize {
    #[default]
    Unknown,
    Fixed(u16),
    Varies,
}

impl EventSize {
    pub fn of(request: &Request) -> Self {
        // The first two events and the last may be short under any interval.
        let Some([_, _, middle @ .., _]) = request.event_tokens.as_deref() else {
            return Self::Unknown;
        };
        let Some(&size) = middle.iter().min() else { return Self::Unknown };
        let larger = middle.iter().filter(|&&count| count > size).count() as u32;
        match u16::try_from(size) {
            Ok(size) if larger <= middle.len() as u32 / EVENTS_PER_MERGE => Self::Fixed(size),
            _ => Self::Varies,
        }
    }
}

/// What is kept of one request's steps.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepCounts {
    /// Steps that show in the token times: a lower bound.
    pub seen_steps: u32,
    /// The first token came alone, as it does from a prefill and does not from a buffer.
    pub first_token_came_alone: bool,
    pub event_size: EventSize,
    /// Its tokens, where the server gives a running count.
    pub largest_event: MaybeCount,
    pub drafted: MaybeCount,
    pub accepted: MaybeCount,
    pub draft_steps: MaybeCount,
    /// The engine's own count, which leaves nothing to work out.
    pub reported_steps: MaybeCount,
}

/// An `Option<u32>` in half the room, since every row has several. It is stored plus one.
#[derive(Clone, Copy, Debug, Default)]
pub struct MaybeCount(u32);

impl MaybeCount {
    pub fn get(self) -> Option<u32> {
        self.0.checked_sub(1)
    }
}

impl From<Option<u32>> for MaybeCount {
    fn from(count: Option<u32>) -> Self {
        Self(count.map_or(0, |count| count.saturating_add(1)))
    }
}

impl StepCounts {
    pub fn of(request: &Request, last_token: Option<RunTime>) -> Self {
        let span = last_token.zip(request.first_token).map(|(last, first)| last.past(first));
        let same_step_ns = same_step_gap(request, span.unwrap_or_default());
        let first_holds_one =
            request.event_tokens.as_ref().is_none_or(|tokens| tokens.first() == Some(&1));
        Self {
            seen_steps: request.gaps.iter().filter(|&&gap| gap > same_step_ns).count() as u32,
            first_token_came_alone: first_holds_one
                && request.gaps.first().is_some_and(|&gap| gap > same_step_ns),
            event_size: EventSize::of(request),
            largest_event: request.event_tokens.iter().flatten().copied().max().into(),
            drafted: request.server.drafted_tokens.into(),
            accepted: request.server.accepted_tokens.into(),
            draft_steps: request.server.draft_steps.into(),
            reported_steps: request.server.decode_steps.into(),
        }
    }

    /// Whether the server counted its steps or its drafts.
    pub fn is_counted(self) -> bool {
        self.accepted.get().or(self.draft_steps.get()).or(self.reported_steps.get()).is_some()
    }

    /// Each step gives its accepted tokens and one more. The last may be cut short by the limit,
    /// which the steps that were seen make up for.
    pub fn steps(self, later_tokens: u32) -> Option<u32> {
        let counted = self.accepted.get().map(|accepted| later_tokens.saturating_sub(accepted));
        let least =
            counted.unwrap_or(0).max(self.seen_steps).max(self.draft_steps.get().unwrap_or(0));
        Some(self.reported_steps.get().unwrap_or(least).min(later_tokens))
            .filter(|&steps| steps > 0)
    }
}

/// Totals over a run.
#[derive(Clone, Debug, Default)]
pub struct DraftTotals {
    pub steps: Option<f64>,
    pub drafted: Option<f64>,
    pub accepted: Option<f64>,
    /// Drafts accepted at least as far as each position.
    pub reached: Vec<f64>,
}

impl DraftTotals {
    /// A histogram counts the steps that accepted no token, one token, and so on.
    pub fn add_histogram(&mut self, histogram: &[u32]) {
        self.reached.resize(self.reached.len().max(histogram.len().saturating_sub(1)), 0.0);
        for (accepted, &steps) in histogram.iter().enumerate() {
            for count in &mut self.reached[..accepted] {
                *count += f64::from(steps);
            }
        }
    }

    pub fn has_drafts(&self) -> bool {
        self.drafted.or(self.accepted).or(self.steps) > Some(0.0)
    }

    /// Each step gives its accepted tokens and one more.
    pub fn steps_for(&self, decoded_tokens: f64, draft_steps: f64) -> f64 {
        let by_accepted = self.accepted.map_or(0.0, |accepted| decoded_tokens - accepted);
        by_accepted.max(draft_steps).min(decoded_tokens)
    }
}
