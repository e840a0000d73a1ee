//! The first runs of format 1 did not count their requests, or number the lines of their log.

use std::collections::{HashMap, HashSet};

use crate::{Ending, Entry, Load, Partition, ReadError, Run, RunTime, Shard};

/// The fewest lines that the run wrote. A finished run stored every index up to its highest, in
/// each shard, and all the requests that it planned. `None` if it did not finish.
pub(super) fn requests_written(run: &Run) -> Result<Option<u64>, ReadError> {
    let manifest = &run.manifest;
    let finished_at = run.log.iter().find_map(|entry| match entry {
        Entry::End { at, ending: Ending::Done, .. } => Some(*at),
        _ => None,
    });
    let Some(end) = finished_at else { return Ok(None) };
    let partition = match &manifest.merged {
        Some(merged) if merged.shortfall().is_some() => return Ok(None),
        Some(merged) => {
            let first = Shard { count: merged.count, ..Shard::default() };
            Partition::new(Some(&first), manifest.workload.load)
        }
        None => manifest.partition(),
    };
    let planned = match manifest.workload.bound.requests {
        Some(count) if stopped_at_its_count(run, end) => manifest.partition().of(count),
        _ => 0,
    };
    let mut highest_index: [HashMap<Partition, u64>; 2] = Default::default();
    let mut read = 0;
    run.for_each(|request| {
        let of_phase = &mut highest_index[usize::from(request.warmup)];
        let highest = of_phase.entry(partition.owner_of(request.index)).or_default();
        *highest = request.index.max(*highest);
        read += 1;
    })?;
    let [measured, warmup] = highest_index.map(|shards| {
        let counts = shards.iter().map(|(shard, highest)| shard.of(highest.saturating_add(1)));
        counts.fold(0, u64::saturating_add)
    });
    Ok(Some(measured.max(planned).saturating_add(warmup).max(read)))
}

/// Whether a finished run must have ended because it reached its number of requests.
fn stopped_at_its_count(run: &Run, end: RunTime) -> bool {
    let workload = &run.manifest.workload;
    // A program that records its own engine finishes when it likes.
    if run.manifest.server.in_process {
        return false;
    }
    let Some(duration) = workload.bound.duration else { return true };
    // These can stop before the duration is over, once their next request would fall after it.
    if matches!(workload.load, Load::Open { .. }) || workload.conversations.is_some() {
        return false;
    }
    run.log.iter().any(|entry| matches!(entry, Entry::Start { at } if end < *at + duration))
}

/// Finds duplicates among lines of a log that have no number.
#[derive(Default)]
pub(in crate::store) struct UnnumberedLines {
    hashes: HashSet<u64>,
    has_ended: bool,
}

impl UnnumberedLines {
    /// False for a duplicate. `hash` is of the line's text.
    pub(in crate::store) fn insert(&mut self, entry: &Entry, hash: u64) -> bool {
        // A note may be given twice, and pooled rounds can have the same sample where they meet.
        let may_repeat =
            !self.has_ended && !matches!(entry, Entry::Start { .. } | Entry::Worker(_));
        self.has_ended |= matches!(entry, Entry::End { .. });
        self.hashes.insert(hash) || may_repeat
    }
}
