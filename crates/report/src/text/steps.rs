//! What the engine's steps explain: the causes of TTFT and TPOT, and what requests waited for.

use tokentime_infer::{LimitKind, Pauses, Steps, Unseen};
use tokentime_summary::Summary;

use crate::format::{counted, joined, percent, whole};
use crate::number;
use crate::page::Page;

/// A cause with less than this share of its latency is left out.
const MIN_SHARE: f64 = 0.005;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Network,
    StepUnderWay,
    OthersPrefill,
    AdmissionWait,
    FrontEnd,
    Transfer,
    OwnPrefill,
    /// `OwnPrefill` and `HandOver` together, where they cannot be told apart.
    RemotePrefill,
    HandOver,
    Alone,
    Batch,
    /// `Alone` and `Batch` together, where they cannot be told apart.
    Decoding,
    Other,
}

impl Cause {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Network => "network",
            Self::StepUnderWay => "step under way and front end",
            Self::OthersPrefill => "others' prefill",
            Self::AdmissionWait => "waiting for room",
            Self::FrontEnd => "waiting in the front end",
            Self::Transfer => "waiting for a transfer",
            Self::OwnPrefill => "own prefill",
            Self::RemotePrefill => "own prefill and hand-over",
            Self::HandOver => "hand-over",
            Self::Alone => "alone",
            Self::Batch => "batch and context",
            Self::Decoding => "decoding",
            Self::Other => "pauses and other",
        }
    }

    /// As it reads inside a sentence.
    pub(crate) fn phrase(self) -> &'static str {
        match self {
            Self::Network => "the network",
            Self::StepUnderWay => "the wait for the step under way",
            Self::OthersPrefill => "other requests' prefill",
            Self::AdmissionWait => "the wait for room in the engine",
            Self::FrontEnd => "the wait in the server's front end",
            Self::OwnPrefill => "the request's own prefill",
            Self::Transfer => "the wait for a transfer of the KV cache",
            Self::RemotePrefill => "the request's own prefill and its hand-over",
            Self::HandOver => "the hand-over to the decode pool",
            Self::Alone => "the time that a request would take alone",
            Self::Batch => "the cost of the batch and its context",
            Self::Decoding => "decoding",
            Self::Other => "pauses",
        }
    }
}

/// A mean latency, and those of its parts that are known and worth showing. In milliseconds.
pub(crate) struct Causes {
    pub(crate) latency: &'static str,
    pub(crate) total: f64,
    pub(crate) parts: Vec<(Cause, f64)>,
}

impl Causes {
    fn new(latency: &'static str, parts: &[(Cause, Option<f64>)]) -> Option<Self> {
        let known = parts.iter().filter_map(|&(cause, ms)| Some((cause, ms?)));
        let total: f64 = known.clone().map(|(_, ms)| ms).sum();
        let parts = known.filter(|&(_, ms)| ms >= MIN_SHARE * total).collect();
        (total > 0.0).then_some(Self { latency, total, parts })
    }

    fn text(&self) -> String {
        let total = number(self.total);
        let part = |&(cause, ms): &(Cause, f64)| Some(format!("{} {}", number(ms), cause.name()));
        format!("{total} ms = {}", joined(self.parts.iter().map(part), " + "))
    }
}

/// Of TTFT and of TPOT, where the steps give them.
pub(crate) fn causes(summary: &Summary) -> Vec<Causes> {
    let both = [ttft_causes(summary), tpot_causes(summary)];
    both.into_iter().flatten().filter(|_| is_worth_explaining(summary)).collect()
}

/// One request at a time waits for no other, so its steps add nothing unless the engine paused.
fn is_worth_explaining(summary: &Summary) -> bool {
    summary.concurrency.peak != Some(1)
        || summary.deployment.steps.as_ref().is_some_and(|steps| steps.pauses.is_some())
}

fn ttft_causes(summary: &Summary) -> Option<Causes> {
    let parts = summary.deployment.ttft_parts_ms?;
    let wait = match summary.deployment.limit.map(|limit| limit.kind) {
        Some(LimitKind::FrontEnd) => Cause::FrontEnd,
        Some(LimitKind::KvTransfer) => Cause::Transfer,
        _ => Cause::AdmissionWait,
    };
    let is_unsplit = summary.deployment.topology.is_split() && parts.hand_over.is_none();
    let parts = [
        (Cause::Network, parts.network),
        (Cause::StepUnderWay, Some(parts.step_under_way)),
        (Cause::OthersPrefill, Some(parts.others_prefill)),
        (wait, Some(parts.admission_wait)),
        (
            if is_unsplit { Cause::RemotePrefill } else { Cause::OwnPrefill },
            Some(parts.own_prefill),
        ),
        (Cause::HandOver, parts.hand_over),
    ];
    Causes::new("TTFT", &parts)
}

fn tpot_causes(summary: &Summary) -> Option<Causes> {
    let parts = summary.deployment.tpot_parts_ms?;
    let parts = [
        (Cause::Alone, parts.alone),
        (Cause::Batch, parts.batch),
        (Cause::Decoding, parts.alone.is_none().then_some(parts.decoding)),
        (Cause::OthersPrefill, Some(parts.prefill)),
        (Cause::Other, Some(parts.other)),
    ];
    Causes::new("TPOT", &parts)
}

/// The lines under the bars of the mean request.
pub(super) fn explanation(summary: &Summary, page: &mut Page) {
    let causes = causes(summary);
    if !causes.is_empty() {
        page.line("Why, as inferred from the engine's steps");
    }
    for one in causes {
        page.field(&format!("Mean {}", one.latency), &one.text());
    }
}

pub(crate) fn waited_for(limit: tokentime_infer::Limit) -> &'static str {
    match limit.kind {
        LimitKind::Slots => "a free slot",
        LimitKind::KvCache => "room in the KV cache",
        LimitKind::KvTransfer => "a transfer of the KV cache",
        LimitKind::Adapters => "a place for their LoRA adapter",
        LimitKind::Prefill if limit.may_be_transfer => "prefill or a transfer",
        LimitKind::Prefill => "other requests' prefill",
        LimitKind::FrontEnd => "the server's front end",
        LimitKind::Unknown => "a limit that this run cannot identify",
    }
}

pub(super) fn limit(summary: &Summary, page: &mut Page) {
    let Some(limit) = summary.deployment.limit else { return };
    let cause = waited_for(limit);
    let tokens = limit.most_tokens.filter(|_| limit.kind == LimitKind::KvCache);
    let held = tokens.map(|tokens| format!(" and {}", counted(tokens, "token")));
    let text = format!(
        "{cause}{} (inferred){}; an engine held up to {}{}",
        limit.pool.map_or(String::new(), |pool| format!(" on the {} side", pool.name())),
        limit.wait_ms.map_or(String::new(), |ms| format!(": {} ms on average", number(ms))),
        counted(limit.most_running, "request"),
        held.unwrap_or_default()
    );
    page.field("Waited for", &text);
}

pub(super) fn steps(summary: &Summary, page: &mut Page) {
    if !is_worth_explaining(summary) {
        return;
    }
    // Without gaps between tokens, no reader would look for steps.
    let unseen = summary.deployment.steps_unseen.filter(|_| summary.latency_ms.itl.is_some());
    if let Some(steps) = &summary.deployment.steps {
        page.field("Engine steps", &describe_steps(steps));
    } else if let Some(unseen) = unseen {
        page.field("Engine steps", &format!("not visible: {}", why_unseen(unseen)));
    }
}

fn describe_steps(steps: &Steps) -> String {
    let replicas = match steps.replicas.len() {
        0 => String::new(),
        count => format!(" on {count} replicas"),
    };
    let prefill =
        steps.prefill_share.map_or("prefill could not be told from decoding".into(), |share| {
            format!("prefill took {} of their time", percent(share))
        });
    let chunks =
        steps.prefill_chunk_tokens.map(|size| format!("in chunks of {}", counted(size, "token")));
    let paused = steps.paused_share.zip(steps.pauses).map(|(share, Pauses { count, .. })| {
        format!("{} took {}", counted(count, "pause"), percent(share))
    });
    let count = format!("{}{replicas} (inferred)", whole(steps.count as f64));
    joined([Some(count), Some(joined([Some(prefill), chunks], ", ")), paused], "; ")
}

fn why_unseen(unseen: Unseen) -> &'static str {
    match unseen {
        Unseen::NoTokenTimes => "token times are incomplete, or have no common clock",
        Unseen::TokensBunched => "tokens arrived in bunches of varying size",
        Unseen::NoSharedSteps => "the streams' tokens did not arrive together",
        Unseen::OneShard => "one shard sees only some requests; merge the shards",
        Unseen::TooMany => "the run has too many steps to keep",
    }
}
