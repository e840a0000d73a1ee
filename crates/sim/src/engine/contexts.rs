//! The contexts that stay in the KV cache between a session's turns, until their room is needed.

use std::collections::{BTreeMap, HashMap};

/// As in vLLM, the context that was used longest ago goes first, and loses its end first.
#[derive(Default)]
pub(super) struct IdleContexts {
    /// Each one's id and tokens, by when it was put here.
    by_age: BTreeMap<u64, (u64, u64)>,
    ages: HashMap<u64, u64>,
    next_age: u64,
    tokens: u64,
}

impl IdleContexts {
    pub(super) fn put(&mut self, id: u64, tokens: u64) {
        self.take(id);
        self.by_age.insert(self.next_age, (id, tokens));
        self.ages.insert(id, self.next_age);
        self.next_age += 1;
        self.tokens += tokens;
    }

    /// Removes a context, and gives the tokens that were left of it.
    pub(super) fn take(&mut self, id: u64) -> u64 {
        let (_, tokens) =
            self.ages.remove(&id).and_then(|age| self.by_age.remove(&age)).unwrap_or_default();
        self.tokens -= tokens;
        tokens
    }

    pub(super) fn shrink_to(&mut self, room: u64) {
        while self.tokens > room
            && let Some(mut oldest) = self.by_age.first_entry()
        {
            let (id, tokens) = oldest.get_mut();
            let lost = (*tokens).min(self.tokens - room);
            *tokens -= lost;
            self.tokens -= lost;
            if *tokens == 0 {
                self.ages.remove(id);
                oldest.remove();
            }
        }
    }
}

#[test]
fn the_oldest_context_loses_its_end_first() {
    let mut idle = IdleContexts::default();
    for (id, tokens) in [(1, 100), (2, 200), (3, 300), (1, 150)] {
        idle.put(id, tokens);
    }
    idle.shrink_to(400);
    assert_eq!([1, 2, 3].map(|id| idle.take(id)), [150, 0, 250]);
}
