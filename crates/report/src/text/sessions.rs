//! Sessions, their prefix cache, and structured replies.

use tokentime_analysis::Source;
use tokentime_summary::Summary;

use crate::format::{counted, joined, percent, time, whole};
use crate::page::Page;

/// A smaller part of the sessions' time is not listed.
const MIN_SHARE: f64 = 0.005;

pub(super) fn sessions(summary: &Summary, page: &mut Page) {
    let Some(sessions) = &summary.deployment.sessions else { return };
    let lengths = match sessions.duration_ms {
        Some(all) if sessions.whole == sessions.count => {
            format!(", of {} on average", time(all.mean))
        }
        Some(all) => format!(
            "; the {} that ran whole took {} on average",
            whole(sessions.whole as f64),
            time(all.mean)
        ),
        None => "; none ran whole".into(),
    };
    let subagents = (sessions.subagents > 0)
        .then(|| format!(" with {}", counted(sessions.subagents, "subagent")));
    let shares = sessions.time_shares.map(|all| {
        let parts = [
            ("waiting", all.waiting),
            ("prefill", all.prefill),
            ("decoding", all.decoding),
            ("in the server", all.unsplit),
            ("pauses", all.pauses),
        ];
        let part = |(name, share): (&str, Option<f64>)| {
            Some(format!("{:.0}% {name}", share.filter(|&share| share >= MIN_SHARE)? * 100.0))
        };
        let inferred =
            if all.prefill.is_some() { " (waiting and prefill are inferred)" } else { "" };
        format!(". Their time: {}{inferred}", joined(parts.map(part), ", "))
    });
    let count = whole(sessions.count as f64);
    page.field(
        "Sessions",
        &format!("{count}{}{lengths}{}", subagents.unwrap_or_default(), shares.unwrap_or_default()),
    );
    let Some(possible) = sessions.possible_cache_hit_rate else { return };
    let hits = match sessions.cache_hit_rate.zip(sessions.cache_hit_source) {
        Some((rate, source)) => {
            format!("{} were ({})", percent(rate), source_name(source, summary))
        }
        None => "the server does not say how many were, and its times do not show it".into(),
    };
    page.field(
        "Prefix cache",
        &format!("{} of prompt tokens could be hits; {hits}", percent(possible)),
    );
}

fn source_name(source: Source, summary: &Summary) -> &'static str {
    match source {
        _ if summary.prediction.is_some() => "predicted",
        Source::Client | Source::Server => "the server's replies",
        Source::Prometheus => "the server's /metrics",
        Source::Inferred => "inferred from prefill times",
    }
}

pub(super) fn working_set(summary: &Summary, page: &mut Page) {
    let Some(needed) =
        summary.deployment.sessions.as_ref().and_then(|sessions| sessions.working_set_tokens)
    else {
        return;
    };
    let size = summary
        .run
        .server
        .engine
        .kv_cache_tokens
        .map(|tokens| format!("a KV cache here holds {}", whole(tokens as f64)));
    page.parts("Working set", [Some(format!("{} tokens", whole(needed as f64))), size], "; ");
}

pub(super) fn structured(summary: &Summary, page: &mut Page) {
    if let Some(tools) = &summary.tool_calls {
        let counts = format!(
            "{} in {} of the replies, {} with valid JSON arguments",
            whole(tools.calls as f64),
            whole(tools.replies as f64),
            whole(tools.valid_calls as f64)
        );
        let first = tools
            .time_to_first_ms
            .map(|all| format!("a reply's first began after {} (median)", time(all.p50)));
        page.parts("Tool calls", [Some(counts), first], "; ");
    }
    if let Some(json) = &summary.json_replies {
        let valid =
            format!("{} of {} are valid", whole(json.valid as f64), whole(json.replies as f64));
        let cut = (json.cut_off > 0)
            .then(|| format!("{} were cut off at their length limit", whole(json.cut_off as f64)));
        page.parts("JSON replies", [Some(valid), cut], "; ");
    }
}
