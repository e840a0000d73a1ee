//! Exact percentiles of more values than memory holds, by reading them twice.
//!
//! The first pass counts values in narrow buckets, which shows the bucket of each percentile.
//! The second keeps the values of those few buckets alone.

use crate::Percentiles;
use crate::distribution::{Distribution, PERCENTILES, percentile, ranks, ratio};

/// Each power of two is cut into 2^10 buckets.
const BITS: u32 = 10;
const BUCKETS: usize = (64 - BITS as usize + 1) << BITS;

/// The most by which the middle of a bucket differs from a value in it, as a share.
pub(crate) const ESTIMATE_ERROR: f64 = 0.5 / (1 << BITS) as f64;

/// A value's bucket, and the number of its low bits that are lost in the bucket.
fn bucket_of(value: u64) -> (usize, u32) {
    let shift = (64 - value.leading_zeros()).saturating_sub(BITS + 1);
    (((shift as usize) << BITS) + (value >> shift) as usize, shift)
}

/// The least value of a bucket, and how many values fit in it.
fn extent(bucket: usize) -> (u64, u64) {
    let shift = (bucket >> BITS).saturating_sub(1);
    (((bucket - (shift << BITS)) as u64) << shift, 1 << shift)
}

/// The position in `counts` that holds the value of this rank, and its rank within that position.
fn locate(counts: &[u64], mut rank: u64) -> (usize, u64) {
    for (position, &count) in counts.iter().enumerate() {
        if rank < count {
            return (position, rank);
        }
        rank -= count;
    }
    (counts.len(), rank)
}

/// The first pass, over nanoseconds.
pub struct Histogram {
    counts: Vec<u64>,
    count: u64,
    /// Sums are taken around the first value, which keeps the variance from cancelling away.
    pivot: f64,
    sum: f64,
    squares: f64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: vec![0; BUCKETS], count: 0, pivot: 0.0, sum: 0.0, squares: 0.0 }
    }
}

impl Histogram {
    pub fn add(&mut self, values: &[u64]) {
        if let (0, Some(&first)) = (self.count, values.first()) {
            self.pivot = first as f64;
        }
        let (mut sum, mut squares) = (0.0, 0.0);
        for &value in values {
            self.counts[bucket_of(value).0] += 1;
            let offset = value as f64 - self.pivot;
            sum += offset;
            squares += offset * offset;
        }
        self.count += values.len() as u64;
        self.sum += sum;
        self.squares += squares;
    }

    /// Adds values that are all zero, for `at_most` alone.
    pub fn add_zeros(&mut self, count: u64) {
        self.counts[0] += count;
        self.count += count;
    }

    /// An upper bound for `share` of the values, at most 0.1% above the exact percentile.
    pub fn at_most(&self, share: f64) -> Option<u64> {
        if self.count == 0 {
            return None;
        }
        let (_, rank, _) = ranks(self.count, share);
        let (bucket, _) = self.locate(rank);
        let (least, width) = extent(bucket);
        Some(least + (width - 1))
    }

    /// The value at each of `parts + 1` evenly spaced ranks, to within a bucket.
    pub fn percentiles(&self, parts: u64) -> Vec<u64> {
        let (mut values, mut so_far) = (Vec::new(), 0);
        for (bucket, &count) in self.counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            so_far += count;
            while values.len() as u64 <= parts
                && (self.count - 1) * (values.len() as u64) / parts < so_far
            {
                let (least, width) = extent(bucket);
                values.push(least + width / 2);
            }
        }
        values
    }

    /// The share of values under `limit`, to within a bucket.
    pub fn share_below(&self, limit: u64) -> Option<f64> {
        ratio(self.counts[..bucket_of(limit).0].iter().sum::<u64>() as f64, self.count as f64)
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Without a second pass: each value is taken to be the middle of its bucket.
    pub fn estimate(&self) -> Option<Distribution> {
        self.distribution(|bucket, _| (extent(bucket).1 - 1) / 2)
    }

    /// `offset_of` gives the value of a rank within a bucket, less the bucket's least.
    fn distribution(&self, offset_of: impl Fn(usize, u64) -> u64) -> Option<Distribution> {
        let offset = ratio(self.sum, self.count as f64)?;
        let variance = self.squares / self.count as f64 - offset * offset;
        Some(Distribution::from_ranks(
            self.count,
            (self.pivot + offset) / 1e6,
            variance / 1e12,
            |rank| self.millis_at(rank, &offset_of),
        ))
    }

    fn millis_at(&self, rank: u64, offset_of: impl Fn(usize, u64) -> u64) -> f64 {
        let (bucket, within) = self.locate(rank);
        (extent(bucket).0 + offset_of(bucket, within)) as f64 / 1e6
    }

    /// The bucket that holds `rank`, and the rank within it.
    fn locate(&self, rank: u64) -> (usize, u64) {
        locate(&self.counts, rank)
    }

    /// For the usual percentiles, and for `more`.
    pub fn into_selection(self, more: &[f64]) -> Selection {
        let mut selection =
            Selection { slots: vec![0; BUCKETS], kept: Vec::new(), histogram: self };
        let Selection { histogram, slots, kept } = &mut selection;
        let shares = PERCENTILES.iter().chain(&[0.0, 1.0]).chain(more);
        for &share in shares.filter(|_| histogram.count > 0) {
            let (below, above, _) = ranks(histogram.count, share);
            for (bucket, _) in [histogram.locate(below), histogram.locate(above)] {
                if slots[bucket] == 0 {
                    kept.push(Kept::for_bucket(histogram.counts[bucket], extent(bucket).1));
                    slots[bucket] = kept.len() as u16;
                }
            }
        }
        selection
    }
}

/// The values of one bucket, less its least, in whichever form is smaller.
enum Kept {
    Values(Vec<u64>),
    Counts(Vec<u64>),
}

impl Kept {
    fn for_bucket(count: u64, width: u64) -> Self {
        if count < width { Self::Values(Vec::new()) } else { Self::Counts(vec![0; width as usize]) }
    }

    fn at(&self, rank: u64) -> u64 {
        match self {
            Self::Values(values) => values.get(rank as usize).copied().unwrap_or(0),
            Self::Counts(counts) => locate(counts, rank).0 as u64,
        }
    }
}

/// The second pass, which must be given the same values as the first.
pub struct Selection {
    histogram: Histogram,
    /// For each bucket, its position in `kept` plus one, or zero.
    slots: Vec<u16>,
    kept: Vec<Kept>,
}

impl Selection {
    pub fn add(&mut self, values: &[u64]) {
        for &value in values {
            let (bucket, shift) = bucket_of(value);
            let offset = value & ((1 << shift) - 1);
            match self.slots[bucket].checked_sub(1).map(|slot| &mut self.kept[usize::from(slot)]) {
                Some(Kept::Values(values)) => values.push(offset),
                Some(Kept::Counts(counts)) => counts[offset as usize] += 1,
                None => {}
            }
        }
    }

    /// `more` is what the selection was made for.
    pub fn finish(mut self, more: &[f64]) -> Option<Percentiles> {
        for kept in &mut self.kept {
            if let Kept::Values(values) = kept {
                values.sort_unstable();
            }
        }
        let Self { histogram, slots, kept } = &self;
        let offset_of = |bucket: usize, rank| kept[usize::from(slots[bucket]) - 1].at(rank);
        let all = histogram.distribution(offset_of)?;
        let at = |&share: &f64| {
            percentile(all.count, share, |rank| histogram.millis_at(rank, offset_of))
        };
        Some(Percentiles { all, chosen: more.iter().map(at).collect() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn two_passes_give_the_same_percentiles_as_sorting(values in prop::collection::vec(prop_oneof![0..3u64, 4090..4100u64, 0..1u64 << 45], 1..400)) {
            let mut histogram = Histogram::default();
            for part in values.chunks(7) {
                histogram.add(part);
            }
            let rough = histogram.estimate().unwrap();
            let mut selection = histogram.into_selection(&[0.123]);
            selection.add(&values);
            let Percentiles { all: got, chosen } = selection.finish(&[0.123]).unwrap();
            let mut sorted = Vec::from_iter(values.iter().map(|&value| value as f64 / 1e6));
            sorted.sort_unstable_by(f64::total_cmp);
            prop_assert_eq!(Some(chosen[0]), crate::linear_percentile(&sorted, 0.123));
            let want = Distribution::of(values.iter().map(|&value| value as f64 / 1e6)).unwrap();
            prop_assert!((rough.p99 - want.p99).abs() <= ESTIMATE_ERROR * want.p99 && (rough.p50 - want.p50).abs() <= ESTIMATE_ERROR * want.p50);
            prop_assert_eq!(Distribution { mean: want.mean, std: want.std, ..got }, want);
            prop_assert!((got.mean - want.mean).abs() <= 1e-9 * want.max && (got.std - want.std).abs() <= 1e-6 * want.max);
        }
    }
}
