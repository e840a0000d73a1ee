use serde_json::json;

use crate::*;

#[test]
fn aiperf_records_are_read_under_old_and_new_names() {
    let metrics = |ttft: &str| json!({ttft: {"value": 20e6, "unit": "ns"}, "request_latency": {"value": 100.0, "unit": "ms"}, "output_sequence_length": {"value": 5}});
    let lines = [
        json!({"metadata": {"timestamp_ns": 1_700_000_000_000_000_000u64}, "metrics": metrics("ttft")}),
        json!({"metadata": {"request_start_ns": 1_700_000_000_900_000_000u64}, "metrics": metrics("time_to_first_token")}),
        json!({"metadata": {"request_start_ns": 1_699_999_999_000_000_000u64, "benchmark_phase": "warmup"}, "metrics": metrics("ttft")}),
        json!({"metadata": {"request_start_ns": 1_700_000_000_000_000_000u64}, "error": {"code": 429, "message": "busy"}}),
    ];
    let got = summary(&read(lines.map(|line| format!("{line}\n")).concat())[0]);
    expect(
        &got,
        &[
            ("/requests/ok", 2.0),
            ("/errors/0/http_status", 429.0),
            ("/duration_s", 1.0),
            ("/latency_ms/ttft/max", 20.0),
            ("/latency_ms/tpot/mean", 20.0),
        ],
    );
}

#[test]
fn guidellm_requests_count_only_when_all_are_there() {
    let old = json!({"start_time": 1.7e9, "first_token_time": 1.7e9 + 0.25, "last_token_time": 1.7e9 + 1.25, "end_time": 1.7e9 + 2.0, "output_tokens": 5});
    let new = json!({"output_tokens": 5, "info": {"timings": {"request_start": 1.7e9, "first_token_iteration": 1.7e9 + 0.25, "last_token_iteration": 1.7e9 + 1.25}}});
    let file = |request: &Value, total: u32| {
        let metrics = json!({"request_totals": {"successful": total}, "request_latency": {"successful": {"mean": 2.0}}});
        json!({"benchmarks": [{"metrics": metrics, "requests": {"successful": [request]}}]})
    };
    for request in [&old, &new] {
        let got = summary(&read(file(request, 1))[0]);
        assert!((got["latency_ms"]["tpot"]["mean"].as_f64().unwrap() - 250.0).abs() < 1e-3);
        expect(&got, &[("/latency_ms/e2e/mean", 1250.0)]);
    }
    expect(
        &summary(&read(file(&old, 9))[0]),
        &[("/requests/ok", 9.0), ("/latency_ms/e2e/mean", 2000.0), ("/latency_ms/tpot", ABSENT)],
    );
}

#[test]
fn a_request_that_did_not_end_is_written_as_no_success() {
    let request = |first: f64, tokens: u32| json!({"start_time": 10.0, "first_token_time": 10.0 + first, "last_token_time": 12.0, "output_tokens": tokens});
    let metrics = json!({"request_totals": {"successful": 1}, "request_latency": {}});
    let requests = json!({"successful": [request(0.25, 5)], "incomplete": [request(0.75, 3)]});
    let run = &read(json!({"benchmarks": [{"metrics": metrics, "requests": requests}]}))[0];
    expect(&summary(run), &[("/tokens/output", 8.0), ("/latency_ms/ttft/mean", 500.0)]);
    expect(
        &written(run, |run| crate::vllm_result(run, &Default::default())),
        &[("/failed", 1.0), ("/total_output_tokens", 5.0), ("/mean_ttft_ms", 250.0)],
    );
    expect(
        &written(run, tokentime_formats::trtllm_report),
        &[("/request_info/num_requests", 1.0), ("/streaming_metrics/avg_ttft_ms", 250.0)],
    );
}

#[test]
fn aiperfs_reasoning_tokens_are_in_tpot_only_if_they_were_streamed() {
    let ms = |value: f64| json!({"value": value, "unit": "ms"});
    for (ttft, hidden) in [(2050.0, Some(200)), (50.0, None)] {
        let metrics = json!({"ttft": ms(ttft), "time_to_first_output_token": ms(2050.0), "request_latency": ms(2550.0),
            "output_token_count": {"value": 51}, "reasoning_token_count": {"value": 200}});
        let got =
            summary(&read(json!({"metadata": {"request_start_ns": 1}, "metrics": metrics}))[0]);
        expect(&got, &[("/latency_ms/tpot/mean", 10.0), ("/tokens/output", 251.0)]);
        assert_eq!(got["tokens"]["hidden"].as_u64(), hidden);
    }
}

#[test]
fn aiperfs_time_in_an_unknown_unit_is_named() {
    let file =
        json!({"request_latency": {"avg": 2.0, "unit": "ms"}, "ttft": {"avg": 1.0, "unit": "min"}});
    mentions(&summary(&read(file)[0])["imported"]["skipped"], "ttft is not in ns");
}

#[test]
fn guidellms_failures_count_even_without_their_times() {
    let ok = json!({"start_time": 10.0, "end_time": 12.0});
    let metrics = json!({"request_totals": {"successful": 1, "errored": 1}, "request_latency": {}});
    let by_worker = json!({"info": {"timings": {"resolve_start": 10.0, "resolve_end": 11.0}}});
    for failed in [json!({}), by_worker] {
        let requests = json!({"successful": [ok], "errored": [failed]});
        let run = &read(json!({"benchmarks": [{"metrics": metrics, "requests": requests}]}))[0];
        expect(&summary(run), &[("/requests/ok", 1.0), ("/requests/failed", 1.0)]);
    }
}

#[test]
fn a_reply_whose_ends_came_together_has_no_tpot() {
    let request = json!({"start_time": 10.0, "first_token_time": 12.0, "last_token_time": 12.001, "output_tokens": 200});
    let run = json!({"metrics": {"request_latency": {}}, "requests": {"successful": [request]}});
    let got = summary(&read(json!({"benchmarks": [run]}))[0]);
    expect(&got, &[("/latency_ms/tpot", ABSENT)]);
    assert_eq!(got["findings"][0]["code"], "buffered-stream");
}
