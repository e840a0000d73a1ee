//! How well a share of requests is known: Wilson's interval, at the effective sample size (Korn and
//! Graubard, Survey Methodology 24, 1998).

use tokentime_analysis::mean;

use super::Series;
use super::series::LEAST_T;

#[derive(Clone, Debug)]
pub(crate) struct Proportion {
    share: f64,
    /// Absent where requests are taken to be independent.
    outcomes: Option<Series>,
    /// What it is worth in independent requests.
    size: f64,
}

impl Proportion {
    /// `outcomes` are 1 or 0, in the order of the run. `None` if they are too few. A run with no miss
    /// cannot show that misses come in groups, but its `latencies` can.
    pub(crate) fn of(outcomes: &[f64], latencies: impl Iterator<Item = Series>) -> Option<Self> {
        let series = Series::of(outcomes)?;
        let efficiency = latencies.map(|one| one.efficiency()).fold(series.efficiency(), f64::min);
        Some(Self {
            share: mean(outcomes.iter().copied())?,
            outcomes: Some(series),
            size: (outcomes.len() as f64 * efficiency).max(1.0),
        })
    }

    /// For failures. A burst of them is no more excusable than as many single ones.
    pub(crate) fn of_count(share: f64, requests: u64) -> Self {
        Self { share, outcomes: None, size: requests as f64 }
    }

    /// How far below and above its share the truth may lie.
    pub(crate) fn widths(&self) -> [f64; 2] {
        wilson(self.share, self.size, self.outcomes.as_ref().map_or(LEAST_T, Series::t))
    }

    /// The same, for a run that is compared with `other`.
    pub(crate) fn widths_beside(&self, other: &Self) -> [f64; 2] {
        let both = self.outcomes.as_ref().zip(other.outcomes.as_ref());
        let borrowed = both.map_or(0.0, |(own, other)| own.borrowed_width(other));
        let [below, above] = self.widths();
        [below.max(borrowed.min(self.share)), above.max(borrowed.min(1.0 - self.share))]
    }
}

fn wilson(share: f64, size: f64, t: f64) -> [f64; 2] {
    let pull = t * t / size;
    let centre = (share + pull / 2.0) / (1.0 + pull);
    let half = (pull * share * (1.0 - share) + pull * pull / 4.0).sqrt() / (1.0 + pull);
    [share - (centre - half), centre + half - share]
}

#[test]
fn matches_the_published_interval_of_81_in_263() {
    // Newcombe, Statistics in Medicine 17, 1998: 0.2553 to 0.3662.
    let share = 81.0 / 263.0;
    let [below, above] = wilson(share, 263.0, 1.96);
    assert!((share - below - 0.2553).abs() < 1e-4 && (share + above - 0.3662).abs() < 1e-4);
}

#[test]
fn a_short_run_with_no_miss_may_be_a_calm_piece_of_a_long_one() {
    let of = |outcomes: &[f64]| Proportion::of(outcomes, std::iter::empty()).unwrap();
    let spells = Vec::from_iter((0..2000).map(|number| f64::from(number / 500 % 2)));
    let short = of(&[1.0; 20]);
    // Half of that run's pieces of 20 have no request that meets the SLOs.
    assert_eq!(short.widths_beside(&of(&spells))[0], 1.0);
    assert_eq!(short.widths_beside(&of(&[0.0; 2000]))[0], short.widths()[0]);
}
