//! Finds the costs and the scheduler with which the simulator gives what was measured.
//!
//! Each source is replayed with its own lengths and load, so one method serves a profile, a sweep
//! and another tool's file. Where steps were seen, they give the cost of decoding directly.

use std::fmt;

use tokentime_record::Tunable;

use crate::fitted_costs::FittedCosts;
use crate::least_squares::{loss, minimise};
use crate::replay::{Kind, Miss, misses};
use crate::{
    Basis, Errors, Known, Model, Scheduler, Seen, Source, differing_limit, limits, median,
};

const ROUNDS: usize = 12;
const TRIAL_ROUNDS: usize = 3;
/// Another scheduler is believed only if it leaves at most this share of the loss.
const CLEARLY_BETTER: f64 = 0.85;
/// A source counts as this many independent figures of each kind.
const FIGURES_PER_SOURCE: f64 = 6.0;
/// A model whose typical figure is further off than this does not describe the server.
const MAX_TPOT_ERROR: f64 = 0.1;
pub(crate) const MAX_TTFT_ERROR: f64 = 0.35;

#[derive(Debug)]
pub enum FitError {
    NoTpot,
    SeveralServers(String, String),
    SeveralSettings(Tunable, [u64; 2]),
    Groundless(String),
    /// The best model, which still cannot reproduce its sources.
    Unfaithful(Errors),
}

impl fmt::Display for FitError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let percent = |share: Option<f64>| share.unwrap_or(0.0) * 100.0;
        match self {
            Self::NoTpot => f.write_str("no source has the times of replies of 8 tokens or more; measure the server with `tokentime profile`"),
            Self::SeveralServers(one, other) => write!(f, "the sources are of different models, {one} and {other}; give those of one server"),
            Self::SeveralSettings(name, [one, other]) => write!(f, "the server stated a {name} of {one} in one source and of {other} in another; give the runs of one setting, and suppose the other with ‹set›"),
            Self::Groundless(why) => f.write_str(why),
            Self::Unfaithful(errors) => write!(
                f,
                "the model cannot reproduce its own sources, so nothing is predicted. It is typically off by {:.0}% in TPOT and {:.0}% in TTFT. That happens with a shared or throttled server, and with runs of different settings; measure the loads that you need with `tokentime sweep`",
                percent(errors.tpot),
                percent(errors.ttft)
            ),
        }
    }
}

impl std::error::Error for FitError {}

struct Fit<'a> {
    sources: &'a [Source],
    costs: FittedCosts,
}

pub fn fit(sources: &[Source]) -> Result<Model, FitError> {
    let mut names = sources.iter().filter_map(|source| source.server.model.as_ref());
    if let Some((one, other)) =
        names.next().and_then(|one| Some((one, names.find(|&other| other != one)?)))
    {
        return Err(FitError::SeveralServers(one.clone(), other.clone()));
    }
    let engines = || sources.iter().map(|source| &source.server.engine);
    if let Some((name, values)) =
        engines().find_map(|one| engines().find_map(|other| differing_limit(one, other)))
    {
        return Err(FitError::SeveralSettings(name, values));
    }
    let (replicas, ranks) = limits::replicas_and_ranks(sources);
    let seen = sources
        .iter()
        .map(|source| source.seen_on(replicas, ranks))
        .fold(Seen::default(), Seen::and);
    let fit_as = |&is_split: &bool| {
        let scheduler = limits::scheduler(sources, seen, is_split);
        let (loss, model) =
            Fit { sources, costs: FittedCosts::new(sources, &scheduler)? }.best(scheduler);
        Some((if is_split { loss / CLEARLY_BETTER } else { loss }, model))
    };
    let fitted = limits::may_be_split(sources).iter().filter_map(fit_as);
    let (_, mut model) = fitted.min_by(|a, b| a.0.total_cmp(&b.0)).ok_or(FitError::NoTpot)?;
    if model.error.tpot > Some(MAX_TPOT_ERROR) || model.error.ttft > Some(MAX_TTFT_ERROR) {
        return Err(FitError::Unfaithful(model.error));
    }
    model.costs.round();
    let templates = sources.iter().filter_map(|source| source.template_tokens);
    let model = Model {
        format: Model::FORMAT,
        server: sources[0].server.clone(),
        template_tokens: median(templates).unwrap_or(0.0) as u32,
        seen: Seen {
            speculation: limits::speculates(sources),
            has_unknown_pool: model
                .scheduler
                .prefill_replicas
                .is_some_and(|own| own.basis == Basis::NotFound),
            ..seen
        },
        ..model
    };
    model.refusal().map_or(Ok(model), |why| Err(FitError::Groundless(why)))
}

impl Fit<'_> {
    /// With its loss.
    fn best(&self, mut scheduler: Scheduler) -> (f64, Model) {
        let mut point = self.costs.prior.clone();
        self.improve(&mut point, &scheduler, TRIAL_ROUNDS);
        if scheduler.prefix_cache.is_none() {
            scheduler.prefix_cache = self.caches_prefixes(&point, &scheduler);
        }
        while let Some(better) = self.better_scheduler(&mut point, &scheduler) {
            scheduler = better;
        }
        if scheduler.max_num_batched_tokens.basis == Basis::NotFound {
            scheduler.max_num_batched_tokens = self.settled_budget(&mut point, &scheduler);
        }
        let loss = self.improve(&mut point, &scheduler, ROUNDS);
        let mut model = self.model(&point, scheduler);
        model.error = self.errors(&model);
        model.costs.noise = self.costs.noise();
        (loss, model)
    }

    /// A budget that only a replay suggests is found if half of it, and twice it, are clearly worse.
    fn settled_budget(&self, point: &mut Vec<f64>, known: &Scheduler) -> Known {
        let own = known.max_num_batched_tokens;
        let mut tried = [own.value / 2, own.value, own.value * 2].map(|value| {
            let scheduler =
                Scheduler { max_num_batched_tokens: Known { value, ..own }, ..known.clone() };
            let mut moved = point.clone();
            (self.improve(&mut moved, &scheduler, ROUNDS), value, moved)
        });
        tried.sort_by(|a, b| a.0.total_cmp(&b.0));
        let [(least, value, moved), (next, ..), _] = tried;
        *point = moved;
        let is_clear = value == own.value && least < next * CLEARLY_BETTER;
        Known { value, basis: if is_clear { Basis::Found } else { Basis::NotFound } }
    }

    /// Judged only on the sources that share prefixes, which may be a small part of all.
    fn caches_prefixes(&self, point: &[f64], known: &Scheduler) -> Option<bool> {
        let shares = |source: &&Source| source.requests.iter().any(|asked| asked.shared_tokens > 0);
        self.sources.iter().find(shares)?;
        let [without, with] = [false, true].map(|is_on| {
            let scheduler = Scheduler { prefix_cache: Some(is_on), ..known.clone() };
            let config = self.model(point, scheduler).config(1.0);
            let all = self.sources.iter().filter(shares).flat_map(|one| misses(&config, one));
            loss(&Vec::from_iter(all.map(residual)))
        });
        Some(with < without).filter(|_| with.min(without) < CLEARLY_BETTER * with.max(without))
    }

    /// The one change to the scheduler that helps most, if any clearly does. `point` moves with it.
    fn better_scheduler(&self, point: &mut Vec<f64>, known: &Scheduler) -> Option<Scheduler> {
        let loss = self.improve(point, known, ROUNDS);
        let attempt = |other: Scheduler| {
            let mut moved = point.clone();
            (self.improve(&mut moved, &other, TRIAL_ROUNDS), moved, other)
        };
        let attempts = limits::alternatives(known).into_iter().map(attempt);
        let best = attempts.min_by(|a, b| a.0.total_cmp(&b.0));
        let (_, moved, other) = best.filter(|best| best.0 < loss * CLEARLY_BETTER)?;
        *point = moved;
        Some(other)
    }

    fn model(&self, point: &[f64], scheduler: Scheduler) -> Model {
        Model { costs: self.costs.at(point), scheduler, ..Model::default() }
    }

    fn misses(&self, model: &Model) -> Vec<Miss> {
        let config = model.config(1.0);
        self.sources.iter().flat_map(|source| misses(&config, source)).collect()
    }

    fn improve(&self, point: &mut Vec<f64>, scheduler: &Scheduler, rounds: usize) -> f64 {
        minimise(point, rounds, |at| {
            let measured =
                self.misses(&self.model(at, scheduler.clone())).into_iter().map(residual);
            measured.chain(self.costs.doubts(at)).collect()
        })
    }

    fn errors(&self, model: &Model) -> Errors {
        let misses = self.misses(model);
        let typical = |kind| {
            median(
                misses.iter().filter(|miss| miss.kind == kind).map(|miss| miss.by.abs().exp_m1()),
            )
        };
        Errors { ttft: typical(Kind::Ttft), tpot: typical(Kind::Tpot) }
    }
}

/// A miss over what is usual for its kind. A far one counts by its size and not by its square, so
/// that one paused group cannot bend the fit.
fn residual(miss: Miss) -> f64 {
    let usual = match miss.kind {
        Kind::Tpot | Kind::MedianGap => 0.02,
        Kind::Ttft => 0.06,
        Kind::LongestGap => 0.2,
    };
    let scaled = miss.by / usual;
    scaled.signum() * (2.0 * (scaled.hypot(1.0) - 1.0) * miss.weight * FIGURES_PER_SOURCE).sqrt()
}
