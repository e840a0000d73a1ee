//! Figures and findings from a run's record. Everything here is a pure function of it.
//! docs/metrics.md gives the formulas.

mod audit;
mod batch;
mod breakdown;
mod client_error;
mod compare;
mod conduct;
mod cost;
mod delivery;
mod distribution;
mod errors;
mod findings;
mod gpu;
mod groups;
mod growth;
mod held;
mod histogram;
mod history;
mod imported;
mod interval;
mod latencies;
mod metric;
mod overlap;
mod percentiles;
mod plots;
mod retry_after;
mod row;
mod scan;
mod server;
mod sessions;
mod slo;
mod speculation;
mod stalls;
mod stated;
mod steady;
mod steps;
mod stream_interval;
mod structured;
mod summary;
mod sweep;
mod timeline;
mod verdict;

pub use audit::{ClockSource, Timing};
pub use batch::{Batch, StepTime, Wave};
pub use breakdown::{Breakdown, Part, Share, Source};
pub use client_error::Figure;
pub use compare::{
    Change, Comparison, Gain, Ranked, Ranking, Replies, SloPair, Standing, Verdict, compare,
};
pub use conduct::Conduct;
pub use cost::Cost;
pub use distribution::{Distribution, linear_percentile};
pub use errors::ErrorGroup;
pub use findings::{
    ClientLimit, Code, Evidence, Finding, MissCause, Severity, Suggestion, TextKind,
};
pub use gpu::Gpu;
pub use groups::Group;
pub use history::{History, Listed, Shifted};
pub use imported::{Difference, Imported};
pub use latencies::Latencies;
pub use metric::Metric;
pub use percentiles::Percentiles;
pub use plots::{Bar, Curve, Curves, Lane, OverTime, Phase, Plots, Timeline, phases};
pub use retry_after::RetryAfter;
pub use row::Row;
pub use server::{Caveat, ServerView};
pub use sessions::{Session, SessionPart, Sessions, TimeParts, Turn};
pub use slo::{Objective, SloResult};
pub use speculation::Speculation;
pub use stalls::Stalls;
pub use steady::Steady;
pub use steps::{Limit, LimitKind, Pauses, Replica, Step, Steps, TpotParts, TtftParts, Unseen};
pub use structured::{JsonReplies, ToolUse};
pub use summary::{Concurrency, Requests, Summary, Throughput, Tokens};
pub use sweep::{
    Decision, Point, PointLength, Shortfall, Sweep, Watcher, aimed_setting, next_setting,
};
pub use verdict::Unmet;

use std::ops::Range;

use scan::Scan;
use steps::Explanation;
use tokentime_record::{ReadError, Run};

pub struct Analysis {
    pub summary: Summary,
    /// The requests after the warm-up, in the order of the schedule.
    pub rows: Vec<Row>,
    /// Each engine's steps in turn. Empty if they cannot be seen.
    pub steps: Vec<Step>,
    /// The positions of the rows that the figures are of.
    measured: Range<usize>,
    gap_percentiles: Vec<f64>,
}

impl Analysis {
    /// The rows, or none if they are only a sample of the run's.
    pub fn rows_if_complete(&self) -> &[Row] {
        let is_sample = self.summary.imported.as_ref().is_some_and(|file| !file.origin.covers_run);
        if is_sample { &[] } else { &self.rows }
    }

    /// The same, without those that only kept the load on in a sweep's point.
    pub fn measured_rows(&self) -> &[Row] {
        self.rows_if_complete().get(self.measured.clone()).unwrap_or_default()
    }

    /// Whether the row at `position` is more than one of those.
    pub fn is_measured(&self, position: usize) -> bool {
        self.measured.contains(&position)
    }
}

/// Memory grows with the run's requests and the engine's steps, but not with its tokens.
pub fn analyse(run: &Run) -> Result<Analysis, ReadError> {
    let mut scan = Scan::of(run)?;
    let (summary, steps) = match &run.origin {
        // Such a file may list a sample of its requests, but their figures are not the run's.
        Some(origin) if !origin.covers_run => {
            (with_conclusions(stated::summary(run, origin), run, &Scan::default()), Vec::new())
        }
        _ => {
            let server = ServerView::of(run, &scan);
            let is_one_engine = server.as_ref().is_some_and(ServerView::is_one_engine);
            scan.tracker.join_strays(&mut scan.rows, is_one_engine);
            breakdown::served::attach(run, &mut scan.rows, server.as_ref());
            let speculation = Speculation::of(run, &scan, server.as_ref());
            let replay = breakdown::replay(run, &scan);
            let engine = Explanation::of(
                run,
                &scan,
                server.as_ref(),
                speculation.is_some(),
                replay.is_some(),
            );
            let split = breakdown::split(run, &mut scan, server.as_ref(), replay, &engine);
            let measured = scan.measured_positions();
            slo::judge(&mut scan.rows[measured], &run.manifest.slos, scan.itl);
            let summary = Summary::from_requests(run, &scan, server, split, speculation, &engine);
            (with_conclusions(summary, run, &scan), engine.into_steps())
        }
    };
    let measured = scan.measured_positions();
    Ok(Analysis {
        summary,
        rows: scan.rows,
        steps,
        measured,
        gap_percentiles: scan.gap_percentiles,
    })
}

/// Adds the parts of a summary that are derived from its figures.
fn with_conclusions(mut summary: Summary, run: &Run, scan: &Scan) -> Summary {
    summary.imported = run.origin.as_ref().map(|origin| Imported::new(origin, &summary));
    let interval = |metric: Metric| (metric, metric.interval(&summary, scan.measured()));
    summary.intervals = Metric::MEANS.map(interval).into();
    summary.cost = Cost::of(&summary);
    summary.findings = findings::all(&summary, scan);
    verdict::add_to(&mut summary, scan);
    summary
}
