//! Every gate trips, and says so when it cannot judge. The runs are written by hand, so no clock matters.

use serde_json::json;
use tokentime_record::*;

use crate::mock::{Mock, fine, status};
use crate::tool::*;

/// Stores a run of one request at a time, each with 11 tokens. `times` gives a request's TTFT and gap in ms.
pub(crate) fn store(tool: &Tool, name: &str, count: u64, times: impl Fn(u64) -> (u64, u64)) {
    store_with(tool, name, count, times, |_| {});
}

pub(crate) fn store_with(
    tool: &Tool,
    name: &str,
    count: u64,
    times: impl Fn(u64) -> (u64, u64),
    alter: impl Fn(&mut Manifest),
) {
    let mut at = RunTime::START;
    let request = |index| {
        let ((ttft, gap), sent) = (times(index), at);
        at = sent + Nanos::from_millis(ttft + 10 * gap);
        Request {
            index,
            due: sent,
            sent: Some(sent),
            first_token: Some(sent + Nanos::from_millis(ttft)),
            first_answer: Some(sent + Nanos::from_millis(ttft)),
            end: at,
            streamed: true,
            output_tokens: Some(11),
            gaps: vec![gap * 1_000_000; 10],
            ..Request::default()
        }
    };
    let requests = (0..count).map(request).collect();
    let mut manifest = Manifest::starting_at(std::time::SystemTime::now());
    manifest.workload.stream = true;
    alter(&mut manifest);
    let log = vec![Entry::End { at, ending: Ending::Done, error: None }];
    RunWriter::store(&tool.path(name), &Run::new(manifest, log, requests)).unwrap();
}

#[test]
fn each_metric_has_a_gate_that_trips() {
    let tool = Tool::new();
    store(&tool, "base", 100, |_| (100, 10));
    store(&tool, "slow", 100, |_| (300, 20));
    let metrics = "ttft tpot e2e per_token output_tokens_per_s ttft_p50 ttft_p99 tpot_p99 itl_p99 e2e_p99 attainment";
    for metric in metrics.split(' ') {
        let gate = |runs: &str, what: &str| {
            tool.call(&format!("compare {runs} --slo ttft=200ms --fail-if {metric}={what}"))
        };
        let tripped = gate("base slow", "worse");
        assert_eq!(
            (tripped.code, tripped.err),
            (Some(1), format!("The gate failed: {metric} is worse.\n"))
        );
        let codes = [("slow base", "better"), ("slow base", "worse"), ("base base", "worse")]
            .map(|(runs, what)| gate(runs, what).code.unwrap());
        assert_eq!(codes, [1, 0, 0], "{metric}");
    }
    let without_slos = tool.call("compare base slow --fail-if attainment=worse");
    assert_eq!(
        (without_slos.code, without_slos.err.as_str()),
        (Some(1), "The gate failed: attainment was not measured.\n")
    );
}

#[test]
fn a_bare_gate_fails_on_a_tail_though_the_mean_is_better() {
    let tool = Tool::new();
    store(&tool, "base", 1000, |_| (100, 10));
    store(&tool, "new", 1000, |index| (if index % 25 == 24 { 500 } else { 50 }, 10));
    let ran = tool.call("compare base new --slo ttft:p99=200ms --fail-if worse");
    let text = Vec::from_iter(ran.out.split_whitespace()).join(" ");
    for want in [
        "Verdict New misses the SLO p99 TTFT ≤ 200ms (500 ms), which the base meets (100 ms).",
        "New is worse in p99 TTFT (5.0×)",
        "New is better in TTFT (-32.0%)",
    ] {
        assert!(text.contains(want), "{want}: {text}");
    }
    assert_eq!(
        (ran.code, tool.call("compare base new --fail-if ttft_p99=worse").code),
        (Some(1), Some(1))
    );
}

#[test]
fn a_gate_that_cannot_judge_says_so() {
    let tool = Tool::new();
    store(&tool, "base", 10, |index| (100 + index * 37 % 200, 10));
    store(&tool, "new", 10, |index| (100 + index * 71 % 240, 10));
    let ran = tool.call("compare base new --fail-if ttft=worse");
    assert!(
        ran.code == Some(0) && ran.err.starts_with("The gate could not judge: ttft ("),
        "{}",
        ran.err
    );
    assert_eq!(tool.call("compare base new --fail-if tpot=worse").err, "");
    assert_eq!(tool.call("compare base new --fail-if unclear").code, Some(1));
}

#[test]
fn fail_under_watches_statistics_too() {
    let tool = Tool::new();
    store(&tool, "run", 100, |index| (100 + index, 10));
    // TTFT goes from 100 to 199 ms.
    let slos = [
        "ttft:mean=150ms",
        "ttft:mean=149ms",
        "ttft:p90=190ms",
        "ttft:p99=190ms",
        "itl:p99=10ms",
        "itl:p99=9ms",
        "ttft=150ms",
        "ttft:p100=1s",
        "itl:p42=1s",
        "ttft:p99",
    ];
    let code = |slo| tool.call(&format!("report run --slo {slo} --fail-under 99%")).code.unwrap();
    assert_eq!(slos.map(code), [0, 1, 0, 1, 0, 1, 1, 2, 2, 2]);
}

#[test]
fn several_runs_give_one_table_with_the_best_marked() {
    let tool = Tool::new();
    for (name, times) in [("base", (100, 10)), ("early", (50, 12)), ("fluent", (101, 4))] {
        store(&tool, name, 20, |_| times);
    }
    let ran = tool.call("compare base early fluent --fail-if tpot=worse");
    assert_eq!(
        (ran.code, ran.err.as_str()),
        (Some(1), "The gate failed for early: tpot is worse.\n")
    );
    let row = |letter| {
        Vec::from_iter(
            ran.out.lines().find(|line| line.starts_with(letter)).unwrap().split_whitespace(),
        )
        .join(" ")
    };
    assert_eq!(row("B  "), "B *50.00 *50.00 12.00 12.00 170.0 64.71 early");
    assert_eq!(row("C  "), "C 101.0 101.0 *4.00 *4.00 *141.0 *78.01 fluent");
    let got = tool.call("compare base early fluent --format json").json();
    assert_eq!(
        [&got["metrics"]["ttft"]["ratio"], &got["comparisons"][1]["metrics"]["tpot"]["ratio"]],
        [&json!(0.5), &json!(0.4)]
    );
}

fn words(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[test]
fn a_bare_gate_fails_on_a_rare_slow_request_and_on_a_large_change_in_few() {
    let tool = Tool::new();
    store(&tool, "base", 1000, |_| (40, 10));
    store(&tool, "tail", 1000, |index| (if index % 50 == 49 { 300 } else { 35 }, 10));
    store(&tool, "few", 4, |_| (20, 10));
    store(&tool, "far", 4, |_| (200, 10));
    let code = |runs| tool.call(&format!("compare {runs} --fail-if worse")).code.unwrap();
    assert_eq!(["base tail", "few far", "few few", "far few"].map(code), [1, 1, 0, 0]);
}

#[test]
fn failures_are_in_the_verdict_and_trip_the_gate() {
    let (tool, sound) = (Tool::new(), Mock::new(fine));
    let failing = Mock::new(|seen| match seen.number % 27 {
        26 => status(500, json!({"error": "oops"})),
        _ => fine(seen),
    });
    let flags = "--concurrency 1 --requests 192 --warmup 0 --out ab --fail-if failures=worse";
    let ran = tool.call(&format!("ab {} {} {flags}", sound.url, failing.url));
    assert!(words(&ran.out).contains("New failed 7 requests (3.6%)"), "{}", ran.out);
    assert!(ran.code == Some(1) && ran.err.contains("failures is worse"), "{}", ran.err);
    let got = tool.call("compare ab/concurrency-1/A ab/concurrency-1/B --format json").json();
    assert_eq!([&got["base_failed"], &got["new_failed"]], [0, 7]);
}

#[test]
fn a_missed_statistic_is_a_miss_in_every_form() {
    let tool = Tool::new();
    store(&tool, "run", 100, |_| (50, 10));
    let report =
        |flags: &str| tool.call(&format!("report run --slo ttft:p99=10ms --slo tpot=50ms {flags}"));
    let slo = &report("--format json").json()["slo"];
    assert_eq!(
        [&slo["met"], &slo["reason"], &slo["goodput_requests_per_s"]],
        [&json!(false), &json!("statistic"), &json!(0.0)]
    );
    for format in ["text", "markdown", "html"] {
        let page = report(&format!("--format {format}")).out;
        assert!(page.to_lowercase().contains("missed") && !page.contains("100% met"), "{page}");
    }
    assert_eq!(report("--fail-under 99%").code, Some(1));
}

/// One run for each night, whose gaps between tokens take so many ms.
fn store_nights(tool: &Tool, gaps: impl IntoIterator<Item = u64>) {
    for (night, gap) in gaps.into_iter().enumerate() {
        let day = std::time::UNIX_EPOCH + std::time::Duration::from_secs(86_400 * night as u64);
        let dated = |run: &mut Manifest| run.started_at = Manifest::starting_at(day).started_at;
        store_with(tool, &format!("nights/{night:02}"), 100, |_| (100, gap), dated);
    }
}

#[test]
fn a_history_names_a_change_and_its_undoing() {
    let tool = Tool::new();
    store_nights(&tool, [8, 8, 12, 12, 8]);
    let got = tool.call("report nights --format json").json();
    let of_tpot = got["changes"].as_array().unwrap().iter().filter(|one| one["metric"] == "tpot");
    let changes = Vec::from_iter(of_tpot.map(|one| json!([one["run"], one["verdict"]])));
    assert_eq!(changes, [json!(["02", "worse"]), json!(["04", "better"])]);
    assert_eq!(tool.call("report nights --fail-if worse").code, Some(0));
}

#[test]
fn a_history_fails_its_gate_on_a_slow_creep() {
    for (nights, growth, want) in [(3, 1.025, 1), (12, 1.025, 1), (12, 1.0, 0), (12, 0.975, 0)] {
        let tool = Tool::new();
        store_nights(&tool, (0..nights).map(|night| (1000.0 * f64::powi(growth, night)) as u64));
        let ran = tool.call("report nights --fail-if worse");
        assert_eq!(ran.code, Some(want), "{nights} at {growth}: {}", ran.err);
    }
}
