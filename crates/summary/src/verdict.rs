//! Whether a run met its SLOs, and why not. Reports, gates and sweeps all show this one answer.

use tokentime_analysis::slo::meets;
use tokentime_analysis::{Row, Scan, SloResult, Unmet, ratio};
use tokentime_record::{Load, Stage, Status};

use crate::Summary;

/// From this share below the rate of sending, a run's throughput is mostly about its last requests.
const NOTABLE_DRAIN: f64 = 0.1;

pub(crate) fn add_to(summary: &mut Summary, scan: &Scan) {
    let is_open = matches!(summary.run.workload.load, Load::Open { .. });
    summary.throughput.held_requests_per_s = is_open.then(|| held_rate(summary, scan)).flatten();
    let reason = summary.slo.as_ref().and_then(|result| reason(result, summary, scan.measured()));
    if let Some(result) = &mut summary.slo {
        result.decide(reason);
    }
}

fn reason(result: &SloResult, summary: &Summary, rows: &[Row]) -> Option<Unmet> {
    let decided = decided(summary, rows);
    let requests = &summary.requests;
    let good = match rows {
        [] => ratio((requests.total - requests.failed) as f64, requests.total as f64),
        _ => ratio(good_requests(&decided), decided.len() as f64),
    };
    let is_closed = matches!(summary.run.workload.load, Load::Closed { .. } | Load::Waves { .. });
    let reasons = [
        (Unmet::BrokenAnswers, summary.has_broken_answers()),
        (Unmet::Invalid, !summary.is_valid()),
        (Unmet::Statistic, result.missed_statistics().next().is_some()),
        (Unmet::Attainment, result.falls_short(result.attainment) || result.falls_short(good)),
        (Unmet::QueueGrows, summary.queue_grows() && !is_closed),
        (Unmet::Partial, !summary.complete),
        (Unmet::NotMeasured, !result.is_measured()),
    ];
    reasons.into_iter().find(|&(_, holds)| holds).map(|(reason, _)| reason)
}

/// The requests, without those that were cut off before they had missed a limit.
pub(crate) fn decided<'a>(summary: &Summary, rows: &'a [Row]) -> Vec<&'a Row> {
    let has_missed = |row: &Row| summary.run.slos.iter().any(|&slo| meets(row, slo) == Some(false));
    rows.iter().filter(|row| row.status != Status::Unfinished || has_missed(row)).collect()
}

/// Those that neither failed nor missed a limit on each request.
pub(crate) fn good_requests(rows: &[&Row]) -> f64 {
    rows.iter().filter(|row| row.is_counted() && row.meets_slos != Some(false)).count() as f64
}

/// The rate at which requests were sent, if the server took them all and the drain hides that.
fn held_rate(summary: &Summary, scan: &Scan) -> Option<f64> {
    let sends = || {
        scan.rows.iter().filter(|row| row.stage != Some(Stage::Extra)).filter_map(|row| row.sent)
    };
    let held = ratio((sends().count() as f64) - 1.0, sends().max()?.past(sends().min()?).secs())?;
    let took_all = !summary.queue_grows() && summary.requests.failed == 0 && scan.window.is_none();
    (took_all && summary.throughput.requests_per_s? < held * (1.0 - NOTABLE_DRAIN)).then_some(held)
}
