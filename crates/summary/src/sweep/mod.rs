//! A series of runs: which of them meet the SLOs, where the knee is, and the highest load that does.

mod candidates;
mod cause;
mod length;
mod point;
mod search;
mod target;
mod tuning;

use serde::Serialize;
use serde_json::{Value, json};
use tokentime_findings::slo_not_met::{self, Reason};
use tokentime_findings::{
    Code, Finding, Severity, client_limited, few_samples, search_capped, throughput_falls,
};
use tokentime_record::{PointSetting, Pools, Prediction, Search, Slo, SweepPlan};

pub use candidates::{Tried, Tuning, is_of as is_of_candidate};
pub use length::{Decision, PointLength, Watcher};
pub use point::{Point, Shortfall};
pub use search::next_setting;

/// The settings that make a load heavier, the likeliest axis first.
const LOADS: [&str; 4] = ["rate", "trace_speed", "concurrency", "batch"];
/// Among loads that lie closer together than this factor, chance would place the knee.
const MIN_KNEE_SPAN: f64 = 1.5;

#[derive(Debug, Serialize)]
pub struct Sweep {
    pub schema: u32,
    /// Every point that was planned, or that the search needed, is whole.
    pub complete: bool,
    pub simulated: bool,
    /// Present if a model of the server played the points.
    pub prediction: Option<Prediction>,
    pub attainment: f64,
    /// What a user would type to repeat it. Only the front end fills this in.
    pub command: String,
    /// The setting that makes the load heavier, if one varies.
    pub axis: Option<&'static str>,
    /// The highest load that passes, below any that fails. Absent where lengths vary too.
    pub best: Option<PointSetting>,
    /// Where a prediction or a `tune` tried several settings of the server, the best as that server's flags.
    pub best_flags: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tuning: Option<Tuning>,
    /// Settings of the server that are equally good. There is then no best.
    pub tied: Vec<PointSetting>,
    /// The highest load known to pass, and the lowest known to fail. Either may be absent.
    pub best_range: Option<[Option<Value>; 2]>,
    /// The SLO that the lowest failing load missed by the most. Absent if only its queue grew.
    #[serde(serialize_with = "as_typed")]
    pub binding_slo: Option<Slo>,
    /// The finding of that load which says why, if one does.
    pub cause: Option<Finding>,
    pub target_rate: Option<f64>,
    /// How many such servers `target_rate` needs, with each at the best load.
    pub replicas: Option<u64>,
    /// The fewest servers in each pool for that rate, where a split deployment was predicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pools: Option<Pools>,
    pub knee: Option<PointSetting>,
    pub findings: Vec<Finding>,
    pub points: Vec<Point>,
}

fn as_typed<S: serde::Serializer>(slo: &Option<Slo>, out: S) -> Result<S::Ok, S::Error> {
    slo.map(|slo| slo.to_string()).serialize(out)
}

impl Sweep {
    pub fn new(plan: &SweepPlan, mut points: Vec<Point>) -> Self {
        Point::compare_answers(&mut points);
        let complete = next_setting(plan, &points).is_none();
        let points = last_attempts(points);
        let varies = |name: &&str| {
            points.iter().any(|point| point.setting.get(*name) != points[0].setting.get(*name))
        };
        let is_set = |name: &&str| points.iter().any(|point| point.setting.contains_key(*name));
        let axis = LOADS.into_iter().find(varies).or(LOADS.into_iter().find(is_set));
        let is_one_series = points
            .iter()
            .flat_map(|point| point.setting.keys())
            .all(|name| Some(name.as_str()) == axis || !varies(&name.as_str()));
        let mut sweep = Self {
            schema: 1,
            complete,
            simulated: points.iter().any(|point| point.summary.simulated),
            prediction: plan.prediction.clone(),
            best_flags: None,
            tuning: None,
            tied: Vec::new(),
            attainment: plan.attainment,
            command: String::new(),
            axis,
            best: None,
            best_range: None,
            binding_slo: None,
            cause: None,
            target_rate: plan.target_rate,
            replicas: None,
            pools: plan.prediction.as_ref().and_then(|own| own.pools),
            knee: None,
            findings: Vec::new(),
            points,
        };
        if let Some(axis) = axis {
            let is_search = plan.search.is_some();
            if let Some(search) = plan.search {
                sweep.mark_close_calls(search);
                sweep.sort_by_load(axis);
            }
            sweep.mark_knees(axis);
            if is_one_series && plan.candidates.is_none() {
                sweep.conclude(axis, is_search);
            }
            sweep.findings.extend(falling_throughput(&sweep.points, axis));
        }
        match &plan.candidates {
            Some(candidates) => sweep.choose_candidate(candidates),
            None => sweep.choose_settings(),
        }
        sweep.add_warnings();
        sweep
    }

    /// The point that gives `best`. If that was confirmed, it is the confirming one.
    pub fn best_point(&self) -> Option<&Point> {
        self.points.iter().rfind(|point| {
            Some(&point.setting) == self.best.as_ref() && point.passes != Some(false)
        })
    }

    /// The point at the top of `best_range`.
    pub fn lowest_failing_point(&self) -> Option<&Point> {
        let load = self.best_range.as_ref()?[1].as_ref()?;
        let is_it =
            |point: &&Point| self.axis.and_then(|axis| point.setting.get(axis)) == Some(load);
        self.points.iter().filter(is_it).find(|point| point.passes == Some(false))
    }

    fn mark_close_calls(&mut self, search: Search) {
        let range = search::NoisyRange::of(search, &Vec::from_iter(&self.points));
        let Some((passed, failed)) = range.and_then(|range| range.passed.zip(range.failed)) else {
            return;
        };
        for point in self
            .points
            .iter_mut()
            .filter(|point| point.passes.is_some() && !point.summary.has_broken_answers())
        {
            if point.load(search.axis.name()).is_some_and(|load| passed < load && load < failed) {
                point.set_shortfall(Some(Shortfall::TooClose));
            }
        }
    }

    fn sort_by_load(&mut self, axis: &str) {
        let load = |point: &Point| point.load(axis).unwrap_or(0.0);
        self.points.sort_by(|a, b| load(a).total_cmp(&load(b)));
    }

    fn mark_knees(&mut self, axis: &str) {
        for position in 0..self.points.len() {
            self.points[position].is_knee = self.is_knee(&self.points[position], axis);
        }
    }

    fn is_knee(&self, point: &Point, axis: &str) -> bool {
        let load = |point: &Point| point.load(axis).unwrap_or(0.0);
        let series = || {
            self.points
                .iter()
                .filter(|other| other.summary.complete && point.is_in_series_with(other, axis))
        };
        // The heaviest load is not a knee: the curve may go on rising.
        point.power().is_some()
            && !point.is_confirming
            && series().all(|other| other.is_confirming || other.power() <= point.power())
            && series().any(|other| load(other) > load(point))
            && series().any(|one| series().any(|other| load(one) >= MIN_KNEE_SPAN * load(other)))
    }

    fn conclude(&mut self, axis: &'static str, is_search: bool) {
        self.knee =
            self.points.iter().find(|point| point.is_knee).map(|point| point.setting.clone());
        let (passed, failed) =
            search::bounds(axis, &Vec::from_iter(&self.points), |point| point.passes);
        let at = |load: Option<f64>| {
            self.points.iter().find(|point| load.is_some() && point.load(axis) == load)
        };
        let is_silent = |point: &&Point| {
            point.seems_to_pass().is_none() && point.shortfall != Some(Shortfall::TooClose)
        };
        let stopped_by = self
            .points
            .iter()
            .filter(is_silent)
            .find_map(|point| point.shortfall)
            .filter(|_| is_search);
        let is_settled = !is_search || (self.complete && failed.is_some() && stopped_by.is_none());
        self.best = at(passed).filter(|_| is_settled).map(|point| point.setting.clone());
        let ends = [passed, failed]
            .map(|load| at(load).and_then(|point| point.setting.get(axis)).cloned());
        self.best_range = ends.iter().any(Option::is_some).then_some(ends);
        self.explain_limit();
        self.replicas = self.needed_replicas(axis);
        let evidence = json!({"highest_passing": passed, "lowest_failing": failed});
        let finding = match stopped_by {
            Some(cause) => Some(why_stopped(cause, evidence)),
            None => self.why_unsettled(axis, is_search, [passed, failed], evidence),
        };
        self.findings.extend(finding);
    }

    fn explain_limit(&mut self) {
        let Some(point) = self.lowest_failing_point() else { return };
        let tightest = point.tightest.filter(|_| point.shortfall == Some(Shortfall::MissesSlos));
        let cause = cause::of(point, tightest.map(|(slo, _)| slo.metric), self.best_point());
        (self.binding_slo, self.cause) = (tightest.map(|(slo, _)| slo), cause);
    }

    fn needed_replicas(&self, axis: &str) -> Option<u64> {
        let best = self.best_point()?;
        let each =
            if axis == "rate" { best.load(axis) } else { best.summary.throughput.requests_per_s };
        let each = each.filter(|&rate| rate > 0.0)? / best.replicas().unwrap_or(1) as f64;
        // Keeps 0.3 / 0.1 from coming to four.
        Some((self.target_rate? / each - 1e-9).ceil() as u64)
    }

    fn why_unsettled(
        &self,
        axis: &str,
        is_search: bool,
        [passed, failed]: [Option<f64>; 2],
        evidence: Value,
    ) -> Option<Finding> {
        let is_in_range = |load: Option<f64>| load > passed && (failed.is_none() || load < failed);
        let is_short = |point: &&Point| {
            point.shortfall == Some(Shortfall::TooShort)
                && point.summary.slo.is_some()
                && is_in_range(point.load(axis))
        };
        let short = self.points.iter().rfind(is_short);
        match (passed, failed, short) {
            _ if !self.complete => None,
            (.., Some(point)) => Some(few_samples::in_sweep(Some(&point.label()), evidence)),
            (Some(load), None, _) if is_search => {
                Some(search_capped::in_search(axis, load, evidence))
            }
            (None, Some(load), _) => {
                Some(slo_not_met::in_sweep(Reason::LowestFailed(axis, load), evidence))
            }
            _ => None,
        }
    }

    /// Repeats the points' warnings, each code once. Queueing and overload are left out, because
    /// they are what a sweep looks for.
    fn add_warnings(&mut self) {
        let cause = self.cause.as_ref().map(|finding| finding.code);
        for point in self.points.iter().filter(|point| point.passes != Some(false)) {
            for finding in &point.summary.findings {
                let is_expected = matches!(
                    finding.code,
                    Code::ServerQueueing | Code::Overload | Code::RateNotMet
                ) || cause == Some(finding.code);
                let is_new = self.findings.iter().all(|earlier| earlier.code != finding.code);
                if finding.severity > Severity::Info && !is_expected && is_new {
                    self.findings.push(finding.labelled(&format!("At {}", point.label())));
                }
            }
        }
    }
}

fn why_stopped(cause: Shortfall, evidence: Value) -> Finding {
    match cause {
        Shortfall::ClientLimited => client_limited::in_search(evidence),
        Shortfall::TooShort => few_samples::in_sweep(None, evidence),
        Shortfall::ServerDown => slo_not_met::in_sweep(Reason::ServerDown, evidence),
        _ => slo_not_met::in_sweep(Reason::NotMeasured, evidence),
    }
}

fn falling_throughput(points: &[Point], axis: &str) -> Option<Finding> {
    let pairs = points.iter().flat_map(|one| points.iter().map(move |other| [one, other]));
    let in_series = pairs.filter(|[one, other]| one.is_in_series_with(other, axis));
    throughput_falls::among(in_series.filter_map(|pair| {
        let [one, other] = pair.map(|point| {
            let (case, label) = (point.summary.case(&[]), point.label());
            Some(throughput_falls::Point { case, load: point.load(axis)?, label })
        });
        Some([one?, other?])
    }))
}

/// A point that was cut short or spoiled, and measured again, is kept only as its last attempt.
/// Any other repeat confirms the one before it.
fn last_attempts(points: Vec<Point>) -> Vec<Point> {
    let mut kept: Vec<Point> = Vec::new();
    for mut point in points {
        let stands = |earlier: &Point| earlier.summary.complete && !search::is_spoiled(earlier);
        kept.retain(|earlier| earlier.setting != point.setting || stands(earlier));
        point.is_confirming = kept.iter().any(|earlier| earlier.setting == point.setting);
        kept.push(point);
    }
    kept
}
