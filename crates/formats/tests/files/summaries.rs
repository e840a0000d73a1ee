//! What is taken from a file's own summary, and what may be concluded from it.

use serde_json::json;

use crate::*;

fn codes(got: &Value) -> Vec<&str> {
    let findings = got["findings"].as_array().unwrap().iter();
    findings
        .filter(|one| one["severity"] != "info")
        .map(|one| one["code"].as_str().unwrap())
        .collect()
}

/// 1,000 requests of 100 tokens in 250 s.
fn result(more: Value) -> Value {
    let mut result = json!({"duration": 250.0, "completed": 1000, "total_output_tokens": 100_000});
    result.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    summary(&read(result)[0])
}

fn block(lines: &str) -> String {
    format!("===== Serving Benchmark Result =====\n{lines}\n{}\n", "=".repeat(50))
}

#[test]
fn latencies_with_no_unit_are_seconds_if_they_fit_the_run() {
    let got = result(
        json!({"max_concurrency": 8, "median_ttft": 0.5, "p99_tpot": 0.02, "mean_e2el_s": 2}),
    );
    expect(&got["latency_ms"], &[("/ttft/p50", 500.0), ("/tpot/p99", 20.0), ("/e2e/mean", 2000.0)]);
    mentions(&got["imported"]["remarks"], "read as seconds");

    // Eight at a time cannot serve four requests a second if each takes 50 s.
    let got = result(json!({"max_concurrency": 8, "median_ttft": 50.0, "p99_tpot": 20.0}));
    expect(&got["latency_ms"], &[("/ttft", ABSENT), ("/tpot", ABSENT)]);
    mentions(&got["imported"]["lacks"], "A unit for its latencies");
}

#[test]
fn replies_that_came_whole_have_no_tpot() {
    let cases = [
        json!({"median_ttft_ms": 600.0, "mean_tpot_ms": 1.5, "median_tpot_ms": -0.0001}),
        json!({"median_ttft_ms": 600.0, "mean_tpot_ms": 0.0, "median_tpot_ms": -0.0}),
        json!({"median_ttft_ms": 600.02, "median_e2e_latency_ms": 600.0}),
    ];
    for case in cases {
        let got = result(case);
        assert_eq!(codes(&got), ["buffered-stream"]);
        expect(&got, &[("/latency_ms/tpot", ABSENT), ("/batch/per_user_tokens_per_s", ABSENT)]);
        assert!(!got.to_string().contains(":-0"), "{got}");
    }
    let single_tokens =
        json!({"total_output_tokens": 1000, "median_ttft_ms": 600.0, "mean_tpot_ms": 0.0});
    assert_eq!(codes(&result(single_tokens)), [""; 0]);
}

#[test]
fn a_long_run_is_blamed_only_on_what_its_latencies_show() {
    // Ten a second would take 100 s. Four a second at 2 s each are 8 in flight.
    let cases: [(Option<u32>, f64, &[&str]); 4] = [
        (Some(8), 3e3, &["rate-not-met"]),
        (Some(10_000), 3e3, &[]),
        (None, 3e3, &[]),
        (None, 140e3, &["overload"]),
    ];
    for (cap, p99, want) in cases {
        let got = result(
            json!({"request_rate": 10, "max_concurrency": cap, "median_e2el_ms": 2e3, "p99_e2el_ms": p99}),
        );
        assert_eq!(codes(&got), want, "{cap:?} {p99}");
        assert_eq!(
            got["imported"]["remarks"].to_string().contains("do not explain"),
            want.is_empty()
        );
    }
}

#[test]
fn a_console_figure_is_exact_or_named_as_unread() {
    let lines = "Successful requests: 1\nBenchmark duration (s): 80.00\nRequest throughput (req/s): 0.01\nMean TTFT (ms): 1,234.5";
    let got = summary(&read(block(lines))[0]);
    expect(&got, &[("/throughput/requests_per_s", 0.0125), ("/latency_ms/ttft", ABSENT)]);
    mentions(&got["imported"]["skipped"], "line 5: a figure that is not a plain number");
}

#[test]
fn a_token_count_that_disagrees_with_the_text_is_noted() {
    let got = result(json!({"total_output_tokens_retokenized": 40_000, "completed": "1000"}));
    expect(&got, &[("/requests/ok", 1000.0)]);
    mentions(&got["imported"]["remarks"], "found 40000 in the replies' text");
}

#[test]
fn a_known_file_without_a_reader_is_named() {
    let refusal = try_read("Type,Run Id,Id,Name,Start Time\n").err().unwrap();
    assert!(refusal.to_string().contains("GuideLLM before 0.4"), "{refusal}");
}

fn warnings(run: &tokentime_record::Run) -> Vec<String> {
    let summary = tokentime_summary::analyse(run).unwrap().summary;
    summary.warnings().map(|finding| finding.code.to_string()).collect()
}

#[test]
fn replies_far_shorter_than_asked_for_are_named() {
    for (tokens, want) in [(1, true), (2000, false)] {
        let file = json!({"dataset_name": "random", "random_output_len": 2000, "completed": 100, "duration": 50.0,
            "total_output_tokens": 100 * tokens, "mean_ttft_ms": 40.0});
        assert_eq!(warnings(&read(file)[0]).contains(&"short-outputs".into()), want);
    }
}

#[test]
fn the_rates_of_a_console_log_that_were_not_served_are_an_overload() {
    // The server admits every request and serves 5 a second, so its TPOT grows and its TTFT does not.
    let block = |(rate, seconds, tpot): (u32, f64, f64)| {
        format!(
            "Traffic request rate: {rate}\n============ Serving Benchmark Result ============\nSuccessful requests: 400\n\
             Benchmark duration (s): {seconds}\nTotal generated tokens: 40000\nRequest throughput (req/s): {}\n\
             Mean TTFT (ms): 60\nMean TPOT (ms): {tpot}\n==================================================\n",
            400.0 / seconds
        )
    };
    let runs = read([(1, 402.0, 20.0), (4, 103.0, 30.0), (16, 80.0, 400.0)].map(block).concat());
    let overloads =
        Vec::from_iter(runs.iter().map(|run| warnings(run).contains(&"overload".into())));
    assert_eq!(overloads, [false, false, true]);
}
