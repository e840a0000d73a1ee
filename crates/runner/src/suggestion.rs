//! Turns a finding's suggestion into the spec of the run that tries it.

use serde_json::{Map, Value};
use tokentime_findings::{Suggestion, TextKind};
use tokentime_record::{Lengths, Workload};

use crate::settings::{Settings, find, remove_displaced, remove_unmet};
use crate::spec::{BUILTIN_DATASET, LoadSpec};
use crate::{Result, RunSpec};

/// The settings that the suggestion gives a value.
pub fn changes(suggestion: Suggestion) -> RunSpec {
    let mut spec = RunSpec::default();
    match suggestion {
        Suggestion::Concurrency(count) => spec.load.concurrency = Some(count),
        Suggestion::Rate(rate) => spec.load.rate = Some(rate),
        Suggestion::MixedLengths { of, least, most } => {
            let lengths = match of {
                TextKind::Prompts => &mut spec.prompts.input_tokens,
                TextKind::Replies => &mut spec.prompts.output_tokens,
            };
            *lengths = Some(Lengths::Uniform(least, most));
        }
        Suggestion::FreshPrompts => {}
        Suggestion::NaturalReplies { use_builtin_prompts, allow_eos } => {
            spec.prompts.dataset = use_builtin_prompts.then(|| BUILTIN_DATASET.into());
            spec.prompts.no_ignore_eos = allow_eos;
        }
    }
    spec
}

/// A new run like `spec`, with the suggestion's changes and without what contradicts them.
///
/// `spec` may be anyone's, so no file of it is opened. `workload` is what it came to.
pub fn apply(suggestion: Suggestion, spec: &RunSpec, workload: &Workload) -> Result<RunSpec> {
    let table = &match workload.replays_times() {
        true => LoadSpec::with_timed_trace(RunSpec::table()),
        false => RunSpec::table().to_vec(),
    };
    let changes = changes(suggestion).values();
    let mut values = without_obstacles(suggestion, spec.clone(), workload).values();
    values.retain(|name| find(table, name).is_some_and(|setting| !setting.is_not_suggested));
    remove_displaced(table, &mut values, &changes);
    values.extend(changes);
    remove_unmet(table, &mut values);
    let suggested = RunSpec::read(&values)?;
    suggested.check()?;
    Ok(suggested)
}

/// Removes the settings that are allowed beside the changes, but would defeat their purpose.
fn without_obstacles(suggestion: Suggestion, mut spec: RunSpec, workload: &Workload) -> RunSpec {
    let load = &mut spec.load;
    // Only a suggestion about the rate depends on the run having exactly that rate.
    load.exact_rate &= matches!(suggestion, Suggestion::Rate(_));
    match suggestion {
        Suggestion::Concurrency(_) => {
            let trace = load.trace.clone().filter(|_| !workload.replays_times());
            (load.rate, load.ramp, load.trace) = (None, None, trace);
        }
        Suggestion::Rate(rate) if load.ramp_from >= Some(rate) => {
            (load.ramp, load.ramp_over_requests) = (None, None);
        }
        Suggestion::NaturalReplies { allow_eos: true, .. } => {
            spec.request.extra_body = spec.request.extra_body.and_then(without_ignore_eos);
        }
        _ => {}
    }
    spec
}

fn without_ignore_eos(extra_body: String) -> Option<String> {
    let Ok(mut body) = serde_json::from_str::<Map<String, Value>>(&extra_body) else {
        return Some(extra_body);
    };
    body.shift_remove("ignore_eos");
    (!body.is_empty()).then(|| Value::from(body).to_string())
}
