//! Remedies that several findings give.

use serde_json::{Value, json};
use tokentime_analysis::OffSchedule;
use tokentime_infer::{Kind, Limit, LimitKind, Steps};
use tokentime_record::Knob;

use crate::words::{percent, requests, round_rate};
use crate::{Case, Code, Suggestion};

/// A suggested rate is this share of the one achieved, which leaves room for bursts.
const SAFE_RATE_SHARE: f64 = 0.8;
/// Below this budget, smaller chunks cost more in steps than they save in stalls.
const SMALL_BUDGET: u64 = 512;

/// The start of a sentence, with no full stop.
pub(crate) fn ran_at_a_time(case: &Case, slots: u64) -> String {
    let topology = &case.deployment.topology;
    let subject = if topology.is_split() { "The decode pool" } else { "The server" };
    let name = if topology.kind == Kind::Lockstep { "ranks" } else { "engines" };
    let engines =
        topology.engines.map(u64::from).filter(|&all| all > 1 && slots.is_multiple_of(all));
    let each = engines.map(|all| format!(", {} on each of its {all} {name},", slots / all));
    format!("{subject} ran {} at a time{}", requests(slots), each.unwrap_or_default())
}

/// What requests waited for and its remedy, in whole sentences.
pub(crate) fn for_limit(case: &Case, limit: &Limit) -> String {
    let running = requests(limit.most_running);
    let slots = case.setting(Knob::Slots);
    let cache = case.setting(Knob::KvCache);
    let is_split = limit.pool.is_some();
    let at_a_time = ran_at_a_time(case, limit.slots.unwrap_or(limit.most_running));
    let at_a_time = at_a_time.trim_end_matches(',');
    let share = case.deployment.steps.as_ref().and_then(|steps| steps.prefill_share);
    match limit.kind {
        _ if case.has(Code::CrowdedRank) => "One engine had the queue, while others had room.".into(),
        LimitKind::Slots => {
            let more = if is_split { ", or add a decode server" } else { "" };
            format!("{at_a_time}: let it run more at once{slots}{more}.")
        }
        LimitKind::KvCache => {
            let tokens =
                limit.most_tokens.map_or(String::new(), |most| format!(" at about {most} tokens"));
            let (whose, more) = if is_split { ("decode pool's ", " add a decode server,") } else { ("", "") };
            format!(
                "The {whose}KV cache was full{tokens}, with up to {running} running. Give it more memory{cache},{more} or send fewer or shorter requests."
            )
        }
        LimitKind::Prefill if limit.may_be_transfer => "The prefill side is the limit: first tokens left it at their own pace while the decode pool had room. Add prefill servers, or shorten the prompts. A slow transfer of the KV cache looks the same from outside; the metrics of both pools would tell (‹metrics_url›).".into(),
        LimitKind::Prefill if is_split => "The prefill pool is the limit: requests waited there while the decode pool had room. Add prefill servers, or shorten the prompts.".into(),
        LimitKind::KvTransfer => "The transfer of the KV cache between the pools is the limit, so more prefill servers would not help. Give it a faster link, or send less: shorter prompts, or a KV cache of lower precision.".into(),
        LimitKind::Adapters => format!(
            "The requests needed more LoRA adapters than a batch may have. Allow more{}, or route each adapter to a replica of its own.",
            case.setting(Knob::Adapters)
        ),
        LimitKind::Prefill if share.is_some_and(|share| share < 0.5) => format!(
            "Prompts came faster than the engine could read them: nearly every step carried one, and yet prefill took under half of its time. A larger token budget{} reads them sooner, and lengthens TPOT.",
            case.setting(Knob::TokenBudget)
        ),
        LimitKind::Prefill => {
            format!(
                "Prompts came faster than the engine could read them: {}, so a larger batch would not help. Send fewer or shorter prompts, or add a replica.",
                share.map_or("it was prefilling all the time".into(), |share| format!(
                    "prefill took {} of its time",
                    percent(share)
                ))
            )
        }
        LimitKind::FrontEnd => format!(
            "The engine's own queue was empty, so they waited in front of it: in the HTTP server, the tokenizer or a proxy. Add workers there{}.",
            case.setting(Knob::FrontEnd)
        ),
        LimitKind::Unknown if case.figures.run.is_watched() => "Its metrics do not show what they wait for. A longer watch may, and the token times that `tokentime proxy` records would.".into(),
        LimitKind::Unknown if limit.slots.is_some() => format!(
            "{at_a_time}. With such equal lengths, that fits both a limit on running requests{slots} and a full KV cache{cache}. A run with mixed ‹input_tokens› tells them apart."
        ),
        LimitKind::Unknown if is_split => "The wait was after the prefill, for the transfer or for room in the decode pool. That pool's metrics would tell which: see ‹metrics_url›.".into(),
        LimitKind::Unknown => format!(
            "The token times fit neither a limit on running requests nor a full KV cache. The wait may be in the server's front end, or for other clients. {}",
            match case.figures.server {
                Some(_) =>
                    "The server's metrics do not settle it; a longer run at a steady load may.",
                None => "The server's metrics would tell: see ‹metrics_url›.",
            }
        ),
    }
}

/// How to shorten the steps that carry prompts. It never advises chunks where they are seen.
pub(crate) fn for_chunks(case: &Case, steps: &Steps) -> String {
    let budget = case.setting(Knob::TokenBudget);
    if steps.prefill_first == Some(true) {
        return format!(
            "This engine decodes nothing while it reads prompts. For shorter stalls, let the two share steps{}, and then lower the token budget{budget}.",
            case.setting(Knob::MixedSteps)
        );
    }
    match steps.prefill_chunk_tokens {
        Some(tokens) if tokens <= SMALL_BUDGET => format!(
            "Prompts already go in chunks of only {tokens} tokens, so a lower token budget{budget} would gain little."
        ),
        Some(tokens) => format!(
            "Prompts already go in chunks of about {tokens} tokens. A lower token budget{budget} shortens each stall, and lengthens TTFT."
        ),
        None => format!(
            "A lower token budget for a step{budget} shortens each stall, and lengthens TTFT."
        ),
    }
}

/// A rate safely below the one achieved. A trace has no rate to change.
pub(crate) fn lower_rate(case: &Case, achieved: f64) -> Option<Suggestion> {
    let has_rate = !case.figures.run.workload.replays_times();
    (has_rate && achieved > 0.0).then(|| Suggestion::Rate(round_rate(achieved * SAFE_RATE_SHARE)))
}

/// For another tool's run that lasted far longer than its schedule: the message, and its evidence.
pub(crate) fn for_long_run(case: &Case, off: OffSchedule, cause: &str) -> Option<(String, Value)> {
    let OffSchedule { asked_per_s, planned_s, took_s, .. } = off;
    let served = case.figures.throughput.requests_per_s?;
    let message = format!(
        "{asked_per_s} requests/s were asked for and {} were served: a schedule of {planned_s:.0} s took {took_s:.0} s (inferred from the totals). {cause} Lower the rate.",
        round_rate(served)
    );
    let evidence = json!({"asked_per_s": asked_per_s, "served_per_s": served});
    Some((message, evidence))
}
