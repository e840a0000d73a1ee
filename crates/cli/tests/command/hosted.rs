//! Hosted services: their rate limits, balances, keys and paths.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::{fs, thread};

use serde_json::{Value, json};

use crate::mock::*;
use crate::tool::*;

const QUOTA: &str = "You exceeded your current quota, please check your plan and billing details.";

fn limited(header: &str) -> Answer {
    Answer::Keep(format!("HTTP/1.1 429 X\r\n{header}\r\ncontent-length: 0\r\n\r\n"))
}

fn stream_error(error: Value) -> Answer {
    Answer::Close(format!("HTTP/1.1 200 OK\r\n\r\ndata: {}\n\n", json!({"error": error})))
}

fn notes(summary: &Value) -> String {
    summary["conduct"]["notes"].to_string()
}

/// For each request after the first, the milliseconds from the end of the one before until it was due.
fn waits_ms(tool: &Tool) -> Vec<f64> {
    let mut requests = tool.lines("run/requests.jsonl");
    requests.sort_by_key(|request| request["due_ns"].as_u64());
    let nanos = |request: &Value, name: &str| request[name].as_f64().unwrap();
    let wait = |pair: &[Value]| (nanos(&pair[1], "due_ns") - nanos(&pair[0], "end_ns")) / 1e6;
    requests.windows(2).map(wait).collect()
}

fn run_with_keys(tool: &Tool, url: &str, flags: &str) -> Ran {
    let mut command = tool.command(&format!("run {url} --requests 1 --format json {flags}"));
    command.envs([
        ("OPENAI_API_KEY", "SECRET-openai"),
        ("ANTHROPIC_API_KEY", "SECRET-anthropic"),
        ("AZURE_OPENAI_API_KEY", "SECRET-azure"),
    ]);
    command.output().unwrap().into()
}

#[test]
fn a_refused_user_is_next_due_when_retry_after_says() {
    for load in ["--concurrency 1", "--batch 1", "--turns 2"] {
        let tool = Tool::new();
        let mock = Mock::new(|seen| match seen.number {
            0 => limited("Retry-After: 0.2"),
            1 => limited("Retry-After: 9\r\nretry-after-ms: 150"),
            _ => fine(seen),
        });
        let got = tool.run(&mock.url, &format!("{load} --requests 3 --warmup 0")).json();
        assert_eq!(waits_ms(&tool)[..2], [200.0, 150.0], "{load}");
        assert_eq!(
            got["conduct"]["retry_after"],
            json!({"requests": 2, "warmup_requests": 0, "longest_ms": 200.0})
        );
        let report = tool.call("report run").out;
        assert!(report.contains("Retry-After") && notes(&got).contains("waited that"), "{report}");
    }
}

#[test]
fn a_wait_ends_with_the_duration() {
    let mock = Mock::new(|_| limited("Retry-After: 3600"));
    let got = Tool::new().run(&mock.url, "--concurrency 8 --duration 1s").json();
    // The warm-up's user is still waiting, and each of the others is refused once.
    assert_eq!((mock.seen().len(), &got["requests"]["failed"]), (8, &json!(7)));
    assert!(notes(&got).contains("no more than 2m") && codes(&got).contains(&"overload"), "{got}");
}

#[test]
fn ctrl_c_ends_a_wait() {
    let (tool, mock) = (Tool::new(), Mock::new(|_| limited("Retry-After: 3600")));
    let line = format!("run {} --requests 9 --warmup 0 --out run", mock.url);
    let child = tool.command(&line).spawn().unwrap();
    wait_until("the refusal to be stored", || !tool.lines("run/requests.jsonl").is_empty());
    crate::stopping::send("INT", &child);
    let ran = Ran::from(child.wait_with_output().unwrap());
    assert_eq!((ran.code, mock.seen().len()), (Some(130), 1));
    assert!(ran.out.contains("Retry-After"), "{}", ran.out);
}

#[test]
fn an_open_loop_keeps_its_schedule_and_says_so() {
    let mock = Mock::new(|_| limited("Retry-After: 3600"));
    let got = Tool::new().run(&mock.url, "--rate 100 --concurrency 1 --requests 5").json();
    assert_eq!(got["requests"]["failed"], 5);
    assert!(notes(&got).contains("keeps its schedule"), "{got}");
}

/// Answers every HTTP/2 request with 429 and a `Retry-After` (RFC 9113 and RFC 7541).
fn refuse_over_http2(mut socket: TcpStream) -> Option<()> {
    const HEADERS: &[u8] = b"\x08\x03429\x00\x0bretry-after\x030.1";
    let empty_settings = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    socket.read_exact(&mut [0; 24]).ok()?;
    socket.write_all(&empty_settings).ok()?;
    loop {
        let mut head = [0; 9];
        socket.read_exact(&mut head).ok()?;
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
        socket.read_exact(&mut vec![0; length as usize]).ok()?;
        let ends_request = head[3] <= 1 && head[4] & 1 == 1;
        if ends_request {
            let frame = [&[0, 0, HEADERS.len() as u8, 1, 5], &head[5..], HEADERS].concat();
            socket.write_all(&frame).ok()?;
        }
    }
}

#[test]
fn retry_after_is_honoured_over_http2() {
    let (tool, listener) = (Tool::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            thread::spawn(|| refuse_over_http2(socket));
        }
    });
    tool.run(&url, "--http2 --requests 3 --warmup 0");
    assert_eq!(waits_ms(&tool), [100.0, 100.0]);
}

#[test]
fn an_empty_balance_stops_the_run_and_is_not_overload() {
    let answers: [fn() -> Answer; 5] = [
        || status(402, json!({})),
        || status(429, json!({"error": {"message": QUOTA, "code": "insufficient_quota"}})),
        || status(429, json!({"error": {"message": "No.", "code": "credit_balance_exhausted"}})),
        || status(400, json!({"error": {"message": "Your credit balance is too low."}})),
        || stream_error(json!({"message": "No.", "type": "insufficient_quota"})),
    ];
    for (answer, successes) in answers.into_iter().zip([0, 0, 2, 2, 2]) {
        let mock =
            Mock::new(move |seen| if seen.number < successes { fine(seen) } else { answer() });
        let ran = Tool::new().run(&mock.url, "--requests 1000 --warmup 0");
        let got = ran.json();
        assert_eq!((ran.code, &got["requests"]["failed"]), (Some(1), &json!(3)), "{}", ran.err);
        assert!(ran.err.contains("out of credit") && !codes(&got).contains(&"overload"), "{got}");
    }
}

#[test]
fn a_busy_server_is_overload_however_it_says_so() {
    type MakeAnswer = fn() -> Answer;
    let answers: [(MakeAnswer, &str); 3] = [
        (|| status(529, json!({"error": {"message": "Overloaded"}})), "with 529"),
        (|| stream_error(json!({"type": "overloaded_error", "message": "Later."})), "the stream"),
        (|| status(429, json!({"error": format!("{QUOTA} See /docs/rate-limits")})), "with 429"),
    ];
    for (answer, want) in answers {
        let mock = Mock::new(move |seen| if seen.number % 4 == 3 { fine(seen) } else { answer() });
        let got = Tool::new().run(&mock.url, "--requests 8 --warmup 0").json();
        let findings = got["findings"].as_array().unwrap();
        let overload = findings.iter().find(|finding| finding["code"] == "overload").expect(want);
        assert_eq!(overload["evidence"], json!({"refused_requests": 6, "share": 0.75}));
        assert!(overload["message"].as_str().unwrap().contains(want), "{overload}");
    }
}

#[test]
fn each_service_gets_its_own_key_and_a_refusal_names_its_variable() {
    for (path, header, variable) in [
        ("/v1", "Authorization: Bearer SECRET-openai", "OPENAI_API_KEY"),
        ("/v1/messages", "x-api-key: SECRET-anthropic", "ANTHROPIC_API_KEY"),
        ("/openai/deployments/d", "api-key: SECRET-azure", "AZURE_OPENAI_API_KEY"),
    ] {
        let mock = Mock::with_routes(|seen| status(401, json!({"error": seen.head})));
        let ran = run_with_keys(&Tool::new(), &format!("{}{path}", mock.url), "--model m");
        let (head, key) = (mock.seen().remove(0).head, header.rsplit(' ').next().unwrap());
        assert!(head.contains(header) && !head.replace(key, "").contains("SECRET"), "{head}");
        assert!(ran.err.contains(&format!("set {variable}, or --api-key")), "{}", ran.err);
        assert!(!(ran.out + &ran.err).contains("SECRET"), "{path}");
    }
}

#[test]
fn the_key_of_a_second_url_is_hidden_too() {
    let (first, second) = (Mock::new(fine), Mock::new(|seen| status(500, json!(seen.head))));
    let urls = format!("{} {}/openai/deployments/d", first.url, second.url);
    let ran = run_with_keys(&Tool::new(), &urls, "--warmup 2");
    assert!(ran.out.contains("api-key: [hidden]") && !ran.out.contains("SECRET"), "{}", ran.out);
}

/// Its list of models is a catalogue that does not name the deployment.
fn azure(seen: &Seen) -> Answer {
    match seen.head.split(' ').nth(1).unwrap() {
        _ if !seen.head.contains("api-key: SECRET-azure") => status(401, json!({})),
        "/openai/models?api-version=2024-10-21" => status(200, json!({"data": [{"id": "dall-e"}]})),
        "/openai/deployments/d/chat/completions?api-version=2024-10-21" => fine(seen),
        _ => status(404, json!({"error": {"code": "404", "message": "Resource not found"}})),
    }
}

#[test]
fn an_azure_deployment_is_measured_and_can_be_repeated() {
    let mock = Mock::with_routes(azure);
    for path in ["/openai/deployments/d", "/openai/deployments/d/chat/completions"] {
        let (tool, url) = (Tool::new(), format!("{}{path}?api-version=2024-10-21", mock.url));
        let got = run_with_keys(&tool, &url, "").json();
        assert_eq!(
            (&got["requests"]["ok"], &got["run"]["server"]["model"], &got["conduct"]["notes"]),
            (&json!(1), &json!("d"), &json!([]))
        );
        assert_eq!(got["run"]["spec"]["settings"]["url"][0], url);
    }
    let ran = run_with_keys(&Tool::new(), &format!("{}/openai/deployments/d", mock.url), "");
    assert!(ran.code == Some(1) && ran.err.contains("add ?api-version="), "{}", ran.err);
}

#[test]
fn system_messages_are_sent_whole_in_every_api() {
    let tool = Tool::new();
    let cached = json!({"type": "text", "text": "Second.", "cache_control": {"type": "ephemeral"}});
    let messages = json!([
        {"role": "system", "content": [{"type": "text", "text": "First."}, cached]},
        {"role": "developer", "content": "Third."},
        {"role": "user", "content": "Hi"},
    ]);
    fs::write(tool.path("chat.jsonl"), json!({"messages": messages}).to_string()).unwrap();
    let body = |api: &str| {
        let mock = Mock::with_routes(|_| status(500, json!({})));
        let flags = "--dataset chat.jsonl --requests 1 --warmup 0 --output-tokens 2";
        tool.call(&format!("run {} --api {api} {flags}", mock.url));
        mock.seen().remove(0).body
    };
    for api in ["chat", "completions", "responses", "anthropic", "ollama", "sglang"] {
        let sent = body(api).to_string();
        assert!(["First.", "Second.", "Third."].iter().all(|text| sent.contains(text)), "{sent}");
    }
    let (anthropic, text) = (body("anthropic"), |text| json!({"type": "text", "text": text}));
    assert_eq!(anthropic["system"], json!([text("First."), cached, text("Third.")]));
    assert_eq!(anthropic["messages"], json!([messages[2]]));
    assert_eq!(body("ollama")["messages"][1], json!({"role": "system", "content": "Third."}));
}

#[test]
fn sessions_ask_anthropic_to_cache_and_single_prompts_do_not() {
    for (flags, marks) in [("--preset agent --turns 2", 2), ("--turns 2", 1), ("--system S", 0)] {
        let reply = json!({"type": "message", "content": [{"type": "text", "text": "a"}], "stop_reason": "end_turn"});
        let mock = Mock::with_routes(move |seen| match seen.head.contains("/v1/messages ") {
            true => status(200, reply.clone()),
            false => status(404, json!({})),
        });
        let line = format!("--api anthropic --model m --no-stream --requests 1 --warmup 0 {flags}");
        Tool::new().run(&mock.url, &line);
        let sent = mock.seen().pop().unwrap().body.to_string();
        assert_eq!(
            sent.matches(r#""cache_control":{"type":"ephemeral"}"#).count(),
            marks,
            "{flags}"
        );
    }
}
