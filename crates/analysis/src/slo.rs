//! Attainment and goodput. Latencies count from when a request was due.

use serde::Serialize;
use tokentime_record::{
    Entry, Manifest, Nanos, Run, RunTime, Slo, SloMetric, Statistic, Statistics, Status,
};

use crate::distribution::{linear_percentile, mean, ratio};
use crate::{Distribution, Latencies, Row};

/// Keeps a share such as 99 of 100 from falling short of 0.99 by rounding.
const ROUNDING: f64 = 1e-12;

/// Why the SLOs were missed, or could not be judged.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unmet {
    /// A limit on a statistic.
    Statistic,
    /// Too many requests failed, or were over a limit.
    Attainment,
    /// The limits held only because the run was short.
    QueueGrows,
    /// Replies were degenerate, wrong or crossed, however quick they were.
    BrokenAnswers,
    NotMeasured,
    Invalid,
    Partial,
    /// A sweep's point was too short, too near the limit, or spoiled.
    Inconclusive,
}

impl Unmet {
    pub fn is_miss(self) -> bool {
        matches!(self, Self::Statistic | Self::Attainment | Self::QueueGrows | Self::BrokenAnswers)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct SloResult {
    /// The verdict. Absent if it could not be judged.
    pub met: Option<bool>,
    /// Absent if they were met.
    pub reason: Option<Unmet>,
    pub required_attainment: f64,
    /// The share of requests that missed no limit on each request. Absent if there is no such
    /// limit, or if some could not be judged. A limit on a statistic that was missed counts too.
    pub attainment: Option<f64>,
    /// Of the requests that succeeded and met every objective.
    pub goodput_requests_per_s: Option<f64>,
    pub goodput_output_tokens_per_s: Option<f64>,
    pub objectives: Vec<Objective>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Objective {
    pub metric: SloMetric,
    pub limit_ms: f64,
    /// The share of requests within the limit.
    pub attainment: Option<f64>,
    /// These three are absent for a limit on each request.
    pub statistic: Option<Statistic>,
    /// It is infinite, and so null in JSON, if the percentile falls on a request that failed.
    pub value_ms: Option<f64>,
    pub met: Option<bool>,
    #[serde(skip)]
    pub slo: Slo,
}

/// What `metric` limits in one request. It is infinite if the request can never meet a limit, and
/// for one that was cut off it is the least that it could have been.
pub fn latency_ms(row: &Row, metric: SloMetric) -> Option<f64> {
    let since_due = |at: RunTime| at.past(row.due).millis();
    let so_far = (!row.is_ok()).then(|| since_due(row.done));
    match metric {
        _ if !row.is_counted() => Some(f64::INFINITY),
        SloMetric::Ttft | SloMetric::FirstAnswer if row.is_ok() && row.is_unanswered => {
            Some(f64::INFINITY)
        }
        SloMetric::Ttft => row.first_token.map(since_due).or(so_far),
        SloMetric::FirstAnswer => {
            row.first_answer.map(since_due).or(so_far).or(row.first_token.map(|_| f64::INFINITY))
        }
        SloMetric::E2e => Some(since_due(row.done)),
        SloMetric::Tpot => row.tpot_ms(),
        SloMetric::Itl => {
            row.longest_gap().filter(|_| !row.gap_stats.is_one_burst).map(Nanos::millis)
        }
    }
}

/// A failed request counts as slower than any other, but is left out of a mean.
pub fn statistic_of(values: impl Iterator<Item = f64>, statistic: Statistic) -> Option<f64> {
    let Statistic::Percentile(percent) = statistic else {
        return mean(values.filter(|value| value.is_finite()));
    };
    let mut sorted = Vec::from_iter(values);
    sorted.sort_unstable_by(f64::total_cmp);
    // Between two infinite values, interpolation gives no number.
    linear_percentile(&sorted, percent / 100.0)
        .map(|ms| if ms.is_nan() { f64::INFINITY } else { ms })
}

/// The statistic that `slo` limits. That of the gaps, and that of a file's summary, is the report's own.
fn value_ms(slo: &Slo, rows: &[Row], reported: &Latencies<Statistics>) -> Option<f64> {
    let statistic = slo.statistic?;
    if slo.metric != SloMetric::Itl && !rows.is_empty() {
        // Requests that were cut off are the slow ones, but they say nothing until they are late.
        let is_known = |row: &&Row| row.status == Status::Ok || meets(row, *slo) == Some(false);
        let values = rows
            .iter()
            .filter(|row| row.stage.is_none())
            .filter(is_known)
            .filter_map(|row| latency_ms(row, slo.metric));
        let has_any = rows.iter().any(|row| row.is_ok() && latency_ms(row, slo.metric).is_some());
        return statistic_of(values, statistic).filter(|_| has_any || !rows.iter().any(Row::is_ok));
    }
    let all = match slo.metric {
        SloMetric::Ttft => reported.ttft,
        SloMetric::FirstAnswer => reported.first_answer,
        SloMetric::E2e => reported.e2e,
        SloMetric::Tpot => reported.tpot,
        SloMetric::Itl => reported.itl,
    }?;
    match statistic {
        Statistic::Mean => all.mean,
        Statistic::Percentile(50.0) => all.p50,
        Statistic::Percentile(90.0) => all.p90,
        Statistic::Percentile(95.0) => all.p95,
        Statistic::Percentile(99.0) => all.p99,
        Statistic::Percentile(_) => None,
    }
}

/// `None` if the request ended well but what `slo` limits was not measured.
pub fn meets(row: &Row, slo: Slo) -> Option<bool> {
    if !row.is_counted() {
        return Some(false);
    }
    let is_in_time = |at: RunTime| at.past(row.due) <= slo.limit;
    // One that was cut off misses only if it was already past the limit.
    let if_cut_off = (!row.is_ok()).then(|| is_in_time(row.done));
    let has_one_token = row.streamed_tokens().or(row.output_tokens) <= Some(1);
    match slo.metric {
        SloMetric::Ttft | SloMetric::FirstAnswer if row.is_ok() && row.is_unanswered => Some(false),
        SloMetric::Ttft => row.first_token.map(is_in_time).or(if_cut_off),
        // A stream that ended while still reasoning never answered.
        SloMetric::FirstAnswer => {
            row.first_answer.map(is_in_time).or(if_cut_off).or(row.first_token.map(|_| false))
        }
        SloMetric::E2e => Some(is_in_time(row.done)),
        SloMetric::Tpot if row.is_ok() => {
            row.tpot_ms().map(|tpot| tpot <= slo.limit.millis()).or(has_one_token.then_some(true))
        }
        SloMetric::Tpot => {
            let allowed = slo.limit.millis()
                * f64::from(row.asked_output_tokens.unwrap_or(u32::MAX).saturating_sub(1));
            Some(row.first_token.is_none_or(|first| row.done.past(first).millis() <= allowed))
        }
        SloMetric::Itl if row.is_ok() => row
            .longest_gap()
            .filter(|_| !row.gap_stats.is_one_burst)
            .map(|gap| gap <= slo.limit)
            .or(has_one_token.then_some(true)),
        SloMetric::Itl => Some(
            row.longest_gap().max(row.last_token.map(|last| row.done.past(last)))
                <= Some(slo.limit),
        ),
    }
}

fn per_request(slos: &[Slo]) -> Vec<Slo> {
    slos.iter().copied().filter(|slo| slo.statistic.is_none()).collect()
}

/// Sets `meets_slos` in each row. One miss decides it, even if another objective was not measured.
///
/// Once a limit on a statistic is missed, the requests over it are no longer good ones.
pub(crate) fn judge(rows: &mut [Row], run: &Manifest, itl: Option<Distribution>) {
    for class in (0..=u8::MAX).take(run.classes.len()).map(Some) {
        let of_class = rows.iter_mut().filter(|row| row.class == class);
        judge_each(of_class, &per_request(run.slos_of(class)));
    }
    let (all, mut slos) = (&run.slos, per_request(&run.slos));
    if slos.is_empty() || !run.classes.is_empty() {
        return;
    }
    let reported = Latencies { itl: itl.map(Statistics::from), ..Latencies::default() };
    slos.extend(all.iter().filter(|slo| value_ms(slo, rows, &reported) > Some(slo.limit.millis())));
    judge_each(rows.iter_mut(), &slos);
}

fn judge_each<'a>(rows: impl Iterator<Item = &'a mut Row>, slos: &[Slo]) {
    for row in rows.filter(|row| row.stage.is_none() && !slos.is_empty()) {
        let verdicts = || slos.iter().map(|&slo| meets(row, slo));
        row.meets_slos = if verdicts().any(|met| met == Some(false)) {
            Some(false)
        } else if verdicts().all(|met| met == Some(true)) {
            Some(true)
        } else {
            None
        };
    }
}

/// The requests that were never sent, and how many of them were already past `limit`.
fn unsent(run: &Run, limit: Option<Nanos>) -> (f64, f64) {
    let (mut all, mut late) = (0.0, 0.0);
    for entry in &run.log {
        let Entry::Unsent { count, first_due, until, .. } = *entry else { continue };
        // Their due times are taken to be evenly spread.
        let longest_wait = until.past(first_due);
        let late_share = limit.and_then(|limit| {
            ratio(longest_wait.saturating_sub(limit).secs(), longest_wait.secs())
        });
        all += count as f64;
        late += (count as f64 * late_share.unwrap_or(0.0)).round();
    }
    (all, late)
}

impl SloResult {
    pub fn decide(&mut self, reason: Option<Unmet>) {
        self.met = reason.map_or(Some(true), |reason| reason.is_miss().then_some(false));
        self.reason = reason;
    }

    pub fn falls_short(&self, share: Option<f64>) -> bool {
        share.is_some_and(|share| share < self.required_attainment - ROUNDING)
    }

    /// The objectives on a statistic that were missed.
    pub fn missed_statistics(&self) -> impl Iterator<Item = &Objective> {
        self.objectives.iter().filter(|objective| objective.met == Some(false))
    }

    /// Whether every objective could be judged.
    pub fn is_measured(&self) -> bool {
        self.objectives.iter().all(|objective| match objective.statistic {
            Some(_) => objective.met.is_some(),
            None => self.attainment.is_some(),
        })
    }

    pub fn of(
        run: &Run,
        rows: &[Row],
        reported: &Latencies<Statistics>,
        seconds: Option<f64>,
    ) -> Option<Self> {
        let slos = &run.manifest.slos;
        if slos.is_empty() {
            return None;
        }
        let from_due = |slo: &Slo| {
            (!matches!(slo.metric, SloMetric::Tpot | SloMetric::Itl)).then_some(slo.limit)
        };
        let share = |verdict: &dyn Fn(&Row) -> Option<bool>, limit| {
            let (unsent, missed) = unsent(run, limit);
            let met: f64 =
                rows.iter().map(|row| verdict(row).map(f64::from)).sum::<Option<f64>>()?;
            ratio(met + unsent - missed, rows.len() as f64 + unsent)
        };
        let objective = |slo: &Slo| {
            let value_ms = value_ms(slo, rows, reported);
            Objective {
                metric: slo.metric,
                limit_ms: slo.limit.millis(),
                attainment: share(&|row| meets(row, *slo), from_due(slo)),
                statistic: slo.statistic,
                value_ms,
                met: value_ms.map(|ms| ms <= slo.limit.millis()),
                slo: *slo,
            }
        };
        let each = per_request(slos);
        let attainment = share(&|row| row.meets_slos, each.iter().filter_map(from_due).min())
            .filter(|_| !each.is_empty());
        let good = || rows.iter().filter(|row| row.is_ok() && row.meets_slos == Some(true));
        let per_second = |amount: f64| ratio(amount, seconds.filter(|_| attainment.is_some())?);
        Some(Self {
            met: None,
            reason: None,
            required_attainment: run.manifest.required_attainment(),
            attainment,
            goodput_requests_per_s: per_second(good().count() as f64),
            goodput_output_tokens_per_s: per_second(
                good().filter_map(|row| row.output_tokens).map(u64::from).sum::<u64>() as f64,
            ),
            objectives: slos.iter().map(objective).collect(),
        })
    }
}
