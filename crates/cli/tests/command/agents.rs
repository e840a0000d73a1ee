//! Tool loops, recorded sessions and agent traces, as a server sees them.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::mock::{Mock, Seen, fine, saying, status};
use crate::tool::{Tool, codes};

fn call(id: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": "f", "arguments": "{\"x\":1}"}})
}

fn roles(seen: &Seen) -> String {
    let messages = seen.body["messages"].as_array().unwrap();
    String::from_iter(messages.iter().map(|message| &message["role"].as_str().unwrap()[..1]))
}

fn session_of(seen: &Seen) -> &str {
    seen.head.lines().find_map(|line| line.strip_prefix("X-Session: ")).unwrap()
}

const SMALL_AGENT: &str =
    "--preset agent --turns 3 --think-time 0s --input-tokens 20 --output-tokens 4";

#[test]
fn an_agents_calls_go_back_whole_with_their_results() {
    let mock = Mock::new(|seen| {
        saying(&[json!({"tool_calls": [call(&format!("id{}", seen.number))]})], 9)
    });
    let flags = format!("{SMALL_AGENT} --requests 2 --warmup 0 --session-header X-Session");
    let got = Tool::new().run(&mock.url, &flags).json();
    let seen = mock.seen();
    assert_eq!(Vec::from_iter(seen.iter().map(roles)), ["su", "suat", "suatat"].repeat(2));
    let last = &seen[2].body["messages"];
    assert_eq!(
        [&last[4]["tool_calls"], &last[5]["tool_call_id"]],
        [&json!([call("id1")]), &json!("id1")]
    );
    for one in &seen {
        assert_eq!(
            [&one.body["tools"], &one.body["messages"][0]],
            [&seen[0].body["tools"], &last[0]]
        );
    }
    assert!(seen[0].body["tools"][0]["function"]["name"].is_string());
    assert!(
        session_of(&seen[0]) == session_of(&seen[2])
            && session_of(&seen[0]) != session_of(&seen[3])
    );
    let tools = &got["tool_calls"];
    assert_eq!(
        json!([
            got["sessions"]["count"],
            got["sessions"]["whole"],
            tools["calls"],
            tools["valid_calls"],
            tools["time_to_first_ms"]["count"]
        ]),
        json!([2, 2, 6, 6, 6])
    );
}

#[test]
fn a_server_that_cannot_parse_calls_still_sees_the_tools() {
    let mock = Mock::new(|seen| match seen.body["tool_choice"].as_str() {
        Some("none") => fine(seen),
        _ => status(
            400,
            json!({"error": {"message": "\"auto\" tool choice requires --enable-auto-tool-choice"}}),
        ),
    });
    let got = Tool::new().run(&mock.url, &format!("{SMALL_AGENT} --requests 1")).json();
    assert_eq!(
        json!([got["requests"]["ok"], got["conduct"]["dropped_fields"], got["tool_calls"]]),
        json!([3, ["tool_choice"], null])
    );
    let last = mock.seen().pop().unwrap();
    assert!(roles(&last) == "suatat" && last.body["tools"].is_array());
}

#[test]
fn a_recorded_session_is_replayed_one_reply_at_a_time_with_its_own_fields() {
    let said = |role: &str, text: &str| json!({"role": role, "content": text});
    let messages = [
        said("system", "S"),
        said("user", "U"),
        json!({"role": "assistant", "content": null, "tool_calls": [call("a")]}),
        json!({"role": "tool", "tool_call_id": "a", "content": "R"}),
        said("assistant", "twelve bytes"),
        said("user", "V"),
        said("assistant", "done"),
    ];
    let tools = json!([{"type": "function", "function": {"name": "f"}}]);
    let tool = Tool::new();
    tool.write(
        "d.jsonl",
        &json!({"messages": messages, "tools": tools, "temperature": 0.5, "max_tokens": 999})
            .to_string(),
    );
    for (flags, want) in [
        ("", &[(2, 2), (4, 3), (6, 1)][..]),
        ("--turns 2", &[(2, 2), (4, 3)]),
        ("--turns 1", &[(6, 999)]),
    ] {
        let mock = Mock::new(fine);
        tool.call(&format!("run {} --dataset d.jsonl --warmup 0 {flags}", mock.url));
        let sent = |seen: &Seen| {
            json!([
                seen.body["messages"],
                seen.body["max_tokens"],
                seen.body["tools"],
                seen.body["temperature"]
            ])
        };
        let want = want.iter().map(|&(end, tokens)| json!([messages[..end], tokens, tools, 0.5]));
        assert_eq!(Vec::from_iter(mock.seen().iter().map(sent)), Vec::from_iter(want), "{flags}");
    }
}

#[test]
fn a_whole_body_is_sent_as_it_is_and_a_schema_is_never_padded_unasked() {
    let format = json!({"type": "json_object"});
    let body = json!({"model": "other", "messages": [{"role": "user", "content": "a"}], "response_format": format, "max_tokens": 5, "anything": [1]});
    let tool = Tool::new();
    tool.write("d.jsonl", &json!({"custom_id": "1", "body": body}).to_string());
    let given = json!({"response_format": format});
    let asked = json!({"response_format": format, "ignore_eos": true});
    for (flags, pads) in [
        ("--dataset d.jsonl".into(), false),
        (format!("--extra-body '{given}'"), false),
        (format!("--extra-body '{asked}'"), true),
    ] {
        let mock =
            Mock::new(|seen| saying(&[json!({"content": (["{}", "{"][seen.number % 2])})], 9));
        let got = tool
            .call(&format!("run {} --requests 2 --warmup 0 --format json {flags}", mock.url))
            .json();
        let sent = &mock.seen()[0].body;
        assert_eq!(
            json!([sent["response_format"], sent["model"], sent["ignore_eos"] == true]),
            json!([format, "m", pads])
        );
        assert_eq!(sent["anything"].is_array(), flags.contains("dataset"));
        assert_eq!(got["json_replies"], json!({"replies": 2, "valid": 1, "cut_off": 1}));
    }
}

/// A parent, two subagents of two turns each, and the parent again.
fn write_trace(tool: &Tool) {
    let request = |input: u32| json!({"t": 0, "in": input, "out": 3, "hash_ids": Vec::from_iter(0..input / 64), "think_time": 500});
    let subagent = json!({"type": "subagent", "t": 0, "requests": [request(130), request(200)]});
    tool.write(
        "t.json",
        &json!({"requests": [request(70), subagent, subagent, request(900)]}).to_string(),
    );
}

const TRACE: &str = "--trace t.json --max-think-time 1ms --warmup 0";

#[test]
fn a_session_keeps_its_slot_until_its_subagents_and_its_last_turn_end() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    write_trace(&tool);
    let got =
        tool.run(&mock.url, &format!("{TRACE} --requests 3 --session-header X-Session")).json();
    let sessions = &got["sessions"];
    assert_eq!(
        json!([got["requests"]["ok"], sessions["count"], sessions["whole"], sessions["subagents"]]),
        json!([18, 3, 3, 6])
    );
    let mut requests = tool.lines("run/requests.jsonl");
    requests.sort_by_key(|request| (request["conversation"].as_u64(), request["turn"].as_u64()));
    let follows = |later: usize, earlier: usize| {
        requests[later]["sent_ns"].as_u64() >= requests[earlier]["end_ns"].as_u64()
    };
    for (later, earlier) in [(1, 0), (2, 1), (3, 0), (4, 3), (5, 2), (5, 4), (6, 5), (12, 11)] {
        assert!(follows(later, earlier), "{later} after {earlier}");
    }
    assert_eq!(HashSet::<&str>::from_iter(mock.seen().iter().map(session_of)).len(), 3);
}

#[test]
fn a_failed_subagent_ends_its_session_and_frees_the_slot() {
    let tool = Tool::new();
    write_trace(&tool);
    let mock = Mock::new(|seen| if seen.number == 1 { status(500, json!({})) } else { fine(seen) });
    let got =
        tool.run(&mock.url, &format!("{TRACE} --requests 2 --rate 1000 --concurrency 1")).json();
    // The other subagent runs to its end, and the parent does not go on.
    assert_eq!(
        json!([got["requests"]["ok"], got["requests"]["failed"], got["sessions"]["whole"]]),
        json!([3 + 6, 1, 1])
    );
}

#[test]
fn what_will_not_fit_the_context_is_said_before_anything_is_sent() {
    let tool = Tool::new();
    write_trace(&tool);
    for (flags, limit, want, sent) in [
        (TRACE, 512, "1 of the 6 requests of the trace will not fit", 5),
        (TRACE, 100, "start the server with a longer context", 0),
        ("--input-tokens 600 --requests 2 --warmup 0", 512, "The server may refuse them", 2),
    ] {
        let mock = Mock::new(fine);
        let ran =
            tool.call(&format!("run {} {flags} --engine max_sequence_length={limit}", mock.url));
        assert!(ran.err.contains(want), "{}", ran.err);
        assert_eq!(mock.seen().len(), sent);
    }
}

#[test]
fn a_sweep_says_that_its_sessions_are_cut_and_such_runs_are_not_compared_with_whole_ones() {
    let (tool, mock) = (Tool::new(), Mock::new(fine));
    write_trace(&tool);
    let (load, cut) =
        (format!("{} {TRACE} --requests 2", mock.url), "--engine max_sequence_length=512");
    let ran = tool.call(&format!("sweep {load} --concurrency 1,2 {cut}"));
    assert_eq!(ran.err.matches("will not fit").count(), 1, "{}", ran.err);
    let words = Vec::from_iter(ran.out.split_whitespace()).join(" ");
    assert!(words.contains("context of 512 tokens"), "{words}");
    tool.call(&format!("run {load} --out whole"));
    tool.call(&format!("run {load} --out cut {cut}"));
    let compared = tool.call("compare whole cut --format json").json();
    assert_eq!(compared["findings"][0]["evidence"]["differences"], json!(["sessions"]));
}

#[test]
fn sessions_that_start_part_way_find_their_contexts_cached() {
    let tool = Tool::new();
    let server = tool.simulator("--prefix-cache --per-request-metrics --ttft 1ms --itl 1ms");
    let flags = "--preset agent --turns 6 --think-time 1ms --input-tokens 600 --output-tokens 2";
    let got = tool
        .run(&server.url, &format!("{flags} --concurrency 6 --requests 6 --start-part-way"))
        .json();
    let sessions = &got["sessions"];
    let [possible, hits] =
        ["possible_cache_hit_rate", "cache_hit_rate"].map(|key| sessions[key].as_f64().unwrap());
    assert!(sessions["whole"].as_u64() < Some(3) && (possible - hits).abs() < 0.01, "{sessions}");
    assert!(!codes(&got).contains(&"cache-misses") && !codes(&got).contains(&"warm-cache"));
}

#[test]
fn settings_for_sessions_are_refused_without_any() {
    let (tool, mock) = (Tool::with_input_files(), Mock::new(fine));
    for (flags, want) in [
        ("--max-think-time 1s", "needs --turns"),
        ("--preset chat --think-time 1s", "needs sessions"),
        ("--trace trace.jsonl --start-part-way", "needs sessions"),
        ("--session-header 'X: 1'", "only a header's name"),
        ("--preset agent --api completions", "--api chat"),
    ] {
        let ran = tool.run(&mock.url, flags);
        assert!(ran.code == Some(2) && ran.err.contains(want), "{flags}: {}", ran.err);
    }
}
