//! A seeded study of intervals and verdicts on simulated queues. `--nocapture` shows its tables.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokentime_record::{Arrival, Load, Nanos, Slo, SloMetric, TextHash};
use tokentime_sim::{Costs, Timing};
use tokentime_summary::{Analysis, Comparison, Metric, Verdict, compare};

use crate::world::*;

pub(crate) const LOADS: [f64; 3] = [0.1, 0.5, 0.9];
const SIZES: [usize; 4] = [20, 100, 400, 2000];
/// Positions in `SIZES`.
const PAIRS: [(usize, usize); 7] = [(0, 0), (1, 1), (2, 2), (3, 3), (0, 2), (0, 3), (1, 3)];
const RUNS: usize = 200;
/// 5% of the runs, and two standard deviations of that count.
const MAX_FALSE_ALARMS: usize = 16;
/// 90% of the runs, less the same allowance. It is for a run's own interval, whose truth is estimated too.
const MIN_HELD_ALONE: usize = 172;
pub(crate) const THRESHOLD: f64 = 0.03;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Server {
    /// Services of 20, 30 or 40 ms: an M/G/1 queue, with a first token after 10 ms.
    OneSlot,
    /// Eight slots whose steps slow with the batch. It can finish about 36 requests per second.
    Batching,
}

impl Server {
    pub(crate) fn play(self, load: f64, requests: usize, slowdown: f64, seed: u64) -> Played {
        let cost = |millis: f64| Nanos::new((millis * 1e6 * slowdown) as u64);
        let costs = Costs {
            step: cost(15.0),
            step_per_seq: cost(0.5),
            prefill_per_token: cost(0.02),
            ..Costs::default()
        };
        let (slots, timing, capacity, most) = match self {
            Self::OneSlot => {
                (1, Timing::Fixed { first: cost(10.0), gap: cost(10.0) }, 1.0 / 0.03, 4)
            }
            Self::Batching => (8, Timing::Batching(costs), 36.0, 20),
        };
        let load = Load::Open { rate: load * capacity, arrival: Arrival::Poisson, cap: None };
        let mut world = World { seed, ..World::fixed_timing(slots, load, 0) };
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        world.engine.timing = timing;
        world.lengths = (0..requests).map(|_| (32, rng.random_range(2..=most))).collect();
        let mut played = world.play();
        played.manifest.slos = vec![Slo::each(SloMetric::Ttft, MS(60))];
        for request in &mut played.requests {
            request.prompt_hash = Some(TextHash::of(&format!("{seed} {}", request.index)));
        }
        played
    }

    /// Each has a seed of its own.
    fn runs(self, load: f64, requests: usize) -> Vec<Analysis> {
        let seed = |number| (requests * RUNS * 7 + number) as u64;
        (0..RUNS).map(|number| self.play(load, requests, 1.0, seed(number)).analysis()).collect()
    }
}

fn holds(interval: Option<[f64; 2]>, truth: f64) -> bool {
    interval.is_some_and(|[low, high]| low <= truth + 1e-9 && truth - 1e-9 <= high)
}

/// How many runs' own intervals hold the mean TTFT of all the runs of that length.
fn own_intervals(runs: &[Analysis]) -> usize {
    let truth = runs.iter().filter_map(|run| Metric::Ttft.value_in(&run.summary)).sum::<f64>()
        / RUNS as f64;
    runs.iter().filter(|run| holds(run.summary.intervals[&Metric::Ttft], truth)).count()
}

/// Of identical servers: how often any of the five means is called different, how often the worst
/// other metric is, and how often the worst metric's interval holds the true ratio of 1.
fn identical(base: &[Analysis], new: &[Analysis]) -> ([usize; 3], Metric) {
    let pair = |number: usize| compare(&base[number], &new[(number + 1) % RUNS], THRESHOLD);
    let all: Vec<Comparison> = (0..RUNS).map(pair).collect();
    let differs = |one: &Comparison, metric| {
        matches!(one.metrics[&metric].verdict, Verdict::Better | Verdict::Worse)
    };
    let count = |of: &dyn Fn(&Comparison) -> bool| all.iter().filter(|one| of(one)).count();
    let compared = || all[0].metrics.keys().copied();
    let others = compared().filter(|metric| !metric.is_mean());
    // A ratio to an attainment of zero has no interval.
    let held = |metric| {
        count(&|one| one.metrics[&metric].base == 0.0 || holds(one.metrics[&metric].interval, 1.0))
    };
    let worst = compared()
        .filter(|&metric| metric != Metric::Answers)
        .min_by_key(|&metric| held(metric))
        .unwrap();
    let counts = [
        count(&|one| Metric::MEANS.into_iter().any(|metric| differs(one, metric))),
        others.map(|metric| count(&|one| differs(one, metric))).max().unwrap(),
        held(worst),
    ];
    (counts, worst)
}

fn study(server: Server) {
    let mut failed = Vec::new();
    for load in LOADS {
        let runs = SIZES.map(|requests| server.runs(load, requests));
        let held = runs.each_ref().map(|runs| own_intervals(runs));
        println!("{server:?} at {load}: own intervals held in {held:?} of {RUNS}");
        for (requests, held) in SIZES.into_iter().zip(held) {
            if held < MIN_HELD_ALONE {
                failed.push(format!("{load}, {requests}: own interval {held}"));
            }
        }
        for (base, new) in PAIRS {
            let ([means, other, held], worst) = identical(&runs[base], &runs[new]);
            let cell = format!(
                "{server:?} at {load}, {} against {}: means differ {means}, worst other {other}, {worst} held {held}",
                SIZES[base], SIZES[new]
            );
            println!("{cell}");
            if means.max(other) > MAX_FALSE_ALARMS || held * 10 < RUNS * 9 {
                failed.push(cell);
            }
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
}

#[test]
fn one_slot_is_seldom_called_different_from_itself() {
    study(Server::OneSlot);
}

#[test]
fn a_batching_engine_is_seldom_called_different_from_itself() {
    study(Server::Batching);
}

/// Delays every reply, as a slower front end would.
fn delayed(mut played: Played, ms: f64) -> Analysis {
    let delay = Nanos::from_millis_f64(ms).unwrap();
    for request in &mut played.requests {
        (request.first_token, request.end) =
            (request.first_token.map(|at| at + delay), request.end + delay);
    }
    played.analysis()
}

#[test]
fn a_doubled_ttft_is_found_with_100_requests() {
    for (server, load) in [Server::OneSlot, Server::Batching]
        .into_iter()
        .flat_map(|server| LOADS.map(|load| (server, load)))
    {
        let play = |number: usize| server.play(load, 100, 1.0, number as u64);
        let runs: Vec<Analysis> = (0..RUNS).map(|number| play(number).analysis()).collect();
        let usual = runs.iter().filter_map(|run| Metric::Ttft.value_in(&run.summary)).sum::<f64>()
            / RUNS as f64;
        let doubled: Vec<Analysis> = (0..RUNS).map(|number| delayed(play(number), usual)).collect();
        let [paired, unpaired] = [0, 1].map(|offset| {
            let change = |number: usize| {
                let got = compare(&runs[number], &doubled[(number + offset) % RUNS], THRESHOLD);
                let ttft = &got.metrics[&Metric::Ttft];
                [ttft.verdict == Verdict::Worse, holds(ttft.interval, 2.0)]
            };
            let all = Vec::from_iter((0..RUNS).map(change));
            [0, 1].map(|which| all.iter().filter(|one| one[which]).count())
        });
        println!(
            "{server:?} at {load}: [found, held] {paired:?} with one seed, {unpaired:?} with two"
        );
        assert!(paired[0] * 100 >= RUNS * 95 && paired[1].min(unpaired[1]) * 10 >= RUNS * 9);
        // Under more load, two runs of 100 requests differ by more than a factor of two by chance.
        assert!(load > 0.1 || unpaired[0] * 100 >= RUNS * 95);
    }
}

#[test]
fn a_slowdown_of_a_tenth_in_tpot_is_found_with_200_requests() {
    for load in LOADS {
        let is_found = |seed, other| {
            let [base, new] = [(1.0, seed), (1.1, other)].map(|(slowdown, seed)| {
                Server::Batching.play(load, 200, slowdown, seed).analysis()
            });
            compare(&base, &new, THRESHOLD).metrics[&Metric::Tpot].verdict == Verdict::Worse
        };
        let [paired, unpaired] = [0, 1000]
            .map(|offset| (0..RUNS as u64).filter(|&seed| is_found(seed, seed + offset)).count());
        println!("at {load}: found in {paired} (one seed) and {unpaired} (two seeds) of {RUNS}");
        assert!(paired * 100 >= 95 * RUNS);
    }
}
