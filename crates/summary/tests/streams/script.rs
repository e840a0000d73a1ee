//! Plays scripted reads through the decoder, as a worker would.

use serde_json::{Value, json};
use tokentime_record::*;
use tokentime_summary::{Analysis, analyse};
use tokentime_wire::{Reply, Stamp};

pub(crate) const HEAD: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n";

/// Reads, each with its time in ms since the request was sent.
pub(crate) type Reads = Vec<(u64, Vec<u8>)>;

pub(crate) fn event(at: u64, data: impl ToString) -> (u64, Vec<u8>) {
    (at, format!("data: {}\n\n", data.to_string()).into())
}

pub(crate) fn delta(at: u64, delta: Value) -> (u64, Vec<u8>) {
    event(at, json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]}))
}

pub(crate) fn ending(at: u64, reason: &str, tokens: Option<u32>) -> Reads {
    let usage = tokens.map(|n| {
        event(at, json!({"choices": [], "usage": {"prompt_tokens": 32, "completion_tokens": n}}))
    });
    let finish = event(at, json!({"choices": [{"delta": {}, "finish_reason": reason}]}));
    [Some(finish), usage, Some(event(at, "[DONE]"))].into_iter().flatten().collect()
}

/// Eleven tokens, at 100 ms and then 10 ms apart; `token` gives the delta of each, from 1.
pub(crate) fn tokens(token: impl Fn(u64) -> Value) -> Reads {
    (1..=11).map(|number| delta(90 + number * 10, token(number))).collect()
}

pub(crate) fn word(_: u64) -> Value {
    json!({"content": " a"})
}

/// The reference stream, with TTFT 100, TPOT 10 and E2E 200.
pub(crate) fn b() -> Reads {
    [tokens(word), ending(200, "length", Some(11))].concat()
}

pub(crate) fn streamed(reads: Reads) -> Request {
    play([vec![(1, HEAD.into())], reads].concat(), |_| None)
}

pub(crate) fn streamed_in(api: Api, reads: Reads) -> Request {
    play_in(api, [vec![(1, HEAD.into())], reads].concat(), |_| None)
}

/// The connection closes after the last read.
pub(crate) fn play(reads: Reads, tokenize: impl FnOnce(&str) -> Option<u32>) -> Request {
    play_in(Api::Chat, reads, tokenize)
}

fn play_in(api: Api, reads: Reads, tokenize: impl FnOnce(&str) -> Option<u32>) -> Request {
    let mut reply = Reply::new(16, true).for_api(api, true);
    let mut end = RunTime::START;
    let outcome = reads.iter().find_map(|(at, bytes)| {
        end = RunTime::from_millis(*at);
        reply.feed(bytes, Stamp { at: end, lag: Some(Nanos::ZERO), ..Stamp::default() })
    });
    let error = outcome.unwrap_or_else(|| reply.close()).result.err();
    let status = if error.is_some() { Status::Failed } else { Status::Ok };
    let mut request =
        Request { sent: Some(RunTime::START), end, status, error, ..Request::default() };
    reply.into_trace().write_to(&mut request, tokenize);
    request
}

pub(crate) fn analysed(requests: Vec<Request>) -> Analysis {
    analysed_as(Manifest::default(), requests)
}

pub(crate) fn analysed_as(manifest: Manifest, requests: Vec<Request>) -> Analysis {
    let end = Entry::End { at: RunTime::START, ending: Ending::Done, error: None };
    let numbered =
        requests.into_iter().zip(0..).map(|(request, index)| Request { index, ..request });
    analyse(&Run::new(manifest, vec![end], numbered.collect())).unwrap()
}

/// TTFT, TPOT and E2E of one request, in ms.
pub(crate) fn figures(request: &Request) -> [Option<f64>; 3] {
    let all = analysed(vec![request.clone()]).summary.figures.latency_ms;
    [all.ttft.map(|d| d.mean), all.tpot.map(|d| d.mean), all.e2e.map(|d| d.mean)]
}
