//! Sweeps and searches on simulated servers whose capacity arithmetic gives.

use serde_json::json;
use tokentime_findings::Code;
use tokentime_record::*;
use tokentime_sim::{Costs, Timing};
use tokentime_summary::{Point, Shortfall, Sweep};

use crate::point::{Sweeper, list_plan, search_plan};
use crate::world::{MS, Played, World};

fn slo(metric: SloMetric, ms: u64) -> Slo {
    Slo::each(metric, MS(ms))
}

fn closed(slots: usize, load: f64) -> World {
    World::fixed_timing(slots, Load::Closed { concurrency: load as u32 }, load as usize * 8)
}

fn open(slots: usize, rate: f64, arrival: Arrival) -> World {
    World::fixed_timing(slots, Load::Open { rate, arrival, cap: None }, 1)
}

fn batching(mut world: World, step: Nanos, step_per_seq: Nanos) -> World {
    let costs = Costs { step, step_per_seq, prefill_per_token: Nanos::ZERO, ..Costs::default() };
    world.engine.timing = Timing::Batching(costs);
    world
}

fn search(axis: Axis, slo: Slo, world: &dyn Fn(f64) -> World) -> Sweep {
    Sweeper { plan: search_plan(axis, false, 0), slos: vec![slo], duration: None, world }.sweep()
}

fn range(sweep: &Sweep) -> [f64; 2] {
    sweep.best_range.clone().unwrap().map(|end| end.unwrap().as_f64().unwrap())
}

#[track_caller]
fn assert_found(sweep: &Sweep, truth: f64) {
    let [low, high] = range(sweep);
    assert!(
        low >= 0.95 * truth && low <= 1.03 * truth && high > truth,
        "{low} to {high} for {truth}"
    );
    assert!(sweep.points.len() <= 13 && sweep.best_point().unwrap().is_confirming);
}

#[test]
fn the_highest_concurrency_is_found_and_confirmed() {
    for slots in [1, 3, 13, 50, 200] {
        let sweep =
            search(Axis::Concurrency, slo(SloMetric::Ttft, 150), &|load| closed(slots, load));
        assert_found(&sweep, slots as f64);
        assert_eq!(sweep.binding_slo, Some(slo(SloMetric::Ttft, 150)));
    }
    // A step takes 10 ms, and 0.1 ms more for each sequence.
    let world = |load| batching(closed(9999, load), MS(10), Nanos::from_micros(100));
    assert_found(&search(Axis::Concurrency, slo(SloMetric::Tpot, 25), &world), 150.0);
}

/// Each request holds a slot for 200 ms. The SLO is so loose that only the growth of the queue can fail a rate.
#[test]
fn the_highest_rate_is_the_last_at_which_the_queue_does_not_grow() {
    for slots in [1, 2, 3, 7, 20] {
        let sweep = search(Axis::Rate, slo(SloMetric::E2e, 600_000), &|rate| {
            open(slots, rate, Arrival::Constant)
        });
        assert_found(&sweep, slots as f64 * 5.0);
        assert_eq!(sweep.binding_slo, None);
    }
}

/// About a GPU's costs, for 3,000 tokens in and 250 out.
fn long_prompts(rate: f64) -> World {
    let mut world = open(256, rate, Arrival::Poisson);
    let costs = Costs {
        step: MS(20),
        step_per_seq: Nanos::from_micros(550),
        prefill_per_token: Nanos::from_micros(80),
        ..Costs::default()
    };
    (world.engine.timing, world.lengths) = (Timing::Batching(costs), vec![(3000, 250)]);
    world
}

/// The rate at which half of so many runs pass.
fn limit_of_ten_minutes(
    world: &dyn Fn(f64) -> World,
    slos: &[Slo],
    [mut low, mut high]: [f64; 2],
    runs: u64,
) -> f64 {
    let passes = |rate: f64, seed: u64| {
        let mut world = World { seed, ..world(rate) };
        world.lengths =
            world.lengths.iter().cycle().take((rate * 600.0) as usize).copied().collect();
        let mut played = world.play();
        played.manifest.slos = slos.to_vec();
        let result = played.analysis().summary.figures.slo.unwrap();
        result.attainment >= Some(0.99) && result.missed_statistics().count() == 0
    };
    for _ in 0..5 {
        let rate = (low * high).sqrt();
        let passed = (0..runs).filter(|&seed| passes(rate, seed)).count() as u64;
        if 2 * passed > runs { low = rate } else { high = rate }
    }
    (low * high).sqrt()
}

#[test]
fn with_random_arrivals_the_range_holds_the_limit_of_a_typical_ten_minute_run() {
    const SEARCHES: u64 = 20;
    let p99_ttft =
        Slo { statistic: Some(Statistic::Percentile(99.0)), ..slo(SloMetric::Ttft, 1500) };
    let slos = vec![p99_ttft, slo(SloMetric::Tpot, 60)];
    let truth = limit_of_ten_minutes(&long_prompts, &slos, [1.0, 1.6], 41);
    let find = |seed| {
        let plan = search_plan(Axis::Rate, true, seed * 2);
        range(&Sweeper { plan, slos: slos.clone(), duration: None, world: &long_prompts }.sweep())
    };
    let ranges = Vec::from_iter((0..SEARCHES).map(find));
    let held = ranges.iter().filter(|[low, high]| (low..=high).contains(&&truth)).count() as u64;
    println!("the limit is {truth:.3}, and {held} of {SEARCHES} ranges held it: {ranges:?}");
    // Points that contradict each other leave a wider range.
    let within = |factor| ranges.iter().filter(|[low, high]| high / low <= factor).count() as u64;
    assert!(held.min(within(1.15)) * 10 >= SEARCHES * 9 && within(1.2) == SEARCHES);
}

#[test]
fn a_search_looks_below_a_load_that_was_too_short_to_judge() {
    let world = |rate| open(4, rate, Arrival::Constant);
    let plan = search_plan(Axis::Rate, false, 0);
    let sweeper = Sweeper {
        plan,
        slos: vec![slo(SloMetric::Ttft, 150)],
        duration: Some(MS(20_000)),
        world: &world,
    };
    // From a rate of 4 up, so many requests are cut off that a point cannot pass.
    let sweep = sweeper.sweep_with(|_, played| {
        if matches!(played.manifest.workload.load, Load::Open { rate: 4.0.., .. }) {
            for request in played.requests.iter_mut().step_by(10) {
                request.status = Status::Unfinished;
            }
        }
    });
    let [low, high] = range(&sweep);
    assert!((4.0 / 1.2..4.0).contains(&low) && high > 20.0, "{low} to {high}");
}

#[test]
fn a_search_finds_the_limit_though_the_model_is_far_off() {
    for limit in [2.0, 300.0] {
        let mut plan = search_plan(Axis::Concurrency, false, 0);
        plan.search.as_mut().unwrap().aim = Some(Aim { limit, margin: 1.02, requests: 0 });
        let world = |load| closed(13, load);
        let sweep =
            Sweeper { plan, slos: vec![slo(SloMetric::Ttft, 150)], duration: None, world: &world }
                .sweep();
        assert_eq!(range(&sweep), [13.0, 14.0]);
    }
}

/// A step takes 15 ms and 1 ms for each request. At 0.68 per second, 35 decode together and TPOT is 50 ms.
fn long_replies(duration: Option<Nanos>) -> Sweep {
    let world = |rate| World {
        lengths: vec![(32, 1024)],
        ..batching(open(256, rate, Arrival::Constant), MS(15), MS(1))
    };
    Sweeper {
        plan: list_plan("rate", &[0.5, 0.65, 0.72, 1.2]),
        slos: vec![slo(SloMetric::Tpot, 50)],
        duration,
        world: &world,
    }
    .sweep()
}

fn verdicts(sweep: &Sweep) -> Vec<Option<bool>> {
    sweep.points.iter().map(|point| point.passes).collect()
}

#[test]
fn a_point_with_long_replies_runs_until_it_is_steady() {
    let sweep = long_replies(None);
    assert_eq!(verdicts(&sweep), [true, true, false, false].map(Some));
    let first = &sweep.points[0].summary;
    assert!(first.requests.ok >= 100 && first.requests.unfinished == 0);
    // By Little's law, TPOT = 15 ms / (1 − 0.5 × 1.024).
    let near =
        |got: Option<f64>, want: f64| assert!((got.unwrap() / want - 1.0).abs() < 0.02, "{got:?}");
    near(first.latency_ms.tpot.map(|tpot| tpot.mean), 30.74);
    near(first.throughput.output_tokens_per_s, 512.0);
    near(first.throughput.requests_per_s, 0.5);
    near(first.slo.as_ref().unwrap().goodput_requests_per_s, 0.5);
}

#[test]
fn a_point_that_is_too_short_for_its_replies_is_no_pass() {
    let sweep = long_replies(Some(Nanos::from_secs(30)));
    assert!(
        !verdicts(&sweep).contains(&Some(true)) && sweep.best.is_none(),
        "{:?}",
        verdicts(&sweep)
    );
    assert_eq!(sweep.findings[0].code, Code::FewSamples);
}

#[test]
fn the_knee_is_where_the_slots_run_out_and_replicas_follow_from_the_best_rate() {
    let plan = SweepPlan {
        target_rate: Some(61.0),
        ..list_plan("concurrency", &[1.0, 2.0, 4.0, 8.0, 16.0])
    };
    let slos = vec![slo(SloMetric::Ttft, 350)];
    let got = json!(Sweeper { plan, slos, duration: None, world: &|load| closed(4, load) }.sweep());
    assert_eq!([&got["knee"]["concurrency"], &got["best"]["concurrency"]], [4.0, 8.0]);
    // Four slots serve 20 requests per second.
    assert_eq!(
        [&got["replicas"], &got["binding_slo"], &got["cause"]["code"]],
        [&json!(4), &json!("ttft=350ms"), &json!("server-queueing")]
    );
}

fn judged(mut played: Played, slos: &[Slo]) -> Point {
    played.manifest.slos = slos.into();
    Point::new(
        StartedPoint { folder: String::new(), setting: PointSetting::new() },
        played.analysis(),
    )
}

#[test]
fn the_clients_error_voids_a_point_if_it_could_change_the_verdict_or_voids_the_run() {
    // Every TTFT is 100 ms. If it may be off by more than that, the run must not be quoted at all.
    for (error_ms, limit_ms, want) in [(60, 2000, Some(true)), (60, 50, None), (150, 2000, None)] {
        let mut played = closed(4, 4.0).play();
        for request in &mut played.requests {
            request.reads = Reads { count: 1, send_slack: MS(error_ms), ..Reads::default() };
        }
        assert_eq!(judged(played, &[slo(SloMetric::Ttft, limit_ms)]).passes, want);
    }
}

/// The client stands still for 900 ms, and sends the requests that came due that much later.
fn pause(played: &mut Played) {
    played.log.insert(
        0,
        Entry::Worker(WorkerSample { longest_pause: MS(900), ..WorkerSample::default() }),
    );
    for request in played.requests.iter_mut().skip(20).step_by(10) {
        request.due = request.due.earlier_by(MS(900));
    }
}

#[test]
fn a_point_that_the_client_spoiled_is_measured_again() {
    let sweeper = Sweeper {
        plan: search_plan(Axis::Concurrency, false, 0),
        slos: vec![slo(SloMetric::Ttft, 150)],
        duration: None,
        world: &|load| closed(13, load),
    };
    let once = sweeper.sweep_with(|number, played| {
        if number == 1 {
            pause(played)
        }
    });
    assert_eq!((range(&once), once.findings.len()), ([13.0, 14.0], 0));
    let always = sweeper.sweep_with(|number, played| {
        if number > 0 {
            pause(played)
        }
    });
    assert_eq!(
        (&always.best, always.findings[0].code, always.complete),
        (&None, Code::ClientLimited, true)
    );
    assert_eq!(json!(always.best_range), json!([1, null]));
}

#[test]
fn misses_of_the_prefix_cache_can_be_what_limits_a_sweep() {
    let world = |load| World { lengths: vec![(4000, 11)], ..closed(4, load) };
    let sweeper = Sweeper {
        plan: list_plan("concurrency", &[2.0, 8.0]),
        slos: vec![slo(SloMetric::Ttft, 150)],
        duration: None,
        world: &world,
    };
    let sweep = sweeper.sweep_with(|number, played| {
        played.manifest.workload.prompts.prefixes =
            Some(Prefixes { pool: 1, tokens: 3968, hits: 1.0 });
        for request in &mut played.requests[1..] {
            let cached = if number == 0 { 3968 } else { 0 };
            (request.shared_tokens, request.server.cached_tokens) = (Some(3968), Some(cached));
        }
    });
    assert_eq!(sweep.cause.map(|finding| finding.code), Some(Code::CacheMisses));
}

#[test]
fn a_pause_does_not_excuse_a_miss_that_is_far_longer() {
    let mut played = closed(1, 32.0).play();
    pause(&mut played);
    assert_eq!(judged(played, &[slo(SloMetric::Ttft, 150)]).passes, Some(false));
}

#[test]
fn a_point_that_was_stopped_early_does_not_miss_looser_slos() {
    let stopped = || {
        let mut played = closed(4, 4.0).play();
        played.log = vec![Entry::End {
            at: RunTime::from_millis(2000),
            ending: Ending::SloUnreachable,
            error: None,
        }];
        played
    };
    let shortfall = |ms| judged(stopped(), &[slo(SloMetric::Ttft, ms)]).shortfall;
    assert_eq!(
        [50, 3_600_000].map(shortfall),
        [Shortfall::MissesSlos, Shortfall::TooShort].map(Some)
    );
}

#[test]
fn few_requests_pass_only_far_within_the_limit() {
    // TTFT is 100 ms, but for one request of the eight, at 140 ms.
    for (limit_ms, want) in [(150, None), (300, Some(true)), (130, Some(false))] {
        let mut played = closed(1, 1.0).play();
        played.requests[4].due = played.requests[4].due.earlier_by(MS(40));
        assert_eq!(judged(played, &[slo(SloMetric::Ttft, limit_ms)]).passes, want, "{limit_ms}");
    }
}

#[test]
fn an_slo_on_a_statistic_allows_single_requests_over_it() {
    // Five requests share one slot: TTFTs of 100, 300, 500, 700 and 900 ms.
    let world = World::fixed_timing(1, Load::Waves { size: 5 }, 5);
    for (statistic, value_ms, met) in
        [("mean", 500.0, true), ("p50", 500.0, true), ("p90", 820.0, false)]
    {
        let mut played = world.play();
        played.manifest.slos =
            vec![Slo { statistic: statistic.parse().ok(), ..slo(SloMetric::Ttft, 600) }];
        let got = &played.summary()["slo"];
        let own = &got["objectives"][0];
        assert_eq!(
            [&own["value_ms"], &own["met"], &own["attainment"], &got["attainment"]],
            [&json!(value_ms), &json!(met), &json!(0.6), &json!(null)]
        );
    }
}
