//! The figures of each model and provider that the replies named.

use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_record::facts;

use crate::{Latencies, Row};

/// Only the most frequent are listed.
const MAX_LISTED: usize = 32;

#[derive(Debug, Serialize)]
pub struct ServedBy {
    pub model: String,
    pub provider: Option<String>,
    pub requests: u64,
    pub latency_ms: Latencies,
}

/// The most frequent first. `all` are the latencies of all the `rows`.
pub(crate) fn of(rows: &[Row], all: &Latencies) -> Option<Vec<ServedBy>> {
    let counted = || rows.iter().filter(|row| row.is_counted());
    let mut members = BTreeMap::<_, Vec<&Row>>::new();
    for row in counted() {
        if let Some(model) = row.fact(facts::MODEL) {
            members.entry((model, row.fact(facts::PROVIDER))).or_default().push(row);
        }
    }
    let mut groups = Vec::from_iter(members);
    groups.sort_by_key(|(_, rows)| std::cmp::Reverse(rows.len()));
    let figures = |((model, provider), own): ((&str, Option<&str>), Vec<&Row>)| ServedBy {
        model: model.into(),
        provider: provider.map(String::from),
        requests: own.len() as u64,
        latency_ms: match own.len() == counted().count() {
            true => all.clone(),
            false => Latencies::of(own.into_iter(), None),
        },
    };
    (!groups.is_empty()).then(|| groups.into_iter().take(MAX_LISTED).map(figures).collect())
}
