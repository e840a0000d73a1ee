//! Each server's Prometheus names, under ours.

use tokentime_record::{RunTime, ServerSample};
use tokentime_wire::{MetricsReader, dcgm_samples};

fn last(scrapes: &[&str]) -> Option<ServerSample> {
    let mut reader = MetricsReader::default();
    scrapes.iter().map(|text| reader.read(text, RunTime::START)).fold(None, |_, sample| sample)
}

#[test]
fn gauges_of_each_server_old_and_new() {
    for (prefix, running, waiting, kv) in [
        ("vllm:", "num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"),
        ("vllm:", "num_requests_running", "num_requests_waiting", "gpu_cache_usage_perc"),
        ("sglang:", "num_running_reqs", "num_queue_reqs", "token_usage"),
        ("sglang_", "num_running_reqs", "num_queue_reqs", "token_usage"),
        ("trtllm_", "num_requests_running", "num_requests_waiting", "kv_cache_utilization"),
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
            (2, Some(3.0), Some(10.0), Some(0.2)),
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
    let got = dcgm_samples(&text, RunTime::START).remove(0);
    assert_eq!(
        (got.gpu.as_str(), got.utilisation, got.memory_bytes, got.power_w, got.energy_j),
        ("h/1", Some(0.8), Some(2_097_152.0), Some(300.0), Some(5.0))
    );
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn scrapes_of_real_servers() {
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
    assert_eq!((loaded.running, loaded.waiting, loaded.engines), (Some(64.0), Some(64.0), 1));
}
