use serde_json::json;
use tokentime_formats::{trtllm_console, trtllm_report, trtllm_requests};

use crate::*;

/// Request `n` starts at `n` s and takes `n` ms to its first token, and 80 ms more for 8 others.
pub(crate) fn requests(count: u64, streams: bool, passes: u32) -> Value {
    let record = |n: u64| {
        let start = (7_000 + n) * 1_000_000_000;
        let first = start + n * 1_000_000;
        json!({"id": n, "num_input_tokens": 5, "start_timestamp": start, "end_timestamp": first + 80_000_000, "num_total_output_tokens": 9,
               "first_token_timestamp": if streams { json!(first) } else { json!(-1) }, "decode_iteration": passes - 1})
    };
    (1..=count).map(record).collect()
}

#[test]
fn percentiles_take_the_floor_and_the_issue_rate_is_true() {
    let run = read(requests(100, true, 9)).remove(0);
    expect(
        &summary(&run),
        &[
            ("/latency_ms/ttft/p50", 50.5),
            ("/latency_ms/tpot/mean", 10.0),
            ("/latency_ms/itl", ABSENT),
            ("/throughput/peak_output_tokens_per_s", ABSENT),
            ("/speculation", ABSENT),
        ],
    );
    expect(
        &written(&run, trtllm_report),
        &[
            ("/streaming_metrics/ttft_percentiles/p50", 51.0),
            ("/streaming_metrics/ttft_percentiles/p99", 100.0),
            ("/streaming_metrics/token_output_speed_tok_s", 100.0),
            ("/world_info/issue_rate", 100.0 / 99.0),
            ("/performance/total_latency_ms", 99_180.0),
            ("/request_info/avg_num_concurrent_requests", 13_050.0 / 99_180.0),
            ("/performance/output_throughput_per_gpu_tok_s", ABSENT),
            ("/world_info/tp_size", ABSENT),
            ("/dataset/max_sequence_length", 14.0),
        ],
    );
}

#[test]
fn without_streaming_there_is_no_ttft_and_no_tpot() {
    let run = read(requests(2, false, 9)).remove(0);
    expect(&summary(&run), &[("/latency_ms/ttft", ABSENT), ("/latency_ms/e2e/min", 81.0)]);
    assert_eq!(written(&run, trtllm_report).get("streaming_metrics"), None);
    expect(
        &written(&run, trtllm_requests).unwrap().unwrap(),
        &[
            ("/0/first_token_timestamp", -1.0),
            ("/0/intertoken_latency", ABSENT),
            ("/0/output_token_throughput", 9.0 / 81e6),
        ],
    );
}

/// Five requests with drafts of 3, in the form of `--request_json`. The fourth had none accepted.
fn speculating() -> Value {
    let record = |[start, first, end, input, output, steps]: [u64; 6]| {
        let [start, first, end] = [start, first, end].map(|ms| (5_000_000 + ms) * 1_000_000);
        json!({"num_input_tokens": input, "start_timestamp": start, "first_token_timestamp": first, "end_timestamp": end,
               "num_total_output_tokens": output, "decode_iteration": steps})
    };
    let rows = [
        [0, 31, 250, 12, 20, 8],
        [2, 47, 410, 30, 33, 15],
        [5, 90, 180, 7, 9, 3],
        [9, 95, 620, 51, 40, 39],
        [400, 433, 700, 20, 25, 11],
    ];
    rows.into_iter().map(record).collect()
}

/// The expected values follow the calculations of TensorRT-LLM's reporting code.
#[test]
fn the_report_and_the_requests_agree_with_trtllm_benchs_own() {
    let mut run = read(speculating()).remove(0);
    run.manifest.server.engine.max_draft_tokens = Some(3);
    run.manifest.server.engine.tp_size = Some(2);
    let report = written(&run, trtllm_report);
    expect(
        &report,
        &[
            ("/request_info/avg_num_concurrent_requests", 2.491429),
            ("/request_info/avg_input_length", 24.0),
            ("/request_info/avg_output_length", 25.4),
            ("/performance/total_latency_ms", 700.0),
            ("/performance/request_throughput_req_s", 7.142857),
            ("/performance/system_output_throughput_tok_s", 181.4286),
            ("/performance/system_total_throughput_tok_s", 352.8571),
            ("/performance/output_throughput_per_user_tok_s", 72.22214),
            ("/performance/output_throughput_per_gpu_tok_s", 90.71429),
        ],
    );
    let distributions = [
        ("performance/request_latency_percentiles_ms", [175.0, 300.0, 611.0, 348.8]),
        ("streaming_metrics/ttft_percentiles", [31.0, 45.0, 86.0, 56.0]),
        ("streaming_metrics/tpot_percentiles", [11.125, 11.34375, 13.46154, 11.74132]),
        ("streaming_metrics/gen_tps_percentiles", [74.28571, 88.15427, 89.88764, 85.5949]),
        ("decoding_stats/num_draft_tokens_percentiles", [12.0, 36.0, 120.0, 48.6]),
        ("decoding_stats/num_accepted_draft_tokens_percentiles", [0.0, 11.0, 17.0, 9.2]),
        ("decoding_stats/draft_acceptance_rate_percentiles", [0.0, 0.361111, 0.416667, 0.30787]),
        ("decoding_stats/acceptance_length_percentiles", [1.0, 2.083333, 2.25, 1.923611]),
    ];
    for (path, values) in distributions {
        for (name, value) in ["minimum", "p50", "p90", "average"].into_iter().zip(values) {
            expect(&report, &[(&format!("/{path}/{name}"), value)]);
        }
    }
    expect(
        &written(&run, trtllm_requests).unwrap().unwrap()[1],
        &[
            ("/decode_iteration", 15.0),
            ("/num_generated_tokens", 32.0),
            ("/generation_time", 363e6),
            ("/intertoken_latency", 11_343_750.0),
            ("/output_token_throughput", 8.088235e-8),
            ("/generation_token_throughput", 8.815427e-8),
        ],
    );
}

#[test]
fn nine_tokens_in_three_passes_are_six_accepted_of_nine() {
    let mut run = read(requests(1, true, 3)).remove(0);
    run.manifest.server.engine.max_draft_tokens = Some(3);
    expect(&summary(&run), &[("/speculation/tokens_per_step", 4.0)]);
    let report = written(&run, trtllm_report);
    expect(
        &report["decoding_stats"],
        &[
            ("/acceptance_length_percentiles/average", 3.0),
            ("/num_accepted_draft_tokens_percentiles/average", 6.0),
            ("/num_draft_tokens_percentiles/average", 9.0),
            ("/draft_acceptance_rate_percentiles/p50", 6.0 / 9.0),
        ],
    );
    // Back in our terms, two decode steps drafted six tokens.
    for text in [report.to_string(), trtllm_console(&report)] {
        expect(
            &summary(&read(text)[0]),
            &[
                ("/speculation/tokens_per_step", 4.0),
                ("/speculation/acceptance_rate", 1.0),
                ("/latency_ms/tpot/p99", 10.0),
                ("/latency_ms/e2e/max", 81.0),
            ],
        );
    }
}

#[test]
fn a_reply_of_one_token_adds_no_zero_to_tpot_or_speed() {
    let mut records = requests(2, true, 9);
    records[0]["num_total_output_tokens"] = 1.into();
    records[0]["decode_iteration"] = 0.into();
    let report = written(&read(records)[0], trtllm_report);
    expect(
        &report["streaming_metrics"],
        &[("/avg_tpot_ms", 10.0), ("/token_output_speed_tok_s", 100.0)],
    );
}

#[test]
fn an_early_console_report_counts_output_tokens_and_inverts_its_rate() {
    let rule = "=".repeat(59);
    let text = format!(
        "  {rule}\n  = WORLD + RUNTIME INFORMATION\n  {rule}\n  TP Size:\t\t4\n  KV Memory Percentage:\t90.00%\n  Issue Rate (req/sec):\t1.0000E+14\n  {rule}\n  = PERFORMANCE OVERVIEW\n  {rule}\n  Number of requests:\t\t10\n  Average Output Length (tokens):\t20.0000\n  Token Throughput (tokens/sec):\t100.0000\n  Total Latency (ms):\t\t2000.0\n  {rule}\n"
    );
    let runs = read(text.repeat(2));
    assert_eq!(runs.len(), 2);
    expect(
        &summary(&runs[1]),
        &[
            ("/throughput/output_tokens_per_s", 100.0),
            ("/imported/stated/sent_per_s", 1e4),
            ("/imported/engine/kv_cache_fraction", 0.9),
            ("/latency_ms/e2e", ABSENT),
        ],
    );
    expect(
        &written(&runs[0], trtllm_report),
        &[("/performance/output_throughput_per_gpu_tok_s", 25.0)],
    );
}
