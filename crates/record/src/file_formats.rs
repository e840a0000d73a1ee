//! How a run's dataset or trace was read, as its manifest records it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DatasetFormat {
    pub prompt_columns: Vec<String>,
    /// The columns that gave a reply, or its length.
    pub output_columns: Vec<String>,
    /// Absent if the run set the lengths itself, or its API has no replies.
    pub reply_lengths: Option<ReplyLengths>,
    /// The fields that go with a prompt, with the number of entries that have each.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sent_fields: BTreeMap<String, u64>,
    /// What the file has and the requests lack, with the number of entries that have it.
    pub left_out: BTreeMap<String, u64>,
}

/// Where the length that each request asks for came from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "from", rename_all = "kebab-case")]
pub enum ReplyLengths {
    File,
    FileOrDefault { tokens: u32 },
    Default { tokens: u32 },
}

/// A stored run that is replayed has no columns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TraceFormat {
    pub time_column: Option<String>,
    pub input_column: Option<String>,
    pub output_column: Option<String>,
    /// The column of a log whose prompts are sent as they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_column: Option<String>,
    /// Absent for dates.
    pub time_unit: Option<TimeUnit>,
    pub time_unit_evidence: Option<String>,
    /// The tokens that each of `hash_ids` stands for; absent without them.
    pub block_size: Option<u32>,
    pub block_size_evidence: Option<String>,
    /// What the file has and the requests lack, with the number of rows that have it.
    pub left_out: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TimeUnit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl TimeUnit {
    pub fn nanos(self) -> f64 {
        match self {
            Self::Seconds => 1e9,
            Self::Milliseconds => 1e6,
            Self::Microseconds => 1e3,
            Self::Nanoseconds => 1.0,
        }
    }
}

impl FromStr for TimeUnit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_lowercase().as_str() {
            "s" | "sec" | "seconds" => Ok(Self::Seconds),
            "ms" | "milliseconds" => Ok(Self::Milliseconds),
            "us" | "µs" | "microseconds" => Ok(Self::Microseconds),
            "ns" | "nanoseconds" => Ok(Self::Nanoseconds),
            _ => Err("give s, ms, us or ns"),
        }
    }
}

impl fmt::Display for TimeUnit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
