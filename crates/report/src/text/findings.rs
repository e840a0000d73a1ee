//! The findings, each under its code.

use tokentime_analysis::{Severity, Summary};

use super::page::Page;

pub(super) fn list(summary: &Summary, page: &mut Page) {
    for finding in &summary.findings {
        let level = match finding.severity {
            Severity::Info => "Info",
            Severity::Warning => "Warning",
            Severity::Invalid => "INVALID",
        };
        page.field(level, &format!("{} [{}]", finding.message, finding.code));
    }
}
