//! One thing that a run shows.

use serde::Serialize;
use serde_json::Value;

use crate::Code;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Info,
    Warning,
    /// Do not quote this run.
    Invalid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TextKind {
    Prompts,
    Replies,
}

/// A change to a run's settings that is worth trying next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Suggestion {
    /// A closed loop with this many requests in flight, in place of the run's load.
    Concurrency(u32),
    /// The same load at this many requests per second.
    Rate(f64),
    /// Prompts or replies of any length from `least` to `most` tokens.
    MixedLengths { of: TextKind, least: u32, most: u32 },
    /// The same run with a new seed.
    FreshPrompts,
    /// Real prompts, with replies that end where the model ends them.
    NaturalReplies { use_builtin_prompts: bool, allow_eos: bool },
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    /// What was seen, why it matters, and what to try. It mentions settings as `‹rate›`, which
    /// the front end spells with [`tokentime_record::spell_mentions`].
    pub message: String,
    /// The suggestion as the user would type it. Only the front end fills this in.
    pub next: Option<String>,
    /// The figures that it rests on.
    pub evidence: Value,
    #[serde(skip)]
    pub suggestion: Option<Suggestion>,
}

impl Finding {
    pub(crate) fn warning(code: Code, message: String, evidence: Value) -> Self {
        Self { code, severity: Severity::Warning, message, next: None, evidence, suggestion: None }
    }

    pub(crate) fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    /// Lowers the severity to `Info`, unless the finding `matters`.
    pub(crate) fn info_unless(self, matters: bool) -> Self {
        if matters { self } else { self.with_severity(Severity::Info) }
    }

    pub(crate) fn with_suggestion(self, suggestion: Option<Suggestion>) -> Self {
        Self { suggestion, ..self }
    }

    pub(crate) fn starting_with(self, label: &str) -> Self {
        Self { message: format!("{label}: {}", self.message), ..self }
    }

    /// A copy for the report on several runs. `label` says which run it is about.
    pub fn labelled(&self, label: &str) -> Self {
        Self { next: None, suggestion: None, ..self.clone() }.starting_with(label)
    }
}
