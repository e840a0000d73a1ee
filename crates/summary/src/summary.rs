//! Puts a run's figures, deployment and findings together, in the shape of the JSON report.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut, Range};

use serde::Serialize;
use tokentime_analysis::{Figure, Figures, Group, Row, Scan};
use tokentime_findings::{Case, Code, Finding, Severity};
use tokentime_infer::{Deployment, QueueTimes, Sessions, Step, Tracker, infer};
use tokentime_record::{ReadError, Run, SessionKind};

use crate::{ClassFigures, Metric, classes, verdict};

/// An agent's turns are grouped by the tokens that the server had not seen.
const NEW_TOKEN_LIMITS: [(f64, &str); 5] = [
    (250.0, "under 250"),
    (1e3, "250 to 1,000"),
    (4e3, "1,000 to 4,000"),
    (16e3, "4,000 to 16,000"),
    (f64::INFINITY, "over 16,000"),
];

#[derive(Debug, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub figures: Figures,
    #[serde(flatten)]
    pub deployment: Deployment,
    pub classes: Option<BTreeMap<String, ClassFigures>>,
    pub findings: Vec<Finding>,
    /// 95% intervals of means; absent with too little data.
    pub intervals: BTreeMap<Metric, Option<[f64; 2]>>,
    /// What a user would type to repeat the run. Only the front end fills this in.
    #[serde(rename = "command")]
    pub repeat_command: Option<String>,
}

/// The figures are most of a summary, and are read as its own fields.
impl Deref for Summary {
    type Target = Figures;

    fn deref(&self) -> &Figures {
        &self.figures
    }
}

impl DerefMut for Summary {
    fn deref_mut(&mut self) -> &mut Figures {
        &mut self.figures
    }
}

impl Summary {
    /// The findings that are more than information.
    pub fn warnings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity > Severity::Info)
    }

    /// False if its report says not to quote it.
    pub fn is_valid(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity < Severity::Invalid)
    }

    /// It is whole and valid, so other runs may be judged by it.
    pub(crate) fn is_sound(&self) -> bool {
        self.complete && self.is_valid()
    }

    /// Whether its replies were degenerate, wrong or crossed.
    pub fn has_broken_answers(&self) -> bool {
        self.findings.iter().any(Finding::is_about_broken_answers)
    }

    /// Whether the client's own error may have changed `figure`.
    pub fn is_tainted(&self, figure: Figure) -> bool {
        let limited = self.findings.iter().filter(|own| own.code == Code::ClientLimited);
        let mut tainted = limited.filter_map(|own| own.evidence["figures"].as_array()).flatten();
        tainted.any(|own| *own == serde_json::json!(figure))
    }

    /// Whether the server did not keep up with the load.
    pub fn queue_grows(&self) -> bool {
        self.deployment.trend.queue.is_some()
            || self.warnings().any(|own| own.code == Code::Overload)
    }

    pub(crate) fn case<'a>(&'a self, rows: &'a [Row]) -> Case<'a> {
        Case { figures: &self.figures, deployment: &self.deployment, rows, found: &self.findings }
    }

    fn new(figures: Figures, deployment: Deployment, scan: &Scan) -> Self {
        let (findings, intervals) = Default::default();
        let mut summary =
            Self { figures, deployment, classes: None, findings, intervals, repeat_command: None };
        summary.add_inferred_figures(scan);
        let interval = |metric: Metric| (metric, metric.interval(&summary, scan.measured()));
        summary.intervals = Metric::MEANS.map(interval).into();
        summary.findings = tokentime_findings::of_run(summary.case(&scan.rows));
        verdict::add_to(&mut summary, scan);
        summary
    }

    /// The JSON has these among the figures.
    fn add_inferred_figures(&mut self, scan: &Scan) {
        let Self { figures, deployment, .. } = self;
        let (queue, prefill) = (deployment.breakdown.queue_part, deployment.breakdown.prefill_part);
        (figures.latency_ms.queue, figures.latency_ms.prefill) = (queue, prefill);
        (figures.latency_stats.queue, figures.latency_stats.prefill) = (queue, prefill);
        figures.batch.slots = deployment.limit.and_then(|limit| limit.slots);
        if let Some(times) = deployment.steps.as_mut().and_then(|steps| steps.times.take()) {
            figures.batch.step_ms = times;
        }
        let has_turn_groups =
            figures.run.workload.conversations.is_none_or(|each| each.kind == SessionKind::Chat);
        if let Some(sessions) = deployment.sessions.as_ref().filter(|_| !has_turn_groups) {
            figures.groups.extend(by_new_tokens(sessions, scan, figures.rate_seconds));
        }
    }
}

fn by_new_tokens(
    Sessions { turns, .. }: &Sessions,
    scan: &Scan,
    seconds: Option<f64>,
) -> Vec<Group> {
    let class = |row: &Row| {
        let turn = turns.binary_search_by_key(&row.index, |turn| scan.rows[turn.row].index).ok()?;
        let new_tokens = turns[turn].new_tokens();
        Some(NEW_TOKEN_LIMITS.partition_point(|&(limit, _)| limit <= new_tokens) as u64)
    };
    let name = |class: u64| NEW_TOKEN_LIMITS[class as usize].1.into();
    Group::by_key("new tokens", scan.measured(), &class, &name, seconds)
}

pub struct Analysis {
    pub summary: Summary,
    /// The requests after the warm-up, in the order of the schedule.
    pub rows: Vec<Row>,
    /// Each engine's steps in turn. Empty if they cannot be seen.
    pub steps: Vec<Step>,
    pub queue_times: QueueTimes,
    /// The positions of the rows that the figures are of.
    pub(crate) measured: Range<usize>,
    apart_from_questions: Option<Vec<Row>>,
    pub(crate) gap_percentiles: Vec<f64>,
}

impl Analysis {
    /// The rows, or none if they are only a sample of the run's.
    pub fn rows_if_complete(&self) -> &[Row] {
        let is_sample = self.summary.imported.as_ref().is_some_and(|file| !file.origin.covers_run);
        if is_sample { &[] } else { &self.rows }
    }

    /// The same, without questions and those that only kept the load on in a sweep's point.
    pub fn measured_rows(&self) -> &[Row] {
        let with_questions = self.rows_if_complete().get(self.measured.clone());
        self.apart_from_questions.as_deref().or(with_questions).unwrap_or_default()
    }

    /// Whether the row at `position` is more than one of those.
    pub fn is_measured(&self, position: usize) -> bool {
        self.measured.contains(&position) && self.rows[position].stage.is_none()
    }
}

/// Memory grows with the run's requests and the engine's steps, but not with its tokens.
pub fn analyse(run: &Run) -> Result<Analysis, ReadError> {
    let is_sample = run.origin.as_ref().is_some_and(|origin| !origin.covers_run);
    let mut tracker = Tracker::default();
    let (scan, figures) = tokentime_analysis::read(run, |request, row| {
        if !is_sample {
            tracker.add(request, row);
        }
    })?;
    // A sample of a run's requests says nothing about the server.
    let evidence = if is_sample { &Scan::default() } else { &scan };
    let (deployment, detail) = infer(evidence, &figures, tracker);
    let mut summary = Summary::new(figures, deployment, evidence);
    classes::add_to(&mut summary, run)?;
    Ok(Analysis {
        summary,
        measured: scan.measured_positions(),
        apart_from_questions: scan.apart_from_questions,
        rows: scan.rows,
        steps: detail.steps,
        queue_times: detail.queue_times,
        gap_percentiles: scan.gap_percentiles,
    })
}
