//! What is sent, as a server sees it.

use std::fs;

use serde_json::{Value, json};

use crate::mock::*;
use crate::tool::Tool;

fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

#[test]
fn both_input_counts_are_shown_and_include_template_targets_the_servers() {
    let mock = Mock::new(|seen| {
        let text = seen.body["messages"][0]["content"].as_str().unwrap();
        saying(&[json!({"content": "a"})], text.split(' ').count() + text.matches('.').count() + 13)
    });
    for (flag, asked, counted) in [("", 4096.0, 4109.0), ("--include-template", 4083.0, 4096.0)] {
        let tokens = &Tool::new()
            .run(&mock.url, &format!("--input-tokens 4096 --requests 2 {flag}"))
            .json()["tokens"];
        assert_eq!(
            [&tokens["asked_input_per_request"], &tokens["input_per_request"]],
            [asked, counted]
        );
    }
    assert_eq!(mock.seen().len(), 6);
}

#[test]
fn the_next_turn_has_the_answer_without_the_reasoning() {
    for deltas in [
        [json!({"reasoning_content": "R"}), json!({"content": "A"})],
        [json!({"content": "<think>R</think>\n"}), json!({"content": "A"})],
    ] {
        let (tool, mock) = (Tool::new(), Mock::new(move |_| saying(&deltas, 7)));
        let summary = tool
            .run(&mock.url, "--turns 3 --think-time 20ms --requests 2 --warmup 0 --system S")
            .json();
        let messages = &mock.seen()[2].body["messages"];
        assert_eq!(
            column(messages, "role"),
            json!(["system", "user", "assistant", "user", "assistant", "user"])
        );
        assert_eq!(
            [&messages[2]["content"], &messages[1]],
            [&json!("A"), &mock.seen()[0].body["messages"][1]]
        );
        assert_eq!(
            [column(&summary["groups"], "name"), column(&summary["groups"], "ok")],
            [json!(["1", "2", "3"]), json!([2, 2, 2])]
        );
        let stored = tool.lines("run/requests.jsonl");
        assert_eq!(
            stored[1]["due_ns"].as_u64().unwrap() - stored[0]["end_ns"].as_u64().unwrap(),
            20_000_000
        );
    }
}

#[test]
fn hits_and_misses_are_apart_and_no_warm_cache_is_blamed() {
    let tool = Tool::new();
    let sim =
        tool.simulator("--prefix-cache --per-request-metrics --step 1ms --prefill-per-token 1us");
    let summary = tool.run(&sim.url, "--prefix-tokens 320 --input-tokens 8 --prefix-pool 2 --prefix-hits 50% --requests 22 --output-tokens 2").json();
    let groups = &summary["groups"];
    assert_eq!(
        [column(groups, "name"), column(groups, "cached_tokens_per_request")],
        [json!(["hit", "miss"]), json!([320.0, 0.0])]
    );
    assert!(
        groups[0]["ok"].as_u64().unwrap().abs_diff(10) <= 1
            && !summary["findings"].to_string().contains("warm-cache")
    );
}

#[test]
fn a_share_is_cancelled_and_is_no_failure() {
    let mock = Mock::new(|_| Answer::Hang(unfinished(2)));
    let summary = Tool::new().run(&mock.url, "--cancel 30% --cancel-after 100ms --timeout 1s --concurrency 10 --requests 10 --warmup 0").json();
    // The fractions of 1 to 10 times the root of two are under 0.3 for 3, 5 and 10.
    assert_eq!(
        summary["requests"],
        json!({"total": 10, "ok": 0, "failed": 7, "cancelled": 3, "unfinished": 0})
    );
}

#[test]
fn several_urls_and_models_take_turns() {
    let (good, bad) = (Mock::new(fine), Mock::new(|_| status(500, json!({"error": "no"}))));
    let summary = Tool::new()
        .run(
            &format!("{} {}", good.url, bad.url),
            "--model a,b --requests 8 --concurrency 3 --warmup 0",
        )
        .json();
    assert_eq!(
        [column(&summary["groups"], "ok"), column(&summary["groups"], "failed")],
        [json!([2, 2, 0, 0]), json!([0, 0, 2, 2])]
    );
    assert_eq!(summary["groups"][3]["name"], format!("b at {}", bad.url));
    assert_eq!(good.seen().iter().filter(|seen| seen.body["model"] == "b").count(), 2);
}

#[test]
fn a_ramp_raises_the_concurrency_step_by_step() {
    let (tool, mock) = (Tool::new(), Mock::new(|_| Answer::Hang(unfinished(1))));
    tool.run(
        &mock.url,
        "--concurrency 3 --ramp 200ms --duration 1s --grace 0 --warmup 0 --workers 2",
    );
    let rows = tool.call("report run --format jsonl").out;
    assert_eq!(
        Vec::from_iter(
            rows.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["due_ms"].clone())
        ),
        [0.0, 100.0, 200.0]
    );
}

#[test]
fn a_trace_replays_and_so_does_its_run() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    fs::write(
        tool.path("t.csv"),
        "Timestamp,Request tokens,Response tokens\n5,10,3\n5,11,0\n6,12,4\n8,13,5\n",
    )
    .unwrap();
    let ran = tool.run(&mock.url, "--trace t.csv --trace-speed 20 --warmup 0");
    assert!(ran.err.contains("Left out 1 of the trace's rows"), "{}", ran.err);
    let again = &tool.call(&format!("run {} --trace run --dry-run --format json", mock.url)).json()
        ["requests"];
    assert_eq!(
        ["due_ms", "input_tokens", "output_tokens"].map(|key| column(again, key)),
        [json!([0.0, 50.0, 150.0]), json!([10, 12, 13]), json!([3, 4, 5])]
    );
    assert!(mock.seen().len() == 3 && !tool.path("tokentime-runs").exists());
}

#[test]
fn each_prompt_gets_new_images() {
    let mock = Mock::new(fine);
    Tool::new().run(&mock.url, "--images 1 --image-size 40x30 --requests 2 --warmup 0");
    let urls = Vec::from_iter(
        mock.seen()
            .iter()
            .map(|seen| seen.body["messages"][0]["content"][0]["image_url"]["url"].to_string()),
    );
    // A PNG's signature and its header of 40 by 30, in base64.
    assert!(
        urls[0].starts_with("\"data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAACgAAAAe")
            && urls[0] != urls[1],
        "{urls:?}"
    );
}

#[test]
fn other_apis_are_reached_at_their_own_paths() {
    let mock = Mock::with_routes(|seen| match seen.head.split(' ').nth(1).unwrap() {
        "/generate/" => status(200, json!({"prompt": "", "response": "some words"})),
        "/v1/messages" if seen.head.contains("x-api-key: k1234") => {
            status(200, json!({"content": [{"text": "a"}]}))
        }
        _ => status(404, json!({})),
    });
    for (path, flags) in [("", "--api flexflow"), ("/v1/messages", "--no-stream --api-key k1234")] {
        let summary = Tool::new()
            .run(&format!("{}{path}", mock.url), &format!("{flags} --requests 2"))
            .json();
        assert_eq!(
            [
                &summary["requests"]["ok"],
                &summary["latency_ms"]["ttft"],
                &summary["tokens"]["source"]
            ],
            [&json!(2), &Value::Null, &json!("estimated")]
        );
    }
    let ran = Tool::new().run(&mock.url, "--api sglang --turns 2");
    assert!(ran.code == Some(2) && ran.err.contains("takes no conversations"), "{}", ran.err);
}

#[test]
fn a_dry_run_shows_how_a_trace_was_read_and_flags_overrule_it() {
    let tool = Tool::new();
    let ids = Vec::from_iter(0..32);
    let row =
        |time| json!({"timestamp": time, "input_length": 502, "output_length": 9, "hash_ids": ids});
    fs::write(tool.path("t.jsonl"), format!("{}\n{}\n", row(0.0), row(61.114))).unwrap();
    for (flags, unit, block_size, due_ms, shared) in [
        ("", "seconds", 16, 61_114.0, 502),
        ("--trace-time-unit ms --trace-block-size 8", "milliseconds", 8, 61.114, 256),
    ] {
        let command = format!("run --trace t.jsonl --dry-run {flags}");
        let preview = tool.call(&format!("{command} --format json")).json();
        let (format, second) =
            (&preview["run"]["workload"]["prompts"]["trace_format"], &preview["requests"][1]);
        assert_eq!(
            json!([
                format["time_unit"],
                format["block_size"],
                second["due_ms"],
                second["shared_tokens"]
            ]),
            json!([unit, block_size, due_ms, shared])
        );
        let text = tool.call(&command).out;
        assert!(text.contains(&format!("`timestamp` in {unit}")), "{text}");
    }
    fs::write(tool.path("t.csv"), "t,a,b\n0,1,1\n").unwrap();
    let columns = "--trace-time-column t --trace-input-column a --trace-output-column b";
    for (flags, want) in [("", "--trace-time-column"), (columns, "--trace-time-unit")] {
        let ran = tool.call(&format!("run --trace t.csv --dry-run {flags}"));
        assert!(ran.code == Some(2) && ran.err.contains(want), "{}", ran.err);
    }
}

#[test]
fn a_run_says_what_its_dataset_lacked_and_what_was_left_out() {
    let (with_length, without) =
        (r#"{"prompt":"a","max_tokens":2}"#, r#"{"prompt":"b","tools":[1]}"#);
    for (entries, want) in [
        ([with_length, with_length], "replies as long as the file's"),
        ([with_length, without], "where it gives one, or else 128 tokens"),
        ([without, without], "replies of 128 tokens, as the file gives no length"),
    ] {
        let (tool, mock) = (Tool::new(), Mock::new(fine));
        fs::write(tool.path("d.jsonl"), entries.join("\n")).unwrap();
        let ran = tool.run(&mock.url, "--dataset d.jsonl --warmup 0");
        assert!(ran.err.contains(want), "{}", ran.err);
        let tools = entries.iter().filter(|entry| **entry == without).count();
        let manifest = tool.read("run/manifest.json");
        assert_eq!(manifest.contains(&format!("tools ({tools})")), tools > 0, "{manifest}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn endless_and_huge_inputs_are_refused_within_a_gigabyte() {
    let tool = Tool::new();
    // Gzip files can be joined end to end, so one line is compressed and then repeated.
    fs::write(tool.path("line"), format!("{{\"prompt\":\"{}\"}}\n", "a".repeat(10_000_000)))
        .unwrap();
    let line = tool.program("gzip").args(["-c", "line"]).output().unwrap().stdout;
    fs::write(tool.path("d.jsonl.gz"), line.repeat(500)).unwrap();
    let rows = "0,4000000,1\n".repeat(100);
    fs::write(tool.path("t.csv"), format!("timestamp,input_length,output_length\n{rows}")).unwrap();
    for (flags, want) in [
        ("--system @/dev/zero", "limit of 16 MiB"),
        ("--image /dev/zero", "limit of 20 MiB"),
        ("--tokenizer /dev/zero", "limit of 64 MiB"),
        ("--dataset d.jsonl.gz", "limit of 256 MiB"),
        ("--trace t.csv --trace-time-unit s", "limit of 64 million"),
    ] {
        let script = format!("ulimit -d 1000000 && exec \"$0\" run --dry-run {flags}");
        let output = tool.program("/bin/sh").args(["-c", &script, crate::tool::BINARY]).output();
        let ran = crate::tool::Ran::from(output.unwrap());
        assert!(ran.code == Some(2) && ran.err.contains(want), "{flags}: {}", ran.err);
    }
}
