//! Says what a load would give, from a model of the server. docs/predicting.md describes it.

mod chance;
mod classes;
mod fitting;
mod limits;
mod pools;
mod question;
mod series;
mod spec;
#[cfg(test)]
mod tests;
mod users;
mod verify;

use tokentime_record::{
    PointSetting, Prediction, RunWriter, SpecKind, StoredSpec, SweepFolder, SweepPlan,
};
use tokentime_summary::Sweep;

use crate::settings::{Settings, Values};
use crate::{Event, Frontend, Outcome, Result, RunSpec, secrecy, setup, stored};
pub use fitting::{Fitted, model_of, stored_model};
pub(crate) use limits::{Limit, Limits, as_setting};
pub use question::Answer;
use question::Player;
pub(crate) use question::is_steady;
use series::Series;
pub use spec::{PredictOptions, PredictSpec};
use verify::verify;

pub enum Predicted {
    Run(Box<Answer>),
    Sweep(Box<(SweepPlan, Sweep)>),
}

/// It is stored only if the spec has `out`. The outcome is that of verifying it.
pub fn predict(spec: &PredictSpec, frontend: &mut dyn Frontend) -> Result<(Predicted, Outcome)> {
    spec.check()?;
    let run = &spec.sweep.run;
    run.out.as_deref().map(RunWriter::check_unused).transpose()?;
    let plan = series::plan(spec)?;
    let Fitted { model, notes } = model_of(&spec.options.source)?;
    let changes = spec.changes();
    let unworkable = Vec::from_iter(changes.iter().filter_map(|one| model.workable(one).err()));
    if unworkable.len() == changes.len() {
        return Err(unworkable[0].clone().into());
    }
    let left_out = unworkable.iter().map(|why| format!("Left out a setting: {why}."));
    for note in notes.into_iter().chain(left_out) {
        frontend.notify(Event::Note(&note));
    }
    let names = spec.options.source.iter().map(|path| path.display().to_string()).collect();
    let player = Player::new(&model, names, run, run.load.seed_or_fresh())?;
    let series = Series { spec, player: &player };
    if spec.is_series() {
        predict_series(&series, plan, frontend)
    } else {
        predict_run(&series, frontend)
    }
}

fn predict_run(series: &Series, frontend: &mut dyn Frontend) -> Result<(Predicted, Outcome)> {
    let (run, changes) = series.point(&PointSetting::new())?;
    let mut answer = series.player.ask(&run, &changes)?.answer_with_ranges()?;
    let (mut prediction, mut outcome) = (answer.prediction(), Outcome::Done);
    if let Some(url) = &series.spec.options.verify {
        let (verified, ending) =
            verify(series.player, (run.clone(), changes), &answer.analysis.summary, url, frontend)?;
        (prediction.verified, outcome) = (Some(verified), ending);
    }
    answer.edit(|manifest| manifest.prediction = Some(prediction));
    make_storable(series.spec, &run, &mut answer, frontend);
    if let Some(folder) = &run.out {
        RunWriter::store(folder, &answer.run)?;
    }
    Ok((Predicted::Run(answer.into()), outcome))
}

fn predict_series(
    series: &Series,
    mut plan: SweepPlan,
    frontend: &mut dyn Frontend,
) -> Result<(Predicted, Outcome)> {
    let spec = series.spec;
    plan.spec = Some(stored_spec(spec.values(), &spec.sweep.run));
    (plan.directory, plan.seed) = (stored::working_directory(), series.player.seed());
    let out = spec.sweep.run.out.as_deref();
    let folder = out.map(|path| SweepFolder::create(path, plan.clone())).transpose()?;
    let mut keep = |setting: &PointSetting, run: &RunSpec, answer: &mut Answer| -> Result<String> {
        make_storable(spec, run, answer, frontend);
        let Some(folder) = &folder else { return Ok(String::new()) };
        let path = folder.begin(setting)?;
        RunWriter::store(&path, &answer.run)?;
        Ok(path.file_name().unwrap_or_default().to_string_lossy().into())
    };
    let (mut plan, mut sweep) = series.play(plan, &mut keep)?;
    let (mut prediction, mut outcome) = (plan.prediction.take().unwrap_or_default(), Outcome::Done);
    match spec.options.verify.as_ref().map(|url| (url, sweep.best_point())) {
        Some((url, Some(best))) => {
            let (verified, ending) = verify(series.player, series.point(&best.setting)?, &best.summary, url, frontend)?;
            (prediction.verified, outcome) = (Some(verified), ending);
        }
        Some(_) => frontend.notify(Event::Note("There is no best load, so nothing was verified. Give ‹verify› one load, or SLOs that some load meets.")),
        None => {}
    }
    spell(&mut prediction, frontend);
    (plan.prediction, sweep.prediction) = (Some(prediction.clone()), Some(prediction));
    if let Some(folder) = folder {
        SweepFolder { plan: plan.clone(), ..folder }.write_plan()?;
    }
    Ok((Predicted::Sweep((plan, sweep).into()), outcome))
}

/// Gives the answer the spec that predicts it alone.
fn make_storable(spec: &PredictSpec, run: &RunSpec, answer: &mut Answer, frontend: &dyn Frontend) {
    let set =
        answer.prediction().changed.into_iter().map(|(tunable, value)| (tunable, vec![value]));
    let mut values = PredictOptions { set: set.collect(), ..spec.options.clone() }.values();
    values.extend(run.values());
    answer.edit(|manifest| {
        manifest.spec = Some(stored_spec(values, run));
        setup::make_storable(manifest, run, |note| frontend.spell(note));
        manifest.prediction.iter_mut().for_each(|prediction| spell(prediction, frontend));
    });
}

fn stored_spec(values: Values, run: &RunSpec) -> StoredSpec {
    stored::store(SpecKind::Predict, values, &secrecy::keys(run))
}

fn spell(prediction: &mut Prediction, frontend: &dyn Frontend) {
    for outside in &mut prediction.outside {
        outside.message = frontend.spell(&outside.message);
    }
}
