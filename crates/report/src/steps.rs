//! The engine's steps as the chart and the trace draw them: by kind, and bounded in number.

use tokentime_infer::Step;
use tokentime_record::{Nanos, RunTime};
use tokentime_summary::Analysis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StepKind {
    /// The analysis could not tell this run's prefill from its decoding.
    Unknown,
    Decode,
    Prefill,
    Pause,
}

/// A run has steps of unknown kind, or of the three others.
const MAX_KINDS_IN_A_RUN: usize = 3;

pub(crate) struct DrawnSteps<'a> {
    /// Each engine's steps, in the order of time.
    pub(crate) engines: Vec<Vec<(StepKind, &'a Step)>>,
    pub(crate) is_sample: bool,
}

impl<'a> DrawnSteps<'a> {
    /// Past `limit` steps, time is cut into equal intervals, and each keeps its longest step of each
    /// kind. An even sample would lose the rare long steps, which are the ones to look at.
    pub(crate) fn of(analysis: &'a Analysis, limit: usize) -> Self {
        let has_kinds = analysis
            .summary
            .deployment
            .steps
            .as_ref()
            .is_some_and(|steps| steps.prefill_share.is_some());
        let engines = Vec::from_iter(analysis.steps.chunk_by(|a, b| a.engine == b.engine));
        let is_sample = analysis.steps.len() > limit;
        let intervals = (limit / MAX_KINDS_IN_A_RUN / engines.len().max(1)).max(1);
        let draw = |steps: &'a [Step]| {
            if is_sample {
                longest_in_each_interval(steps, intervals, has_kinds)
            } else {
                steps.iter().map(|step| (kind(step, has_kinds), step)).collect()
            }
        };
        Self { engines: engines.into_iter().map(draw).collect(), is_sample }
    }
}

/// The zero of every time axis: when the first request was due.
pub(crate) fn time_zero(analysis: &Analysis) -> Option<RunTime> {
    analysis.rows_if_complete().iter().filter(|row| row.has_start).map(|row| row.due).min()
}

fn kind(step: &Step, has_kinds: bool) -> StepKind {
    if !has_kinds {
        StepKind::Unknown
    } else if step.pause > Nanos::ZERO {
        StepKind::Pause
    } else if step.has_prefill {
        StepKind::Prefill
    } else {
        StepKind::Decode
    }
}

fn longest_in_each_interval(
    steps: &[Step],
    intervals: usize,
    has_kinds: bool,
) -> Vec<(StepKind, &Step)> {
    let (Some(first), Some(last)) = (steps.first(), steps.last()) else { return Vec::new() };
    let width = last.end.past(first.end).get() / intervals as u64 + 1;
    let interval = |step: &Step| step.end.past(first.end).get() / width;
    let mut kept: Vec<(StepKind, &Step)> = Vec::new();
    for together in steps.chunk_by(|a, b| interval(a) == interval(b)) {
        let from = kept.len();
        for step in together {
            let own = kind(step, has_kinds);
            match kept[from..].iter_mut().find(|(kind, _)| *kind == own) {
                Some((_, longest)) if step.ms_per_step() > longest.ms_per_step() => *longest = step,
                Some(_) => {}
                None => kept.push((own, step)),
            }
        }
        kept[from..].sort_by_key(|(_, step)| step.end);
    }
    kept
}
