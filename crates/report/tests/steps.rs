//! How the text, the page and the trace show the engine's steps.

use serde_json::{Value, json};
use tokentime_analysis::Source;
use tokentime_infer::{LimitKind, Pauses, Share, Step, TpotParts, TtftParts, Unseen};
use tokentime_record::{Manifest, Nanos, Request, Run, RunTime, Status};
use tokentime_report::{Format, Layout, write};
use tokentime_summary::{Analysis, analyse};

/// When the requests are due. Charts and traces count from here.
const ZERO_MS: u64 = 1000;

fn at(ms: u64) -> RunTime {
    RunTime::from_millis(ZERO_MS + ms)
}

struct Case {
    run: Run,
    analysis: Analysis,
}

impl Case {
    /// Requests sent together share one slot. Each takes 100 ms of prefill and ten steps of 10 ms.
    fn one_slot(requests: u64) -> Self {
        let request = |index: u64| Request {
            index,
            status: Status::Ok,
            due: at(0),
            sent: Some(at(0)),
            first_token: Some(at(200 * index + 100)),
            end: at(200 * index + 200),
            streamed: true,
            input_tokens: Some(50),
            output_tokens: Some(11),
            gaps: vec![10_000_000; 10],
            ..Request::default()
        };
        let run = Run::new(Manifest::default(), Vec::new(), (0..requests).map(request).collect());
        Self { analysis: analyse(&run).unwrap(), run }
    }

    fn with_steps(steps: Vec<Step>) -> Self {
        let mut case = Self::one_slot(5);
        case.analysis.steps = steps;
        case
    }

    fn report(&self, format: Format) -> String {
        let mut out = Vec::new();
        let analyses = std::slice::from_ref(&self.analysis);
        write(std::slice::from_ref(&self.run), analyses, format, Layout::default(), &mut out)
            .unwrap();
        String::from_utf8(out).unwrap()
    }

    /// The text report, without its line breaks and padding.
    fn text(&self) -> String {
        Vec::from_iter(self.report(Format::Text).split_whitespace()).join(" ")
    }

    #[track_caller]
    fn says(&self, want: &str) {
        assert!(self.text().contains(want), "no {want:?} in\n{}", self.report(Format::Text));
    }

    /// The name and the points of each series.
    fn chart(&self, id: &str) -> Option<Vec<(String, Vec<[f64; 2]>)>> {
        let page = self.report(Format::Html);
        let (_, figure) = page.split_once(&format!(r#"<figure id="{id}""#))?;
        let data = figure.split_once(r#"application/json">"#)?.1.split_once("</script>")?.0;
        let chart: Value = serde_json::from_str(data).unwrap();
        let series = |one: &Value| serde_json::from_value(json!([one["name"], one["points"]])).ok();
        chart["series"].as_array()?.iter().map(series).collect()
    }

    /// The trace's events of one phase that are on the engine's tracks.
    fn engine_events(&self, phase: &str) -> Vec<Value> {
        let trace: Value = serde_json::from_str(&self.report(Format::Perfetto)).unwrap();
        let events = trace["traceEvents"].as_array().unwrap().iter();
        events.filter(|event| event["pid"] == 2 && event["ph"] == phase).cloned().collect()
    }
}

fn decode(engine: u8, from_ms: u64, to_ms: u64) -> Step {
    Step {
        engine,
        start: at(from_ms),
        end: at(to_ms),
        count: 1,
        decoding: 3,
        context_tokens: 600,
        ..Step::default()
    }
}

/// The first replica decodes, prefills and pauses. The second gives four steps' tokens at once.
fn two_replicas() -> Vec<Step> {
    vec![
        decode(0, 0, 10),
        Step { has_prefill: true, prefill: Nanos::from_millis(30), ..decode(0, 10, 50) },
        Step { pause: Nanos::from_millis(240), ..decode(0, 50, 300) },
        Step { count: 4, ..decode(1, 20, 100) },
    ]
}

#[test]
fn a_run_with_one_slot_is_explained() {
    // They wait for 0, 200, 400, 600 and 800 ms, and prefill is 100 ms of each one's 200.
    let case = Case::one_slot(5);
    case.says(
        "Waited for a free slot (inferred): 400.0 ms on average; an engine held up to 1 request",
    );
    case.says("Mean TTFT 500.0 ms = 400.0 waiting for room + 100.0 own prefill");
    case.says("Engine steps 55 (inferred)");
}

#[test]
fn one_request_alone_gets_no_lines_on_steps() {
    let text = Case::one_slot(1).text();
    assert!(!text.contains("Mean TPOT") && !text.contains("Engine steps"), "{text}");
}

#[test]
fn tpot_has_the_parts_that_are_known() {
    let unsplit = TpotParts { decoding: 30.0, prefill: 15.0, other: 5.0, ..TpotParts::default() };
    let cases = [
        (
            TpotParts { alone: Some(20.0), batch: Some(10.0), ..unsplit },
            "50.00 ms = 20.00 alone + 10.00 batch and context + 15.00 others' prefill + 5.00 pauses and other",
        ),
        (unsplit, "50.00 ms = 30.00 decoding + 15.00 others' prefill + 5.00 pauses and other"),
        (
            TpotParts { prefill: 0.0, other: 0.01, ..unsplit },
            "30.01 ms = 30.00 decoding Waited for",
        ),
    ];
    let mut case = Case::one_slot(5);
    for (parts, want) in cases {
        case.analysis.summary.deployment.tpot_parts_ms = Some(parts);
        case.says(&format!("Mean TPOT {want}"));
    }
    case.analysis.summary.deployment.tpot_parts_ms = None;
    assert!(!case.text().contains("Mean TPOT"));
}

#[test]
fn ttft_has_its_parts_in_the_text_and_on_the_page() {
    let mut case = Case::one_slot(5);
    case.analysis.summary.deployment.ttft_parts_ms = Some(TtftParts {
        hand_over: None,
        network: Some(10.0),
        step_under_way: 20.0,
        others_prefill: 30.0,
        admission_wait: 40.0,
        own_prefill: 100.0,
    });
    case.says(
        "Mean TTFT 200.0 ms = 10.00 network + 20.00 step under way and front end \
         + 30.00 others' prefill + 40.00 waiting for room + 100.0 own prefill",
    );
    let page = case.report(Format::Html);
    let (_, bar) = page.split_once("Why the mean TTFT is 200.0 ms, as inferred").unwrap();
    let widths = bar.split("flex:").skip(1).take(5).map(|rest| rest.split(';').next().unwrap());
    assert_eq!(Vec::from_iter(widths), ["50.0", "100.0", "150.0", "200.0", "500.0"]);

    case.analysis.summary.deployment.limit.as_mut().unwrap().kind = LimitKind::FrontEnd;
    case.says("40.00 waiting in the front end");
    case.says("Waited for the server's front end");
}

#[test]
fn the_remainder_is_outside_the_engine_unless_the_steps_explain_it() {
    let mut case = Case::one_slot(5);
    case.analysis.summary.deployment.breakdown.outside =
        Some(Share { ms: 20.0, source: Source::Inferred });
    for (step_under_way, is_outside) in [(Some(18.0), false), (Some(2.0), true), (None, true)] {
        case.analysis.summary.deployment.ttft_parts_ms = step_under_way
            .map(|step_under_way| TtftParts { step_under_way, ..TtftParts::default() });
        assert_eq!(case.text().contains("outside the engine"), is_outside, "{step_under_way:?}");
    }
}

#[test]
fn the_line_on_steps_has_only_what_is_known() {
    let mut case = Case::one_slot(5);
    let steps = case.analysis.summary.deployment.steps.as_mut().unwrap();
    steps.count = 1200;
    steps.prefill_share = Some(0.25);
    steps.prefill_chunk_tokens = Some(2048);
    steps.paused_share = Some(0.125);
    steps.pauses =
        Some(Pauses { count: 3, shared_count: 3, median_ms: 9.0, longest_ms: 9.0, period_s: None });
    case.says(
        "Engine steps 1,200 (inferred); prefill took 25% of their time, in chunks of 2,048 tokens; \
         3 pauses took 12.5%",
    );
    case.analysis.summary.deployment.steps.as_mut().unwrap().prefill_share = None;
    case.says("1,200 (inferred); prefill could not be told from decoding");
}

#[test]
fn unseen_steps_get_a_reason_and_no_drawing() {
    let mut case = Case::with_steps(Vec::new());
    case.analysis.summary.deployment.steps = None;
    case.analysis.summary.deployment.steps_unseen = Some(Unseen::TokensBunched);
    case.says("Engine steps not visible: tokens arrived in bunches");
    assert_eq!(case.chart("steps"), None);
    assert!(case.engine_events("M").is_empty());
    case.analysis.summary.latency_ms.itl = None;
    assert!(!case.text().contains("Engine steps"));
}

#[test]
fn the_chart_marks_replicas_prefill_and_pauses() {
    let want = [
        ("Decode, replica 1", [0.01, 10.0]),
        ("Decode, replica 2", [0.1, 20.0]),
        ("With prefill", [0.05, 40.0]),
        ("Pause", [0.3, 250.0]),
    ];
    let want = want.map(|(name, point)| (name.to_owned(), vec![point]));
    assert_eq!(Case::with_steps(two_replicas()).chart("steps").unwrap(), want);
}

#[test]
fn a_fifth_replica_gets_a_second_chart() {
    let case = Case::with_steps((0..5).map(|engine| decode(engine, 0, 10)).collect());
    assert_eq!(case.chart("steps").unwrap().len(), 4);
    assert_eq!(case.chart("steps-2").unwrap()[0].0, "Decode, replica 5");
}

#[test]
fn steps_of_unknown_kind_are_not_called_decode() {
    let mut case = Case::with_steps(vec![decode(0, 0, 10)]);
    case.analysis.summary.deployment.steps.as_mut().unwrap().prefill_share = None;
    assert_eq!(case.chart("steps").unwrap()[0].0, "Step");
    assert_eq!(case.engine_events("X")[0]["name"], "step");
}

#[test]
fn a_long_run_keeps_its_longest_steps() {
    // Steps of 5 ms start 10 ms apart. One takes 9 ms, and a shorter one beside it has a prompt.
    let mut steps = Vec::from_iter((0..300_000).map(|n| decode(0, 10 * n, 10 * n + 5)));
    steps[77_777] = decode(0, 777_770, 777_779);
    steps[77_778].has_prefill = true;
    let case = Case::with_steps(steps);
    let chart = case.chart("steps").unwrap();
    // A third of 6,000 dots, since there may be three kinds.
    assert_eq!(chart[0].1.len(), 2000);
    assert!(chart[0].1.contains(&[777.779, 9.0]));
    assert_eq!(chart[1].1, [[777.785, 5.0]]);
    assert!(case.report(Format::Html).contains("shows 2,001 of 300,000 steps"));

    // A third of 250,000 slices, and the one with a prompt.
    let trace = case.report(Format::Perfetto);
    assert_eq!(trace.matches("context_tokens").count(), 83_333 + 1);
    assert!(trace.contains(r#""dur":9000,"#) && trace.contains("the longest only"));
}

#[test]
fn the_trace_has_a_track_for_each_replica() {
    let case = Case::with_steps(two_replicas());
    let slices = case.engine_events("X");
    let placed = slices.iter().map(|one| json!([one["name"], one["tid"], one["ts"], one["dur"]]));
    let want = json!([
        ["decode", 1, 0, 10_000],
        ["prefill", 1, 10_000, 40_000],
        ["pause", 1, 50_000, 250_000],
        ["decode", 2, 20_000, 80_000],
    ]);
    assert_eq!(Value::from_iter(placed), want);
    assert_eq!(
        slices[1]["args"],
        json!({"requests": 3, "context_tokens": 600, "prefill_ms": 30.0})
    );
    assert_eq!(slices[3]["args"]["steps"], 4);
    let names = case.engine_events("M").into_iter().map(|event| event["args"]["name"].clone());
    assert_eq!(Vec::from_iter(names), ["engine steps (inferred)", "replica 1", "replica 2"]);
}

#[test]
fn the_trace_gives_no_context_without_prompt_lengths() {
    let mut case = Case::with_steps(two_replicas());
    case.analysis.rows[0].input_tokens = None;
    assert_eq!(case.engine_events("X")[0]["args"]["context_tokens"], Value::Null);
}
