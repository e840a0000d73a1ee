//! Inputs that have fooled benchmark tools, with their right answers.

use serde_json::{Value, json};
use tokentime_record::*;

use crate::script::*;

const AS_B: [Option<f64>; 3] = [Some(100.0), Some(10.0), Some(200.0)];

fn kind(request: &Request) -> Option<ErrorKind> {
    request.error.as_ref().map(|failure| failure.kind)
}

fn whole(status: u16, body: Value) -> Request {
    let body = body.to_string();
    play(
        vec![(
            300,
            format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len()).into(),
        )],
        |_| None,
    )
}

#[test]
fn events_before_the_first_token_are_not_tokens() {
    let counted_role =
        json!({"choices": [{"delta": {"role": "assistant"}}], "usage": {"completion_tokens": 1}});
    for opener in [
        delta(5, json!({"role": "assistant", "content": null})),
        delta(5, json!({"role": "assistant", "content": "", "tool_calls": []})),
        delta(5, json!({"content": ""})),
        event(5, counted_role),
        event(5, json!({"choices": [], "prompt_filter_results": [{"a": {}}]})),
        (5, b": keep-alive\n\n".into()),
    ] {
        let request = streamed([vec![opener.clone()], b()].concat());
        assert_eq!(
            (figures(&request), request.gaps.len()),
            (AS_B, 10),
            "{}",
            String::from_utf8_lossy(&opener.1)
        );
    }
}

#[test]
fn reasoning_is_output_but_not_an_answer() {
    for field in ["reasoning", "reasoning_content"] {
        for (thinking, first_answer) in [(5, Some(RunTime::from_millis(150))), (11, None)] {
            let token =
                |n| if n <= thinking { json!({field: " hm", "content": ""}) } else { word(n) };
            let request = streamed([tokens(token), ending(200, "length", Some(11))].concat());
            assert_eq!(
                (figures(&request), request.first_answer),
                (AS_B, first_answer),
                "{field} × {thinking}"
            );
        }
    }
}

#[test]
fn reasoning_between_tags_and_white_space_are_not_an_answer() {
    let token = |n: u64| json!({"content": (["<think>", "hm", "</think>", "\n\n"].get(n as usize - 1).unwrap_or(&"a"))});
    let request = streamed([tokens(token), ending(200, "length", Some(11))].concat());
    assert_eq!((figures(&request), request.first_answer), (AS_B, Some(RunTime::from_millis(140))));
}

#[test]
fn output_counts_in_any_field() {
    for output in [
        json!({"tool_calls": [{"index": 0, "function": {"arguments": "{"}}]}),
        json!({"function_call": {"arguments": "{"}}),
        json!({"refusal": "No"}),
        json!({"content": [{"type": "text", "text": "a"}]}),
    ] {
        let request =
            streamed([tokens(|_| output.clone()), ending(200, "length", Some(11))].concat());
        assert_eq!(
            (figures(&request), request.first_answer),
            (AS_B, request.first_token),
            "{output}"
        );
    }
}

#[test]
fn a_count_without_usage_is_an_estimate_of_the_whole_text() {
    let reads = [vec![(1, HEAD.into())], tokens(word), ending(200, "length", None)].concat();
    let request = play(reads, |text| Some(text.split_whitespace().count() as u32));
    assert_eq!(
        (request.output_tokens, request.output_source),
        (Some(11), Some(CountSource::Estimated))
    );
    assert_eq!(analysed(vec![request]).summary.tokens.source, Some(CountSource::Estimated));
}

#[test]
fn a_stopping_token_is_a_token_only_if_the_count_shows_it() {
    for (count, e2e) in [(Some(12), 210.0), (Some(11), 200.0), (None, 200.0)] {
        let request = streamed([tokens(word), ending(210, "stop", count)].concat());
        assert_eq!(figures(&request), [Some(100.0), Some(10.0), Some(e2e)], "{count:?}");
    }
}

#[test]
fn an_empty_choice_on_the_usage_event_is_not_a_token() {
    let usage = event(250, json!({"choices": [{"delta": {}}], "usage": {"completion_tokens": 12}}));
    let request =
        streamed([tokens(word), ending(210, "stop", None)[..1].into(), vec![usage]].concat());
    assert_eq!(figures(&request), [Some(100.0), Some(10.0), Some(210.0)]);
}

#[test]
fn events_are_not_tokens() {
    let events = (0..6)
        .map(|n| delta(100 + n * 20, json!({"content": " a".repeat(if n == 0 { 1 } else { 4 })})));
    let summary =
        analysed(vec![streamed([events.collect(), ending(201, "length", Some(21))].concat())])
            .summary;
    let (itl, tpot) = (summary.latency_ms.itl.unwrap(), summary.latency_ms.tpot.unwrap());
    assert_eq!((itl.count, itl.min, itl.max, tpot.mean), (5, 20.0, 20.0, 5.0));
    assert_eq!(
        (summary.tokens.output, summary.throughput.peak_output_tokens_per_s),
        (Some(21), Some(21.0))
    );
}

#[test]
fn a_running_count_tells_how_many_tokens_the_first_event_held() {
    let counted = |at, n| {
        event(
            at,
            json!({"choices": [{"delta": {"content": "a"}}], "usage": {"completion_tokens": n}}),
        )
    };
    let request =
        streamed([vec![counted(100, 3), counted(120, 7)], ending(120, "length", Some(7))].concat());
    assert_eq!((figures(&request)[1], request.event_tokens), (Some(5.0), Some(vec![3, 4])));
}

#[test]
fn an_error_inside_a_stream_is_a_failure() {
    for error in [
        event(130, json!({"error": {"message": "out of memory"}})),
        event(130, json!({"object": "error", "message": "out of memory"})),
        (130, b"event: error\ndata: out of memory\n\n".into()),
    ] {
        let failed = streamed([&tokens(word)[..3], &[error, event(130, "[DONE]")]].concat());
        let summary = analysed(vec![failed, streamed(b())]).summary;
        assert_eq!(
            (summary.errors[0].kind, summary.errors[0].message.as_str()),
            (ErrorKind::StreamError, "out of memory")
        );
        assert_eq!(
            (summary.latency_ms.ttft.unwrap().count, summary.latency_ms.itl.unwrap().count),
            (1, 10)
        );
        assert_eq!((summary.requests.failed, summary.tokens.output), (1, Some(11)));
    }
}

#[test]
fn each_way_to_end_has_its_kind() {
    let cases = [
        ("a clean close", tokens(word), Some(ErrorKind::Truncated)),
        (
            "cut inside an event",
            [tokens(word), vec![(200, b"data: {\"cho".into())]].concat(),
            Some(ErrorKind::Truncated),
        ),
        ("no [DONE]", [tokens(word), ending(200, "stop", None)[..1].into()].concat(), None),
        (
            "only [DONE], unterminated",
            [tokens(word), vec![(200, b"data: [DONE]".into())]].concat(),
            None,
        ),
        ("nothing generated", ending(200, "stop", Some(0)), Some(ErrorKind::Empty)),
        ("not JSON", vec![event(100, "<html>")], Some(ErrorKind::Protocol)),
    ];
    for (name, reads, want) in cases {
        assert_eq!(kind(&streamed(reads)), want, "{name}");
    }
    let page =
        play(vec![(1, b"HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\n<html>".into())], |_| None);
    assert_eq!(kind(&page), Some(ErrorKind::Protocol));
}

#[test]
fn what_was_not_measured_is_null() {
    let summary = analysed(vec![whole(500, json!({"error": "down"})); 3]).summary;
    assert_eq!(
        (summary.requests.failed, summary.tokens.output, summary.latency_ms.e2e),
        (3, None, None)
    );
    let single = streamed([tokens(word)[..1].into(), ending(100, "length", Some(1))].concat());
    assert_eq!(figures(&single), [Some(100.0), None, Some(100.0)]);
}

#[test]
fn failures_with_one_cause_are_grouped() {
    let too_long = |tokens: u32| {
        whole(400, json!({"error": {"message": format!("{tokens} tokens exceed the context")}}))
    };
    let summary =
        analysed([vec![streamed(b()); 97], [3000, 3001, 4000].map(too_long).into()].concat())
            .summary;
    assert_eq!((summary.requests.ok, summary.requests.failed, summary.errors.len()), (97, 3, 1));
    assert_eq!(
        (summary.errors[0].message.as_str(), summary.errors[0].count),
        ("HTTP 400: 3000 tokens exceed the context", 3)
    );
}

#[test]
fn a_reply_that_is_not_streamed_has_only_an_end() {
    let request = whole(
        200,
        json!({"choices": [{"message": {"content": "a b"}}], "usage": {"completion_tokens": 2}}),
    );
    assert_eq!((figures(&request), request.output_tokens), ([None, None, Some(300.0)], Some(2)));
    assert_eq!(analysed(vec![request]).summary.throughput.peak_output_tokens_per_s, None);
}

#[test]
fn five_requests_on_one_slot_give_the_calculated_figures() {
    let queued =
        |n: u64| streamed(b().into_iter().map(|(at, bytes)| (at + n * 200, bytes)).collect());
    let got = serde_json::to_value(analysed((0..5).map(queued).collect()).summary).unwrap();
    let rates = json!({"requests_per_s": 5.0, "output_tokens_per_s": 55.0, "total_tokens_per_s": 215.0, "peak_output_tokens_per_s": 55.0, "held_requests_per_s": null});
    assert_eq!((&got["duration_s"], &got["throughput"]), (&json!(1.0), &rates));
    assert_eq!(got["concurrency"], json!({"mean": 3.0, "peak": 5}));
    assert_eq!(got["latency_ms"]["ttft"]["p90"], 820.0);
    assert_eq!(got["batch"]["ms_per_token"], 1000.0 / 55.0);
}

#[test]
fn an_unfinished_request_gives_its_tokens_and_gaps_but_no_end() {
    let cut = Request { status: Status::Unfinished, error: None, ..streamed(tokens(word)) };
    assert_eq!(figures(&cut), [Some(100.0), None, None]);
    let summary = analysed(vec![cut]).summary;
    assert_eq!(
        (summary.throughput.output_tokens_per_s, summary.latency_ms.itl.unwrap().count),
        (Some(55.0), 10)
    );
}

#[test]
fn large_events_pass_and_endless_ones_meet_the_limit() {
    let large = streamed(
        [vec![delta(100, json!({"content": "a".repeat(8 << 20)}))], ending(100, "stop", Some(1))]
            .concat(),
    );
    assert_eq!(large.reply.unwrap().len(), 8 << 20);
    let endless =
        streamed([vec![(1, b"data: ".into())], vec![(2, vec![b'a'; 1 << 20]); 65]].concat());
    assert!(endless.error.unwrap().message.contains("64 MiB"));
}

#[test]
fn the_prefill_is_not_a_step_under_any_servers_names() {
    let counts = |drafted: &str, accepted: &str| json!({drafted: 6, accepted: 6});
    let choice = |name: &str, value: Value| json!({"choices": [{"delta": {}, "finish_reason": "length", name: value}]});
    for reported in [
        choice("avg_decoded_tokens_per_iter", json!(3.0)),
        choice("speculative_decoding", counts("total_draft_tokens", "total_accepted_draft_tokens")),
        choice("meta_info", counts("spec_num_proposed_drafts", "spec_num_correct_drafts")),
        choice("meta_info", counts("spec_draft_token_num", "spec_accept_token_num")),
        json!({"timings": counts("draft_n", "draft_n_accepted")}),
    ] {
        let passes = [100, 125, 150].map(|at| delta(at, word(0))).into();
        let request = streamed(
            [passes, vec![event(150, &reported)], ending(150, "length", Some(9))].concat(),
        );
        let figures = analysed(vec![request]).summary.deployment.speculation.unwrap();
        let got = (
            figures.tokens_per_step,
            figures.tokens_per_pass,
            figures.accepted_tokens,
            figures.step_ms,
        );
        assert_eq!(got, (4.0, 3.0, Some(6), Some(25.0)), "{reported}");
    }
}
