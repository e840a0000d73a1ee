//! What requests waited for.

use serde::Serialize;
use tokentime_record::Pool;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum LimitKind {
    Slots,
    KvCache,
    Prefill,
    KvTransfer,
    Adapters,
    FrontEnd,
    Unknown,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limit {
    pub kind: LimitKind,
    /// Null unless the deployment is split. A transfer counts as the prefill side.
    pub pool: Option<Pool>,
    /// The mean queue time. A watched server may not give it.
    pub wait_ms: Option<f64>,
    /// The most requests that one engine ran together.
    pub most_running: u64,
    /// The most tokens that they held.
    pub most_tokens: Option<u64>,
    /// The count, over all the engines, that was reached whenever requests waited.
    #[serde(skip)]
    pub slots: Option<u64>,
    /// The wait is on the prefill side, and nothing tells its prefill from its transfer.
    #[serde(skip)]
    pub may_be_transfer: bool,
}

impl Limit {
    /// The engine had no room for another request.
    pub fn is_full(&self) -> bool {
        matches!(self.kind, LimitKind::Slots | LimitKind::KvCache | LimitKind::Adapters)
    }
}
