//! Many runs in the order that they were made, and the runs at which a figure changed.

use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_analysis::median;
use tokentime_findings::Code;
use tokentime_record::{Bound, Prompts, Slo, Workload};

use crate::metric::Estimate;
use crate::{Analysis, Change, Metric, Verdict};

/// Runs differ by more than their intervals allow when the machine varies from day to day. So a
/// change must also be this many times the usual step between runs, once there are enough to tell.
const USUAL_STEPS: f64 = 4.0;
const MIN_RUNS_FOR_USUAL_STEP: usize = 5;
/// Real changes and a steady drift swell the usual step. A change also counts if it is this many
/// times the step that half of the runs stay within, with any drift taken out.
const QUIET_STEPS: f64 = 25.0;
/// The newest run is judged against no more than these, so an accepted change is forgotten in time.
const RUNS_FOR_GATE: usize = 30;

#[derive(Debug, Serialize)]
pub struct History {
    pub schema: u32,
    /// The oldest first.
    pub runs: Vec<Listed>,
    pub changes: Vec<Shifted>,
    /// The newest run against the best level that each figure held before it. Empty if no earlier
    /// run did the same work, or if it is partial or invalid.
    pub newest: Vec<Shifted>,
}

#[derive(Debug, Serialize)]
pub struct Listed {
    /// Its path inside the folder.
    pub name: String,
    pub started_at: String,
    pub labels: BTreeMap<String, String>,
    pub model: Option<String>,
    /// Runs with one model and one workload share this number, from 1. Only they are compared.
    pub series: usize,
    pub complete: bool,
    pub simulated: bool,
    pub predicted: bool,
    pub requests: Option<u64>,
    pub metrics: BTreeMap<Metric, f64>,
    pub warnings: Vec<Code>,
    #[serde(skip)]
    pub workload: Workload,
    #[serde(skip)]
    slos: Vec<Slo>,
    /// Empty if the run is partial, has broken answers or must not be quoted.
    #[serde(skip)]
    estimates: BTreeMap<Metric, Estimate>,
}

/// A figure that changed at a run.
#[derive(Debug, Serialize)]
pub struct Shifted {
    pub run: String,
    /// The first run of the level that it left.
    pub since: String,
    pub metric: Metric,
    #[serde(flatten)]
    pub change: Change,
}

impl Listed {
    /// It keeps little of `analysis`, so that a folder of large runs can be read one at a time.
    pub fn new(name: String, analysis: &Analysis) -> Self {
        let summary = &analysis.summary;
        let is_sound = summary.is_sound() && !summary.has_broken_answers();
        let estimate = |metric: Metric| Some((metric, metric.estimate_in(analysis)?.thinned()));
        Self {
            name,
            started_at: summary.run.started_at.clone(),
            labels: summary.run.labels.clone(),
            model: summary.run.server.model.clone(),
            series: 0,
            complete: summary.complete,
            simulated: summary.simulated,
            predicted: summary.prediction.is_some(),
            requests: summary.requests.successes(),
            metrics: Metric::all()
                .filter_map(|metric| Some((metric, metric.value_in(summary)?)))
                .collect(),
            warnings: summary.warnings().map(|finding| finding.code).collect(),
            workload: summary.run.workload.clone(),
            slos: summary.run.slos.clone(),
            estimates: Metric::all().filter(|_| is_sound).filter_map(estimate).collect(),
        }
    }

    /// What must be equal for two runs to be compared.
    fn work(&self) -> impl PartialEq + use<> {
        let own = self.workload.clone();
        let prompts = Prompts {
            skip: None,
            text_seed: None,
            tokenizer: None,
            dataset_format: None,
            ..own.prompts.clone()
        };
        let none = Bound::default();
        let workload = Workload { bound: none, warmup: none, warmup_wave: None, prompts, ..own };
        (self.model.clone(), self.simulated, self.predicted, workload)
    }
}

impl History {
    pub fn new(mut runs: Vec<Listed>, threshold: f64) -> Self {
        // The times are all in UTC, so their text sorts as they do.
        runs.sort_by(|a, b| (&a.started_at, &a.name).cmp(&(&b.started_at, &b.name)));
        let mut kinds = Vec::new();
        for run in &mut runs {
            let work = run.work();
            run.series = 1 + kinds.iter().position(|known| *known == work).unwrap_or_else(|| {
                kinds.push(work);
                kinds.len() - 1
            });
        }
        let (mut changes, mut newest) = (Vec::new(), Vec::new());
        for series in 1..=kinds.len() {
            for metric in Metric::all() {
                let own = runs.iter().filter(|run| run.series == series);
                let measured = own.filter_map(|run| Some((run, run.estimates.get(&metric)?)));
                let course = Course::new(metric, measured.collect(), threshold);
                let levels = course.levels();
                changes.extend(levels.windows(2).map(|pair| course.shift(pair[0], pair[1])));
                if course.runs.last().zip(runs.last()).is_some_and(|(a, b)| a.0.name == b.name) {
                    newest.extend(course.newest(&levels));
                }
            }
        }
        Self { schema: 1, runs, changes, newest }
    }
}

/// One figure over the runs of one workload.
struct Course<'a> {
    metric: Metric,
    runs: Vec<(&'a Listed, &'a Estimate)>,
    threshold: f64,
    /// The largest change that the machine may show by itself.
    noise: f64,
}

impl<'a> Course<'a> {
    fn new(metric: Metric, mut runs: Vec<(&'a Listed, &'a Estimate)>, threshold: f64) -> Self {
        if let Some(&(last, _)) = runs.last().filter(|_| metric == Metric::Attainment) {
            runs.retain(|(run, _)| run.slos == last.slos);
        }
        let steps = Vec::from_iter(runs.windows(2).map(|pair| pair[1].1.value - pair[0].1.value));
        let noise = noise(&steps).filter(|_| runs.len() >= MIN_RUNS_FOR_USUAL_STEP).unwrap_or(0.0);
        Self { metric, runs, threshold, noise }
    }

    fn shift(&self, from: usize, to: usize) -> Shifted {
        let ((since, base), (run, new)) = (self.runs[from], self.runs[to]);
        let change = Change::new(self.metric, [base, new], None, self.threshold);
        let is_noise = (new.value - base.value).abs() <= self.noise;
        let change = if is_noise { change.within_noise() } else { change };
        Shifted { run: run.name.clone(), since: since.name.clone(), metric: self.metric, change }
    }

    /// Where each level begins. A run is compared with the first of its level, so a slow drift is found too.
    fn levels(&self) -> Vec<usize> {
        let mut starts = vec![0];
        for position in 1..self.runs.len() {
            let verdict = self.shift(starts[starts.len() - 1], position).change.verdict;
            if matches!(verdict, Verdict::Better | Verdict::Worse) {
                starts.push(position);
            }
        }
        starts
    }

    /// The last run against the middle run of the best level before it. One lucky night is no level.
    fn newest(&self, starts: &[usize]) -> Option<Shifted> {
        let last = self.runs.len().checked_sub(1)?;
        let oldest = last.saturating_sub(RUNS_FOR_GATE);
        let mut edges = Vec::from_iter(starts.iter().map(|&start| start.max(oldest)));
        edges.push(last);
        edges.dedup();
        let sign = if self.metric.is_higher_better() { -1.0 } else { 1.0 };
        let by_badness = |a: &usize, b: &usize| {
            (sign * self.runs[*a].1.value).total_cmp(&(sign * self.runs[*b].1.value))
        };
        let levels = edges.windows(2).map(|pair| pair[0]..pair[1]);
        let middles = levels
            .filter(|level| level.len() > 1 || level.start == oldest || level.end == last)
            .map(|level| {
                let mut sorted = Vec::from_iter(level);
                sorted.sort_by(by_badness);
                sorted[(sorted.len() - 1) / 2]
            });
        Some(self.shift(middles.min_by(by_badness)?, last))
    }
}

fn noise(steps: &[f64]) -> Option<f64> {
    let usual = median(steps.iter().map(|step| step.abs()))?;
    let drift = median(steps.iter().copied())?;
    let mut off_drift = Vec::from_iter(steps.iter().map(|step| (step - drift).abs()));
    off_drift.sort_by(f64::total_cmp);
    Some((USUAL_STEPS * usual).min(QUIET_STEPS * off_drift[(steps.len() - 1) / 2]))
}
