//! The statistics given for each latency.

use serde::Serialize;
use tokentime_record::Statistics;

pub(crate) const PERCENTILES: [f64; 4] = [0.5, 0.9, 0.95, 0.99];

/// In milliseconds. `std` is that of the population, and percentiles interpolate linearly.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Distribution {
    pub count: u64,
    pub mean: f64,
    pub std: f64,
    pub min: f64,
    pub p50: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
}

/// A distribution with percentiles that the user chooses.
pub struct Percentiles {
    pub all: Distribution,
    /// In milliseconds, one for each share that was asked for.
    pub chosen: Vec<f64>,
}

impl Distribution {
    /// `None` if there are no values.
    pub fn of(millis: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = millis.into_iter().collect();
        values.sort_unstable_by(f64::total_cmp);
        Self::of_sorted(&values)
    }

    pub fn of_sorted(values: &[f64]) -> Option<Self> {
        let average = mean(values.iter().copied())?;
        let variance = mean(values.iter().map(|value| (value - average).powi(2)))?;
        Some(Self::from_ranks(values.len() as u64, average, variance, |rank| values[rank as usize]))
    }

    /// `value_at` gives the value that would stand at a position of the sorted list.
    pub fn from_ranks(count: u64, mean: f64, variance: f64, value_at: impl Fn(u64) -> f64) -> Self {
        let [p50, p90, p95, p99] = PERCENTILES.map(|share| percentile(count, share, &value_at));
        let (min, max) = (value_at(0), value_at(count - 1));
        Self { count, mean, std: variance.max(0.0).sqrt(), min, p50, p90, p95, p99, max }
    }
}

impl From<Distribution> for Statistics {
    fn from(all: Distribution) -> Self {
        let [mean, std, min, p50, p90, p95, p99, max] =
            [all.mean, all.std, all.min, all.p50, all.p90, all.p95, all.p99, all.max].map(Some);
        Self { count: Some(all.count), mean, std, min, p50, p90, p95, p99, max }
    }
}

/// The value at `share` of the way through `sorted`, interpolated; `None` if it is empty.
pub fn linear_percentile(sorted: &[f64], share: f64) -> Option<f64> {
    if sorted.is_empty() {
        return None;
    }
    Some(percentile(sorted.len() as u64, share, |rank| sorted[rank as usize]))
}

/// The two positions that a percentile lies between, and how far it is toward the second.
pub(crate) fn ranks(count: u64, share: f64) -> (u64, u64, f64) {
    let position = (count - 1) as f64 * share;
    (position.floor() as u64, position.ceil() as u64, position.fract())
}

pub(crate) fn percentile(count: u64, share: f64, value_at: impl Fn(u64) -> f64) -> f64 {
    let (below, above, weight) = ranks(count, share);
    value_at(below) + (value_at(above) - value_at(below)) * weight
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) =
        values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    ratio(sum, count)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    let middle = values.len().checked_sub(1)? / 2;
    let is_even = values.len().is_multiple_of(2);
    let (_, &mut low, above) = values.select_nth_unstable_by(middle, f64::total_cmp);
    Some(if is_even {
        low.midpoint(above.iter().copied().fold(f64::INFINITY, f64::min))
    } else {
        low
    })
}

/// The share of the `cases` that are true. `None` if there are none.
pub fn share(cases: impl IntoIterator<Item = bool>) -> Option<f64> {
    mean(cases.into_iter().map(f64::from))
}

/// Pearson's. `None` if either value never varies.
pub fn correlation(pairs: impl Iterator<Item = (f64, f64)> + Clone) -> Option<f64> {
    let mean_x = mean(pairs.clone().map(|(x, _)| x))?;
    let mean_y = mean(pairs.clone().map(|(_, y)| y))?;
    let centred = pairs.map(|(x, y)| (x - mean_x, y - mean_y));
    let [xy, xx, yy] =
        centred.fold([0.0; 3], |[xy, xx, yy], (x, y)| [xy + x * y, xx + x * x, yy + y * y]);
    ratio(xy, (xx * yy).sqrt())
}

/// `None` rather than infinity or NaN.
pub fn ratio(amount: f64, per: f64) -> Option<f64> {
    (per > 0.0).then(|| amount / per)
}

#[test]
fn matches_numpy_on_five_values() {
    let got = Distribution::of([900.0, 100.0, 500.0, 300.0, 700.0]).unwrap();
    let want = [500.0, 80_000f64.sqrt(), 100.0, 500.0, 820.0, 860.0, 892.0, 900.0];
    for (got, want) in
        [got.mean, got.std, got.min, got.p50, got.p90, got.p95, got.p99, got.max].iter().zip(want)
    {
        assert!((got - want).abs() < 1e-9, "{got} is not {want}");
    }
    assert_eq!(Distribution::of([]), None);
}
