//! Holds each set of facts once, however many requests have it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tokentime_record::{Facts, Request, facts};

use crate::Row;

/// A server that says something new of every request must not fill the memory.
const MAX_SETS: usize = 65_536;

#[derive(Default)]
pub(crate) struct KnownFacts {
    sets: HashSet<Arc<Facts>>,
    /// Nearly every request has the same as the one before it.
    latest: Option<Arc<Facts>>,
    /// The index of the first request with each schema, or `None` if the warm-up had it.
    schemas: HashMap<String, Option<u64>>,
}

impl KnownFacts {
    /// The request's facts, but for its schema.
    pub(crate) fn add(&mut self, request: &Request) -> Option<Arc<Facts>> {
        let mut own = std::borrow::Cow::Borrowed(&request.facts);
        if let Some(schema) = request.facts.get(facts::SCHEMA) {
            let index = (!request.warmup).then_some(request.index);
            let first = self.schemas.entry(schema.clone()).or_insert(index);
            *first = index.min(*first);
            own.to_mut().remove(facts::SCHEMA);
        }
        if own.is_empty() {
            return None;
        }
        if self.latest.as_deref() != Some(&*own) {
            if self.sets.len() < MAX_SETS && !self.sets.contains(&*own) {
                self.sets.insert(Arc::new((*own).clone()));
            }
            self.latest = self.sets.get(&*own).cloned();
        }
        self.latest.clone()
    }

    /// `rows` are in the order of their indices.
    pub(crate) fn mark_new_schemas(self, rows: &mut [Row]) {
        for index in self.schemas.into_values().flatten() {
            if let Ok(position) = rows.binary_search_by_key(&index, |row| row.index) {
                rows[position].has_new_schema = true;
            }
        }
    }
}
