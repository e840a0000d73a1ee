//! Spells findings for Python: settings as keywords, and suggestions as calls of `run`.

use serde_json::{Map, Value, json};
use tokentime_findings::{Finding, Suggestion};
use tokentime_frontend::explain::suggested_run;
use tokentime_record::{Load, Manifest};
use tokentime_runner::settings::Settings;
use tokentime_runner::suggestion;

use crate::spelling::{keywords, literal, run_call, spell};

pub(crate) struct PythonFindings {
    pub(crate) findings: Vec<Finding>,
    /// For each finding, the keywords that try its suggestion.
    options: Vec<Option<Map<String, Value>>>,
}

/// The call that tries a suggestion.
struct NextCall {
    positional: Option<String>,
    options: Map<String, Value>,
    note: Option<String>,
}

impl PythonFindings {
    /// `unspelled` come straight from the analysis. `run` is the one that they are all about, if any.
    pub(crate) fn new(unspelled: &[Finding], run: Option<&Manifest>) -> Self {
        let mut findings = unspelled.to_vec();
        let mut options = Vec::new();
        for finding in &mut findings {
            let call = run.zip(finding.suggestion).and_then(|(run, one)| next_call(run, one));
            if let Some(call) = &call {
                finding.next = Some(run_call(call.positional.clone(), &call.options));
                if let Some(note) = &call.note {
                    finding.message = format!("{} {note}", finding.message);
                }
            }
            finding.message = spell(&finding.message);
            options.push(call.map(|call| call.options));
        }
        Self { findings, options }
    }

    /// A list with the `message` and the `options` of each.
    pub(crate) fn json(&self) -> String {
        let both = self.findings.iter().zip(&self.options);
        let entries =
            both.map(|(one, options)| json!({"message": one.message, "options": options}));
        Value::from_iter(entries).to_string()
    }
}

fn next_call(run: &Manifest, suggestion: Suggestion) -> Option<NextCall> {
    if run.spec.is_none() {
        return is_in_process_workload(run).then(|| in_process_call(run, suggestion));
    }
    let mut suggested = suggested_run(run, suggestion)?;
    // This sets the command's exit status, and is no keyword.
    suggested.spec.objectives.fail_under = None;
    let positional = match std::mem::take(&mut suggested.spec.url).as_slice() {
        [] => None,
        [url] => Some(literal(&json!(url))),
        urls => Some(literal(&json!(urls))),
    };
    Some(NextCall { positional, options: keywords(&suggested.spec.values()), note: suggested.note })
}

/// A recorder's run is in this process too, but its load was not ours to change.
fn is_in_process_workload(run: &Manifest) -> bool {
    run.server.in_process && run.workload.load != Load::Unknown
}

/// Such a run does not store its settings, so this has only those that change.
fn in_process_call(run: &Manifest, suggestion: Suggestion) -> NextCall {
    let mut options = keywords(&suggestion::changes(suggestion).values());
    let removed = match (suggestion, run.workload.load) {
        (Suggestion::FreshPrompts, _) => Some("seed"),
        (Suggestion::Concurrency(_), Load::Open { .. }) => Some("rate"),
        (Suggestion::Concurrency(_), Load::Waves { .. }) => Some("batch"),
        _ => None,
    };
    if let Some(name) = removed {
        options.insert(name.into(), Value::Null);
    }
    NextCall { positional: Some("engine, ...".into()), options, note: None }
}
