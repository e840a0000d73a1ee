//! Figures for the parts of a workload that differ on purpose.

use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_record::{Manifest, Nanos, RunTime, SessionKind, Status};

use crate::distribution::{mean, ratio};
use crate::scan::Scan;
use crate::{Distribution, Row};

/// A ramp is shown as this many equal stages, and one more for the time after it.
const RAMP_STAGES: u64 = 4;

#[derive(Debug, Serialize)]
pub struct Group {
    /// `target`, `turn`, `prefix`, `new tokens` or `ramp`.
    pub by: &'static str,
    pub name: String,
    pub requests: u64,
    pub ok: u64,
    pub failed: u64,
    pub input_tokens_per_request: Option<f64>,
    /// As the server reports.
    pub cached_tokens_per_request: Option<f64>,
    /// Its share of the run's throughput: its tokens over the whole span.
    pub output_tokens_per_s: Option<f64>,
    pub ttft_ms: Option<Distribution>,
    pub tpot_ms: Option<Distribution>,
    pub e2e_ms: Option<Distribution>,
}

pub(crate) fn all(run: &Manifest, scan: &Scan, seconds: Option<f64>) -> Vec<Group> {
    let rows = scan.measured();
    let mut groups = Vec::new();
    let mut split = |by, key: &dyn Fn(&Row) -> Option<u64>, name: &dyn Fn(u64) -> String| {
        groups.extend(Group::by_key(by, rows, key, name, seconds));
    };
    split("target", &|row| row.target.map(u64::from), &|number| target_name(run, number as usize));
    let kind = run.workload.conversations.map(|each| each.kind);
    if run.has_one_workload() && kind.is_none_or(|kind| kind == SessionKind::Chat) {
        split("turn", &|row| row.turn.map(u64::from), &|turn| turn.to_string());
        let is_miss =
            |row: &Row| row.shared_tokens.filter(|_| row.is_first_turn()).map(|tokens| tokens == 0);
        split("prefix", &|row| is_miss(row).map(u64::from), &|is_miss| {
            ["hit", "miss"][is_miss as usize].into()
        });
    }
    if let Some(ramp) = run.workload.ramp {
        let start = rows.iter().map(|row| row.due).min().unwrap_or(RunTime::START);
        let stage = (ramp.span.get() / RAMP_STAGES).max(1);
        let name = |number: u64| match Nanos::new(number * stage) {
            from if number == RAMP_STAGES => format!("after {from}"),
            from => format!("from {from}"),
        };
        split("ramp", &|row| Some((row.due.past(start).get() / stage).min(RAMP_STAGES)), &name);
    }
    groups
}

/// Its model, its URL or both: whichever differs between the targets.
fn target_name(run: &Manifest, number: usize) -> String {
    let Some(target) = run.targets.get(number) else { return number.to_string() };
    let model = target
        .model
        .as_deref()
        .filter(|_| run.targets.iter().any(|other| other.model != target.model));
    let url = Some(target.url.as_str())
        .filter(|_| model.is_none() || run.targets.iter().any(|other| other.url != target.url));
    Vec::from_iter(model.into_iter().chain(url)).join(" at ")
}

impl Group {
    /// One group for each key, in their order. A row with no key is in none.
    pub fn by_key(
        by: &'static str,
        rows: &[Row],
        key: &dyn Fn(&Row) -> Option<u64>,
        name: &dyn Fn(u64) -> String,
        seconds: Option<f64>,
    ) -> Vec<Self> {
        let mut members = BTreeMap::<u64, Vec<&Row>>::new();
        for row in rows {
            if let Some(key) = key(row) {
                members.entry(key).or_default().push(row);
            }
        }
        members.into_iter().map(|(key, rows)| Self::of(by, name(key), &rows, seconds)).collect()
    }

    fn of(by: &'static str, name: String, rows: &[&Row], seconds: Option<f64>) -> Self {
        let counted = || rows.iter().copied().filter(|row| row.is_counted());
        let with = |status| rows.iter().filter(|row| row.status == status).count() as u64;
        let tokens = |of: fn(&Row) -> Option<u32>| counted().filter_map(of).map(f64::from);
        let spans = |of: fn(&Row) -> Option<Nanos>| {
            Distribution::of(counted().filter_map(of).map(Nanos::millis))
        };
        Self {
            by,
            name,
            requests: rows.len() as u64,
            ok: with(Status::Ok),
            failed: with(Status::Failed),
            input_tokens_per_request: mean(tokens(|row| row.input_tokens)),
            cached_tokens_per_request: mean(tokens(|row| row.cached_tokens)),
            output_tokens_per_s: tokens(|row| row.output_tokens)
                .reduce(|a, b| a + b)
                .and_then(|all| ratio(all, seconds?)),
            ttft_ms: spans(Row::ttft),
            tpot_ms: Distribution::of(counted().filter_map(Row::tpot_ms)),
            e2e_ms: spans(Row::e2e),
        }
    }
}
