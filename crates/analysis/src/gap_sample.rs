//! The usual gap at each batch size.

use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_record::{Nanos, Request, RunTime};

use crate::distribution::median;
use crate::gaps::BURST_GAP;
use crate::overlap::Overlap;

/// Step times come from at most this many gaps. A larger run is sampled by request.
const MAX_SAMPLED_GAPS: usize = 100_000;

#[derive(Clone, Debug, Serialize)]
pub struct StepTime {
    pub batch_size: u64,
    /// The median of the gaps seen at this size, and how many there were.
    pub ms: f64,
    pub count: u64,
}

/// A bounded sample of the gaps. It has the requests whose index is a multiple of 2^`thinning`.
#[derive(Default)]
pub(crate) struct StepSample {
    thinning: u32,
    gaps: Vec<SampledGap>,
}

struct SampledGap {
    middle: RunTime,
    nanos: f32,
    /// The highest `thinning` at which its request stays in the sample.
    max_thinning: u32,
}

impl StepSample {
    pub(crate) fn add(&mut self, request: &Request) {
        let max_thinning = request.index.trailing_zeros();
        if max_thinning < self.thinning {
            return;
        }
        // Events that came together are one step's tokens.
        let steps =
            request.event_times().zip(&request.gaps).filter(|&(_, &gap)| gap > BURST_GAP.get());
        self.gaps.extend(steps.take(MAX_SAMPLED_GAPS).map(|(start, &gap)| SampledGap {
            middle: start + Nanos::new(gap / 2),
            nanos: gap as f32,
            max_thinning,
        }));
        while self.gaps.len() > MAX_SAMPLED_GAPS {
            self.thinning += 1;
            self.gaps.retain(|gap| gap.max_thinning >= self.thinning);
        }
    }

    /// By the number of requests that were decoding in the middle of each gap.
    pub(crate) fn medians(&self, decoding: &Overlap) -> Vec<StepTime> {
        let step = |gap: &SampledGap| {
            let batch_size = decoding.at(gap.middle).max(1) as u64;
            (batch_size, f64::from(gap.nanos).round() / 1e6)
        };
        StepTime::medians(self.gaps.iter().map(step))
    }
}

impl StepTime {
    /// From each step's batch size and milliseconds.
    pub fn medians(steps: impl Iterator<Item = (u64, f64)>) -> Vec<StepTime> {
        let mut by_size = BTreeMap::<u64, Vec<f64>>::new();
        for (size, ms) in steps {
            by_size.entry(size).or_default().push(ms);
        }
        let step = |(batch_size, times): (u64, Vec<f64>)| {
            Some(StepTime { batch_size, count: times.len() as u64, ms: median(times)? })
        };
        by_size.into_iter().filter_map(step).collect()
    }
}
