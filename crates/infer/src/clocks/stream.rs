//! One request's token events, as the ends of the steps that it took part in.

use tokentime_analysis::same_step_gap;
use tokentime_analysis::thresholds::MOST;
use tokentime_record::{Nanos, Request};

use crate::events::PLAUSIBLE_TOKENS_PER_STEP;

/// The typical step is the median of about this many gaps.
const SAMPLED_GAPS: usize = 9;

/// The end of a step, in nanoseconds on the run's clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct StepEnd {
    pub(super) at: i64,
    /// How many steps have ended since the previous one. Zero where that is unknown, as before a
    /// first token.
    pub(super) steps: u32,
    /// It gave first tokens alone, while other requests waited to decode.
    pub(super) is_prefill_only: bool,
    pub(super) is_first_token: bool,
}

#[derive(Default)]
pub(super) struct Stream {
    /// The first is that of its first token.
    pub(super) ends: Vec<StepEnd>,
    /// The time of a usual step, in nanoseconds. Zero for a reply of one event.
    pub(super) typical: i64,
    /// Its events each stand for several steps.
    pub(super) has_interval: bool,
    /// Its events have varying numbers of tokens, which is one step each only under speculation.
    pub(super) is_uneven: bool,
}

impl Stream {
    /// Fills this in for `request`, which has a first token. The buffer is used again and again.
    pub(super) fn read(&mut self, request: &Request, first: u64, span: u64) {
        let tokens = self.group_events(request, first, span);
        let later = &mut self.ends[1..];
        let per_end = tokens / later.len().max(1) as f64;
        let has_drafts = request.server.accepted_tokens.or(request.server.decode_steps).is_some();
        (self.has_interval, self.is_uneven) = (false, false);
        // With fewer tokens in the mean event, a larger one is two steps that were sent together.
        if has_drafts || per_end > *PLAUSIBLE_TOKENS_PER_STEP.start() {
            let usual = later.get(later.len() / 2).map_or(1, |end| end.steps);
            let constant = later.iter().filter(|end| end.steps == usual).count();
            // The first and the last event of an interval are often smaller.
            let is_constant = (constant + 2) as f64 >= MOST * later.len() as f64;
            self.has_interval = !has_drafts && usual > 1 && is_constant;
            self.is_uneven = !has_drafts && !self.has_interval;
            if !self.has_interval {
                later.iter_mut().for_each(|end| end.steps = 1);
            }
        }
        self.typical = self.typical_step();
    }

    /// Joins the events that came together, with their tokens as `steps`. Gives the later tokens.
    fn group_events(&mut self, request: &Request, first: u64, span: u64) -> f64 {
        let gaps = request.gaps.len().max(1) as f64;
        let apart = same_step_gap(request, Nanos::new(span));
        let counts = request.event_tokens.as_deref().unwrap_or_default();
        let later_tokens = request.streamed_tokens().unwrap_or(0).saturating_sub(1);
        let even = ((f64::from(later_tokens) / gaps).round() as u32).max(1);
        let mut at = first as i64;
        let mut total = 0.0;
        self.ends.clear();
        self.ends.push(StepEnd { at, steps: 0, is_prefill_only: false, is_first_token: true });
        for (position, &gap) in request.gaps.iter().enumerate() {
            at += gap as i64;
            let tokens = counts.get(position + 1).map_or(even, |&count| count.max(1));
            total += f64::from(tokens);
            match self.ends.as_mut_slice() {
                [_] if gap <= apart => {}
                [.., last] if gap <= apart => last.steps = last.steps.saturating_add(tokens),
                _ => self.ends.push(StepEnd {
                    at,
                    steps: tokens,
                    is_prefill_only: false,
                    is_first_token: false,
                }),
            }
        }
        total
    }

    fn typical_step(&self) -> i64 {
        let gaps = self.ends.len() - 1;
        let count = gaps.min(SAMPLED_GAPS);
        let mut sample = [0; SAMPLED_GAPS];
        for (number, time) in sample[..count].iter_mut().enumerate() {
            *time = self.step_before(1 + (2 * number + 1) * gaps / (2 * count));
        }
        sample[..count].sort_unstable();
        // Prefill only ever lengthens a step, so the lower of two middle values is the safer.
        sample[count.saturating_sub(1) / 2]
    }

    /// The mean time of the steps that ended at `position`, which is not the first.
    pub(super) fn step_before(&self, position: usize) -> i64 {
        let end = self.ends[position];
        (end.at - self.ends[position - 1].at) / i64::from(end.steps.max(1))
    }

    /// The end of its longest gap.
    pub(super) fn longest_gap_end(&self) -> i64 {
        let longest = self.ends.windows(2).max_by_key(|pair| pair[1].at - pair[0].at);
        longest.map_or(self.ends[0].at, |pair| pair[1].at)
    }
}
