//! Groups failures that have the same cause.

use std::collections::HashMap;

use serde::Serialize;
use tokentime_record::{ErrorKind, Failure, Refusal};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ErrorGroup {
    pub kind: ErrorKind,
    /// The first of the group. Others may differ from it in their numbers and ids.
    pub message: String,
    pub count: u64,
    pub http_status: Option<u16>,
}

impl ErrorGroup {
    pub fn is_overload(&self) -> bool {
        Refusal::of(self.kind, self.http_status, &self.message) == Some(Refusal::Overload)
    }
}

/// The largest group first.
pub(crate) fn group<'a>(failures: impl IntoIterator<Item = &'a Failure>) -> Vec<ErrorGroup> {
    let mut groups = Vec::<ErrorGroup>::new();
    let mut positions = HashMap::new();
    for Failure { kind, message, http_status } in failures {
        // Numbers and ids differ between failures that have the same cause.
        let pattern: Vec<&str> = message
            .split(' ')
            .filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
            .collect();
        let position = *positions.entry((*kind, *http_status, pattern)).or_insert(groups.len());
        match groups.get_mut(position) {
            Some(group) => group.count += 1,
            None => groups.push(ErrorGroup {
                kind: *kind,
                message: message.clone(),
                count: 1,
                http_status: *http_status,
            }),
        }
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.count));
    groups
}
