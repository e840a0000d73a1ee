//! > The prefix cache could have had 90% of the prompts' tokens, and had 36%. The server read 180,000 tokens again, which took
//! > about 18.1 s, or 335 ms a turn. Contexts were evicted: the working set is about 54,000 tokens, and the KV cache holds 40,000.
//!
//! **What it means.** [Sessions](agents.md) or [shared prefixes](workloads.md#shared-prefixes) came back and did not find their tokens, so the server computed them again.
//! The cost is the engine's time for that. It leaves out the time that other requests waited meanwhile.
//!
//! **What to do.** That depends on `cause` in the evidence. The first of these that holds is named.
//!
//! | Cause | Seen as | Remedy |
//! |---|---|---|
//! | `prompt-changes` | Every turn found the same few tokens, and no more. The cache is not known to be too small. | Move what changes, such as the time, to the end of the prompt. |
//! | `no-cache` | Under a tenth of the possible hits happened, and a full cache cannot explain it. | Turn prefix caching on. |
//! | `eviction` | The [working set](agents.md#reading-the-report) is at least 80% of the KV cache. | A larger cache, or fewer sessions |
//! | `routing` | Misses found exactly what an older turn had left. Or several replicas answer, and their caches have room. | Route each session to one replica. `--session-header` helps. |
//! | `eviction` | In 85% of all pairs of a miss and a hit, the miss had the larger working set, or the longer pause. | A larger cache, or a longer life for its entries |
//! | `routing` | Several replicas answer, and misses do not follow the working set. | As above |
//! | `unknown` | None of these | "Next" runs one session at a time. That ends eviction, and does not end routing. |
//!
//! **Rule.** At least four turns followed an earlier one of their session, or shared a prefix. What they computed again is at least a quarter of the
//! tokens that had to be computed, and at least 128 tokens a turn. An inferred loss must be in four or more turns. The last
//! reply of a turn is not counted as lost, since a chat template may write it in another way.

use serde_json::json;
use tokentime_analysis::Source;
use tokentime_infer::{MissCause, Misses};
use tokentime_record::{Knob, Load};

use crate::words::{duration, percent, tokens};
use crate::{Case, Code, Finding, Suggestion};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let misses = case.deployment.misses?;
    let how = if misses.source == Source::Inferred { " (inferred from prefill times)" } else { "" };
    let cost = misses.lost_ms.map(|ms| {
        let each = duration(ms / misses.returns as f64);
        format!(", which took about {}, or {each} a turn", duration(ms))
    });
    let is_alone = case.figures.run.workload.load == Load::Closed { concurrency: 1 };
    let message = format!(
        "The prefix cache could have had {} of the prompts' tokens, and had {}{how}. The server read {} tokens again{}. {}",
        percent(misses.possible_hit_rate),
        percent(misses.hit_rate),
        tokens(misses.lost_tokens),
        cost.unwrap_or_default(),
        account(case, &misses, is_alone)
    );
    let evidence = json!({
        "cause": misses.cause,
        "possible_hit_rate": misses.possible_hit_rate,
        "hit_rate": misses.hit_rate,
        "source": misses.source,
        "recomputed_tokens": misses.lost_tokens.round() as u64,
        "cost_ms": misses.lost_ms,
        "working_set_tokens": misses.working_set_tokens,
        "kv_cache_tokens": case.figures.run.server.engine.kv_cache_tokens,
    });
    let alone =
        (misses.cause == MissCause::Unknown && !is_alone && case.deployment.sessions.is_some())
            .then_some(Suggestion::Concurrency(1));
    Some(Finding::warning(Code::CacheMisses, message, evidence).with_suggestion(alone))
}

/// The cause and its remedy, in whole sentences.
fn account(case: &Case, misses: &Misses, is_alone: bool) -> String {
    let has_sessions = case.figures.run.workload.conversations.is_some();
    match (misses.cause, &case.figures.run.workload.session_header) {
        (MissCause::NoCache, _) => "It seems to keep no prefix cache: turn that on. If it is on, look for a chat template that changes how each prompt starts.".into(),
        (MissCause::PromptChanges, _) => format!(
            "Every request found the same {0} tokens, so the prompt changes after token {0}. Look for a time, an id or a shuffled list that the server or a gateway puts there, and move it to the end. A cache that keeps no context at all would look the same.",
            misses.constant_hit.unwrap_or(0)
        ),
        (MissCause::Routing, _) if !has_sessions => "Each replica had to compute each prefix for itself. Route requests by their prefix.".into(),
        (MissCause::Unknown, _) if !has_sessions => "This run cannot tell whether prefixes were evicted or went to several replicas. With fewer of them, eviction ends and routing does not.".into(),
        (MissCause::Eviction, _) => eviction(case, misses),
        (MissCause::Routing, None) => "Turns went to another replica than the one that had their context. Route each session to one replica; ‹session_header› gives the router a header to be sticky on.".into(),
        (MissCause::Routing, Some(name)) => format!("Turns went to another replica than the one that had their context. Make the router sticky on the header {name}, which named each session."),
        (MissCause::Unknown, _) if is_alone => "One session ran at a time, so look for a router in front of several replicas, for other clients, or for a chat template that rewrites earlier turns.".into(),
        (MissCause::Unknown, _) => "This run cannot tell whether contexts were evicted or turns went to another replica. With one session at a time, eviction ends and routing does not.".into(),
    }
}

fn eviction(case: &Case, misses: &Misses) -> String {
    let needed = tokens(misses.working_set_tokens.unwrap_or(0) as f64);
    let sign = match (misses.full_cache_tokens, misses.pauses_ms) {
        (Some(size), _) => format!(
            "the working set is about {needed} tokens, and the KV cache holds {}.",
            tokens(size)
        ),
        (_, Some((miss, hit))) => format!(
            "misses came after pauses of about {}, and hits after {}. The working set is about {needed} tokens. Keep entries for longer.",
            duration(miss),
            duration(hit)
        ),
        _ => format!(
            "a turn missed when other sessions had used more of the cache since its last one. The working set is about {needed} tokens."
        ),
    };
    format!(
        "Contexts were evicted: {sign} Give the cache more memory{}, offload it, or keep fewer contexts in use.",
        case.setting(Knob::PrefixCache)
    )
}
