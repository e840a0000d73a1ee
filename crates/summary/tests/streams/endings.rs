//! How replies end, and what hosted services add to their last event.

use serde_json::json;
use tokentime_record::*;

use crate::script::*;

fn cut_short(reason: &str) -> Request {
    streamed([&tokens(word)[..3], &ending(120, reason, Some(3))].concat())
}

#[test]
fn a_reply_that_the_server_aborts_has_failed() {
    let summary = analysed([vec![streamed(b()); 9], vec![cut_short("abort")]].concat()).summary;
    assert_eq!((summary.requests.ok, summary.requests.failed), (9, 1));
    assert_eq!(summary.errors[0].message, "the server gave up the reply (finish reason: abort)");
    assert_eq!(json!(summary.finish_reasons), json!({"length": 9, "abort": 1}));
    assert_eq!(summary.tokens.output, Some(99));
}

#[test]
fn an_abort_is_a_failure_in_every_api() {
    let finish =
        |reason| json!({"choices": [{"delta": {"content": "a"}, "finish_reason": reason}]});
    let response =
        |kind, response| json!({"type": format!("response.{kind}"), "response": response});
    let late = json!({"status": "incomplete", "incomplete_details": {"reason": "reasoning_deadline_exceeded"}});
    let aborted = json!({"finish_reason": {"type": "abort", "message": "out of memory"}});
    let cases = [
        (Api::Chat, finish("server_interrupted"), "server_interrupted"),
        (Api::Chat, finish("insufficient_system_resource"), "insufficient_system_resource"),
        (
            Api::Completions,
            json!({"choices": [{"text": "a", "finish_reason": "timeout"}]}),
            "timeout",
        ),
        (Api::Chat, json!({"choices": [], "x_groq": {"error": "over_capacity"}}), "over_capacity"),
        (Api::Chat, json!({"choices": [{"error": {"message": "upstream died"}}]}), "upstream died"),
        (Api::Responses, response("completed", json!({"status": "cancelled"})), "cancelled"),
        (Api::Responses, response("incomplete", late), "reasoning_deadline_exceeded"),
        (Api::Responses, response("failed", json!({"error": {"message": "no GPU"}})), "no GPU"),
        (
            Api::Anthropic,
            json!({"type": "message_delta", "delta": {"stop_reason": "abort"}}),
            "abort",
        ),
        (Api::Sglang, json!({"text": "a", "meta_info": aborted}), "out of memory"),
    ];
    for (api, last, want) in cases {
        let failure = streamed_in(api, vec![event(100, &last), event(100, "[DONE]")]).error;
        let failure = failure.unwrap_or_else(|| panic!("{last} was a success"));
        assert_eq!(failure.kind, ErrorKind::StreamError, "{last}");
        assert!(failure.message.contains(want), "{last}: {failure}");
    }
}

#[test]
fn other_endings_are_successes_and_are_counted() {
    let reasons = ["stop", "eos", "tool_calls", "content_filter", "repetition", "new_reason"];
    let filtered =
        json!({"incomplete_details": {"reason": "content_filter"}, "status": "incomplete"});
    let response = vec![
        event(100, json!({"type": "response.output_text.delta", "delta": "a"})),
        event(100, json!({"type": "response.incomplete", "response": filtered})),
    ];
    let requests =
        reasons.map(cut_short).into_iter().chain([streamed_in(Api::Responses, response)]);
    let summary = analysed(requests.collect()).summary;
    let want = json!({"stop": 2, "tool-call": 1, "filter": 2, "repetition": 1, "other": 1});
    assert_eq!((summary.requests.ok, json!(summary.finish_reasons)), (7, want));
}

#[test]
fn a_filter_is_named_as_the_cause_of_short_replies() {
    let request = Request { asked_output_tokens: Some(20), ..cut_short("content_filter") };
    let findings = analysed(vec![request]).summary.findings;
    assert!(findings.iter().any(|finding| finding.message.contains("A content filter ended")));
}

#[test]
fn a_services_own_counts_and_timings_are_read() {
    let times = json!({"queue_time": 0.02, "prompt_time": 0.05, "completion_time": 0.1});
    let counts = json!({"prompt_tokens": 32, "completion_tokens": 11});
    let with = |mut object: serde_json::Value, name: &str| {
        object.as_object_mut().unwrap().extend(counts.as_object().unwrap().clone());
        object[name] = json!(16);
        object
    };
    let fireworks = json!({"cached-prompt-tokens": 16, "prefill-queue-duration": 0.02, "prefill-duration": 0.05, "generation-duration": 0.1});
    for last in [
        json!({"x_groq": {"usage": with(times.clone(), "cached_tokens")}}),
        json!({"usage": with(json!({}), "prompt_cache_hit_tokens"), "time_info": times}),
        json!({"choices": [{"usage": counts}], "perf_metrics": fireworks}),
    ] {
        let request = streamed(
            [tokens(word), ending(200, "length", None)[..1].into(), vec![event(200, &last)]]
                .concat(),
        );
        let server = request.server;
        let times =
            [server.queue, server.prefill, server.decode].map(|time| time.map(Nanos::millis));
        assert_eq!(times, [Some(20.0), Some(50.0), Some(100.0)], "{last}");
        let counts = (request.input_tokens, request.output_source, server.cached_tokens);
        assert_eq!(counts, (Some(32), Some(CountSource::Server), Some(16)), "{last}");
    }
}
