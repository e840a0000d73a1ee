//! How well the mean of a correlated series is known.
//!
//! The variance is the equal-weighted cosine estimator, with Student's t (Lazarus, Lewis, Stock and
//! Watson, Journal of Business and Economic Statistics 36, 2018). It is prewhitened (Andrews and
//! Monahan, Econometrica 60, 1992), so a series that drifts gets a wide interval and not a wrong one.

use std::f64::consts::PI;

use tokentime_analysis::{mean, ratio};

/// One more than the fewest cosines.
pub(crate) const MIN_VALUES: usize = 5;
/// A longer series is averaged in blocks, which bounds the work.
const MAX_POINTS: usize = 256;
/// Student's t at 97.5%, for each number of cosines. More would mistake slow waves for none.
const STUDENT: [(usize, f64); 5] = [(4, 2.776), (5, 2.571), (6, 2.447), (7, 2.365), (8, 2.306)];
pub(super) const LEAST_T: f64 = STUDENT[STUDENT.len() - 1].1;
/// Correlation is judged between this many blocks. Between single values, their noise would hide a slow drift.
const BLOCKS: usize = 16;
/// A short series shows too little correlation (Kendall, Biometrika 41, 1954) and too little skew.
/// Both are corrected twice over, since a queue's memory and tail are longer than those formulas assume.
const CAUTION: f64 = 2.0;
/// A queue's waits have an exponential tail (Kingman, Mathematical Proceedings of the Cambridge
/// Philosophical Society 60, 1964), and their mean varies no more than one of them. So however
/// correlated a run is, under 1% of runs have a mean this many times the true one, and 2.5% one
/// that is this many times less.
pub(super) const MAX_OVERSTATEMENT: f64 = 5.0;
const MAX_UNDERSTATEMENT: f64 = 40.0;
/// Beyond this, Willink's transformation no longer widens the interval.
const MAX_SKEW_TERM: f64 = 0.15;
/// Each end of a paired interval is found in steps of this share of the plain half-width.
const SCAN_STEP: f64 = 1.0 / 16.0;
const MAX_SCAN_STEPS: u32 = 256;
const BISECTIONS: u32 = 12;

/// Each request's share in the relative error of a figure, in the order of the run.
#[derive(Clone, Debug)]
pub(crate) struct Series {
    /// The means of blocks, around their own mean.
    points: Vec<f64>,
    count: usize,
    /// Of single values.
    variance: f64,
}

impl Series {
    pub(crate) fn of(values: &[f64]) -> Option<Self> {
        let count = values.len();
        let centre = mean(values.iter().copied()).filter(|_| count >= MIN_VALUES)?;
        let variance = mean(values.iter().map(|value| (value - centre).powi(2)))?;
        Some(Self { points: block_means(values, MAX_POINTS, centre), count, variance })
    }

    /// The number of cosines, and Student's t for it.
    fn student(&self) -> (usize, f64) {
        let wanted = (0.4 * (self.points.len() as f64).powf(2.0 / 3.0)).round() as usize;
        STUDENT.into_iter().rfind(|&(cosines, _)| cosines <= wanted).unwrap_or(STUDENT[0])
    }

    pub(crate) fn t(&self) -> f64 {
        self.student().1
    }

    fn moment(&self, power: i32) -> f64 {
        mean(self.points.iter().map(|point| point.powi(power))).unwrap_or(0.0)
    }

    pub(crate) fn variance_of_mean(&self) -> f64 {
        let blocks = block_means(&self.points, BLOCKS, 0.0);
        let (length, correlation) = (blocks.len() as f64, neighbour_correlation(&blocks));
        let power = |number: usize| {
            let frequency = PI * number as f64 / length;
            let waves = (0..).map(|position| (frequency * (f64::from(position) + 0.5)).cos());
            let sum: f64 = blocks.iter().zip(waves).map(|(point, wave)| point * wave).sum();
            let gain = (1.0 - 2.0 * correlation * frequency.cos() + correlation.powi(2))
                / (1.0 - correlation).powi(2);
            2.0 / length * sum * sum * gain
        };
        mean((1..=self.student().0).map(power)).unwrap_or(0.0) / length
    }

    /// The share of its length that it is worth in independent values.
    pub(crate) fn efficiency(&self) -> f64 {
        let independent = self.variance / self.count as f64;
        ratio(independent, self.variance_of_mean()).map_or(1.0, |share| share.min(1.0))
    }

    /// Half the width of the interval of the figure's logarithm.
    fn half_width(&self) -> f64 {
        self.t() * self.variance_of_mean().sqrt()
    }

    /// How far below the figure's logarithm the truth may lie.
    pub(crate) fn lower_width(&self) -> f64 {
        self.half_width().min(MAX_OVERSTATEMENT.ln())
    }

    /// A short run that met no queue looks calm, so it is taken to vary at least as much as an equally
    /// short piece of a longer one. This is that piece's half-width, or zero if `other` is no longer.
    pub(super) fn borrowed_width(&self, other: &Self) -> f64 {
        let pieces = other.count as f64 / self.count as f64;
        let of_piece = (other.variance_of_mean() * pieces).min(other.variance);
        if pieces > 1.0 { other.t() * of_piece.sqrt() } else { 0.0 }
    }

    /// How far below and above, for a run that is compared with `other`.
    pub(crate) fn widths_beside(&self, other: &Self) -> [f64; 2] {
        let width = self.half_width().max(self.borrowed_width(other));
        [MAX_OVERSTATEMENT, MAX_UNDERSTATEMENT].map(|most| width.min(most.ln()))
    }

    /// How far above the figure's logarithm the truth may lie. A run that missed the rare long waits
    /// has both a low mean and a low variance (Willink, Metrologia 42, 2005).
    pub(crate) fn upper_width(&self) -> f64 {
        let (variance, of_mean) = (self.moment(2), self.variance_of_mean());
        let skew = ratio(self.moment(3), variance.powf(1.5)).unwrap_or(0.0);
        let effective =
            ratio(variance, of_mean).unwrap_or(1.0).clamp(1.0, self.points.len() as f64);
        let term = (CAUTION * skew / 6.0 / effective.sqrt()).clamp(1e-6, MAX_SKEW_TERM);
        let errors = (1.0 - (1.0 - 6.0 * term * (self.t() + term)).cbrt()) / (2.0 * term);
        self.half_width().max((errors * of_mean.sqrt()).ln_1p()).min(MAX_UNDERSTATEMENT.ln())
    }

    /// How far below and above the logarithm of `self / base` the truth may lie, when the two are
    /// of the same requests. Each end is the first ratio that the differences rule out (Fieller,
    /// Journal of the Royal Statistical Society B 16, 1954). So if every request is slower, that
    /// shows, however little is known of by how much.
    pub(crate) fn paired_widths(&self, base: &Self) -> [f64; 2] {
        let half_width_at = |offset: f64| {
            let weight = 2.0 / (1.0 + offset.exp());
            let difference = |(new, base): (&f64, &f64)| weight * new - (2.0 - weight) * base;
            let points = self.points.iter().zip(&base.points).map(difference).collect();
            Self { points, ..*self }.half_width()
        };
        let step = half_width_at(0.0) * SCAN_STEP;
        [-1.0, 1.0].map(|direction| {
            let is_ruled_out = |width: f64| width >= half_width_at(direction * width);
            let first = (1..MAX_SCAN_STEPS).find(|&steps| is_ruled_out(step * f64::from(steps)));
            let mut far = step * f64::from(first.unwrap_or(MAX_SCAN_STEPS));
            let mut near = far - step;
            for _ in 0..BISECTIONS {
                let middle = near.midpoint(far);
                if is_ruled_out(middle) { far = middle } else { near = middle }
            }
            far
        })
    }
}

/// The means of at most `most` equal parts of `values`, less `centre`.
fn block_means(values: &[f64], most: usize, centre: f64) -> Vec<f64> {
    let (count, blocks) = (values.len(), values.len().min(most));
    let block = |number: usize| &values[count * number / blocks..count * (number + 1) / blocks];
    (0..blocks).filter_map(|number| Some(mean(block(number).iter().copied())? - centre)).collect()
}

/// It is taken to die out within the length of the series.
fn neighbour_correlation(blocks: &[f64]) -> f64 {
    let length = blocks.len() as f64;
    let products = blocks.windows(2).map(|pair| pair[0] * pair[1]).sum();
    let seen = ratio(products, blocks.iter().map(|block| block * block).sum()).unwrap_or(0.0);
    (seen + CAUTION * (1.0 + 3.0 * seen) / length).clamp(0.0, 1.0 - 1.0 / length)
}

#[test]
fn independent_values_get_about_the_textbook_variance() {
    use rand::{RngExt, SeedableRng};
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let mut variance = || {
        let uniform: Vec<f64> = (0..1000).map(|_| rng.random()).collect();
        Series::of(&uniform).unwrap().variance_of_mean()
    };
    let mut all = Vec::from_iter((0..501).map(|_| variance()));
    all.sort_by(f64::total_cmp);
    // The median of a chi-squared of 8 is 0.92 of its mean, and the caution adds a little.
    assert!((0.9..1.2).contains(&(all[250] * 12_000.0)), "{}", all[250]);
}
