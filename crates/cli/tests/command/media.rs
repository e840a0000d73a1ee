//! Datasets with images and sounds, and the APIs that rank and transcribe.

use std::fs;

use serde_json::{Value, json};

use crate::mock::{Answer, Mock, Seen, fine, status};
use crate::tool::{Tool, codes};

/// Only a file's signature is read.
pub(crate) const PNG: &[u8] = b"\x89PNG\r\n";
pub(crate) const PNG_URL: &str = "data:image/png;base64,iVBORw0K";

fn events(all: &[Value]) -> Answer {
    let body = String::from_iter(all.iter().map(|event| format!("data: {event}\n\n")));
    Answer::Keep(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()))
}

/// Answers each API as its documentation does.
pub(crate) fn any_api(seen: &Seen) -> Answer {
    match seen.head.split(' ').nth(1).unwrap().rsplit('/').next().unwrap() {
        "completions" => fine(seen),
        "responses" => events(&[
            json!({"type": "response.output_text.delta", "delta": "a"}),
            json!({"type": "response.completed", "response": {"status": "completed"}}),
        ]),
        "embeddings" => {
            status(200, json!({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 3}}))
        }
        "rerank" => status(
            200,
            json!({"results": [{"index": 0, "relevance_score": 0.5}], "usage": {"total_tokens": 11}}),
        ),
        "transcriptions" => events(&[
            json!({"type": "transcript.text.delta", "delta": "Good"}),
            json!({"type": "transcript.text.delta", "delta": " day"}),
            json!({"type": "transcript.text.done", "text": "Good day", "usage": {"type": "tokens", "input_tokens": 14, "output_tokens": 2, "total_tokens": 16}}),
        ]),
        "start_profile" | "stop_profile" => status(200, json!({})),
        _ => status(404, json!({})),
    }
}

/// 8,000 bytes are played in a second.
fn wav(bytes: u32) -> Vec<u8> {
    let format =
        b"RIFF\0\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x40\x1f\0\0\x01\0\x08\0data";
    [&format[..], &bytes.to_le_bytes(), &vec![0xee; bytes as usize]].concat()
}

/// Each part's name, and its content.
fn form(seen: &Seen) -> Vec<(String, Vec<u8>)> {
    let boundary = seen.head.split_once("boundary=").unwrap().1.lines().next().unwrap();
    let text = String::from_iter(seen.bytes.iter().map(|&byte| char::from(byte)));
    let parts = text.strip_suffix(&format!("--{boundary}--\r\n")).unwrap();
    let part = |part: &str| {
        let (head, content) = part.strip_suffix("\r\n").unwrap().split_once("\r\n\r\n").unwrap();
        (head.split('"').nth(1).unwrap().into(), content.chars().map(|own| own as u8).collect())
    };
    parts.split(&format!("--{boundary}\r\n")).skip(1).map(part).collect()
}

fn clips() -> Tool {
    let tool = Tool::new();
    fs::create_dir(tool.path("clips")).unwrap();
    fs::write(tool.path("clips/a.wav"), wav(16_000)).unwrap();
    fs::write(tool.path("clips/b.wav"), wav(4_000)).unwrap();
    tool.write("clips/LICENSE.txt", "Free");
    tool
}

#[test]
fn a_folder_of_sounds_is_transcribed() {
    let (tool, mock) = (clips(), Mock::with_routes(any_api));
    let flags = "--model m --dataset clips --no-shuffle --extra-body '{\"language\": \"de\"}'";
    let summary = tool.run(&format!("{}/v1/audio/transcriptions", mock.url), flags).json();
    let seen = mock.seen();
    let fields =
        [("model", "m"), ("stream", "true"), ("language", "de"), ("max_completion_tokens", "1024")];
    let fields = fields.map(|(name, value)| (name.to_owned(), Vec::from(value)));
    assert_eq!(form(&seen[1]), [&fields[..], &[("file".into(), wav(16_000))]].concat());
    // The warm-up uploads a second of silence.
    assert_eq!((seen.len(), form(&seen[0])[4].1.len()), (3, 44 + 32_000));
    assert_eq!([&summary["tokens"]["input"], &summary["tokens"]["output"]], [28, 4]);
    assert_eq!(summary["latency_ms"]["ttft"]["count"], 2);
    let rate = |name: &str| summary["throughput"][name].as_f64().unwrap();
    // The clips play for 2 s and 0.5 s.
    assert!((rate("audio_seconds_per_s") / rate("requests_per_s") - 1.25).abs() < 1e-9);
    assert!(!codes(&summary).contains(&"length-mismatch"));
}

#[test]
fn a_whole_transcript_may_be_empty_and_clips_are_chosen_by_length() {
    let (tool, mock) = (clips(), Mock::with_routes(|_| status(200, json!({"text": ""}))));
    tool.write("clips.csv", "audio,text\nclips/a.wav,Hello\nclips/b.wav,\n");
    let flags =
        "--api transcription --dataset clips.csv --audio-length 0s..1s --no-stream --warmup 0";
    let summary = tool.run(&mock.url, flags).json();
    assert_eq!(
        [&summary["requests"]["ok"], &summary["tokens"]["input"]],
        [&json!(1), &Value::Null]
    );
    assert_eq!(form(&mock.seen()[0]).pop().unwrap().1, wav(4_000));
}

#[test]
fn a_chat_gets_each_kind_of_media_as_its_own_part() {
    let (tool, mock) = (clips(), Mock::new(fine));
    fs::write(tool.path("clips/cat.png"), PNG).unwrap();
    let row = json!({"q": "Which?", "files": ["cat.png", "https://example.test/v.mp4", "b.wav"]});
    tool.write("clips/d.jsonl", &row.to_string());
    let ran = tool.run(
        &mock.url,
        "--dataset clips/d.jsonl --prompt-format 'Q: {q}' --media-column files --warmup 0",
    );
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    let parts = &mock.seen()[0].body["messages"][0]["content"];
    assert_eq!(
        [
            &parts[0]["image_url"]["url"],
            &parts[1]["video_url"]["url"],
            &parts[2]["input_audio"]["format"],
            &parts[3]["text"]
        ],
        [PNG_URL, "https://example.test/v.mp4", "wav", "Q: Which?"]
    );
}

#[test]
fn prompts_are_grouped_to_be_embedded_or_ranked() {
    let tool = Tool::new();
    tool.write("d.txt", "a\nb\nc\nd\n");
    for (flags, key) in [
        ("--api embeddings", "input"),
        ("--api rerank --extra-body '{\"query\": \"q\"}'", "documents"),
    ] {
        let mock = Mock::with_routes(any_api);
        let ran = tool.call(&format!(
            "run {} {flags} --dataset d.txt --no-shuffle --inputs-per-request 2 --warmup 0",
            mock.url
        ));
        assert_eq!(ran.code, Some(0), "{}", ran.err);
        let lists = Value::from_iter(mock.seen().iter().map(|seen| seen.body[key].clone()));
        assert_eq!(lists, json!([["a", "b"], ["c", "d"]]), "{flags}");
    }
}

#[test]
fn media_that_cannot_be_sent_is_refused_before_any_request() {
    let (tool, mock) = (clips(), Mock::with_routes(any_api));
    tool.write("gone.jsonl", r#"{"prompt": "a", "image": "gone.png"}"#);
    for (flags, want) in [
        ("--dataset gone.jsonl --media-column image", "names gone.png"),
        ("--dataset clips --api completions", "takes no images, audio or video"),
        ("--api transcription", "give --dataset a sound file"),
        ("--api transcription --dataset gone.jsonl", "no sound file to upload"),
        ("--dataset clips --api transcription --audio-length 1m..", "none of the 2 entries"),
        ("--dataset gone.jsonl --filter prompt=b", "passes --filter"),
        ("--inputs-per-request 2", "use --batch"),
        ("--chat-template auto", "leave out --chat-template"),
    ] {
        let ran = tool.call(&format!("run {} {flags}", mock.url));
        assert!(ran.code == Some(2) && ran.err.contains(want), "{flags}: {}", ran.err);
    }
    assert!(mock.seen().is_empty());
}
