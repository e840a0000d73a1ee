//! > The shards started 1.0 s apart, or their clocks differ by that, so for part of the run the server had less than the whole
//! > load. Give them one --start-at that leaves time for the warm-up.
//!
//! **What it means.** The shards did not run at the same time, so the latencies may be those of a lighter load.
//!
//! **What to do.** Give all shards the same `--start-at`, and synchronise the machines' clocks.
//!
//! **Rule.**
//!
//! - The shards' starts differ by over 100 ms, and by over 5% of the run's duration.

use serde_json::json;
use tokentime_analysis::thresholds::{NOTABLE, NOTICEABLE_MS};

use crate::words::duration;
use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let spread = case.figures.run.merged.as_ref()?.start_spread_ms;
    let message = format!(
        "The shards started {} apart, or their clocks differ by that, so for part of the run the server had less than the whole load. Give them one ‹start_at› that leaves time for the warm-up.",
        duration(spread)
    );
    (spread > NOTICEABLE_MS.max(NOTABLE / 2.0 * case.figures.duration_s? * 1e3))
        .then(|| Finding::warning(Code::ShardsApart, message, json!({"start_spread_ms": spread})))
}
