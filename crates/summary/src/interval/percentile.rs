//! How well a percentile is known.
//!
//! The interval is of ranks (Woodruff, Journal of the American Statistical Association 47, 1952), at
//! the sample's effective size. Past the largest value, the tail is taken to be exponential (Breiman,
//! Stone and Kooperberg, Journal of Statistical Computation and Simulation 37, 1990).

use tokentime_analysis::{linear_percentile, mean};

use super::Series;
use super::series::MAX_OVERSTATEMENT;

/// The tail starts at this share. Values past a higher one are too few to show their correlation.
const TAIL_START: f64 = 0.8;
const THINNED_PARTS: u32 = 1000;

#[derive(Clone, Debug)]
pub(crate) struct Sample {
    /// The values, or evenly spaced percentiles of them. Never empty.
    sorted: Vec<f64>,
    /// How many independent values they are worth.
    pub(crate) effective_size: f64,
    t: f64,
}

impl Sample {
    /// `values` are in the order of the run. `None` if they are too few.
    pub(crate) fn of(values: &[f64], share: f64) -> Option<Self> {
        let mut sorted = values.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        let edge = linear_percentile(&sorted, share.min(TAIL_START))?;
        let above =
            Series::of(&Vec::from_iter(values.iter().map(|&value| f64::from(value > edge))))?;
        let efficiency = above.efficiency().min(Series::of(values)?.efficiency());
        Some(Self::new(sorted, efficiency * values.len() as f64, above.t()))
    }

    pub(crate) fn new(sorted: Vec<f64>, effective_size: f64, t: f64) -> Self {
        Self { sorted, effective_size: effective_size.max(1.0), t }
    }

    /// Other values, which are worth as many independent ones.
    pub(crate) fn with_values(self, mut values: Vec<f64>) -> Self {
        values.sort_unstable_by(f64::total_cmp);
        Self { sorted: values, ..self }
    }

    pub(crate) fn thin(&mut self) {
        if self.sorted.len() > THINNED_PARTS as usize {
            let shares = (0..=THINNED_PARTS).map(|part| f64::from(part) / f64::from(THINNED_PARTS));
            self.sorted = shares.map(|share| self.at(share)).collect();
        }
    }

    fn at(&self, share: f64) -> f64 {
        linear_percentile(&self.sorted, share.clamp(0.0, 1.0)).unwrap_or_default()
    }

    /// The interval of the percentile at `share`, were the sample only `part` of its size.
    pub(crate) fn bounds(&self, share: f64, part: f64) -> [f64; 2] {
        let size = (self.effective_size * part).max(1.0);
        // The square root of the count above the percentile has about this spread, even for a small count.
        let reach = self.t / 2.0 * share.sqrt();
        let expected = size * (1.0 - share);
        let most_above = (expected.sqrt() + reach).powi(2);
        let fewest_above = (expected.sqrt() - reach).max(0.0).powi(2);
        let high = if fewest_above >= 1.0 {
            self.at(1.0 - fewest_above / size)
        } else {
            self.at(1.0) + self.tail_scale() * ((1.0 + reach).powi(2) / expected).ln()
        };
        // A part of the run may have met none of its waits.
        let least = self.at(share) / MAX_OVERSTATEMENT * part;
        [self.at(1.0 - most_above / size).max(least), high]
    }

    /// The mean by which a value in the tail exceeds the tail's start.
    fn tail_scale(&self) -> f64 {
        let start = ((self.sorted.len() - 1) as f64 * TAIL_START) as usize;
        mean(self.sorted[start + 1..].iter().map(|value| value - self.sorted[start])).unwrap_or(0.0)
    }
}

#[test]
fn a_median_has_the_ranks_that_the_binomial_gives() {
    // Of 10,000 values, 5,000 ± 1.96 × 50 lie above the median.
    let sample = Sample::new((0..=10_000).map(f64::from).collect(), 10_000.0, 1.96);
    let [low, high] = sample.bounds(0.5, 1.0);
    assert!((low - 4902.0).abs() < 1.0 && (high - 5098.0).abs() < 1.0, "{low} to {high}");
}
