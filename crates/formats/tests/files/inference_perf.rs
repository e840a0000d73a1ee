use serde_json::json;

use crate::*;

/// As before version 0.5: 100 replies of 11 tokens in 20 s, with each token's empty line timed too.
pub(crate) fn stage() -> Value {
    let mean = |mean: f64| json!({"mean": mean, "min": mean, "median": mean, "max": mean});
    json!({
        "load_summary": {"count": 101, "schedule_delay": mean(0.001), "requested_rate": 5.0, "achieved_rate": 4.0},
        "successes": {
            "count": 100,
            "latency": {"request_latency": mean(0.3), "time_to_first_token": mean(0.1),
                "time_per_output_token": mean(0.0095), "inter_token_latency": mean(0.0095)},
            "throughput": {"requests_per_sec": 5.0},
            "prompt_len": mean(40.0),
            "output_len": mean(11.0),
        },
        "failures": {"count": 1},
    })
}

pub(crate) fn requests() -> Value {
    let reply = json!({"output_tokens": 8, "server_usage": {"prompt_tokens": 7, "completion_tokens": 4},
        "chunk_times": [10.25, 10.5, 10.75, 11.0], "output_token_times": [10.25, 10.25]});
    json!([
        {"start_time": 10.0, "end_time": 11.5, "info": {"response_metrics": reply}, "error": null},
        {"start_time": 11.0, "end_time": 12.0, "error": {"error_type": "HTTP Error 503", "error_msg": "busy"}},
    ])
}

#[test]
fn an_old_summarys_times_between_tokens_are_not_used() {
    let got = summary(&read(stage())[0]);
    expect(
        &got,
        &[
            ("/latency_ms/ttft/p50", 100.0),
            ("/latency_ms/tpot/mean", 20.0),
            ("/latency_ms/tpot/p50", ABSENT),
            ("/latency_ms/itl", ABSENT),
            ("/duration_s", 20.0),
            ("/throughput/output_tokens_per_s", 55.0),
            ("/throughput/total_tokens_per_s", 255.0),
            ("/requests/failed", 1.0),
        ],
    );
    assert!(!got["findings"].to_string().contains("rate-not-met"));
}

#[test]
fn a_new_summarys_figures_are_kept_where_they_are_ours() {
    let cases = [
        ("counts agree", json!({"output_tokens": {"total": 1100}}), 0.005, [9.5, 9.5, 1100.0]),
        ("several tokens an event", json!({}), 0.0, [9.5, ABSENT, 1100.0]),
        (
            "the server counts more",
            json!({"output_tokens": {"total": 2100}}),
            0.005,
            [10.0, 9.5, 2100.0],
        ),
        ("no true count", json!({"token_count_mismatches": 100}), 0.0, [ABSENT; 3]),
    ];
    for (name, more, least_gap, [tpot, itl, tokens]) in cases {
        let mut file = stage();
        file["benchmark_time_seconds"] = json!(20.0);
        file["successes"]["latency"]["inter_token_latency"]["min"] = json!(least_gap);
        file["successes"].as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let got = summary(&read(file)[0]);
        let latency = &got["latency_ms"];
        expect(
            &json!({name: [latency["tpot"]["mean"], latency["itl"]["mean"], got["tokens"]["output"]]})
                [name],
            &[("/0", tpot), ("/1", itl), ("/2", tokens)],
        );
    }
}

#[test]
fn late_sends_are_a_finding_only_under_a_rate() {
    let mut file = stage();
    file["load_summary"]["schedule_delay"]["mean"] = json!(2.0);
    let got = summary(&read(&file)[0]);
    assert_eq!(got["findings"][0]["code"], "rate-not-met");
    expect(&got, &[("/latency_ms/client_wait/mean", 2000.0)]);

    file["load_summary"]["concurrency"] = json!(4);
    let got = summary(&read(&file)[0]);
    assert!(!got["findings"].to_string().contains("rate-not-met"));
    expect(&got, &[("/latency_ms/client_wait", ABSENT), ("/imported/load/concurrency", 4.0)]);
}

#[test]
fn requests_have_gaps_only_if_their_events_are_tokens() {
    expect(
        &summary(&read(requests())[0]),
        &[
            ("/latency_ms/tpot/mean", 250.0),
            ("/latency_ms/itl/count", 3.0),
            ("/latency_ms/e2e/mean", 1000.0),
            ("/tokens/input", 7.0),
            ("/errors/0/http_status", 503.0),
            ("/duration_s", 2.0),
        ],
    );
    let info = json!({"output_tokens": 3, "output_token_times": [1.5, 1.5, 2.0, 2.0, 2.5, 2.5]});
    let old = json!([{"start_time": 1.0, "end_time": 3.0, "info": info, "error": null}]);
    expect(
        &summary(&read(old)[0]),
        &[
            ("/latency_ms/ttft/mean", 500.0),
            ("/latency_ms/tpot/mean", 500.0),
            ("/latency_ms/itl", ABSENT),
        ],
    );
}
