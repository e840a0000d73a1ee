//! > 2 of 10 requests paused in mid-stream for 500 ms or more, and one for 810 ms; the usual gap is 10.0 ms. A reader
//! > feels that, and a mean hides it. They waited for other requests' prompts. A lower token budget for a step
//! > (its --max-num-batched-tokens) shortens each stall, and lengthens TTFT.
//!
//! **What it means.** Some replies stopped for a while and then continued. Users notice that, even if the mean TPOT is good.
//!
//! **What to do.** The message gives the cause that [the engine's steps](causes.md#the-engines-steps) show: other requests' prompts, a full
//! KV cache, a pause of the whole engine, or the network. If they show none, it says so.
//!
//! **Rule.**
//!
//! - A request has a gap of at least 500 ms and at least ten times the usual gap. The client's own timing uncertainty is
//!   subtracted from the gap first.
//! - The usual gap is the median. If the median is under 1 ms, as when tokens come in bursts, it is the lower of the mean and p90.
//! - Time spent making [held tokens](#held-tokens) is subtracted too.
//! - There is no finding if `buffered-stream`, `cold-start`, `slow-second-token` or a queue after the first token explains every stall.
//! - It is only `info` if under 1% of the requests stalled, or if another warning names their cause.

use serde_json::json;
use tokentime_analysis::thresholds::RARE;
use tokentime_infer::{LimitKind, Queue};
use tokentime_record::Knob;

use crate::words::{duration, requests};
use crate::{Case, Code, Finding, advice};

const UNEXPLAINED_STALLS: &str = "This run does not show why. If they remain with ‹concurrency=1›, other requests are not the cause.";

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let stalls = case.figures.stalls.as_ref().filter(|stalls| stalls.stalled_requests > 0)?;
    if have_another_finding(case, stalls.threshold_ms) {
        return None;
    }
    let share = stalls.stalled_requests as f64 / stalls.longest_gap_ms.count as f64;
    let remedy = cause(case, stalls.threshold_ms);
    let message = format!(
        "{} of {} paused in mid-stream for {} or more, and one for {}; the usual gap is {}. A reader feels that, and a mean hides it. {remedy}",
        stalls.stalled_requests,
        requests(stalls.longest_gap_ms.count),
        duration(stalls.threshold_ms),
        duration(stalls.longest_gap_ms.max),
        duration(case.figures.latency_ms.itl?.p50),
    );
    let evidence = json!({
        "stalled_requests": stalls.stalled_requests,
        "longest_gap_ms": stalls.longest_gap_ms.max,
        "tokens_on_time": stalls.tokens_on_time,
    });
    let causes =
        [Code::ServerPauses, Code::PrefillInterference, Code::Preemption, Code::CacheMisses];
    let is_symptom =
        case.warns(&causes) || case.waits_for(&[LimitKind::KvCache, LimitKind::Prefill]);
    Some(
        Finding::warning(Code::Stalls, message, evidence).info_unless(share >= RARE && !is_symptom),
    )
}

/// Whether every stall is a symptom of buffering, a cold start or a wait for the second token.
fn have_another_finding(case: &Case, threshold_ms: f64) -> bool {
    let (latency, trend) = (&case.figures.latency_ms, &case.deployment.trend);
    let bursts = case.deployment.events.burst_size.zip(latency.tpot).zip(latency.itl);
    // Some bursts take up to twice as long to fill as the usual one.
    if bursts.is_some_and(|((size, tpot), itl)| itl.max <= 2.0 * size as f64 * tpot.p50) {
        return true;
    }
    let recovered = trend.cold_start.and_then(|cold| cold.recovered);
    let warm = || case.rows.iter().filter(|row| row.is_counted() && row.sent >= recovered);
    let second_waits =
        case.has(Code::SlowSecondToken) || matches!(trend.queue, Some(Queue::BeforeSecondToken(_)));
    !warm().any(|row| row.gap_stats.stalls_later(threshold_ms))
        && (second_waits || !warm().any(|row| row.gap_stats.stalls(threshold_ms)))
}

/// Why streams stood still for `threshold_ms` or more, as far as the record shows.
fn cause(case: &Case, threshold_ms: f64) -> String {
    let Some(steps) =
        case.deployment.steps.as_ref().filter(|_| case.figures.concurrency.peak > Some(1))
    else {
        return match case.figures.concurrency.peak {
            Some(1) => "Look at the network, and at the server's log for that time.".into(),
            _ => UNEXPLAINED_STALLS.into(),
        };
    };
    let preemptions = case.figures.server.as_ref().and_then(|server| server.preemptions);
    // A stall is a step with its decoding, and a pause is only what was added to that.
    let has_pause = steps.pauses.is_some_and(|pauses| pauses.longest_ms >= threshold_ms / 2.0);
    if case.deployment.limit.is_some_and(|limit| limit.kind == LimitKind::KvCache) {
        "With its KV cache full, the engine sets requests aside and computes them again.".into()
    } else if steps.longest_prefill_stall_ms >= Some(threshold_ms) {
        format!("They waited for other requests' prompts. {}", advice::for_chunks(case, steps))
    } else if has_pause && preemptions <= Some(0.0) {
        "The whole engine stood still, with none of our prompts to explain it: look at the server's log for that time.".into()
    } else if steps.interrupted_requests == 0 && preemptions <= Some(0.0) {
        UNEXPLAINED_STALLS.into()
    } else if preemptions == Some(0.0) {
        "The engine went on with other streams and preempted none, so look at the network and at any proxy.".into()
    } else {
        format!(
            "The engine went on with other streams, as when it preempts a request for a full KV cache{}.",
            case.setting(Knob::KvCache)
        )
    }
}
