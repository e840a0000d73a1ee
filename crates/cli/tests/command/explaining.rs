//! The server's own figures, SLOs and findings, end to end.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::mock::*;
use crate::tool::*;

fn text(body: &str) -> Answer {
    Answer::Keep(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()))
}

type Heads = Arc<Mutex<Vec<String>>>;

/// A server whose other routes are given by path, and the heads of the requests for them.
fn server(
    owner: &'static str,
    route: impl Fn(&str) -> Option<Answer> + Send + Sync + 'static,
) -> (Mock, Heads) {
    let heads = Heads::default();
    let seen_heads = heads.clone();
    let mock = Mock::with_routes(move |seen| match seen.head.split(' ').nth(1).unwrap() {
        "/v1/models" => status(200, json!({"data": [{"id": "m", "owned_by": owner}]})),
        path => {
            seen_heads.lock().unwrap().push(seen.head.clone());
            route(path).unwrap_or_else(|| {
                if path.contains("completions") { fine(seen) } else { status(404, json!({})) }
            })
        }
    });
    (mock, heads)
}

fn count(heads: &Heads, path: &str) -> usize {
    heads.lock().unwrap().iter().filter(|head| head.starts_with(&format!("GET {path} "))).count()
}

#[test]
fn queueing_is_named_from_each_source() {
    for (flags, source) in
        [("--no-metrics", "inferred"), ("", "prometheus"), ("--per-request-metrics", "server")]
    {
        let tool = Tool::new();
        let sim = tool.simulator(&format!("--ttft 200ms --itl 20ms --max-num-seqs 1 {flags}"));
        let got = tool.run(&sim.url, "--batch 5 --requests 5 --output-tokens 11 --warmup 0").json();
        assert!(codes(&got).contains(&"server-queueing"), "{flags}: {}", got["findings"]);
        assert_eq!(
            (&got["latency_ms"]["queue"]["source"], &got["batch"]["slots"]),
            (&json!(source), &json!(1))
        );
        let report = tool.call("report run").out;
        assert!(report.starts_with("Result") && report.contains("[server-queueing]"), "{report}");
    }
}

#[test]
fn the_simulators_faults_reach_the_report() {
    for (flags, want) in [
        ("--stream-error --every 2", "stream-error"),
        ("--truncate --every 2", "truncated"),
        ("--stop-after 5", "short-outputs"),
        ("--kv-tokens 150", "preemption"),
    ] {
        let tool = Tool::new();
        let got = tool
            .run(
                &tool.simulator(flags).url,
                "--batch 4 --requests 4 --input-tokens 8 --output-tokens 60",
            )
            .json();
        assert!(
            got["errors"][0]["kind"] == want || codes(&got).contains(&want),
            "{flags}: {}",
            got["findings"]
        );
    }
}

#[test]
fn a_second_run_is_cold_unless_its_seed_forces_reuse() {
    for flags in ["", "--no-metrics"] {
        let tool = Tool::new();
        let sim = tool.simulator(&format!("--prefix-cache {flags}"));
        let is_warm = |seed| {
            codes(
                &tool
                    .call(&format!(
                        "run {} --requests 2 --output-tokens 2 --format json {seed}",
                        sim.url
                    ))
                    .json(),
            )
            .contains(&"warm-cache")
        };
        assert_eq!(
            ["", "", "--seed 1", "--seed 1"].map(is_warm),
            [false, false, false, true],
            "{flags}"
        );
    }
}

#[test]
fn an_endpoint_that_empties_is_read_only_to_recognise_it() {
    for (owner, reads) in [("someone", 1), ("tensorrt_llm", 0)] {
        let (mock, heads) = server(owner, |path| match path {
            "/metrics" | "/perf_metrics" => Some(text("[]")),
            "/prometheus/metrics" => {
                Some(Answer::Keep("HTTP/1.1 307 X\r\ncontent-length: 0\r\n\r\n".into()))
            }
            "/prometheus/metrics/" => Some(text("trtllm_num_requests_waiting 0")),
            _ => None,
        });
        let got = Tool::new().run(&mock.url, "--requests 2").json();
        assert_eq!(
            (count(&heads, "/metrics"), count(&heads, "/perf_metrics")),
            (reads, 0),
            "{owner}"
        );
        assert!(got["server"]["scrapes"].as_u64() >= Some(2));
    }
}

#[test]
fn two_replicas_that_answer_in_turn_are_named_even_in_a_short_run() {
    // The second page alone would pass for 7,800 requests of other clients.
    let turn = AtomicUsize::new(0);
    let (mock, _) = server("sglang", move |path| {
        (path == "/metrics").then(|| {
            let count = [200, 8000][turn.fetch_add(1, Ordering::Relaxed) % 2];
            text(&format!("sglang:num_requests_total {count}\n"))
        })
    });
    let tool = Tool::new();
    let got = tool.run(&mock.url, "--requests 2").json();
    assert_eq!(
        (&got["server"]["caveat"], &got["server"]["requests"]),
        (&json!("several-servers"), &Value::Null)
    );
    let report = tool.call("report run --verbose").out;
    assert!(report.contains("several servers") && !report.contains("other-traffic"), "{report}");
}

#[test]
fn a_page_past_the_size_limit_costs_the_run_nothing() {
    let (mock, _) = server("vllm", |path| (path == "/huge").then(|| text(&"#".repeat(33 << 20))));
    let flags = format!("--requests 2 --metrics-url {}/huge", mock.url);
    let got = Tool::new().run(&mock.url, &flags).json();
    let notes = json!(["The metrics URL gave nothing: the reply passed the limit of 32 MiB."]);
    assert_eq!((&got["requests"]["ok"], &got["conduct"]["notes"]), (&json!(2), &notes));
}

#[test]
fn perf_metrics_are_read_when_asked_for() {
    let times =
        json!({"arrival_time": 5.0, "first_scheduled_time": 5.001, "first_token_time": 5.003});
    let pending = Mutex::new(1);
    let (mock, _) = server("tensorrt_llm", move |path| {
        let mut pending = pending.lock().unwrap();
        *pending += usize::from(path.contains("completions"));
        let item = json!({"request_id": 9, "perf_metrics": {"timing_metrics": times}});
        (path == "/perf_metrics")
            .then(|| status(200, json!(vec![item; std::mem::take(&mut *pending)])))
    });
    let got = Tool::new().run(&mock.url, "--requests 1 --perf-metrics").json();
    assert_eq!(
        (&got["breakdown"]["queue"], &got["breakdown"]["prefill"]["ms"]),
        (&json!({"ms": 1.0, "source": "server"}), &json!(2.0))
    );
}

/// A stream of these events, and then `after`.
fn events(all: &[Value], after: &str) -> Answer {
    let body: String = all.iter().map(|event| format!("data: {event}\n\n")).collect();
    text(&format!("{body}data: [DONE]\n\n{after}"))
}

#[test]
fn tensorrt_llm_is_asked_once_for_its_times_and_others_are_not() {
    for (owner, flags, asked) in [
        ("tensorrt_llm", "", 1),
        ("tensorrt_llm", "--header x-trtllm-return-metrics:1", 1),
        ("a gateway", "--perf-metrics", 1),
        ("vllm", "", 0),
    ] {
        let (mock, _) = server(owner, |path| {
            let after = "event: trtllm.perf_metrics\ndata: {\"Server-Timing\":\"server_queue;dur=1, server_ttft;dur=3\"}\n\n";
            path.contains("completions")
                .then(|| events(&[json!({"choices": [{"text": "a"}]})], after))
        });
        let got = Tool::new().run(&mock.url, &format!("--requests 1 {flags}")).json();
        for seen in mock.seen() {
            let count = seen.head.to_lowercase().matches("x-trtllm-return-metrics: 1\r\n").count();
            assert_eq!(count, asked, "{owner} {flags}");
        }
        let parts = &got["breakdown"];
        assert_eq!((&parts["queue"]["ms"], &parts["prefill"]["ms"]), (&json!(1.0), &json!(2.0)));
    }
}

#[test]
fn tensorrt_llms_acceptance_rate_comes_from_wherever_it_counts_its_drafts() {
    // Each request has 7 tokens: one from its prefill, and three steps that accept one of two drafts.
    for (flags, source) in [("", "prometheus"), ("--perf-metrics", "server")] {
        let (served, listed) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let (mock, _) = server("tensorrt_llm", move |path| {
            let count = served.fetch_add(path.contains("completions").into(), Ordering::SeqCst);
            match path {
                "/v1/chat/completions" => {
                    let token =
                        json!({"choices": [{"text": "a", "avg_decoded_tokens_per_iter": 1.75}]});
                    let usage = json!({"usage": {"completion_tokens": 7}});
                    Some(events(&[vec![token; 4], vec![usage]].concat(), ""))
                }
                "/prometheus/metrics" => {
                    let series = [("drafted", 0), ("drafted", 1), ("accepted", 0)].map(|(name, position)| {
                        format!("trtllm_spec_decode_{name}_tokens_total{{token_position=\"{position}\"}} {}\n", 3 * count)
                    });
                    Some(text(&series.concat()))
                }
                "/perf_metrics" => {
                    let item = json!({"perf_metrics": {
                        "timing_metrics": {"arrival_time": 5, "first_scheduled_time": 5, "first_token_time": 5},
                        "speculative_decoding": {"total_draft_tokens": 6, "total_accepted_draft_tokens": 3},
                    }});
                    Some(status(
                        200,
                        json!(vec![item; count - listed.swap(count, Ordering::SeqCst)]),
                    ))
                }
                _ => None,
            }
        });
        let got = Tool::new().run(&mock.url, &format!("--requests 2 {flags}")).json();
        let keys = ["source", "drafted_tokens", "acceptance_rate", "tokens_per_step"];
        assert_eq!(json!(keys.map(|key| &got["speculation"][key])), json!([source, 12, 0.5, 2.0]));
    }
}

#[test]
fn a_count_of_cached_tokens_that_is_left_out_on_a_miss_is_zero() {
    // One prompt in ten is found whole, so the server found 10% of the tokens.
    let sent = AtomicUsize::new(0);
    let (mock, _) = server("sglang", move |path| {
        path.contains("completions").then(|| {
            let is_hit = sent.fetch_add(1, Ordering::SeqCst) == 0;
            let details =
                is_hit.then(|| json!({"cached_tokens_details": {"device": 100, "host": 0}}));
            let usage = json!({"prompt_tokens": 100, "completion_tokens": 1});
            events(&[json!({"choices": [{"text": "a"}], "usage": usage, "sglext": details})], "")
        })
    });
    let got = Tool::new().run(&mock.url, "--requests 10 --warmup 0 --input-tokens 100");
    assert!(mock.seen().iter().all(|seen| seen.body["return_cached_tokens_details"] == true));
    assert_eq!(got.json()["requests"]["ok"], 10);
    assert!(!got.out.contains("warm-cache"), "{}", got.out);
}

#[test]
fn flexflows_total_is_of_the_output_alone_or_else_absent() {
    // Its tokenizer gives back other text for the request of this number. The output has 16 bytes.
    for (garbled, want) in [(None, json!(3 * 4)), (Some(1), Value::Null)] {
        let mock = Mock::with_routes(move |seen| match seen.body["prompt"].as_str() {
            Some(prompt) if seen.head.starts_with("POST /generate/ ") => {
                let decoded = if garbled == Some(seen.number) { "\n<unk>" } else { prompt };
                let whole = format!("<s> {decoded} one two\nand six");
                status(
                    200,
                    json!({"prompt": prompt, "response": whole.split_once('\n').unwrap().1}),
                )
            }
            _ => status(404, json!({})),
        });
        let tool = Tool::new();
        let got = tool.run(&mock.url, "--api flexflow --requests 3 --warmup 0").json();
        assert_eq!(
            tool.call("report run --verbose").out.contains("could not be counted"),
            want.is_null()
        );
        assert_eq!((&got["requests"]["ok"], &got["tokens"]["output"]), (&json!(3), &want));
        assert_eq!(got["throughput"]["output_tokens_per_s"].is_null(), want.is_null());
    }
}

#[test]
fn sglang_is_asked_for_its_figures_when_not_streaming() {
    let meta =
        json!({"queue_time": 0.001, "forward_entry_time": 8.0, "prefill_finished_time": 8.002});
    let reply = json!({"choices": [{"message": {"content": "a"}, "meta_info": meta}]});
    let (mock, _) = server("sglang", move |path| {
        path.contains("completions").then(|| status(200, reply.clone()))
    });
    let got = Tool::new().run(&mock.url, "--requests 1 --no-stream").json();
    assert_eq!(
        (&got["latency_ms"]["queue"]["mean"], &got["latency_ms"]["prefill"]["mean"]),
        (&json!(1.0), &json!(2.0))
    );
    assert_eq!(mock.seen()[0].body["return_meta_info"], true);
}

#[test]
fn a_negative_time_from_the_server_is_named_and_never_shown() {
    let reply = json!({"choices": [{"text": "a"}], "metrics": {"queue_time_ms": -1441.0}});
    let got = Tool::new()
        .run(&Mock::new(move |_| status(200, reply.clone())).url, "--requests 1 --no-stream")
        .json();
    assert!(codes(&got).contains(&"impossible-timing") && got["latency_ms"]["queue"].is_null());
}

#[test]
fn metrics_that_hang_or_are_missing_cost_the_run_nothing() {
    let (mock, _) = server("vllm", |path| (path == "/stuck").then(|| Answer::Hang(String::new())));
    let got = Tool::new()
        .run(
            &mock.url,
            &format!("--requests 2 --metrics-url {0}/stuck --dcgm-url {0}/none", mock.url),
        )
        .json();
    let notes = json!([
        "The metrics URL gave nothing: no answer within 5s.",
        "The DCGM exporter gave nothing: HTTP 404: {}."
    ]);
    assert_eq!(
        (&got["requests"]["ok"], &got["server"], &got["conduct"]["notes"]),
        (&json!(2), &Value::Null, &notes)
    );
}

#[test]
fn a_dcgm_exporter_gives_the_chosen_gpus_and_never_sees_the_key() {
    let gpu = |n| {
        format!(
            "DCGM_FI_DEV_GPU_UTIL{{gpu=\"{n}\"}} 50\nDCGM_FI_DEV_POWER_USAGE{{gpu=\"{n}\"}} 100\n"
        )
    };
    let (exporter, heads) =
        server("", move |path| (path == "/metrics").then(|| text(&[0, 1, 2].map(gpu).concat())));
    let got = Tool::new()
        .run(
            &Mock::new(fine).url,
            &format!("--requests 2 --api-key SECRET --dcgm-url {} --gpus 0,2", exporter.url),
        )
        .json();
    assert_eq!(
        ["count", "utilisation", "power_w"].map(|key| got["gpu"][key].as_f64().unwrap()),
        [2.0, 0.5, 200.0]
    );
    assert!(!heads.lock().unwrap().concat().contains("SECRET"));
}

#[test]
fn slos_are_stored_with_a_run_and_can_gate_it() {
    let tool = Tool::new();
    let live =
        tool.run("", "--requests 2 --output-tokens 3 --slo ttft=1m --slo e2e=1m --fail-under 100%");
    assert_eq!((live.code, &live.json()["slo"]["attainment"]), (Some(0), &json!(1.0)));
    assert_eq!(tool.call("report run --format json").json(), live.json());
    let strict = tool.call("report run --slo ttft=1us --fail-under 0.5");
    assert!(
        strict.code == Some(1)
            && strict.out.contains("0% of requests met")
            && strict.err.contains("gate failed")
    );
    assert_eq!(tool.call("report run --slo ttft=1us").code, Some(0));
    for (flags, want) in [
        ("--slo ttft=200", "200ms"),
        ("--slo speed=1s", "names are"),
        ("--fail-under 99%", "needs an objective"),
        ("--fail-under 99", "such as 99%"),
    ] {
        let refused = tool.call(&format!("run {flags}"));
        assert!(refused.code == Some(2) && refused.err.contains(want), "{flags}: {}", refused.err);
    }
}
