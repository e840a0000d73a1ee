//! What the server and its GPUs say of themselves, set against the run.

use serde_json::{Value, json};
use tokentime_record::*;
use tokentime_sim::{Config, Costs, Timing};
use tokentime_summary::{Plots, analyse};
use tokentime_wire::MetricsReader;

use crate::small_runs::five_on_one_slot;
use crate::world::*;
use tokentime_infer::QueueTimes;

#[test]
fn counters_that_include_other_clients_are_noticed_and_not_used() {
    let mut played = World { reports: Reports::Metrics, ..five_on_one_slot() }.play();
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
fn an_engine_may_count_each_document_or_piece_of_sound_as_a_request() {
    for (api, inputs, counted, want) in [
        (Api::Rerank, Some(4), 20, false),
        (Api::Rerank, Some(4), 30, true),
        (Api::Transcription, None, 10, false),
    ] {
        let mut played = five_on_one_slot().play();
        let workload = &mut played.manifest.workload;
        (workload.api, workload.prompts.inputs_per_request) = (api, inputs);
        let mut reader = MetricsReader::default();
        for (ms, count) in [(0, 0), (1001, counted)] {
            let page = format!("vllm:request_success_total {count}\nvllm:num_requests_running 0");
            let sample = reader.read(&page, RunTime::from_millis(ms)).unwrap();
            played.log.push(Entry::Server(sample.into()));
        }
        assert_eq!(played.summary()["server"]["other_traffic"], want, "{api}, {counted}");
    }
}

#[test]
fn gauges_that_never_saw_the_load_are_left_out() {
    // The first reply is streamed from 100 to 200 ms. At 50 ms an idle engine may be the truth.
    for (at_ms, want) in [(150, Value::Null), (50, json!(0.0))] {
        let mut played = five_on_one_slot().play();
        let mut reader = MetricsReader::default();
        for ms in [0, at_ms, 1001] {
            let page = "sglang:num_running_reqs 0\nsglang:num_queue_reqs 0";
            played
                .log
                .push(Entry::Server(reader.read(page, RunTime::from_millis(ms)).unwrap().into()));
        }
        let server = played.summary()["server"].take();
        assert_eq!((&server["peak_running"], &server["mean_waiting"]), (&want, &want), "{at_ms}");
    }
}

#[test]
fn a_cache_far_larger_than_what_was_held_is_not_called_full() {
    let mut world = World::fixed_timing(1, Load::Closed { concurrency: 24 }, 0);
    let costs = Costs { step: MS(20), prefill_per_token: Nanos::new(20_000), ..Costs::default() };
    let timing = Timing::Batching(costs);
    world.engine = Config { max_seqs: 1000, kv_tokens: Some(4000), timing, ..world.engine };
    world.lengths = (0..120).map(|n| (100 + n * 317 % 900, 10 + n * 7 % 11)).collect();
    let mut played = world.play();
    for (stated, want) in [(None, "kv-cache"), (Some(4000), "kv-cache"), (Some(100_000), "unknown")]
    {
        played.manifest.server.engine.kv_cache_tokens = stated;
        assert_eq!(played.summary()["limit"]["kind"], want, "{stated:?}");
    }
}

#[test]
fn perf_metrics_are_matched_by_order_and_only_when_the_counts_agree() {
    let mut played = five_on_one_slot().play();
    // The server's clock is 7 s ahead, and 10 ms of each wait is outside its engine.
    let served = |n: u64| ServedRequest {
        arrived: MS(7000),
        scheduled: MS(7000 + n * 200),
        first_token: MS(7090 + n * 200),
        ..ServedRequest::default()
    };
    played.log.extend([3, 0, 4, 1, 2].map(|n| Entry::Served(served(n))));
    let rows = analyse(&played.run()).unwrap().rows;
    assert_eq!(
        (
            rows[3].queue.unwrap(),
            rows[3].prefill.unwrap(),
            QueueTimes::default().parts(&rows[3]).outside
        ),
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
fn a_servers_means_over_the_few_that_finished_are_not_used_for_the_run() {
    let mut played = World { reports: Reports::Metrics, ..five_on_one_slot() }.play();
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

/// Fifty requests in turn, five a second, with a scrape of `page(second)` from 0 to 10 s.
fn scraped(page: impl Fn(u64) -> String) -> Played {
    let mut played = World::fixed_timing(1, Load::Closed { concurrency: 1 }, 50).play();
    let mut reader = MetricsReader::default();
    for second in 0..=10 {
        let sample = reader.read(&page(second), RunTime::from_millis(second * 1000)).unwrap();
        played.log.push(Entry::Server(sample.into()));
    }
    played
}

/// A server that has finished `requests`, each after 10 ms in its queue, and preempted a fifth.
fn page(requests: u64) -> String {
    let series = [
        ("num_requests_running", 1.0),
        ("request_success_total", requests as f64),
        ("request_queue_time_seconds_count", requests as f64),
        ("request_queue_time_seconds_sum", requests as f64 / 100.0),
        ("num_preemptions_total", (requests / 5) as f64),
    ];
    series.map(|(name, value)| format!("vllm:{name} {value}\n")).concat()
}

#[test]
fn each_kind_of_unreliable_page_is_named_and_only_its_reliable_counts_are_used() {
    type Pages = fn(u64) -> String;
    fn of_two(second: u64, is_first: bool) -> String {
        page(if is_first { 8000 } else { 200 } + second * 5 / 2)
    }
    let several = Some("several-servers");
    // The caveat, the preemptions, and whether the queue time is the server's.
    type Case<'a> = (&'a str, Pages, Option<&'a str>, Option<f64>, bool);
    let cases: [Case; 9] = [
        ("sound", |s| page(100 + 5 * s), None, Some(10.0), true),
        ("two in turn", |s| of_two(s, s % 2 == 0), several, None, false),
        ("another, once", |s| of_two(s, s != 4), several, None, false),
        ("another, from then on", |s| of_two(s, s < 4), several, None, false),
        // The first rises by 25 requests from 0 to 10 s, and the second by 20 from 1 to 9 s.
        (
            "two that give their start",
            |s| format!("process_start_time_seconds {}\n{}", s % 2, of_two(s, s % 2 == 0)),
            several,
            Some(9.0),
            false,
        ),
        (
            "a restart",
            |s| page(if s < 5 { 8000 + 5 * s } else { 5 * (s - 4) }),
            Some("restarted"),
            Some(10.0),
            true,
        ),
        // Refreshed at 1, 5 and 9 s. The first page also lacks 15 requests of the warm-up.
        ("cached", |s| page(s.div_ceil(4) * 20), Some("stale"), Some(8.0), false),
        ("never refreshed", |_| page(100), Some("stale"), None, false),
        ("one replica of five", |s| page(s), Some("undercounted"), Some(2.0), false),
    ];
    for (name, pages, caveat, preemptions, is_used) in cases {
        let got = scraped(pages).summary();
        let server = &got["server"];
        assert_eq!(
            (server["caveat"].as_str(), server["preemptions"].as_f64(), &server["other_traffic"]),
            (caveat, preemptions, &json!(false)),
            "{name}"
        );
        assert_eq!(got["breakdown"]["queue"]["source"] == "prometheus", is_used, "{name}");
    }
}

#[test]
fn a_busy_server_that_restarts_is_not_taken_for_replicas() {
    let got = scraped(|s| page(if s < 5 { 8000 + 90 * s } else { 90 * (s - 4) })).summary();
    assert_eq!(got["server"]["caveat"], "restarted");
}

#[test]
fn charts_leave_out_repeated_pages_and_the_gauges_of_several_servers() {
    let drawn = |played: Played| {
        let run = played.run();
        let plots = Plots::of(&run, &analyse(&run).unwrap()).unwrap();
        Vec::from_iter(plots.over_time.unwrap().server_running.iter().map(|point| point[0]))
    };
    assert_eq!(drawn(scraped(|s| page(s.div_ceil(4) * 20))), [1.0, 5.0, 9.0]);
    assert!(drawn(scraped(|s| page(s % 2 * 8000 + s))).is_empty());
}

#[test]
fn requests_missing_from_the_record_are_not_other_clients() {
    type Loss = fn(&mut Played);
    let cases: [(&str, Loss); 4] = [
        ("killed", |played| played.log.retain(|entry| !matches!(entry, Entry::End { .. }))),
        ("fewer than planned", |played| played.manifest.workload.bound.requests = Some(50)),
        ("lines gone from the middle", |played| drop(played.requests.drain(5..10))),
        ("the load went on", |played| {
            let to = RunTime::from_millis(10_000);
            played.log.push(Entry::Worker(WorkerSample { to, ..WorkerSample::default() }));
        }),
    ];
    let forty_of_fifty = || {
        let mut played = scraped(|s| page(5 * s));
        played.requests.truncate(40);
        played
    };
    assert!(warnings(&forty_of_fifty().summary()).contains(&"other-traffic"));
    for (name, lose) in cases {
        let mut played = forty_of_fifty();
        lose(&mut played);
        let got = played.summary();
        assert_eq!(got["server"]["caveat"], "incomplete-record", "{name}");
        assert!(!warnings(&got).contains(&"other-traffic"), "{name}");
    }
}

#[test]
fn a_queue_before_the_run_counts_only_if_someone_else_was_served() {
    for (others, want) in [(0, false), (1, true)] {
        let pages = |s| match s {
            0 => page(0) + "vllm:num_requests_waiting 1\n",
            _ => page(5 * s + others),
        };
        assert_eq!(scraped(pages).summary()["server"]["other_traffic"], want, "{others}");
    }
}

#[test]
fn a_stored_run_that_added_up_its_ranks_is_corrected() {
    let mut played = scraped(|s| page(5 * s));
    for entry in &mut played.log {
        if let Entry::Server(sample) = entry {
            sample.ranks = None;
            let ServerCounts { preemptions, queue_s, queue_count, .. } = &mut sample.counts;
            for count in [preemptions, queue_s, queue_count] {
                *count = count.map(|once| once * 8.0);
            }
        }
    }
    let folder = tempfile::tempdir().unwrap();
    tokentime_record::RunWriter::store(folder.path(), &played.run()).unwrap();
    let manifest = folder.path().join("manifest.json");
    let as_format_1 =
        std::fs::read_to_string(&manifest).unwrap().replace(r#""format": 2"#, r#""format": 1"#);
    std::fs::write(manifest, as_format_1).unwrap();
    let got = serde_json::json!(
        tokentime_summary::analyse(&tokentime_record::Run::open(folder.path()).unwrap())
            .unwrap()
            .summary
    );
    assert_eq!(
        ["preemptions", "ranks", "peak_running"].map(|key| got["server"][key].as_f64().unwrap()),
        [10.0, 8.0, 1.0]
    );
    assert_eq!(got["latency_ms"]["queue"]["count"], 50);
    assert_eq!(got["server"]["ranks_are_inferred"], true);
}

/// A run of 10 s, whose GPU goes from idle to full in the sample at `refresh_s`.
fn with_slow_exporter(refresh_s: u64) -> Played {
    let mut played = scraped(|s| page(5 * s));
    for second in 0..=11 {
        let (utilisation, power_w) = if second < refresh_s { (0.0, 70.0) } else { (1.0, 700.0) };
        let sample = GpuSample {
            at: RunTime::from_millis(second * 1000),
            utilisation: Some(utilisation),
            power_w: Some(power_w),
            ..GpuSample::default()
        };
        played.log.push(Entry::Gpu(sample.into()));
    }
    played
}

#[test]
fn only_gpu_readings_taken_during_the_load_count() {
    let keys = ["utilisation", "power_w", "readings", "refreshes_slowly", "is_stale"];
    let figures = |refresh_s| {
        let got = with_slow_exporter(refresh_s).summary();
        json!(keys.map(|key| &got["gpu"][key]))
    };
    assert_eq!(figures(9), json!([1.0, 700.0, 1, true, false]));
    assert_eq!(figures(99), json!([null, null, 0, true, true]));
    let rounds = [with_slow_exporter(9).run(), with_slow_exporter(5).run()];
    let pooled = analyse(&pool(&rounds).unwrap().unwrap()).unwrap().summary;
    assert_eq!(pooled.figures.gpu.unwrap().power_w, Some(700.0));
}
