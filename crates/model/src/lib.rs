//! Fits the simulated engine to measured runs, and plays loads on it on a virtual clock.
//! docs/predicting.md describes the model and how well it does.

mod decode_curve;
mod engine;
mod fit;
mod fitted_costs;
mod grounds;
mod least_squares;
mod limits;
mod measured_range;
mod model;
mod play;
mod probes;
mod ranges;
mod replay;
mod source;

pub use fit::{FitError, fit};
pub use grounds::differing_limit;
pub use measured_range::outside;
pub use model::{Basis, Check, Costs, Drafts, Errors, Known, Model, Order, Scheduler, Seen};
pub use play::{Client, Next, Peak, play};
pub use probes::{Caps, Probe, Prober};
pub use ranges::{Chance, ranges, uncertainty};
pub use source::Source;

fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) =
        values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted = Vec::from_iter(values);
    sorted.sort_unstable_by(f64::total_cmp);
    tokentime_analysis::linear_percentile(&sorted, 0.5)
}
