//! Probes a server with a short series of loads, fits a model to them, and tries it on one more.

mod spec;

use std::path::Path;
use std::time::Instant;

use tokentime_model::{Check, Model, Probe, Prober, Source, fit};
use tokentime_record::{Bound, ErrorKind, Load, Manifest, Nanos, Run, RunWriter};
use tokentime_summary::{Analysis, Summary, analyse};

use crate::run::{RunOptions, Series, measure_with};
use crate::spec::BUILTIN_DATASET;
use crate::{Event, Frontend, Outcome, Result, RunSpec};
pub use spec::{ProfileOptions, ProfileSpec};

/// The share of the time that is kept for the fit and for the load that checks it.
const RESERVED_SHARE: f64 = 0.2;
/// About what it takes to set up a run and to end it.
const SETUP_SHARE: f64 = 0.015;

struct Profile<'a> {
    spec: &'a ProfileSpec,
    folder: &'a Path,
    began: Instant,
    seed: u64,
    runs: u64,
    first: Option<Manifest>,
}

/// Stores the runs and the model in `folder`. A model that failed its check is stored too.
pub fn measure(spec: &ProfileSpec, folder: &Path, frontend: &mut dyn Frontend) -> Result<Outcome> {
    RunWriter::check_unused(folder)?;
    frontend.notify(Event::ProfileStarts(spec.caps()));
    let mut profile = Profile {
        spec,
        folder,
        began: Instant::now(),
        seed: spec.run.load.seed_or_fresh(),
        runs: 0,
        first: None,
    };
    let mut prober = Prober::new(spec.caps());
    let (mut sources, mut unusable) = (Vec::new(), None);
    while let Some(probe) = prober.next_probe() {
        let Some((outcome, run)) = profile.measure(&probe, RESERVED_SHARE, frontend)? else {
            break;
        };
        match outcome {
            Outcome::Done | Outcome::GaveUp(_) if profile.runs > 1 && broke_down(&run.summary) => {
                return Ok(went_down(&probe));
            }
            Outcome::Done => {}
            // A later load that the server refuses, such as a long prompt, only ends its ladder.
            Outcome::GaveUp(_) if profile.runs > 1 => {}
            _ => return Ok(outcome),
        }
        prober.learn(&probe, &run);
        match Source::of(&run) {
            Ok(source) => sources.push(source),
            Err(why) => unusable = Some(format!("the load `{}` cannot be used: {why}", probe.name)),
        }
    }
    let mut model = match (fit(&sources), unusable) {
        (Ok(model), _) => model,
        (Err(_), Some(why)) if sources.is_empty() => return Ok(Outcome::GaveUp(why)),
        (Err(error), _) => return Ok(Outcome::GaveUp(error.to_string())),
    };
    if let Some(probe) = prober.check(&model) {
        match profile.measure(&probe, 0.0, frontend)? {
            Some((Outcome::Done | Outcome::GaveUp(_), run)) if broke_down(&run.summary) => {
                return Ok(went_down(&probe));
            }
            // The requests that are left of a load that failed in part would flatter the model.
            Some((Outcome::Done | Outcome::GaveUp(_), run)) if run.summary.requests.failed > 0 => {
                return Ok(Outcome::GaveUp(format!(
                    "the server failed {} requests of a load that the model says it can take, so the model does not describe it; measure the loads that you need with `tokentime sweep`",
                    run.summary.requests.failed
                )));
            }
            Some((Outcome::Done, run)) => {
                model.check = Source::of(&run).ok().and_then(|source| Check::of(&model, &source))
            }
            None => {}
            Some((outcome, _)) => return Ok(outcome),
        }
    }
    let file = folder.join(Model::FILE);
    std::fs::write(&file, serde_json::to_string_pretty(&model)? + "\n")
        .map_err(|error| format!("cannot write {}: {error}", file.display()))?;
    Ok(model.refusal().map_or(Outcome::Done, Outcome::GaveUp))
}

fn broke_down(load: &Summary) -> bool {
    load.had_outage() || load.errors.iter().any(|group| group.kind == ErrorKind::Truncated)
}

fn went_down(probe: &Probe) -> Outcome {
    Outcome::GaveUp(format!(
        "the server went down or cut its replies in the load `{}`; look at its log, and profile it again. If that load was too much for it, lower ‹max_concurrency›",
        probe.name
    ))
}

impl Profile<'_> {
    /// `None` if there is no time for it, with the share `reserved` of the time kept back.
    fn measure(
        &mut self,
        probe: &Probe,
        reserved: f64,
        frontend: &mut dyn Frontend,
    ) -> Result<Option<(Outcome, Analysis)>> {
        let all_s = self.spec.caps().duration.secs();
        let left_s = all_s * (1.0 - reserved - SETUP_SHARE) - self.began.elapsed().as_secs_f64();
        let sending_s = (all_s * probe.share).min(left_s * 0.75);
        if sending_s < all_s * probe.share / 4.0 {
            return Ok(None);
        }
        let whole_ms = |seconds: f64| Nanos::from_millis((seconds * 1e3).ceil() as u64);
        let mut run = run_of(&self.spec.run, probe, self.seed, self.runs);
        run.load.duration = Some(whole_ms(sending_s));
        run.load.grace = Some(whole_ms(sending_s.min(left_s - sending_s)));
        self.runs += 1;
        frontend.notify(Event::ProbeStarts(probe));
        let path = self.folder.join(format!("{:02}-{}", self.runs, probe.name));
        let options =
            RunOptions { series: Series::after(self.first.as_ref()), ..RunOptions::default() };
        let outcome = measure_with(&run, &path, options, frontend)?;
        if let Outcome::Broken(error) = outcome {
            return Err(error);
        }
        let run = Run::open(&path)?;
        self.first.get_or_insert_with(|| run.manifest.clone());
        Ok(Some((outcome, analyse(&run)?)))
    }
}

/// The run of a probe, with no length of time. `number` counts the runs before it.
pub(crate) fn run_of(base: &RunSpec, probe: &Probe, seed: u64, number: u64) -> RunSpec {
    let mut run = base.clone();
    let load = &mut run.load;
    match probe.load {
        Load::Open { rate, cap, .. } => {
            (load.rate, load.concurrency, load.exact_rate) = (Some(rate), cap, true)
        }
        Load::Waves { size } => load.batch = Some(size),
        closed => load.concurrency = closed.slots(),
    }
    load.requests = Some(probe.requests.into());
    load.warmup = Some(Bound { requests: Some((number == 0).into()), duration: None });
    load.seed = Some(seed.wrapping_add(number));
    // An earlier profile with this seed must not have left its prompts in the cache.
    load.fresh_text = base.load.seed.is_some();
    [run.prompts.input_tokens, run.prompts.output_tokens] = probe.lengths().map(Some);
    run.prompts.prefix_tokens = probe.prefix_tokens;
    if probe.has_real_text {
        // Past its end, a reply loops, and a drafter gets every token right.
        (run.prompts.input_tokens, run.prompts.no_ignore_eos) = (None, true);
        (run.prompts.dataset, run.load.fresh_text) = (Some(BUILTIN_DATASET.into()), false);
    }
    run
}
