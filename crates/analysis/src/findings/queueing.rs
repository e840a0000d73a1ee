//! Waiting inside the server.

use tokentime_record::Knob;

use super::{Code, Evidence, Finding, Suggestion, duration, limit, percent, requests};
use crate::scan::Scan;
use crate::{Caveat, LimitKind, Source, Summary};

/// Waiting is worth a warning from this share of TTFT.
const MIN_SHARE: f64 = 0.4;
/// A smaller share is enough if the server is seen to limit its running requests.
const MIN_SHARE_WITH_SLOTS: f64 = 0.15;
/// A shorter wait is not worth a warning, whatever its share.
const MIN_QUEUE_MS: f64 = 10.0;
/// Joining a batch takes up to a step, and prefills lengthen some steps. A queue lasts longer.
const MIN_QUEUE_STEPS: f64 = 3.0;
/// One scrape may catch requests that are only about to join the batch.
const MIN_SCRAPES_WITH_WAITING: u64 = 2;
/// The gauges show a queue from one waiting request, and this many for each running one.
const MIN_WAITING_PER_RUNNING: f64 = 0.25;
/// With fewer preemptions per request than this, they hardly move the figures.
const NOTABLE_PREEMPTION_SHARE: f64 = 0.01;

pub(super) fn server_queueing(summary: &Summary, _: &Scan) -> Option<Finding> {
    let in_engine = summary.latency_ms.queue.map(|queue| (queue.mean, queue.source));
    let by_token_times = summary.limit.map(|limit| (limit.wait_ms, Source::Inferred));
    let is_in_front = summary.limit.is_some_and(|limit| limit.kind == LimitKind::FrontEnd);
    match in_engine.filter(|_| !is_in_front).or(by_token_times) {
        Some((queue_ms, source)) => long_queue_time(summary, queue_ms, source),
        None => waiting_in_gauges(summary),
    }
}

fn long_queue_time(summary: &Summary, queue_ms: f64, source: Source) -> Option<Finding> {
    let latency = &summary.latency_ms;
    let slots = summary.batch.slots;
    let sent = summary.concurrency.peak?;
    let (what, total) = match latency.ttft {
        Some(ttft) => ("TTFT", ttft),
        None => ("the latency", latency.e2e?),
    };
    let share = (queue_ms / total.mean).min(1.0);
    let step_ms = latency.itl.map_or(0.0, |itl| itl.mean);
    let is_notable = match slots {
        Some(_) => share >= MIN_SHARE_WITH_SLOTS,
        None => share >= MIN_SHARE && queue_ms >= MIN_QUEUE_STEPS * step_ms,
    };
    if !is_notable || queue_ms < MIN_QUEUE_MS {
        return None;
    }
    // vLLM's queue time misses the wait for the step under way, which the token times show.
    let waited_ms = queue_ms.max(summary.breakdown.inferred_queue_ms.unwrap_or(0.0));
    let rest = duration((total.mean - waited_ms).max(0.0));
    let (account, suggestion) = match summary.limit {
        Some(limit) if limit.kind == LimitKind::Slots => (
            out_of_slots(summary, limit.most_running, sent, &rest),
            concurrency(limit.most_running),
        ),
        Some(limit) => {
            let fitting = concurrency(limit.most_running)
                .filter(|_| limit.kind == LimitKind::KvCache || slots.is_some());
            (limit::account(summary, &limit), limit::deciding_run(summary, &limit).or(fitting))
        }
        None => {
            let account = format!(
                "Requests spent {} in the server's queue, with up to {sent} sent at a time. The rest is {rest}: see a request alone with ‹concurrency=1›.",
                duration(queue_ms)
            );
            (account, concurrency(1))
        }
    };
    let inferred = if source == Source::Inferred { " (inferred from token times)" } else { "" };
    let message = format!("{} of {what} is waiting{inferred}. {account}", percent(share));
    let evidence = Evidence::QueueTime { queue_ms, share, source, slots, concurrency: sent };
    Some(Finding::warning(Code::ServerQueueing, message, evidence).with_suggestion(suggestion))
}

fn concurrency(count: u64) -> Option<Suggestion> {
    u32::try_from(count).ok().map(Suggestion::Concurrency)
}

/// `rest` is the latency that would be left without the queue.
fn out_of_slots(summary: &Summary, slots: u64, sent: u64, rest: &str) -> String {
    let without_queue = if slots == 1 && summary.latency_ms.ttft.is_some() {
        format!("Alone, a request takes {rest} to its first token")
    } else {
        format!("Without the wait it would be {rest}")
    };
    format!(
        "The server ran {} at a time and you sent {sent}. {without_queue}: measure that with ‹concurrency={slots}›, or let the server run more at once{}.",
        requests(slots),
        limit::setting(summary, Knob::Slots)
    )
}

/// The server's gauge shows a queue, though nothing tells how long requests were in it.
fn waiting_in_gauges(summary: &Summary) -> Option<Finding> {
    let server = summary.server.as_ref()?;
    let waiting = server.mean_waiting?;
    let running = server.mean_running?;
    let min_waiting = (MIN_WAITING_PER_RUNNING * running).max(1.0);
    if server.scrapes_with_waiting < MIN_SCRAPES_WITH_WAITING || waiting < min_waiting {
        return None;
    }
    let subject = if server.has_several_servers() { "A replica" } else { "The server" };
    let message = format!(
        "{subject} had {waiting:.1} requests waiting and {running:.1} running on average, so TTFT includes a queue. See a request alone with ‹concurrency=1›."
    );
    let evidence = Evidence::QueueLength {
        mean_waiting: waiting,
        mean_running: running,
        source: Source::Prometheus,
    };
    let suggestion = Some(Suggestion::Concurrency(1));
    Some(Finding::warning(Code::ServerQueueing, message, evidence).with_suggestion(suggestion))
}

pub(super) fn preemption(summary: &Summary, _: &Scan) -> Option<Finding> {
    let server = summary.server.as_ref()?;
    let count = server.preemptions.filter(|&count| count > 0.0)?;
    let at_least = if server.caveat.is_some_and(Caveat::loses_counts) { "at least " } else { "" };
    let message = format!(
        "The server's KV cache was full, and its count of preemptions rose by {at_least}{count}. Each pauses a stream and repeats its work. Lower the load or the lengths, or give the server a larger KV cache{}.",
        limit::setting(summary, Knob::KvCache)
    );
    let evidence = Evidence::Preemptions {
        preemptions: count,
        peak_kv_cache_usage: server.peak_kv_cache_usage,
    };
    Some(
        Finding::warning(Code::Preemption, message, evidence)
            .info_unless(count >= NOTABLE_PREEMPTION_SHARE * summary.requests.total as f64),
    )
}
