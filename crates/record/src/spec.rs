//! The settings that a run or a sweep was made with, as they are stored. The runner gives them meaning.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Anyone may have written one, so its texts are not paths or URLs until the runner accepts them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredSpec {
    pub kind: SpecKind,
    /// The values of each setting that was given, with secrets hidden. A switch has none.
    pub settings: BTreeMap<String, Vec<String>>,
    /// Shows its maker that it is their own, and unchanged.
    pub signature: Option<String>,
}

/// There is none for an `ab`, whose arms are commands. It stores each arm as a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SpecKind {
    #[default]
    Run,
    Sweep,
    Predict,
    Tune,
}

impl std::fmt::Display for SpecKind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}
