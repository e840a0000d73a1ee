use serde_json::json;
use tokentime_formats::{VllmOptions, vllm_console};

use crate::*;

/// Five requests sent at once to one slot: a first token after 100 ms, and ten more 10 ms apart.
pub(crate) fn queued() -> Value {
    json!({"date": "20250101-000000", "num_prompts": 5, "request_rate": "inf", "duration": 1.0, "completed": 5,
           "total_output_tokens": 55, "input_lens": [4, 4, 4, 4, 4], "output_lens": [11, 11, 11, 11, 11],
           "ttfts": [0.1, 0.3, 0.5, 0.7, 0.9], "itls": vec![[0.01; 10]; 5], "errors": ["", "", "", "", ""]})
}

#[test]
fn a_growing_ttft_is_named_as_queueing() {
    let got = summary(&read(queued())[0]);
    expect(
        &got,
        &[
            ("/latency_ms/ttft/p99", 892.0),
            ("/latency_ms/queue/mean", 400.0),
            ("/batch/slots", 1.0),
            ("/latency_ms/tpot/mean", 10.0),
        ],
    );
    assert_eq!(
        (&got["findings"][0]["code"], &got["findings"][0]["next"]),
        (&json!("server-queueing"), &Value::Null)
    );
}

#[test]
fn vllms_known_faults_are_corrected_and_noted() {
    let mut result = queued();
    (result["date"], result["request_rate"], result["mean_ttft_ms"]) =
        (json!("20240701-000000"), json!(2.0), json!(320.0));
    (result["ttfts"][4], result["itls"][4], result["itls"][0]) =
        (json!(0.0), json!([]), json!([0.1, 0.01]));
    let got = summary(&read(result)[0]);
    expect(
        &got,
        &[
            ("/requests/failed", 1.0),
            ("/latency_ms/ttft/mean", 400.0),
            ("/latency_ms/itl/max", 10.0),
            ("/concurrency/peak", ABSENT),
            ("/batch/mean_decoding", ABSENT),
        ],
    );
    assert_eq!(got["errors"][0]["kind"], "empty");
    mentions(&got["imported"]["remarks"], "counts 1 replies with no output as successes");
    mentions(
        &got["imported"]["differences"],
        r#"{"figure":"mean TTFT","stated":320.0,"ours":400.0}"#,
    );
}

#[test]
fn a_summary_gives_what_it_holds() {
    let oldest = json!({"duration": 2.0, "completed": 4, "num_prompts": 5, "request_inthroughput": 2.0, "mean_tpot_ms": 30.0, "mean_ttft_ms": 0, "median_ttft_ms": 0});
    let sglang = r#"{"duration": 2.0, "completed": 4, "request_rate": Infinity, "max_concurrency": 2, "total_output_tokens": 44, "total_output_tokens_retokenized": 1, "median_e2e_latency_ms": 70.0, "accept_length": 2.5}"#;
    let runs = read(format!("{}\n{sglang}", json!([oldest])));
    expect(
        &summary(&runs[0]),
        &[
            ("/requests/failed", 1.0),
            ("/latency_ms/ttft", ABSENT),
            ("/latency_ms/tpot", ABSENT),
            ("/latency_ms/per_token/mean", 30.0),
        ],
    );
    expect(
        &summary(&runs[1]),
        &[
            ("/requests/failed", ABSENT),
            ("/latency_ms/e2e/p50", 70.0),
            ("/latency_ms/e2e/mean", ABSENT),
            ("/imported/load/concurrency", 2.0),
            ("/throughput/output_tokens_per_s", 22.0),
            ("/speculation/tokens_per_step", 2.5),
            ("/speculation/acceptance_rate", ABSENT),
        ],
    );
}

#[test]
fn the_result_follows_vllms_formulas_and_its_block_reads_back() {
    let options = VllmOptions { percentiles: vec![90.0, 99.9], ..VllmOptions::default() };
    let result = written(&read(queued())[0], |run| vllm_result(run, &options));
    expect(
        &result,
        &[
            ("/p90_ttft_ms", 820.0),
            ("/p99.9_ttft_ms", 899.2),
            ("/std_ttft_ms", 80_000f64.sqrt()),
            ("/total_token_throughput", 75.0),
            ("/median_e2el_ms", 600.0),
        ],
    );
    let block = vllm_console(&result);
    for line in [
        "============ Serving Benchmark Result ============",
        "Total generated tokens:                  55        ",
        "-----Time per Output Token (excl. 1st token)------",
        "P99.9 TTFT (ms):                         899.20    ",
    ] {
        assert!(block.lines().any(|own| own == line), "no {line:?} in\n{block}");
    }
    let logged: String =
        block.lines().map(|line| format!("\x1b[32m12:00:01 INFO\x1b[0m {line}\r\n")).collect();
    expect(
        &summary(&read(logged)[0]),
        &[
            ("/latency_ms/ttft/p90", 820.0),
            ("/latency_ms/e2e/p50", 600.0),
            ("/throughput/output_tokens_per_s", 55.0),
        ],
    );
}

#[test]
fn offline_results_are_read_from_json_and_from_console_lines() {
    let latency = [
        json!({"avg_latency": 2.0, "latencies": [1.0, 3.0], "percentiles": {}}).to_string(),
        "Avg latency: 2.0 seconds\n50% percentile latency: 2.0 seconds\n".into(),
    ];
    for text in latency {
        expect(
            &summary(&read(text)[0]),
            &[
                ("/latency_ms/e2e/p50", 2000.0),
                ("/requests/ok", ABSENT),
                ("/tokens/output", ABSENT),
            ],
        );
    }
    let throughput = [
        json!({"requests_per_second": 2.0, "tokens_per_second": 90.0}).to_string(),
        "Throughput: 2.00 requests/s, 90.00 tokens/s\n".into(),
    ];
    for text in throughput {
        expect(
            &summary(&read(text)[0]),
            &[
                ("/throughput/total_tokens_per_s", 90.0),
                ("/throughput/output_tokens_per_s", ABSENT),
            ],
        );
    }
}

#[test]
fn a_failure_with_no_message_or_start_is_counted_and_does_not_stretch_the_run() {
    let mut result = queued();
    result["start_times"] = json!([9000.0, 0.0, 9000.0, 9000.0, 9000.0]);
    result["output_lens"][1] = json!(0);
    expect(&summary(&read(result)[0]), &[("/requests/failed", 1.0), ("/duration_s", 1.0)]);
}
