//! Tools, calls and results in each API, in the shapes that its specification gives.

use serde_json::{Value, json};
use tokentime_record::{Api, Request, RunTime, ToolCalls};
use tokentime_wire::{BodyTemplate, Field, Fields, Input, Reply, Stamp};

fn call(id: impl Into<Value>, name: &str, arguments: &str) -> Value {
    json!({"id": id.into(), "type": "function", "function": {"name": name, "arguments": arguments}})
}

fn body(api: Api, extra: Value, input: Input) -> Value {
    let mut fields = Fields::default();
    for field in [Field::MaxTokens, Field::IgnoreEos] {
        fields.set(field, true);
    }
    let template = BodyTemplate::new(api, None, false, extra.as_object().unwrap(), fields);
    let opening = template.opening(template.fields.within(template.fields_for(input)), 9);
    serde_json::from_slice(&[opening.into_bytes(), template.closing(input)].concat()).unwrap()
}

#[test]
fn a_history_and_its_tools_take_each_apis_form() {
    let user = json!({"role": "user", "content": "Hi"});
    let result = |id: &str| json!({"role": "tool", "tool_call_id": id, "content": "R"});
    let calls = [call("a", "f", r#"{"x":1}"#), call("b", "f", "{}")];
    let messages = json!([user, {"role": "assistant", "content": "So", "tool_calls": calls}, result("a"), result("b")]);
    let schema = json!({"type": "object"});
    let tools = json!([{"type": "function", "function": {"name": "f", "parameters": schema}}]);
    let choice = json!({"type": "function", "function": {"name": "f"}});
    let format = json!({"type": "json_schema", "json_schema": {"name": "n", "schema": schema}});
    let fields =
        json!({"tools": tools, "tool_choice": choice, "response_format": format, "temperature": 1});
    let block = |id: &str| json!({"type": "tool_result", "tool_use_id": id, "content": "R"});
    let output = |id: &str| json!({"type": "function_call_output", "call_id": id, "output": "R"});
    let cases = [
        (
            Api::Chat,
            json!({"max_tokens": 9, "messages": messages, "tools": tools, "tool_choice": choice, "response_format": format, "temperature": 1}),
        ),
        (
            Api::Anthropic,
            json!({
                "max_tokens": 9, "temperature": 1,
                "tools": [{"name": "f", "input_schema": schema}],
                "tool_choice": {"type": "tool", "name": "f"},
                "output_config": {"format": {"type": "json_schema", "schema": schema}},
                "messages": [user, {"role": "assistant", "content": [
                    {"type": "text", "text": "So"},
                    {"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}},
                    {"type": "tool_use", "id": "b", "name": "f", "input": {}},
                ]}, {"role": "user", "content": [block("a"), block("b")]}],
            }),
        ),
        (
            Api::Responses,
            json!({
                "max_output_tokens": 9, "temperature": 1,
                "tools": [{"type": "function", "name": "f", "parameters": schema}],
                "tool_choice": {"type": "function", "name": "f"},
                "text": {"format": {"type": "json_schema", "name": "n", "schema": schema}},
                "input": [user, {"type": "message", "role": "assistant", "content": "So"},
                    {"type": "function_call", "call_id": "a", "name": "f", "arguments": r#"{"x":1}"#},
                    {"type": "function_call", "call_id": "b", "name": "f", "arguments": "{}"},
                    output("a"), output("b")],
            }),
        ),
        (
            Api::Completions,
            json!({"max_tokens": 9, "prompt": "Hi", "response_format": format, "temperature": 1}),
        ),
    ];
    let input = Input {
        text: "Hi",
        messages: Some(&messages),
        fields: fields.as_object(),
        ..Input::default()
    };
    for (api, mut want) in cases {
        want["stream"] = false.into();
        assert_eq!(body(api, json!({}), input), want, "{api}");
    }
    let ollama = body(Api::Ollama, json!({"top_k": 3}), input);
    assert_eq!([&ollama["tools"], &ollama["format"]], [&tools, &schema]);
    assert_eq!(ollama["messages"][1]["tool_calls"][0]["function"]["arguments"], json!({"x": 1}));
    assert_eq!(
        [&ollama["messages"][2]["tool_name"], &ollama["messages"][3]["tool_name"]],
        ["f", "f"]
    );
    assert_eq!(ollama["options"], json!({"top_k": 3, "num_predict": 9, "temperature": 1}));
}

#[test]
fn the_users_fields_replace_a_prompts_own_and_only_a_free_reply_is_padded() {
    let sent = |extra: Value, own: Value| {
        let body = body(Api::Chat, extra, Input { fields: own.as_object(), ..Input::default() });
        json!([body["temperature"], body["ignore_eos"]])
    };
    assert_eq!(sent(json!({"temperature": 0}), json!({"temperature": 1})), json!([0, true]));
    assert_eq!(
        sent(json!({}), json!({"tools": [{}], "tool_choice": "required"})),
        json!([null, null])
    );
    assert_eq!(
        sent(json!({"ignore_eos": true}), json!({"tools": [{}], "tool_choice": "required"})),
        json!([null, true])
    );
    assert_eq!(sent(json!({}), json!({"ignore_eos": false})), json!([null, false]));
}

/// The events come 10 ms apart, from 10.
fn decode(api: Api, stream: bool, events: &[Value]) -> (Vec<Value>, Request) {
    let mut reply = Reply::new(9, false).for_api(api, stream);
    reply.expect_json();
    reply.feed(b"HTTP/1.1 200 OK\r\n\r\n", Stamp::default());
    for (event, number) in events.iter().zip(1..) {
        let text = if stream && api != Api::Ollama {
            format!("data: {event}\n\n")
        } else {
            format!("{event}\n")
        };
        reply.feed(
            text.as_bytes(),
            Stamp { at: RunTime::from_millis(10 * number), ..Stamp::default() },
        );
    }
    assert_eq!(reply.close().result, Ok(()), "{api}");
    let (calls, mut request) = (reply.trace().calls().to_calls(), Request::default());
    reply.into_trace().write_to(&mut request, |_| None);
    (calls, request)
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn finish() -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": "stop"}]})
}

#[test]
fn the_pieces_of_calls_are_joined_in_each_api() {
    let piece = |piece: Value| delta(json!({"tool_calls": [piece]}));
    let start = |index: u32, id: &str| json!({"type": "content_block_start", "index": index, "content_block": {"type": "tool_use", "id": id, "name": "f", "input": {}}});
    let part = |text: &str| json!({"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": text}});
    let item = |id: &str, arguments: &str| json!({"type": "function_call", "id": "item", "call_id": id, "name": "f", "arguments": arguments});
    let done = |item: Value| json!({"type": "response.output_item.done", "item": item});
    let used =
        |id: &str, input: Value| json!({"type": "tool_use", "id": id, "name": "f", "input": input});
    let want = [call("a", "f", r#"{"x":1}"#), call("b", "f", "{}")];
    let cases = [
        (
            Api::Chat,
            true,
            vec![
                delta(json!({"content": "So"})),
                piece(
                    json!({"index": 0, "id": "a", "type": "function", "function": {"name": "f", "arguments": ""}}),
                ),
                piece(json!({"index": 0, "function": {"arguments": "{\"x\""}})),
                piece(
                    json!({"index": 1, "id": "b", "type": "function", "function": {"name": "f"}}),
                ),
                piece(
                    json!({"index": 0, "id": null, "type": null, "function": {"name": null, "arguments": ":1}"}}),
                ),
                finish(),
            ],
        ),
        (
            Api::Chat,
            false,
            vec![json!({"choices": [{"message": {"content": null, "tool_calls": want}}]})],
        ),
        (
            Api::Anthropic,
            true,
            vec![
                json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "So"}}),
                start(1, "a"),
                part("{\"x\""),
                part(":1}"),
                start(2, "b"),
                json!({"type": "message_stop"}),
            ],
        ),
        (
            Api::Anthropic,
            false,
            vec![
                json!({"type": "message", "content": [{"type": "text", "text": "So"}, used("a", json!({"x": 1})), used("b", json!({}))]}),
            ],
        ),
        (
            Api::Responses,
            true,
            vec![
                json!({"type": "response.output_text.delta", "delta": "So"}),
                json!({"type": "response.function_call_arguments.delta", "delta": "{\"x\":1}"}),
                done(json!({"type": "message", "content": []})),
                done(item("a", "{\"x\":1}")),
                done(item("b", "{}")),
                json!({"type": "response.completed", "response": {"output": [item("a", "{\"x\":1}")]}}),
            ],
        ),
        (Api::Responses, false, vec![json!({"output": [item("a", "{\"x\":1}"), item("b", "{}")]})]),
    ];
    for (api, stream, events) in cases {
        let (calls, request) = decode(api, stream, &events);
        assert_eq!(calls, want, "{api}, {stream}");
        let first = stream.then_some(RunTime::from_millis(20));
        assert_eq!(
            (request.tool_calls, request.is_valid_json),
            (Some(ToolCalls { count: 2, valid: 2, first }), None),
            "{api}"
        );
    }
    let whole = json!({"function": {"name": "f", "arguments": {"x": 1}}});
    let (calls, _) = decode(
        Api::Ollama,
        true,
        &[json!({"message": {"tool_calls": [whole, whole]}, "done": true})],
    );
    assert_eq!(calls, [(); 2].map(|()| call(Value::Null, "f", r#"{"x":1}"#)));
}

#[test]
fn a_cut_call_is_counted_as_invalid_and_goes_back_as_json_with_its_signature() {
    let mut cut = call("a", "f", "{\"x");
    cut["extra_content"] = json!({"signature": "s"});
    let (calls, request) =
        decode(Api::Chat, true, &[delta(json!({"tool_calls": [cut]})), finish()]);
    cut["function"]["arguments"] = r#"{"text":"{\"x"}"#.into();
    assert_eq!(
        (calls, request.tool_calls.map(|all| [all.count, all.valid])),
        (vec![cut], Some([1, 0]))
    );
}

#[test]
fn a_reply_is_judged_as_json_without_its_reasoning() {
    for (pieces, want) in [
        (["{\"a\"", ": 1} "], true),
        (["<think>hm</think>", "[]"], true),
        (["{\"a\"", ": 1"], false),
        (["Here: ", "{}"], false),
    ] {
        let events = pieces.map(|text| delta(json!({"content": text})));
        let (_, request) = decode(Api::Chat, true, &[&events[..], &[finish()]].concat());
        assert_eq!(request.is_valid_json, Some(want), "{pieces:?}");
    }
}
