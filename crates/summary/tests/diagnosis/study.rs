//! A seeded study: varied runs with a planted cause or none. `--nocapture` shows its table.
//! A run fails for a missing cause, for any other warning, and for a wrong limit or remedy.

use rand::RngExt;
use rand_chacha::ChaCha8Rng as Rng;
use serde_json::Value;
use tokentime_record::{Arrival, Load};
use tokentime_sim::Timing;

use crate::causes::*;
use crate::world::*;

const RUNS_PER_CAUSE: u64 = 20;
const HEALTHY_RUNS: u64 = 150;
const SILENT_RUNS: u64 = 80;
const STEP_RUNS_PER_CAUSE: u64 = 15;

fn describe(world: &World, played: &Played) -> String {
    let engine = &world.engine;
    let timing = match (engine.timing, played.true_steps) {
        (Timing::Batching(costs), Some(steps)) => format!(
            "{:?}, step {:.1} ms, budget {:?}, noise {}, prefill {:.2} of TPOT, {} preemptions",
            engine.policy,
            costs.step.millis(),
            engine.max_batched_tokens,
            engine.noise,
            steps.prefill_share_of_tpot,
            played.preemptions
        ),
        (timing, _) => format!("{timing:?}"),
    };
    format!(
        "{:.1?}, {:?}, {} slots, {timing}, interval {}, speeds {:.2?}, {} like {:?}",
        world.load,
        world.reports,
        engine.max_seqs,
        engine.stream_interval,
        engine.replica_speeds,
        world.lengths.len(),
        &world.lengths[..2]
    )
}

/// The right values of `limit.kind`, given what a client can see. `none` stands for no limit.
fn right_kinds(limit: Limit, world: &World) -> &'static [&'static str] {
    let has_metrics = world.reports == Reports::Metrics;
    let has_kv_gauge = has_metrics && world.engine.kv_tokens.is_some();
    // If no two requests fit in the place of one, a full cache may also hold a constant count.
    let totals = || world.lengths.iter().map(|&(input, output)| input + output);
    let has_like_lengths = totals().max() < totals().min().map(|least| 2 * least);
    let hides_slots_or_cache = has_like_lengths && !has_kv_gauge;
    match limit {
        // Requests that arrive together do wait a little, for each other's prefill.
        Limit::Nothing => &["none", "prefill", "unknown"],
        Limit::Slots if hides_slots_or_cache => &["slots", "unknown"],
        Limit::Slots => &["slots"],
        Limit::KvCache if hides_slots_or_cache => &["kv-cache", "unknown"],
        Limit::KvCache => &["kv-cache"],
        Limit::Prefill => &["prefill"],
        Limit::FrontEnd if has_metrics => &["front-end"],
        Limit::FrontEnd => &["front-end", "unknown", "none"],
    }
}

fn check_warnings(cause: Cause, world: &World, summary: &Value) -> Result<(), String> {
    let may_be_quiet = cause.codes.is_empty()
        || (cause.limit == Limit::FrontEnd && world.reports != Reports::Metrics);
    match &warnings(summary)[..] {
        [] if may_be_quiet => Ok(()),
        [code] if cause.codes.contains(code) => Ok(()),
        found if found.iter().any(|code| cause.codes.contains(code)) => {
            Err(format!("extra warning in {found:?}"))
        }
        found => Err(format!("found {found:?}")),
    }
}

fn check_remedy(cause: Cause, world: &World, summary: &Value) -> Result<(), String> {
    let kind = summary["limit"]["kind"].as_str().unwrap_or("none");
    let slots = &summary["batch"]["slots"];
    let findings = summary["findings"].as_array().unwrap();
    let says = |text| findings.iter().any(|one| one["message"].as_str().unwrap().contains(text));
    let may_be_slots = matches!(kind, "slots" | "unknown") && cause.limit != Limit::Nothing;
    let must_advise_slots = kind == "slots" && warnings(summary) == ["server-queueing"];
    let mistakes = [
        (!right_kinds(cause.limit, world).contains(&kind), "wrong limit"),
        (!may_be_slots && !slots.is_null(), "counts slots"),
        (cause.limit == Limit::Slots && *slots != world.engine.max_seqs, "wrong count of slots"),
        (!may_be_slots && says("--max-num-seqs"), "advises --max-num-seqs"),
        (must_advise_slots && !says("--max-num-seqs"), "does not name --max-num-seqs"),
        (kind == "kv-cache" && !says("KV cache"), "does not name the KV cache"),
    ];
    match mistakes.into_iter().find(|&(is_made, _)| is_made) {
        Some((_, mistake)) => Err(format!("{mistake} (limit {kind}, slots {slots})")),
        None => Ok(()),
    }
}

/// Counts the runs that pass `check`, and prints a line for each of the others.
fn count_right(
    salt: u64,
    count: u64,
    cause: Cause,
    check: impl Fn(&World, &Played) -> Result<(), String>,
) -> u64 {
    let mut right = 0;
    for (number, (world, played)) in trials(salt, count, cause).enumerate() {
        match check(&world, &played) {
            Ok(()) => right += 1,
            Err(why) => println!("{} {number}: {why}: {}", cause.name, describe(&world, &played)),
        }
    }
    println!("{}: right in {right} of {count}", cause.name);
    right
}

fn count_diagnosed(salt: u64, count: u64, cause: Cause) -> u64 {
    count_right(salt, count, cause, |world, played| {
        let summary = played.summary();
        check_warnings(cause, world, &summary)?;
        check_remedy(cause, world, &summary)
    })
}

#[test]
fn the_planted_cause_is_the_only_warning_and_has_the_right_remedy() {
    let counts: Vec<u64> = (1..)
        .zip(CAUSES)
        .map(|(salt, cause)| count_diagnosed(salt, RUNS_PER_CAUSE, cause))
        .collect();
    let right: u64 = counts.iter().sum();
    assert!(right * 100 >= 95 * RUNS_PER_CAUSE * CAUSES.len() as u64, "{right} right");
    assert!(counts.iter().all(|count| count * 100 >= 75 * RUNS_PER_CAUSE), "{counts:?}");
}

#[test]
fn healthy_runs_stay_quiet() {
    assert!(count_diagnosed(100, HEALTHY_RUNS, HEALTHY) * 100 >= 95 * HEALTHY_RUNS);
}

fn check_steps(world: &World, played: &Played) -> Result<(), String> {
    let truth = played.true_steps.unwrap();
    let summary = played.summary();
    let steps = &summary["steps"];
    if steps.is_null() && world.engine.stream_interval > 1 {
        return Ok(());
    }
    // A step that sends no token cannot be seen, so the count may leave it out.
    let counts = 0.97 * (truth.count - truth.tokenless) as f64..=1.03 * truth.count as f64;
    let is_near = |key, share: f64| steps[key].as_f64().is_some_and(|s| (s - share).abs() <= 0.05);
    let is_right = steps["count"].as_f64().is_some_and(|count| counts.contains(&count))
        && is_near("prefill_share", truth.prefill_share)
        && is_near("paused_share", truth.paused_share);
    if is_right {
        return Ok(());
    }
    let [count, prefill, paused] =
        ["count", "prefill_share", "paused_share"].map(|key| steps[key].as_f64());
    Err(format!("count {count:?}, prefill {prefill:.3?}, paused {paused:.3?} for {truth:.3?}"))
}

#[test]
fn steps_are_counted_within_3_percent_and_their_shares_within_5_points() {
    let batching = Cause { holds: |played| played.true_steps.is_some(), ..HEALTHY };
    let causes = [batching, KV_CACHE, INTERFERENCE, PAUSES, SLOW_REPLICA];
    let right: u64 = (300..)
        .zip(causes)
        .map(|(salt, cause)| count_right(salt, STEP_RUNS_PER_CAUSE, cause, check_steps))
        .sum();
    assert!(right * 100 >= 90 * STEP_RUNS_PER_CAUSE * causes.len() as u64, "{right} right");
}

#[test]
fn a_silent_servers_queue_time_is_inferred_to_within_a_tenth() {
    let silent = |world: &mut World, rng: &mut Rng| {
        world.reports = Reports::Nothing;
        world.engine.stream_interval = 1;
        if rng.random_bool(0.6) {
            return queueing(world, rng);
        }
        let slots = few_slots(world, rng);
        world.load = Load::Open {
            rate: capacity(world, slots) * between(rng, 0.9, 2.0),
            arrival: Arrival::Poisson,
            cap: None,
        };
    };
    let error = |(world, played): (World, Played)| {
        let summary = played.summary();
        let inferred = summary["latency_ms"]["queue"]["mean"].as_f64();
        let error =
            inferred.map_or(f64::INFINITY, |mean| (mean / played.true_queue_ms - 1.0).abs());
        if error > 0.1 {
            println!(
                "inferred {inferred:?} for {:.1}, slots {}: {}",
                played.true_queue_ms,
                summary["batch"]["slots"],
                describe(&world, &played)
            );
        }
        error
    };
    let mut errors: Vec<f64> =
        trials(200, SILENT_RUNS, Cause { plant: silent, ..SLOTS }).map(error).collect();
    errors.sort_by(f64::total_cmp);
    let close = errors.iter().filter(|&&error| error <= 0.1).count() as u64;
    println!(
        "queue time: within 10% in {close} of {SILENT_RUNS}; median error {:.4}, worst {:.4}",
        errors[errors.len() / 2],
        errors[errors.len() - 1]
    );
    assert!(close * 100 >= 95 * SILENT_RUNS);
}
