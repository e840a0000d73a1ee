//! Splits a request's time into its parts, each from the best source that there is.

use serde::Serialize;
use tokentime_analysis::thresholds::{MOST, NOISE_MS, NOTABLE};
use tokentime_analysis::{Distribution, Figures, OwnCounters, Part, Row, Scan, Source, mean};
use tokentime_record::Nanos;

use crate::{Topology, TtftParts};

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
    /// From a prefill server to the first token, where the servers report it.
    pub hand_over: Option<Share>,
    pub decode: Option<Share>,
    /// The mean queue time by the token times alone, to compare with the server's.
    pub inferred_queue_ms: Option<f64>,
    /// `queue` and `prefill` with their distributions.
    #[serde(skip)]
    pub queue_part: Option<Part>,
    #[serde(skip)]
    pub prefill_part: Option<Part>,
}

/// The inferred queue times, by each request's index.
#[derive(Default)]
pub struct QueueTimes {
    inferred: Vec<(u64, Nanos)>,
    /// The server's own times are then only those of the decode pool.
    is_split: bool,
}

/// The parts of one request's TTFT.
#[derive(Clone, Copy)]
pub struct RequestParts {
    pub queue: Option<(Nanos, Source)>,
    pub prefill: Option<(Nanos, Source)>,
    /// What those leave of it, where the server timed the prefill.
    pub outside: Option<Nanos>,
}

impl QueueTimes {
    /// `waits` are in milliseconds, by position among the rows.
    pub(crate) fn new(
        rows: &[Row],
        waits: impl Iterator<Item = (usize, f64)>,
        is_split: bool,
    ) -> Self {
        let by_index =
            |(row, ms): (usize, f64)| Some((rows[row].index, Nanos::from_millis_f64(ms)?));
        let mut all = Vec::from_iter(waits.filter_map(by_index));
        all.sort_unstable();
        Self { inferred: all, is_split }
    }

    /// The server's figures where it gave them. An inferred prefill is the rest of TTFT.
    pub fn parts(&self, row: &Row) -> RequestParts {
        let (own_queue, own_prefill) =
            if self.is_split { (None, None) } else { (row.queue, row.prefill) };
        let reported = |span: Option<Nanos>| span.map(|span| (span, Source::Server));
        let inferred = || {
            let position =
                self.inferred.binary_search_by_key(&row.index, |&(index, _)| index).ok()?;
            let most = row.ttft()?.saturating_sub(own_prefill.unwrap_or_default());
            Some((self.inferred[position].1.min(most), Source::Inferred))
        };
        let queue = reported(own_queue).or_else(inferred);
        // Hidden reasoning is part of TTFT, so no other part can be found by subtraction.
        let ttft = row.ttft().filter(|_| !row.hides_reasoning);
        let rest = ttft.map(|all| all.saturating_sub(queue.map_or(Nanos::ZERO, |(span, _)| span)));
        RequestParts {
            queue,
            prefill: reported(own_prefill).or(queue.and(rest).map(|own| (own, Source::Inferred))),
            outside: rest.zip(own_prefill).map(|(rest, prefill)| rest.saturating_sub(prefill)),
        }
    }
}

impl Breakdown {
    pub(crate) fn of(scan: &Scan, figures: &Figures, times: &QueueTimes) -> Self {
        let counters = figures.server.as_ref().map(|view| &view.own);
        let counters =
            counters.filter(|own| !times.is_split && describe_our_requests(own, &scan.rows));
        let rows = scan.measured();
        let best = |of: fn(RequestParts) -> _, scraped: fn(&OwnCounters) -> Option<f64>| {
            let of_rows = |worst| part_of_rows(rows, |row| of(times.parts(row)), worst);
            let of_counters = || {
                let count = counters?.timed_requests? as u64;
                Some(Part::new(count, scraped(counters?)?, None, Source::Prometheus))
            };
            of_rows(Source::Server).or_else(of_counters).or_else(|| of_rows(Source::Inferred))
        };
        let queue = best(|parts| parts.queue, |own| own.queue_ms);
        let mut prefill = best(|parts| parts.prefill, |own| own.prefill_ms);
        let is_inferred = prefill.is_none_or(|part| part.source == Source::Inferred);
        let scraped_queue = queue.filter(|part| part.source == Source::Prometheus);
        let hides_reasoning = rows.iter().any(|row| row.hides_reasoning);
        let rest_ms =
            |of: Part, taken: f64| Some((ttft_of_same_requests(rows, of)? - taken).max(0.0));
        if let Some(queue) = scraped_queue.filter(|_| is_inferred) {
            let rest = rest_ms(queue, queue.mean).filter(|_| !hides_reasoning);
            prefill = rest.map(|ms| Part::new(queue.count, ms, None, Source::Inferred));
        }
        // An inferred prefill already includes the time outside the engine.
        let outside = prefill.filter(|_| !is_inferred && !hides_reasoning).and_then(|prefill| {
            match prefill.source == Source::Server && scraped_queue.is_none() {
                true => mean_ms(rows, |row| times.parts(row).outside),
                false => rest_ms(prefill, prefill.mean + queue.map_or(0.0, |part| part.mean)),
            }
        });
        let measured = |of: &dyn Fn(&Row) -> Option<Nanos>| {
            mean_ms(rows, of).map(|ms| Share { ms, source: Source::Client })
        };
        let connect = |row: &Row| row.connect.unwrap_or_default();
        let share = |part: Part| Share { ms: part.mean, source: part.source };
        Self {
            client_wait: measured(&|row| Some(row.client_wait()?.saturating_sub(connect(row)))),
            connect: measured(&|row| row.sent.map(|_| connect(row))),
            queue: queue.map(share),
            prefill: prefill.map(share),
            outside: outside.map(|ms| Share { ms, source: Source::Inferred }),
            hand_over: None,
            decode: measured(&Row::decode),
            inferred_queue_ms: mean(times.inferred.iter().map(|(_, wait)| wait.millis())),
            queue_part: queue,
            prefill_part: prefill,
        }
    }

    /// Takes the hand-over out of the prefill, which then also has any short wait for the prefill pool.
    pub(crate) fn set_hand_over(
        &mut self,
        parts: Option<TtftParts>,
        topology: &Topology,
    ) -> Option<()> {
        let (ms, (_, source)) = (parts?.hand_over?, topology.hand_over_ms?);
        let rest_ms = parts?.total() - ms - self.queue.map_or(0.0, |queue| queue.ms);
        self.hand_over = Some(Share { ms, source });
        self.prefill = Some(Share { ms: rest_ms.max(0.0), source: Source::Inferred });
        self.prefill_part = None;
        Some(())
    }
}

/// From the rows, if most of them have a value from a source as good as `worst`.
fn part_of_rows(
    rows: &[Row],
    of: impl Fn(&Row) -> Option<(Nanos, Source)>,
    worst: Source,
) -> Option<Part> {
    let mut source = Source::Client;
    let values = rows.iter().filter_map(of).filter(|&(_, own)| own <= worst);
    let all = Distribution::of(values.map(|(span, own)| {
        source = source.max(own);
        span.millis()
    }))?;
    (all.count as f64 >= MOST * answered(rows))
        .then(|| Part::new(all.count, all.mean, Some(all), source))
}

/// How many requests have a TTFT, or succeeded.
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
/// A server times only those that finish, which under overload are the ones that waited least.
fn describe_our_requests(counters: &OwnCounters, rows: &[Row]) -> bool {
    let measured_ms = mean_ms(rows, |row| row.ttft().or(row.e2e())).unwrap_or(0.0);
    let reported_ms = counters.queue_ms.unwrap_or(0.0) + counters.prefill_ms.unwrap_or(0.0);
    counters.timed_requests >= Some(MOST * answered(rows))
        && reported_ms <= measured_ms * (1.0 + NOTABLE) + NOISE_MS
}
