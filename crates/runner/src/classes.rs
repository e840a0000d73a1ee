//! Makes a run of several classes. Each is a run of its own, on one clock, and at the end they are joined.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use tokentime_engine::{EngineError, Finished, Progress, Watch, while_watching};
use tokentime_net::Clock;
use tokentime_record::{Entry, Manifest, Nanos, Run, RunTime, RunWriter, join_classes};

use crate::run::outcome;
use crate::setup::Setup;
use crate::{Event, Frontend, Outcome, Result, RunSpec};

/// Each class's own run lies in this folder until they are joined, so a kill loses none of them.
const PARTS: &str = "classes";
/// From the end of the last warm-up, for each class to make its first prompts and connections.
const PREPARATION: Nanos = Nanos::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) fn manifest(
    spec: &RunSpec,
    seed: u64,
    classes: &[(&str, &Manifest)],
) -> Result<Manifest> {
    let joined = Manifest::of_classes(classes).ok_or("there is no class")?;
    Ok(Manifest {
        seed,
        slos: spec.objectives.slo.clone(),
        attainment: spec.objectives.fail_under,
        ..joined
    })
}

/// The manifest of the whole run, and each class's setup. The first has the simulator, if there is one.
pub(crate) fn set_up(
    spec: &RunSpec,
    warmup_limit: Option<Nanos>,
    clock: Clock,
    frontend: &dyn Frontend,
) -> Result<(Manifest, Vec<Setup>)> {
    spec.check()?;
    let seed = spec.load.seed_or_fresh();
    let (specs, mut setups) = (spec.class_specs(seed)?, Vec::<Setup>::new());
    for (name, own) in &specs {
        let simulator = setups.first().and_then(|first| first.simulator.as_ref());
        let own = RunSpec {
            url: simulator.map_or(own.url.clone(), |server| vec![server.url().into()]),
            ..own.clone()
        };
        setups.push(
            Setup::new(&own, warmup_limit, clock, frontend)
                .map_err(|error| format!("class {name}: {error}"))?,
        );
    }
    let named = Vec::from_iter(
        specs.iter().zip(&setups).map(|((name, _), setup)| (name.as_str(), &setup.manifest)),
    );
    Ok((manifest(spec, seed, &named)?, setups))
}

/// What the classes' threads and the calling thread tell one another.
#[derive(Default)]
struct Meeting {
    warmed_up: AtomicUsize,
    start: OnceLock<RunTime>,
    stop: Arc<AtomicBool>,
}

pub(crate) fn measure(
    manifest: Manifest,
    mut setups: Vec<Setup>,
    folder: &Path,
    clock: Clock,
    frontend: &mut dyn Frontend,
) -> Result<Outcome> {
    RunWriter::check_unused(folder)?;
    let parts =
        Vec::from_iter(manifest.classes.iter().map(|class| folder.join(PARTS).join(&class.name)));
    let writers = parts
        .iter()
        .zip(&setups)
        .map(|(part, setup)| Ok(RunWriter::create(part, &setup.manifest)?))
        .collect::<Result<_>>()?;
    let watches = setups
        .iter_mut()
        .map(|setup| std::mem::take(&mut setup.plan.watches))
        .reduce(|first, _| first);
    frontend.notify(Event::RunStarts { manifest: &manifest, start_at: None });
    let (ends, samples) =
        run_together(&mut setups, writers, &watches.unwrap_or_default(), clock, frontend);
    frontend.notify(Event::RunEnded);
    let outcomes = ends.into_iter().zip(&setups).map(|(finished, setup)| outcome(finished, setup));
    let severity = |own: &Outcome| {
        (
            matches!(own, Outcome::Broken(_)),
            matches!(own, Outcome::GaveUp(_)),
            matches!(own, Outcome::Interrupted),
        )
    };
    let worst = outcomes.max_by_key(severity).unwrap_or(Outcome::Done);
    let runs = parts.iter().map(|part| Ok(Run::open(part)?)).collect::<Result<Vec<_>>>()?;
    let mut joined = join_classes(manifest, &runs)?;
    joined.log.splice(0..0, samples);
    replace_parts(folder, &joined)?;
    Ok(worst)
}

/// How each class ended, and what the server said meanwhile.
fn run_together(
    setups: &mut [Setup],
    writers: Vec<RunWriter>,
    watches: &[Watch],
    clock: Clock,
    frontend: &mut dyn Frontend,
) -> (Vec<std::result::Result<Finished, EngineError>>, Vec<Entry>) {
    let (meeting, samples) = (Arc::new(Meeting::default()), Mutex::new(Vec::new()));
    let progress = Vec::from_iter(
        setups.iter().map(|_| Mutex::new(Progress { warmup: true, ..Progress::default() })),
    );
    let interrupt = frontend.stop_flag();
    let ends = thread::scope(|scope| {
        let each = setups.iter_mut().zip(writers).zip(&progress);
        let threads = Vec::from_iter(each.map(|((setup, writer), progress)| {
            let (plan, phases) = (&setup.plan, std::mem::take(&mut setup.phases));
            let meeting = meeting.clone();
            scope.spawn(move || run_class(plan, phases, writer, clock, meeting, progress))
        }));
        let mut show_until = |is_time: &dyn Fn() -> bool| {
            while !is_time() && !threads.iter().all(|own| own.is_finished()) {
                thread::sleep(POLL_INTERVAL);
                meeting.stop.fetch_or(interrupt.load(Ordering::Relaxed), Ordering::Relaxed);
                let mut each = progress
                    .iter()
                    .map(|own| own.lock().unwrap_or_else(PoisonError::into_inner).clone());
                let mut total = each.next().unwrap_or_default();
                each.for_each(|other| total.add(&other));
                frontend.notify(Event::Progress(&total));
            }
        };
        show_until(&|| meeting.warmed_up.load(Ordering::Relaxed) == progress.len());
        while_watching(
            watches,
            clock,
            &|entry| samples.lock().unwrap_or_else(PoisonError::into_inner).push(entry),
            || {
                meeting.start.get_or_init(|| clock.now() + PREPARATION);
                show_until(&|| false);
            },
        );
        threads
            .into_iter()
            .map(|own| own.join().unwrap_or(Err(EngineError::Crashed("class"))))
            .collect()
    });
    (ends, samples.into_inner().unwrap_or_else(PoisonError::into_inner))
}

fn run_class(
    plan: &tokentime_engine::Plan,
    mut phases: Vec<tokentime_engine::Phase>,
    writer: RunWriter,
    clock: Clock,
    meeting: Arc<Meeting>,
    progress: &Mutex<Progress>,
) -> std::result::Result<Finished, EngineError> {
    if let Some(measured) = phases.last_mut() {
        let (meeting, mut is_counted) = (meeting.clone(), false);
        measured.agree_start = Some(Box::new(move || {
            meeting
                .warmed_up
                .fetch_add((!std::mem::replace(&mut is_counted, true)).into(), Ordering::Relaxed);
            meeting.start.get().copied()
        }));
    }
    let finished =
        tokentime_engine::run(plan, phases, writer, clock, &meeting.stop, &mut |latest| {
            *progress.lock().unwrap_or_else(PoisonError::into_inner) = latest.clone();
            ControlFlow::Continue(())
        });
    progress.lock().unwrap_or_else(PoisonError::into_inner).in_flight = 0;
    // The others would otherwise measure a server that lacks a part of its load.
    meeting.stop.fetch_or(!matches!(finished, Ok(Finished::Done)), Ordering::Relaxed);
    finished
}

/// The parts go only once the whole is stored.
fn replace_parts(folder: &Path, joined: &Run) -> Result<()> {
    let staging = folder.join(PARTS).join(".joined");
    RunWriter::store(&staging, joined)?;
    for file in fs::read_dir(&staging)? {
        let file = file?;
        fs::rename(file.path(), folder.join(file.file_name()))?;
    }
    Ok(fs::remove_dir_all(folder.join(PARTS))?)
}
