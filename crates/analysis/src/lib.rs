//! Figures and findings from a run's record. Everything here is a pure function of it.
//! docs/metrics.md gives the formulas.

mod audit;
mod batch;
mod breakdown;
mod compare;
mod conduct;
mod distribution;
mod errors;
mod findings;
mod gpu;
mod interval;
mod pooled;
mod row;
mod scan;
mod server;
mod slo;
mod speculation;
mod stalls;
mod steady;
mod summary;
mod timeline;

pub use audit::{ClockSource, Timing};
pub use batch::{Batch, StepTime, Wave};
pub use breakdown::{Breakdown, Part, Share, Source};
pub use compare::{Change, Comparison, Gain, Replies, Verdict, compare};
pub use conduct::Conduct;
pub use distribution::Distribution;
pub use errors::ErrorGroup;
pub use findings::{Code, Finding, Severity, without_flags};
pub use gpu::Gpu;
pub use interval::Metric;
pub use row::Row;
pub use server::ServerView;
pub use slo::{Objective, SloResult};
pub use speculation::Speculation;
pub use stalls::Stalls;
pub use steady::Steady;
pub use summary::{Concurrency, Latencies, Requests, Summary, Throughput, Tokens};

use tokentime_record::{ReadError, Run};

pub struct Analysis {
    pub summary: Summary,
    /// The measured requests, in the order of the schedule.
    pub rows: Vec<Row>,
}

/// Memory grows with its requests, but not with its tokens.
pub fn analyse(run: &Run) -> Result<Analysis, ReadError> {
    let mut scan = scan::Scan::of(run)?;
    let server = ServerView::of(run, &scan.rows);
    let split = breakdown::split(run, &mut scan, server.as_ref());
    slo::judge(&mut scan.rows, &run.manifest.slos);
    let mut summary = Summary::new(run, &scan, server, split);
    summary.findings = findings::all(&summary, &scan);
    Ok(Analysis { summary, rows: scan.rows })
}
