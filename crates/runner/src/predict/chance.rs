//! How much a predicted run would differ with another seed.

use tokentime_model::Chance;
use tokentime_summary::Summary;

use super::question::{Question, TOKENS_PER_STEP, side_by_side};
use crate::Result;
use crate::setup::sources::Sources;

/// A new run lies between the least and the most of so many others 90 and 95 times in 100.
const DRAWS: [u64; 2] = [19, 39];
/// Those are played for about this many tokens in all.
const DRAWN_TOKENS: f64 = 12e6;
/// A run with fewer requests cannot show its own spread, so it is played again whatever that takes.
const FEW_REQUESTS: u64 = 200;

impl Question {
    pub(super) fn chance(&self, answer: &Summary) -> Result<Chance> {
        if self.window.is_some() {
            return Ok(Chance::WithinTheRun);
        } else if self.spec.load.seed.is_some() || self.spec.load.replays_times() {
            return Ok(Chance::None);
        }
        let requests = answer.requests.ok + answer.requests.failed;
        let tokens = requests as f64 * answer.tokens.output_per_request.unwrap_or(1.0);
        let in_flight = answer.concurrency.mean.unwrap_or(1.0).max(1.0);
        let affordable = (DRAWN_TOKENS / (tokens * (1.0 + TOKENS_PER_STEP / in_flight))) as u64;
        if requests >= FEW_REQUESTS && affordable < DRAWS[0] {
            return Ok(Chance::WithinTheRun);
        }
        let draws = affordable.clamp(DRAWS[0], DRAWS[1]);
        let wider = self.with_entries(requests * (draws + 1));
        let half = |first: u64| -> Result<Vec<Summary>> {
            (first..=draws).step_by(2).map(|draw| wider.drawn_anew(draw, requests)).collect()
        };
        let (odd, even) = side_by_side(|| half(1), || half(2))?;
        Ok(Chance::AmongRuns(odd.into_iter().chain(even).collect()))
    }

    /// Another seed would also choose other entries of a dataset. A pipe cannot be read again.
    fn with_entries(&self, count: u64) -> Self {
        let mut reading = self.spec.clone();
        reading.load.requests = reading.load.requests.map(|_| count);
        let more =
            self.sources.dataset.as_ref().and_then(|_| Sources::load(&reading, self.seed).ok());
        Self { sources: more.unwrap_or_else(|| self.sources.clone()), ..self.clone() }
    }

    fn drawn_anew(&self, draw: u64, requests: u64) -> Result<Summary> {
        let mut other = Self { seed: self.seed.wrapping_add(draw), ..self.clone() };
        if other.sources.dataset.is_some() {
            other.spec.load.skip = Some(self.spec.load.skip.unwrap_or(0) + draw * requests);
        }
        Ok(other.play(1.0, true)?.0.analysis.summary)
    }
}
