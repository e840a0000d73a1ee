//! A run's figures, deployment and findings as one summary, and what is concluded from several:
//! comparisons, sweeps and histories. Everything here is a pure function of the runs' records.

mod classes;
mod compare;
mod history;
mod interval;
mod metric;
mod plots;
mod summary;
mod sweep;
mod verdict;

pub use classes::ClassFigures;
pub use compare::{
    Change, Comparison, Gain, LogprobDrift, Ranked, Ranking, Replies, SloPair, Standing, Verdict,
    compare,
};
pub use history::{History, Listed, Shifted};
pub use metric::Metric;
pub use plots::{Bar, Curve, Curves, Lane, OverTime, Phase, Plots, Timeline, Watched, phases};
pub use summary::{Analysis, Summary, analyse};
pub use sweep::{
    Decision, Point, PointLength, Shortfall, Sweep, Tried, Tuning, Watcher, is_of_candidate,
    next_setting,
};
pub use tokentime_infer::BUILD_UP_LATENCIES;
