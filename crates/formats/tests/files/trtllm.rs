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
        &written(&run, trtllm_requests).unwrap(),
        &[
            ("/0/first_token_timestamp", -1.0),
            ("/0/intertoken_latency", ABSENT),
            ("/0/output_token_throughput", 9.0 / 81e6),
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
