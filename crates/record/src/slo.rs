//! Service-level objectives.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slo {
    pub metric: SloMetric,
    #[serde(rename = "limit_ns")]
    pub limit: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SloMetric {
    Ttft,
    FirstAnswer,
    #[serde(alias = "e2el")]
    E2e,
    Tpot,
    /// A request's longest gap.
    Itl,
}

impl fmt::Display for SloMetric {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
