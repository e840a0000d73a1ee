//! A series of runs: which of them meet the SLOs, where the knee is, and the highest load that does.

mod growth;
mod search;

use serde::Serialize;
use serde_json::json;
use tokentime_record::{Begun, Ending, Load, Setting, SweepPlan};

use crate::{Analysis, Code, Finding, Severity, Summary, repeat_command};
pub use search::next_setting;

/// The settings that make a load heavier, the likeliest axis first.
const LOADS: [&str; 4] = ["rate", "trace_speed", "concurrency", "batch"];
/// As a share of an SLO's limit.
const HARMLESS_ERROR: f64 = 0.1;

#[derive(Debug, Serialize)]
pub struct Point {
    pub setting: Setting,
    pub folder: String,
    /// Absent without SLOs, and for a point that is partial or tells nothing.
    pub passes: Option<bool>,
    pub shortfall: Option<Shortfall>,
    pub is_knee: bool,
    #[serde(flatten)]
    pub summary: Summary,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shortfall {
    MissesSlos,
    QueueGrows,
    /// No request ended in the time given, and too few were late to tell.
    TooShort,
    NotMeasured,
    ClientLimited,
}

impl Shortfall {
    fn says_nothing_of_the_server(self) -> bool {
        matches!(self, Self::TooShort | Self::NotMeasured | Self::ClientLimited)
    }

    fn of(Analysis { summary, rows }: &Analysis, attainment: f64) -> Option<Self> {
        let has = |code, severity| {
            summary.findings.iter().any(|found| found.code == code && found.severity >= severity)
        };
        let is_open = matches!(summary.run.workload.load, Load::Open { .. });
        let attained = summary.slo.as_ref().map(|slo| slo.attainment);
        let misses = summary.conduct.ending == Some(Ending::Hopeless)
            || attained.flatten().is_some_and(|share| share < attainment - 1e-12);
        let grows =
            is_open && (has(Code::Overload, Severity::Warning) || growth::queue_grows(rows));
        let causes = [
            (
                Self::ClientLimited,
                has(Code::ClientLimited, Severity::Invalid)
                    && (misses || grows || !is_exact_enough(summary)),
            ),
            (Self::MissesSlos, misses),
            (Self::QueueGrows, grows),
            (Self::TooShort, summary.requests.ok == 0 && summary.requests.unfinished > 0),
            (Self::NotMeasured, attained == Some(None)),
        ];
        causes.into_iter().find(|&(_, holds)| holds).map(|(cause, _)| cause)
    }
}

/// Whether the client's error is too small beside every SLO to have hidden a miss.
fn is_exact_enough(summary: &Summary) -> bool {
    let bound = summary.timing.as_ref().and_then(|timing| timing.error_bound_ms);
    let tightest = summary.run.slos.iter().map(|slo| slo.limit).min();
    bound.zip(tightest).is_some_and(|(bound, limit)| bound <= HARMLESS_ERROR * limit.millis())
}

impl Point {
    pub fn new(begun: Begun, analysis: Analysis, attainment: f64) -> Self {
        let shortfall = Shortfall::of(&analysis, attainment).filter(|_| analysis.summary.complete);
        let can_tell = analysis.summary.complete
            && analysis.summary.slo.is_some()
            && !shortfall.is_some_and(Shortfall::says_nothing_of_the_server);
        let passes = can_tell.then_some(shortfall.is_none());
        Self {
            setting: begun.setting,
            folder: begun.folder,
            passes,
            shortfall,
            is_knee: false,
            summary: analysis.summary,
        }
    }

    /// Throughput over latency, which peaks where more load starts to buy only waiting (Kleinrock's power).
    fn power(&self) -> Option<f64> {
        let (throughput, latency) =
            (&self.summary.throughput, self.summary.latency_ms.e2e_from_due?);
        let is_whole = self.summary.conduct.ending == Some(Ending::Done);
        let done = throughput
            .output_tokens_per_s
            .filter(|&rate| rate > 0.0)
            .or(throughput.requests_per_s)?;
        is_whole.then(|| done / latency.mean)
    }
}

#[derive(Debug, Serialize)]
pub struct Sweep {
    pub schema: u32,
    /// Every point that was planned, or that the search needed, is whole.
    pub complete: bool,
    pub simulated: bool,
    pub attainment: f64,
    /// The command that repeats it.
    pub command: String,
    /// The setting that makes the load heavier, if one varies.
    pub axis: Option<&'static str>,
    /// The highest load that passes, below any that fails. Absent where lengths vary too.
    pub best: Option<Setting>,
    pub knee: Option<Setting>,
    pub findings: Vec<Finding>,
    pub points: Vec<Point>,
}

impl Sweep {
    pub fn new(plan: &SweepPlan, mut points: Vec<Point>) -> Self {
        let complete = next_setting(plan, &points).is_none();
        // A point that was cut short and measured again is shown once.
        let redone: Vec<bool> = (0..points.len())
            .map(|at| points[at + 1..].iter().any(|later| later.setting == points[at].setting))
            .collect();
        let mut redone = redone.into_iter();
        points.retain(|_| redone.next() == Some(false));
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
            attainment: plan.attainment,
            command: repeat_command(&plan.command, plan.seed),
            axis,
            best: None,
            knee: None,
            findings: Vec::new(),
            points,
        };
        if let Some(axis) = axis {
            sweep.mark_knees(axis, plan.search.is_some());
            is_one_series.then(|| sweep.conclude(axis, plan.search.is_some()));
        }
        sweep.add_warnings();
        sweep
    }

    fn mark_knees(&mut self, axis: &str, sorts: bool) {
        let load =
            |point: &Point| point.setting.get(axis).and_then(|value| value.as_f64()).unwrap_or(0.0);
        if sorts {
            self.points.sort_by(|a, b| load(a).total_cmp(&load(b)));
        }
        for at in 0..self.points.len() {
            let own = &self.points[at];
            let is_akin = |other: &&Point| {
                own.setting
                    .iter()
                    .all(|(name, value)| name == axis || other.setting.get(name) == Some(value))
            };
            let series =
                || self.points.iter().filter(is_akin).filter(|other| other.summary.complete);
            // The heaviest load is no knee: the curve may go on rising.
            let is_knee = own.power().is_some()
                && series().all(|other| other.power() <= own.power())
                && series().any(|other| load(other) > load(own));
            self.points[at].is_knee = is_knee;
        }
    }

    fn conclude(&mut self, axis: &'static str, is_search: bool) {
        self.knee =
            self.points.iter().find(|point| point.is_knee).map(|point| point.setting.clone());
        let (passed, failed) = search::bounds(axis, &self.points);
        let highest = self.points.iter().find(|point| {
            passed.is_some() && point.setting.get(axis).and_then(|value| value.as_f64()) == passed
        });
        let stopped_by = self
            .points
            .iter()
            .find_map(|point| point.shortfall.filter(|cause| cause.says_nothing_of_the_server()));
        let is_settled = !is_search || (self.complete && failed.is_some() && stopped_by.is_none());
        self.best = highest.filter(|_| is_settled).map(|point| point.setting.clone());
        let evidence = json!({"highest_passing": passed, "lowest_failing": failed});
        let (code, message) = match (stopped_by.filter(|_| is_search), passed, failed) {
            (Some(Shortfall::ClientLimited), ..) => (Code::ClientLimited, "The search stopped because the client became the limit, so no maximum was found. Give tokentime more cores, or measure single loads with `run --shard`.".into()),
            (Some(Shortfall::TooShort), ..) => (Code::FewSamples, "The search stopped because no request ended within a point. Give it a longer --duration.".into()),
            (Some(_), ..) => (Code::SloNotMet, "The search stopped because what the SLOs limit was not measured. TTFT and TPOT need a streamed reply.".into()),
            (None, Some(passed), None) if is_search && self.complete => (
                Code::SearchCapped,
                format!("No maximum found: the cap was ours. Every {axis} up to {passed} met the SLOs; raise --max to look further."),
            ),
            (None, None, Some(failed)) if self.complete => (
                Code::SloNotMet,
                format!("Even at {axis} {failed}, too few requests met the SLOs, or the queue grew. Loosen them, or shorten the prompts."),
            ),
            _ => return,
        };
        self.findings.push(Finding::warning(code, message, evidence));
    }

    /// Queueing is what a sweep looks for. Other warnings distort it, and each is told once.
    fn add_warnings(&mut self) {
        for point in &self.points {
            for finding in
                point.summary.findings.iter().filter(|finding| finding.severity > Severity::Info)
            {
                let is_expected = matches!(
                    finding.code,
                    Code::ServerQueueing | Code::Overload | Code::RateNotMet
                ) || point.passes == Some(false);
                if !is_expected && self.findings.iter().all(|told| told.code != finding.code) {
                    let message = format!("At {}: {}", point.label(), finding.message);
                    self.findings.push(Finding { message, next: None, ..finding.clone() });
                }
            }
        }
    }
}

impl Point {
    /// Its setting in words.
    pub fn label(&self) -> String {
        let words = self.setting.iter().map(|(name, value)| {
            format!("{} {}", name.replace('_', " "), value.to_string().trim_matches('"'))
        });
        Vec::from_iter(words).join(", ")
    }
}
