//! Remembers how prompts began, to say how much of a new one was sent before.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hasher};

/// The hash of every sequence of pieces that has started a prompt.
#[derive(Default)]
pub(crate) struct SentPrefixes(HashSet<u64>);

impl SentPrefixes {
    /// Takes the id and the tokens of each piece of a prompt. Gives the tokens that were sent before.
    pub(crate) fn add(&mut self, pieces: impl IntoIterator<Item = (u64, u32)>) -> u32 {
        let mut prefix = DefaultHasher::new();
        let mut shared_tokens = 0;
        for (id, tokens) in pieces {
            // An id may recur after a different prefix, as Bailian hashes each block alone.
            prefix.write_u64(id);
            if !self.0.insert(prefix.finish()) {
                shared_tokens += tokens;
            }
        }
        shared_tokens
    }
}
