//! One load on one server, and the model's answer to it.

use std::ops::Range;

use rayon::prelude::*;
use tokentime_model::{Model, Peak, outside, ranges, uncertainty};
use tokentime_record::{Changes, Conversations, Lengths, Prediction, Run, SloMetric};
use tokentime_summary::{Analysis, analyse};

use super::{classes, users};
use crate::setup::for_model::ModelSetup;
use crate::setup::sessions;
use crate::setup::sources::Sources;
use crate::{Result, RunSpec};

/// The steady state is played for about this many tokens. A step takes as long to play as ten tokens.
const STEADY_TOKENS: f64 = 2e6;
pub(super) const TOKENS_PER_STEP: f64 = 10.0;
const STEADY_REQUESTS: [f64; 2] = [1000.0, 10_000.0];
/// The window starts after, and lasts at least, this many times the requests that are in flight.
const BUILD_UP: f64 = 3.0;
const MIN_WINDOW: f64 = 5.0;
/// Guesses that only size the window.
const USUAL_REPLY: f64 = 256.0;
const USUAL_SLOTS: u64 = 512;
/// Longer sessions start part-way, so the window need not cover them.
const MAX_WINDOW_TURNS: u32 = 20;
const MAX_CYCLE: u64 = 100_000;
/// As many of a dataset's entries are read for the steady state.
const STEADY_ENTRIES: u64 = 20_000;

/// Asks questions about one workload, whose files it reads once.
pub(super) struct Player<'a> {
    pub(super) model: &'a Model,
    names: Vec<String>,
    seed: u64,
    /// `None` for a trace, whose times depend on its speed.
    sources: Option<Sources>,
}

#[derive(Clone)]
pub(super) struct Question {
    pub(super) spec: RunSpec,
    pub(super) seed: u64,
    pub(super) sources: Sources,
    pub(super) class_sources: Vec<Sources>,
    pub(super) model: Model,
    pub(super) prediction: Prediction,
    pub(super) window: Option<Range<u64>>,
}

pub struct Answer {
    pub run: Run,
    pub analysis: Analysis,
}

impl Answer {
    pub(super) fn prediction(&self) -> Prediction {
        self.run.manifest.prediction.clone().unwrap_or_default()
    }

    /// The analysis holds a copy of the manifest.
    pub(super) fn edit(&mut self, change: impl FnOnce(&mut tokentime_record::Manifest)) {
        change(&mut self.run.manifest);
        let summary = &mut self.analysis.summary;
        (summary.run, summary.prediction) =
            (self.run.manifest.clone(), self.run.manifest.prediction.clone());
    }
}

/// Whether the load has no length of its own, so that the question is about its steady state.
pub(crate) fn is_steady(spec @ RunSpec { load, .. }: &RunSpec) -> bool {
    !spec.has_classes()
        && load.requests.is_none()
        && load.duration.is_none()
        && !load.replays_times()
        && load.ramp.is_none()
        && load.batch.is_none()
}

impl<'a> Player<'a> {
    pub(super) fn new(
        model: &'a Model,
        names: Vec<String>,
        spec: &RunSpec,
        seed: u64,
    ) -> Result<Self> {
        let mut reading = spec.clone();
        reading.load.requests = spec.load.requests.or(is_steady(spec).then_some(STEADY_ENTRIES));
        let sources =
            spec.load.trace.is_none().then(|| Sources::load(&reading, seed)).transpose()?;
        Ok(Self { model, names, seed, sources })
    }

    pub(super) fn seed(&self) -> u64 {
        self.seed
    }

    pub(super) fn ask(&self, spec: &RunSpec, changes: &Changes) -> Result<Question> {
        let changes = &self.model.workable(changes)?;
        let (mut spec, model) = (spec.clone(), self.model.with(changes));
        spec.check()?;
        let sources = self.sources.clone().map_or_else(|| Sources::load(&spec, self.seed), Ok)?;
        let sessions = sessions::describe(&spec, &sources);
        let window = is_steady(&spec).then(|| steady_window(&spec, sessions, &model));
        if let Some(window) = &window {
            spec.sessions.start_part_way |= spec.has_agents_in_closed_loop();
            // Under overload the measured requests would otherwise be followed by ever more.
            spec.load.requests = Some(2 * window.end);
            let cycle = (window.end - window.start).min(MAX_CYCLE);
            spec.load.arrival_cycle = spec.load.arrival_cycle.or(spec.load.rate.map(|_| cycle));
        }
        let prediction = Prediction {
            sources: self.names.clone(),
            changed: changes.clone(),
            engines: Some(model.scheduler.engines()),
            ..Prediction::default()
        };
        let class_sources = classes::prepare(&mut spec, self.seed)?;
        Ok(Question { spec, seed: self.seed, class_sources, sources, model, prediction, window })
    }
}

fn steady_window(
    RunSpec { load, prompts, .. }: &RunSpec,
    sessions: Option<Conversations>,
    model: &Model,
) -> Range<u64> {
    let of_preset = prompts.preset.map(|preset| preset.lengths()[1].clone());
    let reply = prompts
        .output_tokens
        .clone()
        .or(of_preset)
        .as_ref()
        .map_or(USUAL_REPLY, Lengths::mean)
        .max(1.0);
    let turns = f64::from(
        sessions.map_or(1, |each| each.turns.min(prompts.turns.unwrap_or(MAX_WINDOW_TURNS))),
    );
    let own = &model.scheduler;
    let in_flight = match load.rate {
        Some(rate) => {
            let running = rate * turns * reply * model.step_ms(16, 0) / 1e3;
            let thinking = rate * turns * sessions.map_or(0.0, |each| each.think.secs());
            running.min(
                (own.max_num_seqs.limit().unwrap_or(USUAL_SLOTS).min(USUAL_SLOTS)
                    * own.replicas
                    * own.ranks.unwrap_or(1)) as f64,
            ) + thinking
        }
        None => load.concurrency.unwrap_or(1).into(),
    };
    let [least, most] = STEADY_REQUESTS;
    let affordable = STEADY_TOKENS / (reply * (1.0 + TOKENS_PER_STEP / in_flight.max(1.0)));
    let measured = affordable.clamp(least, most).max(MIN_WINDOW * in_flight * turns);
    let first = (BUILD_UP * in_flight * turns).max(measured / 20.0);
    first as u64..(first + measured) as u64
}

impl Question {
    pub(super) fn play(&self, slowdown: f64, keeps_gaps: bool) -> Result<(Answer, Peak)> {
        let config = self.model.config(slowdown);
        let (mut run, peak) = if self.spec.has_classes() {
            classes::record(self, &config, keeps_gaps)?
        } else {
            let setup = ModelSetup::new(&self.spec, self.seed, self.sources.clone(), &self.model)?;
            users::record(setup, &config, self.window.clone(), keeps_gaps)?
        };
        run.manifest.prediction = Some(self.prediction.clone());
        Ok((Answer { analysis: analyse(&run)?, run }, peak))
    }

    /// Just the figures that the SLOs need, on a server whose steps take `slowdown` times as long.
    pub(super) fn sketch(&self, slowdown: f64) -> Result<Analysis> {
        let needs_gaps = self.spec.all_slos().iter().any(|slo| slo.metric == SloMetric::Itl);
        Ok(self.play(slowdown, needs_gaps)?.0.analysis)
    }

    /// With no ranges.
    pub(super) fn answer(&self) -> Result<Answer> {
        let (mut answer, peak) = self.play(1.0, true)?;
        let outside = outside(&self.model, &self.prediction.changed, &answer.analysis, peak);
        answer.edit(|run| run.prediction = Some(Prediction { outside, ..self.prediction.clone() }));
        Ok(answer)
    }

    pub(super) fn answer_with_ranges(&self) -> Result<Answer> {
        let sketches = |prediction: &Prediction| {
            self.on_slower_and_quicker(prediction, |slowdown| Ok(self.sketch(slowdown)?.summary))
        };
        // Most questions lie inside what was measured, so those sketches need not wait for the answer.
        let (inside, mut answer) = side_by_side(|| sketches(&self.prediction), || self.answer())?;
        let prediction = answer.prediction();
        let others = if prediction.outside.is_empty() { inside } else { sketches(&prediction)? };
        let chance = self.chance(&answer.analysis.summary)?;
        let ranges = ranges(&self.model, &answer.analysis, &others, &chance);
        answer.edit(|run| run.prediction = Some(Prediction { ranges, ..prediction }));
        Ok(answer)
    }

    /// Gives `work` each of the two slowdowns that the model's error allows, at the same time.
    pub(super) fn on_slower_and_quicker<T: Send>(
        &self,
        prediction: &Prediction,
        work: impl Fn(f64) -> Result<T> + Sync,
    ) -> Result<[T; 2]> {
        let uncertainty = uncertainty(&self.model, prediction);
        Ok(side_by_side(|| work(uncertainty), || work(1.0 / uncertainty))?.into())
    }
}

pub(super) fn side_by_side<A: Send, B: Send>(
    one: impl FnOnce() -> Result<A> + Send,
    other: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    let (one, other) = rayon::join(|| portable(one()), || portable(other()));
    Ok((*one?, *other?))
}

pub(super) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let each = items.par_iter().with_max_len(1).map(|item| portable(work(item)));
    Ok(each.collect::<std::result::Result<Vec<_>, _>>()?.into_iter().map(|own| *own).collect())
}

/// An error cannot pass between threads, so only its text does. A summary is boxed, since rayon's
/// many frames would each hold a copy, and overflow its threads' stacks.
fn portable<R>(result: Result<R>) -> std::result::Result<Box<R>, String> {
    result.map(Box::new).map_err(|error| error.to_string())
}
