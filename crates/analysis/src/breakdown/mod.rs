//! Splits a request's time into its parts, each from the best source that there is.

pub(crate) mod served;
mod slots;

use serde::Serialize;
use tokentime_record::{Nanos, Run};

use crate::distribution::mean;
use crate::scan::Scan;
use crate::server::OwnCounters;
use crate::steps::{Explanation, Wait};
use crate::{Distribution, LimitKind, Row, ServerView};
use slots::Replay;

/// A source is used for the run only if it covers this share of its requests.
const MIN_COVERAGE: f64 = 0.8;
/// The server's mean queue and prefill may exceed our mean TTFT by this factor, plus this long.
/// Beyond that, they are not the means of our requests.
const MAX_EXCESS_FACTOR: f64 = 1.1;
const MAX_EXCESS_MS: f64 = 5.0;

/// Where a figure comes from, the most reliable first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// Measured by us.
    Client,
    /// The server's figure for each request.
    Server,
    /// A mean from the server's counters.
    Prometheus,
    Inferred,
}

/// A part of TTFT, in milliseconds. Prometheus gives only a count and a mean.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Part {
    pub count: u64,
    pub mean: f64,
    pub std: Option<f64>,
    pub min: Option<f64>,
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Share {
    pub ms: f64,
    pub source: Source,
}

/// The parts of the mean request, from due to last token.
#[derive(Debug, Default, Serialize)]
pub struct Breakdown {
    /// Without `connect`.
    pub client_wait: Option<Share>,
    pub connect: Option<Share>,
    pub queue: Option<Share>,
    pub prefill: Option<Share>,
    /// What queue and prefill leave of TTFT. It holds the queue too where that is unknown.
    pub outside: Option<Share>,
    pub decode: Option<Share>,
    /// The mean queue time by the token times alone, to compare with the server's.
    pub inferred_queue_ms: Option<f64>,
}

pub(crate) struct Split {
    pub(crate) queue: Option<Part>,
    pub(crate) prefill: Option<Part>,
    pub(crate) breakdown: Breakdown,
}

impl Part {
    fn new(count: u64, mean: f64, all: Option<Distribution>, source: Source) -> Self {
        let of = |pick: fn(Distribution) -> f64| all.map(pick);

        Self {
            count,
            mean,
            std: of(|d| d.std),
            min: of(|d| d.min),
            p50: of(|d| d.p50),
            p90: of(|d| d.p90),
            p95: of(|d| d.p95),
            p99: of(|d| d.p99),
            max: of(|d| d.max),
            source,
        }
    }

    /// From the rows, if enough of them have a value from a source as good as `worst`.
    fn of_rows(
        rows: &[Row],
        of: fn(&Row) -> Option<(Nanos, Source)>,
        worst: Source,
    ) -> Option<Self> {
        let values = || rows.iter().filter_map(of).filter(|&(_, source)| source <= worst);
        let enough = MIN_COVERAGE * answered(rows);
        let all = Distribution::of(values().map(|(span, _)| span.millis()))
            .filter(|all| all.count as f64 >= enough)?;
        Some(Self::new(all.count, all.mean, Some(all), values().map(|(_, source)| source).max()?))
    }

    fn share(self) -> Share {
        Share { ms: self.mean, source: self.source }
    }
}

/// The limit on running requests that would explain the first tokens, if there is one.
pub(crate) fn replay(run: &Run, scan: &Scan) -> Option<Replay> {
    // A shard sees only some of the requests that hold the slots.
    let can_infer = run.manifest.shard.is_none() && !has_hidden_reasoning(&scan.rows);
    can_infer.then(|| slots::infer(scan))?
}

/// Fills in the rows' queue and prefill where the server left them out, and sums up.
pub(crate) fn split(
    run: &Run,
    scan: &mut Scan,
    server: Option<&ServerView>,
    replay: Option<Replay>,
    engine: &Explanation,
) -> Split {
    let waits = inferred_waits(replay, engine, run.manifest.server.round_trip);
    let inferred_queue_ms = mean(waits.iter().map(|&(_, wait)| wait.millis()));
    fill_in_inferred_parts(&mut scan.rows, &waits);
    let counters =
        server.map(|view| &view.own).filter(|counters| describe_our_requests(counters, &scan.rows));
    let rows = scan.measured();
    let queue = best_queue(rows, counters);
    let prefill = best_prefill(rows, counters, queue);
    let breakdown = Breakdown::of(rows, queue, prefill, inferred_queue_ms);
    Split { queue, prefill, breakdown }
}

/// Each request's time in the engine's queue, by its position among the rows.
fn inferred_waits(
    replay: Option<Replay>,
    engine: &Explanation,
    round_trip: Option<Nanos>,
) -> Vec<(usize, Nanos)> {
    let Some(limit) = engine.limit.filter(|limit| limit.kind != LimitKind::FrontEnd) else {
        return Vec::new();
    };
    // A replay tells the very moment at which a slot came free.
    if let Some(replay) = replay.filter(|replay| limit.slots() == Some(replay.slots as u64)) {
        // The request had to reach the server, and the token that freed its slot to reach us.
        let queued = |(row, wait): (usize, Nanos)| {
            (row, wait.saturating_sub(round_trip.unwrap_or_default()))
        };
        return replay.waits.into_iter().map(queued).collect();
    }
    let queued = |wait: &Wait| Some((wait.row, Nanos::from_millis_f64(wait.queued_ms())?));
    engine.waits().filter_map(queued).collect()
}

/// `waits` has the inferred queue time for each position in `rows`. Prefill is the rest of TTFT.
fn fill_in_inferred_parts(rows: &mut [Row], waits: &[(usize, Nanos)]) {
    for &(position, wait) in waits {
        let row = &mut rows[position];
        let prefill = row.prefill.map_or(Nanos::ZERO, |(prefill, _)| prefill);
        let longest_possible = row.ttft().unwrap_or_default().saturating_sub(prefill);
        row.queue.get_or_insert((wait.min(longest_possible), Source::Inferred));
    }
    for row in rows.iter_mut().filter(|row| !row.hides_reasoning) {
        if let (Some(ttft), Some((queue, _))) = (row.ttft(), row.queue) {
            row.prefill.get_or_insert((ttft.saturating_sub(queue), Source::Inferred));
        }
    }
}

/// Hidden reasoning is part of TTFT, so no other part can be found by subtraction.
fn has_hidden_reasoning(rows: &[Row]) -> bool {
    rows.iter().any(|row| row.hides_reasoning)
}

/// How many requests have a TTFT, or succeeded.
/// A server times only those that finish, which under
/// overload are the ones that waited least.
fn answered(rows: &[Row]) -> f64 {
    rows.iter().filter(|row| row.is_ok() || row.ttft().is_some()).count() as f64
}

/// The mean TTFT of the requests that `part` covers, as nearly as that is known.
fn ttft_of_same_requests(rows: &[Row], part: Part) -> Option<f64> {
    let finished_only = (part.count as f64) < answered(rows);
    mean_ms(rows, |row| row.ttft().filter(|_| row.is_ok() || !finished_only))
}

fn mean_ms(rows: &[Row], of: impl Fn(&Row) -> Option<Nanos>) -> Option<f64> {
    mean(rows.iter().filter(|row| row.is_counted()).filter_map(of).map(Nanos::millis))
}

/// Whether the server's means cover most of our requests, and fit in the time that we measured.
fn describe_our_requests(counters: &OwnCounters, rows: &[Row]) -> bool {
    let measured_ms = mean_ms(rows, |row| row.ttft().or(row.e2e())).unwrap_or(0.0);
    let reported_ms = counters.queue_ms.unwrap_or(0.0) + counters.prefill_ms.unwrap_or(0.0);
    counters.timed_requests >= Some(MIN_COVERAGE * answered(rows))
        && reported_ms <= measured_ms * MAX_EXCESS_FACTOR + MAX_EXCESS_MS
}

fn scraped_part(counters: &OwnCounters, mean_ms: Option<f64>) -> Option<Part> {
    Some(Part::new(counters.timed_requests? as u64, mean_ms?, None, Source::Prometheus))
}

fn best_queue(rows: &[Row], counters: Option<&OwnCounters>) -> Option<Part> {
    Part::of_rows(rows, |row| row.queue, Source::Server)
        .or_else(|| scraped_part(counters?, counters?.queue_ms))
        .or_else(|| Part::of_rows(rows, |row| row.queue, Source::Inferred))
}

fn best_prefill(rows: &[Row], counters: Option<&OwnCounters>, queue: Option<Part>) -> Option<Part> {
    Part::of_rows(rows, |row| row.prefill, Source::Server)
        .or_else(|| scraped_part(counters?, counters?.prefill_ms))
        .or_else(|| inferred_prefill(rows, queue?))
}

/// TTFT minus the queue time.
fn inferred_prefill(rows: &[Row], queue: Part) -> Option<Part> {
    if has_hidden_reasoning(rows) {
        return None;
    }
    if queue.source != Source::Prometheus {
        return Part::of_rows(rows, |row| row.prefill, Source::Inferred);
    }
    let mean_ms = (ttft_of_same_requests(rows, queue)? - queue.mean).max(0.0);
    Some(Part::new(queue.count, mean_ms, None, Source::Inferred))
}

/// TTFT minus queue and prefill. An inferred prefill already includes this time.
fn outside_ms(rows: &[Row], queue: Option<Part>, prefill: Part) -> Option<f64> {
    if has_hidden_reasoning(rows) || prefill.source == Source::Inferred {
        return None;
    }
    let is_queue_scraped = queue.is_some_and(|queue| queue.source == Source::Prometheus);
    if prefill.source == Source::Server && !is_queue_scraped {
        return mean_ms(rows, Row::outside);
    }
    let queue_ms = queue.map_or(0.0, |queue| queue.mean);
    Some((ttft_of_same_requests(rows, prefill)? - prefill.mean - queue_ms).max(0.0))
}

impl Breakdown {
    fn of(
        rows: &[Row],
        queue: Option<Part>,
        prefill: Option<Part>,
        inferred_queue_ms: Option<f64>,
    ) -> Self {
        let measured = |of: &dyn Fn(&Row) -> Option<Nanos>| {
            mean_ms(rows, of).map(|ms| Share { ms, source: Source::Client })
        };
        let connect = |row: &Row| row.connect.unwrap_or_default();
        let outside = prefill.and_then(|prefill| outside_ms(rows, queue, prefill));
        Self {
            client_wait: measured(&|row| Some(row.client_wait()?.saturating_sub(connect(row)))),
            connect: measured(&|row| row.sent.map(|_| connect(row))),
            queue: queue.map(Part::share),
            prefill: prefill.map(Part::share),
            outside: outside.map(|ms| Share { ms, source: Source::Inferred }),
            decode: measured(&Row::decode),
            inferred_queue_ms,
        }
    }
}
