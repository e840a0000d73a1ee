//! One cause gives one warning. Findings that only follow from another are dropped or lowered here.

use super::{Code, Evidence, Finding, Severity};
use crate::{LimitKind, Summary};

/// These put gaps into the streams that are not the engine's.
const FALSE_GAPS: &[Code] =
    &[Code::BufferedStream, Code::NagleDelay, Code::SlowSecondToken, Code::ClientLimited];

/// The findings of a run, with what its requests waited for.
struct Account {
    found: Vec<Finding>,
    limit: Option<LimitKind>,
}

pub(super) fn fold(found: Vec<Finding>, summary: &Summary) -> Vec<Finding> {
    let all = Account { found, limit: summary.limit.map(|limit| limit.kind) };
    let found =
        all.found.iter().filter(|finding| !all.is_misleading(finding.code)).cloned().collect();
    let kept = Account { found, ..all };
    kept.found
        .iter()
        .map(|finding| finding.clone().info_unless(!kept.is_symptom(finding.code)))
        .collect()
}

impl Account {
    /// Whether another finding shows that this one would name a wrong cause.
    fn is_misleading(&self, code: Code) -> bool {
        let is_full = matches!(self.limit, Some(LimitKind::Slots | LimitKind::KvCache));
        match code {
            Code::NotSteady => {
                self.warns(&[Code::Overload, Code::UnevenReplicas, Code::WarmCache])
                    || self.waits_for(LimitKind::KvCache)
            }
            Code::ServerQueueing => {
                (self.has(Code::OpeningBurst) || self.has(Code::ColdStart)) && !is_full
            }
            Code::OpeningBurst => self.has(Code::ColdStart),
            Code::ServerPauses | Code::PrefillInterference | Code::UnevenReplicas => {
                self.warns(FALSE_GAPS)
            }
            _ => false,
        }
    }

    /// Whether it adds a figure to another finding, and no cause of its own.
    fn is_symptom(&self, code: Code) -> bool {
        match code {
            Code::ServerQueueing => {
                let is_growing =
                    |finding: &Finding| matches!(finding.evidence, Evidence::GrowingWait { .. });
                self.found.iter().any(is_growing)
                    || (self.limit.is_none() && self.warns(&[Code::Preemption]))
            }
            Code::Preemption => self.waits_for(LimitKind::KvCache),
            // A full cache makes the engine read its preempted requests again.
            Code::PrefillInterference => {
                self.waits_for(LimitKind::Prefill)
                    || self.waits_for(LimitKind::KvCache)
                    || self.warns(&[Code::CacheMisses])
            }
            Code::Stalls => {
                self.warns(&[
                    Code::ServerPauses,
                    Code::PrefillInterference,
                    Code::Preemption,
                    Code::CacheMisses,
                ]) || self.waits_for(LimitKind::KvCache)
                    || self.waits_for(LimitKind::Prefill)
            }
            _ => false,
        }
    }

    fn has(&self, code: Code) -> bool {
        self.found.iter().any(|finding| finding.code == code)
    }

    fn warns(&self, codes: &[Code]) -> bool {
        self.found
            .iter()
            .any(|finding| codes.contains(&finding.code) && finding.severity > Severity::Info)
    }

    fn waits_for(&self, limit: LimitKind) -> bool {
        self.limit == Some(limit) && self.warns(&[Code::Overload, Code::ServerQueueing])
    }
}
