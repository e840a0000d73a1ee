//! Predicts a series of loads or of the server's settings, or searches one of them.

use tokentime_record::{
    FORMAT_VERSION, PointSetting, Prediction, Search, StartedPoint, SweepPlan, Tunable,
};
use tokentime_summary::{Point, Sweep, next_setting};

use super::question::{Answer, Player};
use super::spec::{Changes, PredictSpec};
use crate::settings::set_point;
use crate::sweep::MAX_POINTS;
use crate::{Result, RunSpec};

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

impl Series<'_> {
    /// The load and the server of one point.
    pub(super) fn point(&self, setting: &PointSetting) -> Result<(RunSpec, Changes)> {
        let mut changes = self.spec.changes().swap_remove(0);
        let mut load = setting.clone();
        load.retain(|name, value| match Tunable::named(name).zip(value.as_u64()) {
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

    fn sketch(&self, setting: PointSetting, fixed: &PointSetting, slowdown: f64) -> Result<Point> {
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
        let (mut failed, mut passed, mut tried) = (0, None, Vec::new());
        while passed != Some(failed + 1) && failed < most {
            let count =
                passed.map_or((2 * failed).clamp(1, most), |passed| failed.midpoint(passed));
            match self.sketch(setting(count), &PointSetting::new(), 1.0)?.passes {
                Some(true) => passed = Some(count),
                _ => failed = count,
            }
            tried.push(count);
        }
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
        let mut settings = Vec::new();
        for changes in servers {
            let server = PointSetting::from_iter(
                varied.iter().map(|tunable| (tunable.to_string(), changes[tunable].into())),
            );
            let loads = match plan.search {
                Some(search) => {
                    Vec::from_iter(found_load(search, &self.search(&plan, &server, 1.0)?))
                }
                None => plan.settings.clone(),
            };
            settings.extend(loads.iter().map(|load| joined(&server, load)));
        }
        (plan.settings, plan.search) = (settings, None);
        Ok(plan)
    }

    /// Plays every point. The plan that it gives back has the prediction of the whole.
    pub(super) fn play(&self, plan: SweepPlan, keep: &mut Keep) -> Result<(SweepPlan, Sweep)> {
        let mut plan = self.with_servers(plan)?;
        let mut points: Vec<Point> = Vec::new();
        while let Some(setting) = next_setting(&plan, &points) {
            let (run, changes) = self.point(&setting)?;
            let question = self.player.ask(&run, &changes)?;
            let mut answer = if plan.search.is_some() {
                question.answer()
            } else {
                question.answer_with_ranges()
            }?;
            let folder = keep(&setting, &run, &mut answer)?;
            points.push(Point::new(StartedPoint { folder, setting }, answer.analysis));
        }
        let mut sweep = Sweep::new(&plan, points);
        plan.prediction = Some(self.of_whole(&plan, &sweep)?);
        sweep.prediction = plan.prediction.clone();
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
        let mut whole = question.answer_with_ranges()?.prediction();
        let again = SweepPlan { search: Some(Search { start: load, ..search }), ..plan.clone() };
        let [slower, quicker] = question.on_slower_and_quicker(&whole, |slowdown| {
            let ends =
                self.search(&again, &PointSetting::new(), slowdown)?.best_range.unwrap_or_default();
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
