//! Responses captured from real servers, under `$TOKENTIME_SHARED/captures`.
//! These tests are ignored by default, because the captures are not part of the project.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use tokentime_record::{CountSource, ErrorKind, Request};

use crate::script::*;

fn folder() -> PathBuf {
    PathBuf::from(std::env::var_os("TOKENTIME_SHARED").expect("TOKENTIME_SHARED is set"))
        .join("captures")
}

/// Plays a captured body with an event each 10 ms, the first at 10.
fn paced(name: &str) -> Request {
    let body = fs::read_to_string(folder().join(format!("{name}.sse"))).unwrap();
    streamed(
        body.split_inclusive("\n\n").zip(1..).map(|(event, n)| (n * 10, event.into())).collect(),
    )
}

/// The text and the final counts, by a plain reading of the de-chunked body.
fn plain_reading(documents: &[Value]) -> (String, Option<u64>, Option<u64>) {
    let pointers = ["/choices/0/text", "/choices/0/delta/content", "/choices/0/message/content"];
    let text = documents
        .iter()
        .flat_map(|d| pointers.iter().filter_map(|pointer| d.pointer(pointer)?.as_str()))
        .collect();
    let last = |pointers: &[&str]| {
        documents
            .iter()
            .rev()
            .find_map(|d| pointers.iter().find_map(|p| d.pointer(p)?.as_u64().filter(|&n| n > 0)))
    };
    (
        text,
        last(&["/usage/prompt_tokens"]),
        last(&["/usage/completion_tokens", "/timings/predicted_n"]),
    )
}

fn check(server: &str, name: &str) {
    let base = folder().join(server).join(name);
    let wire = fs::read(base.with_extension("http")).unwrap();
    let documents: Vec<Value> = match fs::read_to_string(base.with_extension("sse")) {
        Ok(body) => body
            .lines()
            .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
            .collect(),
        Err(_) => Vec::from_iter(serde_json::from_str(
            String::from_utf8_lossy(&wire).split_once("\r\n\r\n").unwrap().1,
        )),
    };
    let (text, input, output) = plain_reading(&documents);
    for size in [1, 7, wire.len()] {
        let got = play(wire.chunks(size).map(|read| (1, read.into())).collect(), |_| None);
        let label = format!("{server}/{name}, {size} bytes a read");
        if &wire[9..12] != b"200" {
            let message = documents[0]
                .pointer("/error/message")
                .or(documents[0].get("detail"))
                .unwrap()
                .as_str()
                .unwrap();
            let failure = got.error.unwrap();
            assert!(
                failure.kind == ErrorKind::Status
                    && failure.message.contains(message.lines().next().unwrap()),
                "{label}: {failure}"
            );
            continue;
        }
        assert_eq!((got.error, got.reply.unwrap()), (None, text.clone()), "{label}");
        assert!(input.is_none() || got.input_tokens.map(u64::from) == input, "{label}");
        let reported = got.output_tokens.filter(|_| got.output_source == Some(CountSource::Server));
        assert_eq!(reported.map(u64::from), output, "{label}");
    }
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn every_captured_generation_gives_its_text_counts_or_error() {
    let mut checked = 0;
    for server in ["llama.cpp", "vllm", "ollama", "transformers"] {
        let requests: Value =
            serde_json::from_slice(&fs::read(folder().join(server).join("requests.json")).unwrap())
                .unwrap();
        for (name, request) in requests.as_object().unwrap() {
            if request["path"]
                .as_str()
                .is_some_and(|path| path.starts_with("/v1/") && path.ends_with("completions"))
            {
                check(server, name);
                checked += 1;
            }
        }
    }
    assert!(checked > 80, "only {checked} captures");
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn tokens_without_text_are_timed() {
    // When the first token's event comes in each file, and how many tokens follow from it.
    for (name, ttft, tokens) in [
        ("vllm/chat-natural-stop", 20.0, 8),
        ("vllm/completions-multibyte", 10.0, 20),
        ("vllm/chat-ignore-eos", 20.0, 32),
        ("llama.cpp/chat-natural-stop", 20.0, 8),
        ("llama.cpp/chat-stream-usage", 20.0, 16),
        ("llama.cpp/chat-return-progress", 40.0, 2),
        ("ollama/chat-natural-stop", 10.0, 18),
        ("ollama/completions-stream-usage", 10.0, 2),
        ("transformers/chat-stream-usage", 20.0, 8),
    ] {
        let (request, e2e) = (paced(name), ttft + 10.0 * f64::from(tokens - 1));
        assert_eq!(
            (figures(&request), request.output_tokens),
            ([Some(ttft), Some(10.0), Some(e2e)], Some(tokens)),
            "{name}"
        );
    }
    for name in ["vllm/completions-multibyte-cut", "llama.cpp/completions-multibyte-cut"] {
        assert_eq!(figures(&paced(name)), [Some(10.0), None, Some(10.0)], "{name}");
    }
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn speculation_keeps_its_steps_and_counts() {
    let vllm = paced("vllm/spec-ngram-stream");
    assert_eq!((vllm.gaps.len(), vllm.event_tokens.unwrap().iter().sum::<u32>()), (25, 48));
    assert_eq!((vllm.server.drafted_tokens, vllm.server.accepted_tokens), (Some(32), Some(22)));
    // vLLM's own acceptance length leaves out the 17 steps that had no draft.
    let figures =
        analysed(vec![paced("vllm/spec-ngram-stream")]).summary.deployment.speculation.unwrap();
    assert_eq!((figures.tokens_per_step, figures.acceptance_length), (47.0 / 25.0, Some(3.75)));
    assert_eq!(
        figures.acceptance_by_position.unwrap(),
        [7.0, 6.0, 5.0, 4.0].map(|count| count / 8.0)
    );
    let llama = paced("llama.cpp/spec-draft-stream");
    assert_eq!(
        (llama.gaps.len(), llama.server.drafted_tokens, llama.server.accepted_tokens),
        (47, Some(37), Some(35))
    );
}
