//! What the server and its GPUs say of themselves, set against the run.

use serde_json::{Value, json};
use tokentime_analysis::analyse;
use tokentime_record::*;

use crate::cases::five_on_one_slot;
use crate::world::*;

#[test]
fn counters_that_include_other_clients_are_noticed_and_not_used() {
    let mut played = World { tells: Tells::Metrics, ..five_on_one_slot() }.play();
    let Entry::Server(last) = &mut played.log[1] else {
        panic!("the second entry is the last scrape")
    };
    last.counts.requests = Some(9.0);
    let got = played.summary();
    assert_eq!(
        (warnings(&got), &got["latency_ms"]["queue"]["source"]),
        (vec!["server-queueing", "other-traffic"], &json!("inferred"))
    );
}

#[test]
fn perf_metrics_are_matched_by_order_and_only_when_the_counts_agree() {
    let mut played = five_on_one_slot().play();
    // The server's clock is 7 s ahead, and 10 ms of each wait is outside its engine.
    let served = |n: u64| ServedRequest {
        arrived: MS(7000),
        scheduled: MS(7000 + n * 200),
        first_token: MS(7090 + n * 200),
    };
    played.log.extend([3, 0, 4, 1, 2].map(|n| Entry::Served(served(n))));
    let rows = analyse(&played.run()).unwrap().rows;
    assert_eq!(
        (rows[3].queue.unwrap().0, rows[3].prefill.unwrap().0, rows[3].outside()),
        (MS(600), MS(90), Some(MS(10)))
    );
    played.log.push(Entry::Served(served(5)));
    assert_eq!(played.summary()["latency_ms"]["queue"]["source"], "inferred");
}

/// The run lasts a second and makes 55 tokens. GPU 0 works and GPU 1 idles.
fn with_gpus(energy_j: fn(u64) -> Option<f64>) -> Value {
    let mut played = five_on_one_slot().play();
    for (ms, gpu) in [0, 250, 750, 1000].into_iter().flat_map(|ms| [(ms, 0), (ms, 1)]) {
        let is_busy = gpu == 0 && ms > 0;
        let (utilisation, power_w) =
            if is_busy { (Some(0.8), Some(220.0)) } else { (Some(0.0), Some(50.0)) };
        let sample = GpuSample {
            at: RunTime::from_millis(ms),
            gpu: gpu.to_string(),
            name: None,
            utilisation,
            memory_bytes: Some(ms as f64),
            power_w,
            energy_j: energy_j(ms),
        };
        played.log.push(Entry::Gpu(sample.into()));
    }
    played.summary()["gpu"].take()
}

#[test]
fn only_gpus_that_worked_count() {
    let got = with_gpus(|_| None);
    let keys = [
        "count",
        "peak_memory_bytes",
        "energy_j",
        "joules_per_output_token",
        "output_tokens_per_s_per_gpu",
    ];
    assert_eq!(keys.map(|key| got[key].as_f64().unwrap()), [1.0, 1000.0, 220.0, 4.0, 55.0]);
}

#[test]
fn an_energy_counter_is_used_only_if_it_kept_moving() {
    assert_eq!(with_gpus(|ms| Some(9000.0 + ms as f64 * 0.25))["energy_j"], 250.0);
    assert_eq!(with_gpus(|ms| Some(if ms < 700 { 0.0 } else { 6600.0 }))["energy_j"], 220.0);
}

#[test]
fn a_servers_means_over_the_few_that_finished_do_not_speak_for_the_run() {
    let mut played = World { tells: Tells::Metrics, ..five_on_one_slot() }.play();
    let Entry::Server(last) = &mut played.log[1] else {
        panic!("the second entry is the last scrape")
    };
    (
        last.counts.queue_s,
        last.counts.queue_count,
        last.counts.prefill_s,
        last.counts.prefill_count,
    ) = (Some(0.2), Some(2.0), Some(0.2), Some(2.0));
    played.requests[2..].iter_mut().for_each(|request| request.status = Status::Unfinished);
    let got = &played.summary()["breakdown"];
    assert_eq!(
        (&got["queue"], &got["outside"]),
        (&json!({"ms": 400.0, "source": "inferred"}), &Value::Null)
    );
}
