//! Each shape of load sends what was asked for.

use std::collections::HashSet;
use std::sync::Barrier;

use serde_json::{Value, json};

use crate::mock::*;
use crate::tool::*;

fn measured(tool: &Tool) -> Vec<Value> {
    let mut requests = tool.lines("run/requests.jsonl");
    requests.retain(|request| request["warmup"] == false);
    requests.sort_by_key(|request| request["index"].as_u64());
    requests
}

#[test]
fn tokens_are_timed_by_the_kernel_where_it_can() {
    let tool = Tool::new();
    let sim = tool.simulator("--ttft 5ms --itl 1ms");
    let summary = tool.run(&sim.url, "--requests 3 --output-tokens 5").json();
    let want = if tokentime_net::HAS_KERNEL_STAMPS { "kernel" } else { "user" };
    assert_eq!(summary["timing"]["clock"], want);
}

#[test]
fn with_no_url_it_measures_the_simulator_and_says_so() {
    let tool = Tool::new();
    let ran = tool.call("run --requests 3 --output-tokens 5");
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    assert!(
        ran.out.contains("\nSIMULATED") && ran.out.contains("384 in (128 each), 15 out (5 each)"),
        "{}",
        ran.out
    );
    assert!(ran.out.lines().all(|line| line.chars().count() <= 80));
    let folder =
        std::fs::read_dir(tool.path("tokentime-runs")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(tool.call(&format!("report {}", folder.display())).out, ran.out);
}

#[test]
fn the_simulators_log_agrees_on_every_api() {
    for flags in ["", "--api completions", "--no-stream", "--api completions --no-stream"] {
        let tool = Tool::new();
        let sim = tool.simulator("--log sim.jsonl --max-num-seqs 2 --step 1ms");
        let got = tool
            .run(
                &sim.url,
                &format!(
                    "--requests 6 --concurrency 3 --input-tokens 20 --output-tokens 4 {flags}"
                ),
            )
            .json();
        assert_eq!(
            (&got["tokens"]["input"], &got["tokens"]["output"], &got["simulated"]),
            (&json!(120), &json!(24), &json!(true))
        );
        assert_eq!(got["latency_ms"]["ttft"].is_null(), flags.contains("no-stream"));
        wait_until("the log", || tool.lines("sim.jsonl").len() == 1 + 3 + 6);
        let hashes = |name| {
            tool.lines(name)
                .iter()
                .map(|line| line["prompt_hash"].to_string())
                .collect::<HashSet<_>>()
        };
        assert_eq!(hashes("sim.jsonl"), hashes("run/requests.jsonl"), "{flags}");
    }
}

#[test]
fn the_warm_up_comes_on_top_and_connections_are_kept() {
    let mock = Mock::new(fine);
    let got = Tool::new().run(&mock.url, "--requests 10 --warmup 3 --concurrency 2").json();
    assert_eq!((mock.seen().len(), &got["requests"]["total"]), (13, &json!(10)));
    assert_eq!(mock.seen().iter().map(|seen| seen.connection).collect::<HashSet<_>>().len(), 2);
}

#[test]
fn the_server_sees_the_whole_concurrency_at_once() {
    let all_there = Barrier::new(300);
    let mock = Mock::new(move |seen| {
        all_there.wait();
        fine(seen)
    });
    let got = Tool::new()
        .run(&mock.url, "--concurrency 300 --requests 300 --warmup 0 --timeout 30s")
        .json();
    assert_eq!((&got["requests"]["ok"], &got["concurrency"]["peak"]), (&json!(300), &json!(300)));
}

#[test]
fn an_open_loop_is_due_on_its_schedule_and_never_early() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    assert_eq!(
        tool.run(&mock.url, "--rate 200 --arrival constant --requests 40 --workers 2").code,
        Some(0)
    );
    let requests = measured(&tool);
    let start = requests[0]["due_ns"].as_u64().unwrap();
    for (request, index) in requests.iter().zip(0..) {
        assert_eq!(request["due_ns"], start + index * 5_000_000);
        assert!(request["sent_ns"].as_u64() >= request["due_ns"].as_u64());
    }
    assert_eq!(requests.len(), 40);
}

#[test]
fn a_wave_is_due_when_the_one_before_has_ended() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    assert_eq!(tool.run(&mock.url, "--batch 4 --requests 10 --workers 2").code, Some(0));
    let requests = measured(&tool);
    let waves: Vec<_> = requests.chunk_by(|a, b| a["due_ns"] == b["due_ns"]).collect();
    assert_eq!(waves.iter().map(|wave| wave.len()).collect::<Vec<_>>(), [4, 4, 2]);
    assert_eq!(
        waves[1][0]["due_ns"].as_u64(),
        waves[0].iter().filter_map(|request| request["end_ns"].as_u64()).max()
    );
}

#[test]
fn a_request_that_outlasts_the_duration_is_unfinished_and_the_run_complete() {
    let mock =
        Mock::new(|seen| if seen.number == 0 { fine(seen) } else { Answer::Hang(unfinished(4)) });
    let ran = Tool::new().run(&mock.url, "--duration 1s --grace 100ms --warmup 0");
    let got = ran.json();
    assert_eq!(
        (ran.code, &got["complete"], &got["tokens"]["output"]),
        (Some(0), &json!(true), &json!(7))
    );
    assert_eq!(
        got["requests"],
        json!({"total": 2, "ok": 1, "failed": 0, "cancelled": 0, "unfinished": 1})
    );
}

#[test]
fn runs_share_prompts_only_when_they_share_a_seed() {
    let mock = Mock::new(fine);
    for flags in ["", "", "--seed 4", "--seed 4"] {
        Tool::new().run(&mock.url, &format!("--requests 1 --warmup 0 {flags}"));
    }
    let prompts: Vec<_> = mock.seen().iter().map(|seen| seen.body["messages"].clone()).collect();
    assert!(prompts[0] != prompts[1] && prompts[2] == prompts[3]);
}

#[test]
fn a_dataset_is_sent_once_with_its_own_lengths() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    std::fs::write(
        tool.path("d.jsonl"),
        "{\"prompt\": \"one\", \"output_tokens\": 5}\n{\"prompt\": \"two\", \"output_tokens\": 6}",
    )
    .unwrap();
    tool.run(&mock.url, "--dataset d.jsonl --no-shuffle --api completions --save-text");
    let sent: Vec<_> = mock.seen()[1..]
        .iter()
        .map(|seen| json!([seen.body["prompt"], seen.body["max_tokens"], seen.body["ignore_eos"]]))
        .collect();
    assert_eq!(sent, [json!(["one", 5, true]), json!(["two", 6, true])]);
    assert_eq!(
        (&measured(&tool)[1]["prompt"], &measured(&tool)[1]["reply"]),
        (&json!("two"), &json!(" a a a"))
    );
}

#[test]
fn calibrate_checks_a_run_against_the_simulators_log() {
    let got = Tool::new().call("calibrate --max-streams 8 --format json").json();
    let step = &got["steps"][0];
    assert_eq!((got["steps"].as_array().unwrap().len(), &step["streams"]), (1, &json!(8)));
    // Eight streams cannot beat a token each 20 ms.
    assert!(
        step["tokens_per_s"].as_f64() <= Some(400.0) && step["ttft_error_ms"].is_number(),
        "{step}"
    );
}
