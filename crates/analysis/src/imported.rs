//! Checks another tool's file: its summary against its requests, and its duration against its rate.

use serde::Serialize;
use tokentime_record::{Load, Origin, Statistics};

use crate::thresholds::{CHANCE_STDS, CLEARLY_LONGER};
use crate::{Latencies, Requests, Throughput, Tokens};

/// Files round their figures, and time their runs from a little outside the requests.
const TOLERANCE: f64 = 0.002;
/// Where no longest latency is known, it is taken for this many times the usual one.
const LONGEST_TIMES_USUAL: f64 = 3.0;
/// A cap that holds requests back is full for most of the run, so at least this full on average.
const CAP_SHARE: f64 = 0.5;
/// A server that falls behind keeps its last requests waiting for the whole overrun. Their
/// latency must show at least this share of it.
const BACKLOG_SHARE: f64 = 0.5;

/// Our figures for a file.
pub(crate) struct Totals<'a> {
    pub(crate) requests: &'a Requests,
    pub(crate) tokens: &'a Tokens,
    pub(crate) throughput: &'a Throughput,
    pub(crate) duration_s: Option<f64>,
    pub(crate) latency_stats: &'a Latencies<Statistics>,
}

#[derive(Debug, Serialize)]
pub struct Imported {
    #[serde(flatten)]
    pub origin: Origin,
    /// Where the file's own summary is not what its requests give under our definitions.
    pub differences: Vec<Difference>,
    #[serde(skip)]
    pub off_schedule: Option<OffSchedule>,
}

const THROUGHPUT: &str = "output tokens/s";

#[derive(Debug, Serialize)]
pub struct Difference {
    pub figure: &'static str,
    pub stated: f64,
    pub ours: f64,
}

impl Imported {
    pub(crate) fn new(origin: &Origin, totals: &Totals) -> Self {
        let differences = if origin.covers_run { differences(origin, totals) } else { Vec::new() };
        let off_schedule = OffSchedule::of(origin, totals);
        let mut origin = origin.clone();
        if let Some(OffSchedule { asked_per_s, planned_s, took_s, cause: Cause::Unknown }) =
            off_schedule
        {
            origin.remarks.push(format!("At its {asked_per_s} requests per second, sending would take {planned_s:.1} s, but the run took {took_s:.1} s. Its latencies do not explain that, so the real load was probably another."));
        }
        if differences.iter().any(|one| one.figure == THROUGHPUT)
            && let Some((stated, ours)) = origin.stated.duration_s.zip(totals.duration_s)
            && stated > ours
        {
            origin.remarks.push(format!("Its duration is {:.0} ms longer than the time from its first request to its last token, which lowers its throughput.", (stated - ours) * 1e3));
        }
        Self { origin, differences, off_schedule }
    }
}

/// A run whose duration does not fit its rate, as far as its totals tell.
#[derive(Clone, Copy, Debug)]
pub struct OffSchedule {
    pub asked_per_s: f64,
    pub planned_s: f64,
    pub took_s: f64,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug)]
pub enum Cause {
    /// The client's limit on concurrency.
    Cap(u32),
    Server,
    Unknown,
}

impl OffSchedule {
    pub(crate) fn of(origin: &Origin, totals: &Totals) -> Option<Self> {
        let Load::Open { rate, cap, .. } = origin.load.filter(|_| !origin.has_due)? else {
            return None;
        };
        let requests = totals.requests.total as f64;
        let took_s = totals.duration_s?;
        let planned_s = requests / rate;
        let stretch = CLEARLY_LONGER + CHANCE_STDS / requests.sqrt();
        let usual_s = latency_s(totals, |figures| figures.p50.or(figures.mean))?;
        let mean_s = latency_s(totals, |figures| figures.mean).unwrap_or(usual_s);
        let longest_s = latency_s(totals, |figures| figures.max.or(figures.p99))
            .unwrap_or(LONGEST_TIMES_USUAL * usual_s);
        let full_cap = cap.filter(|&cap| requests * mean_s / took_s >= CAP_SHARE * f64::from(cap));
        let overrun_s = took_s - planned_s * stretch;
        // Under overload the usual latency is mostly backlog, and would excuse any overrun.
        let ttft_s =
            totals.latency_stats.ttft.and_then(|ttft| ttft.p50.or(ttft.mean)).map(|ms| ms / 1e3);
        let decoding_s = ttft_s.filter(|_| !origin.came_whole).map(|ttft_s| usual_s - ttft_s);
        let unhindered_s = [decoding_s, origin.lightest_e2e_ms.map(|ms| ms / 1e3)]
            .into_iter()
            .flatten()
            .fold(usual_s, f64::min);
        let cause = match full_cap {
            Some(cap) if overrun_s > longest_s.min(LONGEST_TIMES_USUAL * usual_s) => {
                Cause::Cap(cap)
            }
            _ if took_s * stretch < (requests - 1.0) / rate => Cause::Unknown,
            _ if overrun_s <= LONGEST_TIMES_USUAL * unhindered_s => return None,
            _ if longest_s >= BACKLOG_SHARE * overrun_s => Cause::Server,
            _ => Cause::Unknown,
        };
        (requests > 0.0).then_some(Self { asked_per_s: rate, planned_s, took_s, cause })
    }
}

/// One statistic of the end-to-end latency, or else an estimate of it from TTFT and TPOT.
fn latency_s(totals: &Totals, of: fn(Statistics) -> Option<f64>) -> Option<f64> {
    let known = totals.latency_stats;
    let by_parts = || {
        let decode = || Some(of(known.tpot?)? * totals.tokens.output_per_request?);
        let usual_decode = || Some(known.e2e?.p50? - known.ttft?.p50?);
        Some(of(known.ttft?)? + decode().or_else(usual_decode)?)
    };
    known.e2e.and_then(of).or_else(by_parts).map(|ms| ms / 1e3)
}

fn differences(Origin { stated, .. }: &Origin, totals: &Totals) -> Vec<Difference> {
    let ours = totals.latency_stats;
    let count = |count: Option<u64>| count.map(|count| count as f64);
    let mean = |figures: Option<Statistics>| figures?.mean;
    let pairs = [
        ("successes", count(stated.ok), Some(totals.requests.ok as f64)),
        ("output tokens", count(stated.output_tokens), count(totals.tokens.output)),
        (THROUGHPUT, stated.output_tokens_per_s, totals.throughput.output_tokens_per_s),
        ("mean TTFT", mean(stated.ttft_ms), mean(ours.ttft)),
        ("mean TPOT", mean(stated.tpot_ms), mean(ours.tpot)),
        ("mean ITL", mean(stated.itl_ms), mean(ours.itl)),
        ("mean end to end", mean(stated.e2e_ms), mean(ours.e2e)),
    ];
    let differs = |(figure, stated, ours): (_, Option<f64>, Option<f64>)| {
        let (stated, ours) = stated.zip(ours)?;
        ((stated - ours).abs() > TOLERANCE * ours).then_some(Difference { figure, stated, ours })
    };
    pairs.into_iter().filter_map(differs).collect()
}
