//! > The server did not keep up: 8 requests per second arrived and it served about 5. The wait for a first token grew
//! > from 362 ms to 2.2 s, and would go on growing, so these latencies depend on how long the run was. Lower --rate.
//!
//! **What it means.** Requests arrived faster than the server could serve them. Either its queue grew, so a longer run
//! would show longer latencies. Or it refused requests, so the latencies cover only those that it accepted.
//!
//! **What to do.** Lower the load, or lift [the limit](causes.md#what-requests-waited-for) that the message names.
//! [A search](sweeps.md#searching) finds the highest rate that the server sustains.
//!
//! **Rule.** One of these holds:
//!
//! - At least 5% of the requests were [refused as too many](servers.md#rate-limits).
//! - In an open loop of 12 or more requests, the median TTFT rises through the quarters of the run. From the first
//!   quarter to the last it grows by over 100 ms and over 2% of the time between them. Every request of the last quarter
//!   waits longer than the first quarter's median.
//! - The gap between the first and the second token grows in the same way, and is [slow](#slow-second-token) in half of
//!   the last quarter. The queue is then after the first token, and TTFT does not show it.
//! - The same holds for one class, for proxied traffic, or for the wait that a watched server's queue implies.
//! - Another tool's file shows it [by its totals](#files-with-no-due-times).

use std::collections::BTreeSet;

use serde_json::json;
use tokentime_analysis::thresholds::NOTABLE;
use tokentime_analysis::{Cause, ratio};
use tokentime_infer::{Growth, Queue};
use tokentime_record::Load;

use crate::words::{duration, percent, requests, round_rate};
use crate::{Case, Code, Finding, advice};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    refusals(case).or_else(|| growing_queue(case)).or_else(|| lasted_long(case))
}

fn refusals(case: &Case) -> Option<Finding> {
    let groups = || case.figures.errors.iter().filter(|group| group.is_overload());
    let refused: u64 = groups().map(|group| group.count).sum();
    let share = ratio(refused as f64, case.figures.requests.total as f64)
        .filter(|&share| share >= NOTABLE / 2.0)?;
    let answers: BTreeSet<String> = groups()
        .map(|group| match group.http_status {
            Some(status) => status.to_string(),
            None => "an error inside the stream".into(),
        })
        .collect();
    let effect = match case.figures.requests.ok {
        0 => "",
        _ => " The latencies are those of the rest, so they flatter it.",
    };
    let message = format!(
        "The server turned away {} ({}) with {}.{effect} Lower the load.",
        requests(refused),
        percent(share),
        Vec::from_iter(answers).join(" or ")
    );
    Some(Finding::warning(
        Code::Overload,
        message,
        json!({"refused_requests": refused, "share": share}),
    ))
}

fn growing_queue(case: &Case) -> Option<Finding> {
    let workload = &case.figures.run.workload;
    let (growth, token, key, remedy) = match case.deployment.trend.queue? {
        Queue::BeforeFirstToken(growth) => {
            let cause = case.deployment.limit.map(|limit| advice::for_limit(case, &limit));
            let token = if case.figures.run.is_watched() {
                "a first token (inferred from the queue's length)"
            } else {
                "a first token"
            };
            (growth, token, "ttft_ms_by_quarter", cause)
        }
        Queue::BeforeSecondToken(growth) => {
            let cause = "The queue is after the first token, so TTFT does not show it: add capacity for decoding.";
            (growth, "the second token", "first_gap_ms_by_quarter", Some(cause.into()))
        }
        Queue::Elsewhere => return None,
    };
    let served = served_per_s(case, growth)?;
    let (asked, remedy_for_load) = match workload.load {
        Load::Open { rate, .. } => (
            if workload.replays_times() { round_rate(rate) } else { rate },
            "so these latencies depend on how long the run was. Lower ‹rate›.",
        ),
        _ => ((growth.arrived_per_s * 10.0).ceil() / 10.0, "for as long as this traffic lasts."),
    };
    // By chance, more can arrive than were asked for.
    let arrived = if round_rate(served) < asked {
        asked
    } else {
        (growth.arrived_per_s * 10.0).ceil() / 10.0
    };
    let [first, .., last] = growth.ms_by_quarter.map(duration);
    let message = format!(
        "The server did not keep up: {}{arrived} requests/s arrived and it served about {}. The wait for {token} grew from {first} to {last}, and would go on growing, {remedy_for_load}{}",
        if workload.ramp.is_some() { "a ramp up to " } else { "" },
        round_rate(served),
        remedy.map_or(String::new(), |text| format!(" {text}")),
    );
    let evidence = json!({"asked_per_s": asked, "served_per_s": served, key: growth.ms_by_quarter});
    let suggestion = advice::lower_rate(case, served.min(asked));
    Some(Finding::warning(Code::Overload, message, evidence).with_suggestion(suggestion))
}

fn served_per_s(case: &Case, growth: Growth) -> Option<f64> {
    let (rates, tokens) = (&case.figures.throughput, &case.figures.tokens);
    // Counting only finished requests would leave out the work done on those cut off.
    let by_tokens = || ratio(rates.output_tokens_per_s?, tokens.output_per_request?);
    Some(by_tokens().or(rates.requests_per_s)?.min(growth.arrived_per_s / (1.0 + growth.slope)))
}

fn lasted_long(case: &Case) -> Option<Finding> {
    let off = case.figures.imported.as_ref()?.off_schedule?;
    let Cause::Server = off.cause else { return None };
    let cause = "The server did not keep up, so the latencies depend on how long the run was.";
    let (message, evidence) = advice::for_long_run(case, off, cause)?;
    Some(Finding::warning(Code::Overload, message, evidence))
}
