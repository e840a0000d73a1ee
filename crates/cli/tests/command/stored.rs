//! Stored runs: every released format opens, and reports come in each form.

use serde_json::{Value, json};

use crate::tool::*;

/// Five requests at once on one slot, each with its first token after 100 ms and ten more
/// 10 ms apart. These files must never change: they stand for what users have stored.
const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runs/format-1");

fn report(flags: &str) -> Ran {
    Tool::new().call(&format!("report '{FORMAT_1}' {flags}"))
}

#[test]
fn format_1_opens_whole() {
    let got = report("--format json").json();
    assert_eq!(
        (&got["schema"], &got["complete"], &got["duration_s"]),
        (&json!(1), &json!(true), &json!(1.0))
    );
    assert_eq!((&got["tokens"]["input"], &got["tokens"]["output"]), (&json!(160), &json!(55)));
    assert_eq!(
        (&got["latency_ms"]["ttft"]["p50"], &got["latency_ms"]["tpot"]["mean"]),
        (&json!(500.0), &json!(10.0))
    );
}

#[test]
fn rows_have_their_columns_in_order() {
    let csv = report("--format csv").out;
    assert!(
        csv.starts_with("index,status,input_tokens,output_tokens,ttft_ms,tpot_ms,e2e_ms,queue_ms,")
    );
    assert!(csv.lines().nth(2).unwrap().starts_with("1,ok,32,11,300.0,10.0,400.0,"), "{csv}");
    let rows: Vec<Value> = report("--format jsonl")
        .out
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        rows.iter().map(|row| row["ttft_ms"].as_f64().unwrap()).collect::<Vec<_>>(),
        [100.0, 300.0, 500.0, 700.0, 900.0]
    );
}

#[test]
fn output_goes_to_a_file_and_a_run_is_never_overwritten() {
    let tool = Tool::new();
    let line = "--requests 1 --output-tokens 2 --output run/summary.json";
    assert_eq!(tool.run("", line).out, "");
    let stored = tool.read("run/requests.jsonl");
    assert!(tool.read("run/summary.json").contains("\"schema\": 1"));
    assert_eq!((tool.run("", line).code, tool.read("run/requests.jsonl")), (Some(2), stored));
}

#[test]
fn what_is_not_a_run_is_refused() {
    let ran = Tool::new().call("report .");
    assert!(ran.code == Some(2) && ran.err.contains("is not a run"), "{}", ran.err);
}

#[test]
fn a_short_run_has_a_timeline_in_the_terminal_and_in_a_trace() {
    let tool = Tool::new();
    let file = serde_json::json!({"completed": 3, "duration": 0.66, "request_rate": "inf", "output_lens": [12, 12, 12], "ttfts": [0.11, 0.33, 0.55], "itls": vec![[0.01; 11]; 3]});
    std::fs::write(tool.path("r.json"), file.to_string()).unwrap();
    // A column is 10 ms.
    let last = format!("  2 |{}{}{}\n", "-".repeat(44), "=".repeat(11), "#".repeat(11));
    let report = tool.call("report r.json --verbose").out;
    assert!(report.contains(&last), "{report}");

    let trace = tool.call("report r.json --format perfetto").json();
    let named = |name: &str| {
        Vec::from_iter(
            trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == name),
        )
    };
    let queues = named("queue")
        .into_iter()
        .map(|event| ["tid", "ts", "dur"].map(|key| event[key].as_u64().unwrap()));
    assert_eq!(
        (Vec::from_iter(queues), named("token").len()),
        (vec![[2, 0, 220_000], [3, 0, 440_000]], 36)
    );
}

#[test]
fn a_recording_a_shard_and_a_merge_of_format_1_open() {
    let report = |kind: &str| {
        let folder = format!("{}/tests/runs/format-1-{kind}", env!("CARGO_MANIFEST_DIR"));
        Tool::new().call(&format!("report '{folder}' --format json")).json()
    };
    // Scheduled at 250 ms, a token at 500, and three in one step at 1,250.
    let recorded = report("recorded");
    let means = ["queue", "ttft", "tpot"].map(|name| &recorded["latency_ms"][name]["mean"]);
    assert_eq!(means, [250.0, 500.0, 250.0]);
    assert_eq!(recorded["speculation"]["tokens_per_step"], 3.0);
    assert_eq!(recorded["findings"][0]["code"], "impossible-timing");
    assert_eq!(report("shard")["run"]["shard"]["index"], 1);
    assert_eq!(report("merged")["run"]["merged"]["missing"][0], 1);
}

/// An arm of `ab` with two rounds of two requests, and a sweep of two points with two each. Every
/// reply has three tokens. These files must never change either.
#[test]
fn format_2_opens_whole_and_is_no_ones_own() {
    let tool = Tool::new();
    copy_folder(&fixture("runs"), &tool.path(""));
    let run = tool.call("report format-2 --format json").json();
    assert_eq!([&run["complete"], &run["tokens"]["output"]], [&json!(true), &json!(12)]);
    assert_eq!(run["run"]["spec"]["settings"]["output_tokens"], json!(["3"]));
    let sweep = tool.call("report format-2-sweep --format json").json();
    assert_eq!(
        [&sweep["complete"], &sweep["points"][1]["tokens"]["output"]],
        [&json!(true), &json!(6)]
    );
    assert!(sweep["command"].as_str().unwrap().contains("--concurrency 1,2"));
    assert!(tool.call("run --repeat format-2").err.contains("not signed as your own"));
}
