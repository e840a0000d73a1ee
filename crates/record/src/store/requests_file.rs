//! Reads `requests.jsonl`, leaves out duplicate lines, and counts those that are missing.

use super::number_set::NumberSet;
use super::{Lines, ReadError};
use crate::{Damage, Request};

/// Fills in what an earlier format did not store. One is made for each pass over the requests.
pub(super) type Upgrade = Box<dyn FnMut(&Request) -> Request>;

pub(crate) struct RequestsFile {
    pub(super) lines: Lines,
    /// Unknown if the run was cut short. Gaps among its requests are then no sign of a loss.
    pub(super) written: Option<u64>,
    pub(super) upgrade: Option<fn() -> Upgrade>,
}

impl RequestsFile {
    pub(crate) fn for_each(&self, mut visit: impl FnMut(&Request)) -> Result<Damage, ReadError> {
        let mut measured = NumberSet::default();
        let mut warmup = NumberSet::default();
        let mut duplicates = 0;
        let mut upgrade = self.upgrade.map(|make| make());
        let mut damage = self.lines.requests(|request| {
            let phase = if request.warmup { &mut warmup } else { &mut measured };
            match &mut upgrade {
                _ if !phase.insert(request.index) => duplicates += 1,
                Some(upgrade) => visit(&upgrade(request)),
                None => visit(request),
            }
            Ok(())
        })?;
        damage.duplicates = duplicates;
        if let Some(written) = self.written {
            let read = measured.len() + warmup.len();
            damage.count_missing(written, read);
            damage.extra = read.saturating_sub(written);
        }
        Ok(damage)
    }
}
