use serde_json::json;

use crate::*;

pub(crate) fn responses() -> Value {
    let response = |ttft: f64, latency: f64, tokens: u32, code: Option<i32>| {
        json!({"error_code": code, "error_msg": "", "ttft_s": ttft, "end_to_end_latency_s": latency,
            "inter_token_latency_s": latency / f64::from(tokens), "number_input_tokens": 50, "number_output_tokens": tokens})
    };
    json!([
        response(1.0, 2.0, 11, None),
        response(3.0, 9.0, 21, None),
        response(0.0, 0.0, 1, Some(429)),
        response(0.0, 0.5, 1, None),
    ])
}

#[test]
fn responses_give_a_tpot_without_the_first_token() {
    let got = summary(&read(responses())[0]);
    expect(
        &got,
        &[
            ("/latency_ms/ttft/mean", 2000.0),
            ("/latency_ms/tpot/min", 100.0),
            ("/latency_ms/tpot/max", 300.0),
            ("/latency_ms/itl", ABSENT),
            ("/requests/failed", 2.0),
            ("/tokens/output", 32.0),
            ("/throughput/output_tokens_per_s", ABSENT),
        ],
    );
    mentions(&got["errors"], "\"http_status\":429");
    mentions(&got["errors"], "\"empty\"");
}

#[test]
fn a_summary_gives_only_the_mean_of_tpot() {
    let file = json!({"model": "m", "num_concurrent_requests": 2, "results_ttft_s_mean": 2.0,
        "results_ttft_s_stddev": 2f64.sqrt(), "results_ttft_s_quantiles_p90": 2.8,
        "results_end_to_end_latency_s_mean": 5.5, "results_inter_token_latency_s_mean": 0.3,
        "results_number_output_tokens_mean": 16.0, "results_num_completed_requests": 2,
        "results_number_errors": 1, "results_num_completed_requests_per_min": 12.0});
    let got = summary(&read(file)[0]);
    expect(
        &got,
        &[
            ("/latency_ms/ttft/p90", 2800.0),
            ("/latency_ms/ttft/std", 1000.0),
            ("/latency_ms/tpot/mean", 7000.0 / 30.0),
            ("/latency_ms/tpot/p50", ABSENT),
            ("/latency_ms/itl", ABSENT),
            ("/duration_s", 10.0),
            ("/throughput/output_tokens_per_s", 3.2),
            ("/requests/total", 3.0),
        ],
    );
    mentions(&got["imported"]["remarks"], "Mean TPOT is inferred");
}
