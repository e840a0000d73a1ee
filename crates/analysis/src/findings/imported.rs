//! Findings from another tool's file that has only a summary, or no send times.

use tokentime_record::{Load, Statistics};

use super::load::is_long_wait;
use super::{Code, Evidence, Finding, Severity, duration, round_rate};
use crate::Summary;
use crate::imported::{Cause, OffSchedule};
use crate::scan::Scan;

pub(super) fn impossible_time(summary: &Summary, _: &Scan) -> Option<Finding> {
    let origin = &summary.imported.as_ref()?.origin;
    Some(Finding::warning(
        Code::ImpossibleTiming,
        origin.impossible.clone()?,
        Evidence::ImportedFrom { tool: origin.tool },
    ))
}

/// If the file lists every request, `streams::buffered` judges those instead.
pub(super) fn buffered(summary: &Summary, _: &Scan) -> Option<Finding> {
    let origin = &summary.imported.as_ref()?.origin;
    if !origin.came_whole || origin.covers_run {
        return None;
    }
    let message = "Most replies came all at once (inferred from the file's summary), so their TTFT is really their end and their TPOT is unknown; the file's own is left out. Turn streaming on in the benchmark. If it was on, something on the way is buffering: measure the server directly.";
    let median = |figures: Option<Statistics>| figures?.p50;
    let evidence = Evidence::StatedMedians {
        ttft_p50_ms: median(origin.stated.ttft_ms),
        e2e_p50_ms: median(origin.stated.e2e_ms),
    };
    Some(
        Finding::warning(Code::BufferedStream, message.into(), evidence)
            .with_severity(Severity::Invalid),
    )
}

pub(super) fn behind_schedule(summary: &Summary, _: &Scan) -> Option<Finding> {
    sent_late(summary).or_else(|| lasted_long(summary))
}

/// The file's summary says how long requests waited in the client.
fn sent_late(summary: &Summary) -> Option<Finding> {
    let origin =
        summary.imported.as_ref().map(|file| &file.origin).filter(|one| !one.covers_run)?;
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
    let evidence =
        Evidence::SentRate { asked_per_s, sent_per_s, client_wait_ms, unsent_requests: 0 };
    Some(Finding::warning(Code::RateNotMet, message, evidence))
}

/// The run lasted far longer than its schedule, and its latencies show why.
fn lasted_long(summary: &Summary) -> Option<Finding> {
    let OffSchedule { asked_per_s, planned_s, took_s, cause } =
        OffSchedule::of(&summary.imported.as_ref()?.origin, summary)?;
    let (code, cause) = match cause {
        Cause::Cap(cap) => (
            Code::RateNotMet,
            format!(
                "Requests waited in the client, under its concurrency limit of {cap}, and its latencies leave that wait out."
            ),
        ),
        Cause::Server => (
            Code::Overload,
            "The server did not keep up, so the latencies depend on how long the run was.".into(),
        ),
        Cause::Unknown => return None,
    };
    let served = summary.throughput.requests_per_s?;
    let message = format!(
        "{asked_per_s} requests/s were asked for and {} were served: a schedule of {planned_s:.0} s took {took_s:.0} s (inferred from the totals). {cause} Lower the rate.",
        round_rate(served)
    );
    let evidence = Evidence::ServedRate { asked_per_s, served_per_s: served };
    Some(Finding::warning(code, message, evidence))
}
