//! The one test of whether one group has more of something than another.

use tokentime_analysis::thresholds::MIN_GROUP;

/// Equal groups give a half.
const MIN_SHARE_OF_PAIRS: f64 = 0.85;

/// Whether `higher` is above `lower` in nearly all pairs of their values. `None` with too few of either.
pub(crate) fn separation(higher: Vec<f64>, mut lower: Vec<f64>) -> Option<bool> {
    lower.sort_unstable_by(f64::total_cmp);
    let below: usize = higher.iter().map(|&own| lower.partition_point(|&other| other < own)).sum();
    let pairs = (higher.len() * lower.len()) as f64;
    (higher.len().min(lower.len()) >= MIN_GROUP)
        .then_some(below as f64 >= MIN_SHARE_OF_PAIRS * pairs)
}
