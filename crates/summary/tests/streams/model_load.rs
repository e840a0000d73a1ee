//! Ollama says how long each request waited for its model.

use serde_json::json;
use tokentime_findings::Code;
use tokentime_record::{Api, Request};

use crate::script::*;

/// Two tokens, the first 16 ms after the model is in memory.
fn reply(load_ms: u64) -> Request {
    let line = |at: u64, body: serde_json::Value| (load_ms + at, format!("{body}\n").into_bytes());
    let token = json!({"message": {"content": " a"}, "done": false});
    let last = json!({"done": true, "eval_count": 2, "load_duration": load_ms * 1_000_000});
    streamed_in(Api::Ollama, vec![line(16, token.clone()), line(26, token), line(26, last)])
}

#[test]
fn a_reported_model_load_is_a_cold_start_and_the_usual_overhead_is_not() {
    let cold_start = |loads: [u64; 2]| {
        let findings = analysed(loads.map(reply).into()).summary.findings;
        findings
            .into_iter()
            .find(|found| found.code == Code::ColdStart)
            .map(|found| json!(found.evidence))
    };
    let want = json!({"source": "server", "cost_ms": 800.0, "affected_requests": 1, "ttft_ms_without": 16.0, "e2e_ms_without": 26.0});
    assert_eq!(cold_start([800, 0]), Some(want));
    assert_eq!(cold_start([108, 100]), None);
}
