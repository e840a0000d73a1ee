//! Runs whose traffic is not one workload of ours: it was observed, or it had several classes.

use serde::{Deserialize, Serialize};

use crate::{Slo, Workload};

/// How the traffic of other clients was seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "kebab-case")]
pub enum Observed {
    /// Only through these pages of metrics. The run has no requests.
    Metrics {
        pages: Vec<String>,
    },
    /// The same from saved pages, which do not say when they were made. With one page, its counts
    /// are from the server's start.
    SavedMetrics {
        files: Vec<String>,
    },
    Proxy,
}

/// One of several workloads that ran at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Class {
    pub name: String,
    pub model: Option<String>,
    pub workload: Workload,
    /// Without any, it has the run's.
    pub slos: Vec<Slo>,
}

impl Class {
    /// The `priority` in the body of its requests.
    pub fn priority(&self) -> Option<f64> {
        self.workload.body.get("priority")?.as_f64()
    }
}
