//! > No maximum found: the cap was ours. Every concurrency up to 4 met the SLOs; raise --max to look further.
//!
//! **What it means.** The server can take more than the [search](sweeps.md#searching) tried, so `best` is null.
//!
//! **What to do.** Raise `--max`.
//!
//! **Rule.**
//!
//! - A search reached its cap, and no point failed.

use serde_json::Value;

use crate::{Code, Finding};

pub fn in_search(axis: &str, passed: f64, evidence: Value) -> Finding {
    let message = format!(
        "No maximum found: the cap was ours. Every {axis} up to {passed} met the SLOs; raise ‹max› to look further."
    );
    Finding::warning(Code::SearchCapped, message, evidence)
}
