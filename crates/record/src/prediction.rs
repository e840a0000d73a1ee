//! What marks a record as predicted, and how far to trust it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Server, Software};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prediction {
    /// What the model was fitted to.
    pub sources: Vec<String>,
    /// The server's settings that were taken to be otherwise.
    pub changed: BTreeMap<Tunable, u64>,
    /// A low and a high for each headline figure.
    pub ranges: BTreeMap<String, [f64; 2]>,
    pub outside: Vec<Outside>,
    pub verified: Option<Verified>,
}

/// A way in which the question lies outside what was measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outside {
    pub code: String,
    /// With the run that would settle it.
    pub message: String,
}

/// A load that was predicted, and then measured with the same arrivals and lengths.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verified {
    /// Where the measured run is stored.
    pub folder: String,
    pub requests: u64,
    /// By the names of `ranges`.
    pub figures: BTreeMap<String, Checked>,
    /// The codes of the measured run's warnings.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checked {
    pub predicted: f64,
    pub range: [f64; 2],
    pub measured: f64,
}

/// A setting of the server that a question may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tunable {
    MaxNumSeqs,
    MaxNumBatchedTokens,
    KvTokens,
    Replicas,
}

impl fmt::Display for Tunable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl Tunable {
    pub const MAX_REPLICAS: u64 = 1024;

    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }

    pub fn most(self) -> u64 {
        if self == Self::Replicas { Self::MAX_REPLICAS } else { u32::MAX.into() }
    }
}

impl Prediction {
    /// What was supposed, as the flags of `server`, or in words where it has none.
    pub fn changes_as_flags(&self, server: &Server) -> String {
        let as_flags = |(&tunable, &value): (&Tunable, &u64)| {
            let words = match tunable {
                Tunable::MaxNumSeqs => "slots",
                Tunable::MaxNumBatchedTokens => "tokens in a step",
                Tunable::KvTokens => "tokens of KV cache",
                Tunable::Replicas => "replicas",
            };
            Software::flags(server, tunable, value).unwrap_or(format!("({words}: {value})"))
        };
        Vec::from_iter(self.changed.iter().map(as_flags)).join(" ")
    }
}
