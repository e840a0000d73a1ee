//! Predicts a series of loads or of the server's settings, or searches one of them.

use tokentime_record::{
    Aim, Changes, FORMAT_VERSION, PointSetting, Prediction, Search, StartedPoint, SweepPlan,
    Tunable,
};
use tokentime_summary::{Point, Sweep, next_setting};

use super::pools::fewest;
use super::question::{Answer, Player, in_parallel, is_steady};
use super::spec::PredictSpec;
use crate::settings::set_point;
use crate::sweep::MAX_POINTS;
use crate::{Result, RunSpec};

/// The limit of other settings, or of a slower server, is first looked for within this factor.
const NEAR: f64 = 1.04;
const STEADY_AT_ONCE: usize = 4;

/// Takes a point that has been played, and gives the name of its folder if it is stored.
pub(super) type Keep<'a> = dyn FnMut(&PointSetting, &RunSpec, &mut Answer) -> Result<String> + 'a;

pub(super) struct Series<'a> {
    pub(super) spec: &'a PredictSpec,
    pub(super) player: &'a Player<'a>,
}

/// Of the loads alone, with what marks it as predicted.
pub(super) fn plan(spec: &PredictSpec) -> Result<SweepPlan> {
    let sweep = &spec.sweep;
    let attainment = sweep.attainment();
    let mut plan = match sweep.is_series() {
        true => sweep.plan()?,
        false => SweepPlan {
            format: FORMAT_VERSION,
            attainment,
            settings: vec![PointSetting::new()],
            ..SweepPlan::default()
        },
    };
    if let Some(search) = &mut plan.search {
        search.is_noisy = false;
    }
    Ok(SweepPlan { rechecks: false, prediction: Some(Prediction::default()), ..plan })
}

/// `plan`, with its search starting `near` this load.
pub(super) fn aimed(plan: &SweepPlan, near: Option<f64>) -> SweepPlan {
    let aim = near.map(|limit| Aim { limit, margin: NEAR, requests: 0 });
    SweepPlan { search: plan.search.map(|search| Search { aim, ..search }), ..plan.clone() }
}

impl Series<'_> {
    /// The load and the server of one point.
    pub(super) fn point(&self, setting: &PointSetting) -> Result<(RunSpec, Changes)> {
        let mut changes = self.spec.changes().swap_remove(0);
        let mut load = setting.clone();
        load.retain(|name, value| match Tunable::named(name).zip(value.as_f64()) {
            Some((tunable, value)) => {
                changes.insert(tunable, value);
                false
            }
            None => true,
        });
        let mut run = self.spec.sweep.run.clone();
        set_point(&mut run, &load)?;
        run.objectives.fail_under = self.spec.sweep.point_attainment();
        run.load.exact_rate |= self.spec.sweep.options.search.is_some() && run.load.rate.is_some();
        Ok((run, changes))
    }

    pub(super) fn sketch(
        &self,
        setting: PointSetting,
        fixed: &PointSetting,
        slowdown: f64,
    ) -> Result<Point> {
        let (run, changes) = self.point(&joined(fixed, &setting))?;
        let analysis = self.player.ask(&run, &changes)?.sketch(slowdown)?;
        Ok(Point::new(StartedPoint { folder: String::new(), setting }, analysis))
    }

    /// A whole search, with the `fixed` settings of the server.
    pub(super) fn search(
        &self,
        plan: &SweepPlan,
        fixed: &PointSetting,
        slowdown: f64,
    ) -> Result<Sweep> {
        let mut points = Vec::new();
        while let Some(setting) = next_setting(plan, &points) {
            points.push(self.sketch(setting, fixed, slowdown)?);
        }
        Ok(Sweep::new(plan, points))
    }

    /// The counts of replicas that doubling and then halving tried, in rising order.
    fn tried_replicas(&self) -> Result<Vec<PointSetting>> {
        let setting =
            |count: u64| PointSetting::from_iter([(Tunable::Replicas.to_string(), count.into())]);
        let most = self
            .spec
            .sweep
            .options
            .max
            .map_or(u64::MAX, |most| most as u64)
            .clamp(1, Tunable::MAX_REPLICAS);
        let mut tried = Vec::new();
        fewest(1, most, |count| {
            tried.push(count);
            Ok(self.sketch(setting(count), &PointSetting::new(), 1.0)?.passes == Some(true))
        })?;
        tried.sort_unstable();
        Ok(tried.into_iter().map(setting).collect())
    }

    /// Lists the points of a plan that varies the server. A search then gives each server one point.
    fn with_servers(&self, mut plan: SweepPlan) -> Result<SweepPlan> {
        if self.spec.searches_replicas {
            return Ok(SweepPlan { settings: self.tried_replicas()?, ..plan });
        }
        let varied = Vec::from_iter(self.spec.varied());
        if varied.is_empty() {
            return Ok(plan);
        }
        let mut servers = self.spec.changes();
        servers.retain(|changes| self.player.model.workable(changes).is_ok());
        if servers.len() * plan.settings.len() > MAX_POINTS {
            return Err("the lists make over 1,000 points; shorten them".into());
        }
        let varied_only = |changes: &Changes| {
            PointSetting::from_iter(
                varied.iter().map(|own| (own.to_string(), own.number(changes[own]))),
            )
        };
        let servers = Vec::from_iter(servers.iter().map(varied_only));
        let loads = |server: &PointSetting, near| match plan.search {
            Some(search) => Ok(Vec::from_iter(found_load(
                search,
                &self.search(&aimed(&plan, near), server, 1.0)?,
            ))),
            None => Ok(plan.settings.clone()),
        };
        let first = loads(&servers[0], None)?;
        let near = first.first().and_then(|load| load.values().next()?.as_f64());
        let all =
            [first].into_iter().chain(in_parallel(&servers[1..], |server| loads(server, near))?);
        let settings = servers
            .iter()
            .zip(all)
            .flat_map(|(server, loads)| loads.into_iter().map(|load| joined(server, &load)));
        let settings = settings.collect();
        (plan.settings, plan.search) = (settings, None);
        Ok(plan)
    }

    /// Plays every point. The plan that it gives back has the prediction of the whole.
    pub(super) fn play(&self, plan: SweepPlan, keep: &mut Keep) -> Result<(SweepPlan, Sweep)> {
        let mut plan = self.with_servers(plan)?;
        let mut points: Vec<Point> = Vec::new();
        // A run of the user's own length may fill the memory by itself.
        let at_once = if is_steady(&self.spec.sweep.run) { STEADY_AT_ONCE } else { 1 };
        while let Some(next) = next_setting(&plan, &points) {
            let later = plan.settings.iter().skip(points.len() + 1).take(at_once - 1);
            let settings = Vec::from_iter([next].into_iter().chain(later.cloned()));
            let answers = in_parallel(&settings, |setting| {
                let (run, changes) = self.point(setting)?;
                let answer = self.player.ask(&run, &changes)?.answer_with_ranges()?;
                Ok((run, answer))
            })?;
            for (setting, (run, mut answer)) in settings.into_iter().zip(answers) {
                let folder = keep(&setting, &run, &mut answer)?;
                points.push(Point::new(StartedPoint { folder, setting }, answer.analysis));
            }
        }
        let mut sweep = Sweep::new(&plan, points);
        let pools = self.pools(&sweep)?;
        plan.prediction = Some(Prediction { pools, ..self.of_whole(&plan, &sweep)? });
        (sweep.prediction, sweep.pools) = (plan.prediction.clone(), pools);
        Ok((plan, sweep))
    }

    /// That of the best point, with the range of a search's answer. With no best, what any point lies outside.
    fn of_whole(&self, plan: &SweepPlan, sweep: &Sweep) -> Result<Prediction> {
        let Some(best) = sweep.best_point() else {
            let all = || sweep.points.iter().filter_map(|point| point.summary.prediction.as_ref());
            let mut whole = Prediction {
                sources: all().next().map(|one| one.sources.clone()).unwrap_or_default(),
                ..Prediction::default()
            };
            for outside in all().rev().flat_map(|one| &one.outside) {
                if whole.outside.iter().all(|earlier| earlier.code != outside.code) {
                    whole.outside.push(outside.clone());
                }
            }
            return Ok(whole);
        };
        let Some((search, load)) =
            plan.search.and_then(|search| Some((search, best.load(search.axis.name())?)))
        else {
            return Ok(best.summary.prediction.clone().unwrap_or_default());
        };
        let (run, changes) = self.point(&best.setting)?;
        let question = self.player.ask(&run, &changes)?;
        let mut whole = best.summary.prediction.clone().unwrap_or_default();
        let [slower, quicker] = question.on_slower_and_quicker(&whole, |slowdown| {
            let ends = self
                .search(&aimed(plan, Some(load / slowdown)), &PointSetting::new(), slowdown)?
                .best_range
                .unwrap_or_default();
            Ok(ends.map(|end| end?.as_f64()))
        })?;
        let ends =
            [slower[0].unwrap_or(0.0).min(load), quicker[1].unwrap_or(search.most).max(load)];
        whole.ranges.insert("best".into(), ends);
        Ok(whole)
    }
}

fn joined(first: &PointSetting, second: &PointSetting) -> PointSetting {
    first.clone().into_iter().chain(second.clone()).collect()
}

/// The highest load that passed or, if none did, the lowest that failed.
fn found_load(search: Search, sweep: &Sweep) -> Option<PointSetting> {
    let [passed, failed] = sweep.best_range.clone()?;
    Some(PointSetting::from_iter([(search.axis.name().into(), passed.or(failed)?)]))
}
