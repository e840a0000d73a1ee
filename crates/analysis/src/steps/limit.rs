//! What requests waited for. The server's gauges and settings decide where token times cannot.

use serde::Serialize;
use tokentime_record::{Manifest, Nanos, RunTime};

use super::occupancy::{Holder, Occupancy};
use super::parts::{JOINING_STEPS, TtftParts, Wait};
use super::{EngineView, Step};
use crate::distribution::{correlation, mean, median};
use crate::scan::Scan;
use crate::{Row, ServerView};

/// A wait for room counts from this long, and from this share of TTFT.
const MIN_WAIT_MS: f64 = 10.0;
const MIN_ROOM_SHARE: f64 = 0.1;
/// Prefill is the limit if it takes this share of the engine's time, and others' prompts take this
/// share of TTFT. Below that, the engine has time to spare and the prompts only came together.
const MIN_PREFILL_SHARE: f64 = 0.5;
const MIN_OTHERS_PREFILL_SHARE: f64 = 0.5;
/// A wait that follows the request's own length this closely is its prefill, on another machine.
const MAX_LENGTH_CORRELATION: f64 = 0.8;
/// The engine's queue is empty if its gauge shows less than this share of the requests that waited.
const EMPTY_QUEUE_SHARE: f64 = 0.1;
const MIN_TIMED_SHARE: f64 = 0.8;
const MIN_SCRAPES: u64 = 4;
/// Without the server's count, this many requests that left the batch and came back show preemption.
const MIN_ABSENCES: usize = 3;
/// A cache this full has no room for another prompt.
const FULL_CACHE: f64 = 0.9;
/// Rounding to blocks does not fill a cache that would hold less than this share by our count.
const FAR_FROM_FULL: f64 = 0.25;
/// A gauge is read between the end of one request and the start of the next, so at this share of the
/// scrapes it needs only to come this near its peak.
const MIN_FULL_SCRAPES: f64 = 0.8;
const NEAR_PEAK: f64 = 0.97;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum LimitKind {
    Slots,
    KvCache,
    Prefill,
    FrontEnd,
    Unknown,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limit {
    pub kind: LimitKind,
    /// The mean wait, by the token times.
    pub wait_ms: f64,
    /// The most requests that one engine ran together.
    pub most_running: u64,
    /// The most tokens that they held.
    pub most_tokens: Option<u64>,
    /// That count was reached whenever requests waited. It may be a limit on slots.
    #[serde(skip)]
    pub(crate) is_count_constant: bool,
}

impl Limit {
    pub(crate) fn slots(&self) -> Option<u64> {
        let may_be_slots = matches!(self.kind, LimitKind::Slots | LimitKind::Unknown);
        (may_be_slots && self.is_count_constant).then_some(self.most_running)
    }
}

/// What is known of the server, beside the token times.
pub(super) struct Known<'a> {
    pub(super) run: &'a Manifest,
    pub(super) server: Option<&'a ServerView>,
    pub(super) scan: &'a Scan,
}

/// From the engine whose requests waited the longest.
pub(super) fn from_steps(engines: &[EngineView], known: &Known) -> Option<Limit> {
    let rows = &known.scan.rows;
    let total = |engine: &EngineView| -> f64 { engine.waits.iter().map(Wait::queued_ms).sum() };
    let engine = engines.iter().max_by(|a, b| total(a).total_cmp(&total(b)))?;
    let parts = TtftParts::mean(engine.waits.iter(), None)?;
    let occupancy = occupancy(&engine.waits, &engine.steps, rows);
    let waits_for_prefill = engine.prefill_share() >= Some(MIN_PREFILL_SHARE)
        && parts.others_prefill >= (MIN_OTHERS_PREFILL_SHARE * parts.total()).max(MIN_WAIT_MS);
    let kind = if waits_for_prefill {
        LimitKind::Prefill
    } else if waited_for_room(&engine.waits, &parts, rows) {
        classify(&occupancy, &engine.waits, known, engine.absences)
    } else {
        return None;
    };
    let all = engines.iter().flat_map(|engine| &engine.waits);
    let wait_ms = mean(all.map(Wait::queued_ms))?;
    Some(limit(kind, wait_ms, &occupancy))
}

/// Without a cost for decoding, a request is taken to have waited for as long as its TTFT exceeds the shortest.
/// Much else can lengthen a TTFT, so that needs support: from a replay that `found_slots`, from the
/// server's gauge, or from an engine that `always_prefills`.
pub(super) fn without_cost(
    known: &Known,
    least_ttft_ms: f64,
    found_slots: bool,
    always_prefills: bool,
) -> Option<Limit> {
    if !found_slots && !always_prefills && known.server.is_none() {
        return None;
    }
    let rows = &known.scan.rows;
    let joining_ms = JOINING_STEPS as f64 * median(rows.iter().filter_map(Row::tpot_ms))?;
    let earlier = Nanos::from_millis_f64(least_ttft_ms + joining_ms)?;
    let wait = |(position, row): (usize, &Row)| {
        let room = row.ttft()?.millis() - least_ttft_ms;
        let blocked_at = RunTime::new(row.first_token?.get().saturating_sub(earlier.get()));
        let parts = TtftParts { room, own_prefill: least_ttft_ms, ..TtftParts::default() };
        Some(Wait::new(position, parts, (room > joining_ms).then_some(blocked_at)))
    };
    let waits: Vec<Wait> =
        rows.iter().enumerate().filter(|(_, row)| row.has_start).filter_map(wait).collect();
    let parts = TtftParts::mean(waits.iter(), None)?;
    if !(found_slots
        || (waited_for_room(&waits, &parts, rows)
            && (always_prefills || is_engine_queue_empty(&waits, known))))
    {
        return None;
    }
    let occupancy = occupancy(&waits, &[], rows);
    let kind = match classify(&occupancy, &waits, known, 0) {
        LimitKind::Unknown if always_prefills && !occupancy.has_constant_count() => {
            LimitKind::Prefill
        }
        kind => kind,
    };
    Some(limit(kind, parts.room, &occupancy))
}

/// A busy front end blurs the token times, but the server's gauges still show a limit on slots.
pub(super) fn settled_by_gauges(limit: Limit, known: &Known) -> Limit {
    let is_unexplained = limit.kind == LimitKind::Unknown && limit.slots().is_none();
    match gauged_slots(known).filter(|_| is_unexplained) {
        Some(most_running) => {
            Limit { kind: LimitKind::Slots, most_running, is_count_constant: true, ..limit }
        }
        None => limit,
    }
}

fn gauged_slots(known: &Known) -> Option<u64> {
    let server = known.server.filter(|server| server.is_one_engine())?;
    let peak = server.peak_running?;
    let busy = server.fresh_samples.iter().filter(|sample| sample.waiting > Some(0.0));
    let is_full = |running: f64| f64::from(running >= NEAR_PEAK * peak);
    let full_share = mean(busy.filter_map(|sample| sample.running).map(is_full))?;
    // Equal replies keep the count constant under any limit.
    let asked = || known.scan.rows.iter().filter_map(|row| row.asked_output_tokens);
    let has_mixed_replies = asked().max()? >= asked().min()?.saturating_mul(3) / 2;
    let cache_had_room =
        server.peak_kv_cache_usage? < FULL_CACHE / 2.0 && server.preemptions <= Some(0.0);
    (server.scrapes_with_waiting >= MIN_SCRAPES
        && full_share >= MIN_FULL_SCRAPES
        && has_mixed_replies
        && cache_had_room)
        .then_some(peak as u64)
}

fn limit(kind: LimitKind, wait_ms: f64, occupancy: &Occupancy) -> Limit {
    Limit {
        kind,
        wait_ms,
        most_running: occupancy.most_requests(),
        most_tokens: occupancy.most_tokens(),
        is_count_constant: occupancy.has_constant_count() && !occupancy.had_room(),
    }
}

fn waited_for_room(waits: &[Wait], parts: &TtftParts, rows: &[Row]) -> bool {
    let with_length =
        |wait: &Wait| Some((wait.parts().room, f64::from(rows[wait.row].input_tokens?)));
    let follows_length =
        || correlation(waits.iter().filter_map(with_length)) > Some(MAX_LENGTH_CORRELATION);
    parts.room >= MIN_WAIT_MS.max(MIN_ROOM_SHARE * parts.total()) && !follows_length()
}

fn occupancy(waits: &[Wait], steps: &[Step], rows: &[Row]) -> Occupancy {
    let holder = |wait: &Wait| {
        let row = &rows[wait.row];
        let before = |ms| {
            Some(RunTime::new(
                row.first_token?.get().saturating_sub(Nanos::from_millis_f64(ms)?.get()),
            ))
        };
        // The later time does not overlap the request that it replaced.
        let own = wait.parts().own_prefill;
        Some(Holder { row, earliest_start: before(own)?, latest_start: before(own / 2.0)? })
    };
    let holders: Vec<_> = waits.iter().filter_map(holder).collect();
    let mut blocked: Vec<_> =
        waits.iter().filter_map(|wait| Some((&rows[wait.row], wait.blocked_at?))).collect();
    blocked.sort_by_key(|&(_, at)| at);
    Occupancy::of(&holders, steps, &blocked)
}

fn classify(occupancy: &Occupancy, waits: &[Wait], known: &Known, absences: usize) -> LimitKind {
    if is_engine_queue_empty(waits, known) {
        return LimitKind::FrontEnd;
    }
    let preemptions = known.server.and_then(|server| server.preemptions);
    let was_preempted = preemptions.map_or(absences >= MIN_ABSENCES, |count| count > 0.0);
    if occupancy.had_room() && !was_preempted {
        return LimitKind::Unknown;
    }
    let stated_slots = known.run.server.engine.max_batch_size.map(u64::from);
    let most = occupancy.most_requests();
    let fits_slots =
        occupancy.has_constant_count() && stated_slots.is_none_or(|slots| slots <= most);
    let usage = known.server.and_then(|server| server.peak_kv_cache_usage);
    let cache_was_full = was_preempted || usage >= Some(FULL_CACHE);
    let cache_had_room = !was_preempted
        && usage.is_some_and(|usage| usage * (1.0 + occupancy.largest_need()) < FULL_CACHE);
    if !fits_slots {
        let may_be_full = !cache_had_room && !is_far_below_stated_cache(occupancy, known.run);
        let fits_cache = cache_was_full || (may_be_full && occupancy.has_nearly_constant_tokens());
        return if fits_cache { LimitKind::KvCache } else { LimitKind::Unknown };
    }
    // No one serves with a cache that holds a single request.
    if stated_slots.is_some() || cache_had_room || most == 1 || !occupancy.has_constant_tokens() {
        LimitKind::Slots
    } else if cache_was_full {
        LimitKind::KvCache
    } else {
        LimitKind::Unknown
    }
}

/// Replicas behind a router can pass for one engine whose count varies while its tokens do not.
fn is_far_below_stated_cache(occupancy: &Occupancy, run: &Manifest) -> bool {
    let stated = run.server.engine.kv_cache_tokens;
    stated
        .zip(occupancy.most_needed())
        .is_some_and(|(size, most)| most < FAR_FROM_FULL * size as f64)
}

/// Whether requests waited, and the engine's own figures show that it was not in its queue.
fn is_engine_queue_empty(waits: &[Wait], known: &Known) -> bool {
    let Some(server) = known.server.filter(|server| server.caveat.is_none()) else { return false };
    let total_ms: f64 = waits.iter().map(|wait| wait.parts().room).sum();
    let room_ms = total_ms / waits.len() as f64;
    // The server times only the requests that ended. Under overload those are the first, which did not wait.
    let covers_waits = server.own.timed_requests >= Some(MIN_TIMED_SHARE * waits.len() as f64);
    let times = server.own.queue_ms.zip(server.own.prefill_ms).filter(|_| covers_waits);
    if let Some((queue, prefill)) = times {
        let ttft_ms =
            waits.iter().map(|wait| wait.parts().total()).sum::<f64>() / waits.len() as f64;
        return queue < EMPTY_QUEUE_SHARE * room_ms && ttft_ms - prefill - queue > room_ms / 2.0;
    }
    let mean_waiting = known.scan.span.map_or(0.0, |(_, span)| total_ms / span.millis());
    let gauge = server.mean_waiting.filter(|_| server.scrapes >= MIN_SCRAPES);
    mean_waiting >= 1.0 && gauge.is_some_and(|gauge| gauge < EMPTY_QUEUE_SHARE * mean_waiting)
}
