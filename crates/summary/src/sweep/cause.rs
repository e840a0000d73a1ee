//! Why the lowest failing load of a sweep missed the SLO that binds.

use tokentime_findings::{Code, Finding, large_batch};
use tokentime_record::SloMetric;

use super::Point;

/// `metric` is what the SLO limits. Without one, the queue grew.
pub(super) fn of(
    failing: &Point,
    metric: Option<SloMetric>,
    best: Option<&Point>,
) -> Option<Finding> {
    let label = format!("At {}", failing.label());
    let batch = best
        .filter(|_| metric == Some(SloMetric::Tpot))
        .and_then(|best| large_batch::between(&best.summary.case(&[]), &failing.summary.case(&[])));
    // They are in order, with the most severe first and causes before their symptoms.
    let mut findings = batch.iter().chain(&failing.summary.findings);
    findings.find(|finding| can_cause(finding.code, metric)).map(|finding| finding.labelled(&label))
}

fn can_cause(code: Code, metric: Option<SloMetric>) -> bool {
    let is_after_first_token = matches!(metric, Some(SloMetric::Tpot | SloMetric::Itl));
    match code {
        Code::CacheMisses | Code::CommonProperty | Code::OtherModel | Code::StreamCut => true,
        Code::CrossedAnswers | Code::DegenerateOutput | Code::WrongAnswers => true,
        Code::LargeBatch | Code::Preemption | Code::UnevenReplicas | Code::ServerPauses => true,
        Code::PrefillInterference => {
            !matches!(metric, Some(SloMetric::Ttft | SloMetric::FirstAnswer))
        }
        // These are waits before the first token.
        Code::CrowdedRank
        | Code::Overload
        | Code::ServerQueueing
        | Code::OpeningBurst
        | Code::RateNotMet => !is_after_first_token,
        _ => false,
    }
}
