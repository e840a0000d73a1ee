//! Asks a model for the highest load that a search would find, so that the search can start there.

use std::slice::from_ref;

use tokentime_analysis::median;
use tokentime_model::Model;
use tokentime_record::{Aim, Changes, PointSetting, StartedPoint, SweepPlan};
use tokentime_summary::{BUILD_UP_LATENCIES, Point};

use super::question::{Player, Question, in_parallel};
use super::series::{self, Series};
use super::{PredictOptions, PredictSpec};
use crate::Result;
use crate::setup::for_model::ModelSetup;
use crate::setup::sources::Sources;
use crate::sweep::SweepSpec;

/// How many seeds are tried: for a long run, and for a short one.
const LONG_SEEDS: u64 = 7;
const SEEDS: u64 = 48;

#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub(crate) load: f64,
    /// A request's mean time at that load.
    pub(crate) latency_s: f64,
}

pub(crate) struct Limits<'a> {
    spec: PredictSpec,
    player: Player<'a>,
    plan: SweepPlan,
}

impl<'a> Limits<'a> {
    pub(crate) fn new(model: &'a Model, sweep: &SweepSpec, seed: u64) -> Result<Self> {
        let spec = PredictSpec {
            options: PredictOptions::default(),
            sweep: sweep.clone(),
            searches_replicas: false,
        };
        Ok(Self {
            player: Player::new(model, Vec::new(), &sweep.run, seed)?,
            plan: series::plan(&spec)?,
            spec,
        })
    }

    /// Whether a model could play this workload at all.
    pub(crate) fn check(sweep: &SweepSpec) -> Result<()> {
        let mut values = sweep.values();
        values.retain(|name| !["url", "save_text", "workers"].contains(&name));
        PredictSpec::read(&values)?;
        let sources = Sources::load(&sweep.run, 0)?;
        ModelSetup::new(&sweep.run, 0, sources, &Model::default()).map(drop)
    }

    /// For each of `servers`: `None` if no load passes. The searches start `near` this load.
    pub(crate) fn of(&self, servers: &[Changes], near: Option<f64>) -> Result<Vec<Option<Limit>>> {
        let series = Series { spec: &self.spec, player: &self.player };
        in_parallel(servers, |changes| {
            let sweep =
                series.search(&series::aimed(&self.plan, near), &as_setting(changes), 1.0)?;
            let passing = sweep.points.iter().rfind(|point| point.passes == Some(true));
            let [passed, failed] =
                sweep.best_range.clone().unwrap_or_default().map(|end| end?.as_f64());
            Ok(passed.zip(passing.and_then(|point| point.summary.latency_ms.e2e)).map(
                |(passed, e2e)| Limit {
                    load: passed.midpoint(failed.unwrap_or(passed)),
                    latency_s: e2e.mean / 1e3,
                },
            ))
        })
    }

    /// Even a long run has its luck, so this is the median over several seeds.
    pub(crate) fn typical(&self, changes: &Changes, near: Limit) -> Result<Limit> {
        let seeds =
            Vec::from_iter((1..LONG_SEEDS).map(|number| self.player.seed().wrapping_add(number)));
        let others = in_parallel(&seeds, |&seed| {
            Ok(Limits::new(self.player.model, &self.spec.sweep, seed)?
                .of(from_ref(changes), Some(near.load))?[0])
        })?;
        let loads = others.into_iter().flatten().chain([near]).map(|limit| limit.load);
        Ok(Limit { load: median(loads).unwrap_or(near.load), ..near })
    }

    /// The tail of a long run comes from its few worst bursts, which most short runs lack. Of many
    /// seeds, this gives one whose requests just reach the SLOs at the limit, as a long run's do.
    pub(crate) fn typical_seed(&self, changes: &Changes, limit: Limit, aim: Aim) -> Result<u64> {
        let point = |factor: f64, seed| {
            self.short_point(
                changes,
                Limit { load: limit.load * factor, ..limit },
                aim.requests,
                seed,
            )
        };
        let seeds =
            Vec::from_iter((0..SEEDS).map(|number| self.player.seed().wrapping_add(number)));
        let mut ranked = in_parallel(&seeds, |&seed| {
            Ok((
                point(1.0, seed)?.over_tightest_limit().map_or(f64::MAX, |over| over.ln().abs()),
                seed,
            ))
        })?;
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        // A burst at the very end looks like a queue that grows, at any load.
        for &(_, seed) in &ranked {
            let passes = |factor| point(factor, seed).map(|point| point.passes);
            if passes(1.0 / aim.margin)? == Some(true) && passes(aim.margin)? == Some(false) {
                return Ok(seed);
            }
        }
        Ok(self.player.seed())
    }

    /// As a search would measure it.
    pub(super) fn short_point(
        &self,
        changes: &Changes,
        at: Limit,
        requests: u64,
        seed: u64,
    ) -> Result<Point> {
        let setting = PointSetting::from_iter([("rate".into(), at.load.into())]);
        let (mut run, _) = Series { spec: &self.spec, player: &self.player }.point(&setting)?;
        run.load.arrival_cycle = run.load.arrival_cycle.or(Some(requests));
        let first = (BUILD_UP_LATENCIES * at.latency_s * at.load) as u64;
        let question = Question {
            seed,
            window: Some(first..first + requests),
            ..self.player.ask(&run, changes)?
        };
        Ok(Point::new(StartedPoint { folder: String::new(), setting }, question.sketch(1.0)?))
    }
}

pub(crate) fn as_setting(changes: &Changes) -> PointSetting {
    changes.iter().map(|(tunable, &value)| (tunable.to_string(), tunable.number(value))).collect()
}
