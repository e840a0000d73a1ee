//! Replays of recorded traffic: a stored run, a gateway's log, and a file of messages.

use serde_json::{Value, json};

use crate::mock::{Mock, fine};
use crate::tool::Tool;

fn hit_rate(tool: &Tool, folder: &str) -> f64 {
    let lines = tool.lines(&format!("{folder}/requests.jsonl"));
    let total = |of: fn(&Value) -> &Value| {
        lines
            .iter()
            .filter(|own| own["warmup"] != true)
            .filter_map(|own| of(own).as_f64())
            .sum::<f64>()
    };
    total(|own| &own["server"]["cached_tokens"]) / total(|own| &own["input_tokens"])
}

#[test]
#[cfg(unix)]
fn a_replay_has_the_originals_sessions_and_cache_hits() {
    for (workload, least) in [
        (
            "--prefix-tokens 600 --prefix-pool 3 --input-tokens 200 --output-tokens 4 --requests 24",
            0.6,
        ),
        ("--turns 3 --input-tokens 200 --output-tokens 100 --requests 8", 0.45),
        (
            "--preset agent --turns 2 --think-time 0s --input-tokens 200 --output-tokens 20 --requests 6",
            0.7,
        ),
    ] {
        let tool = Tool::new();
        let server = tool.simulator("--prefix-cache --per-request-metrics --step 1ms");
        let (proxy, url) = tool.proxy(&server.url, "");
        let original = tool.run(&url, &format!("{workload} --concurrency 2 --warmup 0")).json();
        proxy.end("INT");
        let want = hit_rate(&tool, "run");
        for source in ["run", "out"] {
            let ran = tool.call(&format!(
                "run {} --trace {source} --trace-speed 1.5 --out {source}-again --format json",
                server.url
            ));
            let (replayed, got) = (ran.json(), hit_rate(&tool, &format!("{source}-again")));
            assert!(
                want > least && (got - want).abs() < 0.03,
                "{workload} from {source}: {got} for {want}"
            );
            assert_eq!(replayed["tokens"]["output"], original["tokens"]["output"]);
            assert_eq!(replayed["sessions"].is_null(), original["sessions"].is_null());
        }
    }
}

#[test]
fn a_gateways_log_is_sent_with_its_prompts_at_its_times() {
    let (tool, server) = (Tool::new(), Mock::new(fine));
    let row = |at: f64, text: &str, usage: Value| json!({"meta": {"began": 1.7e9 + at}, "request": {"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]}, "response": {"usage": usage}});
    let rows = [
        row(0.5, "second", json!({"completion_tokens": 9})),
        row(0.0, "first", json!({"completion_tokens": 5})),
        row(0.2, "failed", Value::Null),
    ];
    tool.write("log.jsonl", &rows.each_ref().map(|own| format!("{own}\n")).concat());
    let ran = tool.run(&server.url, "--trace log.jsonl --trace-time-column meta.began --warmup 0");
    let sent = Vec::from_iter(
        server.seen().into_iter().map(|own| json!([own.body["messages"], own.body["max_tokens"]])),
    );
    assert_eq!(
        sent,
        [json!([rows[1]["request"]["messages"], 5]), json!([rows[0]["request"]["messages"], 9])],
        "{}",
        ran.err
    );
    let due = Vec::from_iter(
        tool.lines("run/requests.jsonl").iter().map(|own| own["due_ns"].as_i64().unwrap()),
    );
    assert!((due[1] - due[0] - 500_000_000).abs() < 1000);
}

#[test]
fn a_row_for_each_message_makes_sessions() {
    let (tool, server) = (Tool::new(), Mock::new(fine));
    let calls =
        json!([{"id": "1", "type": "function", "function": {"name": "ls", "arguments": "{}"}}]);
    let tools = json!([{"type": "function", "function": {"name": "ls"}}]);
    let rows = [
        json!({"conversation_id": "a", "turn": 1, "role": "user", "content": "List", "system": "Be brief.", "tools": tools}),
        json!({"conversation_id": "a", "turn": 2, "role": "assistant", "content": null, "tool_calls": calls}),
        json!({"conversation_id": "a", "turn": 3, "role": "tool", "tool_results": [{"tool_call_id": "1", "content": "x.txt"}], "delay_seconds": 2}),
        json!({"conversation_id": "a", "turn": 4, "role": "assistant", "content": "One file."}),
        json!({"conversation_id": "b", "turn": 1, "role": "user", "content": "Hi"}),
        json!({"conversation_id": "b", "turn": 2, "role": "assistant", "content": "Hello"}),
    ];
    let text = rows.map(|own| format!("{own}\n"));
    tool.write("d.jsonl", &text.concat());
    let ran = tool.run(&server.url, "--dataset d.jsonl --no-shuffle --warmup 0");
    let roles = |body: &Value| {
        Vec::from_iter(
            body["messages"].as_array().unwrap().iter().map(|own| own["role"].as_str().unwrap()),
        )
        .join(" ")
    };
    assert_eq!(
        Vec::from_iter(server.seen().iter().map(|own| roles(&own.body))),
        ["system user", "system user assistant tool", "user"],
        "{}",
        ran.err
    );
    assert!(server.seen()[1].body["tools"] == tools && ran.err.contains("delay_seconds"));
    tool.write("d.jsonl", &[0, 4, 1].map(|at| text[at].as_str()).concat());
    assert!(
        tool.call("run --dataset d.jsonl --dry-run")
            .err
            .contains("sort the file by conversation_id")
    );
}
