//! The proxy passes everything on, and records lengths and times.
#![cfg(unix)]

use std::io::BufRead;
use std::sync::mpsc;

use serde_json::json;

use crate::mock::{Answer, Mock, fetch, fine, read_head, send, status, unfinished};
use crate::tool::{Observer, Tool, assert_not_revealed, codes, wait_until};

const CHAT: &str = "POST /v1/chat/completions HTTP/1.1";

fn asking(messages: &[&str]) -> String {
    let messages =
        Vec::from_iter(messages.iter().map(|text| json!({"role": "user", "content": text})));
    json!({"model": "m", "stream": true, "messages": messages}).to_string()
}

#[test]
fn bytes_pass_unchanged_and_no_text_or_key_is_kept() {
    let tool = Tool::new();
    let server = Mock::with_routes(|seen| match seen.head.split(' ').nth(1).unwrap() {
        "/v1/chat/completions" if seen.number == 1 => {
            status(400, json!({"error": "bad: my-private-words"}))
        }
        "/v1/chat/completions" => fine(seen),
        path => status(418, json!({"path": path})),
    });
    let mut command =
        tool.command(&format!("proxy {} --port 0 --out out --format json", server.url));
    command.env("TOKENTIME_API_KEY", "sk-of-the-proxy");
    let proxy = Observer::start(command, "Listening");
    let url = proxy.url("Listening on");
    assert!(url.starts_with("http://127.0.0.1:"));
    let body = asking(&["my-private-words"]).replace(',', " ,  ");
    let reply = fetch(
        &url,
        &format!("{CHAT}\r\nAuthorization: Bearer sk-of-the-client\r\nX-Odd: 1"),
        &body,
    );
    assert_eq!(reply.matches(r#"{"content":" a"}"#).count(), 3);
    assert!(fetch(&url, CHAT, &body).ends_with(r#"{"error":"bad: my-private-words"}"#));
    assert!(
        fetch(&url, "GET /any/route?x=%20 HTTP/1.1", "")
            .ends_with(r#"{"path":"/any/route?x=%20"}"#)
    );
    let seen = Vec::from_iter(server.seen().into_iter().filter(|own| own.head.contains("chat")));
    assert_eq!(seen[0].bytes, body.as_bytes());
    assert!(
        seen[0].head.contains("Bearer sk-of-the-client\r\n")
            && seen[0].head.contains("X-Odd: 1\r\n")
    );
    assert!(!seen[1].head.to_lowercase().contains("authorization"));
    let ran = proxy.end("INT");
    let summary = ran.json();
    assert_eq!((ran.code, &summary["complete"]), (Some(0), &json!(true)));
    assert_eq!(
        [&summary["requests"]["ok"], &summary["requests"]["failed"], &summary["tokens"]["output"]],
        [1, 1, 3]
    );
    for secret in ["my-private-words", "sk-of-the-client", "sk-of-the-proxy"] {
        assert_not_revealed(secret, &tool, &ran, secret);
    }
}

#[test]
fn a_request_cannot_name_another_upstream() {
    let (tool, server, other) = (Tool::new(), Mock::new(fine), Mock::new(fine));
    let (_proxy, url) = tool.proxy(&server.url, "--no-metrics");
    fetch(&url, &format!("POST {}/v1/chat/completions HTTP/1.1", other.url), &asking(&["a"]));
    fetch(&url, &format!("CONNECT {} HTTP/1.1", other.url.trim_start_matches("http://")), "");
    assert_eq!(other.connections(), 0);
}

#[test]
fn tokens_pass_at_once_and_a_hang_up_is_passed_on() {
    let (tool, listener) = (Tool::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (proxy, url) =
        tool.proxy(&format!("http://{}", listener.local_addr().unwrap()), "--no-metrics");
    let (tell, hung_up) = mpsc::channel();
    std::thread::spawn(move || {
        let mut socket = listener.accept().unwrap().0;
        read_head(&mut std::io::BufReader::new(&socket));
        std::io::Write::write_all(&mut socket, unfinished(2).as_bytes()).unwrap();
        tell.send(std::io::copy(&mut socket, &mut std::io::sink()).is_ok()).unwrap();
    });
    assert!(
        send(&url, CHAT, &asking(&["a"])).lines().any(|line| line.unwrap().starts_with("data:"))
    );
    hung_up.recv_timeout(std::time::Duration::from_secs(30)).unwrap();
    wait_until("the record", || !tool.lines("out/requests.jsonl").is_empty());
    assert_eq!(proxy.end("TERM").json()["requests"]["cancelled"], 1);
}

#[test]
fn a_kill_keeps_the_tokens_of_a_running_request() {
    let (tool, server) = (Tool::new(), Mock::new(|_| Answer::Hang(unfinished(5))));
    let (proxy, url) = tool.proxy(&server.url, "");
    let _stream = send(&url, CHAT, &asking(&["a"]));
    wait_until("a checkpoint", || {
        tool.read("out/in-flight-00000000.jsonl").contains(r#""output_tokens":5"#)
    });
    proxy.end("KILL");
    let summary = tool.call("report out --format json").json();
    assert_eq!([&summary["requests"]["unfinished"], &summary["tokens"]["output"]], [1, 5]);
}

#[test]
fn a_full_disk_and_an_unreadable_reply_fail_no_request() {
    let tool = Tool::new();
    let garbled = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: 10\r\n\r\ndata: {x\n\n";
    let server =
        Mock::new(|seen| if seen.number == 0 { Answer::Keep(garbled.into()) } else { fine(seen) });
    let mut command = tool.program("/bin/sh");
    command.args([
        "-c",
        &format!("ulimit -f 16; exec \"$0\" proxy {} --port 0 --out out --no-metrics", server.url),
        crate::tool::BINARY,
    ]);
    let proxy = Observer::start(command, "Listening");
    let url = proxy.url("Listening on");
    assert!(fetch(&url, CHAT, &asking(&["a"])).ends_with("data: {x\n\n"));
    for _ in 0..300 {
        assert!(fetch(&url, CHAT, &asking(&["a"])).contains("[DONE]"));
    }
    let ran = proxy.end("INT");
    let lost: usize = ran
        .err
        .split("were not recorded: ")
        .nth(1)
        .and_then(|rest| rest.trim().parse().ok())
        .expect(&ran.err);
    assert_eq!(tool.lines("out/requests.jsonl").len() + lost, 300);
    assert!(tool.read("out/log.jsonl").contains("could not be read"));
}

#[test]
fn turns_make_sessions_and_a_server_that_is_down_is_a_502() {
    let (tool, server) = (Tool::new(), Mock::new(fine));
    let (proxy, url) = tool.proxy(&server.url, "");
    for (messages, count) in [&["a"][..], &["b"], &["a", "x", "y"]].into_iter().zip(1..) {
        fetch(&url, CHAT, &asking(messages));
        wait_until("the record", || tool.lines("out/requests.jsonl").len() == count);
    }
    proxy.end("INT");
    let places = tool
        .lines("out/requests.jsonl")
        .into_iter()
        .map(|own| json!([own["conversation"], own["turn"]]));
    assert_eq!(json!(Vec::from_iter(places)), json!([[0, 1], [1, 1], [0, 2]]));

    let (tool, unused) =
        (Tool::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let (_proxy, url) = tool.proxy(&format!("http://{unused}"), "");
    assert!(fetch(&url, CHAT, &asking(&["a"])).starts_with("HTTP/1.1 502"));
}

#[test]
fn the_diagnosis_of_proxied_traffic_is_that_of_a_run() {
    let tool = Tool::new();
    let server = tool.simulator("--max-num-seqs 4");
    let (proxy, url) = tool.proxy(&server.url, "");
    let direct = tool
        .run(&url, "--concurrency 12 --requests 60 --input-tokens 20..400 --output-tokens 20..40 --warmup 0 --no-metrics")
        .json();
    let seen = proxy.end("INT").json();
    assert_eq!((&seen["limit"]["kind"], &seen["batch"]["slots"]), (&json!("slots"), &json!(4)));
    assert!(
        codes(&seen).contains(&"server-queueing")
            && !seen["findings"].to_string().contains("--concurrency")
    );
    assert_eq!(seen["tokens"]["output"], direct["tokens"]["output"]);
}
