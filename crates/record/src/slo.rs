//! Service-level objectives.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slo {
    pub metric: SloMetric,
    /// Without one, the limit is on each request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statistic: Option<Statistic>,
    #[serde(rename = "limit_ns")]
    pub limit: Nanos,
}

impl Slo {
    /// A limit on each request.
    pub fn each(metric: SloMetric, limit: Nanos) -> Self {
        Self { metric, statistic: None, limit }
    }
}

/// As a user types it: `ttft=200ms` or `ttft:p99=1.5s`.
impl fmt::Display for Slo {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.statistic {
            Some(statistic) => write!(f, "{}:{statistic}={}", self.metric, self.limit),
            None => write!(f, "{}={}", self.metric, self.limit),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SloMetric {
    Ttft,
    FirstAnswer,
    #[serde(alias = "e2el")]
    E2e,
    Tpot,
    /// A request's longest gap. A statistic is of all gaps.
    Itl,
}

impl fmt::Display for SloMetric {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Statistic {
    Mean,
    /// In percent, above 0 and below 100.
    Percentile(f64),
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mean => f.write_str("mean"),
            Self::Percentile(percent) => write!(f, "p{percent}"),
        }
    }
}

impl FromStr for Statistic {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = text.strip_prefix('p').and_then(|number| number.parse::<f64>().ok());
        match (text, percent) {
            ("mean", _) => Ok(Self::Mean),
            ("median", _) => Ok(Self::Percentile(50.0)),
            (_, Some(percent)) if percent > 0.0 && percent < 100.0 => Ok(Self::Percentile(percent)),
            _ => Err("the statistic is mean, or a percentile such as p50, p99 or p99.9"),
        }
    }
}

impl From<Statistic> for String {
    fn from(statistic: Statistic) -> Self {
        statistic.to_string()
    }
}

impl TryFrom<String> for Statistic {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
