//! A count of bad replies, and how likely it is by chance.

use serde::Serialize;

use crate::ratio;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Tally {
    pub bad: u64,
    pub of: u64,
}

impl Tally {
    pub fn share(self) -> Option<f64> {
        ratio(self.bad as f64, self.of as f64)
    }

    /// The chance of so many bad ones or more, if each is bad with the chance `rate`.
    pub fn chance_at(self, rate: f64) -> f64 {
        let (bad, good) = (self.bad as f64, (self.of - self.bad) as f64);
        let first = ln_choose(self.of, self.bad) + bad * rate.ln() + good * (1.0 - rate).ln();
        let next_over = |k: u64| (self.of - k) as f64 / (k + 1) as f64 * rate / (1.0 - rate);
        tail(first, (self.bad..self.of).map(next_over))
    }

    /// The chance that so many of the bad ones or more fall on this side, if both sides are alike:
    /// Fisher's exact test, one-sided.
    pub fn chance_beside(self, other: Self) -> f64 {
        let bad = self.bad + other.bad;
        let first = ln_choose(self.of, self.bad) + ln_choose(other.of, other.bad)
            - ln_choose(self.of + other.of, bad);
        let next_over = |k: u64| {
            (self.of - k) as f64 / (k + 1) as f64 * (bad - k) as f64
                / (other.of + k + 1 - bad) as f64
        };
        tail(first, (self.bad..self.of.min(bad)).map(next_over))
    }
}

impl std::ops::Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bad: self.bad + other.bad, of: self.of + other.of }
    }
}

impl FromIterator<bool> for Tally {
    fn from_iter<I: IntoIterator<Item = bool>>(are_bad: I) -> Self {
        are_bad
            .into_iter()
            .fold(Self::default(), |sum, is_bad| sum + Self { bad: is_bad.into(), of: 1 })
    }
}

fn ln_choose(n: u64, k: u64) -> f64 {
    (0..k.min(n - k)).map(|i| ((n - i) as f64 / (i + 1) as f64).ln()).sum()
}

/// Sums terms, given the first one's logarithm and each later one's ratio to the one before.
fn tail(first: f64, ratios: impl Iterator<Item = f64>) -> f64 {
    let later = ratios.scan(first, |term, ratio| {
        *term += ratio.ln();
        Some(term.exp())
    });
    (first.exp() + later.sum::<f64>()).min(1.0)
}

#[test]
fn chances_match_arithmetic_and_fishers_tea_tasting() {
    let tally = |bad, of| Tally { bad, of };
    for (got, want) in [
        (tally(4, 4).chance_beside(tally(0, 4)), 1.0 / 70.0),
        (tally(3, 4).chance_beside(tally(1, 4)), 17.0 / 70.0),
        (tally(0, 9).chance_beside(tally(5, 7)), 1.0),
        (tally(3, 9).chance_beside(tally(0, 0)), 1.0),
        (tally(8, 10).chance_at(0.5), 56.0 / 1024.0),
        (tally(1, 100).chance_at(0.01), 1.0 - 0.99f64.powi(100)),
        (tally(2, 1_000_000).chance_at(0.01), 1.0),
    ] {
        assert!((got - want).abs() < 1e-6, "{got} for {want}");
    }
}
