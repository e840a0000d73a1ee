//! > 80% of TTFT is waiting. The server ran 1 request at a time and you sent 5. Alone, a request takes 100 ms to
//! > its first token: measure that with --concurrency 1, or let the server run more at once (in vLLM, --max-num-seqs).
//!
//! **What it means.** Much of TTFT is [time in a queue](causes.md#where-the-time-went), not prefill. The message says
//! [what the requests waited for](causes.md#what-requests-waited-for): a slot, the KV cache, prefill, a transfer, an adapter or the front end.
//!
//! **What to do.** Lower the load, or change the setting that the message names. If it names two, "Next" tells them apart.
//!
//! **Rule.** One of these holds. In the first two cases, the mean queue time must also be at least 10 ms.
//!
//! - A limit on slots was found, and the mean queue time is at least 15% of the mean TTFT.
//! - No limit on slots was found, and the mean queue time is at least 40% of the mean TTFT and at least three mean token gaps.
//! - The queue time is unknown, but the server's gauges show a queue in two or more scrapes. On average, at least one
//!   request waits, and at least a quarter as many wait as run.
//! - A watched server had a request waiting on average, or its queue time was at least 100 ms and a quarter of TTFT.
//!
//! If there is no TTFT, the end-to-end latency is used instead. Beside a growing queue, which is `overload`, this is only `info`.

use serde_json::json;
use tokentime_analysis::Source;
use tokentime_analysis::thresholds::{JOINING_STEPS, LARGE, MIN_CASES, NOISE_MS};
use tokentime_infer::{Effect, Limit, LimitKind, Queue};
use tokentime_record::{Knob, Lengths, Pool};

use crate::words::{duration, percent};
use crate::{Case, Code, Finding, Suggestion, TextKind, advice};

/// Waiting is worth a warning from this share of TTFT.
const MIN_SHARE: f64 = 0.4;
/// A smaller share is enough if the server is seen to limit its running requests.
const MIN_SHARE_WITH_SLOTS: f64 = 0.15;

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let limit = case.deployment.limit;
    let is_at_start = case.has(Code::OpeningBurst) || case.has(Code::ColdStart);
    let has_cause = is_at_start || case.explains(Effect::Ttft);
    if case.has(Code::CrowdedRank)
        || (has_cause && !limit.is_some_and(|limit| limit.is_full() || limit.pool.is_some()))
    {
        return None;
    }
    let in_engine = case.deployment.breakdown.queue.map(|queue| (queue.ms, queue.source));
    let finding = match limit.filter(|own| own.kind == LimitKind::FrontEnd || in_engine.is_none()) {
        _ if case.figures.run.is_watched() => in_watched(case),
        Some(limit) => long_queue_time(case, limit.wait_ms?, Source::Inferred),
        None => match in_engine {
            Some((queue_ms, source)) => long_queue_time(case, queue_ms, source),
            None => waiting_in_gauges(case),
        },
    }?;
    let grows = matches!(case.deployment.trend.queue, Some(Queue::BeforeFirstToken(_)));
    let preempts = case.figures.server.as_ref().and_then(|own| own.preemptions) > Some(0.0);
    Some(finding.info_unless(!grows && (limit.is_some() || !preempts)))
}

fn long_queue_time(case: &Case, queue_ms: f64, source: Source) -> Option<Finding> {
    let latency = &case.figures.latency_ms;
    let slots = case.deployment.limit.and_then(|limit| limit.slots);
    let sent = case.figures.concurrency.peak?;
    let (what, total) = match latency.ttft {
        Some(ttft) => ("TTFT", ttft),
        None => ("the latency", latency.e2e?),
    };
    let share = (queue_ms / total.mean).min(1.0);
    let step_ms = latency.itl.map_or(0.0, |itl| itl.mean);
    let is_notable = match slots {
        Some(_) => share >= MIN_SHARE_WITH_SLOTS,
        // Joining a batch takes some steps, and prefills lengthen them. A queue lasts longer.
        None => share >= MIN_SHARE && queue_ms >= (JOINING_STEPS + 1.0) * step_ms,
    };
    if !is_notable || queue_ms < NOISE_MS {
        return None;
    }
    // vLLM's queue time misses the wait for the step under way, which the token times show.
    let waited_ms = queue_ms.max(case.deployment.breakdown.inferred_queue_ms.unwrap_or(0.0));
    let rest = duration((total.mean - waited_ms).max(0.0));
    let has_others = case.figures.server.as_ref().is_some_and(|own| own.other_traffic)
        || !case.figures.run.has_one_workload();
    let (account, suggestion) = match case.deployment.limit {
        Some(limit) if limit.kind == LimitKind::Slots && limit.pool.is_none() && !has_others => {
            (out_of_slots(case, slots?, sent, &rest), concurrency(slots?))
        }
        Some(limit) => {
            let fitting = concurrency(slots.unwrap_or(limit.most_running))
                .filter(|_| limit.kind == LimitKind::KvCache || slots.is_some());
            (advice::for_limit(case, &limit), deciding_run(case, &limit).or(fitting))
        }
        None => {
            let account = format!(
                "Requests spent {} in the server's queue, with up to {sent} sent at a time. The rest is {rest}.{}",
                duration(queue_ms),
                alone(case)
            );
            (account, concurrency(1))
        }
    };
    let inferred = if source == Source::Inferred { " (inferred from token times)" } else { "" };
    let message = format!("{} of {what} is waiting{inferred}. {account}", percent(share));
    let evidence = json!({
        "queue_ms": queue_ms,
        "share": share,
        "source": source,
        "slots": slots,
        "concurrency": sent,
    });
    Some(Finding::warning(Code::ServerQueueing, message, evidence).with_suggestion(suggestion))
}

fn alone(case: &Case) -> &'static str {
    if case.figures.run.has_one_workload() {
        " See a request alone with ‹concurrency=1›."
    } else {
        ""
    }
}

fn concurrency(count: u64) -> Option<Suggestion> {
    u32::try_from(count).ok().map(Suggestion::Concurrency)
}

/// `rest` is the latency that would be left without the queue.
fn out_of_slots(case: &Case, slots: u64, sent: u64, rest: &str) -> String {
    let without_queue = if slots == 1 && case.figures.latency_ms.ttft.is_some() {
        format!("Alone, a request takes {rest} to its first token")
    } else {
        format!("Without the wait it would be {rest}")
    };
    format!(
        "{} and you sent {sent}. {without_queue}: measure that with ‹concurrency={slots}›, or let the server run more at once{}.",
        advice::ran_at_a_time(case, slots),
        case.setting(Knob::Slots)
    )
}

fn in_watched(case: &Case) -> Option<Finding> {
    let Some(limit) = case.deployment.limit else { return waiting_in_gauges(case) };
    let is_prefill = limit.pool == Some(Pool::Prefill) && limit.kind == LimitKind::Prefill;
    let server =
        if is_prefill { &case.figures.prefill_server } else { &case.figures.server }.as_ref()?;
    let (waiting, running) = server.mean_waiting.zip(server.mean_running)?;
    let time = limit
        .wait_ms
        .filter(|&ms| ms >= NOISE_MS && server.seconds().is_some())
        .map(|ms| format!(", for {} each", duration(ms)));
    let doubt = if server.scrapes < MIN_CASES as u64 {
        " That is inferred from a glance; `tokentime watch` would make it sure."
    } else {
        ""
    };
    let message = format!(
        "On average {running:.1} requests were running and {waiting:.1} waiting{}. {}{doubt}",
        time.unwrap_or_default(),
        advice::for_limit(case, &limit)
    );
    let evidence = json!({"mean_waiting": waiting, "mean_running": running, "queue_ms": limit.wait_ms, "slots": limit.slots, "source": Source::Prometheus});
    Some(Finding::warning(Code::ServerQueueing, message, evidence))
}

/// The server's gauge shows a queue, though nothing tells how long requests were in it.
fn waiting_in_gauges(case: &Case) -> Option<Finding> {
    let server = case.figures.server.as_ref()?;
    let waiting = server.mean_waiting?;
    let running = server.mean_running?;
    let min_waiting = (LARGE * running).max(1.0);
    // One scrape may catch requests that are only about to join the batch.
    if server.scrapes_with_waiting < 2 || waiting < min_waiting {
        return None;
    }
    let subject = if server.has_several_servers() { "A replica" } else { "The server" };
    let message = format!(
        "{subject} had {waiting:.1} requests waiting and {running:.1} running on average, so TTFT includes a queue.{}",
        alone(case)
    );
    let evidence = json!({
        "mean_waiting": waiting,
        "mean_running": running,
        "source": Source::Prometheus,
    });
    let suggestion = Some(Suggestion::Concurrency(1));
    Some(Finding::warning(Code::ServerQueueing, message, evidence).with_suggestion(suggestion))
}

/// The run that tells slots from the KV cache, where this one cannot.
fn deciding_run(case: &Case, limit: &Limit) -> Option<Suggestion> {
    let Some(Lengths::Fixed(most)) = case.figures.run.workload.prompts.input_tokens else {
        return None;
    };
    // With prompts down to a quarter as long, a full cache holds more requests than slots would.
    let least = most / 4;
    let is_undecided = limit.kind == LimitKind::Unknown && limit.slots.is_some();
    (is_undecided && least > 0).then_some(Suggestion::MixedLengths {
        of: TextKind::Prompts,
        least,
        most,
    })
}
