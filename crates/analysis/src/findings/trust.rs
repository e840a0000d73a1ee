//! How far the figures can be leaned on.

use serde_json::json;
use tokentime_record::Load;

use super::{Code, Finding, Severity, next, requests};
use crate::Summary;
use crate::scan::Scan;

/// Below this many values, the 99th percentile lies between the two largest.
const FOR_P99: u64 = 100;
const FOR_P90: u64 = 10;
/// No draft is cheap enough to pay at fewer tokens a step than this.
const USELESS_DRAFTS: f64 = 1.02;

pub(super) fn out_of_order(summary: &Summary, _: &Scan) -> Option<Finding> {
    let all = &summary.conduct.out_of_order;
    let (index, first) = all.first()?;
    let message = format!(
        "For {}, events were recorded out of order: request {index} had {first}. What cannot be true is left out. Look for a timestamp that was never set, or that is from another clock.",
        requests(all.len() as u64)
    );
    let evidence = json!({"out_of_order": all.len(), "first_request": index});
    Some(Finding::warning(Code::ImpossibleTiming, message, evidence).graded(Severity::Invalid))
}

pub(super) fn impossible_timing(_: &Summary, scan: &Scan) -> Option<Finding> {
    let backward = scan.rows.iter().filter(|row| row.is_backward()).count() as u64;
    let misreported = scan.rows.iter().filter(|row| row.server_is_wrong).count() as u64;
    let (message, severity) = match (backward, misreported) {
        (0, 0) => return None,
        (0, count) => (
            format!(
                "For {}, the server's own times were negative or longer than the wait that we saw, as when a timestamp was never set. They are left out; our own measurements stand.",
                requests(count)
            ),
            Severity::Warning,
        ),
        (count, _) => (
            format!(
                "For {}, the recorded times are out of order, as when a timestamp was never set or a clock was changed. Those latencies are left out. Measure again.",
                requests(count)
            ),
            Severity::Invalid,
        ),
    };
    Some(
        Finding::warning(
            Code::ImpossibleTiming,
            message,
            json!({"out_of_order": backward, "server_figures": misreported}),
        )
        .graded(severity),
    )
}

pub(super) fn other_traffic(summary: &Summary, _: &Scan) -> Option<Finding> {
    let server = summary.server.as_ref().filter(|server| server.other_traffic)?;
    let counted = server.requests.map_or(String::new(), |theirs| {
        format!(" (it counted {theirs} requests and we sent {})", summary.requests.total)
    });
    let message = format!(
        "The server had other clients during the run{counted}. They add to the load, and its own counters are not ours alone. Measure it when it is idle."
    );
    Some(Finding::warning(
        Code::OtherTraffic,
        message,
        json!({"server_requests": server.requests, "our_requests": summary.requests.total}),
    ))
}

pub(super) fn useless_drafts(summary: &Summary, _: &Scan) -> Option<Finding> {
    let gained = summary
        .speculation
        .as_ref()
        .map(|figures| figures.tokens_per_step)
        .filter(|&tokens| tokens < USELESS_DRAFTS)?;
    let message = format!(
        "Speculation gives {gained:.2} tokens a step: hardly a draft is accepted, so drafting only adds to each step's cost. Check that the draft model matches the target, with the same tokenizer."
    );
    Some(Finding::warning(Code::SpeculationLoses, message, json!({"tokens_per_step": gained})))
}

pub(super) fn synthetic_speculation(summary: &Summary, _: &Scan) -> Option<Finding> {
    let (figures, workload) = (
        summary
            .speculation
            .as_ref()
            .filter(|_| summary.imported.is_none() && summary.run.workload.load != Load::Unknown)?,
        &summary.run.workload,
    );
    let forces_length = workload.ignore_eos
        && !summary.conduct.dropped_fields.iter().any(|field| field == "ignore_eos");
    let cause = match (workload.prompts.dataset.is_none(), forces_length) {
        (true, _) => "the prompts are synthetic, and a model answers those unlike real ones",
        (false, true) => {
            "ignore_eos makes the model go on past its answer, often in loops that are easy to guess"
        }
        (false, false) => return None,
    };
    let message = format!(
        "The server gives {:.2} tokens a step by speculating, but {cause}. Acceptance on your traffic will differ: use your own prompts or --dataset builtin, with --no-ignore-eos.",
        figures.tokens_per_step
    );
    let natural = if workload.prompts.dataset.is_none() { "--dataset builtin" } else { "" };
    let added = format!("{natural} {}", if workload.ignore_eos { "--no-ignore-eos" } else { "" });
    let evidence =
        json!({"synthetic": workload.prompts.dataset.is_none(), "ignore_eos": forces_length});
    Some(Finding::warning(Code::SyntheticSpeculation, message, evidence).then(next::command(
        &summary.run,
        &["--input-tokens"],
        added.trim(),
    )))
}

pub(super) fn few_samples(summary: &Summary, _: &Scan) -> Option<Finding> {
    let count = summary.requests.successes().filter(|count| (1..FOR_P99).contains(count))?;
    summary.known_ms.e2e.or(summary.known_ms.ttft)?;
    let weak = if count < FOR_P90 { "p90 and p99 are" } else { "p99 is" };
    let message = format!(
        "With {}, {weak} hardly more than the maximum; p99 needs {FOR_P99} or more.",
        requests(count)
    );
    Some(
        Finding::warning(Code::FewSamples, message, json!({"requests": count}))
            .graded(Severity::Info),
    )
}
