//! > You asked for 10 requests per second and 5 went out. Requests waited 752 ms on average, and up to 1.5 s, for a place
//! > under --concurrency 1. Latencies from the send leave that out; those from due, and SLOs, count it. Lower --rate, or
//! > drop the cap to let the server queue them.
//!
//! **What it means.** Requests waited in the client, so the server got a lighter load than you asked for. TTFT leaves out
//! that wait, and `ttft_from_due` includes it.
//!
//! **What to do.** Lower `--rate`, or remove the `--concurrency` cap.
//!
//! **Rule.** The load is an open loop, and one of these holds:
//!
//! - Requests were sent at under 90% of the scheduled rate, and sending took over 100 ms longer than planned.
//! - At least two requests were never sent, and they number over a tenth of those that were.
//! - The mean wait in the client is over 100 ms, and over a quarter of the mean end-to-end latency.
//! - Another tool's file shows it by its totals, as follows.
//!
//! ### Files with no due times
//!
//! Another tool's file may give a rate but no due times. tokentime then compares the run's duration with the planned one,
//! which is requests / rate. It allows 30% more, plus three standard deviations of chance, plus three times a typical
//! request's latency. A backlog swells that, so the time after the first token is used, or the latency at a sweep's lowest rate if that is less. If the run took longer than that, the result is:
//!
//! - `rate-not-met`, if the client had a concurrency limit that was at least half full on average. For this case, the
//!   longest latency replaces the three typical ones if it is shorter.
//! - Otherwise `overload`, if the longest latency is at least half of the overrun. That shows a backlog.
//! - Otherwise only a note, which says that the duration does not fit the rate.
//!
//! inference-perf's summary states how long requests waited in the client. It gets `rate-not-met` if the mean wait is over
//! 100 ms, and over 25% of the mean end-to-end latency.

use serde_json::json;
use tokentime_analysis::thresholds::{LARGE, NOTABLE, NOTICEABLE_MS};
use tokentime_analysis::{Cause, ratio};
use tokentime_record::Load;

use crate::words::{duration, round_rate};
use crate::{Case, Code, Finding, advice};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    in_requests(case).or_else(|| sent_late(case)).or_else(|| lasted_long(case))
}

fn in_requests(case: &Case) -> Option<Finding> {
    let Load::Open { rate: asked, cap, .. } = case.figures.run.workload.load else { return None };
    let sends = || {
        case.rows
            .iter()
            .filter(|row| row.is_first_turn())
            .filter_map(|row| Some((row.due, row.sent?)))
    };
    let (first_due, first_sent) = sends().next()?;
    let (last_due, last_sent) = sends().next_back()?;
    let planned = last_due.past(first_due);
    let taken = last_sent.past(first_sent);
    let wait = case.figures.latency_ms.client_wait?;
    let unsent = case.figures.outcome.unsent_requests;

    let fell_behind = planned.secs() < (1.0 - NOTABLE) * taken.secs()
        && taken.saturating_sub(planned).millis() > NOTICEABLE_MS;
    let left_many_unsent =
        unsent > 1 && unsent as f64 > NOTABLE * case.figures.requests.total as f64;
    let waited_long =
        case.figures.latency_ms.e2e.is_some_and(|e2e| is_long_wait(wait.mean, e2e.mean));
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
        None if case.figures.run.server.in_process => {
            ("for the engine to take them".into(), "Lower ‹rate›.")
        }
        None => ("for the client or a connection".into(), "Lower ‹rate›."),
    };
    let message = format!(
        "You asked for {asked} requests/s{went}. Requests waited {} on average, and up to {}, {cause}. Latencies from the send leave that out; those from due, and SLOs, count it. {remedy}",
        duration(wait.mean),
        duration(wait.max),
    );
    let evidence = json!({
        "asked_per_s": asked,
        "sent_per_s": achieved,
        "client_wait_ms": wait.mean,
        "unsent_requests": unsent,
    });
    let suggestion = achieved.and_then(|achieved| advice::lower_rate(case, achieved.min(asked)));
    Some(Finding::warning(Code::RateNotMet, message, evidence).with_suggestion(suggestion))
}

/// Whether a mean wait in the client matters beside the mean end-to-end latency.
fn is_long_wait(wait_ms: f64, e2e_ms: f64) -> bool {
    wait_ms > NOTICEABLE_MS && wait_ms > LARGE * e2e_ms
}

/// The file's summary says how long requests waited in the client.
fn sent_late(case: &Case) -> Option<Finding> {
    let origin =
        case.figures.imported.as_ref().map(|file| &file.origin).filter(|one| !one.covers_run)?;
    let Load::Open { rate: asked_per_s, .. } = origin.load? else { return None };
    let stated = &origin.stated;
    let client_wait_ms = stated.client_wait_ms?.mean?;
    if !is_long_wait(client_wait_ms, stated.e2e_ms?.mean?) {
        return None;
    }
    let sent_per_s = stated.sent_per_s;
    let went = sent_per_s.map(|rate| format!(" and {rate:.2} went out"));
    let message = format!(
        "{asked_per_s} requests/s were asked for{}. Requests waited {} on average in the client, and the latencies leave that wait out. The client was at its concurrency limit, or too busy. Lower the rate, or give the client more workers.",
        went.unwrap_or_default(),
        duration(client_wait_ms)
    );
    let evidence = json!({
        "asked_per_s": asked_per_s,
        "sent_per_s": sent_per_s,
        "client_wait_ms": client_wait_ms,
        "unsent_requests": 0,
    });
    Some(Finding::warning(Code::RateNotMet, message, evidence))
}

fn lasted_long(case: &Case) -> Option<Finding> {
    let off = case.figures.imported.as_ref()?.off_schedule?;
    let Cause::Cap(cap) = off.cause else { return None };
    let cause = format!(
        "Requests waited in the client, under its concurrency limit of {cap}, and its latencies leave that wait out."
    );
    let (message, evidence) = advice::for_long_run(case, off, &cause)?;
    Some(Finding::warning(Code::RateNotMet, message, evidence))
}
