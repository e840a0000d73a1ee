//! Figures from a run's record. Everything here is a pure function of it.
//! docs/metrics.md gives the formulas.

mod audit;
mod distribution;
mod errors;
mod findings;
mod peak;
mod pooled;
mod row;
mod scan;
mod summary;

pub use audit::{ClockSource, Timing};
pub use distribution::Distribution;
pub use errors::ErrorGroup;
pub use findings::{Code, Finding, Severity};
pub use row::Row;
pub use summary::*;

use tokentime_record::{ReadError, Run};

pub struct Analysis {
    pub summary: Summary,
    /// The measured requests, in the order of the schedule.
    pub rows: Vec<Row>,
}

/// Reads the run twice. Memory grows with its requests, but not with its tokens.
pub fn analyse(run: &Run) -> Result<Analysis, ReadError> {
    let scan = scan::Scan::of(run)?;
    let mut summary = Summary::new(run, &scan);
    summary.findings = findings::all(&summary);
    Ok(Analysis { summary, rows: scan.rows })
}
