//! The answer, and the findings behind it.

use tokentime_findings::{Finding, Severity};
use tokentime_summary::Summary;

use super::{answer, outcome};
use crate::page::{LABEL_WIDTH, Page};

pub(super) fn answer(summary: &Summary, page: &mut Page) {
    for (label, text) in answer::lines(summary) {
        page.field(label, &text);
    }
    outcome::banners(summary, page);
    if let Some((label, text)) = answer::without_finding(summary) {
        page.field(label, &text);
    }
}

pub(super) fn list(summary: &Summary, page: &mut Page) {
    for one in &summary.findings {
        finding(one, page);
    }
}

pub(crate) fn finding(finding: &Finding, page: &mut Page) {
    let level = level(finding.severity);
    page.field(level, &format!("{} [{}]", finding.message, finding.code));
    if let Some(command) = &finding.next {
        // A command is never wrapped, so that it can be copied.
        page.line(&format!("{:LABEL_WIDTH$}{command}", "  Next"));
    }
}

pub(crate) fn level(severity: Severity) -> &'static str {
    match severity {
        Severity::Info => "Info",
        Severity::Warning => "Warning",
        Severity::Invalid => "INVALID",
    }
}
