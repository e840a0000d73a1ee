//! How a run went, apart from its figures.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use tokentime_record::{Damage, Ending, Entry, Failure, Resends, Run};

use crate::scan::Scan;
use crate::{ErrorGroup, RetryAfter, errors};

#[derive(Debug, Serialize)]
pub struct RunOutcome {
    /// Absent if the run was killed, could not be stored, or is still going.
    pub ending: Option<Ending>,
    /// Why no request could succeed.
    pub gave_up_on: Option<Failure>,
    pub warmup_requests: u64,
    pub warmup_errors: Vec<ErrorGroup>,
    /// Those before and after a sweep point's steady window, which only kept the load on.
    pub unmeasured_requests: u64,
    /// Requests that came due but found no free slot before the duration ended.
    pub unsent_requests: u64,
    /// Requests that the proxy passed on and could not record.
    pub unrecorded_requests: u64,
    pub resends: Resends,
    pub retry_after: Option<RetryAfter>,
    pub dropped_fields: Vec<String>,
    /// The notes shown during set-up, and those that came up later.
    pub notes: Vec<String>,
    /// Each request whose recorded events were out of order, and how.
    #[serde(skip)]
    pub out_of_order: Vec<(u64, String)>,
    /// Of `requests.jsonl`.
    #[serde(flatten)]
    pub damage: Damage,
    pub log_damage: Damage,
}

impl RunOutcome {
    pub fn of(run: &Run, scan: &Scan) -> Self {
        let mut unsent_requests = 0u64;
        let mut unrecorded = BTreeMap::<&str, u64>::new();
        let mut dropped_fields = Vec::new();
        let mut notes = run.manifest.notes.clone();
        let mut out_of_order = Vec::new();
        let mut known_notes: HashSet<&String> = run.manifest.notes.iter().collect();
        let mut known_fields = HashSet::new();
        for entry in &run.log {
            match entry {
                Entry::Unsent { count, .. } => {
                    unsent_requests = unsent_requests.saturating_add(*count)
                }
                Entry::Unrecorded { count, cause } => {
                    let total = unrecorded.entry(cause).or_default();
                    *total = total.saturating_add(*count);
                }
                Entry::OutOfOrder { index, message } => {
                    out_of_order.push((*index, message.clone()))
                }
                Entry::FieldDropped { field, .. } if known_fields.insert(field) => {
                    dropped_fields.push(field.clone())
                }
                Entry::Note { message } if known_notes.insert(message) => {
                    notes.push(message.clone())
                }
                _ => {}
            }
        }
        notes.extend(unrecorded.iter().map(|(cause, count)| {
            format!("Requests that passed and are not in these figures: {count}, because {cause}.")
        }));
        let retry_after = scan.retry_after.if_any();
        notes.extend(retry_after.map(|waits| waits.note(run.manifest.workload.load)));
        Self {
            ending: run.ending().map(|(ending, _)| ending),
            gave_up_on: run.ending().and_then(|(_, failure)| failure.cloned()),
            warmup_requests: scan.warmups,
            warmup_errors: errors::group(scan.warmup_failures.iter().map(|failure| &**failure)),
            unmeasured_requests: (scan.rows.len() - scan.with_questions().len()) as u64,
            unsent_requests,
            unrecorded_requests: unrecorded.into_values().fold(0, u64::saturating_add),
            resends: scan.resends,
            retry_after,
            dropped_fields,
            notes,
            out_of_order,
            damage: scan.damage,
            log_damage: run.log_damage,
        }
    }

    /// Whether the server refused this field of the request body, so that it was no longer sent.
    pub fn dropped(&self, field: &str) -> bool {
        self.dropped_fields.iter().any(|dropped| dropped == field)
    }

    /// Whether no damage was found in the run's files.
    pub fn is_intact(&self) -> bool {
        self.damage.is_none() && self.log_damage.is_none()
    }
}
