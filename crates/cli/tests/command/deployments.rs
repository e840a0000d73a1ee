//! What routers, gateways and pools say of themselves is recorded.

use serde_json::{Value, json};

use crate::mock::*;
use crate::tool::*;

fn page(text: &str) -> Answer {
    Answer::Keep(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{text}", text.len()))
}

/// A stream of two tokens, whose events also have the members of `more`.
fn reply(headers: &str, more: Value) -> Answer {
    let event = |choice: Value| {
        let mut event = more.clone();
        event["choices"] = json!([choice]);
        format!("data: {event}\n\n")
    };
    let token = event(json!({"delta": {"content": " a"}}));
    let body = token.repeat(2) + &event(json!({"delta": {}, "finish_reason": "length"}));
    Answer::Keep(format!(
        "HTTP/1.1 200 OK\r\n{headers}content-length: {}\r\n\r\n{body}",
        body.len()
    ))
}

fn server(
    owner: &'static str,
    other: impl Fn(&Seen) -> Option<Answer> + Send + Sync + 'static,
) -> Mock {
    Mock::with_routes(move |seen| match other(seen) {
        Some(answer) => answer,
        None if seen.head.contains("/v1/models") => {
            status(200, json!({"data": [{"id": "m", "owned_by": owner}]}))
        }
        None if seen.head.contains("completions") => fine(seen),
        None => status(404, json!({})),
    })
}

#[test]
fn a_replys_model_and_known_headers_are_kept_and_other_headers_are_not() {
    let headers = "X-LiteLLM-Attempted-Fallbacks: 1\r\nSet-Cookie: SECRET\r\n";
    let mock = Mock::new(|_| reply(headers, json!({"model": "tiny-1b", "provider": "Acme"})));
    let tool = Tool::new();
    let got = tool.run(&mock.url, "--requests 2").json();
    let want =
        json!({"model": "tiny-1b", "provider": "Acme", "x-litellm-attempted-fallbacks": "1"});
    assert_eq!(tool.lines("run/requests.jsonl")[1]["facts"], want);
    assert!(codes(&got).contains(&"other-model"));
}

#[test]
fn a_key_that_comes_back_as_a_fact_is_not_stored() {
    let key = "sk-SECRET-0123456789";
    let mock = Mock::new(move |_| reply(&format!("x-ms-region: {key}\r\n"), json!({"model": key})));
    let tool = Tool::new();
    let ran = tool.call(&format!("run {} --requests 2 --out out --api-key {key}", mock.url));
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    assert_not_revealed(key, &tool, &ran, "facts");
}

#[test]
fn dynamos_workers_show_one_decode_engine_behind_a_prefill_pool() {
    let mock = server("nvidia", |seen| {
        let workers = json!({"prefill_worker_id": 7587891234567890123_u64, "decode_worker_id": 7587891234567890124_u64});
        let more = json!({"nvext": {"worker_id": workers, "timing": {"prefill_time_ms": 0.01, "kv_transfer_estimated_latency_ms": 0.02}}});
        seen.body["nvext"].is_object().then(|| reply("", more))
    });
    let tool = Tool::new();
    let got = &tool.run(&mock.url, "--requests 3").json()["deployment"];
    assert_eq!(
        json!([got["kind"], got["source"], got["engines"]]),
        json!(["split", "reported", 1])
    );
    let request = &tool.lines("run/requests.jsonl")[1];
    assert_eq!(request["facts"]["decode_worker"], "7587891234567890124");
    assert_eq!(request["server"]["prefill_pool_ns"], 10_000);
}

#[test]
fn a_routers_workers_are_suggested_and_only_those_named_are_scraped() {
    let worker = |waiting: u32| {
        let text = format!("vllm:num_requests_running 1\nvllm:num_requests_waiting {waiting}\n");
        Mock::with_routes(move |_| page(&text))
    };
    let (prefill, decode) = (worker(7), worker(0));
    let workers = json!({"workers": [
        {"url": prefill.url, "worker_type": "prefill"},
        {"url": decode.url, "worker_type": "decode"},
    ]});
    let router = server("vllm", move |seen| {
        seen.head.contains("/workers").then(|| status(200, workers.clone()))
    });
    let flags =
        format!("--metrics-url prefill={} --metrics-url decode={}", prefill.url, decode.url);

    let got = Tool::new().run(&router.url, "--requests 1").json();
    assert!(got["conduct"]["notes"].to_string().contains(&flags), "{}", got["conduct"]);
    assert_eq!((prefill.connections(), decode.connections()), (0, 0));

    let tool = Tool::new();
    tool.run(&router.url, &format!("--requests 1 {flags}"));
    let log = tool.lines("run/log.jsonl");
    for (pool, waiting) in [("prefill", 7.0), ("decode", 0.0)] {
        assert_eq!(log.iter().find(|line| line["pool"] == pool).unwrap()["waiting"], waiting);
    }
}

#[test]
fn a_wrong_role_or_a_page_named_twice_is_refused() {
    let mock = Mock::new(fine);
    let url = &mock.url;
    for (flags, words) in [
        (format!("--metrics-url encode={url}"), "must be prefill or decode"),
        (format!("--metrics-url {url} --metrics-url decode={url}/metrics"), "twice"),
    ] {
        let ran = Tool::new().run(url, &flags);
        assert!(ran.code == Some(2) && ran.err.contains(words), "{}", ran.err);
    }
}

#[test]
fn ollama_says_how_much_of_the_model_is_on_the_gpu() {
    for (on_gpu, is_partly) in [(620, true), (1000, false), (0, false)] {
        let mock = server("library", move |seen| {
            let models =
                json!({"models": [{"name": "m", "model": "m", "size": 1000, "size_vram": on_gpu}]});
            seen.head.contains("/api/ps").then(|| status(200, models))
        });
        let got = Tool::new().run(&mock.url, "--requests 1").json();
        assert_eq!(got["model_share_on_gpu"], f64::from(on_gpu) / 1000.0);
        assert_eq!(codes(&got).contains(&"partly-on-cpu"), is_partly);
    }
}
