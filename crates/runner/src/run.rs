//! Makes one run, and stores it.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use tokentime_engine::{EngineError, Finished, Phase, Plan, Progress, Stop};
use tokentime_net::{Clock, KernelStamps};
use tokentime_record::{Ending, Entry, Manifest, Nanos, RunWriter, inputs};
use tokentime_summary::{Decision, PointLength, Watcher};

use crate::setup::{Setup, earlier, sameness, wait_for_servers};
use crate::{Error, Event, Frontend, Result, RunSpec, classes, stored, waiting};

/// How a run, a sweep or an `ab` ended. In each case, what was measured has been stored.
pub enum Outcome {
    Done,
    Interrupted,
    /// No request could succeed. This says why, and what to do.
    GaveUp(String),
    /// It could not go on, as when the disk is full.
    Broken(Error),
}

/// Whether a run is one of several that are read together.
#[derive(Clone, Default)]
pub(crate) enum Series {
    #[default]
    Alone,
    First,
    /// It is refused unless it has the server and the files of this earlier run.
    After(Box<Manifest>),
}

impl Series {
    pub(crate) fn after(earlier: Option<&Manifest>) -> Self {
        earlier.map_or(Self::First, |run| Self::After(run.clone().into()))
    }
}

/// What a sweep asks of a run, beyond its spec.
#[derive(Clone, Default)]
pub(crate) struct RunOptions {
    pub(crate) series: Series,
    /// Wait up to this long for the server to finish what it has.
    pub(crate) drain_limit: Option<Nanos>,
    pub(crate) warmup_limit: Option<Nanos>,
    pub(crate) length: Option<PointLength>,
    /// These replace the spec's, but are not stored in the run's spec.
    pub(crate) duration: Option<Nanos>,
    pub(crate) grace: Option<Nanos>,
}

/// Makes a run in `folder`. An error means that nothing was stored.
pub fn measure(spec: &RunSpec, folder: &Path, frontend: &mut dyn Frontend) -> Result<Outcome> {
    RunWriter::check_unused(folder)?;
    measure_with(spec, folder, RunOptions::default(), frontend)
}

pub(crate) fn measure_with(
    spec: &RunSpec,
    folder: &Path,
    options: RunOptions,
    frontend: &mut dyn Frontend,
) -> Result<Outcome> {
    wait_for_servers(spec, frontend)?;
    let _stamps = KernelStamps::hold();
    let clock = Clock::start();
    let mut bounded = spec.clone();
    bounded.load.duration = options.duration.or(spec.load.duration);
    bounded.load.grace = options.grace.or(spec.load.grace);
    let (set_up, files) = inputs::opened_by(|| match spec.has_classes() {
        true => classes::set_up(&bounded, options.warmup_limit, clock, frontend),
        false => Setup::new(&bounded, options.warmup_limit, clock, frontend)
            .map(|own| (own.manifest.clone(), vec![own])),
    });
    let (mut manifest, mut setups) = set_up?;
    manifest.spec = Some(stored::store_run(spec));
    if !matches!(options.series, Series::Alone) {
        manifest.files_hash = sameness::files_hash(&files);
    }
    if let Series::After(earlier) = &options.series
        && let Some(change) = sameness::change(earlier, &manifest)
    {
        let remedy = "put it back as it was, or start again in a new folder";
        return Err(format!(
            "{change}, so this run cannot stand beside the earlier ones; {remedy}"
        )
        .into());
    }
    if spec.load.seed.is_some() {
        manifest.repeats_run = earlier::with_same_prompts(folder, &manifest);
    }
    if let Some((failure, setup)) =
        setups.iter().find_map(|setup| Some((setup.obstacle.as_ref()?, setup)))
    {
        let error = Some(failure.clone());
        let end = Entry::End { at: clock.now(), ending: Ending::GaveUp, error };
        RunWriter::create(folder, &manifest)?.finish(&end)?;
        return Ok(Outcome::GaveUp(setup.adviser.explain(failure)));
    }
    let stop = frontend.stop_flag();
    if let Some(limit) = options.drain_limit {
        manifest.notes.extend(waiting::drain(&setups[0].plan, limit, &stop));
    }
    if spec.has_classes() {
        return classes::measure(manifest, setups, folder, clock, frontend);
    }
    let setup = &mut setups[0];
    let mut phases = std::mem::take(&mut setup.phases);
    let watcher =
        options.length.map(|length| watch(length, &manifest, &mut setup.plan, &mut phases));
    let writer = RunWriter::create(folder, &manifest)?;
    let start_at = phases.last().and_then(|measured| measured.start_at);
    frontend.notify(Event::RunStarts { manifest: &manifest, start_at });
    let mut on_progress = |progress: &Progress| {
        frontend.notify(Event::Progress(progress));
        match watcher.as_deref().filter(|_| !progress.warmup) {
            Some(watcher) => decide(watcher, progress),
            None => ControlFlow::Continue(()),
        }
    };
    let finished =
        tokentime_engine::run(&setup.plan, phases, writer, clock, &stop, &mut on_progress);
    frontend.notify(Event::RunEnded);
    Ok(outcome(finished, setup))
}

pub(crate) fn outcome(
    finished: std::result::Result<Finished, EngineError>,
    Setup { plan, adviser, .. }: &Setup,
) -> Outcome {
    match finished {
        Ok(Finished::Done | Finished::SloUnreachable) => Outcome::Done,
        Ok(Finished::Interrupted) => Outcome::Interrupted,
        Ok(Finished::GaveUp(failure)) => Outcome::GaveUp(adviser.explain(&failure)),
        Err(error) => Outcome::Broken(plan.secrets.message(&error.to_string()).into()),
    }
}

/// Leaves the end of a sweep's point to a watcher.
fn watch(
    length: PointLength,
    run: &Manifest,
    plan: &mut Plan,
    phases: &mut [Phase],
) -> Arc<Mutex<Watcher>> {
    /// The watcher looks ten times a second, and must come before the load stops by itself.
    const SLACK: Nanos = Nanos::from_secs(1);
    if let Some(measured) = phases.last_mut().filter(|_| Watcher::keeps_load_on(&run.workload)) {
        measured.bound.duration = measured.bound.duration.map(|own| own + measured.grace + SLACK);
    }
    let watcher = Arc::new(Mutex::new(Watcher::new(run, length)));
    let observer = watcher.clone();
    plan.observer = Some(Box::new(move |request| {
        observer.lock().unwrap_or_else(PoisonError::into_inner).add(request);
    }));
    watcher
}

fn decide(watcher: &Mutex<Watcher>, progress: &Progress) -> ControlFlow<Stop> {
    let mut watcher = watcher.lock().unwrap_or_else(PoisonError::into_inner);
    match watcher.decide(progress.elapsed, progress.started) {
        Decision::GoOn => ControlFlow::Continue(()),
        Decision::Measured(numbers) => ControlFlow::Break(Stop::Measured(numbers)),
        Decision::Hopeless => ControlFlow::Break(Stop::SloUnreachable),
    }
}

/// Two runs may start in the same second, so its name ends in random digits.
pub fn dated_folder() -> PathBuf {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "");
    Path::new("tokentime-runs").join(format!("{time}-{:04x}", rand::random::<u16>()))
}
