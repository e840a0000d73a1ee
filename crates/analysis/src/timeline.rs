//! Output tokens over time, for the most in any one second and for those in a window.

use tokentime_record::{Nanos, Request, RunTime};

/// Bins are a millisecond wide, or wider if a run would need more than this many.
const MAX_BINS: u64 = 4_000_000;
const MILLI: u64 = 1_000_000;
const SECOND: u64 = 1_000_000_000;

#[derive(Default)]
pub(crate) struct TokenTimeline {
    start: RunTime,
    width: u64,
    bins: Vec<f64>,
    /// Some request had tokens but no events, so the timeline is not the whole truth.
    has_holes: bool,
}

impl TokenTimeline {
    pub(crate) fn new(start: RunTime, span: Nanos) -> Self {
        let mut width = MILLI;
        while span.get() / width > MAX_BINS {
            width *= 10;
        }
        Self { start, width, bins: vec![0.0; (span.get() / width + 1) as usize], has_holes: false }
    }

    pub(crate) fn add(&mut self, request: &Request) {
        let tokens = f64::from(request.output_tokens.unwrap_or(0));
        self.has_holes |= tokens > 0.0 && request.first_token.is_none();
        let even = tokens / request.event_count().max(1) as f64;
        // Dividing by a constant is several times quicker, and nearly every run has these bins.
        let bin_of =
            |nanos: u64| if self.width == MILLI { nanos / MILLI } else { nanos / self.width };
        let counts = request.event_tokens.as_deref().unwrap_or_default();
        request.event_times().enumerate().for_each(|(position, at)| {
            if let Some(bin) = self.bins.get_mut(bin_of(at.past(self.start).get()) as usize) {
                *bin += counts.get(position).map_or(even, |&count| f64::from(count));
            }
        });
    }

    /// The tokens after the bin of `from`, up to and with that of `to`.
    pub(crate) fn between(&self, from: RunTime, to: RunTime) -> Option<f64> {
        let after = |at: RunTime| (at.past(self.start).get() / self.width) as usize + 1;
        self.bins
            .get(after(from)..after(to))
            .filter(|_| !self.has_holes)
            .map(|bins| bins.iter().sum())
    }

    pub(crate) fn peak_per_second(&self) -> Option<f64> {
        let window = usize::try_from(SECOND / self.width)
            .ok()
            .filter(|&bins| bins > 0 && !self.has_holes)?;
        let (mut sum, mut peak) = (0.0, 0f64);
        for (position, bin) in self.bins.iter().enumerate() {
            sum += bin - position.checked_sub(window).map_or(0.0, |left| self.bins[left]);
            peak = peak.max(sum);
        }
        // Rounding removes what the running sum of fractions has drifted.
        (peak > 0.0).then(|| (peak * 1e6).round() / 1e6)
    }
}
