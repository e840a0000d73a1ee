//! One point of a sweep: whether it passes, and if not, why.

use serde::Serialize;
use tokentime_analysis::slo::latency_ms;
use tokentime_analysis::{Cost, Figure, Row, Throughput, Unmet, median, ratio};
use tokentime_findings::{Code, Severity, answers_beside};
use tokentime_infer::BUILD_UP_LATENCIES;
use tokentime_record::{Arrival, Ending, Load, Nanos, PointSetting, Slo, StartedPoint};

use super::target::{MIN_REQUESTS, Target};
use crate::{Analysis, Metric, Summary, verdict};

/// Requests that the client held up also wait for each other, which may double its error.
const KNOCK_ON_FACTOR: f64 = 2.0;

#[derive(Debug, Serialize)]
pub struct Point {
    pub setting: PointSetting,
    pub folder: String,
    /// Absent without SLOs, and for a point that is partial or inconclusive.
    pub passes: Option<bool>,
    pub shortfall: Option<Shortfall>,
    pub is_knee: bool,
    /// It repeats the load that a search found.
    pub is_confirming: bool,
    /// The SLO that is furthest over its limit, or else nearest to it, with its figure over that limit.
    #[serde(skip)]
    pub(super) tightest: Option<(Slo, f64)>,
    /// With those that only kept the load on.
    #[serde(skip)]
    pub sent_requests: u64,
    #[serde(flatten)]
    pub summary: Summary,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shortfall {
    MissesSlos,
    QueueGrows,
    BrokenAnswers,
    /// Too few requests were late to fail it, but it had no steady state or too few finished requests.
    TooShort,
    /// With random arrivals, a load this near the limit passes or fails by chance.
    TooClose,
    NotMeasured,
    ClientLimited,
    /// The server was down, or restarted, for a part of it.
    ServerDown,
}

/// A point's requests, as its verdict sees them.
struct Judge<'a> {
    analysis: &'a Analysis,
    summary: &'a Summary,
    /// The measured requests, without those that were cut off before they had missed a limit.
    decided: Vec<&'a Row>,
}

impl<'a> Judge<'a> {
    fn new(analysis: &'a Analysis) -> Self {
        let summary = &analysis.summary;
        Self { analysis, summary, decided: verdict::decided(summary, analysis.measured_rows()) }
    }

    fn has(&self, code: Code, severity: Severity) -> bool {
        self.summary.findings.iter().any(|found| found.code == code && found.severity >= severity)
    }

    fn targets(&self) -> Vec<Target> {
        Target::all(&self.summary.run.slos, self.summary.run.required_attainment())
    }

    fn values(&self, target: Target) -> Vec<f64> {
        self.decided.iter().filter_map(|row| latency_ms(row, target.slo.metric)).collect()
    }

    /// Each SLO with the figure that it limits.
    fn figures_ms(&self) -> Vec<(Slo, f64)> {
        let each = self.targets().into_iter().filter(|target| target.slo.statistic.is_none());
        let each =
            each.filter_map(|target| Some((target.slo, target.value_ms(&self.values(target))?)));
        let objectives = self.summary.slo.iter().flat_map(|result| &result.objectives);
        each.chain(objectives.filter_map(|one| Some((one.slo, one.value_ms?)))).collect()
    }

    fn falls_short(&self, share: Option<f64>) -> bool {
        self.summary.slo.as_ref().is_some_and(|result| result.falls_short(share))
    }

    /// The requests up to the last that was measured.
    fn rows_so_far(&self) -> &[Row] {
        self.analysis.rows.get(..self.analysis.measured.end).unwrap_or_default()
    }

    /// Whether an open loop went on for long enough to fill the server.
    fn has_built_up(&self) -> bool {
        let Load::Open { arrival, .. } = self.summary.run.workload.load else { return true };
        let rows = self.rows_so_far();
        let sending =
            rows.first().zip(rows.last()).map(|(first, last)| last.due.past(first.due).millis());
        let usual = median(self.decided.iter().filter_map(|row| row.e2e()).map(Nanos::millis));
        arrival == Arrival::Trace || sending >= usual.map(|ms| BUILD_UP_LATENCIES * ms)
    }

    fn is_too_short(&self) -> bool {
        let requests = &self.summary.requests;
        if self.summary.slo.is_none() {
            return requests.ok == 0 && requests.unfinished > 0;
        }
        self.summary.outcome.ending == Some(Ending::SloUnreachable)
            || self.decided.len() < MIN_REQUESTS
            || self.falls_short(ratio(verdict::good_requests(&self.decided), requests.total as f64))
            || !self.has_built_up()
            || !self.targets().into_iter().all(|target| target.can_be_judged(&self.values(target)))
    }

    /// Whether the client's own error could have decided the verdict.
    fn is_spoiled(&self, misses: bool) -> bool {
        let summary = self.summary;
        let Some(timing) = summary.timing.as_ref() else { return false };
        let figure = |slo: &Slo| Figure::limited_by(slo.metric);
        if self.has(Code::ClientLimited, Severity::Invalid) {
            return true;
        }
        let is_within_error = |(slo, ms): &(Slo, f64)| {
            ms - slo.limit.millis()
                <= KNOCK_ON_FACTOR * figure(slo).error_from_due_ms(summary, timing)
        };
        let is_unmeasured = summary.slo.as_ref().is_some_and(|result| !result.is_measured());
        self.has(Code::ClientLimited, Severity::Warning)
            && (misses || is_unmeasured)
            && !self.falls_short(ratio(
                (summary.requests.total - summary.requests.failed) as f64,
                summary.requests.total as f64,
            ))
            && self.figures_ms().iter().all(is_within_error)
    }

    fn shortfall(&self) -> Option<Shortfall> {
        let reason = self.summary.slo.as_ref().and_then(|result| result.reason);
        let misses = matches!(reason, Some(Unmet::Statistic | Unmet::Attainment));
        let grows = self.summary.queue_grows() && self.summary.run.may_be_open_loop();
        if self.summary.had_outage() {
            Some(Shortfall::ServerDown)
        } else if self.summary.has_broken_answers() {
            Some(Shortfall::BrokenAnswers)
        } else if self.is_spoiled(misses) {
            Some(Shortfall::ClientLimited)
        } else if misses {
            Some(Shortfall::MissesSlos)
        } else if grows {
            Some(Shortfall::QueueGrows)
        } else if self.summary.requests.ok > 0
            && matches!(reason, Some(Unmet::NotMeasured | Unmet::Invalid))
        {
            Some(Shortfall::NotMeasured)
        } else if self.is_too_short() {
            Some(Shortfall::TooShort)
        } else {
            None
        }
    }

    fn tightest(&self) -> Option<(Slo, f64)> {
        let over_limit = |(slo, ms): (Slo, f64)| (slo, ms / slo.limit.millis());
        self.figures_ms().into_iter().map(over_limit).max_by(|a, b| a.1.total_cmp(&b.1))
    }
}

impl Point {
    pub fn new(begun: StartedPoint, analysis: Analysis) -> Self {
        let judge = Judge::new(&analysis);
        let (shortfall, tightest) = (judge.shortfall(), judge.tightest());
        let mut summary = analysis.summary;
        use_steady_rates(&mut summary);
        let mut point = Self {
            setting: begun.setting,
            folder: begun.folder,
            passes: None,
            shortfall: None,
            is_knee: false,
            is_confirming: false,
            tightest,
            sent_requests: analysis.rows.len() as u64,
            summary,
        };
        point.set_shortfall(shortfall);
        point
    }

    /// Fails each point whose answers are clearly worse than at the lightest load with the same lengths
    /// and settings. Call it whenever a point has been added.
    pub fn compare_answers(points: &mut [Self]) {
        for position in 0..points.len() {
            let point = &points[position];
            let in_flight = |point: &Self| point.summary.concurrency.mean.unwrap_or(f64::MAX);
            let is_lighter = |other: &&Self| {
                in_flight(other) < in_flight(point)
                    && super::LOADS.iter().any(|axis| point.is_in_series_with(other, axis))
            };
            let lightest = points
                .iter()
                .filter(is_lighter)
                .min_by(|a, b| in_flight(a).total_cmp(&in_flight(b)));
            let beside = |other: &Self| {
                answers_beside(
                    &point.summary.case(&[]),
                    &other.summary.case(&[]),
                    &format!("at {}", other.label()),
                )
            };
            for finding in lightest.map(beside).unwrap_or_default() {
                let point = &mut points[position];
                point.summary.findings.insert(0, finding);
                if let Some(result) = &mut point.summary.slo {
                    result.decide(Some(Unmet::BrokenAnswers));
                }
                point.set_shortfall(Some(Shortfall::BrokenAnswers));
            }
        }
    }

    /// A sweep asks more of a point than the SLOs do, so this may withdraw its run's verdict.
    pub(super) fn set_shortfall(&mut self, shortfall: Option<Shortfall>) {
        let is_whole = self.summary.complete;
        self.shortfall = shortfall.filter(|_| is_whole);
        let is_judged = matches!(
            shortfall,
            None | Some(Shortfall::MissesSlos | Shortfall::QueueGrows | Shortfall::BrokenAnswers)
        );
        if let Some(result) = &mut self.summary.slo {
            if result.met.is_some() && !(is_judged && is_whole) {
                result.decide(Some(if is_whole { Unmet::Inconclusive } else { Unmet::Partial }));
            }
            self.passes = result.met;
        }
    }

    /// The figure of the SLO that is nearest to its limit or furthest past it, over that limit.
    pub fn over_tightest_limit(&self) -> Option<f64> {
        self.tightest.map(|(_, over)| over)
    }

    pub fn was_stopped_early(&self) -> bool {
        self.summary.outcome.ending == Some(Ending::SloUnreachable)
    }

    /// Whether nothing speaks against its load, even if it was too short to pass. `None` if it says
    /// nothing about the server.
    pub(super) fn seems_to_pass(&self) -> Option<bool> {
        let is_short = self.shortfall == Some(Shortfall::TooShort) && self.summary.requests.ok > 0;
        self.passes.or(is_short.then_some(true))
    }

    /// Throughput divided by latency (Kleinrock's power). It peaks at the knee, where more load
    /// starts to add more waiting than throughput.
    pub(super) fn power(&self) -> Option<f64> {
        let throughput = &self.summary.throughput;
        let latency = self.summary.latency_ms.e2e_from_due?;
        let ran_to_its_end = self.summary.outcome.ending == Some(Ending::Done);
        let rate = throughput
            .output_tokens_per_s
            .filter(|&rate| rate > 0.0)
            .or(throughput.requests_per_s)?;
        (ran_to_its_end && !self.summary.has_broken_answers()).then(|| rate / latency.mean)
    }

    pub fn load(&self, axis: &str) -> Option<f64> {
        self.setting.get(axis)?.as_f64()
    }

    /// Whether the two points differ only in their load.
    pub(super) fn is_in_series_with(&self, other: &Self, axis: &str) -> bool {
        self.setting
            .iter()
            .all(|(name, value)| name == axis || other.setting.get(name) == Some(value))
    }

    /// Its setting in words.
    pub fn label(&self) -> String {
        let parts = self.setting.iter().map(|(name, value)| {
            format!("{} {}", name.replace('_', " "), value.to_string().trim_matches('"'))
        });
        Vec::from_iter(parts).join(", ")
    }
}

/// A point that stopped sending before its requests ended has a build-up and a drain, which a
/// server under that load would not have.
fn use_steady_rates(summary: &mut Summary) {
    let Some(steady) = &summary.steady else { return };
    let peak = summary.throughput.peak_output_tokens_per_s;
    let rates = Throughput::of_steady(steady, &summary.tokens, peak);
    let change = rates.requests_per_s.zip(summary.throughput.requests_per_s);
    let change = change.and_then(|(steady, whole)| ratio(steady, whole));
    if let Some((slo, change)) = summary.slo.as_mut().zip(change) {
        for goodput in [&mut slo.goodput_requests_per_s, &mut slo.goodput_output_tokens_per_s] {
            *goodput = goodput.map(|rate| rate * change);
        }
    }
    // A prediction's range is for the same figure.
    let tokens = rates.output_tokens_per_s.zip(summary.throughput.output_tokens_per_s);
    let name = Metric::OutputTokensPerS.to_string();
    let range = summary.prediction.as_mut().and_then(|own| own.ranges.get_mut(&name));
    if let Some((range, change)) =
        range.zip(tokens.and_then(|(steady, whole)| ratio(steady, whole)))
    {
        *range = range.map(|end| end * change);
    }
    summary.throughput = rates;
    summary.cost = Cost::of(&summary.run, &summary.throughput);
}
