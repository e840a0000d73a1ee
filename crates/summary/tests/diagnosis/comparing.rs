//! Speculation's figures, and comparisons whose answers follow from arithmetic.

use serde_json::{Value, json};
use tokentime_record::*;
use tokentime_sim::{Costs, Drafting, Timing};
use tokentime_summary::{History, Listed, Metric, compare};
use tokentime_wire::MetricsReader;

use crate::world::*;

pub(crate) fn compared(base: &Played, new: &Played) -> Value {
    json!(compare(&base.analysis(), &new.analysis(), 0.03))
}

fn plain(requests: usize) -> World {
    World::fixed_timing(1, Load::default(), requests)
}

/// Two tokens every 25 ms.
fn speculating(requests: usize, reports: Reports) -> World {
    let mut world = World { reports, ..plain(requests) };
    world.engine.timing = Timing::Fixed { first: MS(100), gap: MS(25) };
    world.engine.drafting =
        Some(Drafting { tokens: 1, acceptance: 1.0, decay: 1.0, cost: Nanos::ZERO });
    world
}

#[test]
fn a_costly_step_loses_by_every_source_even_with_nine_prompts() {
    for (reports, source) in [
        (Reports::Nothing, "inferred"),
        (Reports::Metrics, "prometheus"),
        (Reports::EachRequest, "server"),
    ] {
        let got = compared(&plain(9).play(), &speculating(9, reports).play());
        let (gain, tpot) = (&got["speculation"], &got["metrics"]["tpot"]);
        assert_eq!(
            ["speed_up", "tokens_per_step", "break_even_tokens_per_step", "untouched_share"]
                .map(|key| gain[key].clone()),
            [0.8, 2.0, 2.5, 0.5]
        );
        assert_eq!(
            (&gain["source"], &got["findings"][0]["code"]),
            (&json!(source), &json!("speculation-loses"))
        );
        assert_eq!((&tpot["ratio"], &tpot["verdict"]), (&json!(1.25), &json!("worse")));
    }
}

#[test]
fn four_requests_give_no_interval() {
    let tpot =
        &compared(&plain(4).play(), &speculating(4, Reports::Nothing).play())["metrics"]["tpot"];
    assert_eq!(
        [&tpot["interval"], &tpot["verdict"], &tpot["more_requests"]],
        [&Value::Null, &json!("unclear"), &json!(1)]
    );
}

#[test]
fn with_enough_requests_each_metric_gets_its_verdict() {
    let (base, new) = (plain(12).play(), speculating(12, Reports::EachRequest).play());
    let verdicts = |got: Value| {
        ["ttft", "tpot", "output_tokens_per_s"]
            .map(|metric| got["metrics"][metric]["verdict"].clone())
    };
    assert_eq!(verdicts(compared(&base, &new)), ["same", "worse", "worse"]);
    assert_eq!(verdicts(compared(&new, &base)), ["same", "better", "better"]);
    assert_eq!(compared(&base, &new)["speculation"]["break_even_acceptance_rate"], 1.5);
}

#[test]
fn counters_count_from_their_first_scrape() {
    let (mut played, mut reader) =
        (World { lengths: vec![(32, 26); 10], ..plain(10) }.play(), MetricsReader::default());
    for [drafts, drafted, accepted, first] in [[7, 21, 9, 5], [107, 321, 159, 85]] {
        let series = [
            ("drafts_total", drafts),
            ("draft_tokens_total", drafted),
            ("accepted_tokens_total", accepted),
            ("accepted_tokens_per_pos_total{position=\"0\"}", first),
        ];
        let text =
            series.map(|(name, value)| format!("vllm:spec_decode_num_{name} {value}\n")).concat();
        played.log.push(Entry::Server(reader.read(&text, RunTime::START).unwrap().into()));
    }
    let got = played.summary();
    assert_eq!(
        ["acceptance_rate", "acceptance_length", "tokens_per_step"]
            .map(|key| got["speculation"][key].clone()),
        [0.5, 2.5, 2.5]
    );
    assert_eq!(
        (warnings(&got), &got["speculation"]["acceptance_by_position"]),
        (vec!["synthetic-speculation"], &json!([0.8]))
    );
}

#[test]
fn a_buffer_that_flushes_every_few_tokens_is_not_speculation() {
    let mut played = World { lengths: vec![(32, 40); 3], ..plain(3) }.play();
    for request in &mut played.requests {
        request.gaps = (1..40).map(|gap| if gap % 4 == 0 { 40_000_000 } else { 0 }).collect();
    }
    assert_eq!(played.summary()["speculation"], Value::Null);
}

#[test]
fn other_work_is_not_comparable_but_another_seed_is() {
    let mut short = plain(12);
    short.engine.faults.stop_after = Some(5);
    for (world, want) in [
        (World { load: Load::Closed { concurrency: 2 }, ..plain(12) }, "load"),
        (short, "output lengths"),
    ] {
        assert_eq!(
            compared(&plain(12).play(), &world.play())["findings"][0]["evidence"]["differences"],
            json!([want])
        );
    }
    let mut reseeded = plain(15).play();
    reseeded.manifest.seed = 9;
    assert_eq!(compared(&plain(12).play(), &reseeded)["findings"], json!([]));
}

#[test]
fn the_same_prompts_are_paired_in_any_order() {
    let lengths: Vec<(u32, u32)> =
        [40, 5, 90, 12, 7, 60, 9, 100, 6, 30, 80, 8].map(|output| (32, output)).into();
    let base = World { lengths: lengths.clone(), ..plain(0) }.play();
    let mut new = World { lengths: lengths.into_iter().rev().collect(), ..plain(0) }.play();
    assert_eq!(compared(&base, &new)["metrics"]["e2e"]["verdict"], "unclear");
    new.requests
        .iter_mut()
        .zip(base.requests.iter().rev())
        .for_each(|(request, same)| request.prompt_hash = same.prompt_hash);
    let e2e = &compared(&base, &new)["metrics"]["e2e"];
    assert_eq!((&e2e["verdict"], &e2e["paired"]), (&json!("same"), &json!(true)));
}

#[test]
fn a_queue_that_makes_ttft_many_times_worse_is_found_in_a_short_run() {
    let load = Load::Open { rate: 4.5, arrival: Arrival::Poisson, cap: None };
    for (seed, other) in (0..20).flat_map(|seed| [(seed, seed), (seed, seed + 100)]) {
        let play = |slots, seed| World { seed, ..World::fixed_timing(slots, load, 200) }.play();
        let got = &compared(&play(8, seed), &play(1, other))["metrics"];
        for change in ["ttft", "ttft_p50", "ttft_p99"].map(|metric| &got[metric]) {
            assert!(
                change["ratio"].as_f64() < Some(5.2) || change["verdict"] == "worse",
                "{change}"
            );
        }
    }
}

#[test]
fn an_opening_burst_does_not_hide_a_longer_ttft() {
    let play = |per_token, seed: u32| {
        let prefill_per_token = Nanos::from_micros(per_token);
        let mut world = World::fixed_timing(64, Load::Closed { concurrency: 20 }, 0);
        world.engine.timing = Timing::Batching(Costs { prefill_per_token, ..Costs::default() });
        world.engine.max_batched_tokens = Some(1024);
        world.lengths = (seed..seed + 100).map(|number| (500, 100 + number * 37 % 101)).collect();
        let mut played = world.play();
        played.requests.iter_mut().for_each(|request| request.prompt_hash = None);
        played
    };
    let ttft = &compared(&play(100, 0), &play(200, 500))["metrics"]["ttft"];
    assert_eq!((&ttft["verdict"], &ttft["paired"]), (&json!("worse"), &json!(false)), "{ttft}");
}

#[test]
fn a_steady_closed_loop_has_a_narrow_interval_of_throughput() {
    // Eight users, whose requests all end together: 8 × 11 tokens in every 200 ms.
    let got = World::fixed_timing(8, Load::Closed { concurrency: 8 }, 40).play().summary();
    let [low, high] =
        [0, 1].map(|end| got["intervals"]["output_tokens_per_s"][end].as_f64().unwrap());
    assert!(low <= 440.001 && high >= 439.999 && high / low < 1.03, "{low} to {high}");
}

#[test]
fn a_tail_and_the_attainment_can_be_worse_while_the_mean_is_better() {
    let [mut base, mut new] = [plain(1000).play(), plain(1000).play()];
    // Every TTFT is 100 ms. Now it is 50 ms, but one in 25 takes 500 ms.
    for request in &mut new.requests {
        request.sent = request.first_token.map(|at| at.earlier_by(MS(50)));
        if request.index % 25 == 24 {
            request.sent = request.first_token.map(|at| at.earlier_by(MS(500)));
        }
        request.due = request.sent.unwrap();
    }
    for played in [&mut base, &mut new] {
        played.manifest.slos = vec![Slo::each(SloMetric::Ttft, MS(200))];
    }
    let got = &compared(&base, &new)["metrics"];
    let of = |metric: &str| {
        (got[metric]["ratio"].as_f64().unwrap(), got[metric]["verdict"].as_str().unwrap())
    };
    assert_eq!(
        ["ttft", "ttft_p50", "ttft_p99", "attainment"].map(of),
        [(0.68, "better"), (0.5, "better"), (5.0, "worse"), (0.96, "worse")]
    );
}

#[test]
fn one_seed_pairs_runs_whose_text_differs() {
    let lengths: Vec<(u32, u32)> =
        [40, 5, 90, 12, 7, 60, 9, 100, 6, 30, 80, 8].map(|output| (32, output)).into();
    let play = || World { lengths: lengths.clone(), ..plain(0) }.play();
    let mut new = play();
    new.manifest.workload.prompts.text_seed = Some(7);
    for request in &mut new.requests {
        request.prompt_hash = Some(TextHash::of(&format!("other {}", request.index)));
    }
    let got = compared(&play(), &new);
    assert_eq!((&got["metrics"]["e2e"]["verdict"], &got["findings"]), (&json!("same"), &json!([])));
}

#[test]
fn a_folder_of_runs_shows_where_a_figure_changed() {
    let run = |(day, gap): (u32, u64)| {
        let mut world = plain(12);
        world.engine.timing = Timing::Fixed { first: MS(100), gap: MS(gap) };
        // One day has another load, and must not count as a change.
        world.load = Load::Closed { concurrency: if day == 2 { 2 } else { 1 } };
        let mut played = world.play();
        played.manifest.started_at = format!("2027-01-0{day}T00:00:00Z");
        Listed::new(format!("day {day}"), &played.analysis())
    };
    let days = [(7, 12), (1, 10), (2, 30), (3, 10), (4, 10), (5, 12), (6, 12)];
    let history = History::new(days.map(run).into(), 0.03);
    assert_eq!(Vec::from_iter(history.runs.iter().map(|run| run.series)), [1, 2, 1, 1, 1, 1, 1]);
    let changes = |metric| {
        let own = history.changes.iter().filter(|one| one.metric == metric);
        Vec::from_iter(own.map(|one| (one.run.as_str(), one.change.ratio)))
    };
    assert_eq!([Metric::Tpot, Metric::Ttft].map(changes), [vec![("day 5", 1.2)], vec![]]);
}
