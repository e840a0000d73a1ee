//! What a reader must know beside the figures: how the run ended, its errors, and its notes.

use tokentime_analysis::RunOutcome;
use tokentime_record::{Damage, Ending, Load, Merged, Shard};
use tokentime_summary::Summary;

use crate::format::{counted, joined, whole};
use crate::page::Page;

/// More would push the figures off the screen.
const MAX_ERROR_GROUPS: usize = 6;

pub(super) fn banners(summary: &Summary, page: &mut Page) {
    page.say_if_not_measured(summary.prediction.as_ref(), summary.simulated);
    if let Some(Shard { index, count, .. }) = summary.run.shard {
        page.field("SHARD", &format!("This is shard {index} of {count}, with only its part of the load. `tokentime merge` gives the whole run and its findings."));
    }
    if !summary.complete {
        page.field("PARTIAL", &why_partial(summary));
    }
}

fn why_partial(summary: &Summary) -> String {
    let outcome = &summary.outcome;
    let cause = match outcome.ending {
        Some(Ending::Done | Ending::SloUnreachable) => None,
        Some(Ending::Interrupted) => {
            Some("The run was interrupted. The figures cover what had happened by then.")
        }
        Some(Ending::GaveUp) => Some("The run stopped early, because no request could succeed."),
        None => Some(
            "The run did not finish: it was killed, could not be stored, or is still going. The figures cover what was stored.",
        ),
    };
    let requests = describe_damage(&outcome.damage, "requests.jsonl");
    let log = describe_damage(&outcome.log_damage, "log.jsonl");
    let skipped = summary
        .imported
        .as_ref()
        .map(|file| format!("Skipped {}.", file.origin.skipped.join("; ")));
    let shards = summary.run.merged.as_ref().and_then(Merged::shortfall);
    joined([cause.map(String::from), shards, requests, log, skipped], " ")
}

fn describe_damage(damage: &Damage, file: &str) -> Option<String> {
    let mut sentences = Vec::new();
    if let Some(line) = damage.first_line {
        let lines = counted(damage.lines, "damaged line");
        sentences.push(format!("Skipped {lines} of {file}, starting at line {line}."));
    }
    if damage.missing > 0 {
        sentences.push(format!("{file} is missing at least {}.", counted(damage.missing, "line")));
    }
    if damage.duplicates > 0 {
        let lines = counted(damage.duplicates, "duplicate line");
        sentences.push(format!("Skipped {lines} of {file}."));
    }
    if damage.extra > 0 {
        let lines = counted(damage.extra, "line");
        sentences.push(format!("{file} has {lines} more than the run wrote; all are counted."));
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

pub(super) fn error_heading(summary: &Summary, page: &mut Page) {
    if !summary.errors.is_empty() {
        page.line("Errors");
    }
}

pub(super) fn errors(summary: &Summary, page: &mut Page) {
    errors_up_to(MAX_ERROR_GROUPS, summary, page);
}

pub(super) fn errors_up_to(most: usize, summary: &Summary, page: &mut Page) {
    let most = most.min(MAX_ERROR_GROUPS);
    for group in summary.errors.iter().take(most) {
        page.hanging(
            &format!("  {} × ", whole(group.count as f64)),
            &format!("{}: {}", group.kind, group.message),
        );
    }
    if summary.errors.len() > most {
        page.line(&format!(
            "  and {} more kinds, which the JSON report lists",
            summary.errors.len() - most
        ));
    }
}

pub(super) fn notes(summary: &Summary, page: &mut Page) {
    let notes =
        [summary.outcome.notes.clone(), ending_notes(summary), sending_notes(&summary.outcome)];
    for note in notes.concat() {
        page.hanging("Note: ", &note);
    }
    if let Some(error) = summary.itl_percentile_error {
        let percent = error * 100.0;
        page.hanging(
            "Note: ",
            &format!(
                "With this many gaps, ITL's percentiles are within {percent:.2}% and not exact."
            ),
        );
    }
    for field in &summary.outcome.dropped_fields {
        let instead = match field.as_str() {
            "max_tokens" => "max_completion_tokens took its place",
            "tool_choice" => "the model saw the tools and could not call them",
            _ => "it was dropped",
        };
        let resent = counted(summary.outcome.resends.refused_field.into(), "request");
        page.hanging(
            "Note: ",
            &format!("The server refused {field}, so {instead} ({resent} sent again)."),
        );
    }
}

fn ending_notes(summary: &Summary) -> Vec<String> {
    let outcome = &summary.outcome;
    if outcome.ending == Some(Ending::SloUnreachable) {
        return vec!["It was stopped early: too many requests had already missed the SLOs that it was run with.".into()];
    }
    let mut notes = Vec::new();
    if !summary.complete || outcome.ending != Some(Ending::Done) || summary.imported.is_some() {
        return notes;
    }
    if outcome.unmeasured_requests > 0 {
        let requests = counted(outcome.unmeasured_requests, "request");
        notes.push(format!("The figures are of the steady window. {requests} before and after it only kept the load on."));
    }
    if summary.requests.unfinished > 0 {
        let requests = counted(summary.requests.unfinished, "request");
        let workload = &summary.run.workload;
        let when = match workload.load {
            Load::Unknown => "when the recording did".into(),
            _ => format!("{} after the duration (the grace period)", workload.grace),
        };
        notes.push(format!("{requests} had not ended {when}. Their tokens, TTFT and gaps count."));
    }
    if let Some(group) = outcome.warmup_errors.first() {
        notes.push(format!("The warm-up met an error: {}", group.message));
    }
    notes
}

fn sending_notes(outcome: &RunOutcome) -> Vec<String> {
    let mut notes = Vec::new();
    if outcome.unsent_requests > 0 {
        let requests = counted(outcome.unsent_requests, "request");
        notes.push(format!("{requests} came due but could not be sent before the duration ended."));
    }
    if outcome.resends.closed_socket > 0 {
        let requests = counted(outcome.resends.closed_socket.into(), "request");
        notes.push(format!("Sent {requests} again after finding a kept-alive connection closed."));
    }
    notes
}
