//! The default report: the answer, and then as much of the rest as fits on one screen.

use tokentime_findings::Severity;
use tokentime_summary::{Analysis, Summary};

use super::{
    answer, answers, classes, deployment, explanation, figures, findings, imported, latencies,
    outcome, sessions, timeline,
};
use crate::format::joined;
use crate::page::Page;

const MAX_LINES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Part {
    OtherWarnings,
    Setting,
    Deployment,
    Requests,
    Sessions,
    Structured,
    Answers,
    WrongReplies,
    Tokens,
    Cost,
    Classes,
    ServerMetrics,
    Latencies,
    Groups,
    ListedRequests,
    Timeline,
    Breakdown,
    Speculation,
    Waves,
    FirstError,
    OtherErrors,
    Notes,
}

/// The order in which the parts get the lines that are left.
const BY_IMPORTANCE: [Part; 22] = [
    Part::FirstError,
    Part::Classes,
    Part::ServerMetrics,
    Part::Latencies,
    Part::Requests,
    Part::Answers,
    Part::WrongReplies,
    Part::Deployment,
    Part::Sessions,
    Part::Structured,
    Part::Cost,
    Part::Speculation,
    Part::Notes,
    Part::Setting,
    Part::OtherErrors,
    Part::Breakdown,
    Part::OtherWarnings,
    Part::Tokens,
    Part::Groups,
    Part::Waves,
    Part::ListedRequests,
    Part::Timeline,
];

/// `hint` says how to get the full report.
pub(crate) fn short(analysis: &Analysis, hint: &str) -> Page {
    let mut chosen = Vec::new();
    for part in BY_IMPORTANCE {
        chosen.push(part);
        if page(analysis, &chosen, hint).text().lines().count() > MAX_LINES {
            chosen.pop();
        }
    }
    page(analysis, &chosen, hint)
}

fn page(analysis: &Analysis, chosen: &[Part], hint: &str) -> Page {
    type Write = fn(&Summary, &mut Page);
    let summary = &analysis.summary;
    let has = |part| chosen.contains(&part);
    let mut page = Page::default();
    opening(summary, has(Part::OtherWarnings), &mut page);
    let add = |page: &mut Page, parts: &[(Part, Write)]| {
        for (_, write) in parts.iter().filter(|(part, _)| has(*part)) {
            write(summary, page);
        }
        page.gap();
    };
    page.gap();
    add(
        &mut page,
        &[
            (Part::Setting, figures::setting),
            (Part::Setting, imported::setting),
            (Part::Deployment, deployment::deployment),
            (Part::Requests, figures::requests),
            (Part::ServerMetrics, watched_server),
            (Part::Sessions, sessions::sessions),
            (Part::Structured, sessions::structured),
            (Part::Answers, answers::short),
            (Part::WrongReplies, answers::short_examples),
            (Part::Tokens, figures::tokens),
            (Part::Cost, figures::cost),
            (Part::Speculation, explanation::speculation),
            (Part::Waves, explanation::waves),
        ],
    );
    add(
        &mut page,
        &[
            (Part::Classes, classes::table),
            (Part::Latencies, latencies::main_table),
            (Part::Groups, figures::groups),
        ],
    );
    if has(Part::ListedRequests) {
        imported::requests(analysis, &mut page);
    }
    if has(Part::Timeline) {
        timeline::draw(analysis, &mut page);
    }
    add(&mut page, &[(Part::Breakdown, explanation::breakdown)]);
    if has(Part::FirstError) {
        outcome::error_heading(summary, &mut page);
        outcome::errors_up_to(
            if has(Part::OtherErrors) { usize::MAX } else { 1 },
            summary,
            &mut page,
        );
        page.gap();
    }
    if has(Part::Notes) {
        outcome::notes(summary, &mut page);
        imported::notes(summary, &mut page);
    }
    let more = if has(Part::Notes) {
        "every figure and finding"
    } else {
        "the notes on this run, and every figure"
    };
    page.hanging("", &format!("For {more}, {hint}."));
    page
}

fn watched_server(summary: &Summary, page: &mut Page) {
    if summary.run.is_watched() {
        explanation::server(summary, page);
    }
}

/// Findings that are not shown in full are named, so that none goes unseen.
fn opening(summary: &Summary, shows_all_warnings: bool, page: &mut Page) {
    findings::answer(summary, page);
    let warnings =
        summary.findings.iter().filter(|finding| finding.severity > Severity::Info).count();
    let in_full =
        if shows_all_warnings { warnings } else { answer::main_finding(summary).iter().count() };
    let (shown, others) = summary.findings.split_at(in_full);
    for finding in shown {
        findings::finding(finding, page);
    }
    let named = |is_warning: bool| {
        let alike =
            others.iter().filter(|finding| (finding.severity > Severity::Info) == is_warning);
        Some(joined(alike.map(|finding| Some(finding.code.to_string())), ", "))
            .filter(|codes| !codes.is_empty())
    };
    let parts = [
        named(true).map(|codes| format!("{codes} (warning)")),
        named(false).map(|codes| format!("{codes} (for information)")),
    ];
    page.parts("Also found", parts, "; ");
}
