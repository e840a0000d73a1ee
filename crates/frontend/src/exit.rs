//! How the command ends.

use tokentime_runner::{Outcome, Result};
use tokentime_summary::Summary;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Done = 0,
    /// No request succeeded, a run must not be quoted, or a gate failed.
    Failed = 1,
    /// Wrong usage, or a file that cannot be read or written.
    Unusable = 2,
    Interrupted = 130,
}

impl Exit {
    pub fn of_runs<'a>(mut runs: impl Iterator<Item = &'a Summary> + Clone) -> Self {
        let all_failed = runs.clone().all(|run| run.has_only_failed());
        if all_failed || !runs.all(Summary::is_valid) { Self::Failed } else { Self::Done }
    }

    /// From how the measuring ended, and from what its report came to.
    pub fn after(outcome: Outcome, reported: Result<Self>) -> Result<Self> {
        match outcome {
            Outcome::Done => reported,
            Outcome::Interrupted => reported.map(|_| Self::Interrupted),
            Outcome::GaveUp(_) => reported.map(|_| Self::Failed),
            Outcome::Broken(error) => Err(error),
        }
    }
}
