//! The chart of the engine's steps over time.

use tokentime_infer::Step;
use tokentime_record::{Nanos, RunTime};
use tokentime_summary::Analysis;

use super::chart::{Chart, Figure, Kind};
use crate::format::{counted, joined, whole};
use crate::number;
use crate::steps::{DrawnSteps, StepKind, time_zero};

/// Several for each pixel across. More would only make the page larger.
const MAX_DOTS: usize = 6_000;
/// Prefill and the first replica's decoding have the timeline's colours.
const PREFILL_COLOUR: usize = 0;
const PAUSE_COLOUR: usize = 5;
/// A chart has as many replicas as there are colours left, and further ones get another chart.
const REPLICA_COLOURS: [usize; 4] = [2, 1, 3, 4];

pub(super) fn figures(analysis: &Analysis) -> Vec<Figure> {
    let Some(zero) = time_zero(analysis) else { return Vec::new() };
    let drawn = DrawnSteps::of(analysis, MAX_DOTS);
    let caption = caption(analysis, &drawn);
    let dots = Dots { zero, has_replicas: drawn.engines.len() > 1 };
    let chart = |(position, engines): (usize, _)| {
        let id = if position == 0 { "steps".into() } else { format!("steps-{}", position + 1) };
        let chart = Chart::new(&id, "Step time over the run", [super::chart::TIME, "Step, ms"]);
        dots.add_engines(Chart { is_wide: true, ..chart.caption(&caption) }, engines).figure()
    };
    drawn.engines.chunks(REPLICA_COLOURS.len()).enumerate().filter_map(chart).collect()
}

fn caption(analysis: &Analysis, drawn: &DrawnSteps) -> String {
    let mut caption = String::from(
        "Each dot is a step of the engine, inferred from token times. Every running request waits for it.",
    );
    if analysis.steps.iter().any(|step| step.count > 1) {
        caption += " Where the tokens of several steps came together, a dot is their mean.";
    }
    if drawn.engines.len() > 1 {
        caption += " Replicas are told apart by their timing, so their numbers are arbitrary.";
    }
    if drawn.is_sample {
        caption += &format!(
            " The chart shows {} of {}: the longest of each kind in each interval of time.",
            whole(drawn.engines.iter().map(Vec::len).sum::<usize>() as f64),
            counted(analysis.steps.iter().map(|step| u64::from(step.count)).sum(), "step")
        );
    }
    caption
}

struct Dots {
    zero: RunTime,
    has_replicas: bool,
}

impl Dots {
    /// Prefill and pauses come last, so that they are drawn on top.
    fn add_engines(&self, mut chart: Chart, engines: &[Vec<(StepKind, &Step)>]) -> Chart {
        for (steps, colour) in engines.iter().zip(REPLICA_COLOURS) {
            let replica = steps.first().and_then(|(_, step)| self.replica(step));
            for (kind, name) in [(StepKind::Unknown, "Step"), (StepKind::Decode, "Decode")] {
                let name = joined([Some(name.into()), replica.clone()], ", ");
                chart = self.add_series(chart, &name, colour, of_kind(steps, kind));
            }
        }
        let all = engines.concat();
        let prefill = of_kind(&all, StepKind::Prefill);
        chart = self.add_series(chart, "With prefill", PREFILL_COLOUR, prefill);
        self.add_series(chart, "Pause", PAUSE_COLOUR, of_kind(&all, StepKind::Pause))
    }

    fn add_series(&self, chart: Chart, name: &str, colour: usize, mut steps: Vec<&Step>) -> Chart {
        steps.sort_by_key(|step| step.end);
        let point = |step: &&Step| [step.end.past(self.zero).secs(), step.ms_per_step()];
        let mut chart = chart.with(name, Kind::Dots, &Vec::from_iter(steps.iter().map(point)));
        if let Some(series) = chart.series.last_mut() {
            series.colour = colour;
            series.labels = steps.iter().map(|step| self.label(step)).collect();
        }
        chart
    }

    fn replica(&self, step: &Step) -> Option<String> {
        self.has_replicas.then(|| format!("replica {}", u32::from(step.engine) + 1))
    }

    fn label(&self, step: &Step) -> String {
        let added = |ms: f64, cause| (ms > 0.0).then(|| format!("{} ms {cause}", number(ms)));
        let parts = [
            Some(format!("{} decoding", whole(step.decoding.into()))),
            added(step.prefill.millis(), "of prefill"),
            added(step.pause.millis(), "paused"),
            // A series of decoding steps is named for its replica already.
            self.replica(step).filter(|_| step.has_prefill || step.pause > Nanos::ZERO),
        ];
        joined(parts, ", ")
    }
}

fn of_kind<'a>(steps: &[(StepKind, &'a Step)], wanted: StepKind) -> Vec<&'a Step> {
    steps.iter().filter(|(kind, _)| *kind == wanted).map(|&(_, step)| step).collect()
}
