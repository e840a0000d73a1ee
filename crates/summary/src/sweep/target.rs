//! One SLO as a sweep judges it: a statistic of the requests, and how many requests that needs.

use tokentime_analysis::mean;
use tokentime_analysis::slo::statistic_of;
use tokentime_record::{Slo, SloMetric, Statistic};

use crate::interval::{Sample, Series};

/// No verdict rests on fewer requests.
pub(super) const MIN_REQUESTS: usize = 3;
/// Enough for a mean, a median or a rate.
const USUAL_REQUESTS: f64 = 20.0;
/// An attainment of 100% can never be shown. It is given as many requests as this share needs.
const MAX_SHARE: f64 = 0.9999;

#[derive(Clone, Copy, Debug)]
pub(super) struct Target {
    pub(super) slo: Slo,
    statistic: Statistic,
}

impl Target {
    /// A limit that `attainment` of the requests must meet is a limit on that percentile. A statistic
    /// of the gaps is left out: it is not one of requests, and a few requests have gaps enough.
    pub(super) fn all(slos: &[Slo], attainment: f64) -> Vec<Self> {
        let of_requests = |slo: &&Slo| slo.metric != SloMetric::Itl || slo.statistic.is_none();
        let target = |&slo: &Slo| Self {
            slo,
            statistic: slo.statistic.unwrap_or(Statistic::Percentile(attainment * 100.0)),
        };
        slos.iter().filter(of_requests).map(target).collect()
    }

    /// The share of requests that may be over the limit. For a mean, that is roughly half.
    pub(super) fn allowance(self) -> f64 {
        match self.statistic {
            Statistic::Mean => 0.5,
            Statistic::Percentile(percent) => 1.0 - (percent / 100.0).min(MAX_SHARE),
        }
    }

    /// With fewer requests, not one of them lies beyond the percentile.
    pub(super) fn needed_requests(self) -> usize {
        (1.0 / self.allowance()).max(USUAL_REQUESTS).round() as usize
    }

    pub(super) fn value_ms(self, values: &[f64]) -> Option<f64> {
        statistic_of(values.iter().copied(), self.statistic)
    }

    /// Whether the requests are enough to judge by, or else so far within the limit that more of
    /// their kind would be too.
    pub(super) fn can_be_judged(self, values: &[f64]) -> bool {
        let mut sorted = values.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        let expected =
            || Sample::new(sorted, values.len() as f64, 0.0).bounds(1.0 - self.allowance(), 1.0)[1];
        values.is_empty()
            || values.len() >= self.needed_requests()
            || expected() <= self.slo.limit.millis()
    }

    /// Whether even the top of the statistic's 95% interval is within the limit.
    pub(super) fn is_clearly_met(self, values: &[f64]) -> bool {
        let top = || match self.statistic {
            Statistic::Mean => {
                let centre = mean(values.iter().copied())?;
                let series = Series::of(&Vec::from_iter(values.iter().map(|ms| ms / centre)))?;
                Some(centre * series.upper_width().exp())
            }
            Statistic::Percentile(_) => {
                let share = 1.0 - self.allowance();
                Some(Sample::of(values, share)?.bounds(share, 1.0)[1])
            }
        };
        values.is_empty() || top().is_some_and(|ms| ms <= self.slo.limit.millis())
    }
}
