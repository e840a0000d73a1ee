//! A run's figures: what its record says, with no inference. docs/metrics.md gives the formulas.

mod answers;
mod audit;
mod batch;
mod client_error;
mod cost;
mod delivery;
mod distribution;
mod drafts;
mod errors;
mod figures;
mod gap_sample;
mod gaps;
mod gpu;
mod groups;
mod histogram;
mod imported;
mod known_facts;
mod latencies;
mod outcome;
mod overlap;
mod percentiles;
mod retry_after;
mod row;
mod scan;
mod served;
mod served_by;
mod server;
pub mod slo;
mod stalls;
mod stated;
mod steady;
mod structured;
pub mod thresholds;
mod timeline;
mod totals;
mod watched;
mod withheld_tokens;

pub use answers::{
    Answers, AtLoad, Drift, Example, Flaw, Logprobs, Recheck, Start, Starts, Tally, Text,
};
pub use audit::{ClockSource, Timing};
pub use batch::{Batch, Wave};
pub use client_error::Figure;
pub use cost::Cost;
pub use distribution::{
    Distribution, Percentiles, correlation, linear_percentile, mean, median, ratio, share,
};
pub use drafts::{DraftTotals, EVENTS_PER_MERGE, EventSize};
pub use errors::ErrorGroup;
pub use figures::Figures;
pub use gap_sample::StepTime;
pub use gaps::same_step_gap;
pub use gpu::Gpu;
pub use groups::Group;
pub use histogram::Histogram;
pub use imported::{Cause, Difference, Imported, OffSchedule};
pub use latencies::{Latencies, Part, Source};
pub use outcome::RunOutcome;
pub use overlap::Overlap;
pub use retry_after::RetryAfter;
pub use row::Row;
pub use scan::{ITL_SHARE, Scan};
pub use served_by::ServedBy;
pub use server::{Caveat, OwnCounters, ServerView, engine_gauges};
pub use slo::{Objective, SloResult, Unmet};
pub use stalls::Stalls;
pub use steady::Steady;
pub use structured::{JsonReplies, ToolUse};
pub use totals::{Concurrency, Requests, Throughput, Tokens};
pub use watched::Bucketed;

use tokentime_record::{ReadError, Request, Run};

/// Builds a run's rows and figures. A row keeps no token events, so `on_request` is shown each
/// request that counts while it has them. Memory grows with the requests, and not with the tokens.
pub fn read(
    run: &Run,
    on_request: impl FnMut(&Request, &Row),
) -> Result<(Scan, Figures), ReadError> {
    let mut scan = Scan::of(run, on_request)?;
    let mut figures = match &run.origin {
        // Such a file may list a sample of its requests, but their figures are not the run's.
        Some(origin) if !origin.covers_run => stated::of_file(run, origin),
        _ if run.manifest.is_watched() => watched::figures(run, ServerView::of_pools(run, &scan)),
        _ => {
            let servers = ServerView::of_pools(run, &scan);
            served::attach(run, &mut scan.rows, servers[0].as_ref());
            let measured = scan.measured_positions();
            slo::judge(&mut scan.rows[measured], &run.manifest, scan.itl);
            scan.set_questions_apart();
            Figures::from_requests(run, &scan, servers)
        }
    };
    figures.imported = run.origin.as_ref().map(|origin| Imported::new(origin, &figures.totals()));
    Ok((scan, figures))
}
