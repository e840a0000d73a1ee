//! Causes that show in each request's own token times, from runs written out by hand.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tokentime_findings::Code;
use tokentime_record::*;
use tokentime_summary::{Analysis, Point, Sweep, analyse};

use crate::small_runs::finding;
use crate::world::warnings;

fn nanos(ms: f64) -> Nanos {
    Nanos::new((ms * 1e6).round() as u64)
}

/// A reply with one token in each event. Times are in ms.
fn reply(sent: f64, ttft: f64, gaps: &[f64]) -> Request {
    let sent = RunTime::START + nanos(sent);
    let mut request = Request {
        due: sent,
        sent: Some(sent),
        first_token: Some(sent + nanos(ttft)),
        streamed: true,
        input_tokens: Some(100),
        output_tokens: Some(gaps.len() as u32 + 1),
        gaps: gaps.iter().map(|&gap| nanos(gap).get()).collect(),
        ..Request::default()
    };
    request.end = request.last_token().unwrap();
    request
}

/// Each user sends a request when the last one ends. `next` gets the round, the user and the time.
fn rounds(
    users: u32,
    count: u32,
    mut next: impl FnMut(u32, u32, f64) -> Request,
) -> (Load, Vec<Request>) {
    let mut free_at = vec![0.0; users as usize];
    let mut requests = Vec::new();
    for round in 0..count {
        for user in 0..users {
            let request = next(round, user, free_at[user as usize]);
            free_at[user as usize] = request.end.past(RunTime::START).millis();
            requests.push(request);
        }
    }
    (Load::Closed { concurrency: users }, requests)
}

fn analysis((load, mut requests): (Load, Vec<Request>)) -> Analysis {
    requests.sort_by_key(|request| request.sent);
    let requests =
        requests.into_iter().zip(0..).map(|(request, index)| Request { index, ..request });
    let workload = Workload { load, stream: true, ..Workload::default() };
    let end = Entry::End { at: RunTime::START, ending: Ending::Done, error: None };
    analyse(&Run::new(Manifest { workload, ..Manifest::default() }, vec![end], requests.collect()))
        .unwrap()
}

fn summary(run: (Load, Vec<Request>)) -> Value {
    json!(analysis(run).summary)
}

fn with_first(first: f64, later: f64, count: usize) -> Vec<f64> {
    [vec![first], vec![later; count]].concat()
}

#[track_caller]
fn assert_tpot(summary: &Value, want: f64) {
    let got = summary["latency_ms"]["tpot"]["mean"].as_f64().unwrap();
    assert!((got - want).abs() < 1e-6, "TPOT is {got}, not {want}");
}

#[track_caller]
fn assert_quiet(summary: &Value) {
    assert!(warnings(summary).is_empty(), "{}", summary["findings"]);
}

#[test]
fn a_queue_after_the_first_token_is_overload() {
    // Four places of 500 ms each serve 8 requests per second.
    let run = |rate: f64| {
        let mut free_at = [0f64; 4];
        let requests = (0..120).map(|n| {
            let sent = n as f64 * 1e3 / rate;
            let start = free_at[n % 4].max(sent + 50.0);
            free_at[n % 4] = start + 500.0;
            reply(sent, 50.0, &with_first(start - sent - 40.0, 10.0, 49))
        });
        summary((Load::Open { rate, arrival: Arrival::Constant, cap: None }, requests.collect()))
    };
    let got = run(12.0);
    assert_eq!(warnings(&got), ["overload"]);
    let served = finding(&got, "overload")["evidence"]["served_per_s"].as_f64().unwrap();
    assert!((7.5..=8.0).contains(&served), "{served}");
    assert_quiet(&run(7.0));
}

#[test]
fn a_slow_second_token_is_one_finding_at_any_length_and_load() {
    for (users, first) in [(1, 300.0), (8, 300.0), (8, 900.0)] {
        let got = summary(rounds(users, 6, |_, user, at| {
            reply(at, 50.0 + f64::from(user), &with_first(first, 10.0, 20))
        }));
        assert_eq!(warnings(&got), ["slow-second-token"], "{users} users, {first}");
        let want = json!({"share": 1.0, "first_gap_ms": first, "later_gap_ms": 10.0});
        assert_eq!(finding(&got, "slow-second-token")["evidence"], want);
    }
}

#[test]
fn waiting_for_the_prefill_of_the_same_wave_is_not_a_slow_second_token() {
    let got = summary(rounds(8, 6, |_, user, at| {
        let before = 100.0 * f64::from(user);
        reply(at, 100.0 + before, &with_first(710.0 - before, 10.0, 20))
    }));
    assert!(!warnings(&got).contains(&"slow-second-token"));
}

#[test]
fn tokens_held_by_a_parser_are_not_a_pause_or_speculation() {
    let run = |gap: f64, has_running_count: bool| {
        summary(rounds(1, 4, |_, _, at| Request {
            output_tokens: Some(191),
            event_tokens: has_running_count.then(|| [vec![1; 41], vec![150]].concat()),
            finish_reason: Some("tool_calls".into()),
            ..reply(at, 50.0, &[vec![10.0; 40], vec![gap]].concat())
        }))
    };
    for has_running_count in [true, false] {
        let got = run(1500.0, has_running_count);
        assert_quiet(&got);
        assert_tpot(&got, 10.0);
        assert_eq!(finding(&got, "held-tokens")["evidence"]["longest_gap_ms"], 1500.0);
        assert_eq!(
            (&got["stalls"]["stalled_requests"], &got["speculation"]),
            (&json!(0), &Value::Null)
        );
        assert_eq!(warnings(&run(6000.0, has_running_count)), ["stalls"]);
    }
}

#[test]
fn a_proxys_bursts_have_their_true_size_and_the_engines_tpot() {
    for (size, tokens) in [(3, 30), (6, 64), (65, 130), (65, 128)] {
        let arrival = |token: usize| 10.0 * ((token / size + 1) * size).min(tokens) as f64;
        let gaps: Vec<f64> = (1..tokens).map(|token| arrival(token) - arrival(token - 1)).collect();
        let got = summary(rounds(1, 4, |_, _, at| reply(at, 40.0 + arrival(0), &gaps)));
        assert_eq!(warnings(&got), ["buffered-stream"], "{size} of {tokens}");
        assert_eq!(finding(&got, "buffered-stream")["evidence"]["burst_events"], size);
        assert_tpot(&got, 10.0);
    }
}

#[test]
fn a_fixed_number_of_tokens_in_an_event_is_a_stream_interval() {
    let run =
        |sizes: &dyn Fn(u32) -> Vec<u32>, gap: &dyn Fn(u32) -> f64, has_running_count: bool| {
            summary(rounds(1, 6, |round, _, at| {
                let sizes = sizes(round);
                Request {
                    output_tokens: Some(1 + sizes.iter().sum::<u32>()),
                    event_tokens: has_running_count.then(|| [&[1], &sizes[..]].concat()),
                    ..reply(at, 50.0, &Vec::from_iter(sizes.iter().map(|&size| gap(size))))
                }
            }))
        };
    for has_running_count in [true, false] {
        for interval in [2, 8, 20] {
            let sizes = |round| [vec![interval; 12], vec![1 + round % interval]].concat();
            let got = run(&sizes, &|size| 10.0 * f64::from(size), has_running_count);
            assert_quiet(&got);
            assert_tpot(&got, 10.0);
            assert_eq!(got["speculation"], Value::Null);
            // Thirteen events of 19 also hold 241 to 246 tokens.
            let least = if interval == 20 && !has_running_count { 19 } else { interval };
            let evidence = &finding(&got, "stream-interval")["evidence"];
            assert_eq!(evidence["tokens_per_event"], json!([least, interval]));
        }
        let got = run(&|_| [1, 4, 2, 3].repeat(10), &|_| 25.0, has_running_count);
        assert_eq!(got["speculation"]["tokens_per_step"], 2.5);
    }
}

#[test]
fn nagles_delay_is_told_from_a_prefill_of_40_ms() {
    let run = |first: f64, gap: f64, is_held: bool| {
        summary(rounds(1, 10, |round, _, at| {
            let release = if is_held && round > 0 { 43.0 } else { 0.0 };
            let arrival = |token: u32| (first + gap * f64::from(token)).max(release);
            let gaps: Vec<f64> = (1..12).map(|token| arrival(token) - arrival(token - 1)).collect();
            Request {
                connect: (round == 0).then(|| nanos(0.1)),
                headers: Some(RunTime::START + nanos(at + 1.0)),
                ..reply(at, arrival(0), &gaps)
            }
        }))
    };
    for (first, gap) in [(10.0, 5.0), (10.0, 50.0), (30.0, 5.0)] {
        assert_eq!(warnings(&run(first, gap, true)), ["nagle-delay"], "{first}, {gap}");
    }
    assert_tpot(&run(10.0, 5.0, true), 5.0);
    assert_quiet(&run(43.0, 5.0, false));
}

#[test]
fn a_cost_paid_once_is_a_cold_start() {
    // The first user has a token before the first batch of two is compiled.
    let got = summary(rounds(8, 14, |round, user, at| match (round, user) {
        (0, 0) => reply(at, 16.0, &with_first(2010.0, 10.0, 19)),
        (0, _) => reply(at, 2016.0, &[10.0; 20]),
        _ => reply(at, 16.0, &[10.0; 20]),
    }));
    assert_eq!(warnings(&got), ["cold-start"]);
    let want = json!({"source": "inferred", "cost_ms": 2016.0, "affected_requests": 8, "ttft_ms_without": 16.0, "e2e_ms_without": 216.0});
    assert_eq!(finding(&got, "cold-start")["evidence"], want);
}

#[test]
fn an_opening_queue_is_not_a_cold_start() {
    type Opening = fn(u32, f64) -> Request;
    let cases: [(&str, f64, Opening); 4] = [
        ("one prefill of all", 250.0, |_, at| reply(at, 2000.0, &[10.0; 100])),
        ("prefills in turn", 250.0, |user, at| {
            reply(at, 250.0 * f64::from(user + 1), &[10.0; 100])
        }),
        ("four slots", 16.0, |user, at| {
            reply(at, 16.0 + 1016.0 * f64::from(user / 4), &[10.0; 100])
        }),
        ("long prompts", 16.0, |_, at| Request {
            input_tokens: Some(2000),
            ..reply(at, 2000.0, &[10.0; 100])
        }),
    ];
    for (name, ttft, opening) in cases {
        let got = summary(rounds(8, 6, |round, user, at| match round {
            0 => opening(user, at),
            _ => reply(at, ttft, &[10.0; 100]),
        }));
        assert!(!warnings(&got).contains(&"cold-start"), "{name}");
    }
}

#[test]
fn a_slowdown_by_a_sixth_is_not_steady_and_a_growing_context_is() {
    // From the share of the run that has passed: the gap, and the prompt's length.
    type Shape = fn(f64) -> (f64, f64);
    let cases: [(&str, Shape, bool); 5] = [
        ("a step", |part| (if part < 0.5 { 12.0 } else { 14.0 }, 100.0), true),
        ("a slope", |part| (12.0 + 2.2 * part, 100.0), true),
        ("a twentieth", |part| (12.0 + 0.6 * part, 100.0), false),
        ("noise", |_| (12.0, 100.0), false),
        ("a growing context", |part| (12.0 + 12.0 * part, 100.0 + 8000.0 * part), false),
    ];
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    for (name, shape, want) in cases {
        let got = summary(rounds(4, 60, |round, _, at| {
            let (gap, input) = shape(f64::from(round) / 59.0);
            let gaps: Vec<f64> = (0..30).map(|_| gap * rng.random_range(0.95..1.05)).collect();
            Request { input_tokens: Some(input as u32), ..reply(at, 50.0, &gaps) }
        }));
        assert_eq!(warnings(&got).contains(&"not-steady"), want, "{name}");
    }
}

#[test]
fn a_sweep_says_when_throughput_falls_and_not_when_it_levels_off() {
    let falls = |gaps: [f64; 3]| {
        let point = |(users, gap): (u32, f64)| {
            let setting = PointSetting::from_iter([("concurrency".to_string(), json!(users))]);
            let run = rounds(users, 10, |_, _, at| reply(at, gap, &[gap; 9]));
            Point::new(StartedPoint { folder: String::new(), setting }, analysis(run))
        };
        let sweep =
            Sweep::new(&SweepPlan::default(), [2, 4, 8].into_iter().zip(gaps).map(point).collect());
        sweep
            .findings
            .iter()
            .find(|found| found.code == Code::ThroughputFalls)
            .map(|found| json!(found.evidence))
    };
    let want = json!({"loads": [4.0, 8.0], "output_tokens_per_s": [400.0, 200.0]});
    assert_eq!(falls([10.0, 10.0, 40.0]), Some(want));
    assert_eq!(falls([10.0, 10.0, 21.0]), None);
}

#[test]
#[ignore = "needs the recorded runs under TOKENTIME_SHARED"]
fn real_vllm_runs_with_other_causes_have_none_of_these() {
    use Code::*;
    let shared = std::path::PathBuf::from(std::env::var_os("TOKENTIME_SHARED").unwrap());
    for entry in std::fs::read_dir(shared.join("lab/runs")).unwrap() {
        let folder = entry.unwrap().path();
        let got = analyse(&Run::open(&folder).unwrap()).unwrap().summary;
        let has = |code| got.findings.iter().any(|found| found.code == code);
        for code in [SlowSecondToken, ColdStart, NagleDelay, HeldTokens, BufferedStream, NotSteady]
        {
            assert!(!has(code), "{code} in {}", folder.display());
        }
        assert_eq!(has(StreamInterval), folder.ends_with("interval"), "{}", folder.display());
        assert!(got.deployment.speculation.is_none());
    }
}
