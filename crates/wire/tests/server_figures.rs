//! The figures that SGLang and TensorRT-LLM add to a reply when they are asked to.

use serde_json::{Value, json};
use tokentime_record::{Nanos, Request, RunTime, ServerFigures};
use tokentime_wire::{Reply, Stamp};

const TIMES: &str = "server_queue;dur=1.250000, server_ttft;dur=8.500000, server_e2e;dur=24.000000";

/// Each part comes 10 ms after the one before, in reads of `size` bytes.
fn record(headers: &str, parts: &[String], size: usize) -> Request {
    let mut reply = Reply::new(2, false);
    reply.feed(format!("HTTP/1.1 200 OK\r\n{headers}\r\n").as_bytes(), Stamp::default());
    for (part, number) in parts.iter().zip(1..) {
        for read in part.as_bytes().chunks(size) {
            let stamp = Stamp { at: RunTime::from_millis(10 * number), ..Stamp::default() };
            assert_eq!(reply.feed(read, stamp), None);
        }
    }
    assert_eq!(reply.close().result, Ok(()));
    let mut request = Request::default();
    reply.into_trace().write_to(&mut request, |_| None);
    request
}

/// Two tokens, one more event, and the end.
fn stream(last: Value) -> Vec<String> {
    let token = json!({"choices": [{"text": "a"}]}).to_string();
    [&token, &token, &last.to_string(), "[DONE]"].map(|data| format!("data: {data}\n\n")).into()
}

fn times(figures: ServerFigures) -> [Option<f64>; 3] {
    [figures.queue, figures.prefill, figures.decode].map(|time| time.map(Nanos::millis))
}

#[test]
fn an_event_after_the_end_gives_the_servers_times_and_changes_nothing_else() {
    let steps = "server-step-0-forward;dur=2.100000, ".repeat(2000);
    let metrics = json!({"X-TRTLLM-Step-Metrics": steps, "Server-Timing": TIMES});
    let late = json!({"choices": [{"text": "b"}], "usage": {"completion_tokens": 9}});
    let plain = stream(json!({"usage": {"completion_tokens": 2}}));
    for (data, want) in [
        (metrics.to_string(), [Some(1.25), Some(7.25), Some(15.5)]),
        (late.to_string(), [None; 3]),
        ("{not JSON".into(), [None; 3]),
    ] {
        for size in [1, 1 << 20] {
            let after = format!("event: trtllm.perf_metrics\ndata: {data}\n\n");
            let got = record("", &[&plain[..], &[after]].concat(), size);
            assert_eq!(times(got.server), want, "{data:.20}");
            let mut rest = Request { server: ServerFigures::default(), ..got };
            let without = record("", &plain, size);
            rest.reads.count = without.reads.count;
            assert_eq!(rest, without, "{data:.20}");
        }
    }
}

#[test]
fn a_whole_reply_has_the_servers_times_in_a_header() {
    let body = [json!({"choices": [{"text": "a"}]}).to_string()];
    for (list, want) in [
        (TIMES, [Some(1.25), Some(7.25), Some(15.5)]),
        ("cdn;dur=3\r\nserver-timing: server_queue; desc=q; dur=2", [Some(2.0), None, None]),
        ("server_ttft;dur=8", [None; 3]),
        ("server_queue;dur=9, server_ttft;dur=8, server_e2e;dur=NaN", [Some(9.0), None, None]),
        ("disagg_queue;dur=1, ctx_queue;dur=2, ctx_ttft;dur=5, gen_queue;dur=3", [None; 3]),
    ] {
        let got = record(&format!("Server-Timing: {list}\r\n"), &body, 999);
        assert_eq!(times(got.server), want, "{list}");
    }
}

#[test]
fn sglangs_details_give_drafts_and_cached_tokens_and_are_no_token() {
    // Three steps with four drafted tokens each, of which 0, 2 and 2 were accepted.
    let drafts = json!({"spec_num_proposed_drafts": 12, "spec_num_correct_drafts": 4, "spec_verify_ct": 3, "spec_correct_drafts_histogram": [1, 0, 2]});
    let cached = json!({"device": 30, "host": 8, "storage": 4, "storage_backend": "file"});
    let details = json!({"spec_tokens_details": drafts, "cached_tokens_details": cached});
    let got = record("", &stream(json!({"choices": [], "usage": null, "sglext": details})), 999);
    let ServerFigures { drafted_tokens, accepted_tokens, draft_steps, cached_tokens, .. } =
        got.server;
    assert_eq!(
        [drafted_tokens, accepted_tokens, draft_steps, cached_tokens],
        [12, 4, 3, 42].map(Some)
    );
    assert_eq!((got.event_count(), got.acceptance_histogram), (2, Some(vec![1, 0, 2])));
}
