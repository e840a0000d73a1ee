//! Finds the costs and the scheduler with which the simulator gives what was measured.
//!
//! Each source is replayed with its own lengths and load, so one method serves a profile, a sweep
//! and another tool's file. Where steps were seen, they give the cost of decoding directly.

use std::fmt;

use tokentime_record::{Software, Tunable};
use tokentime_sim::Curve;

use crate::decode_curve::StepTable;
use crate::least_squares::{loss, minimise};
use crate::replay::{Kind, Miss, misses};
use crate::{
    Costs, Errors, Model, Order, Scheduler, Seen, Source, differing_limit, limits, median,
};

/// The cost of a token is fitted between each of these sizes of a step, and after the last.
const TOKEN_KNOTS: [f64; 7] = [0.0, 64.0, 128.0, 256.0, 512.0, 1024.0, 2048.0];
const ROUNDS: usize = 12;
const TRIAL_ROUNDS: usize = 3;
/// Another scheduler is believed only if it leaves at most this share of the loss.
const CLEARLY_BETTER: f64 = 0.85;
/// A source counts as this many independent figures of each kind.
const FIGURES_PER_SOURCE: f64 = 6.0;
/// How far a cost's logarithm is expected to be from its first guess, and from its neighbour's.
const PRIOR_SPREAD: f64 = 2.0;
const NEIGHBOUR_SPREAD: f64 = 0.5;
/// A model whose typical figure is further off than this does not describe the server.
const MAX_TPOT_ERROR: f64 = 0.1;
pub(crate) const MAX_TTFT_ERROR: f64 = 0.35;

/// The positions of the costs among the fitted logarithms. Those of `TOKEN_KNOTS` follow.
const STEP: usize = 0;
const PER_REQUEST: usize = 1;
const CONTEXT: usize = 2;
const PROMPT_STEP: usize = 3;
const ATTENTION: usize = 4;
const OVERHEAD: usize = 5;
const FRONT_END: usize = 6;
const FRONT_END_TOKENS: usize = 7;
const FIRST_SLOPE: usize = 8;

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
    table: Option<StepTable>,
    /// The logarithms of the first guesses.
    prior: Vec<f64>,
    step_ms: f64,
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
    let fit = Fit::new(sources).ok_or(FitError::NoTpot)?;
    let replicas = limits::replicas(sources);
    let seen =
        sources.iter().map(|source| source.seen_on(replicas)).fold(Seen::default(), Seen::and);
    let mut scheduler = limits::scheduler(sources, seen);
    if Software::prefills_first(sources[0].server.software.as_ref()) {
        scheduler.order = Order::PrefillFirst;
    }
    let mut point = fit.prior.clone();
    fit.improve(&mut point, &scheduler, TRIAL_ROUNDS);
    if scheduler.prefix_cache.is_none() {
        scheduler.prefix_cache = fit.caches_prefixes(&point, &scheduler);
    }
    while let Some(better) = fit.better_scheduler(&mut point, &scheduler) {
        scheduler = better;
    }
    fit.improve(&mut point, &scheduler, ROUNDS);
    let mut model = fit.model(&point, scheduler);
    model.error = fit.errors(&model);
    if model.error.tpot > Some(MAX_TPOT_ERROR) || model.error.ttft > Some(MAX_TTFT_ERROR) {
        return Err(FitError::Unfaithful(model.error));
    }
    model.costs.noise = fit.table.as_ref().map_or(0.0, |table| table.noise);
    model.costs.round();
    let templates = sources.iter().filter_map(|source| source.template_tokens);
    let model = Model {
        format: Model::FORMAT,
        server: sources[0].server.clone(),
        template_tokens: median(templates).unwrap_or(0.0) as u32,
        seen,
        ..model
    };
    model.refusal().map_or(Ok(model), |why| Err(FitError::Groundless(why)))
}

impl<'a> Fit<'a> {
    /// The first guesses are in the proportions of a usual GPU.
    fn new(sources: &'a [Source]) -> Option<Self> {
        let requests = || sources.iter().flat_map(|source| &source.requests);
        let step_ms = requests()
            .filter_map(|asked| asked.measured.tpot)
            .filter(|&ms| ms > 0.0)
            .reduce(f64::min)?;
        let per_token = |asked: &crate::source::Asked| {
            let ttft = asked.measured.ttft.filter(|_| asked.shared_tokens == 0)?;
            Some((ttft - step_ms).max(ttft / 2.0) / f64::from(asked.input_tokens))
        };
        let token_ms = requests()
            .filter_map(per_token)
            .filter(|&ms| ms > 0.0)
            .reduce(f64::min)
            .unwrap_or(step_ms / 250.0);
        let mut guesses = vec![token_ms; FIRST_SLOPE + TOKEN_KNOTS.len()];
        guesses[STEP] = step_ms;
        guesses[PER_REQUEST] = step_ms / 200.0;
        guesses[CONTEXT] = step_ms / 100.0;
        guesses[PROMPT_STEP] = step_ms / 20.0;
        guesses[ATTENTION] = token_ms * 30.0;
        guesses[OVERHEAD] = step_ms / 5.0;
        guesses[FRONT_END] = step_ms / 30.0;
        guesses[FRONT_END_TOKENS] = token_ms * 20.0;
        let replicas = limits::replicas(sources);
        let believed = sources.iter().filter(|source| source.replicas <= replicas);
        let table = StepTable::of(believed.map(|source| &source.plain_steps[..]));
        Some(Self { sources, table, prior: guesses.into_iter().map(f64::ln).collect(), step_ms })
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
        let cost = |position: usize| point[position].exp();
        let seen_context_ms = self.table.as_ref().and_then(|table| table.per_1k_context_ms);
        let per_1k_context_ms = seen_context_ms.unwrap_or(cost(CONTEXT));
        let decode_ms = match &self.table {
            Some(table) => table.curve(per_1k_context_ms, cost(STEP) / self.step_ms),
            None => Curve(vec![
                [1.0, cost(STEP) + cost(PER_REQUEST)],
                [2.0, cost(STEP) + 2.0 * cost(PER_REQUEST)],
            ]),
        };
        let mut compute = vec![[0.0, 0.0]];
        let ends =
            TOKEN_KNOTS[1..].iter().copied().chain([2.0 * TOKEN_KNOTS[TOKEN_KNOTS.len() - 1]]);
        for (end, position) in ends.zip(FIRST_SLOPE..) {
            let [from, ms] = compute[compute.len() - 1];
            compute.push([end, ms + (end - from) * cost(position)]);
        }
        let costs = Costs {
            decode_ms,
            per_1k_context_ms,
            compute_ms: Curve(compute),
            prompt_step_ms: cost(PROMPT_STEP),
            per_1m_pairs_ms: cost(ATTENTION),
            overhead_ms: cost(OVERHEAD),
            front_end_ms: cost(FRONT_END),
            front_end_per_1k_tokens_ms: cost(FRONT_END_TOKENS),
            noise: 0.0,
        };
        Model { scheduler, costs, ..Model::default() }
    }

    fn misses(&self, model: &Model) -> Vec<Miss> {
        let config = model.config(1.0);
        self.sources.iter().flat_map(|source| misses(&config, source)).collect()
    }

    fn improve(&self, point: &mut Vec<f64>, scheduler: &Scheduler, rounds: usize) -> f64 {
        minimise(point, rounds, |at| {
            let measured =
                self.misses(&self.model(at, scheduler.clone())).into_iter().map(residual);
            let guessed =
                at.iter().zip(&self.prior).map(|(own, guess)| (own - guess) / PRIOR_SPREAD);
            let smooth =
                at[FIRST_SLOPE..].windows(2).map(|pair| (pair[1] - pair[0]) / NEIGHBOUR_SPREAD);
            measured.chain(guessed).chain(smooth).collect()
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

impl Costs {
    /// To five digits, for the reader of the file.
    fn round(&mut self) {
        let curves = self.decode_ms.0.iter_mut().chain(&mut self.compute_ms.0).flatten();
        let others = [
            &mut self.per_1k_context_ms,
            &mut self.prompt_step_ms,
            &mut self.per_1m_pairs_ms,
            &mut self.overhead_ms,
            &mut self.front_end_ms,
            &mut self.front_end_per_1k_tokens_ms,
            &mut self.noise,
        ];
        for value in curves.chain(others) {
            *value = format!("{value:.4e}").parse().unwrap_or(*value);
        }
    }
}
