//! Whether the load was the one asked for, and whether the server kept up with it.

use std::collections::BTreeSet;

use tokentime_record::{Load, RunTime};

use super::{Code, Evidence, Finding, Suggestion, duration, percent, requests, round_rate};
use crate::distribution::{median, ratio};
use crate::scan::Scan;
use crate::{Row, Summary, growth};

/// The rate is met if this share of it went out.
const MIN_RATE_SHARE: f64 = 0.9;
/// Shorter waits come and go by chance.
const MIN_WAIT_MS: f64 = 100.0;
/// A wait in the client matters from this share of the end-to-end latency.
const NOTABLE_WAIT_SHARE: f64 = 0.25;
/// A suggested rate is this share of the one achieved, which leaves room for bursts.
const SAFE_RATE_SHARE: f64 = 0.8;
/// A wait that grows by this share of the time that passes is a queue that is not being served.
const MIN_WAIT_SLOPE: f64 = 0.05;
/// The wait must also have grown by this factor, from the first quarter to the last.
const MIN_WAIT_FACTOR: f64 = 2.0;
/// Four for each quarter. With fewer, the medians could rise by chance.
const MIN_REQUESTS_FOR_A_TREND: usize = 16;
/// Fewer refusals than this share are listed as errors, but are not called overload.
const MIN_REFUSED_SHARE: f64 = 0.05;

pub(super) fn rate_not_met(summary: &Summary, scan: &Scan) -> Option<Finding> {
    let Load::Open { rate: asked, cap, .. } = summary.run.workload.load else { return None };
    let sends = || {
        scan.rows
            .iter()
            .filter(|row| row.is_first_turn())
            .filter_map(|row| Some((row.due, row.sent?)))
    };
    let (first_due, first_sent) = sends().next()?;
    let (last_due, last_sent) = sends().next_back()?;
    let planned = last_due.past(first_due);
    let taken = last_sent.past(first_sent);
    let wait = summary.latency_ms.client_wait?;
    let unsent = summary.conduct.unsent_requests;

    let fell_behind = planned.secs() < MIN_RATE_SHARE * taken.secs()
        && taken.saturating_sub(planned).millis() > MIN_WAIT_MS;
    let left_many_unsent =
        unsent > 1 && unsent as f64 > (1.0 - MIN_RATE_SHARE) * summary.requests.total as f64;
    let waited_long = summary.latency_ms.e2e.is_some_and(|e2e| is_long_wait(wait.mean, e2e.mean));
    if !(fell_behind || left_many_unsent || waited_long) {
        return None;
    }

    let achieved = ratio((sends().count() - 1) as f64, taken.secs());
    let went = match achieved {
        Some(achieved) if achieved < asked => format!(" and {} went out", round_rate(achieved)),
        _ => String::new(),
    };
    let (cause, remedy) = match cap {
        Some(cap) => (
            format!("for a place under ‹concurrency={cap}›"),
            "Lower ‹rate›, or drop the cap to let the server queue them.",
        ),
        None if summary.run.server.in_process => {
            ("for the engine to take them".into(), "Lower ‹rate›.")
        }
        None => ("for the client or a connection".into(), "Lower ‹rate›."),
    };
    let message = format!(
        "You asked for {asked} requests/s{went}. Requests waited {} on average, and up to {}, {cause}. Latencies from the send leave that out; those from due, and SLOs, count it. {remedy}",
        duration(wait.mean),
        duration(wait.max),
    );
    let evidence = Evidence::SentRate {
        asked_per_s: asked,
        sent_per_s: achieved,
        client_wait_ms: wait.mean,
        unsent_requests: unsent,
    };
    let suggestion = achieved.and_then(|achieved| lower_rate(summary, achieved.min(asked)));
    Some(Finding::warning(Code::RateNotMet, message, evidence).with_suggestion(suggestion))
}

/// Whether a mean wait in the client matters beside the mean end-to-end latency.
pub(super) fn is_long_wait(wait_ms: f64, e2e_ms: f64) -> bool {
    wait_ms > MIN_WAIT_MS && wait_ms > NOTABLE_WAIT_SHARE * e2e_ms
}

/// A rate safely below the one achieved. A trace has no rate to change.
pub(super) fn lower_rate(summary: &Summary, achieved: f64) -> Option<Suggestion> {
    let has_rate = !summary.run.workload.replays_times();
    (has_rate && achieved > 0.0).then(|| Suggestion::Rate(round_rate(achieved * SAFE_RATE_SHARE)))
}

pub(super) fn overload(summary: &Summary, scan: &Scan) -> Option<Finding> {
    refusals(summary).or_else(|| growing_wait(summary, scan))
}

fn refusals(summary: &Summary) -> Option<Finding> {
    let groups = || summary.errors.iter().filter(|group| group.is_overload());
    let refused: u64 = groups().map(|group| group.count).sum();
    let share = ratio(refused as f64, summary.requests.total as f64)
        .filter(|&share| share >= MIN_REFUSED_SHARE)?;
    let answers: BTreeSet<String> = groups()
        .map(|group| match group.http_status {
            Some(status) => status.to_string(),
            None => "an error inside the stream".into(),
        })
        .collect();
    let effect = match summary.requests.ok {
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
        Evidence::Refusals { refused_requests: refused, share },
    ))
}

fn growing_wait(summary: &Summary, scan: &Scan) -> Option<Finding> {
    let Load::Open { rate: asked, .. } = summary.run.workload.load else { return None };
    let workload = &summary.run.workload;
    let asked = if workload.replays_times() { round_rate(asked) } else { asked };
    let rising = if workload.ramp.is_some() { "a ramp up to " } else { "" };
    let rounds = scan.rounds();
    // A round that starts on an idle server always fills up at first, so several need a stricter test.
    if rounds.len() > 1 && !growth::queue_grows(&rounds) {
        return None;
    }
    let waits = waits(&rounds);
    let [(start, first), (_, second), (_, third), (end, last)] = by_quarter(&waits)?;
    let is_growing = first < second.max(third)
        && second < third
        && third < last
        && last > MIN_WAIT_FACTOR * first;
    let is_steep = last - first > MIN_WAIT_MS.max(MIN_WAIT_SLOPE * end.past(start).millis());
    if !(is_growing && is_steep) {
        return None;
    }
    // Counting only finished requests would leave out the work done on those cut off.
    let by_tokens =
        || ratio(summary.throughput.output_tokens_per_s?, summary.tokens.output_per_request?);
    // Between the middles of the first and the last quarter. First tokens took longer by what the wait grew.
    let count = 0.75 * waits.len() as f64 / rounds.len() as f64;
    let arrived = ratio(count, end.past(start).secs())?;
    let by_wait = ratio(count, end.past(start).secs() + (last - first) / 1e3)?;
    let served = by_tokens().or(summary.throughput.requests_per_s)?.min(by_wait);
    // By chance, more can arrive than were asked for.
    let arrived = if round_rate(served) < asked { asked } else { (arrived * 10.0).ceil() / 10.0 };
    let cause = summary
        .limit
        .map_or(String::new(), |limit| format!(" {}", super::limit::account(summary, &limit)));
    let message = format!(
        "The server did not keep up: {rising}{arrived} requests/s arrived and it served about {}. The wait for a first token grew from {} to {}, and would go on growing, so these latencies depend on how long the run was. Lower ‹rate›.{cause}",
        round_rate(served),
        duration(first),
        duration(last),
    );
    let evidence = Evidence::GrowingWait {
        asked_per_s: asked,
        served_per_s: served,
        ttft_ms_by_quarter: [first, second, third, last],
    };
    let suggestion = lower_rate(summary, served.min(asked));
    Some(Finding::warning(Code::Overload, message, evidence).with_suggestion(suggestion))
}

/// When in its round each request was sent, and its TTFT in ms.
fn waits(rounds: &[&[Row]]) -> Vec<(RunTime, f64)> {
    // A request that was cut off before its first token is left out: its real wait is unknown.
    let wait = |(due, row): (RunTime, &Row)| {
        Some((due + row.sent?.past(row.due), row.ttft().or(row.e2e())?.millis()))
    };
    growth::overlaid(rounds).into_iter().filter_map(wait).collect()
}

/// For each quarter of the requests: when its middle one was sent, and its median TTFT in ms.
fn by_quarter(waits: &[(RunTime, f64)]) -> Option<[(RunTime, f64); 4]> {
    if waits.len() < MIN_REQUESTS_FOR_A_TREND {
        return None;
    }
    let quarter = |number: usize| {
        let part = &waits[waits.len() * number / 4..waits.len() * (number + 1) / 4];
        let (middle_sent, _) = part[part.len() / 2];
        Some((middle_sent, median(part.iter().map(|&(_, wait)| wait))?))
    };
    Some([quarter(0)?, quarter(1)?, quarter(2)?, quarter(3)?])
}
