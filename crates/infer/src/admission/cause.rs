//! Names the cause of one engine's queue. The server's gauges and settings decide where they can,
//! and the token times elsewhere.

use std::cell::LazyCell;

use tokentime_analysis::thresholds::{LARGE, MIN_CASES, MIN_GROUP, MOST, NOISE_MS, NOTABLE};
use tokentime_analysis::{Figures, Scan, ServerView, correlation};
use tokentime_record::{Pool, Software};

use super::gauges::{self, FULL_CACHE};
use super::limit::{Limit, LimitKind};
use super::occupancy::Occupancy;
use crate::Topology;
use crate::cost::{CostedEngine, FirstToken, TtftParts};

pub(super) struct Queue<'a> {
    pub(super) scan: &'a Scan,
    pub(super) figures: &'a Figures,
    pub(super) topology: &'a Topology,
    pub(super) waits: &'a [FirstToken],
    /// Most runs have no queue, and then never need it.
    pub(super) occupancy: &'a LazyCell<Occupancy, &'a dyn Fn() -> Occupancy>,
    /// `None` if the waits come from TTFT alone.
    pub(super) engine: Option<&'a CostedEngine>,
    pub(super) always_prefills: bool,
    /// A shorter mean wait may be an error in the times of the steps.
    pub(super) least_wait_ms: f64,
}

impl Queue<'_> {
    /// Its `wait_ms` is left to the caller.
    pub(super) fn limit(&self) -> Option<Limit> {
        let parts = TtftParts::mean(self.waits.iter(), None)?;
        let is_constant = || self.occupancy.is_limited_by_count();
        if self.waited_for_prefill(&parts) || (self.always_prefills && !is_constant()) {
            let waited = !self.always_prefills || self.waited_for_admission(&parts);
            waited.then(|| self.of_kind(LimitKind::Prefill))
        } else if !self.waited_for_admission(&parts) {
            None
        } else if let Some(limit) = self.by_gauges(&parts) {
            Some(limit)
        } else if self.topology.is_split() {
            self.in_split(&parts)
        } else if self.is_engine_queue_empty(&parts) {
            Some(self.of_kind(LimitKind::FrontEnd))
        } else {
            // Much else can lengthen a TTFT, so without steps a wait needs the support of a constant count.
            (self.engine.is_some() || is_constant()).then(|| self.of_kind(self.slots_or_cache()))
        }
    }

    fn of_kind(&self, kind: LimitKind) -> Limit {
        let most_running = self.occupancy.most_requests();
        let may_be_slots = matches!(kind, LimitKind::Slots | LimitKind::Unknown);
        let clocks = self.topology.replicas.len().max(1) as u64;
        let is_before_decode = matches!(kind, LimitKind::Prefill | LimitKind::KvTransfer);
        Limit {
            kind,
            pool: self
                .topology
                .decode_pool()
                .map(|own| if is_before_decode { Pool::Prefill } else { own }),
            wait_ms: None,
            most_running,
            most_tokens: self.occupancy.most_tokens(),
            slots: (may_be_slots && self.occupancy.is_limited_by_count())
                .then_some(most_running * clocks),
            may_be_transfer: false,
        }
    }

    /// The mean number of this engine's requests that were waiting, by Little's law.
    fn mean_waiting(&self, parts: &TtftParts) -> f64 {
        let total_ms = self.waits.len() as f64 * parts.admission_wait;
        self.scan.span.map_or(0.0, |(_, span)| total_ms / span.millis())
    }

    /// The metrics of the engines that decode, if their queue is where most of the wait was.
    fn server_with_queue(&self, parts: &TtftParts) -> Option<&ServerView> {
        self.server().filter(|own| own.mean_waiting >= Some(self.mean_waiting(parts) / 2.0))
    }

    fn by_gauges(&self, parts: &TtftParts) -> Option<Limit> {
        let server = self.server_with_queue(parts)?;
        let (kind, slots) = gauges::limit(server)?;
        let limit = self.of_kind(kind);
        let Some(each) = slots else { return Some(limit) };
        let engines = u64::from(self.topology.engines.max(server.engines).unwrap_or(1));
        let clocks = self.topology.replicas.len().max(1) as u64;
        Some(Limit {
            slots: Some(each * engines),
            most_running: each * engines.div_ceil(clocks),
            ..limit
        })
    }

    /// A request passes the prefill pool, a transfer and the decode pool's queue. The decode steps show only the last.
    fn in_split(&self, parts: &TtftParts) -> Option<Limit> {
        let is_in_hand_over =
            self.topology.hand_over_ms.map(|(ms, _)| ms > parts.admission_wait / 2.0);
        let views = || [&self.figures.server, &self.figures.prefill_server].into_iter().flatten();
        let link_is_busy = views().any(|view| {
            view.mean_transferring >= Some(MOST) && view.mean_transferring >= view.mean_waiting
        });
        let in_decode = self.of_kind(self.slots_or_cache());
        let decode_was_full = in_decode.kind != LimitKind::Unknown || in_decode.slots.is_some();
        // Even a single server that took all of each prompt's time would have had time to spare.
        let prefill_had_time =
            parts.own_prefill * (self.waits.len() as f64) < MOST * self.occupancy.waiting_ms();
        let prefill_has_queue = self.figures.prefill_server.as_ref().and_then(|own| {
            // A prompt also waits for the others of its step, and the engine counts that as its prefill.
            let inside_ms =
                own.own.queue_ms.zip(own.own.prefill_ms).map(|(queue, prefill)| queue + prefill);
            Some(
                own.mean_waiting? >= self.mean_waiting(parts) / 2.0
                    || inside_ms? >= parts.admission_wait / 2.0,
            )
        });
        // Requests also meet by chance at a stage that is idle for most of the time.
        let is_busy = self.occupancy.waiting_ms() >= self.scan.span?.1.millis() / 2.0;
        let decode_has_queue = self
            .server_with_queue(parts)
            .is_some_and(|own| own.mean_transferring < own.mean_waiting.map(|all| all / 2.0));
        if !is_busy && in_decode.slots.is_none() {
            None
        } else if decode_has_queue {
            Some(in_decode)
        } else if (decode_was_full || prefill_had_time) && is_in_hand_over != Some(false) {
            let is_cache = !decode_was_full && self.occupancy.has_nearly_constant_tokens();
            Some(if is_cache { self.of_kind(LimitKind::KvCache) } else { in_decode })
        } else if link_is_busy && prefill_has_queue != Some(true) && is_in_hand_over != Some(false)
        {
            Some(self.of_kind(LimitKind::KvTransfer))
        } else if is_in_hand_over == Some(true) {
            let is_link = self.occupancy.is_paced_elsewhere();
            Some(if is_link { self.of_kind(LimitKind::KvTransfer) } else { in_decode })
        } else if prefill_has_queue == Some(false) && is_in_hand_over.is_some() {
            Some(Limit { pool: None, ..self.of_kind(LimitKind::FrontEnd) })
        } else {
            let may_be_transfer = is_in_hand_over.is_none() && prefill_has_queue != Some(true);
            Some(Limit { may_be_transfer, ..self.of_kind(LimitKind::Prefill) })
        }
    }

    fn server(&self) -> Option<&ServerView> {
        self.figures.server.as_ref()
    }

    /// With less prefill than that, the engine has time and tokens to spare, and the prompts only came together.
    fn waited_for_prefill(&self, parts: &TtftParts) -> bool {
        self.engine.is_some_and(|own| {
            own.prefill_share() >= Some(0.5) || own.share_with_prompts() >= Some(MOST)
        }) && parts.others_prefill >= NOISE_MS.max(parts.total() / 2.0)
    }

    fn waited_for_admission(&self, parts: &TtftParts) -> bool {
        // A wait that follows the request's own length is its prefill, on another machine.
        let with_length = |one: &FirstToken| {
            Some((one.admission_wait, f64::from(self.scan.rows[one.row].input_tokens?)))
        };
        parts.admission_wait >= self.least_wait_ms.max(NOTABLE * parts.total())
            && correlation(self.waits.iter().filter_map(with_length)) <= Some(MOST)
    }

    /// Whether the engine's own figures show that the wait was not in its queue.
    fn is_engine_queue_empty(&self, parts: &TtftParts) -> bool {
        let Some(server) = self.server().filter(|own| own.caveat.is_none()) else { return false };
        let (count, wait_ms) = (self.waits.len() as f64, parts.admission_wait);
        // The server times only the requests that ended. Under overload those are the first, which did not wait.
        let covers_waits = server.own.timed_requests >= Some(MOST * count);
        let times = server.own.queue_ms.zip(server.own.prefill_ms).filter(|_| covers_waits);
        if let Some((queue, prefill)) = times {
            return queue < NOTABLE * wait_ms && parts.total() - prefill - queue > wait_ms / 2.0;
        }
        let waiting = self.mean_waiting(parts);
        let gauge = server.mean_waiting.filter(|_| server.scrapes >= MIN_GROUP as u64);
        waiting >= 1.0 && gauge.is_some_and(|gauge| gauge < NOTABLE * waiting)
    }

    fn slots_or_cache(&self) -> LimitKind {
        let is_constant = self.occupancy.is_limited_by_count();
        let (occupancy, stated) = (self.occupancy, &self.figures.run.server);
        let absences = self.engine.map_or(0, CostedEngine::absences);
        let preemptions = self.server().and_then(|server| server.preemptions);
        let was_preempted = preemptions.map_or(absences >= MIN_CASES, |count| count > 0.0);
        if occupancy.is_paced_elsewhere() && !was_preempted {
            return LimitKind::Unknown;
        }
        let usage = self.server().and_then(|server| server.peak_kv_cache_usage);
        let cache_was_full = was_preempted || usage >= Some(FULL_CACHE);
        let by_gauge = usage.map(|usage| usage * (1.0 + occupancy.largest_need()) < FULL_CACHE);
        // Rounding to blocks cannot fill a cache that holds so little by our count.
        let by_size = stated.engine.kv_cache_tokens.zip(occupancy.most_needed());
        let by_size = by_size.is_some_and(|(size, needed)| needed < LARGE * size as f64);
        let cache_had_room = !cache_was_full && (by_gauge == Some(true) || by_size);
        let most = occupancy.most_requests();
        let stated_slots = stated.engine.max_batch_size.map(u64::from);
        let may_reserve = Software::may_reserve_output(stated.software.as_ref());
        // No one serves with a cache that holds a single request.
        let is_not_cache = cache_had_room
            || most == 1
            || (!was_preempted && occupancy.prompts_had_room(may_reserve));
        if is_constant && stated_slots.map_or(is_not_cache, |slots| slots <= most) {
            LimitKind::Slots
        } else if cache_was_full {
            LimitKind::KvCache
        } else if is_constant && stated_slots.is_none() {
            LimitKind::Unknown
        } else if !cache_had_room && occupancy.has_nearly_constant_tokens() {
            LimitKind::KvCache
        } else {
            LimitKind::Unknown
        }
    }
}
