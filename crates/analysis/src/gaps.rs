//! What is kept of one request's gaps, and which of its events came together.

use tokentime_record::{Nanos, Request, RunTime};

use crate::distribution::ratio;
use crate::thresholds::MIN_CASES;
use crate::withheld_tokens;

/// Events that were sent together come closer than this, and than this share of the mean gap.
const SAME_STEP_NS: u64 = 3_000_000;
const SAME_STEP_PERCENT: u64 = 15;
/// Events closer than this were made earlier and released together.
pub(crate) const BURST_GAP: Nanos = Nanos::from_micros(200);
/// A shorter reply may come in one piece by chance.
const MIN_BURST_TOKENS: u32 = 4;
/// A reply came all at once if its tokens took less than one part in this many of its time.
const BURST_PARTS: u64 = 10;
/// The median of this many evenly spaced gaps stands for the median of all, which costs far more.
const SAMPLED_GAPS: usize = 5;

/// The longest gap between events that were sent together, in a reply whose gaps add up to `span`.
pub fn same_step_gap(request: &Request, span: Nanos) -> u64 {
    let mean_gap = span.get() / request.gaps.len().max(1) as u64;
    SAME_STEP_NS.min(mean_gap / 100 * SAME_STEP_PERCENT)
}

/// The number of gaps at the start that lie inside one burst.
pub(crate) fn leading_burst(gaps: &[u64], limit: u64) -> usize {
    gaps.iter().take_while(|&&gap| gap <= limit).count()
}

/// Whether these gaps are those of tokens that came one at a time.
pub(crate) fn is_unbuffered(gaps: &[u64], limit: u64) -> bool {
    gaps.len() >= 2 && gaps.iter().filter(|&&gap| gap <= limit).count() * 10 <= gaps.len()
}

/// What is kept of one request's gaps.
#[derive(Clone, Copy, Debug, Default)]
pub struct GapStats {
    pub longest_gap: Option<Nanos>,
    /// The most that the client's own lateness can have added to a gap.
    pub uncertainty: Nanos,
    pub(crate) late_tokens: f32,
    /// The first gap and the longest of the others, without the time spent making held tokens.
    pub first_gap_ms: f32,
    pub longest_later_gap_ms: f32,
    /// About the median gap: a step of the engine with no prefill in it.
    pub typical_gap_ms: f32,
    /// What TPOT leaves out, because the first token was held back and came with later ones.
    untimed_tokens: u16,
    untimed_micros: u32,
    /// Some events came together.
    pub has_bursts: bool,
    /// An event carried many tokens that were made during the gap before it.
    pub has_withheld_tokens: bool,
    /// The whole reply came at once, so its token times are not the engine's.
    pub is_one_burst: bool,
}

impl GapStats {
    pub fn of(request: &Request, last_token: Option<RunTime>, pace: Nanos) -> Self {
        let (Some(first), Some(last)) = (request.first_token, last_token) else {
            return Self::default();
        };
        let span = last.past(first).get();
        let tokens = request.streamed_tokens().unwrap_or(0);
        let (shortest, longest_later) = extremes(request.gaps.get(1..).unwrap_or_default());
        let first_gap = request.gaps.first().copied();
        let longest_gap = first_gap.map(|gap| Nanos::new(gap.max(longest_later)));
        let burst_limit = same_step_gap(request, Nanos::new(span));
        let (untimed_tokens, untimed_micros) =
            untimed_start(request, burst_limit).unwrap_or_default();
        let engine_gaps = withheld_tokens::engine_gaps(request);
        let (first_engine_gap, longest_later) = match engine_gaps.as_deref() {
            Some([first, later @ ..]) => (*first, extremes(later).1),
            _ => (first_gap.unwrap_or(0), longest_later),
        };
        let is_dense = span <= BURST_GAP.get() * request.gaps.len() as u64;
        Self {
            longest_gap,
            uncertainty: request
                .reads
                .slack
                .iter()
                .map(|&(_, slack)| slack)
                .max()
                .unwrap_or_default(),
            late_tokens: if longest_gap > Some(pace) { late_tokens(request, pace) } else { 0.0 },
            first_gap_ms: millis(first_engine_gap),
            longest_later_gap_ms: millis(longest_later),
            typical_gap_ms: millis(typical_gap(&request.gaps)),
            untimed_tokens,
            untimed_micros,
            has_bursts: first_gap.is_some_and(|gap| gap.min(shortest) <= burst_limit),
            has_withheld_tokens: engine_gaps.is_some(),
            is_one_burst: tokens >= MIN_BURST_TOKENS
                && is_dense
                && span <= last.past(request.sent.unwrap_or(first)).get() / BURST_PARTS,
        }
    }

    /// From the time and the tokens after the first event.
    pub fn tpot_ms(&self, span: Nanos, later_tokens: u32) -> Option<f64> {
        let span = span.saturating_sub(Nanos::from_micros(self.untimed_micros.into()));
        ratio(span.millis(), later_tokens.saturating_sub(self.untimed_tokens.into()).into())
    }

    /// Whether a gap after the first was as long as a stall.
    pub fn stalls_later(&self, threshold_ms: f64) -> bool {
        f64::from(self.longest_later_gap_ms) - self.uncertainty.millis() >= threshold_ms
    }

    pub fn stalls(&self, threshold_ms: f64) -> bool {
        f64::from(self.first_gap_ms) - self.uncertainty.millis() >= threshold_ms
            || self.stalls_later(threshold_ms)
    }
}

fn millis(nanos: u64) -> f32 {
    Nanos::new(nanos).millis() as f32
}

/// The shortest gap and the longest.
fn extremes(gaps: &[u64]) -> (u64, u64) {
    gaps.iter().fold((u64::MAX, 0), |(least, most), &gap| (least.min(gap), most.max(gap)))
}

fn typical_gap(gaps: &[u64]) -> u64 {
    let mut sample: [u64; SAMPLED_GAPS] = std::array::from_fn(|number| {
        gaps.get(gaps.len() * (2 * number + 1) / (2 * SAMPLED_GAPS)).copied().unwrap_or(0)
    });
    sample.sort_unstable();
    sample[SAMPLED_GAPS / 2]
}

/// If a reply opens with a burst, the tokens after its first event that were made before the
/// client could time them, and the microseconds that they took to arrive.
fn untimed_start(request: &Request, burst_limit: u64) -> Option<(u16, u32)> {
    let gaps = &request.gaps;
    let burst = leading_burst(gaps, burst_limit);
    // A busy machine can bunch the events of a very fast engine.
    if burst + 1 < MIN_CASES || *gaps.get(burst)? <= BURST_GAP.get() {
        return None;
    }
    // If only the start was held, the gap after it is a part of a step.
    let skipped = burst + usize::from(is_unbuffered(&gaps[burst..], burst_limit));
    let tokens = match &request.event_tokens {
        Some(counts) => counts.get(1..=skipped)?.iter().map(|&count| u64::from(count)).sum(),
        None => {
            u64::from(request.streamed_tokens()?) * skipped as u64 / request.event_count() as u64
        }
    };
    let nanos = gaps[..skipped].iter().fold(0u64, |sum, &gap| sum.saturating_add(gap));
    Some((tokens.try_into().ok()?, (nanos / 1000).try_into().ok()?))
}

/// A reader starts at the first token and takes one each `pace`. Early tokens wait for the reader.
fn late_tokens(request: &Request, pace: Nanos) -> f32 {
    let even = f64::from(request.streamed_tokens().unwrap_or(0)) / request.event_count() as f64;
    let tokens_in = |event: usize| {
        request.event_tokens.as_ref().and_then(|all| all.get(event)).map_or(even, |&n| f64::from(n))
    };
    let (mut elapsed, mut shown, mut late) = (0.0, 0.0, 0.0);
    for (event, &gap) in request.gaps.iter().enumerate() {
        elapsed += gap as f64;
        shown += tokens_in(event);
        if elapsed > shown * pace.get() as f64 {
            late += tokens_in(event + 1);
        }
    }
    late as f32
}
