//! Names the cause of one engine's queue. The server's gauges and settings decide where they can,
//! and the token times elsewhere.

use tokentime_analysis::thresholds::{LARGE, MIN_CASES, MIN_GROUP, MOST, NOISE_MS, NOTABLE, RARE};
use tokentime_analysis::{Figures, Scan, ServerView, correlation, share};
use tokentime_record::Software;

use super::limit::{Limit, LimitKind};
use super::occupancy::Occupancy;
use crate::cost::{CostedEngine, FirstToken, TtftParts};

/// A cache this full has no room for another prompt.
const FULL_CACHE: f64 = 0.9;

pub(super) struct Queue<'a> {
    pub(super) scan: &'a Scan,
    pub(super) figures: &'a Figures,
    pub(super) waits: &'a [FirstToken],
    pub(super) occupancy: Occupancy,
    /// `None` if the waits come from TTFT alone.
    pub(super) engine: Option<&'a CostedEngine>,
    pub(super) always_prefills: bool,
    /// The engines like this one.
    pub(super) clocks: u64,
}

impl Queue<'_> {
    /// Its `wait_ms` is left to the caller.
    pub(super) fn limit(&self) -> Option<Limit> {
        let parts = TtftParts::mean(self.waits.iter(), None)?;
        let occupancy = &self.occupancy;
        let is_constant = occupancy.has_constant_count() && !occupancy.is_paced_elsewhere();
        let limit = |kind, most_running: u64, has_slots: bool| {
            let slots = has_slots.then_some(most_running * self.clocks);
            Limit { kind, wait_ms: 0.0, most_running, most_tokens: occupancy.most_tokens(), slots }
        };
        let kind = if self.waited_for_prefill(&parts) {
            LimitKind::Prefill
        } else if !self.waited_for_admission(&parts) {
            return None;
        } else if self.is_engine_queue_empty(&parts) {
            LimitKind::FrontEnd
        } else if self.always_prefills && !is_constant {
            LimitKind::Prefill
        } else if let Some(slots) = self.gauged_slots().filter(|_| !is_constant) {
            return Some(limit(LimitKind::Slots, slots, true));
        } else if self.engine.is_some() || is_constant {
            self.slots_or_cache(is_constant)
        } else {
            // Much else can lengthen a TTFT, so without steps a wait needs such support.
            return None;
        };
        let has_slots = is_constant && matches!(kind, LimitKind::Slots | LimitKind::Unknown);
        Some(limit(kind, occupancy.most_requests(), has_slots))
    }

    fn server(&self) -> Option<&ServerView> {
        self.figures.server.as_ref()
    }

    /// With less prefill than half of its time, the engine has time to spare and the prompts only came together.
    fn waited_for_prefill(&self, parts: &TtftParts) -> bool {
        self.engine.and_then(CostedEngine::prefill_share) >= Some(0.5)
            && parts.others_prefill >= NOISE_MS.max(parts.total() / 2.0)
    }

    fn waited_for_admission(&self, parts: &TtftParts) -> bool {
        // A wait that follows the request's own length is its prefill, on another machine.
        let with_length = |one: &FirstToken| {
            Some((one.admission_wait, f64::from(self.scan.rows[one.row].input_tokens?)))
        };
        parts.admission_wait >= NOISE_MS.max(NOTABLE * parts.total())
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
        let waiting = self.scan.span.map_or(0.0, |(_, span)| count * wait_ms / span.millis());
        let gauge = server.mean_waiting.filter(|_| server.scrapes >= MIN_GROUP as u64);
        waiting >= 1.0 && gauge.is_some_and(|gauge| gauge < NOTABLE * waiting)
    }

    /// A busy front end blurs the token times, but the server's gauges still show a limit on slots.
    fn gauged_slots(&self) -> Option<u64> {
        let server = self.server().filter(|server| server.is_one_engine())?;
        let peak = server.peak_running?;
        let busy = server.fresh_samples.iter().filter(|sample| sample.waiting > Some(0.0));
        // A gauge may be read between the end of one request and the start of the next.
        let least = peak * (1.0 - MIN_CASES as f64 * RARE);
        let was_full = share(busy.filter_map(|own| own.running).map(|running| running >= least));
        let cache_had_room =
            server.peak_kv_cache_usage? < FULL_CACHE / 2.0 && server.preemptions <= Some(0.0);
        (server.scrapes_with_waiting >= MIN_GROUP as u64
            && was_full >= Some(MOST)
            && cache_had_room)
            .then_some(peak as u64)
    }

    fn slots_or_cache(&self, is_constant: bool) -> LimitKind {
        let (occupancy, stated) = (&self.occupancy, &self.figures.run.server);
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
