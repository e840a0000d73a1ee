//! A distribution with percentiles that the user chooses.

use crate::Distribution;
use crate::distribution::{Percentiles, linear_percentile};
use crate::histogram::Histogram;

impl Percentiles {
    /// `None` if there are no values.
    pub fn of_sorted(shares: &[f64], millis: &[f64]) -> Option<Self> {
        let chosen = shares.iter().map(|&share| linear_percentile(millis, share));
        Some(Self { all: Distribution::of_sorted(millis)?, chosen: chosen.collect::<Option<_>>()? })
    }

    /// For more values than memory holds. `read` is called twice, and must give the same ones.
    pub fn of_nanos<E>(
        shares: &[f64],
        read: impl Fn(&mut dyn FnMut(&[u64])) -> Result<(), E>,
    ) -> Result<Option<Self>, E> {
        let mut histogram = Histogram::default();
        read(&mut |values| histogram.add(values))?;
        let mut selection = histogram.into_selection(shares);
        read(&mut |values| selection.add(values))?;
        Ok(selection.finish(shares))
    }
}
