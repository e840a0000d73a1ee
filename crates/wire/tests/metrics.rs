//! Each server's Prometheus names, under ours.

use tokentime_record::{Nanos, RunTime, ServerSample};
use tokentime_wire::{MetricsReader, dcgm_samples, served_requests};

fn last(scrapes: &[&str]) -> Option<ServerSample> {
    let mut reader = MetricsReader::default();
    scrapes.iter().map(|text| reader.read(text, RunTime::START)).fold(None, |_, sample| sample)
}

#[test]
fn gauges_are_read_under_each_servers_old_and_new_names() {
    for (prefix, running, waiting, kv) in [
        ("vllm:", "num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"),
        ("vllm:", "num_requests_running", "num_requests_waiting", "gpu_cache_usage_perc"),
        ("sglang:", "num_running_reqs", "num_queue_reqs", "token_usage"),
        ("sglang_", "num_running_reqs", "num_queue_reqs", "token_usage"),
        ("llamacpp:", "requests_processing", "requests_deferred", "kv_cache_usage_ratio"),
    ] {
        let engine = |n: u32| {
            format!(
                "{prefix}{running}{{engine=\"{n}\"}} {n}\n{prefix}{waiting}{{engine=\"{n}\"}} 5\n{prefix}{kv}{{engine=\"{n}\"}} 0.{n}\n"
            )
        };
        let got =
            last(&[&format!("{}{}{prefix}{waiting}{{priority=\"1\"}} 5", engine(1), engine(2))])
                .unwrap();
        assert_eq!(
            (got.engines, got.running, got.waiting, got.kv_cache_usage),
            (Some(2), Some(3.0), Some(10.0), Some(0.2)),
            "{prefix}{kv}"
        );
    }
    assert_eq!(last(&["python_gc_objects_total 4"]), None);
}

#[test]
fn counters_rise_from_the_first_scrape_through_a_reset_and_a_new_series() {
    let scrape = |values: &[u32]| -> String {
        values
            .iter()
            .zip(0..)
            .map(|(value, n)| format!("vllm:num_preemptions_total{{engine=\"{n}\"}} {value}\n"))
            .collect()
    };
    let got = last(&[&scrape(&[100, 50]), &scrape(&[110, 55]), &scrape(&[3, 60, 2])]).unwrap();
    assert_eq!((got.counts.preemptions, got.resets, got.counts.requests), (Some(25.0), 1, None));
}

#[test]
fn a_name_kept_beside_its_successor_is_not_counted_twice() {
    let both =
        |n| format!("vllm:prefix_cache_hits_total {n}\nvllm:gpu_prefix_cache_hits_total {n}\n");
    assert_eq!(last(&[&both(1), &both(8)]).unwrap().counts.cache_hits, Some(7.0));
}

#[test]
fn dcgm_units_are_converted() {
    let fields = [
        ("GPU_UTIL", 80),
        ("FB_USED", 2),
        ("POWER_USAGE", 300),
        ("TOTAL_ENERGY_CONSUMPTION", 5000),
    ];
    let text = fields
        .map(|(name, value)| format!("DCGM_FI_DEV_{name}{{gpu=\"1\",Hostname=\"h\"}} {value}\n"))
        .concat();
    let got = dcgm_samples(&text, RunTime::START).unwrap().remove(0);
    assert_eq!(
        (got.gpu.as_str(), got.utilisation, got.memory_bytes, got.power_w, got.energy_j),
        ("h/1", Some(0.8), Some(2_097_152.0), Some(300.0), Some(5.0))
    );
}

#[test]
fn ranks_that_repeat_count_once_and_data_parallel_ranks_add_up() {
    // Each case labels its eight schedulers, and has this many sets of requests.
    type Labels = fn(u32) -> String;
    let cases: [(&str, Labels, u32); 4] = [
        ("tensor", |n| format!(r#"tp_rank="{n}",pp_rank="0",moe_ep_rank="{n}""#), 1),
        ("pipeline", |n| format!(r#"tp_rank="{}",pp_rank="{}""#, n % 2, n / 2), 1),
        ("data and tensor", |n| format!(r#"dp_rank="{}",tp_rank="{n}""#, n / 4), 2),
        ("engines", |n| format!(r#"engine="{n}""#), 8),
    ];
    for (name, labels, sets) in cases {
        let page = |retracted: u32| {
            let lines = (0..8).map(labels).map(|labels| {
                format!(
                    "sglang:num_retracted_requests_total{{{labels}}} {retracted}\nsglang:num_running_reqs{{{labels}}} 3\n"
                )
            });
            lines.collect::<String>()
        };
        let got = last(&[&page(10), &page(14)]).unwrap();
        assert_eq!(
            (got.counts.preemptions, got.running, got.engines, got.ranks),
            (Some(f64::from(4 * sets)), Some(f64::from(3 * sets)), Some(sets), Some(8 / sets)),
            "{name}"
        );
    }
}

#[test]
fn processes_are_distinguished_by_their_start_and_counted_from_their_own_first_scrape() {
    // Each scrape is a process's start and its counter; then the delta and the replicas.
    type Scrapes = &'static [(u32, u32)];
    let cases: [(&str, Scrapes, f64, Option<u32>); 3] = [
        ("in turn", &[(10, 8000), (20, 200), (10, 8003), (20, 204)], 7.0, Some(2)),
        ("the older second", &[(20, 200), (10, 8000)], 0.0, Some(2)),
        ("a restart", &[(10, 8000), (10, 8003), (20, 0), (20, 4)], 7.0, None),
    ];
    for (name, scrapes, delta, replicas) in cases {
        for source in ["process_start_time_seconds", "vllm:num_preemptions_created", "header"] {
            let mut reader = MetricsReader::default();
            let mut samples = Vec::new();
            for &(start, count) in scrapes {
                let text = format!("{source} {start}\nvllm:num_preemptions_total {count}\n");
                let header = (source == "header").then_some(f64::from(start));
                samples.push(reader.read_reply(&text, header, RunTime::START).unwrap());
            }
            let got = samples.pop().unwrap();
            assert_eq!(
                (got.counts.preemptions, got.replicas, got.resets),
                (Some(delta), replicas, 1),
                "{name}, by {source}"
            );
        }
    }
}

#[test]
fn a_page_with_none_of_the_last_ones_counters_is_a_reset() {
    let page = |pod| format!("sglang:num_requests_total{{pod=\"{pod}\"}} 5\n");
    assert_eq!(last(&[&page("a"), &page("b"), &page("a"), &page("a")]).unwrap().resets, 2);
}

#[test]
fn gpus_of_different_hosts_stay_apart_under_each_label() {
    for label in ["hostname", "Hostname", "instance"] {
        let text = ["a", "b"]
            .map(|host| format!("DCGM_FI_DEV_POWER_USAGE{{gpu=\"0\",{label}=\"{host}\"}} 70\n"));
        let got = dcgm_samples(&text.concat(), RunTime::START).unwrap();
        assert_eq!(Vec::from_iter(got.iter().map(|one| &*one.gpu)), ["a/0", "b/0"], "{label}");
    }
}

#[test]
fn mig_instances_repeat_their_gpus_power_and_divide_its_memory() {
    let instance = |(id, profile, active): (u32, &str, f64)| {
        let labels = format!(r#"{{gpu="0",GPU_I_PROFILE="{profile}",GPU_I_ID="{id}"}}"#);
        format!(
            "DCGM_FI_DEV_POWER_USAGE{labels} 200\nDCGM_FI_DEV_FB_USED{labels} {id}\nDCGM_FI_DEV_GPU_UTIL{labels} 0\nDCGM_FI_PROF_GR_ENGINE_ACTIVE{labels} {active}\n"
        )
    };
    let text = [(1, "3g.40gb", 1.0), (2, "1g.10gb", 0.0)].map(instance).concat();
    let got = dcgm_samples(&text, RunTime::START).unwrap();
    assert_eq!(
        (got.len(), got[0].power_w, got[0].memory_bytes, got[0].utilisation),
        (1, Some(200.0), Some(3.0 * 1_048_576.0), Some(0.75))
    );
}

#[test]
fn a_page_past_a_limit_is_refused_by_name() {
    let page = |name: &str, label: &str, count: u32| {
        String::from_iter((0..count).map(|n| format!("{name}{{{label}=\"{n}\"}} 1\n")))
    };
    let engines = page("vllm:num_requests_running", "engine", 20_001);
    let refusal = MetricsReader::default().read_reply(&engines, None, RunTime::START).unwrap_err();
    assert!(refusal.contains("limit of 20000 series"), "{refusal}");
    let gpus = page("DCGM_FI_DEV_GPU_UTIL", "gpu", 1025);
    assert!(dcgm_samples(&gpus, RunTime::START).unwrap_err().contains("limit of 1024 GPUs"));
}

#[test]
fn what_is_not_read_takes_no_memory() {
    let buckets = "vllm:e2e_request_latency_seconds_bucket{le=\"1\"} 1\n".repeat(30_000);
    let request = r#"{"perf_metrics":{"timing_metrics":{"arrival_time":1,"first_scheduled_time":2,"first_token_time":3}}}"#;
    let list = format!("[{}{request}]", "[0],{},".repeat(30_000));
    let used = allocation_counter::measure(|| {
        assert!(last(&[&buckets]).is_some());
        let got = served_requests(&list).unwrap();
        assert_eq!((got.len(), got[0].first_token), (1, Nanos::from_secs(3)));
    });
    assert!(used.bytes_max < 4096, "{used:?}");
    for text in ["{}", "[{]", &"[".repeat(100_000)] {
        assert_eq!(served_requests(text), None, "{text:.9}");
    }
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn scrapes_of_real_servers_are_read() {
    let read = |name| {
        std::fs::read_to_string(format!(
            "{}/{name}.prom",
            std::env::var("TOKENTIME_SHARED").unwrap()
        ))
        .unwrap()
    };
    let llama = last(&[&read("captures/llama.cpp/metrics-during-queue-5-on-1-slot")]).unwrap();
    assert_eq!((llama.running, llama.waiting, llama.counts.queue_s), (Some(1.0), Some(4.0), None));
    let vllm = last(&[&read("captures/vllm/metrics-before"), &read("captures/vllm/metrics-after")])
        .unwrap()
        .counts;
    assert!(
        vllm.requests > Some(0.0)
            && vllm.requests == vllm.queue_count
            && vllm.prefill_s > vllm.queue_s,
        "{vllm:?}"
    );
    let loaded = last(&[&read("samples/vllm/metrics-0.25.1-loaded")]).unwrap();
    assert_eq!((loaded.running, loaded.waiting, loaded.engines), (Some(64.0), Some(64.0), Some(1)));
}

#[test]
fn tensorrt_llms_batch_is_what_it_scheduled_and_its_queue_is_unknown() {
    let page = "trtllm_num_requests_running 20\ntrtllm_num_requests_waiting 0\ntrtllm_num_scheduled_requests 8\ntrtllm_kv_cache_utilization 0.9";
    let got = last(&[page]).unwrap();
    assert_eq!((got.running, got.waiting, got.kv_cache_usage), (Some(8.0), None, Some(0.9)));
}

#[test]
fn vllms_hits_include_an_offloaded_cache_but_no_transfer() {
    let counters = |n: u32| {
        let series = [
            ("prefix_cache_queries", 100),
            ("prefix_cache_hits", 10),
            ("external_prefix_cache_queries", 90),
            ("external_prefix_cache_hits", 50),
        ];
        series.map(|(name, each)| format!("vllm:{name}_total {}\n", n * each)).concat()
    };
    let by_source = |n: u32| {
        let line = |(source, each)| {
            format!(
                "vllm:prompt_tokens_cached_by_source_total{{source=\"{source}\"}} {}\n",
                n * each
            )
        };
        counters(n) + &[("device", 10), ("host", 20), ("p2p", 30)].map(line).concat()
    };
    for (pages, hits) in [([1, 2].map(counters), 60.0), ([1, 2].map(by_source), 30.0)] {
        let counts = last(&[&pages[0], &pages[1]]).unwrap().counts;
        assert_eq!((counts.cache_hits, counts.cache_queries), (Some(hits), Some(100.0)));
    }
}
