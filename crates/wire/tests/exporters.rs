//! Each server's and router's own page, with the series that look like ours and are not.

use serde_json::{Value, json};
use tokentime_record::RunTime;
use tokentime_wire::MetricsReader;

/// The figures that the last of these pages gives. They are scraped `apart_s` apart.
fn figures(pages: &[String], apart_s: u64) -> Value {
    let mut reader = MetricsReader::default();
    let at = |number| RunTime::from_millis(number * apart_s * 1000);
    let samples = Vec::from_iter(pages.iter().zip(0..).map(|(page, n)| reader.read(page, at(n))));
    let mut last = json!(samples.last().unwrap());
    assert_eq!(last["resets"], 0);
    let is_figure = |key: &str| !["at_ns", "resets", "ranks"].contains(&key);
    last.as_object_mut().unwrap().retain(|key, value| is_figure(key) && !value.is_null());
    last
}

/// A page whose counters have risen `times` by the given amounts.
fn page(prefix: &str, gauges: &[(&str, f64)], counters: &[(&str, f64)], times: f64) -> String {
    let counters = counters.iter().map(|&(name, rise)| (name, rise * times));
    gauges
        .iter()
        .copied()
        .chain(counters)
        .map(|(name, value)| format!("{prefix}{name} {value}\n"))
        .collect()
}

fn read(prefix: &str, gauges: &[(&str, f64)], counters: &[(&str, f64)]) -> Value {
    figures(&[2.0, 3.0].map(|times| page(prefix, gauges, counters, times)), 10)
}

#[test]
fn llama_cpps_cached_tokens_are_added_to_its_prompt_total() {
    let counters = [("prompt_tokens_total", 25.0), ("prompt_tokens_cached_total", 75.0)];
    assert_eq!(
        read("llamacpp:", &[], &counters),
        json!({"engines": 1, "cache_queries": 100.0, "cache_hits": 75.0, "input_tokens": 100.0})
    );
    assert_eq!(read("llamacpp:", &[], &counters[..1])["cache_hits"], Value::Null);
}

#[test]
fn tensorrt_llms_drafts_are_counted_once_when_their_series_appear_one_by_one() {
    let by_step = [
        ("spec_decode_num_draft_tokens_total", 9.0),
        ("spec_decode_num_accepted_tokens_total", 5.0),
    ];
    let by_request = [
        (r#"spec_decode_drafted_tokens_total{token_position="0"}"#, 10.0),
        (r#"spec_decode_drafted_tokens_total{token_position="1"}"#, 8.0),
        (r#"spec_decode_accepted_tokens_total{token_position="0"}"#, 7.0),
        (r#"spec_decode_accepted_tokens_total{token_position="1"}"#, 3.0),
        ("prompt_tokens_total", 100.0),
        ("prompt_cached_tokens_total", 64.0),
        ("prompt_cached_tokens_per_request_sum", 64.0),
    ];
    let idle = page("trtllm_", &[("model_config_info", 1.0)], &[], 0.0);
    let running = page("trtllm_", &[], &by_step, 1.0);
    let ended = page("trtllm_", &by_request, &by_step, 2.0);
    let want = json!({
        "engines": 1, "cache_queries": 100.0, "cache_hits": 64.0, "draft_steps": 10.0,
        "drafted_tokens": 18.0, "accepted_tokens": 10.0, "accepted_by_position": [7.0, 3.0],
    "input_tokens": 100.0,
    });
    assert_eq!(figures(&[idle, running, ended], 1), want);
}

#[test]
fn lmdeploy_has_two_queues_and_gauges_that_lag() {
    let gauges = [
        ("num_requests_running", 4.0),
        ("num_requests_waiting", 1.0),
        ("num_api_requests_waiting", 6.0),
        ("gpu_cache_usage_perc", 0.5),
    ];
    let counters = [
        ("request_success_total", 2.0),
        ("request_queue_time_seconds_sum", 0.25),
        ("request_queue_time_seconds_count", 2.0),
        ("request_prompt_tokens_sum", 80.0),
        ("cached_tokens_total", 32.0),
    ];
    let pages = [1.0, 2.0].map(|times| page("lmdeploy:", &gauges, &counters, times));
    assert_eq!(
        figures(&pages, 9),
        json!({"engines": 1, "requests": 2.0, "cache_queries": 80.0, "cache_hits": 32.0})
    );
    let later = figures(&pages, 10);
    assert_eq!(
        json!([later["running"], later["waiting"], later["kv_cache_usage"]]),
        json!([4.0, 7.0, 0.5])
    );
}

#[test]
fn sglangs_prefill_is_one_of_its_stages() {
    let counters = [
        (r#"per_stage_req_latency_seconds_sum{stage="prefill_forward"}"#, 0.5),
        (r#"per_stage_req_latency_seconds_count{stage="prefill_forward"}"#, 2.0),
        (r#"per_stage_req_latency_seconds_sum{stage="chunked_prefill"}"#, 0.25),
        (r#"per_stage_req_latency_seconds_count{stage="request_process"}"#, 2.0),
    ];
    assert_eq!(
        read("sglang:", &[], &counters),
        json!({"engines": 1, "prefill_s": 0.5, "prefill_count": 2.0})
    );
}

#[test]
fn tgi_gives_its_queue() {
    let counters = [
        ("request_count", 5.0),
        ("request_success", 4.0),
        ("request_generated_tokens_sum", 40.0),
        ("request_queue_duration_sum", 0.5),
        ("request_queue_duration_count", 4.0),
        (r#"batch_inference_duration_sum{method="prefill"}"#, 1.0),
    ];
    assert_eq!(
        read("tgi_", &[("batch_current_size", 3.0), ("queue_size", 2.0)], &counters),
        json!({"engines": 1, "running": 3.0, "waiting": 2.0, "requests": 4.0, "output_tokens": 40.0, "queue_s": 0.5, "queue_count": 4.0})
    );
}

#[test]
fn tritons_requests_count_once_in_an_ensemble() {
    let gauges = [
        (r#"trt_llm_request_metrics{request_type="active"}"#, 5.0),
        (r#"trt_llm_request_metrics{request_type="max"}"#, 512.0),
        (r#"trt_llm_request_metrics{request_type="waiting"}"#, 0.0),
        (r#"trt_llm_kv_cache_block_metrics{kv_cache_block_type="fraction"}"#, 0.25),
        (r#"trt_llm_kv_cache_block_metrics{kv_cache_block_type="used"}"#, 900.0),
    ];
    let counters = [
        (r#"inference_request_success{model="ensemble"}"#, 3.0),
        (r#"inference_request_success{model="postprocessing"}"#, 30.0),
        ("llm_output_token_len_count", 3.0),
        ("llm_output_token_len_sum", 30.0),
    ];
    assert_eq!(
        read("nv_", &gauges, &counters),
        json!({"engines": 1, "running": 5.0, "kv_cache_usage": 0.25, "requests": 3.0, "output_tokens": 30.0})
    );
}

#[test]
fn dynamo_gives_totals_over_an_unknown_number_of_engines() {
    let gauges = [("queued_requests", 2.0), ("inflight_requests", 6.0)];
    for (observed, hits) in [(3.0, json!(0.0)), (0.0, Value::Null)] {
        let counters = [
            ("requests_total", 3.0),
            ("output_tokens_total", 30.0),
            ("input_sequence_tokens_sum", 90.0),
            ("cached_tokens_sum", 0.0),
            ("cached_tokens_count", observed),
        ];
        let mut got = read("dynamo_frontend_", &gauges, &counters);
        assert_eq!(got.as_object_mut().unwrap().remove("cache_hits").unwrap_or_default(), hits);
        assert_eq!(got, json!({"requests": 3.0, "output_tokens": 30.0, "cache_queries": 90.0}));
    }
}

#[test]
fn llm_d_is_counted_once_under_its_old_and_new_names() {
    let new = |times| {
        let gauges = [
            ("ready_endpoints", 2.0),
            (r#"per_endpoint_queue_size{model_server_endpoint="a"}"#, 1.0),
            (r#"per_endpoint_queue_size{model_server_endpoint="b"}"#, 2.0),
            (r#"flow_control_queue_size{priority="0"}"#, 4.0),
            (r#"request_running{priority="0"}"#, 20.0),
        ];
        page(
            "llm_d_epp_",
            &gauges,
            &[("request_duration_seconds_count", 3.0), ("request_output_tokens_sum", 30.0)],
            times,
        )
    };
    let old = |times| {
        let gauges = [("pool_ready_pods", 2.0), ("pool_per_pod_queue_size", 7.0)];
        page(
            "inference_",
            &gauges,
            &[
                ("objective_request_duration_seconds_count", 3.0),
                ("objective_output_tokens_sum", 30.0),
            ],
            times,
        )
    };
    let times = [1.0, 2.0];
    for pages in [times.map(new), times.map(old), times.map(|times| new(times) + &old(times))] {
        assert_eq!(
            figures(&pages, 1),
            json!({"engines": 2, "waiting": 7.0, "requests": 3.0, "output_tokens": 30.0})
        );
    }
}

#[test]
fn a_page_with_no_engine_on_it_is_refused() {
    for page in ["vllm_router_requests_total 3", "nv_inference_request_success 3"] {
        assert_eq!(MetricsReader::default().read(page, RunTime::START), None, "{page}");
    }
}
