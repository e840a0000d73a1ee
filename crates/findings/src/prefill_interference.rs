//! > Other requests' prefill is 45% of TPOT (inferred from token times): 63 ms would be 34 ms without it, and streams stood
//! > still for up to 207 ms. To shorten TPOT, send fewer or shorter prompts, or run prefill on its own servers. Prompts already
//! > go in chunks of about 2048 tokens. A lower token budget (its --max-num-batched-tokens) shortens each stall, and lengthens TTFT.
//!
//! **What it means.** Streams wait while the engine reads other requests' prompts. This is the usual reason why TPOT is worse
//! under load.
//!
//! **What to do.** Send less prefill to each engine. A lower token budget makes the gaps more even, but hardly changes their mean.
//! An engine that gives prompts steps of their own, as SGLang does by default, must first be told to mix them with decoding.
//!
//! **Rule.** Prefill is at least a quarter of the mean TPOT, and at least 1 ms of it, by [the engine's steps](causes.md#the-engines-steps).
//! It is only `info` if another warning already names prefill or a full KV cache.

use serde_json::json;
use tokentime_analysis::ratio;
use tokentime_analysis::thresholds::LARGE;
use tokentime_infer::LimitKind;

use crate::words::{duration, percent};
use crate::{Case, Code, Finding, advice};

/// A smaller part of TPOT is not felt, whatever its share.
const MIN_PREFILL_MS: f64 = 1.0;

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let (steps, parts) = case.deployment.steps.as_ref().zip(case.deployment.tpot_parts_ms)?;
    let tpot = case.figures.latency_ms.tpot?.mean;
    let share = ratio(parts.prefill, tpot).filter(|&share| {
        share >= LARGE && parts.prefill >= MIN_PREFILL_MS && !case.has_false_gaps()
    })?;
    let remedy = match case.deployment.topology.is_split() {
        true => "have the router send more of them to the prefill pool",
        false => "run prefill on its own servers",
    };
    let message = format!(
        "Other requests' prefill is {} of TPOT (inferred from token times): {} would be {} without it, and streams stood still for up to {}. To shorten TPOT, send fewer or shorter prompts, or {remedy}. {}",
        percent(share),
        duration(tpot),
        duration(tpot - parts.prefill),
        duration(steps.longest_prefill_stall_ms?),
        advice::for_chunks(case, steps),
    );
    let evidence = json!({
        "share": share,
        "prefill_ms": parts.prefill,
        "prefill_chunk_tokens": steps.prefill_chunk_tokens,
    });
    // A full cache makes the engine read its preempted requests again.
    let is_symptom = case.waits_for(&[LimitKind::Prefill, LimitKind::KvCache])
        || case.warns(&[Code::CacheMisses]);
    Some(Finding::warning(Code::PrefillInterference, message, evidence).info_unless(!is_symptom))
}
