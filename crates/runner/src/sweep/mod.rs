//! A sweep: a run for each point, stored as it ends.

pub(crate) mod aim;
mod spec;

use std::path::Path;
use std::sync::atomic::Ordering;

use tokentime_record::{
    Bound, FolderLock, Nanos, PointSetting, Run, SpecKind, StartedPoint, SweepFolder, SweepPlan,
    Tunable,
};
use tokentime_summary::{Point, PointLength, Sweep, analyse, next_setting};

use crate::run::{RunOptions, Series, measure_with};
use crate::setup::check_with_files;
use crate::setup::workload::DEFAULT_DURATION;
use crate::spec::Objectives;
use crate::stored::{self, Stored};
use crate::{Event, Frontend, Outcome, Result, RunSpec, secrecy};
pub(crate) use spec::MAX_POINTS;
pub use spec::{Sizing, SweepOptions, SweepSpec};

/// About as many points as a search takes.
const SEARCH_POINTS: u64 = 13;
const AIMED_POINTS: u64 = 4;
/// The prompts of a point's lost lines are skipped too. A count above this is not believed.
const MAX_MISSING_SKIPPED: u64 = 1_000_000;
/// Stands for the requests in flight when an open loop with no cap was killed.
const ASSUMED_IN_FLIGHT: u32 = 4096;

/// How long the rest of a sweep may take.
pub struct Estimate {
    pub points: u64,
    /// The number of points is then only a guess.
    pub is_search: bool,
    pub each: Bound,
    /// A point ends sooner than that, once it has a steady window with this many finished requests.
    pub needed_requests: Option<usize>,
    pub grace: Nanos,
    /// Of one point's warm-up, at most.
    pub warmup: Nanos,
}

impl Estimate {
    fn new(spec: &SweepSpec, plan: &SweepPlan, first: &RunSpec, points_done: usize) -> Self {
        let load = &first.load;
        let (duration, grace) = spec.point_limits();
        let needed = PointLength::needed_requests(&first.objectives.slo, plan.attainment);
        let is_search = plan.search.is_some();
        let planned = match plan.search {
            Some(search) if search.aim.is_some() => AIMED_POINTS,
            Some(_) => SEARCH_POINTS,
            None => plan.settings.len() as u64,
        };
        let warmup = load
            .warmup()
            .duration
            .or(Some(warmup_limit(first)))
            .filter(|_| !load.warmup().is_empty());
        Self {
            points: planned.saturating_sub(points_done as u64).max(1),
            is_search,
            each: Bound { requests: load.requests, duration: Some(duration) },
            needed_requests: load.duration.is_none().then_some(needed),
            grace,
            warmup: warmup.map_or(Nanos::ZERO, |duration| duration + grace),
        }
    }
}

/// For a dry run: how long the sweep may take, and the spec of its first point.
pub fn preview(spec: &SweepSpec) -> Result<(Estimate, RunSpec)> {
    let plan = spec.plan()?;
    let first = first_point(spec, &plan)?;
    Ok((Estimate::new(spec, &plan, &first, 0), first))
}

pub(crate) fn first_point(spec: &SweepSpec, plan: &SweepPlan) -> Result<RunSpec> {
    spec.point(&next_setting(plan, &[]).unwrap_or_default(), 0)
}

/// Makes the sweep in `folder`, or goes on with the same one there. An error means that it did not start.
pub fn measure(spec: &SweepSpec, folder: &Path, frontend: &mut dyn Frontend) -> Result<Outcome> {
    let plan = spec.plan()?;
    let first = first_point(spec, &plan)?;
    check_with_files(&first)?;
    spec.check_bill()?;
    let (mut stored, _lock) = open_or_create(folder, plan, SpecKind::Sweep, spec)?;
    Ok(measure_points(spec, &mut stored, &first, frontend).unwrap_or_else(Outcome::Broken))
}

pub(crate) fn open_or_create(
    folder: &Path,
    mut plan: SweepPlan,
    kind: SpecKind,
    spec: &SweepSpec,
) -> Result<(SweepFolder, FolderLock)> {
    plan.spec = Some(stored::store(kind, spec.values(), &secrecy::keys(&spec.run)));
    plan.directory = stored::working_directory();
    plan.seed = spec.run.load.seed_or_fresh();
    let lock = FolderLock::acquire(folder)?;
    let stored = if SweepFolder::is_at(folder) {
        reopen(folder, kind, spec)?
    } else {
        SweepFolder::create(folder, plan)?
    };
    Ok((stored, lock))
}

fn reopen(folder: &Path, kind: SpecKind, spec: &SweepSpec) -> Result<SweepFolder> {
    let stored = SweepFolder::open(folder)?;
    if stored.plan.prediction.is_some() {
        return Err(
            format!("{} holds a prediction; give ‹out› a new folder", folder.display()).into()
        );
    }
    let earlier = Stored::of_sweep(&stored.plan).ok_or("the stored sweep has no settings")?;
    let is_same = earlier.kind() == kind
        && earlier.has_same_load(spec.values(), &secrecy::keys(&spec.run))?
        && spec.run.load.seed.is_none_or(|seed| seed == stored.plan.seed);
    if !is_same {
        return Err(format!("{} holds a sweep with other settings, and is never overwritten; give ‹out› a new folder, or ‹resume› it as it is", folder.display()).into());
    }
    Ok(stored)
}

fn measure_points(
    spec: &SweepSpec,
    folder: &mut SweepFolder,
    first: &RunSpec,
    frontend: &mut dyn Frontend,
) -> Result<Outcome> {
    let mut points = stored_points(folder, &spec.run.objectives)?;
    Point::compare_answers(&mut points);
    if points.is_empty() {
        aim::aim_search(spec, folder, frontend)?;
    }
    let points_done = points.iter().filter(|point| point.summary.complete).count();
    frontend.notify(Event::SweepStarts(Estimate::new(spec, &folder.plan, first, points_done)));
    while let Some(setting) = next_setting(&folder.plan, &points) {
        if frontend.stop_flag().load(Ordering::Relaxed) {
            return Ok(Outcome::Interrupted);
        }
        let planned = plan_point(spec, &folder.plan, &setting, &points)?;
        let (point, outcome) =
            measure_point(folder, setting, planned, &spec.run.objectives, frontend)?;
        points.push(point);
        Point::compare_answers(&mut points);
        if !matches!(outcome, Outcome::Done) {
            return Ok(outcome);
        }
    }
    Ok(Outcome::Done)
}

pub(crate) fn measure_point(
    folder: &SweepFolder,
    setting: PointSetting,
    (run, options): (RunSpec, RunOptions),
    objectives: &Objectives,
    frontend: &mut dyn Frontend,
) -> Result<(Point, Outcome)> {
    let path = folder.begin(&setting)?;
    let outcome = measure_with(&run, &path, options, frontend)?;
    if let Outcome::Broken(error) = outcome {
        return Err(error);
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy().into();
    let point = stored_point(folder, StartedPoint { folder: name, setting }, objectives)?;
    frontend.notify(Event::PointEnded(&point));
    Ok((point, outcome))
}

/// Also the longest that a point waits for the server to finish the one before.
fn warmup_limit(point: &RunSpec) -> Nanos {
    point.load.duration.unwrap_or(DEFAULT_DURATION)
}

pub(crate) fn plan_point(
    spec: &SweepSpec,
    plan: &SweepPlan,
    setting: &PointSetting,
    earlier: &[Point],
) -> Result<(RunSpec, RunOptions)> {
    let mut load = setting.clone();
    load.retain(|name, _| Tunable::named(name).is_none());
    // With the same arrivals and lengths, the points of an aimed search differ only in their rate.
    let is_aimed =
        plan.candidates.is_some() || plan.search.is_some_and(|search| search.aim.is_some());
    let repeats_lengths = is_aimed && spec.run.prompts.dataset.is_none();
    let used_prompts = if repeats_lengths { 0 } else { earlier.iter().map(prompts_used).sum() };
    let mut run = spec.point(&load, used_prompts)?;
    run.load.fresh_text |= repeats_lengths;
    let mut length =
        PointLength::of(plan, &run.objectives.slo, setting, earlier, run.load.duration.is_some());
    length.cycle = run.load.arrival_cycle.or(length.cycle);
    run.load.arrival_cycle = length.cycle;
    // A confirming point gets other arrivals and lengths, or it would only repeat their luck.
    run.load.seed = Some(plan.seed.wrapping_add(length.is_confirming.into()));
    let (duration, grace) = spec.point_limits();
    let first = earlier.iter().find(|point| point.summary.requests.ok > 0);
    let options = RunOptions {
        series: Series::after(first.map(|point| &point.summary.run)),
        drain_limit: (!earlier.is_empty()).then(|| warmup_limit(&run)),
        warmup_limit: Some(warmup_limit(&run)),
        length: Some(length),
        duration: Some(duration),
        grace: Some(grace),
    };
    Ok((run, options))
}

/// A point that was killed may have sent more than it stored, but no more than were in flight.
fn prompts_used(point: &Point) -> u64 {
    let summary = &point.summary;
    // Nothing is timed in the warm-up's wave, so a later point may repeat its prompts.
    let wave = summary.run.workload.warmup_wave.unwrap_or(0);
    let warmups = summary.outcome.warmup_requests.saturating_sub(wave.into());
    let stored = point.sent_requests.max(warmups).max(1);
    if summary.complete {
        return stored;
    }
    let in_flight = summary.run.workload.load.slots().unwrap_or(ASSUMED_IN_FLIGHT);
    let missing = summary.outcome.damage.missing.min(MAX_MISSING_SKIPPED);
    stored + point.sent_requests + missing + u64::from(in_flight)
}

/// Opens a stored sweep, and judges it by `objectives` and `sizing` where any are given.
pub fn open(path: &Path, objectives: &Objectives, sizing: &Sizing) -> Result<(SweepPlan, Sweep)> {
    let mut folder = SweepFolder::open(path)?;
    if let Some(share) = objectives.fail_under {
        folder.plan.attainment = share;
    }
    folder.plan.target_rate = sizing.target_rate.or(folder.plan.target_rate);
    let sweep = Sweep::new(&folder.plan, stored_points(&folder, objectives)?);
    if let Some(point) = sweep.points.first() {
        sizing.check(&point.summary.run.slos)?;
    }
    Ok((folder.plan, sweep))
}

fn stored_point(
    folder: &SweepFolder,
    begun: StartedPoint,
    objectives: &Objectives,
) -> Result<Point> {
    let mut run = Run::open(&folder.path.join(&begun.folder))?;
    objectives.apply(&mut run.manifest)?;
    if run.manifest.required_attainment() != folder.plan.attainment {
        run.manifest.attainment = Some(folder.plan.attainment);
    }
    Ok(Point::new(begun, analyse(&run)?))
}

/// A point that was stopped before its first request has no run.
pub(crate) fn stored_points(folder: &SweepFolder, objectives: &Objectives) -> Result<Vec<Point>> {
    let has_run =
        |begun: &StartedPoint| folder.path.join(&begun.folder).join("manifest.json").exists();
    let begun = folder.points()?.into_iter().filter(has_run);
    begun.map(|begun| stored_point(folder, begun, objectives)).collect()
}
