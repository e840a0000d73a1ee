//! The figures that runs are compared by, each with what tells how sure it is.

use serde::Serialize;
use tokentime_analysis::{ITL_SHARE, Row, mean, ratio};
use tokentime_record::{Arrival, Load, Nanos, RunTime, Statistics};

use crate::interval::{MIN_VALUES, Proportion, Sample, Series};
use crate::{Analysis, Summary};

/// With random arrivals, a run may by chance have had no two requests in each other's way. So its
/// mean TTFT is allowed one more request, which waits this many times the mean, or else a whole
/// request's time for a slot.
const UNSEEN_WAIT: f64 = 2.0;
const ENOUGH_TO_MEET_A_QUEUE: usize = 300;
const ENOUGH_FOR_THE_TAIL_TO_MEET_ONE: usize = 1000;
/// With fewer requests a p99 is only the slowest of a handful, and has no interval.
const MIN_FOR_TAIL: usize = 20;
/// The share of requests that one burst of arrivals makes miss, over the root of their number.
const BURST_MISSES: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    Ttft,
    Tpot,
    E2e,
    /// A request's end-to-end latency divided by its output tokens.
    PerToken,
    OutputTokensPerS,
    TtftP50,
    TtftP99,
    TpotP99,
    ItlP99,
    E2eP99,
    /// The share of requests that met the SLOs.
    Attainment,
    /// The share of requests that failed.
    Failures,
    /// The share of replies that were broken or wrong. Only a comparison has it.
    Answers,
}

/// A figure of one run.
#[derive(Clone, Debug)]
pub(crate) struct Estimate {
    pub(crate) value: f64,
    /// The requests that it comes from.
    pub(crate) count: usize,
    /// `None` for a file's summary, or for too few requests.
    pub(crate) basis: Option<Basis>,
    /// The worst value that this run alone gives reason to expect of the same server.
    pub(crate) worst_by_chance: f64,
}

#[derive(Clone, Debug)]
pub(crate) enum Basis {
    Mean(Series),
    /// With the percentile's share.
    Percentile(Sample, f64),
    Share(Proportion),
}

impl Estimate {
    /// The same in bounded memory.
    pub(crate) fn thinned(mut self) -> Self {
        if let Some(Basis::Percentile(sample, _)) = &mut self.basis {
            sample.thin();
        }
        self
    }
}

impl Metric {
    pub const MEANS: [Self; 5] =
        [Self::Ttft, Self::Tpot, Self::E2e, Self::PerToken, Self::OutputTokensPerS];
    const OTHERS: [Self; 8] = [
        Self::TtftP50,
        Self::TtftP99,
        Self::TpotP99,
        Self::ItlP99,
        Self::E2eP99,
        Self::Attainment,
        Self::Failures,
        Self::Answers,
    ];

    pub fn all() -> impl Iterator<Item = Self> + Clone {
        Self::MEANS.into_iter().chain(Self::OTHERS)
    }

    pub fn is_mean(self) -> bool {
        Self::MEANS.contains(&self)
    }

    fn is_tail(self) -> bool {
        matches!(self, Self::TtftP99 | Self::TpotP99 | Self::ItlP99 | Self::E2eP99)
    }

    /// It is a share of requests, and changes by points and not by a factor.
    pub fn is_share(self) -> bool {
        matches!(self, Self::Attainment | Self::Failures | Self::Answers)
    }

    pub fn is_higher_better(self) -> bool {
        matches!(self, Self::OutputTokensPerS | Self::Attainment)
    }

    /// As the run's own report gives it.
    pub fn value_in(self, summary: &Summary) -> Option<f64> {
        let all = &summary.latency_stats;
        let p99 = |figures: Option<Statistics>| figures?.p99;
        match self {
            Self::Ttft => all.ttft?.mean,
            Self::Tpot => all.tpot?.mean,
            Self::E2e => all.e2e?.mean,
            Self::PerToken => all.per_token?.mean,
            Self::OutputTokensPerS => summary.throughput.output_tokens_per_s,
            Self::TtftP50 => all.ttft?.p50,
            Self::TtftP99 => p99(all.ttft),
            Self::TpotP99 => p99(all.tpot),
            Self::ItlP99 => p99(all.itl),
            Self::E2eP99 => p99(all.e2e),
            Self::Answers => None,
            Self::Attainment => summary.slo.as_ref()?.attainment,
            Self::Failures => {
                ratio(summary.requests.failures()? as f64, summary.requests.total as f64)
            }
        }
    }

    /// One request's value. Throughput, the gaps and attainment have none.
    pub(crate) fn latency_ms(self, row: &Row) -> Option<f64> {
        match self {
            Self::Ttft | Self::TtftP50 | Self::TtftP99 => row.ttft().map(Nanos::millis),
            Self::Tpot | Self::TpotP99 => row.tpot_ms(),
            Self::E2e | Self::E2eP99 => row.e2e().map(Nanos::millis),
            Self::PerToken => row.per_token_ms(),
            Self::OutputTokensPerS
            | Self::ItlP99
            | Self::Attainment
            | Self::Failures
            | Self::Answers => None,
        }
    }

    pub(crate) fn estimate_in(self, side: &Analysis) -> Option<Estimate> {
        let has_ratio = |&value: &f64| value > 0.0 || self.is_share();
        let value = self.value_in(&side.summary).filter(has_ratio)?;
        let rows = side.measured_rows();
        let percentile = |share| {
            let values = Vec::from_iter(rows.iter().filter_map(|row| self.latency_ms(row)));
            let by_chance = Vec::from_iter(self.chance_values(rows).into_iter().flatten());
            Some(Basis::Percentile(Sample::of(&by_chance, share)?.with_values(values), share))
        };
        let basis = match self {
            Self::TtftP50 => percentile(0.5),
            _ if self.is_tail() && rows.len() < MIN_FOR_TAIL => None,
            Self::TtftP99 | Self::TpotP99 | Self::E2eP99 => percentile(0.99),
            Self::ItlP99 => gaps(side).map(|sample| Basis::Percentile(sample, ITL_SHARE)),
            Self::Attainment => {
                let outcomes = rows.iter().filter_map(|row| row.meets_slos).map(f64::from);
                let latencies = [Self::Ttft, Self::Tpot].into_iter();
                let series = latencies.filter_map(|metric| Series::of(&metric.residuals(rows)));
                Proportion::of(&Vec::from_iter(outcomes), series).map(Basis::Share)
            }
            Self::Failures => {
                Some(Basis::Share(Proportion::of_count(value, side.summary.requests.total)))
            }
            _ => Series::of(&self.residuals(rows)).map(Basis::Mean),
        };
        let mut estimate = Estimate { value, count: rows.len(), basis, worst_by_chance: value };
        estimate.worst_by_chance = self.worst_by_chance(&estimate, side);
        Some(estimate)
    }

    fn worst_by_chance(self, estimate: &Estimate, side: &Analysis) -> f64 {
        let (rows, summary) = (side.measured_rows(), &side.summary);
        let slowest = || rows.iter().filter_map(|row| self.latency_ms(row)).reduce(f64::max);
        let seen = match self.bounds(estimate, summary) {
            Some([low, high]) => {
                if self.is_higher_better() {
                    low
                } else {
                    high
                }
            }
            None => slowest().unwrap_or(estimate.value),
        };
        let is_random = Self::Ttft.has_rare_waits(summary);
        let count = summary.requests.total.max(1) as f64;
        let enough =
            if self.is_tail() { ENOUGH_FOR_THE_TAIL_TO_MEET_ONE } else { ENOUGH_TO_MEET_A_QUEUE };
        match self {
            Self::Failures => estimate.value + 1.0 / count,
            Self::Attainment if is_random => seen - BURST_MISSES / count.sqrt(),
            Self::Attainment => seen - 1.0 / count,
            // It is mostly that of the arrivals. A server that falls behind shows in its latencies.
            Self::OutputTokensPerS if is_random && !rows.is_empty() => 0.0,
            // A short run may have had no request in another's way.
            Self::Ttft | Self::TtftP50 | Self::TtftP99 | Self::E2e | Self::E2eP99
                if is_random && rows.len() < enough =>
            {
                seen + Self::E2e.value_in(summary).unwrap_or(0.0)
            }
            _ => seen,
        }
    }

    /// The 95% confidence interval of the figure in one run.
    pub fn interval_in(self, run: &Analysis) -> Option<[f64; 2]> {
        self.bounds(&self.estimate_in(run)?, &run.summary)
    }

    fn bounds(self, Estimate { value, basis, .. }: &Estimate, run: &Summary) -> Option<[f64; 2]> {
        match basis.as_ref()? {
            Basis::Percentile(sample, share) => Some(sample.bounds(*share, 1.0)),
            Basis::Share(share) => {
                let [below, above] = share.widths();
                Some([value - below, value + above])
            }
            Basis::Mean(_) => *run.intervals.get(&self)?,
        }
    }

    /// The same, of a mean or of the throughput.
    pub(crate) fn interval(self, summary: &Summary, rows: &[Row]) -> Option<[f64; 2]> {
        let value = self.value_in(summary).filter(|&value| value > 0.0)?;
        let series = Series::of(&self.residuals(rows))?;
        let slot_wait = Self::E2e.value_in(summary).unwrap_or(0.0) / value;
        let unseen = if self.has_rare_waits(summary) { UNSEEN_WAIT.max(slot_wait) } else { 0.0 };
        let above = series.upper_width().hypot(series.t() * unseen / rows.len() as f64);
        Some([value / series.lower_width().exp(), value * above.exp()])
    }

    /// Whether the figure depends on bursts that a run may not have met.
    pub(crate) fn has_rare_waits(self, summary: &Summary) -> bool {
        let load = summary.run.workload.load;
        self == Self::Ttft
            && matches!(load, Load::Open { arrival, .. } if arrival != Arrival::Constant)
    }

    /// For each row, its value if that tells how the figure varies by chance. An opening burst is
    /// the same in every run, and would pass for a drift.
    fn chance_values(self, rows: &[Row]) -> Vec<Option<f64>> {
        let later = rows.iter().filter(|row| !row.is_in_opening).count();
        let keeps_opening = later < MIN_VALUES.max(rows.len() / 2);
        let value =
            |row: &Row| self.latency_ms(row).filter(|_| keeps_opening || !row.is_in_opening);
        rows.iter().map(value).collect()
    }

    /// For each row, its share in the relative error of a mean or of the throughput. Empty if too
    /// few rows have a value.
    pub(crate) fn residuals(self, rows: &[Row]) -> Vec<f64> {
        if self == Self::OutputTokensPerS {
            return throughput_residuals(rows).unwrap_or_default();
        }
        let values = self.chance_values(rows);
        let count = values.iter().flatten().count();
        let centre = mean(values.iter().flatten().copied())
            .filter(|&centre| centre > 0.0 && count >= MIN_VALUES);
        let Some(centre) = centre else { return Vec::new() };
        let weight = rows.len() as f64 / count as f64;
        values.iter().map(|value| value.map_or(0.0, |ms| (ms / centre - 1.0) * weight)).collect()
    }
}

impl std::fmt::Display for Metric {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Each request brings its tokens, and an equal part of every moment that it was in flight. The
/// request that ends an idle time brings that too.
fn throughput_residuals(rows: &[Row]) -> Option<Vec<f64>> {
    let mut events: Vec<(RunTime, bool, u32)> = Vec::with_capacity(2 * rows.len());
    for (row, position) in rows.iter().zip(0..).filter(|(row, _)| row.has_start) {
        if let Some(sent) = row.sent {
            events.extend([(sent, false, position), (row.done.max(sent), true, position)]);
        }
    }
    events.sort_unstable();
    let mut seconds = vec![0.0; rows.len()];
    let (mut before, mut in_flight, mut each_so_far) = (events.first()?.0, 0.0, 0.0);
    for (at, is_end, position) in events {
        let (passed, own) = (at.past(before).secs(), &mut seconds[position as usize]);
        match ratio(passed, in_flight) {
            Some(part) => each_so_far += part,
            None => *own += passed,
        }
        *own += if is_end { each_so_far } else { -each_so_far };
        in_flight += if is_end { -1.0 } else { 1.0 };
        before = at;
    }
    let tokens = |row: &Row| f64::from(row.output_tokens.filter(|_| row.is_counted()).unwrap_or(0));
    let usual_tokens = mean(rows.iter().map(tokens))?;
    let usual_seconds = mean(seconds.iter().copied())?;
    let residual = |(row, own): (&Row, f64)| {
        Some(ratio(tokens(row), usual_tokens)? - ratio(own, usual_seconds)?)
    };
    rows.iter().zip(seconds).map(residual).collect()
}

/// One slow step gives a long gap to every stream, so the gaps are worth far fewer than their
/// number. How the requests' counts of long gaps vary tells how many, and so does how their TPOTs do.
fn gaps(side: &Analysis) -> Option<Sample> {
    let rows = side.measured_rows();
    let itl = side.summary.latency_ms.itl?;
    let count = itl.count as f64;
    let excess = |row: &Row| {
        let expected = f64::from(row.events.saturating_sub(1)) * (1.0 - ITL_SHARE);
        Some((f64::from(row.long_gaps?) - expected) * rows.len() as f64 / count)
    };
    let series = Series::of(&Vec::from_iter(rows.iter().map(|row| excess(row).unwrap_or(0.0))))?;
    let size = match rows.iter().any(|row| row.long_gaps.is_some()) {
        true => ratio(ITL_SHARE * (1.0 - ITL_SHARE), series.variance_of_mean()).unwrap_or(count),
        false => rows.len() as f64,
    };
    let of_mean = Series::of(&Metric::Tpot.residuals(rows)).map(|all| all.variance_of_mean());
    let by_tpot = of_mean.and_then(|variance| ratio((itl.std / itl.mean).powi(2), variance));
    let percentiles = Some(side.gap_percentiles.clone()).filter(|all| !all.is_empty())?;
    Some(Sample::new(percentiles, size.min(by_tpot.unwrap_or(count)).min(count), series.t()))
}
