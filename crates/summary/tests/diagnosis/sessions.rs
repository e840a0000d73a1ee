//! Sessions' figures on runs that are small enough to work out by hand.

use serde_json::{Value, json};
use tokentime_record::{Conversations, Load, Manifest, Request, Run, RunTime, SessionKind};
use tokentime_summary::analyse;

/// A request of ten tokens with its sending, its first token and its end, in ms.
fn turn(session: u64, turn: u16, [sent, first, end]: [u64; 3], input: u32, shared: u32) -> Request {
    Request {
        conversation: Some(session),
        turn: Some(turn),
        due: RunTime::from_millis(sent),
        sent: Some(RunTime::from_millis(sent)),
        first_token: Some(RunTime::from_millis(first)),
        gaps: vec![(end - first) * 1_000_000],
        end: RunTime::from_millis(end),
        streamed: true,
        asked_input_tokens: Some(input),
        input_tokens: Some(input),
        output_tokens: Some(10),
        shared_tokens: Some(shared),
        ..Request::default()
    }
}

fn summary(turns: u32, mut requests: Vec<Request>) -> Value {
    let mut manifest = Manifest::default();
    manifest.workload.load = Load::Closed { concurrency: 2 };
    manifest.workload.conversations =
        Some(Conversations { turns, kind: SessionKind::Traced, ..Conversations::default() });
    requests.sort_by_key(|request| request.sent);
    for (request, index) in requests.iter_mut().zip(0..) {
        request.index = index;
    }
    json!(analyse(&Run::new(manifest, Vec::new(), requests)).unwrap().summary)
}

#[test]
fn a_sessions_time_is_split_and_subagents_share_theirs() {
    let child = |number, request| Request { subagent: Some(number), ..request };
    let got = summary(
        3,
        vec![
            turn(0, 1, [0, 100, 300], 1000, 0),
            child(1, turn(0, 2, [500, 600, 900], 1000, 0)),
            // It waits until the other's prompt has been read.
            child(2, turn(0, 3, [500, 700, 1000], 1000, 0)),
            turn(1, 2, [2000, 2100, 2200], 1000, 0),
        ],
    );
    let sessions = &got["sessions"];
    let want = json!({"waiting": 50.0, "prefill": 200.0, "decoding": 550.0, "unsplit": null, "pauses": 200.0});
    assert_eq!(sessions["each"][0]["time_ms"], want);
    let counts = json!([
        sessions["count"],
        sessions["whole"],
        sessions["subagents"],
        sessions["duration_ms"]["mean"]
    ]);
    assert_eq!(counts, json!([2, 1, 2, 1000.0]));
    assert!(sessions["cache_hit_rate"].is_null());
}

#[test]
fn the_working_set_holds_each_context_that_was_used_since_the_last_turn() {
    let got = summary(
        2,
        vec![
            turn(2, 1, [0, 10, 20], 9000, 0),
            turn(0, 1, [100, 110, 120], 1000, 0),
            turn(1, 1, [200, 210, 220], 3000, 0),
            turn(0, 2, [300, 310, 320], 1500, 1000),
        ],
    );
    assert_eq!(got["sessions"]["working_set_tokens"], 1010 + 3010);
    assert_eq!(got["sessions"]["possible_cache_hit_rate"], 1000.0 / 14_500.0);
}

/// Four sessions take turns, a prompt takes 0.1 ms a token, and nothing overlaps.
/// `cached` gives a turn's cached tokens from its session, its number and the pause before it.
fn taking_turns(is_counted: bool, cached: impl Fn(u32, u64) -> u32) -> Value {
    let mut requests = Vec::new();
    let (mut now, mut ends) = (0, [0; 4]);
    for number in 1..=8u32 {
        now += if number % 3 == 0 { 400_000 } else { 0 };
        for (session, end) in ends.iter_mut().enumerate() {
            let hits = if number == 1 { 0 } else { cached(number, now - *end) };
            let first = now + u64::from(1000 * number - hits) / 10;
            let mut request = turn(
                session as u64,
                number as u16,
                [now, first, first + 200],
                1000 * number,
                1000 * (number - 1),
            );
            request.server.cached_tokens = is_counted.then_some(hits);
            requests.push(request);
            *end = first + 200;
            now = first + 300;
        }
    }
    summary(8, requests)
}

fn misses(summary: &Value) -> Option<&Value> {
    summary["findings"].as_array().unwrap().iter().find(|finding| finding["code"] == "cache-misses")
}

#[test]
fn misses_after_long_pauses_are_evictions_by_counts_and_by_times() {
    for (is_counted, source) in [(true, "server"), (false, "inferred")] {
        let got = taking_turns(
            is_counted,
            |number, pause| if pause > 300_000 { 0 } else { 1000 * (number - 1) },
        );
        let evidence = &misses(&got).unwrap()["evidence"];
        assert_eq!([&evidence["cause"], &evidence["source"]], ["eviction", source]);
        // Turns 3 and 6 of each session lose 2,000 and 5,000 tokens.
        let near =
            |key: &str, want: f64| (evidence[key].as_f64().unwrap() / want - 1.0).abs() < 0.06;
        assert!(
            near("recomputed_tokens", 28_000.0)
                && near("cost_ms", 2800.0)
                && near("hit_rate", 21.0 / 36.0),
            "{evidence}"
        );
        assert!(
            misses(&got).unwrap()["message"].as_str().unwrap().contains("after pauses of about 40")
        );
    }
}

#[test]
fn a_cause_is_named_only_where_the_run_shows_it() {
    let cause = |is_counted, cached: fn(u32) -> u32| {
        let got = taking_turns(is_counted, |number, _| cached(number));
        misses(&got).map(|finding| finding["evidence"]["cause"].clone())
    };
    for is_counted in [true, false] {
        assert_eq!(cause(is_counted, |number| 1000 * (number - 1) - 20), None);
        // A full cache would give the same as none.
        assert_eq!(cause(is_counted, |_| 0), Some("unknown".into()));
    }
    // Two replicas in turn each have the context of the turn before last.
    assert_eq!(cause(true, |number| 1000 * (number - 2)), Some("routing".into()));
}

#[test]
fn times_that_do_not_follow_the_prompts_give_no_hit_rate() {
    let requests = (0..40).map(|at: u64| {
        let (number, sent) = (at as u32 % 8, at * 2000);
        let new_tokens = [100, 3000, 700][at as usize % 3];
        turn(
            at / 8,
            number as u16 + 1,
            [sent, sent + 500 + at % 5, sent + 900],
            3000 * number + new_tokens,
            3000 * number,
        )
    });
    assert!(summary(8, requests.collect())["sessions"]["cache_hit_rate"].is_null());
}

#[test]
fn the_same_few_cached_tokens_in_every_turn_show_where_the_prompt_changes() {
    let got = taking_turns(true, |_, _| 48);
    let found = misses(&got).unwrap();
    assert_eq!(found["evidence"]["cause"], "prompt-changes");
    assert!(found["message"].as_str().unwrap().contains("the prompt changes after token 48"));
}
