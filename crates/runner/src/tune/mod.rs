//! A `tune`: profiles a server, chooses settings in its model, and measures those against the user's own.
//! It is stored as a sweep, whose points each have a load and the server's settings.

mod choose;
mod spec;

use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Instant;

use tokentime_model::Model;
use tokentime_record::{
    Aim, Candidate, Changes, Nanos, PointSetting, Search, Server, Software, SpecKind, SweepFolder,
    SweepPlan, Tunable,
};
use tokentime_summary::{Point, is_of_candidate, next_setting};

use crate::ab::arm::Arm;
use crate::predict::{Limits, as_setting};
use crate::run::Series;
use crate::setup::check_with_files;
use crate::sweep::{self, SweepSpec, aim};
use crate::{Event, Frontend, Outcome, Result};
use choose::Predicted;
pub use spec::{TuneOptions, TuneSpec};

/// Of the time limit: for the profile, and the most for the requests of one point.
const PROFILE_SHARE: f64 = 2.0 / 15.0;
const POINT_SHARE: f64 = 0.1;
/// Two for each of three servers, and now and then one more.
const POINTS: f64 = 6.5;
const RESTARTS: f64 = 2.0;
/// Beside its window, a point takes this many times a request's time to warm up, to fill and to end.
const POINT_LATENCIES: f64 = 3.5;
const MIN_MARGIN: f64 = 1.02;
/// With less time left, a point could not be judged.
const MIN_POINT_S: f64 = 15.0;

struct Tune<'a> {
    spec: &'a TuneSpec,
    /// With the URL of the server that runs.
    sweep: SweepSpec,
    folder: SweepFolder,
    frontend: &'a mut dyn Frontend,
    began: Instant,
    /// With its candidate's position.
    server: Option<(usize, Arm)>,
    startup_s: f64,
}

/// Makes it in `folder`, or goes on with the same one there. An error means that it did not start.
pub fn measure(spec: &TuneSpec, folder: &Path, frontend: &mut dyn Frontend) -> Result<Outcome> {
    let mut sweep = spec.sweep.clone();
    sweep.run.url = vec![Arm::new('A', &spec.command_with(""))?.url];
    let plan = sweep.plan()?;
    // A mistake in the prompts should not wait for a model to load.
    check_with_files(&sweep::first_point(&sweep, &plan)?)?;
    Limits::check(&sweep)?;
    let search = plan.search.ok_or("there is nothing to search")?;
    let plan = SweepPlan { search: None, candidates: Some(Vec::new()), ..plan };
    let (folder, _lock) = sweep::open_or_create(folder, plan, SpecKind::Tune, &spec.sweep)?;
    let mut tune =
        Tune { spec, sweep, folder, frontend, began: Instant::now(), server: None, startup_s: 0.0 };
    let outcome = tune.run(search).unwrap_or_else(Outcome::Broken);
    Ok(if tune.is_stopped() { Outcome::Interrupted } else { outcome })
}

impl Tune<'_> {
    fn run(&mut self, search: Search) -> Result<Outcome> {
        if self.candidates().is_empty() {
            self.start(0, "")?;
            self.check_software()?;
        }
        let time = Nanos::from_secs((self.spec.time_limit.secs() * PROFILE_SHARE) as u64);
        let mut model =
            match aim::model_of(&self.sweep.run, search, time, &self.folder.path, self.frontend) {
                Ok(model) => model,
                Err(why) => return Ok(Outcome::GaveUp(why.to_string())),
            };
        if model.server.simulated {
            model.server.software = Some(Software::Vllm);
        }
        if self.candidates().is_empty() {
            self.folder.plan.candidates = Some(self.choose(&model, search)?);
            self.folder.write_plan()?;
        }
        let mut points = sweep::stored_points(&self.folder, &self.sweep.run.objectives)?;
        while let Some(setting) =
            next_setting(&self.folder.plan, &points).filter(|_| !self.is_stopped())
        {
            let position = self
                .candidates()
                .iter()
                .position(|own| is_of_candidate(own, &setting))
                .unwrap_or(0);
            let is_running = self.server.as_ref().is_some_and(|(running, _)| *running == position);
            if self.left_s() < 2.0 * MIN_POINT_S + if is_running { 0.0 } else { self.startup_s } {
                self.note("The time limit has come, so some loads were not measured.");
                break;
            } else if !is_running {
                self.restart(position, &model)?;
                continue;
            }
            let (point, outcome) = self.measure(position, setting, &points)?;
            points.push(point);
            match (outcome, self.server.as_mut().map(|(_, arm)| arm.check_alive(self.frontend))) {
                (_, Some(Err(why))) => self.give_up_on(position, why)?,
                (Outcome::Done, _) => {}
                (Outcome::GaveUp(why), _) => self.give_up_on(position, why.into())?,
                (outcome, _) => return Ok(outcome),
            }
        }
        Ok(Outcome::Done)
    }

    fn candidates(&self) -> &[Candidate] {
        self.folder.plan.candidates.as_deref().unwrap_or_default()
    }

    fn left_s(&self) -> f64 {
        self.spec.time_limit.secs() - self.began.elapsed().as_secs_f64()
    }

    fn is_stopped(&self) -> bool {
        self.frontend.stop_flag().load(Ordering::Relaxed)
    }

    fn note(&mut self, text: &str) {
        self.frontend.notify(Event::Note(text));
    }

    /// Only one server runs at a time: each may need all the GPUs.
    fn start(&mut self, position: usize, flags: &str) -> Result<()> {
        self.server = None;
        let name = ('A'..='Z').nth(position).unwrap_or('Z');
        let mut arm = Arm::new(name, &self.spec.command_with(flags))?;
        self.note(&format!(
            "Arm {name} has {}.",
            if flags.is_empty() { "your own settings" } else { flags }
        ));
        arm.start(Nanos::from_secs(self.left_s().max(1.0) as u64), self.frontend)?;
        self.startup_s = arm.startup.map_or(0.0, Nanos::secs);
        self.sweep.run.url = vec![arm.url.clone()];
        self.server = Some((position, arm));
        Ok(())
    }

    fn check_software(&self) -> Result<()> {
        let software = self.server.as_ref().map(|(_, arm)| arm.software()).transpose()?.flatten();
        let has_flags = Tunable::MaxNumBatchedTokens
            .flags(1.0, &Server { software, ..Server::default() })
            .is_some();
        if !has_flags && !self.is_stopped() {
            return Err("this server's flags are not known, as those of vLLM, SGLang and llama.cpp are; use `tokentime profile`, and then `tokentime predict` with ‹set›".into());
        }
        Ok(())
    }

    /// The flags are made anew from numbers, since they go to a shell.
    fn restart(&mut self, position: usize, model: &Model) -> Result<()> {
        let number =
            |(name, value): (&String, &serde_json::Value)| Tunable::named(name).zip(value.as_f64());
        let setting = self.candidates()[position].setting.iter().filter_map(number);
        let changes =
            setting.filter(|change| position > 0 && !own_settings(model).any(|own| own == *change));
        let flags = flags_of(&changes.collect(), model);
        self.start(position, &flags).or_else(|why| self.give_up_on(position, why))
    }

    /// Only the user's own settings must work.
    fn give_up_on(&mut self, position: usize, why: crate::Error) -> Result<()> {
        if position == 0 || self.is_stopped() || self.left_s() <= 0.0 {
            return if position == 0 { Err(why) } else { Ok(()) };
        }
        self.note(&format!("These settings are left out: {why}."));
        self.server = None;
        self.folder.plan.candidates.iter_mut().for_each(|all| all[position].is_broken = true);
        Ok(self.folder.write_plan()?)
    }

    fn choose(&mut self, model: &Model, search: Search) -> Result<Vec<Candidate>> {
        self.note("Searching the settings in the model.");
        let limits = Limits::new(model, &self.sweep, self.folder.plan.seed)?;
        let all = choose::candidates(model, &limits)?;
        let latency_s =
            all.iter().filter_map(|own| own.limit).map(|own| own.latency_s).fold(0.0, f64::max);
        let point_s = (self.left_s() - RESTARTS * self.startup_s) / POINTS;
        let window_s = (point_s - POINT_LATENCIES * latency_s).clamp(0.0, aim::WINDOW_S);
        // The user's own settings must fail at a load that the best ones pass.
        let room = all.get(1).map_or(f64::INFINITY, |best| (best.load() / all[0].load()).sqrt());
        let candidate = |own: &Predicted| {
            let search = own
                .limit
                .map_or(search, |limit| aim::aimed(&self.sweep, search, limit.load, window_s));
            Candidate {
                setting: as_setting(&own_settings(model).chain(own.changes.clone()).collect()),
                flags: flags_of(&own.changes, model),
                search: Search {
                    aim: search.aim.map(|aim| Aim {
                        margin: aim.margin.min((room * 0.995).max(MIN_MARGIN)),
                        ..aim
                    }),
                    ..search
                },
                is_broken: false,
            }
        };
        let candidates = Vec::from_iter(all.iter().map(candidate));
        let best = usize::from(all.len() > 1);
        if let Some(limit) = all[best].limit {
            let seed = aim::seed_for(
                &self.sweep,
                candidates[best].search,
                &limits,
                (&all[best].changes, limit),
            )?;
            self.folder.plan.seed = seed.unwrap_or(self.folder.plan.seed);
        }
        Ok(candidates)
    }

    fn measure(
        &mut self,
        position: usize,
        setting: PointSetting,
        earlier: &[Point],
    ) -> Result<(Point, Outcome)> {
        let (run, mut options) =
            sweep::plan_point(&self.sweep, &self.folder.plan, &setting, earlier)?;
        let is_alike = |point: &&Point| {
            point.summary.requests.ok > 0
                && is_of_candidate(&self.candidates()[position], &point.setting)
        };
        options.series =
            Series::after(earlier.iter().find(is_alike).map(|point| &point.summary.run));
        let most_s =
            (self.spec.time_limit.secs() * POINT_SHARE).max(MIN_POINT_S).min(self.left_s() / 2.0);
        let most = Some(Nanos::from_secs(most_s as u64));
        (options.duration, options.grace) = (run.load.duration.or(most), options.grace.min(most));
        sweep::measure_point(
            &self.folder,
            setting,
            (run, options),
            &self.sweep.run.objectives,
            self.frontend,
        )
    }
}

/// As far as the profile found them.
fn own_settings(model: &Model) -> impl Iterator<Item = (Tunable, f64)> {
    let own = &model.scheduler;
    let both = [
        (Tunable::MaxNumSeqs, own.max_num_seqs),
        (Tunable::MaxNumBatchedTokens, own.max_num_batched_tokens),
    ];
    both.into_iter()
        .filter(|(_, known)| known.is_sure())
        .map(|(tunable, known)| (tunable, known.value as f64))
}

fn flags_of(changes: &Changes, model: &Model) -> String {
    Vec::from_iter(
        changes.iter().filter_map(|(tunable, &value)| tunable.flags(value, &model.server)),
    )
    .join(" ")
}
