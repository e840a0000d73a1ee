//! Which prompts began alike, told without their text.
//!
//! A prompt is cut into blocks, and each is hashed with all that came before it. The salt is made
//! anew in each process and never stored, so nobody can test a guess against a stored hash.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// About a block of a server's cache.
const FIRST_BLOCK_BYTES: u32 = 64;
/// Later blocks are this part of what came before, so a long prompt has few, and loses under 2% by them.
const GROWTH_DIVISOR: u32 = 64;
const HEX_DIGITS: usize = 8;

static SALT: LazyLock<RandomState> = LazyLock::new(RandomState::new);

pub fn salted_hasher() -> impl Hasher {
    SALT.build_hasher()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrefixHashes {
    /// Of the whole prompt.
    pub bytes: u32,
    /// Eight hex digits for each whole block.
    pub hashes: String,
}

fn block_ends() -> impl Iterator<Item = u32> {
    let next = |&end: &u32| end.checked_add(FIRST_BLOCK_BYTES.max(end / GROWTH_DIVISOR));
    std::iter::successors(Some(FIRST_BLOCK_BYTES), next)
}

impl PrefixHashes {
    pub fn of(text: &str) -> Self {
        let (mut hasher, mut hashes, mut start) = (salted_hasher(), String::new(), 0);
        for end in block_ends().map(|end| end as usize).take_while(|&end| end <= text.len()) {
            hasher.write(&text.as_bytes()[start..end]);
            hashes += &format!("{:0HEX_DIGITS$x}", hasher.finish() as u32);
            start = end;
        }
        Self { bytes: text.len() as u32, hashes }
    }

    /// Each block's end, and a key that is longer than its hash, since it covers the earlier ones too.
    fn blocks(&self) -> impl Iterator<Item = (u32, u64)> {
        let keys =
            self.hashes.as_bytes().chunks(HEX_DIGITS).scan(salted_hasher(), |hasher, hash| {
                hasher.write(hash);
                Some(hasher.finish())
            });
        block_ends().take_while(|&end| end <= self.bytes).zip(keys)
    }
}

/// A map that forgets what has not been used for `limit` other keys or more.
pub struct Recent<T> {
    limit: usize,
    newer: HashMap<u64, T>,
    older: HashMap<u64, T>,
}

impl<T> Recent<T> {
    pub fn new(limit: usize) -> Self {
        Self { limit, newer: HashMap::new(), older: HashMap::new() }
    }

    pub fn take(&mut self, key: u64) -> Option<T> {
        self.newer.remove(&key).or_else(|| self.older.remove(&key))
    }

    pub fn insert(&mut self, key: u64, value: T) {
        if self.newer.len() >= self.limit {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }
}

/// The longest start of a prompt that an earlier one had.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shared {
    /// The first prompt that had it.
    pub owner: u32,
    pub tokens: u32,
}

pub struct SeenPrefixes(Recent<Shared>);

impl SeenPrefixes {
    pub fn remembering(blocks: usize) -> Self {
        Self(Recent::new(blocks))
    }

    /// Adds prompt number `owner`. Its `tokens` are taken to be spread evenly over its new bytes.
    pub fn add(&mut self, prompt: &PrefixHashes, tokens: u32, owner: u32) -> Option<Shared> {
        let (mut shared, mut shared_bytes) = (None, 0);
        for (end, key) in prompt.blocks() {
            let known = self.0.take(key);
            if let Some(known) = known {
                (shared, shared_bytes) =
                    (Some(Shared { tokens: known.tokens.min(tokens), ..known }), end);
            }
            let before = shared.map_or(0, |own| own.tokens);
            let own = u64::from(tokens - before) * u64::from(end - shared_bytes);
            let own = own.checked_div((prompt.bytes - shared_bytes).into()).unwrap_or(0) as u32;
            self.0.insert(key, known.unwrap_or(Shared { owner, tokens: before + own }));
        }
        shared
    }
}

#[test]
fn a_shared_start_is_found_to_within_a_block() {
    let start = "s".repeat(40_000);
    let mut seen = SeenPrefixes::remembering(1000);
    let mut add = |rest: &str, tokens, owner| {
        seen.add(&PrefixHashes::of(&(start.clone() + rest)), tokens, owner)
    };
    assert_eq!(add(&"a".repeat(10_000), 12_500, 0), None);
    let found = [add(&"b".repeat(10_000), 12_500, 1), add(&"b".repeat(20_000), 15_000, 2)]
        .map(Option::unwrap);
    for (found, (owner, tokens)) in found.into_iter().zip([(0, 10_000), (1, 12_500)]) {
        assert!(
            found.owner == owner && (tokens - tokens / 64..=tokens).contains(&found.tokens),
            "{found:?}"
        );
    }
    assert_eq!(seen.add(&PrefixHashes::of(&format!("x{start}")), 10_000, 3), None);
}

#[test]
fn old_keys_are_forgotten() {
    let mut recent = Recent::new(10);
    (0..100).for_each(|key| recent.insert(key, ()));
    assert_eq!(
        Vec::from_iter((0..100).filter(|&key| recent.take(key).is_some())),
        Vec::from_iter(80..100)
    );
}
