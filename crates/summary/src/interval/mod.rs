//! 95% confidence intervals that allow for requests being correlated. docs/metrics.md has the methods.

mod percentile;
mod series;
mod share;

pub(crate) use percentile::Sample;
pub(crate) use series::{MIN_VALUES, Series};
pub(crate) use share::Proportion;

/// How far a difference may lie below and above its estimate, given how far each of its two terms
/// may. This is MOVER (Zou and Donner, Statistics in Medicine 27, 2008).
pub(crate) fn of_difference(new: [f64; 2], base: [f64; 2]) -> [f64; 2] {
    [new[0].hypot(base[1]), new[1].hypot(base[0])]
}
