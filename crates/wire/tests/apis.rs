//! Each API's request and reply, in the shapes that its specification or its source gives.

use serde_json::{Value, json};
use tokentime_record::{Api, ErrorKind, Request, RunTime};
use tokentime_wire::{BodyTemplate, Fields, Input, Reply, Stamp};

fn body(api: Api, input: Input) -> Value {
    let template = BodyTemplate::new(
        api,
        Some("m"),
        true,
        json!({"temperature": 0}).as_object().unwrap(),
        Fields::all(),
    );
    serde_json::from_slice(
        &[
            template.opening(template.fields.within(template.fields_for(input)), 9).into_bytes(),
            template.closing(input),
        ]
        .concat(),
    )
    .unwrap()
}

#[test]
fn requests_have_each_apis_own_names() {
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,QQ=="}});
    let system = json!({"role": "system", "content": "S"});
    let user = |content: Value| json!({"role": "user", "content": content});
    let messages = json!([system, user(json!([image, {"type": "text", "text": "Hi"}]))]);
    let cases = [
        (
            Api::Responses,
            json!({"model": "m", "stream": true, "temperature": 0, "ignore_eos": true, "max_output_tokens": 9,
            "input": [system, user(json!([{"type": "input_image", "image_url": "data:image/png;base64,QQ==", "detail": "auto"}, {"type": "input_text", "text": "Hi"}]))]}),
        ),
        (
            Api::Anthropic,
            json!({"model": "m", "stream": true, "temperature": 0, "ignore_eos": true, "max_tokens": 9,
            "cache_control": {"type": "ephemeral"}, "system": [{"type": "text", "text": "S", "cache_control": {"type": "ephemeral"}}],
            "messages": [user(json!([{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QQ=="}}, {"type": "text", "text": "Hi"}]))]}),
        ),
        (
            Api::Ollama,
            json!({"model": "m", "stream": true, "options": {"temperature": 0, "num_predict": 9},
            "messages": [system, {"role": "user", "content": "Hi", "images": ["QQ=="]}]}),
        ),
        (
            Api::Sglang,
            json!({"stream": true, "sampling_params": {"temperature": 0, "ignore_eos": true, "max_new_tokens": 9}, "text": "Hi"}),
        ),
        (Api::Embeddings, json!({"model": "m", "temperature": 0, "input": "Hi"})),
        (Api::Flexflow, json!({"temperature": 0, "prompt": "\nHi"})),
    ];
    for (api, want) in cases {
        assert_eq!(
            body(api, Input { text: "Hi", messages: Some(&messages), ..Input::default() }),
            want,
            "{api}"
        );
    }
    assert_eq!(
        body(Api::Sglang, Input { ids: Some(&[5, 6]), ..Input::default() })["input_ids"],
        json!([5, 6])
    );
}

/// The events come 10 ms apart, from 10, and then the connection closes.
fn decode(
    api: Api,
    stream: bool,
    events: &[Value],
    size: usize,
) -> (Option<ErrorKind>, Request, String) {
    let mut reply = Reply::new(9, true).for_api(api, stream);
    reply.keep_answer();
    reply.feed(b"HTTP/1.1 200 OK\r\n\r\n", Stamp::default());
    let outcome = events.iter().zip(1..).find_map(|(event, number)| {
        let text = if stream && api != Api::Ollama {
            format!("data: {event}\n\n")
        } else {
            format!("{event}\n")
        };
        text.as_bytes().chunks(size).find_map(|read| {
            reply.feed(read, Stamp { at: RunTime::from_millis(10 * number), ..Stamp::default() })
        })
    });
    let failure = outcome.unwrap_or_else(|| reply.close()).result.err();
    let mut request = Request::default();
    let answer = reply.trace().answer().to_owned();
    reply.into_trace().write_to(&mut request, |_| None);
    (failure.map(|failure| failure.kind), request, answer)
}

/// An opening event, three tokens of which the first may be reasoning, and an end.
fn streams() -> [(Api, Vec<Value>); 4] {
    let response =
        |kind: &str, delta: &str| json!({"type": format!("response.{kind}.delta"), "delta": delta});
    let block = |delta: Value| json!({"type": "content_block_delta", "index": 0, "delta": delta});
    let line = |field: &str, text: &str| json!({"message": {"role": "assistant", field: text}, "done": false});
    let so_far = |text: &str, count: u32, finish: Value| json!({"text": text, "meta_info": {"prompt_tokens": 7, "completion_tokens": count, "finish_reason": finish}});
    [
        (
            Api::Responses,
            vec![
                json!({"type": "response.created", "response": {"status": "in_progress", "error": null}}),
                response("reasoning_text", "R"),
                response("output_text", "a"),
                response("output_text", "a"),
                json!({"type": "response.output_text.done", "text": "aa"}),
                json!({"type": "response.incomplete", "response": {"status": "incomplete", "output": [{"content": [{"text": "aa"}]}], "usage": {"input_tokens": 7, "output_tokens": 3}}}),
            ],
        ),
        (
            Api::Anthropic,
            vec![
                json!({"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 3, "cache_read_input_tokens": 4, "output_tokens": 1}}}),
                block(json!({"type": "thinking_delta", "thinking": "R"})),
                block(json!({"text": "a"})),
                block(json!({"text": "a"})),
                json!({"type": "content_block_stop"}),
                json!({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 3}}),
            ],
        ),
        (
            Api::Ollama,
            vec![
                line("content", ""),
                line("thinking", "R"),
                line("content", "a"),
                line("content", "a"),
                json!({"message": {"role": "assistant", "content": ""}, "done": true, "done_reason": "length", "prompt_eval_count": 7, "eval_count": 3}),
            ],
        ),
        (
            Api::Sglang,
            vec![
                so_far("", 0, Value::Null),
                so_far("<think>R</think>", 1, Value::Null),
                so_far("<think>R</think>a", 2, Value::Null),
                so_far("<think>R</think>aa", 3, json!({"type": "length", "length": 3})),
            ],
        ),
    ]
}

#[test]
fn each_stream_gives_the_same_record_however_it_is_cut() {
    for ((api, events), size) in streams().iter().flat_map(|stream| [(stream, 1), (stream, 999)]) {
        let (failure, got, answer) = decode(*api, true, events, size);
        assert_eq!(
            (failure, got.input_tokens, got.output_tokens, answer.as_str()),
            (None, Some(7), Some(3), "aa"),
            "{api}"
        );
        let times = [got.first_token, got.first_answer, got.last_token()];
        assert_eq!(
            (times, got.gaps.len()),
            ([20, 30, 40].map(|ms| Some(RunTime::from_millis(ms))), 2),
            "{api}"
        );
        assert_eq!(got.finish_reason.as_deref(), Some("length"), "{api}");
    }
}

#[test]
fn a_stream_that_stops_or_reports_an_error_fails() {
    for (api, events) in streams() {
        assert_eq!(decode(api, true, &events[..3], 999).0, Some(ErrorKind::Truncated), "{api}");
        let failing =
            [&events[..3], &[json!({"type": "error", "error": {"message": "no"}})]].concat();
        assert_eq!(decode(api, true, &failing, 999).0, Some(ErrorKind::StreamError), "{api}");
    }
}

#[test]
fn whole_replies_have_counts_and_no_token_times() {
    let usage = json!({"input_tokens": 7, "output_tokens": 3});
    let cases = [
        (
            Api::Responses,
            json!({"status": "completed", "usage": usage, "output": [{"type": "reasoning", "content": [{"text": "R"}]}, {"type": "message", "content": [{"text": "aa"}]}]}),
            Some(7),
            3,
            "aa",
        ),
        (
            Api::Anthropic,
            json!({"type": "message", "usage": usage, "stop_reason": "end_turn", "content": [{"thinking": "R"}, {"text": "aa"}]}),
            Some(7),
            3,
            "aa",
        ),
        (
            Api::Embeddings,
            json!({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 7}}),
            Some(7),
            0,
            "",
        ),
        (Api::Flexflow, json!({"prompt": "\nHi", "response": "Hi12345678"}), None, 2, "12345678"),
    ];
    for (api, document, input, output, want) in cases {
        let (failure, got, answer) = decode(api, false, &[document], 999);
        assert_eq!(
            (failure, got.input_tokens, got.output_tokens, got.first_token, answer.as_str()),
            (None, input, Some(output), None, want),
            "{api}"
        );
    }
    assert_eq!(
        decode(Api::Embeddings, false, &[json!({"data": []})], 999).0,
        Some(ErrorKind::Empty)
    );
}

/// FlexFlow's example server: its tokenizer gives the prompt back as `decoded` says, and the model adds `output`.
fn flexflow(
    prompt: &str,
    decoded: fn(&str) -> String,
    output: &str,
) -> (Option<ErrorKind>, Option<u32>, String) {
    let sent = body(Api::Flexflow, Input { text: prompt, ..Input::default() })["prompt"].take();
    let whole = decoded(sent.as_str().unwrap()) + output;
    let response = whole.split_once('\n').map_or("", |(_, rest)| rest);
    let (failure, got, answer) =
        decode(Api::Flexflow, false, &[json!({"prompt": sent, "response": response})], 7);
    (failure, got.output_tokens, answer)
}

#[test]
fn flexflows_output_is_told_from_its_prompt() {
    let decoders: [fn(&str) -> String; 3] =
        [str::to_owned, |prompt| format!("<s> {prompt}"), |prompt| prompt.replace("  ", " ")];
    for prompt in ["one line", "two\nlines  \"é\"", "a\n\nb\nc", "ends\n", "\nstarts"] {
        // Each has 8 bytes, which are taken for 2 tokens.
        for output in [" one two", "one\ntwo\n", "one line"] {
            for decoded in decoders {
                assert_eq!(
                    flexflow(prompt, decoded, output),
                    (None, Some(2), output.into()),
                    "{prompt:?}"
                );
            }
        }
    }
}

#[test]
fn flexflows_count_is_absent_where_its_output_cannot_be_told() {
    let unknown = (None, None, String::new());
    assert_eq!(flexflow("café", |prompt| prompt.replace('é', "<unk>"), " one two"), unknown);
    assert_eq!(flexflow("not repeated", |_| String::new(), "one\ntwo"), unknown);
    let empty = (Some(ErrorKind::Empty), None, String::new());
    assert_eq!(flexflow("no room left", str::to_owned, ""), empty);
    assert_eq!(flexflow("cut to the limit", |prompt| prompt[..7].into(), ""), empty);
}

#[test]
#[ignore = "needs TOKENTIME_SHARED"]
fn ollamas_own_stream_has_as_many_events_as_it_counts() {
    let folder = std::env::var("TOKENTIME_SHARED").unwrap();
    let text =
        std::fs::read_to_string(format!("{folder}/captures/ollama/native-generate-stream.ndjson"))
            .unwrap();
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let (failure, got, _) = decode(Api::Ollama, true, &lines, 7);
    assert_eq!(
        (failure, json!(got.event_count())),
        (None, lines.last().unwrap()["eval_count"].clone())
    );
}

#[test]
fn sglangs_rerank_reply_is_a_list() {
    let result =
        |tokens: Value| json!({"score": 0.5, "document": "d", "index": 0, "meta_info": tokens});
    let counted = [21, 9].map(|count| result(json!({"id": "x", "prompt_tokens": count})));
    for (reply, want) in [
        (json!(counted), (None, Some(30))),
        (json!([result(Value::Null)]), (None, None)),
        (json!([]), (Some(ErrorKind::Empty), None)),
    ] {
        let (failure, request, _) = decode(Api::Rerank, false, &[reply], 7);
        assert_eq!((failure, request.input_tokens), want);
    }
}

#[test]
fn ollamas_cached_tokens_are_a_part_of_its_prompt_and_may_be_zero() {
    for cached in [Some(8), Some(0), None] {
        let end = json!({"message": {"content": "a"}, "done": true, "prompt_eval_count": 11, "prompt_eval_cached_count": cached});
        let (_, request, _) = decode(Api::Ollama, true, &[end], 1000);
        assert_eq!((request.input_tokens, request.server.cached_tokens), (Some(11), cached));
    }
}
