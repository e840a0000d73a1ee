//! No verdict, cause or headline says other than the figures do.

use serde_json::json;
use tokentime_analysis::Unmet;
use tokentime_findings::Code;
use tokentime_record::*;
use tokentime_sim::{Costs, Timing};
use tokentime_summary::analyse;

use crate::point::{Sweeper, list_plan};
use crate::world::{MS, World};

/// Each slot serves a request in 200 ms.
fn open(slots: usize, rate: f64, arrival: Arrival, requests: usize) -> World {
    World::fixed_timing(slots, Load::Open { rate, arrival, cap: None }, requests)
}

#[test]
fn rounds_that_each_start_with_no_queue_do_not_hide_an_overload() {
    for (rate, want) in [(11.0, Some(Unmet::QueueGrows)), (9.0, None)] {
        // One slot serves 9.1 requests per second. A round of two seconds ends with a wait of 400 ms.
        let mut world = open(1, rate, Arrival::Constant, 22);
        world.engine.timing = Timing::Fixed { first: MS(10), gap: MS(10) };
        let mut played = world.play();
        played.manifest.slos = vec![Slo::each(SloMetric::Ttft, MS(600))];
        let pooled = pool(&[(); 4].map(|()| played.run())).unwrap().unwrap();
        let slo = analyse(&pooled).unwrap().summary.figures.slo.unwrap();
        assert_eq!((slo.attainment, slo.reason, slo.met), (Some(1.0), want, Some(want.is_none())));
    }
}

#[test]
fn a_point_in_which_the_server_was_down_is_measured_again() {
    let sweeper = Sweeper {
        plan: list_plan("rate", &[20.0, 40.0, 60.0, 80.0]),
        slos: vec![Slo::each(SloMetric::Ttft, MS(200))],
        duration: None,
        world: &|rate| open(64, rate, Arrival::Constant, 1),
    };
    let sweep = sweeper.sweep_with(|number, played| {
        for request in played.requests.iter_mut().skip(20).take(if number == 1 { 20 } else { 0 }) {
            request.status = Status::Failed;
            request.error = Some(Failure::new(ErrorKind::Connect, "connection refused"));
        }
    });
    assert!(sweep.points.iter().all(|point| point.passes == Some(true)));
    assert_eq!(json!(sweep.best), json!({"rate": 80.0}));
}

#[test]
fn a_missed_tpot_is_put_down_to_the_batch_and_not_to_a_wait_before_it() {
    let world = |users: f64| {
        let mut world = World::fixed_timing(64, Load::Closed { concurrency: users as u32 }, 1);
        let costs = Costs { step: MS(15), step_per_seq: MS(1), ..Costs::default() };
        (world.engine.timing, world.lengths) = (Timing::Batching(costs), vec![(128, 128)]);
        world
    };
    let (plan, slos) =
        (list_plan("concurrency", &[4.0, 16.0]), vec![Slo::each(SloMetric::Tpot, MS(25))]);
    let sweep = Sweeper { plan, slos, duration: None, world: &world }.sweep();
    let cause = sweep.cause.unwrap();
    assert!(cause.code == Code::LargeBatch && cause.message.contains("31 ms a token"), "{cause:?}");
}

#[test]
fn a_rate_that_was_held_is_given_without_the_drain() {
    // Ninety requests come in ten seconds, and each takes ten.
    let mut world = open(200, 9.0, Arrival::Constant, 90);
    world.lengths = vec![(32, 991); 90];
    let throughput = world.play().analysis().summary.figures.throughput;
    assert!(throughput.requests_per_s < Some(4.6));
    assert!((throughput.held_requests_per_s.unwrap() - 9.0).abs() < 1e-3);
}

#[test]
fn an_overloaded_server_never_served_more_than_arrived() {
    let mut overloads = 0;
    for seed in 0..100 {
        let summary =
            World { seed, ..open(6, 30.0, Arrival::Poisson, 150) }.play().analysis().summary;
        for found in summary.warnings().filter(|found| found.code == Code::Overload) {
            let numbers =
                found.message.split(' ').filter_map(|word| word.trim_end_matches('.').parse().ok());
            let numbers: Vec<f64> = numbers.collect();
            assert!(numbers[1] < numbers[0], "{}", found.message);
            overloads += 1;
        }
    }
    assert!(overloads > 5);
}
