//! What marks a record as predicted, and how far to trust it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{Server, Software};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prediction {
    /// What the model was fitted to.
    pub sources: Vec<String>,
    /// The server's settings that were taken to be otherwise.
    #[serde(serialize_with = "as_numbers")]
    pub changed: Changes,
    /// The engines that the prediction is of, in all pools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engines: Option<u64>,
    /// The fewest servers of a split deployment that meet the SLOs at the target rate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pools: Option<Pools>,
    /// A low and a high for each headline figure.
    pub ranges: BTreeMap<String, [f64; 2]>,
    pub outside: Vec<Outside>,
    pub verified: Option<Verified>,
}

/// Settings of the server, as a question takes them to be.
pub type Changes = BTreeMap<Tunable, f64>;

fn as_numbers<S: serde::Serializer>(changes: &Changes, out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(changes.iter().map(|(name, &value)| (name, name.number(value))))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pools {
    pub prefill: u64,
    pub decode: u64,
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
    PrefillReplicas,
    DecodeReplicas,
    Ranks,
    DraftTokens,
    AcceptanceRate,
    StreamInterval,
    CpuCacheTokens,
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

    pub fn range(self) -> RangeInclusive<f64> {
        match self {
            Self::Replicas | Self::PrefillReplicas | Self::DecodeReplicas => {
                1.0..=Self::MAX_REPLICAS as f64
            }
            Self::Ranks => 1.0..=256.0,
            Self::DraftTokens => 0.0..=64.0,
            Self::AcceptanceRate => 0.0..=1.0,
            Self::CpuCacheTokens => 0.0..=1e12,
            _ => 1.0..=u32::MAX.into(),
        }
    }

    /// All but a share are whole numbers.
    pub fn number(self, value: f64) -> serde_json::Value {
        if self == Self::AcceptanceRate { value.into() } else { (value as u64).into() }
    }

    /// As the flags of `server`, if it has such.
    pub fn flags(self, value: f64, server: &Server) -> Option<String> {
        Software::flags(server, self, value as u64)
    }
}

impl Prediction {
    /// What was supposed, as the flags of `server`, or in words where it has none.
    pub fn changes_as_flags(&self, server: &Server) -> String {
        let as_flags = |(&tunable, &value): (&Tunable, &f64)| {
            let words = match tunable {
                Tunable::MaxNumSeqs => "slots".into(),
                Tunable::MaxNumBatchedTokens => "tokens in a step".into(),
                Tunable::KvTokens => "tokens of KV cache".into(),
                other => other.to_string().replace('_', " "),
            };
            tunable.flags(value, server).unwrap_or(format!("({words}: {value})"))
        };
        Vec::from_iter(self.changed.iter().map(as_flags)).join(" ")
    }
}
