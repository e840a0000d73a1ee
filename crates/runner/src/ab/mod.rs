//! An `ab`: ordinary runs in interleaved rounds, pooled into one run for each arm.

pub(crate) mod arm;
mod process;
mod spec;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use serde_json::Value;
use tokentime_record::{Bound, FolderLock, Run, RunWriter, pool};
use tokentime_summary::{Analysis, analyse};

use crate::run::{RunOptions, Series, measure_with};
use crate::setup::check_with_files;
use crate::{Event, Frontend, Outcome, Result, RunSpec, stored};
use arm::Arm;
pub use spec::{AbOptions, AbSpec};

const NO_WARMUP: Bound = Bound { requests: Some(0), duration: None };

/// What an `ab` measured, even if it was cut short.
pub struct Measured {
    /// The name of the setting that tells the loads apart.
    pub axis: &'static str,
    pub loads: Vec<AtLoad>,
    pub outcome: Outcome,
}

pub struct AtLoad {
    pub load: Value,
    /// In their order, without any that was never measured.
    pub arms: Vec<ArmRun>,
}

pub struct ArmRun {
    pub name: char,
    pub folder: PathBuf,
    pub analysis: Analysis,
}

/// One arm's turn.
pub struct Round<'a> {
    /// From 1.
    pub number: usize,
    pub count: usize,
    pub axis: &'static str,
    pub load: &'a Value,
    pub arm: char,
}

struct Session<'a> {
    options: &'a AbOptions,
    frontend: &'a mut dyn Frontend,
    arms: Vec<Arm>,
    axis: &'static str,
    /// Prompts that earlier rounds have used. No later one sends them, so none warms another.
    used_prompts: u64,
}

/// One load's share of the session.
struct LoadPlan {
    value: Value,
    spec: RunSpec,
    rounds: Vec<Bound>,
    folder: PathBuf,
}

/// Stores a run for each arm and load under `folder`. An error means that it did not start.
pub fn measure(spec: &AbSpec, folder: &Path, frontend: &mut dyn Frontend) -> Result<Measured> {
    let (axis, loads) = spec.loads()?;
    let named = ('A'..).zip(&spec.options.arms);
    let arms: Vec<Arm> = named.map(|(name, text)| Arm::new(name, text)).collect::<Result<_>>()?;
    // A mistake in the prompts should not wait for a model to load.
    check_with_files(&RunSpec { url: vec![arms[0].url.clone()], ..loads[0].1.clone() })?;
    let _lock = FolderLock::acquire(folder)?;
    RunWriter::check_unused(folder)?;

    let seed = spec.run.load.seed_or_fresh();
    let used_prompts = spec.run.load.skip.unwrap_or(0);
    // Arms on one server would find each other's prompts in its cache.
    let shares_a_server = !spec.options.one_at_a_time
        && arms.iter().any(|arm| arms.iter().filter(|other| other.url == arm.url).count() > 1);
    let mut session = Session { options: &spec.options, frontend, arms, axis, used_prompts };
    let mut measured = Measured { axis, loads: Vec::new(), outcome: Outcome::Done };
    for (value, mut run) in loads {
        (run.load.seed, run.out) = (Some(seed), None);
        run.load.fresh_text |= shares_a_server;
        let folder = folder.join(format!("{axis}-{value}"));
        let plan = LoadPlan { value, rounds: spec.rounds(&run.load), spec: run, folder };
        let first_prompt = session.used_prompts;
        measured.outcome = session.play_rounds(&plan).unwrap_or_else(Outcome::Broken);
        match session.pool_rounds(&plan, first_prompt) {
            Ok(arms) => measured.loads.push(AtLoad { load: plan.value, arms }),
            Err(error) => measured.outcome = Outcome::Broken(error),
        }
        if !matches!(measured.outcome, Outcome::Done) {
            break;
        }
    }
    Ok(measured)
}

impl Session<'_> {
    fn play_rounds(&mut self, plan: &LoadPlan) -> Result<Outcome> {
        for (round, bound) in plan.rounds.iter().enumerate() {
            // Reversing the order each round cancels a steady drift of the machine.
            let mut order: Vec<usize> = (0..self.arms.len()).collect();
            if round % 2 == 1 {
                order.reverse();
            }
            let mut most_sent = 0;
            for arm in order {
                let outcome = self.take_turn(plan, round, arm)?;
                if !matches!(outcome, Outcome::Done) {
                    return Ok(outcome);
                }
                most_sent =
                    most_sent.max(prompts_sent(&plan.round_folder(&self.arms[arm], round))?);
            }
            self.used_prompts += bound.requests.unwrap_or(most_sent);
        }
        Ok(Outcome::Done)
    }

    fn take_turn(&mut self, plan: &LoadPlan, round: usize, arm: usize) -> Result<Outcome> {
        let arm = &mut self.arms[arm];
        let is_fresh = arm.start(self.options.ready_timeout(), self.frontend)?;
        if self.frontend.stop_flag().load(Ordering::Relaxed) {
            return Ok(Outcome::Interrupted);
        }
        self.frontend.notify(Event::RoundStarts(Round {
            number: round + 1,
            count: plan.rounds.len(),
            axis: self.axis,
            load: &plan.value,
            arm: arm.name,
        }));
        let mut spec = plan.spec_for(arm, plan.rounds[round], self.used_prompts);
        // The length of the chat template is learnt from the warm-up, so each round then needs one.
        if round > 0 && !is_fresh && !spec.prompts.include_template {
            spec.load.warmup = Some(NO_WARMUP);
        }
        let folder = plan.round_folder(arm, round);
        let options =
            RunOptions { series: Series::after(arm.first_run.as_ref()), ..RunOptions::default() };
        let outcome = measure_with(&spec, &folder, options, self.frontend)?;
        if arm.first_run.is_none() {
            arm.first_run = Run::manifest_of(&folder).ok();
        }
        arm.check_alive(self.frontend)?;
        if self.options.one_at_a_time {
            arm.stop();
        }
        Ok(outcome)
    }

    /// Replaces each arm's rounds with the one run that pools them.
    fn pool_rounds(&self, plan: &LoadPlan, first_prompt: u64) -> Result<Vec<ArmRun>> {
        let mut pooled = Vec::new();
        for arm in &self.arms {
            let folders = (0..plan.rounds.len()).map(|round| plan.round_folder(arm, round));
            let rounds = folders.filter(|folder| folder.exists()).map(|folder| Run::open(&folder));
            let rounds = rounds.collect::<std::result::Result<Vec<_>, _>>()?;
            let Some(mut run) = pool(&rounds)? else { continue };
            // Its spec repeats all the rounds as one run.
            let mut whole = plan.rounds[0];
            if !plan.spec.load.replays_times() {
                let sent = run.manifest.workload.bound.requests.filter(|&count| count > 0);
                whole.requests = whole.requests.map(|planned| sent.unwrap_or(planned));
                whole.duration = plan.spec.load.duration;
                run.manifest.workload.bound.duration = whole.duration;
            }
            let spec = plan.spec_for(arm, whole, first_prompt);
            run.manifest.spec = Some(stored::store_run(&spec));
            run.manifest.server.startup = arm.startup;
            let folder = plan.folder.join(arm.name.to_string());
            RunWriter::store(&folder, &run)?;
            fs::remove_dir_all(plan.rounds_folder(arm))?;
            pooled.push(ArmRun { name: arm.name, folder, analysis: analyse(&run)? });
        }
        Ok(pooled)
    }
}

impl LoadPlan {
    fn spec_for(&self, arm: &Arm, bound: Bound, first_prompt: u64) -> RunSpec {
        let mut spec = RunSpec { url: vec![arm.url.clone()], ..self.spec.clone() };
        (spec.load.requests, spec.load.duration) = (bound.requests, bound.duration);
        spec.load.skip = Some(first_prompt);
        spec
    }

    fn rounds_folder(&self, arm: &Arm) -> PathBuf {
        self.folder.join(format!("{}-rounds", arm.name))
    }

    fn round_folder(&self, arm: &Arm, round: usize) -> PathBuf {
        self.rounds_folder(arm).join(format!("{round:04}"))
    }
}

fn prompts_sent(round: &Path) -> Result<u64> {
    let mut count = 0;
    Run::open(round)?.for_each(|request| count += u64::from(!request.warmup))?;
    Ok(count)
}
