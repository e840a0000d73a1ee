//! Infers a limit on running requests, and each one's wait for it, from token times alone.
//!
//! Suppose that the server has K slots, where K is the most requests ever seen decoding together.
//! Replaying the run then tells when each request could first have had one. Any run has such a K,
//! so it is called a limit only if the waits explain how much later the first tokens came.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tokentime_record::{Nanos, RunTime};

use crate::distribution::{mean, median};
use crate::scan::Scan;

pub(super) struct Limit {
    pub(super) slots: usize,
    /// Each request with a TTFT, by its position among the rows, and its wait.
    pub(super) waits: Vec<(usize, Nanos)>,
}

struct Stay {
    position: usize,
    sent: RunTime,
    admitted: RunTime,
    first: RunTime,
}

impl Stay {
    fn wait_ms(&self) -> f64 {
        self.admitted.past(self.sent).millis()
    }

    fn ttft_ms(&self) -> f64 {
        self.first.past(self.sent).millis()
    }
}

pub(super) fn infer(scan: &Scan) -> Option<Limit> {
    // A reply that came all at once hides when it was made.
    let hidden = scan.rows.iter().filter(|row| row.flow.is_one_burst).count();
    let slots = scan.decoding.peak().filter(|_| hidden * 10 < scan.rows.len())?;
    let stays = replay(scan, slots);
    let timed = stays.iter().filter(|stay| scan.rows[stay.position].ttft().is_some());
    is_real(&stays, slots, scan)?.then(|| Limit {
        slots,
        waits: timed.map(|stay| (stay.position, stay.admitted.past(stay.sent))).collect(),
    })
}

/// Admits requests in the order of their first tokens, each to the slot that came free first.
fn replay(scan: &Scan, slots: usize) -> Vec<Stay> {
    let stay = |(position, row): (usize, &crate::Row)| {
        Some(Stay { position, sent: row.sent?, admitted: row.sent?, first: row.first_token? })
    };
    let mut stays: Vec<Stay> = scan.rows.iter().enumerate().filter_map(stay).collect();
    stays.sort_unstable_by_key(|stay| (stay.first, stay.sent));
    let mut free_at = BinaryHeap::from(vec![Reverse(RunTime::START); slots]);
    for stay in &mut stays {
        if let Some(mut slot) = free_at.peek_mut() {
            stay.admitted = stay.sent.max(slot.0.min(stay.first));
            slot.0 = scan.rows[stay.position].done;
        }
    }
    stays
}

fn is_real(stays: &[Stay], slots: usize, scan: &Scan) -> Option<bool> {
    let step_ms = median(scan.rows.iter().filter_map(|row| row.tpot_ms()))?;
    // Any request may wait a step or two to join the batch.
    let held = || stays.iter().filter(|stay| stay.wait_ms() > 2.0 * step_ms);
    let free = || stays.iter().filter(|stay| stay.admitted == stay.sent).map(Stay::ttft_ms);
    let (wait_ms, ttft_ms) = (mean(held().map(Stay::wait_ms))?, mean(held().map(Stay::ttft_ms))?);

    let matters = held().map(Stay::wait_ms).sum::<f64>()
        > 0.02 * stays.iter().map(Stay::ttft_ms).sum::<f64>();
    // A request that starts only when a slot is free still needs a step for its first token.
    let follows_a_leaver =
        median(held().map(|stay| stay.ttft_ms() - stay.wait_ms()))? > 0.2 * step_ms;
    let rises_from = |usual_ms: f64| ttft_ms - usual_ms > 0.6 * wait_ms;
    // Those that never waited may all be of the opening wave, slowed by each other's prefill.
    // The quickest request then serves as the usual one, if the engine was seen to be full.
    let fullness = mean(held().map(|stay| {
        scan.decoding.at(stay.sent + Nanos::new(stay.admitted.past(stay.sent).get() / 2)) as f64
    }))?;
    let quickest = stays
        .iter()
        .map(Stay::ttft_ms)
        .chain(scan.warmup_ttft.map(Nanos::millis))
        .reduce(f64::min)?;
    let explains = mean(free()).is_some_and(rises_from)
        || (fullness >= 0.8 * slots as f64 && rises_from(quickest));
    Some(matters && follows_a_leaver && explains)
}
