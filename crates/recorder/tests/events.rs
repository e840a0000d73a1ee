//! Events at made-up times, and the figures that arithmetic gives for them.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokentime_record::Run;
use tokentime_recorder::{Options, Outcome, Recorder, Request, Submission, Tokens};
use tokentime_summary::analyse;

struct Script {
    recorder: Recorder,
}

impl Script {
    /// A time before the recorder's, if negative.
    fn ms(&self, ms: i64) -> Instant {
        self.recorder.started() + Duration::from_millis((ms + 10) as u64)
            - Duration::from_millis(10)
    }

    fn submit(&self, ms: i64) -> Request {
        self.recorder.submitted(Submission::default().input_tokens(32).at(self.ms(ms)))
    }
}

fn summary(play: impl FnOnce(&Script)) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let script = Script { recorder: Recorder::create(folder.path(), Options::default()).unwrap() };
    play(&script);
    script.recorder.finish().unwrap();
    json!(analyse(&Run::open(folder.path()).unwrap()).unwrap().summary)
}

fn means(summary: &Value) -> [Option<f64>; 4] {
    ["ttft", "tpot", "e2e", "queue"].map(|name| summary["latency_ms"][name]["mean"].as_f64())
}

#[test]
fn requests_that_share_one_slot_show_their_queue_time() {
    let got = summary(|script| {
        for start in (0..5).map(|number| number * 200) {
            let request = script.submit(0);
            request.at(script.ms(start)).scheduled();
            for token in 0..11 {
                request.at(script.ms(start + 100 + token * 10)).tokens(1);
            }
            request.at(script.ms(start + 200)).finished();
        }
    });
    assert_eq!(means(&got), [500.0, 10.0, 600.0, 400.0].map(Some));
    assert_eq!((&got["tokens"]["output"], &got["duration_s"]), (&json!(55), &json!(1.0)));
    assert_eq!(got["findings"][0]["code"], "server-queueing");
    assert_eq!(
        (&got["findings"][0]["next"], &got["run"]["workload"]),
        (&Value::Null, &Value::Null)
    );
}

#[test]
fn speculation_figures_come_from_the_reported_steps_and_drafts() {
    let got = summary(|script| {
        let request = script.submit(0);
        request.at(script.ms(50)).tokens(1);
        for (ms, accepted) in [(80, 3), (110, 0), (140, 3)] {
            request.at(script.ms(ms)).tokens(Tokens::new(accepted + 1).drafts(3, accepted));
        }
        request.at(script.ms(140)).finished();
    });
    let figures = ["steps", "tokens_per_step", "step_ms", "accepted_tokens", "drafted_tokens"];
    assert_eq!(json!(figures.map(|name| &got["speculation"][name])), json!([3, 3.0, 30.0, 6, 9]));
    assert_eq!(got["speculation"]["acceptance_by_position"], json!(vec![2.0 / 3.0; 3]));
}

#[test]
fn tokens_sent_together_are_not_speculation_if_each_took_a_step() {
    let got = summary(|script| {
        let request = script.submit(0);
        request.at(script.ms(50)).tokens(1);
        for event in 1..9 {
            request.at(script.ms(50 + event * 40)).tokens(Tokens::new(4).steps(4));
        }
        request.at(script.ms(400)).finished();
    });
    assert_eq!((means(&got)[1], &got["speculation"]), (Some(10.0), &Value::Null));
}

#[test]
fn a_first_token_and_an_end_give_tpot_but_no_gaps() {
    let got = summary(|script| {
        let request = script.submit(0);
        request.at(script.ms(50)).tokens(1);
        request.at(script.ms(150)).finished_with(Outcome::default().output_tokens(11));
    });
    assert_eq!(means(&got), [Some(50.0), Some(10.0), Some(150.0), None]);
    assert_eq!([&got["latency_ms"]["itl"], &got["latency_ms"]["client_wait"]], [&Value::Null; 2]);
}

#[test]
fn what_never_came_is_absent() {
    let got = summary(|script| {
        script.submit(0).at(script.ms(70)).finished_with(Outcome::default().output_tokens(7));
        script.submit(0);
        script.submit(0).at(script.ms(5)).failed("out of memory");
    });
    assert_eq!(means(&got), [None, None, Some(70.0), None]);
    assert_eq!(
        got["requests"],
        json!({"total": 3, "ok": 1, "failed": 1, "cancelled": 0, "unfinished": 1})
    );
    assert_eq!(got["errors"][0]["message"], "out of memory");
    assert!(got["findings"].as_array().unwrap().iter().all(|found| found["severity"] == "info"));
}

#[test]
fn events_out_of_order_are_flagged_and_left_out() {
    // Submitted at 10. Events are scheduling, a token or finishing, each with its time.
    let cases = [
        ("t5 t30 f40", [None, None, Some(30.0), None]),
        ("t-5 t30 f40", [None, None, Some(30.0), None]),
        ("t30 t20 f40", [None, None, Some(30.0), None]),
        ("s5 t20 t30 f30", [Some(10.0), Some(10.0), Some(20.0), None]),
        ("s25 t20 t30 f30", [Some(10.0), Some(10.0), Some(20.0), None]),
        ("t20 s25 t30 f30", [Some(10.0), Some(10.0), Some(20.0), None]),
        ("t20 t30 f25", [Some(10.0), Some(10.0), Some(20.0), None]),
        ("t20 t30 f30 t90 f99", [Some(10.0), Some(10.0), Some(20.0), None]),
        ("f5", [None; 4]),
    ];
    for (events, want) in cases {
        let got = summary(|script| {
            let request = script.submit(10);
            for (kind, ms) in events.split(' ').map(|event| event.split_at(1)) {
                let timed = request.at(script.ms(ms.parse().unwrap()));
                match kind {
                    "s" => timed.scheduled(),
                    "t" => timed.tokens(1),
                    _ => timed.finished(),
                }
            }
        });
        assert_eq!(means(&got), want, "{events}");
        assert_eq!(got["findings"][0]["code"], "impossible-timing", "{events}");
        assert_eq!(got["findings"][0]["evidence"]["out_of_order"], 1, "{events}");
    }
}

#[test]
fn threads_share_a_recorder_and_a_request() {
    let got = summary(|Script { recorder }| {
        let shared = recorder.submitted(Submission::default());
        let work = || {
            for _ in 0..500 {
                let own = recorder.submitted(Submission::default());
                own.tokens(1);
                shared.tokens(1);
                own.finished();
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(work);
            }
        });
        shared.finished();
    });
    assert_eq!((&got["requests"]["ok"], &got["tokens"]["output"]), (&json!(2001), &json!(4000)));
    assert!(!got["findings"].to_string().contains("impossible-timing"));
}

#[test]
fn a_dropped_recorder_leaves_a_partial_run_that_is_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let create = || Recorder::create(folder.path(), Options::default());
    create().unwrap().submitted(Submission::default()).finished();
    let summary = analyse(&Run::open(folder.path()).unwrap()).unwrap().summary;
    assert_eq!((summary.complete, summary.requests.ok), (false, 1));
    let refusal = create().err().unwrap().to_string();
    assert!(refusal.ends_with("give the recorder a new folder"), "{refusal}");
}
