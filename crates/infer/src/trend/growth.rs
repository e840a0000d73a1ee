//! The one test of whether a wait keeps growing, for runs and for a sweep's points while they run.

use tokentime_analysis::thresholds::{CHANCE_STDS, MIN_CASES, NOTICEABLE_MS};
use tokentime_analysis::{Figures, Overlap, Row, Scan, ServerView, median, ratio, share};
use tokentime_record::{Class, Load, Nanos, Observed, RunTime, ServerSample};

use crate::events::FirstGap;

/// An open loop's backlog builds up for about this many times a request's time.
pub const BUILD_UP_LATENCIES: f64 = 2.0;
/// A wait must grow by this share of the time that passes, and a backlog by this share of arrivals.
const MIN_GROWTH: f64 = 0.02;
/// A wait that grows this many times as fast as time passes is that of one burst.
const BURST_SLOPE: f64 = 10.0;
const MIN_REQUESTS: usize = 4 * MIN_CASES;

/// When a request was due, and how long it waited.
#[derive(Clone, Copy)]
pub struct Wait {
    due: RunTime,
    ms: f64,
}

impl Wait {
    /// For its first token. `None` for a failure, and for a later turn, which is not due by the schedule.
    pub fn of(row: &Row) -> Option<Self> {
        let ms = row.first_token.unwrap_or(row.done).past(row.due).millis();
        (row.is_first_turn() && row.is_counted()).then_some(Self { due: row.due, ms })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Growth {
    /// The median wait in each quarter of the requests.
    pub ms_by_quarter: [f64; 4],
    /// What it grew by, as a share of the time that passed.
    pub slope: f64,
    pub arrived_per_s: f64,
}

impl Growth {
    /// `waits` are in the order of their due times.
    pub fn of(waits: &[Wait]) -> Option<Self> {
        let count = Some(waits.len()).filter(|&count| count >= MIN_REQUESTS)?;
        let quarters = [0, 1, 2, 3].map(|own| &waits[count * own / 4..count * (own + 1) / 4]);
        let ms_by_quarter @ [first, second, third, last] =
            quarters.map(|part| median(part.iter().map(|wait| wait.ms)).unwrap_or_default());
        let [start, .., end] = quarters.map(|part| part[part.len() / 2].due);
        let seconds = end.past(start).secs();
        let slope = ratio((last - first) / 1e3, seconds)?;
        // A queue that drains now and then is not growing: in a growing one, every late request waits.
        let grows = first.max(second) < third
            && third < last
            && quarters[3].iter().all(|wait| wait.ms > first)
            && last - first > NOTICEABLE_MS
            && slope > MIN_GROWTH;
        grows.then_some(Self { ms_by_quarter, slope, arrived_per_s: 0.75 * count as f64 / seconds })
    }
}

/// Where a queue grew.
#[derive(Clone, Copy, Debug)]
pub enum Queue {
    BeforeFirstToken(Growth),
    BeforeSecondToken(Growth),
    /// In the client, or in a batch that takes in every request and slows down.
    Elsewhere,
}

impl Queue {
    pub(super) fn of(scan: &Scan, figures: &Figures) -> Option<Self> {
        let run = &figures.run;
        let is_open = |load| matches!(load, Load::Open { .. });
        let of_class = |(class, number): (&Class, u8)| {
            let rows = scan
                .rows
                .iter()
                .filter(|row| row.class == Some(number) && is_open(class.workload.load));
            Self::in_rounds(&[&Vec::from_iter(rows.cloned())])
        };
        match &run.observed {
            // Other clients may send a batch all at once, and then no more.
            Some(Observed::Proxy) => Self::in_rounds(&scan.rounds()).filter(
                |own| matches!(own, Self::BeforeFirstToken(growth) if growth.slope < BURST_SLOPE),
            ),
            Some(_) => [&figures.prefill_server, &figures.server]
                .into_iter()
                .flatten()
                .find_map(Self::in_gauges),
            None if is_open(run.workload.load) => Self::in_rounds(&scan.rounds()),
            None => run.classes.iter().zip(0..=u8::MAX).find_map(of_class),
        }
    }

    /// A request waits for about as long as the server takes to finish those that are waiting.
    fn in_gauges(server: &ServerView) -> Option<Self> {
        let served_per_s = ratio(server.requests?, server.seconds()?)?;
        let wait = |own: &ServerSample| {
            Some(Wait { due: own.at, ms: ratio(own.waiting? * 1e3, served_per_s)? })
        };
        let growth = Growth::of(&Vec::from_iter(server.fresh_samples.iter().filter_map(wait)))?;
        Some(Self::BeforeFirstToken(Growth {
            arrived_per_s: served_per_s * (1.0 + growth.slope),
            ..growth
        }))
    }

    fn in_rounds(rounds: &[&[Row]]) -> Option<Self> {
        let rows =
            Some(rounds).filter(|all| all.iter().all(|rows| !rows.is_empty())).map(overlaid)?;
        let growth = |ms: fn(&Row) -> Option<f64>| {
            let waits = rows.iter().filter_map(|&(due, row)| Some(Wait { due, ms: ms(row)? }));
            let all = Growth::of(&Vec::from_iter(waits))?;
            Some(Growth { arrived_per_s: all.arrived_per_s / rounds.len() as f64, ..all })
        };
        // A request that was cut off before its first token is left out: its real wait is unknown.
        if let Some(growth) = growth(|row| Some(row.ttft().or(row.e2e())?.millis())) {
            return Some(Self::BeforeFirstToken(growth));
        }
        let last_gaps = rows[rows.len() * 3 / 4..].iter().filter_map(|(_, row)| FirstGap::of(row));
        if share(last_gaps.map(|gap| gap.is_slow)) >= Some(0.5)
            && let Some(growth) = growth(|row| Some(FirstGap::of(row)?.ms))
        {
            return Some(Self::BeforeSecondToken(growth));
        }
        let has_backlog = |rows: &&[Row]| backlog_grows(rows) == Some(true);
        let grows = growth(|row| Some(Wait::of(row)?.ms)).is_some()
            || (!rounds.is_empty() && rounds.iter().all(has_backlog));
        grows.then_some(Self::Elsewhere)
    }
}

/// Each round starts with no queue, so rounds are laid over one another: each request with how long
/// after its round's start it came, in that order.
fn overlaid<'a>(rounds: &[&'a [Row]]) -> Vec<(RunTime, &'a Row)> {
    let since_start = |rows: &&'a [Row]| {
        let start = rows[0].due;
        rows.iter().map(move |row| (RunTime::START + row.due.past(start), row))
    };
    let mut all = Vec::from_iter(rounds.iter().flat_map(since_start));
    all.retain(|(_, row)| row.is_first_turn());
    all.sort_by_key(|&(at, _)| at);
    all
}

/// A server that admits everything slows down instead, so ever more requests are in it.
fn backlog_grows(rows: &[Row]) -> Option<bool> {
    let rows = Vec::from_iter(rows.iter().filter(|row| Wait::of(row).is_some()));
    let first_third = rows.get(..rows.len() / 3).filter(|_| rows.len() >= MIN_REQUESTS)?;
    let usual = median(first_third.iter().map(|row| row.done.past(row.due).secs()))?;
    let start = rows[0].due + Nanos::from_millis_f64(usual * (BUILD_UP_LATENCIES * 1e3))?;
    let end = rows[rows.len() - 1].due;
    let third = end.since(start)?.secs() / 3.0;
    let edge = |number: f64| -> RunTime { start + Nanos::new((third * number * 1e9) as u64) };
    let backlog = Overlap::of(rows.iter().map(|row| (row.due, row.done)));
    let [first, second, last] =
        [0.0, 1.0, 2.0].map(|number| backlog.mean(edge(number), edge(number + 1.0)));
    let (first, second, last) = (first?, second?, last?);
    let arrivals = 2.0 * third * rows.len() as f64 / end.past(rows[0].due).secs();
    // The backlog varies by chance by about its square root.
    let chance = 1.0 + CHANCE_STDS * first.sqrt();
    Some(
        third > usual
            && first < second
            && second < last
            && last - first > chance.max(MIN_GROWTH * arrivals),
    )
}
