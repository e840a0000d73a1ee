//! A latency as a server's histogram gives it: counts between bounds, and an exact sum.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::SloMetric;

pub type Histograms = BTreeMap<SloMetric, Buckets>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Buckets {
    pub sum_s: f64,
    /// Those that are not empty, in order: seconds above the first bound and up to the second, and
    /// their count. The last bucket of a histogram has no upper bound.
    pub counts: Vec<(f64, Option<f64>, f64)>,
}

impl Buckets {
    pub fn count(&self) -> f64 {
        self.counts.iter().map(|bucket| bucket.2).sum()
    }

    /// Adds `other` so many times; −1 takes it away.
    pub fn add(&mut self, other: &Self, times: f64) {
        self.sum_s += times * other.sum_s;
        for &(above, up_to, count) in &other.counts {
            match self.counts.iter_mut().find(|own| (own.0, own.1) == (above, up_to)) {
                Some(own) => own.2 += times * count,
                None => self.counts.push((above, up_to, times * count)),
            }
        }
        self.counts.retain(|bucket| bucket.2 != 0.0);
        self.counts.sort_by(|a, b| a.0.total_cmp(&b.0));
    }

    /// The least and the most seconds that the percentile with this `share` can be. Servers of two
    /// versions may have different buckets, so each end is found by itself.
    pub fn bounds(&self, share: f64) -> Option<(f64, Option<f64>)> {
        let rank = share * self.count();
        let reached = |end: fn(&(f64, Option<f64>, f64)) -> f64| {
            let mut sorted =
                Vec::from_iter(self.counts.iter().map(|bucket| (end(bucket), bucket.2)));
            sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
            let mut so_far = 0.0;
            let found = sorted.into_iter().find(|&(_, count)| {
                so_far += count;
                so_far >= rank
            });
            found.map(|(seconds, _)| seconds)
        };
        let most = reached(|bucket| bucket.1.unwrap_or(f64::INFINITY))?;
        Some((reached(|bucket| bucket.0)?, most.is_finite().then_some(most)))
    }
}

#[test]
fn a_percentile_lies_in_the_bucket_that_holds_its_rank() {
    let mut all = Buckets {
        sum_s: 30.0,
        counts: vec![(0.0, Some(0.1), 50.0), (0.1, Some(0.5), 48.0), (2.0, None, 2.0)],
    };
    let ends = [0.5, 0.9, 0.99].map(|share| all.bounds(share).unwrap());
    assert_eq!(ends, [(0.0, Some(0.1)), (0.1, Some(0.5)), (2.0, None)]);
    all.add(&all.clone(), -1.0);
    assert_eq!((all.bounds(0.5), all), (None, Buckets::default()));
}
