//! Why the lowest failing load of a sweep missed the SLO that binds.

use tokentime_record::{Knob, SloMetric};

use super::Point;
use crate::findings::{duration, setting};
use crate::{Code, Evidence, Finding};

/// The batch is the cause if it explains this share of what TPOT rose by.
const MIN_BATCH_SHARE: f64 = 0.5;

/// `metric` is what the SLO limits. Without one, the queue grew.
pub(super) fn of(
    failing: &Point,
    metric: Option<SloMetric>,
    best: Option<&Point>,
) -> Option<Finding> {
    let label = format!("At {}", failing.label());
    let batch = best
        .filter(|_| metric == Some(SloMetric::Tpot))
        .and_then(|best| large_batch(best, failing));
    // They are in order, with the most severe first and causes before their symptoms.
    let mut findings = batch.iter().chain(&failing.summary.findings);
    findings.find(|finding| can_cause(finding.code, metric)).map(|finding| finding.labelled(&label))
}

fn can_cause(code: Code, metric: Option<SloMetric>) -> bool {
    let is_after_first_token = matches!(metric, Some(SloMetric::Tpot | SloMetric::Itl));
    match code {
        Code::LargeBatch | Code::Preemption | Code::UnevenReplicas | Code::ServerPauses => true,
        Code::PrefillInterference => {
            !matches!(metric, Some(SloMetric::Ttft | SloMetric::FirstAnswer))
        }
        // These are waits before the first token.
        Code::Overload | Code::ServerQueueing | Code::OpeningBurst | Code::RateNotMet => {
            !is_after_first_token
        }
        _ => false,
    }
}

/// One run whose batch never varied cannot show what the batch costs, but two points can.
fn large_batch(best: &Point, failing: &Point) -> Option<Finding> {
    let both = |of: fn(&Point) -> Option<f64>| Some([of(best)?, of(failing)?]);
    let tpot = both(|point| Some(point.summary.latency_ms.tpot?.mean))?;
    let step_ms = both(|point| Some(point.summary.tpot_parts_ms?.decoding))?;
    let batch_size = both(|point| point.summary.batch.mean_decoding)?;
    let rise = |[before, after]: [f64; 2]| after - before;
    if rise(batch_size) <= 0.0 || rise(tpot) <= 0.0 || rise(step_ms) < MIN_BATCH_SHARE * rise(tpot)
    {
        return None;
    }
    let message = format!(
        "A larger batch makes each step longer (inferred from token times): decoding took {} a token with about {:.0} requests together, and {} with {:.0}. Let fewer run at once{}, which makes the others wait, or add a replica.",
        duration(step_ms[1]),
        batch_size[1],
        duration(step_ms[0]),
        batch_size[0],
        setting(&failing.summary, Knob::Slots),
    );
    Some(Finding::warning(Code::LargeBatch, message, Evidence::BatchCost { batch_size, step_ms }))
}
