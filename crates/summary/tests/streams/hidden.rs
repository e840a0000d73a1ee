//! Tokens that a server counts and does not stream.

use serde_json::{Value, json};
use tokentime_findings::{Code, Severity};
use tokentime_record::{Api, Manifest, Nanos, Request, Slo, SloMetric, Status, Workload};
use tokentime_summary::Summary;

use crate::script::*;

/// Fifty-one events from 2,050 ms on, 10 ms apart.
fn answer(data: Value) -> Reads {
    (0..51).map(|number| event(2050 + number * 10, &data)).collect()
}

fn chat_answer() -> Reads {
    answer(json!({"choices": [{"delta": {"content": " word"}}]}))
}

fn chat_end(usage: Value) -> Reads {
    let end = json!({"choices": [{"delta": {}, "finish_reason": "length"}], "usage": usage});
    vec![event(2550, end), event(2550, "[DONE]")]
}

fn usage(output: u32, reasoning: u32) -> Value {
    json!({"prompt_tokens": 9, "completion_tokens": output, "completion_tokens_details": {"reasoning_tokens": reasoning}})
}

fn responses(before: Reads) -> Reads {
    let usage = json!({"input_tokens": 9, "output_tokens": 251, "output_tokens_details": {"reasoning_tokens": 200}});
    let end =
        json!({"type": "response.completed", "response": {"status": "completed", "usage": usage}});
    let words = answer(json!({"type": "response.output_text.delta", "delta": " word"}));
    [before, words, vec![event(2550, end)]].concat()
}

fn anthropic(thinking: Value, usage: Value) -> Reads {
    let block = |delta| json!({"type": "content_block_delta", "delta": delta});
    let end =
        json!({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": usage});
    [
        vec![event(900, block(thinking))],
        answer(block(json!({"type": "text_delta", "text": " word"}))),
        vec![event(2550, end), event(2550, json!({"type": "message_stop"}))],
    ]
    .concat()
}

fn summary_of(request: Request) -> Summary {
    let workload = Workload { stream: true, ..Workload::default() };
    let slos = vec![Slo::each(SloMetric::Ttft, Nanos::from_secs(5))];
    analysed_as(Manifest { workload, slos, ..Manifest::default() }, vec![request]).summary
}

fn warnings(summary: &Summary) -> Vec<Code> {
    let grave = summary.findings.iter().filter(|finding| finding.severity > Severity::Info);
    grave.map(|finding| finding.code).collect()
}

#[test]
fn hidden_reasoning_is_in_ttft_and_the_count_but_not_in_tpot() {
    let chat = |usage| [chat_answer(), chat_end(usage)].concat();
    let running = (0..51).map(|n| {
        let choices = json!([{"delta": {"content": " word"}}]);
        event(2050 + n * 10, json!({"choices": choices, "usage": {"completion_tokens": 201 + n}}))
    });
    let summary = json!({"type": "response.reasoning_summary_text.delta", "delta": "A long summary. ".repeat(40)});
    let thought = json!({"output_tokens": 251, "output_tokens_details": {"thinking_tokens": 200}});
    let mut apart = usage(51, 200);
    apart["total_tokens"] = json!(260);
    let cases = [
        ("chat", Api::Chat, chat(usage(251, 200))),
        ("counted apart", Api::Chat, chat(apart)),
        (
            "only in the total",
            Api::Chat,
            chat(json!({"prompt_tokens": 9, "completion_tokens": 51, "total_tokens": 260})),
        ),
        ("running count", Api::Chat, [running.collect(), chat_end(usage(251, 200))].concat()),
        ("responses", Api::Responses, responses(Vec::new())),
        ("summarised", Api::Responses, responses(vec![event(900, &summary), event(950, &summary)])),
        ("omitted", Api::Anthropic, anthropic(json!({"signature": "abc"}), thought.clone())),
        ("shortened", Api::Anthropic, anthropic(json!({"thinking": "I will add."}), thought)),
    ];
    for (name, api, reads) in cases {
        let request = streamed_in(api, reads);
        assert_eq!(figures(&request), [Some(2050.0), Some(10.0), Some(2550.0)], "{name}");
        let summary = summary_of(request);
        assert_eq!(
            (summary.tokens.output, summary.tokens.hidden),
            (Some(251), Some(200)),
            "{name}"
        );
        assert!(summary.deployment.speculation.is_none(), "{name}");
        assert_eq!(summary.throughput.peak_output_tokens_per_s, None, "{name}");
        assert_eq!(warnings(&summary), [Code::HiddenReasoning], "{name}");
        assert!(summary.findings[0].message.contains("TTFT holds that thinking"), "{name}");
    }
}

#[test]
fn reasoning_that_is_streamed_is_not_hidden() {
    let thinking = |every: u64, of: &dyn Fn(u64) -> Value| -> Reads {
        (0..200 / every).map(|n| delta(50 + n * every * 10, of(n))).collect()
    };
    let tagged = |n| json!({"content": if n == 49 { "</think>" } else { " one two and more" }});
    for (name, reads) in [
        ("a token an event", thinking(1, &|_| json!({"reasoning": "1"}))),
        ("four an event", thinking(4, &|_| json!({"reasoning_content": " one two and more"}))),
        ("in the text, with only a closing tag", thinking(4, &tagged)),
    ] {
        let request = streamed([reads, chat_answer(), chat_end(usage(251, 200))].concat());
        assert_eq!(figures(&request), [Some(50.0), Some(10.0), Some(2550.0)], "{name}");
        let summary = summary_of(request);
        assert_eq!(summary.tokens.hidden, Some(0), "{name}");
        assert!(!warnings(&summary).contains(&Code::HiddenReasoning), "{name}");
    }
}

#[test]
fn a_limit_spent_on_thinking_is_a_success_with_no_answer() {
    let request = streamed(chat_end(usage(128, 128)));
    assert_eq!((request.status, request.first_answer), (Status::Ok, None));
    assert_eq!(figures(&request), [None, None, Some(2550.0)]);
    let summary = summary_of(request);
    assert_eq!(warnings(&summary), [Code::HiddenReasoning]);
    assert!(summary.findings[0].message.contains("limit was spent on thinking"));
    assert_eq!(
        (summary.tokens.hidden, summary.figures.slo.unwrap().attainment),
        (Some(128), Some(0.0))
    );
}

#[test]
fn hidden_reasoning_of_unknown_length_leaves_tpot_unknown() {
    let reads = anthropic(json!({"signature": "abc"}), json!({"output_tokens": 251}));
    let request = streamed_in(Api::Anthropic, reads);
    assert_eq!(figures(&request), [Some(2050.0), None, Some(2550.0)]);
    let summary = summary_of(request);
    assert_eq!((summary.tokens.hidden, warnings(&summary)), (None, vec![Code::HiddenReasoning]));
}

#[test]
fn rejected_predictions_are_hidden_but_are_not_thinking() {
    let details = json!({"reasoning_tokens": 0, "rejected_prediction_tokens": 30});
    let usage = json!({"completion_tokens": 81, "completion_tokens_details": details});
    let request = streamed([chat_answer(), chat_end(usage)].concat());
    assert_eq!(figures(&request)[1], Some(10.0));
    let summary = summary_of(request);
    assert_eq!((summary.tokens.hidden, warnings(&summary)), (Some(30), vec![]));
}

#[test]
fn cached_tokens_that_are_only_in_the_total_are_not_reasoning() {
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 51, "total_tokens": 260, "cache_read_input_tokens": 200});
    let request = streamed([chat_answer(), chat_end(usage)].concat());
    assert_eq!((request.output_tokens, request.hidden_tokens), (Some(51), None));
}

#[test]
fn hidden_thinking_is_not_taken_for_time_outside_the_engine() {
    let mut timed = usage(251, 200);
    (timed["queue_time"], timed["prompt_time"]) = (json!(0.01), json!(0.04));
    let parts =
        summary_of(streamed([chat_answer(), chat_end(timed)].concat())).deployment.breakdown;
    assert_eq!((parts.prefill.map(|part| part.ms), parts.outside.is_none()), (Some(40.0), true));
}
