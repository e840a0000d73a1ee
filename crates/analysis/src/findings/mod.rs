//! What a run shows, in words. Each rule is a pure function; docs/findings.md describes them.

mod client;

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::Summary;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    ClientLimited,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Info,
    Warning,
    /// Do not quote this run.
    Invalid,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    /// What was seen, why it matters, and what to try.
    pub message: String,
    pub evidence: Value,
}

/// The gravest first.
pub(crate) fn all(summary: &Summary) -> Vec<Finding> {
    let rules = [client::client_limited];
    let mut found: Vec<Finding> = rules.iter().filter_map(|rule| rule(summary)).collect();
    found.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    found
}

/// Milliseconds as a person would say them.
fn time(millis: f64) -> String {
    match millis {
        ..10.0 => format!("{millis:.1} ms"),
        ..1000.0 => format!("{millis:.0} ms"),
        _ => format!("{:.1} s", millis / 1e3),
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}
