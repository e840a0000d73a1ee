//! One workload in parts, and the parts merged.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::tool::{Ran, Tool, codes};

/// Slower than a busy machine's stalls. A run whose error exceeds its latency exits with 1.
const PACE: &str = "--ttft 100ms --itl 100ms";

/// Runs them side by side, into `s0`, `s1` and so on.
fn shards(tool: &Tool, count: u32, line: &str) {
    let start = |index| {
        tool.command(&format!("run {line} --shard {index}/{count} --out s{index}")).spawn().unwrap()
    };
    for child in Vec::from_iter((0..count).map(start)) {
        let ran = Ran::from(child.wait_with_output().unwrap());
        assert_eq!(ran.code, Some(0), "{}", ran.err);
        assert!(ran.out.contains("SHARD") && !ran.out.contains("other-traffic"), "{}", ran.out);
    }
}

fn measured(tool: &Tool, folder: &str) -> Vec<Value> {
    let mut all = tool.lines(&format!("{folder}/requests.jsonl"));
    all.retain(|line| line["warmup"] == false);
    all.sort_by_key(|line| line["index"].as_u64());
    all
}

#[test]
fn shards_plan_exactly_the_requests_of_the_whole() {
    let tool = Tool::new();
    let rows = (0..20).map(|at| format!("{}\n", json!({"timestamp": at * 7, "input_length": 600, "output_length": 3, "hash_ids": [at % 3, 100 + at]})));
    std::fs::write(tool.path("trace.jsonl"), String::from_iter(rows)).unwrap();
    let loads = [
        "--rate 50 --input-tokens 10-90 --prefix-tokens 8 --prefix-pool 2 --prefix-hits 50%",
        "--concurrency 4 --dataset builtin",
        "--rate 9 --concurrency 5 --ramp 1s",
        "--trace trace.jsonl",
    ];
    for load in loads {
        let plan = |shard: &str| {
            let ran = tool.call(&format!(
                "run {load} --seed 3 --requests 17 --dry-run --format jsonl {shard}"
            ));
            Vec::from_iter(ran.out.lines().map(String::from))
        };
        let (mut whole, mut parts) =
            (plan(""), [0, 1, 2].map(|index| plan(&format!("--shard {index}/3"))).concat());
        [&mut whole, &mut parts].into_iter().for_each(|lines| lines.sort());
        assert_eq!((parts.len(), &parts), (17, &whole), "{load}");
    }
}

#[test]
fn a_merged_run_keeps_the_schedule_and_pools_the_requests() {
    let tool = Tool::new();
    let server = tool.simulator(&format!("{PACE} --log served.jsonl"));
    let start = SystemTime::UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(4);
    let load = "--rate 100 --arrival constant --requests 31 --output-tokens 2-20 --seed 5";
    shards(&tool, 2, &format!("{} {load} --start-at {}", server.url, start.as_secs_f64()));
    let got = tool.call("merge s1 s0 --out all --format json").json();
    assert_eq!((&got["complete"], &got["requests"]["ok"]), (&json!(true), &json!(31)));
    assert!(got["run"]["merged"]["start_spread_ms"].as_f64().unwrap() < 0.01);

    let all = measured(&tool, "all");
    let due_ms = |line: &Value| {
        (line["due_ns"].as_f64().unwrap() - all[0]["due_ns"].as_f64().unwrap()) / 1e6
    };
    assert_eq!(
        Vec::from_iter(all.iter().map(|line| due_ms(line).round() as u64)),
        Vec::from_iter((0..31).map(|index| index * 10))
    );
    // With 31 values the median is the 16th of all, whatever each shard's was.
    let ttft =
        |line: &Value| line["first_token_ns"].as_u64().unwrap() - line["sent_ns"].as_u64().unwrap();
    let mut own =
        Vec::from_iter([measured(&tool, "s0"), measured(&tool, "s1")].concat().iter().map(ttft));
    own.sort();
    assert_eq!(got["latency_ms"]["ttft"]["p50"], own[15] as f64 / 1e6);

    // Each shard warms up with one request, and then a wave of its part of the 31.
    crate::tool::wait_until("the log", || tool.lines("served.jsonl").len() == 2 + 31 + 31);
    let served = tool.lines("served.jsonl");
    for line in &all {
        assert_eq!(
            served.iter().filter(|one| one["prompt_hash"] == line["prompt_hash"]).count(),
            1
        );
    }
    assert_eq!(tool.call("run --repeat all --dry-run --format jsonl").out.lines().count(), 31);
}

#[test]
fn conversations_stay_whole_and_apart() {
    let tool = Tool::new();
    let server = tool.simulator(PACE);
    shards(
        &tool,
        2,
        &format!(
            "{} --concurrency 3 --requests 5 --turns 2 --output-tokens 2 --seed 5",
            server.url
        ),
    );
    tool.call("merge s0 s1 --out all");
    let mut turns = Vec::from_iter(
        measured(&tool, "all")
            .iter()
            .map(|line| ["conversation", "turn"].map(|key| line[key].as_u64().unwrap())),
    );
    turns.sort();
    assert_eq!(turns, Vec::from_iter((0..10).map(|at| [at / 2, at % 2 + 1])));
}

#[test]
fn merge_names_what_is_missing_repeated_or_foreign() {
    let tool = Tool::new();
    let server = tool.simulator(PACE);
    let line = format!("{} --concurrency 3 --requests 6 --output-tokens 2", server.url);
    shards(&tool, 3, &format!("{line} --seed 1"));
    tool.call(&format!("run {line} --seed 2 --shard 1/3 --out other"));
    tool.call(&format!("run {line} --seed 1 --shard 1/3 --input-tokens 9 --out longer"));
    tool.call(&format!("run {line} --seed 1 --out plain"));
    let refusals = [
        ("s0 s1 s2 s1", "shard 1 is repeated"),
        ("other s0 s2", "other is a foreign shard: its seed"),
        ("s0 longer s2", "longer is a foreign shard: its workload"),
        ("s0 plain", "plain is not a shard"),
    ];
    for (folders, want) in refusals {
        let ran = tool.call(&format!("merge {folders} --out none"));
        assert!(
            ran.code == Some(2) && ran.err.contains(want) && !tool.path("none").exists(),
            "{}",
            ran.err
        );
    }
    std::fs::write(tool.path("s2/log.jsonl"), "").unwrap();
    let got = tool.call("merge s0 s2 --format json").json();
    assert_eq!(
        (&got["complete"], &got["requests"]["ok"], codes(&got)[0]),
        (&json!(false), &json!(4), "missing-shard")
    );
    assert_eq!(got["findings"][0]["evidence"], json!({"count": 3, "missing": [1], "partial": [2]}));
}

#[test]
fn other_machines_clocks_add_uncertainty() {
    let tool = Tool::new();
    let server = tool.simulator(PACE);
    shards(
        &tool,
        2,
        &format!("{} --concurrency 2 --requests 4 --output-tokens 2 --seed 1", server.url),
    );
    for (errors, want) in
        [(json!([2_000_000, 3_000_000]), json!(5.0)), (json!([2_000_000, null]), Value::Null)]
    {
        for index in 0..2 {
            let name = format!("s{index}/manifest.json");
            let mut manifest: Value = serde_json::from_str(&tool.read(&name)).unwrap();
            manifest["shard"]["clock_id"] = index.to_string().into();
            manifest["shard"]["clock_error_ns"] = errors[index].clone();
            manifest["started_at"] = format!("2027-01-01T00:0{index}:00Z").into();
            std::fs::write(tool.path(&name), manifest.to_string()).unwrap();
        }
        let got = tool.call("merge s0 s1 --format json").json();
        assert_eq!(got["run"]["merged"]["clock_uncertainty_ms"], want);
        assert!(codes(&got).contains(&"shards-apart"));
    }
}

#[test]
fn a_split_that_cannot_work_is_refused() {
    let cases = [
        ("run --shard 0/2", "--seed"),
        ("run --seed 1 --shard 2/2", "0 to 3"),
        ("run --seed 1 --shard 0/2", "--concurrency is for all 2 shards"),
        ("run --seed 1 --shard 0/2 --batch 4", "--batch"),
        ("run --start-at 2001-01-01T00:00:00Z", "has passed"),
        ("run --start-at 1800000000000", "over a week away"),
        ("sweep --concurrency 2,4 --seed 1 --shard 0/2", "with `run`"),
    ];
    for (line, want) in cases {
        let ran = Tool::new().call(line);
        assert!(ran.code == Some(2) && ran.err.contains(want), "{line}: {}", ran.err);
    }
}

#[test]
fn a_merge_that_lacks_a_shard_never_exits_with_0() {
    let tool = Tool::new();
    let server = tool.simulator(PACE);
    shards(
        &tool,
        2,
        &format!("{} --concurrency 2 --requests 4 --output-tokens 2 --seed 1", server.url),
    );
    let lines = [
        "merge s0 --out half",
        "report half",
        "report half --format json",
        "compare half half --fail-if worse",
    ];
    assert_eq!(lines.map(|line| tool.call(line).code), [Some(1); 4]);
}
