//! How long each request waited for its first token, and for what.

mod cause;
mod gauges;
mod limit;
mod occupancy;
mod opening;
pub(crate) mod watched;

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tokentime_analysis::thresholds::{JOINING_STEPS, NOISE_MS};
use tokentime_analysis::{Figures, Part, Row, Scan, mean, median};
use tokentime_record::{Nanos, Pool, RunTime};

use crate::cost::{Engines, FirstToken, TtftParts, first_tokens};
use crate::unqueued::Unqueued;
use crate::{Topology, Unseen};
use cause::Queue;
pub use gauges::Crowding;
pub use limit::{Limit, LimitKind};
use occupancy::{Occupancy, before};
pub use opening::Opening;

#[derive(Default)]
pub(crate) struct Waits {
    /// For each engine, or for the whole server where its steps do not tell.
    each: Vec<Vec<FirstToken>>,
    limit: Option<Limit>,
}

impl Waits {
    pub(crate) fn of(
        scan: &Scan,
        figures: &Figures,
        engines: &Engines,
        topology: &Topology,
    ) -> Self {
        let rows = &scan.rows;
        let step_ms = median(rows.iter().filter_map(Row::tpot_ms));
        let Some(step_ms) = step_ms.filter(|_| engines.unseen != Some(Unseen::OneShard)) else {
            return Self::default();
        };
        let least = rows.iter().chain(&scan.lone_warmups).filter_map(Row::ttft).min();
        let least_ms = least.unwrap_or_default().millis();
        let costed = Vec::from_iter(engines.each.iter().filter(|own| own.cost.is_some()));
        let mut each = match costed.as_slice() {
            [] => vec![by_ttft_alone(rows, least_ms, step_ms)],
            all => all.iter().map(|own| first_tokens(&own.engine, rows, least_ms)).collect(),
        };
        if topology.is_split() {
            let unqueued = Unqueued::of(scan);
            for one in each.iter_mut().flatten() {
                // It joins the decode engine twice: to be sent its context, and to run.
                one.set_remote_prefill(unqueued.ms(&rows[one.row]), 2.0 * JOINING_STEPS * step_ms);
            }
        }
        let total = |waits: &[FirstToken]| -> f64 {
            waits.iter().map(|one| one.admission_wait + one.others_prefill).sum()
        };
        // The cause is that of the engine whose requests waited the longest.
        let worst = (0..each.len()).max_by(|&a, &b| total(&each[a]).total_cmp(&total(&each[b])));
        let worst = worst.unwrap_or(0);
        let engine = costed.get(worst).copied();
        let steps = engine.map_or(&[][..], |own| &own.engine.steps);
        let occupancy = |lag_ms| Occupancy::of(&each[worst], rows, steps, step_ms, lag_ms);
        // A decode server may keep a slot for a request during its transfer, which takes an unknown time.
        let lags = if topology.is_split() { &[0.0, 0.25, 0.5, 0.75][..] } else { &[] };
        let best_fitting: &dyn Fn() -> Occupancy = &|| {
            let mut lagged = lags.iter().map(|share| occupancy(share * least_ms));
            lagged.find(Occupancy::is_limited_by_count).unwrap_or_else(|| occupancy(0.0))
        };
        let queue = Queue {
            scan,
            figures,
            topology,
            waits: &each[worst],
            occupancy: &LazyCell::new(best_fitting),
            engine,
            least_wait_ms: NOISE_MS.max(if topology.stream_interval > Some(1) {
                step_ms
            } else {
                0.0
            }),
            always_prefills: engine.is_none()
                && !topology.is_split()
                && engines.each.iter().any(|own| own.engine.has_many_steps()),
        };
        let limit = queue.limit();
        // Other clients, or ranks that fill unevenly, take slots at times that the run does not show.
        let is_replayable = !topology.is_split()
            && limit.is_some_and(|own| {
                own.slots.is_some()
                    && own.most_running == queue.occupancy.most_requests()
                    && queue.occupancy.is_limited_by_count()
            });
        let mut found = Self { each, limit };
        if let Some(limit) = limit.filter(|_| is_replayable) {
            let round_trip = figures.run.server.round_trip.unwrap_or_default();
            for waits in &mut found.each {
                replay(waits, rows, limit.most_running, round_trip);
            }
        }
        found
    }

    /// Each request's queue time, by its position among the rows. None has one if nothing waited.
    fn queued(&self) -> impl Iterator<Item = (usize, f64)> {
        let queued = |limit: Limit, one: &FirstToken| match limit.slots {
            // Those that got a slot together are in the engine, whoever is read first.
            Some(_) => (one.row, one.admission_wait),
            None => (one.row, one.admission_wait + one.others_prefill),
        };
        self.each.iter().flatten().filter_map(move |one| Some(queued(self.limit?, one)))
    }

    /// The same, if the wait was in the engine's own queue.
    pub(crate) fn in_engine(&self) -> impl Iterator<Item = (usize, f64)> {
        self.queued().filter(|_| self.limit.is_some_and(|own| own.kind != LimitKind::FrontEnd))
    }

    /// `queue` is the run's queue time, from the best source that there is.
    pub(crate) fn limit(&self, queue: Option<Part>) -> Option<Limit> {
        let limit = self.limit?;
        let in_engine = queue.filter(|_| limit.kind != LimitKind::FrontEnd).map(|part| part.mean);
        Some(Limit {
            wait_ms: Some(in_engine.or_else(|| mean(self.queued().map(|(_, ms)| ms)))?),
            ..limit
        })
    }

    pub(crate) fn mean_parts(
        &self,
        scan: &Scan,
        figures: &Figures,
        topology: &Topology,
    ) -> Option<TtftParts> {
        let measured = scan.measured_positions();
        let waits = self.each.iter().flatten().filter(|one| measured.contains(&one.row));
        let mut parts = TtftParts::mean(waits, figures.run.server.round_trip)?;
        let is_after_prefill =
            |own: Limit| own.pool == Some(Pool::Decode) || own.kind == LimitKind::KvTransfer;
        if topology.is_split() && !self.limit.is_some_and(is_after_prefill) {
            parts.others_prefill = std::mem::take(&mut parts.admission_wait);
        }
        // What the servers report of the hand-over includes any wait in it.
        // That mean is of the requests that ended, so what the prefill pool did not take is a second bound.
        let pool = figures
            .prefill_server
            .as_ref()
            .and_then(|pool| Some(pool.own.queue_ms? + pool.own.prefill_ms?));
        let rest = pool.map_or(f64::MIN, |ms| parts.step_under_way + parts.own_prefill - ms);
        let own = topology.hand_over_ms.map(|(ms, _)| rest.max(ms - parts.admission_wait));
        parts.hand_over =
            own.filter(|ms| (0.0..=parts.step_under_way + parts.own_prefill).contains(ms));
        // So does the wait for a step of the decode engine.
        let joining = parts.step_under_way.min(parts.hand_over.unwrap_or(0.0));
        parts.step_under_way -= joining;
        parts.own_prefill -= parts.hand_over.unwrap_or(0.0) - joining;
        Some(parts)
    }
}

/// Without steps, a request is taken to have waited for as long as its TTFT exceeds the shortest.
fn by_ttft_alone(rows: &[Row], least_ms: f64, step_ms: f64) -> Vec<FirstToken> {
    let of_row = |(position, row): (usize, &Row)| {
        let is_timed = row.has_start && !row.hides_reasoning && !row.gap_stats.is_one_burst;
        let beyond = row.ttft().filter(|_| is_timed)?.millis() - least_ms;
        let admission_wait = if beyond > JOINING_STEPS * step_ms { beyond } else { 0.0 };
        Some(FirstToken {
            row: position,
            admitted: before(row.first_token?, least_ms),
            step_under_way: beyond - admission_wait,
            others_prefill: 0.0,
            admission_wait,
            own_prefill: least_ms,
        })
    };
    let mut all = Vec::from_iter(rows.iter().enumerate().filter_map(of_row));
    all.sort_by_key(|one| one.admitted);
    all
}

/// Gives each request, in turn, the slot that came free first. That tells the very end of its wait.
fn replay(waits: &mut [FirstToken], rows: &[Row], slots: u64, round_trip: Nanos) {
    let mut free_at = BinaryHeap::from(vec![Reverse(RunTime::START); slots as usize]);
    for one in waits {
        let row = &rows[one.row];
        if let (Some(mut slot), Some(sent), Some(first)) =
            (free_at.peek_mut(), row.sent, row.first_token)
        {
            // The request had to reach the server, and the token that freed its slot to reach us.
            one.set_admission_wait(slot.0.min(first).past(sent + round_trip).millis());
            slot.0 = row.done;
        }
    }
}
