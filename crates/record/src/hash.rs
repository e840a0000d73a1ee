//! A fingerprint of text that does not depend on how the text was cut into events.

use std::fmt;

use serde::{Deserialize, Serialize};

const FNV_OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x0100_0000_01b3;

/// 64-bit FNV-1a over UTF-8, stored as 16 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
// Unaligned, so that an optional one takes 9 bytes and not 16.
#[repr(Rust, packed)]
pub struct TextHash(u64);

impl TextHash {
    pub fn of(text: &str) -> Self {
        let mut hash = Self::default();
        hash.add(text);
        hash
    }

    pub fn get(self) -> u64 {
        self.0
    }

    pub fn add(&mut self, text: &str) {
        for byte in text.bytes() {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
        }
    }
}

impl From<u64> for TextHash {
    fn from(hash: u64) -> Self {
        Self(hash)
    }
}

impl Default for TextHash {
    fn default() -> Self {
        Self(FNV_OFFSET_BASIS)
    }
}

impl fmt::Display for TextHash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.get())
    }
}

impl From<TextHash> for String {
    fn from(hash: TextHash) -> Self {
        hash.to_string()
    }
}

impl TryFrom<String> for TextHash {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&hex, 16).map(Self)
    }
}

#[test]
fn matches_the_published_fnv_vectors() {
    assert_eq!(TextHash::of("a").to_string(), "af63dc4c8601ec8c");
    assert_eq!(TextHash::of("foobar").to_string(), "85944171f73967e8");
}
