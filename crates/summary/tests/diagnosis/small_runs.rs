//! Small runs whose figures follow from arithmetic.

use serde_json::{Value, json};
use tokentime_record::*;
use tokentime_sim::{Costs, Timing};
use tokentime_summary::analyse;

use crate::world::*;

pub(crate) fn five_on_one_slot() -> World {
    World::fixed_timing(1, Load::Closed { concurrency: 5 }, 5)
}

fn alone(requests: usize) -> World {
    World::fixed_timing(1, Load::default(), requests)
}

pub(crate) fn finding<'a>(summary: &'a Value, code: &str) -> &'a Value {
    summary["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|finding| finding["code"] == code)
        .expect(code)
}

fn column(played: &Played, of: fn(&tokentime_analysis::Row) -> Option<Nanos>) -> Vec<f64> {
    analyse(&played.run()).unwrap().rows.iter().map(|row| of(row).unwrap().millis()).collect()
}

#[test]
fn five_at_once_on_one_slot_is_queueing_by_every_source() {
    for (reports, source) in [
        (Reports::Nothing, "inferred"),
        (Reports::Metrics, "prometheus"),
        (Reports::EachRequest, "server"),
    ] {
        let played = World { reports, ..five_on_one_slot() }.play();
        let (got, analysis) = (played.summary(), played.analysis());
        let queue_ms = |row| analysis.queue_times.parts(row).queue.unwrap().0.millis();
        assert_eq!(
            Vec::from_iter(analysis.rows.iter().map(queue_ms)),
            [0.0, 200.0, 400.0, 600.0, 800.0]
        );
        assert_eq!(
            (&got["latency_ms"]["queue"]["source"], &got["batch"]["slots"]),
            (&json!(source), &json!(1))
        );
        assert_eq!(warnings(&got), ["server-queueing"]);
        let message = got["findings"][0]["message"].as_str().unwrap();
        let cause = "The server ran 1 request at a time and you sent 5. Alone, a request takes 100 ms to its first token";
        assert!(
            message.starts_with("80% of TTFT is waiting") && message.contains(cause),
            "{message}"
        );
        assert!(message.contains("measure that with ‹concurrency=1›"), "{message}");
    }
}

#[test]
fn a_slow_first_token_is_not_a_limit_on_slots() {
    let steady = Load::Open { rate: 50.0, arrival: Arrival::Constant, cap: None };
    for load in [Load::Closed { concurrency: 5 }, steady] {
        let got = World::fixed_timing(1000, load, 200).play().summary();
        assert_eq!(
            (&got["batch"]["slots"], &got["latency_ms"]["queue"], &got["findings"]),
            (&Value::Null, &Value::Null, &json!([]))
        );
    }
}

#[test]
fn what_the_server_does_not_account_for_is_outside_the_engine() {
    let mut world = World { reports: Reports::EachRequest, ..alone(3) };
    (world.engine.timing, world.engine.faults.front_end) =
        (Timing::Fixed { first: MS(20), gap: MS(10) }, MS(80));
    let got = world.play().summary();
    assert_eq!(
        ["queue", "prefill", "outside", "decode"].map(|part| got["breakdown"][part]["ms"].clone()),
        [0.0, 20.0, 80.0, 100.0]
    );
    assert!(warnings(&got).is_empty());
}

fn capped() -> Played {
    let mut world = World::fixed_timing(
        1,
        Load::Open { rate: 10.0, arrival: Arrival::Constant, cap: Some(1) },
        8,
    );
    world.engine.timing = Timing::Fixed { first: MS(400), gap: MS(10) };
    world.play()
}

#[test]
fn a_wait_under_the_cap_shows_in_latencies_from_the_due_time() {
    assert_eq!(column(&capped(), |row| row.e2e()), [500.0; 8]);
    assert_eq!(
        column(&capped(), |row| row.e2e_from_due()),
        [500.0, 900.0, 1300.0, 1700.0, 2100.0, 2500.0, 2900.0, 3300.0]
    );
    assert_eq!(warnings(&capped().summary()), ["rate-not-met"]);
}

#[test]
fn an_early_stop_is_a_success_with_short_outputs() {
    let mut world = World { lengths: vec![(32, 1024); 3], ..alone(3) };
    world.engine.faults.stop_after = Some(10);
    let got = world.play().summary();
    assert_eq!((warnings(&got), &got["requests"]["ok"]), (vec!["short-outputs"], &json!(3)));
}

#[test]
fn only_reused_prompts_warm_the_cache() {
    for reports in [Reports::Nothing, Reports::Metrics, Reports::EachRequest] {
        let mut world = World { reports, ..alone(6) };
        world.engine.prefix_cache = true;
        assert!(warnings(&world.play().summary()).is_empty());
        assert_eq!(
            warnings(&World { distinct_prompts: 1, ..world }.play().summary()),
            ["warm-cache"],
            "{reports:?}"
        );
    }
}

#[test]
fn a_cached_chat_template_is_not_a_warm_cache() {
    let mut played = alone(3).play();
    for request in &mut played.requests {
        (request.input_tokens, request.server.cached_tokens) = (Some(62), Some(26));
    }
    assert!(warnings(&played.summary()).is_empty());
}

#[test]
fn a_buffered_stream_has_no_tpot_however_close_its_events_come() {
    for jitter in [Nanos::ZERO, MS(5)] {
        let mut world = World { jitter, ..alone(3) };
        world.engine.faults.buffer = true;
        let got = world.play().summary();
        assert_eq!(
            (warnings(&got), &got["latency_ms"]["tpot"]),
            (vec!["buffered-stream"], &Value::Null)
        );
    }
}

#[test]
fn bursts_of_a_proxy_are_buffering_and_those_of_speculation_are_not() {
    for (burst, want) in [(4, &["synthetic-speculation"]), (20, &["buffered-stream"])] {
        let mut played = World { lengths: vec![(32, 101); 3], ..alone(3) }.play();
        for request in &mut played.requests {
            request.gaps =
                (0..100).map(|gap| if gap % burst == 0 { burst * 10_000_000 } else { 0 }).collect();
        }
        assert_eq!(warnings(&played.summary()), want, "bursts of {burst}");
    }
}

#[test]
fn a_second_among_gaps_of_10_ms_is_a_stall_unless_the_client_slept() {
    let mut world = World { lengths: vec![(32, 101)], ..alone(1) };
    world.engine.faults.stall = MS(990);
    let mut played = world.play();
    let got = played.summary();
    // Token n, from 0, comes 990 + 10 n ms after the first and is wanted at 50 n: 3 to 24 are late.
    assert_eq!(
        (&got["stalls"]["longest_gap_ms"]["max"], &got["stalls"]["tokens_on_time"]),
        (&json!(1000.0), &json!(79.0 / 101.0))
    );
    assert_eq!(warnings(&got), ["stalls"]);
    played.requests[0].reads.slack = vec![(3, MS(995))];
    assert_eq!(played.summary()["stalls"]["stalled_requests"], 0);
}

#[test]
fn impossible_times_are_named_and_left_out() {
    let mut played = alone(2).play();
    played.requests[1].server.prefill = Some(MS(5000));
    let got = played.summary();
    assert_eq!(
        (&finding(&got, "impossible-timing")["severity"], &got["latency_ms"]["prefill"]),
        (&json!("warning"), &Value::Null)
    );
    played.requests[1].first_token = Some(RunTime::START);
    let got = played.summary();
    assert_eq!(
        (&finding(&got, "impossible-timing")["severity"], &got["latency_ms"]["ttft"]["count"]),
        (&json!("invalid"), &json!(1))
    );
}

#[test]
fn the_batch_shows_each_sizes_step_and_each_wave() {
    let costs = Costs {
        step: MS(10),
        prefill_per_token: Nanos::ZERO,
        step_per_seq: MS(2),
        ..Costs::default()
    };
    let mut world = World {
        lengths: vec![(8, 6), (8, 11)],
        ..World::fixed_timing(8, Load::Closed { concurrency: 2 }, 0)
    };
    world.engine.timing = Timing::Batching(costs);
    // The first starts alone and the second joins a step later: tokens at 10; 22; 36 … 78; 90 … 150.
    let mut played = world.play();
    played.requests.iter_mut().for_each(|request| request.wave = Some(0));
    let batch = &played.summary()["batch"];
    // The step that ended at 22 carried a prompt, and is left out.
    assert_eq!(
        batch["step_ms"],
        json!([{"batch_size": 1, "ms": 12.0, "count": 6}, {"batch_size": 2, "ms": 14.0, "count": 8}])
    );
    assert_eq!(
        (&batch["waves"][0]["latency_ms"], &batch["ms_per_token"]),
        (&json!(150.0), &json!(1e3 / (17.0 / 0.15)))
    );
    assert_eq!(
        (&batch["peak_decoding"], &batch["mean_decoding"]),
        (&json!(2), &json!((68.0 + 128.0) / 150.0))
    );
}

#[test]
fn the_steady_state_leaves_out_the_build_up_and_the_drain() {
    let got = World::fixed_timing(
        1000,
        Load::Open { rate: 100.0, arrival: Arrival::Constant, cap: None },
        101,
    )
    .play()
    .summary();
    let rates = |part: &Value| {
        ["requests_per_s", "output_tokens_per_s"].map(|key| part[key].as_f64().unwrap().round())
    };
    assert_eq!((&got["steady"]["from_s"], &got["steady"]["to_s"]), (&json!(0.2), &json!(1.0)));
    assert_eq!(
        (rates(&got["steady"]), rates(&got["throughput"])),
        ([100.0, 1100.0], [84.0, 926.0])
    );
}

fn judged(mut played: Played, slos: &[(SloMetric, u64)]) -> Value {
    played.manifest.slos =
        slos.iter().map(|&(metric, limit)| Slo::each(metric, MS(limit))).collect();
    played.summary()["slo"].take()
}

#[test]
fn slos_count_from_due_and_goodput_counts_those_that_met_all() {
    let got =
        judged(capped(), &[(SloMetric::Ttft, 1200), (SloMetric::E2e, 900), (SloMetric::Tpot, 10)]);
    assert_eq!(
        (0..3).map(|n| got["objectives"][n]["attainment"].clone()).collect::<Vec<_>>(),
        [0.375, 0.25, 1.0]
    );
    assert_eq!(
        ["attainment", "goodput_requests_per_s", "goodput_output_tokens_per_s"]
            .map(|key| got[key].clone()),
        [0.25, 0.5, 5.5]
    );
}

#[test]
fn a_failure_misses_and_a_cut_off_request_misses_only_if_it_was_past_the_limit() {
    for (status, waited, attainment) in
        [(Status::Failed, 10, 0.5), (Status::Unfinished, 150, 1.0), (Status::Unfinished, 151, 0.5)]
    {
        let mut played = alone(2).play();
        let second = &played.requests[1];
        played.requests[1] = Request {
            status,
            first_token: None,
            gaps: Vec::new(),
            end: second.due + MS(waited),
            ..second.clone()
        };
        assert_eq!(
            judged(played, &[(SloMetric::Ttft, 150)])["attainment"],
            attainment,
            "{status:?} after {waited}"
        );
    }
}

#[test]
fn an_objective_that_was_not_measured_is_not_met_by_default() {
    let mut played = alone(1).play();
    (played.requests[0].first_token, played.requests[0].gaps) = (None, Vec::new());
    let got = judged(played, &[(SloMetric::Ttft, 150)]);
    assert_eq!((&got["attainment"], &got["goodput_requests_per_s"]), (&Value::Null, &Value::Null));
}

#[test]
fn requests_that_never_found_a_slot_count_against_the_slos() {
    let mut played = alone(2).play();
    played.log.push(Entry::Unsent {
        class: None,
        count: 8,
        first_due: RunTime::START,
        until: RunTime::from_millis(400),
    });
    // Three quarters of the eight had waited over 100 ms.
    assert_eq!(judged(played, &[(SloMetric::Ttft, 100)])["attainment"], 0.4);
}
