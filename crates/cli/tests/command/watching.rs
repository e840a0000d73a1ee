//! A server is explained from its metrics alone, live or saved.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::mock::{Answer, Mock};
use crate::tool::{Tool, codes};

/// vLLM's page after `done` requests. Nine in ten had a TTFT of 0.1 to 0.5 s, and the mean was 0.4 s.
fn page(running: u32, waiting: u32, cache: f64, done: u32) -> String {
    let series = [
        ("num_requests_running", "", f64::from(running)),
        ("num_requests_waiting", "", waiting.into()),
        ("kv_cache_usage_perc", "", cache),
        ("request_success_total", "", done.into()),
        ("generation_tokens_total", "", f64::from(done) * 100.0),
        ("time_to_first_token_seconds_bucket", r#",le="0.1""#, 0.0),
        ("time_to_first_token_seconds_bucket", r#",le="0.5""#, f64::from(done) * 0.9),
        ("time_to_first_token_seconds_bucket", r#",le="+Inf""#, done.into()),
        ("time_to_first_token_seconds_sum", "", f64::from(done) * 0.4),
    ];
    series
        .map(|(name, labels, value)| format!("vllm:{name}{{model_name=\"m\"{labels}}} {value}\n"))
        .concat()
}

/// It gives each page the number of its scrape, and answers nothing else.
pub(crate) fn serving(page: impl Fn(u32) -> String + Send + Sync + 'static) -> Mock {
    let scrapes = AtomicU32::new(0);
    Mock::with_routes(move |seen| {
        assert!(seen.head.starts_with("GET /metrics "), "{}", seen.head);
        let text = page(scrapes.fetch_add(1, Ordering::SeqCst));
        Answer::Keep(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{text}", text.len()))
    })
}

pub(crate) fn out_of_slots(scrape: u32) -> String {
    page(32, 24, 0.3, 1000 + 10 * scrape)
}

fn watch(tool: &Tool, arguments: &str) -> Value {
    let ran = tool.call(&format!("watch {arguments} --duration 2s --out out --format json"));
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    ran.json()
}

#[test]
fn the_limit_is_named_and_percentiles_are_only_bounds() {
    let (tool, server) = (Tool::new(), serving(out_of_slots));
    let summary =
        watch(&tool, &format!("{}/v1 --slo ttft:p50=600ms,ttft:p50=200ms,ttft=400ms", server.url));
    assert_eq!(
        (&summary["limit"]["kind"], codes(&summary)),
        (&json!("slots"), vec!["server-queueing"])
    );
    assert!(
        summary["findings"][0]["message"]
            .as_str()
            .unwrap()
            .contains("32 requests at a time: let it run more at once (its --max-num-seqs)")
    );
    let ttft = &summary["histograms"]["ttft"];
    assert_eq!((&ttft["p50"], &ttft["p99"]), (&json!([100.0, 500.0]), &json!([500.0, null])));
    assert!(
        (ttft["mean"].as_f64().unwrap() - 400.0).abs() < 1e-6
            && summary["latency_ms"]["ttft"]["p50"].is_null()
    );
    let met = summary["slo"]["objectives"].as_array().unwrap().iter().map(|own| &own["met"]);
    assert_eq!(json!(Vec::from_iter(met)), json!([true, null, false]));
    assert!(summary["requests"]["failed"].is_null() && server.seen().is_empty());
    assert!(tool.call("report out").out.contains("100 to 500"));
}

#[test]
fn a_full_cache_an_idle_server_and_a_restart() {
    let full = serving(|scrape| page(9 + scrape % 3, 24, 0.97, 10 * scrape));
    assert_eq!(watch(&Tool::new(), &full.url)["limit"]["kind"], "kv-cache");
    let idle = watch(&Tool::new(), &serving(|_| page(0, 0, 0.0, 50)).url);
    assert!(
        idle["limit"].is_null() && codes(&idle).is_empty() && idle["latency_ms"]["ttft"].is_null()
    );
    let restarted = watch(
        &Tool::new(),
        &serving(|scrape| page(1, 0, 0.1, if scrape < 3 { 1000 + 10 * scrape } else { 20 })).url,
    );
    assert_eq!(
        (&restarted["server"]["caveat"], &restarted["requests"]["ok"]),
        (&json!("restarted"), &json!(30))
    );
}

#[test]
fn a_split_deployment_has_its_pool_named_and_no_ttft() {
    let (prefill, decode) = (
        serving(|scrape| page(2, 20, 0.1, 10 * scrape)),
        serving(|scrape| page(5, 0, 0.1, 10 * scrape)),
    );
    let summary = watch(&Tool::new(), &format!("prefill={} decode={}", prefill.url, decode.url));
    assert_eq!(
        [&summary["limit"]["kind"], &summary["limit"]["pool"], &summary["deployment"]["kind"]],
        ["prefill", "prefill", "split"]
    );
    assert!(summary["latency_ms"]["ttft"].is_null());
}

#[test]
fn saved_scrapes_give_no_rates_and_a_glance_names_only_a_round_limit() {
    let tool = Tool::new();
    for (name, text) in [
        ("a", out_of_slots(0)),
        ("b", out_of_slots(6).replace('\n', "\r\n")),
        ("odd", page(27, 24, 0.3, 9)),
    ] {
        tool.write(name, &text);
    }
    let report = |files: &str| tool.call(&format!("report {files} --format json")).json();
    let (one, two) = (report("a"), report("a b"));
    assert_eq!([&one["requests"]["ok"], &two["requests"]["ok"]], [1000, 60]);
    assert!(
        one["throughput"]["requests_per_s"].is_null()
            && two["throughput"]["requests_per_s"].is_null()
    );
    assert_eq!([&one["limit"]["kind"], &report("odd")["limit"]["kind"]], ["slots", "unknown"]);
    assert!(tool.call("report b a").err.contains("give the earlier page"));
}

#[test]
fn a_server_without_metrics_is_refused_before_anything_is_stored() {
    let (tool, server) = (Tool::new(), Mock::new(crate::mock::fine));
    let ran = tool.call(&format!("watch {} --out out", server.url));
    assert!(
        ran.code == Some(2) && ran.err.contains("gave no metrics") && !tool.path("out").exists(),
        "{}",
        ran.err
    );
}
