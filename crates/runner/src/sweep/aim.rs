//! Profiles the server before a search, so that its time goes into the two loads beside the limit.

use std::path::Path;
use std::slice::from_ref;
use std::sync::atomic::Ordering;

use tokentime_model::Model;
use tokentime_record::{Aim, Axis, Changes, Nanos, Search, SweepFolder};
use tokentime_summary::PointLength;

use super::SweepSpec;
use crate::predict::{Limit, Limits, is_steady, stored_model};
use crate::profile::{self, ProfileSpec};
use crate::settings::{Settings, find};
use crate::setup::may_be_billed;
use crate::{Event, Frontend, Outcome, Result, RunSpec};

const PROFILE_TIME: Nanos = Nanos::from_secs(75);
pub(crate) const WINDOW_S: f64 = 40.0;
/// The two loads lie this far from the limit: with random arrivals, and where the limit is sharp.
const MARGINS: [f64; 2] = [1.09, 1.02];
/// A request takes at least about this long, so a cap on the rate allows that many more at once.
const LEAST_REQUEST_S: f64 = 4.0;

/// With random arrivals, each point is to last about `window_s`.
pub(crate) fn aimed(spec: &SweepSpec, search: Search, limit: f64, window_s: f64) -> Search {
    let margin = MARGINS[usize::from(!search.is_noisy)];
    let requests = PointLength::cycle(limit, window_s, &spec.run.objectives.slo, spec.attainment());
    Search { aim: Some(Aim { limit, margin, requests }), ..search }
}

/// The seed for an aimed search's points. `None` if it does not matter, or the user chose it.
pub(crate) fn seed_for(
    spec: &SweepSpec,
    search: Search,
    limits: &Limits,
    server: (&Changes, Limit),
) -> Result<Option<u64>> {
    let aim = search.aim.filter(|_| search.is_noisy && spec.run.load.seed.is_none());
    aim.map(|aim| limits.typical_seed(server.0, server.1, aim)).transpose()
}

/// Where there is no model to trust, the search is left to bisect.
pub(super) fn aim_search(
    spec: &SweepSpec,
    folder: &mut SweepFolder,
    frontend: &mut dyn Frontend,
) -> Result<()> {
    let run = &spec.run;
    // Short points cost less than a profile would, and a paid service charges for one.
    let is_worth_it = is_steady(run) && run.url.len() == 1 && !may_be_billed(run);
    let Some(search) = folder.plan.search.filter(|own| own.aim.is_none() && is_worth_it) else {
        return Ok(());
    };
    if Limits::check(spec).is_err() {
        return Ok(());
    }
    let found = model_of(run, search, PROFILE_TIME, &folder.path, frontend).and_then(|model| {
        let (limits, own) = (Limits::new(&model, spec, folder.plan.seed)?, Changes::new());
        let limit = limits.of(from_ref(&own), None)?[0]
            .ok_or("the model says that no load meets the SLOs")?;
        let limit = limits.typical(&own, limit)?;
        let search = aimed(spec, search, limit.load, WINDOW_S);
        Ok((limit.load, search, seed_for(spec, search, &limits, (&own, limit))?))
    });
    match found {
        Ok((limit, search, seed)) => {
            let axis = search.axis.name();
            frontend.notify(Event::Note(&format!("The model puts the limit at a {axis} of about {limit:.2}. Measuring either side of that.")));
            (folder.plan.search, folder.plan.seed) =
                (Some(search), seed.unwrap_or(folder.plan.seed));
            folder.write_plan()?;
        }
        Err(_) if frontend.stop_flag().load(Ordering::Relaxed) => {}
        Err(why) => frontend
            .notify(Event::Note(&format!("Searching without a model, which takes longer: {why}."))),
    }
    Ok(())
}

/// The model that is stored in `folder`, or else a new one. No profile that was cut short is replaced.
pub(crate) fn model_of(
    run: &RunSpec,
    search: Search,
    time: Nanos,
    folder: &Path,
    frontend: &mut dyn Frontend,
) -> Result<Model> {
    let names =
        ["profile".into()].into_iter().chain((2..).map(|number| format!("profile-{number}")));
    let mut paths = names.map(|name: String| folder.join(name));
    let path = paths
        .find(|path| path.symlink_metadata().is_err() || path.join(Model::FILE).exists())
        .unwrap_or_default();
    if !path.exists() {
        match profile::measure(&profile_of(run, search, time)?, &path, frontend)? {
            Outcome::Done | Outcome::Interrupted => {}
            Outcome::GaveUp(why) => return Err(why.into()),
            Outcome::Broken(error) => return Err(error),
        }
    }
    let model = stored_model(&path)?.ok_or("the profile was cut short")?;
    model.refusal().map_or(Ok(model), |why| Err(why.into()))
}

/// It speaks to the server as `run` does, and keeps within the search's cap.
fn profile_of(run: &RunSpec, search: Search, time: Nanos) -> Result<ProfileSpec> {
    let mut values = run.values();
    values.retain(|name| {
        find(ProfileSpec::table(), name).is_some() && !["out", "duration", "seed"].contains(&name)
    });
    let mut spec = ProfileSpec::read(&values)?;
    let in_flight =
        if search.axis == Axis::Rate { search.most * LEAST_REQUEST_S } else { search.most };
    let most = run.load.concurrency.filter(|_| search.axis == Axis::Rate).unwrap_or(u32::MAX);
    spec.options.max_concurrency =
        Some(spec.caps().concurrency.min(in_flight.ceil() as u32).min(most));
    spec.options.duration = Some(time);
    Ok(spec)
}
