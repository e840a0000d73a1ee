//! The engine's steps as rebuilt from token times, against arithmetic and against real vLLM's log.

use std::path::PathBuf;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tokentime_record::*;
use tokentime_sim::{Config, Costs, Pauses, Policy, Timing};
use tokentime_summary::analyse;

use crate::small_runs::finding;
use crate::world::*;

/// A step takes 10 ms, and a prompt of 100 tokens 40 ms more.
fn engine(users: u32, lengths: Vec<(u32, u32)>) -> World {
    let costs = Costs {
        step: MS(10),
        step_per_seq: Nanos::ZERO,
        prefill_per_token: Nanos::new(400_000),
        ..Costs::default()
    };
    let world = World::fixed_timing(1, Load::Closed { concurrency: users }, 0);
    let engine = Config { max_seqs: 1000, timing: Timing::Batching(costs), ..Config::default() };
    World { engine, lengths, ..world }
}

/// Replies of 20 to 80 tokens, in no simple order.
fn mixed_replies(count: u32) -> Vec<(u32, u32)> {
    (0..count).map(|number| (100, 20 + number * 37 % 61)).collect()
}

fn assert_near(got: &Value, want: f64, tolerance: f64) {
    assert!(got.as_f64().is_some_and(|got| (got - want).abs() <= tolerance), "{got} is not {want}");
}

fn message<'a>(summary: &'a Value, code: &str) -> &'a str {
    finding(summary, code)["message"].as_str().unwrap()
}

#[test]
fn tpot_is_a_step_plus_the_other_requests_prompts() {
    // The first request has 100 gaps. The other user's three prompts fall among them.
    let got = engine(2, vec![(100, 101), (100, 11), (100, 11), (100, 11)]).play().summary();
    let parts = &got["tpot_parts_ms"];
    assert_near(&parts["alone"], 10.0, 1e-6);
    assert_near(&parts["batch"], 0.0, 1e-6);
    assert_near(&parts["prefill"], 3.0 * 40.0 / 100.0 / 4.0, 1e-6);
    assert_near(&parts["other"], 0.0, 1e-6);
    assert_eq!(got["steps"]["count"], 101);
    assert_near(&got["steps"]["prefill_share"], (50.0 + 120.0) / (50.0 + 120.0 + 1000.0), 1e-6);
    for size in got["batch"]["step_ms"].as_array().unwrap() {
        assert_eq!(size["ms"], 10.0);
    }
}

#[test]
fn the_parts_of_ttft_add_up_and_hold_the_round_trip() {
    let mut played = engine(4, mixed_replies(60)).play();
    played.manifest.server.round_trip = Some(MS(2));
    let got = played.summary();
    let parts = got["ttft_parts_ms"].as_object().unwrap();
    let sum: f64 = parts.values().map(|part| part.as_f64().unwrap()).sum();
    assert_near(&got["latency_ms"]["ttft"]["mean"], sum, 1e-6);
    assert_eq!((&parts["network"], &parts["room"]), (&json!(2.0), &json!(0.0)));
}

#[test]
fn a_round_trip_is_taken_from_the_wait_for_room_and_not_from_prefill() {
    let mut world = engine(8, mixed_replies(200));
    world.engine.max_seqs = 4;
    let mut played = world.play();
    let without = played.summary()["ttft_parts_ms"]["own_prefill"].as_f64().unwrap();
    played.manifest.server.round_trip = Some(MS(20));
    let parts = &played.summary()["ttft_parts_ms"];
    assert_near(&parts["network"], 20.0, 0.5);
    // Only the first four requests found room at once.
    assert_near(&parts["own_prefill"], without, 20.0 * 4.0 / 200.0 + 1e-6);
}

#[test]
fn a_slow_front_end_is_never_a_limit_on_slots() {
    for reports in [Reports::Metrics, Reports::Nothing] {
        let mut world =
            World { reports, scrape_interval: Some(MS(1000)), ..engine(12, vec![(10, 40); 120]) };
        world.engine.faults.serial_front_end = MS(100);
        let got = world.play().summary();
        assert_eq!(got["batch"]["slots"], Value::Null);
        let said = message(&got, "server-queueing");
        assert!(!said.contains("--max-num-seqs"), "{said}");
        if reports == Reports::Metrics {
            assert_eq!(got["limit"]["kind"], "front-end");
            assert!(said.contains("--api-server-count"), "{said}");
        }
    }
}

#[test]
fn the_times_of_the_first_few_requests_do_not_show_an_empty_queue() {
    // The engine can read 2 prompts a second, and gets 8.
    let load = Load::Open { rate: 8.0, arrival: Arrival::Constant, cap: None };
    let mut world = World { load, reports: Reports::Metrics, ..engine(1, vec![(1200, 20); 120]) };
    (world.scrape_interval, world.engine.max_batched_tokens) = (Some(MS(1000)), Some(1024));
    let mut played = world.play();
    crate::point::stop_at(&mut played, RunTime::from_millis(12_000));
    let got = played.summary();
    assert!(got["requests"]["ok"].as_u64() < Some(8), "{}", got["requests"]);
    assert_eq!(got["limit"]["kind"], "prefill");
}

#[test]
fn the_gauges_show_the_slots_when_a_busy_front_end_blurs_the_token_times() {
    let mut world = engine(160, mixed_replies(480));
    (world.reports, world.scrape_interval) = (Reports::Metrics, Some(MS(1000)));
    (world.engine.max_seqs, world.engine.kv_tokens) = (48, Some(1_000_000));
    let mut played = world.play();
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for request in &mut played.requests {
        let late = MS(rng.random_range(0..300));
        (request.first_token, request.end) =
            (request.first_token.map(|at| at + late), request.end + late);
    }
    let got = played.summary();
    assert_eq!((&got["limit"]["kind"], &got["batch"]["slots"]), (&json!("slots"), &json!(48)));
}

#[test]
fn a_stream_that_was_held_up_for_a_while_is_not_another_replica() {
    let mut world = engine(6, Vec::from_iter((0..60).map(|number| (10, 60 + number * 37 % 61))));
    world.engine.noise = 0.02;
    let mut played = world.play();
    let truth = played.true_steps.unwrap().count as f64;
    // Its last 30 tokens come half a step late.
    let held = &mut played.requests[20];
    let position = held.gaps.len() - 30;
    held.gaps[position] += MS(5).get();
    held.end = held.end + MS(5);
    assert_near(&played.summary()["steps"]["count"], truth, truth / 100.0);
}

#[test]
fn equal_lengths_leave_slots_and_cache_undecided_and_mixed_ones_decide() {
    let mut world = engine(12, vec![(100, 40); 60]);
    world.engine.max_seqs = 4;
    let mut played = world.play();
    played.manifest.workload.prompts.input_tokens = Some(Lengths::Fixed(100));
    let got = played.summary();
    assert_eq!((&got["limit"]["kind"], &got["batch"]["slots"]), (&json!("unknown"), &json!(4)));
    let said = message(&got, "server-queueing");
    assert!(said.contains("--max-num-seqs") && said.contains("--gpu-memory-utilization"), "{said}");
    let suggested = analyse(&played.run()).unwrap().summary.findings[0].suggestion;
    let of = tokentime_findings::TextKind::Prompts;
    assert_eq!(
        suggested,
        Some(tokentime_findings::Suggestion::MixedLengths { of, least: 25, most: 100 })
    );

    let mut rng = ChaCha8Rng::seed_from_u64(1);
    world.lengths = (0..120).map(|_| (rng.random_range(25..=100), 40)).collect();
    assert_eq!(world.play().summary()["limit"]["kind"], "slots");
    world.engine = Config { max_seqs: 1000, kv_tokens: Some(4 * 140), ..world.engine };
    assert_eq!(world.play().summary()["limit"]["kind"], "kv-cache");
}

#[test]
fn users_in_step_are_the_loads_own_doing() {
    let in_turn = |lengths| {
        let mut world = World { reports: Reports::EachRequest, ..engine(8, lengths) };
        (world.engine.policy, world.engine.max_batched_tokens) = (Policy::PrefillFirst, Some(100));
        world.play()
    };
    // Eight prompts of 50 ms go one after the other.
    let got = in_turn(vec![(100, 50); 80]).summary();
    assert_near(&got["latency_ms"]["ttft"]["mean"], 4.5 * 50.0, 1e-6);
    assert_near(&finding(&got, "opening-burst")["evidence"]["others_prefill_ms"], 3.5 * 50.0, 2.0);
    assert!(!warnings(&got).contains(&"server-queueing"), "{}", got["findings"]);

    let mut mixed = in_turn(mixed_replies(80));
    mixed.manifest.slos = vec![Slo::each(SloMetric::Ttft, MS(260))];
    let got = mixed.summary();
    assert!(warnings(&got).contains(&"opening-burst"), "{}", got["findings"]);
    assert!(message(&got, "opening-burst").contains("Only they missed an SLO"));
}

/// One long reply. Six short ones end together, and six prompts of 250 ms take their places.
fn six_prompts_beside_a_stream(policy: Policy) -> Value {
    let mut lengths = vec![(1, 400)];
    lengths.extend([[(1, 60); 6], [(600, 60); 6]].concat());
    let mut world = World { reports: Reports::Nothing, ..engine(7, lengths) };
    (world.engine.policy, world.engine.max_batched_tokens) = (policy, Some(600));
    world.play().summary()
}

#[test]
fn prompts_with_steps_of_their_own_are_one_stall_and_no_preemption() {
    let got = six_prompts_beside_a_stream(Policy::PrefillFirst);
    assert_near(&got["steps"]["longest_prefill_stall_ms"], 6.0 * 250.0 + 10.0, 1e-6);
    assert_eq!(got["steps"]["prefill_first"], true);
    assert_eq!(got["steps"]["interrupted_requests"], 0);
    let advice = got["findings"].to_string();
    assert!(advice.contains("--enable-mixed-chunk") && !advice.contains("preempt"), "{advice}");

    let got = six_prompts_beside_a_stream(Policy::Mixed);
    assert_near(&got["steps"]["longest_prefill_stall_ms"], 250.0, 1.0);
    assert_eq!(got["steps"]["prefill_first"], false);
}

#[test]
fn pauses_are_given_with_their_period() {
    let mut world = engine(4, mixed_replies(120));
    world.engine.pauses = Some(Pauses { every: MS(2000), length: MS(250) });
    let got = world.play().summary();
    assert_eq!(warnings(&got), ["server-pauses"]);
    assert_near(&got["steps"]["pauses"]["median_ms"], 250.0, 1e-6);
    assert_near(&got["steps"]["pauses"]["period_s"], 2.0, 0.06);
}

#[test]
fn buffered_replies_show_no_steps() {
    let mut world = engine(4, mixed_replies(20));
    world.engine.faults.buffer = true;
    let got = world.play().summary();
    assert_eq!(got["steps_unseen"], "no-token-times");
    for key in ["steps", "tpot_parts_ms", "ttft_parts_ms", "limit"] {
        assert_eq!(got[key], Value::Null, "{key}");
    }
}

#[test]
#[ignore = "needs the recorded runs under TOKENTIME_SHARED"]
fn real_vllm_runs_get_their_cause_with_and_without_metrics() {
    let runs = PathBuf::from(std::env::var_os("TOKENTIME_SHARED").unwrap()).join("lab/runs");
    let answers: [(&str, &[&str], Option<&str>); 9] = [
        ("healthy", &[], None),
        ("healthy-busy", &[], None),
        ("interval", &[], None),
        ("slots", &["server-queueing"], Some("slots")),
        ("kv", &["server-queueing"], Some("kv-cache")),
        ("overload", &["overload"], Some("prefill")),
        ("prefill", &["prefill-interference"], None),
        ("pauses", &["server-pauses"], None),
        ("slow-replica", &["uneven-replicas"], None),
    ];
    for (name, codes, limit) in answers {
        let truth = std::fs::read(runs.join(name).join("truth.json")).unwrap();
        let truth: Value = serde_json::from_slice(&truth).unwrap();
        for has_metrics in [true, false] {
            let mut run = Run::open(&runs.join(name)).unwrap();
            run.log.retain(|entry| has_metrics || !matches!(entry, Entry::Server(_)));
            let got = json!(analyse(&run).unwrap().summary);
            assert_eq!(
                (&warnings(&got)[..], got["limit"]["kind"].as_str()),
                (codes, limit),
                "{name}"
            );
            assert_eq!(
                got["findings"].to_string().contains("--max-num-seqs"),
                name == "slots",
                "{name}"
            );
            let Some(steps) = truth["steps"].as_f64() else { continue };
            assert_near(&got["steps"]["count"], steps, 0.03 * steps);
            // In the overloaded run no step is free of prefill, so the cost of decoding is less sure.
            let tolerance = if name == "overload" { 0.1 } else { 0.05 };
            assert_near(
                &got["steps"]["prefill_share"],
                truth["prefill_share"].as_f64().unwrap(),
                tolerance,
            );
            assert_near(
                &got["steps"]["paused_share"],
                truth["paused_share"].as_f64().unwrap(),
                0.05,
            );
        }
    }
}
