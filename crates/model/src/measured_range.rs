//! The ways in which a predicted run lies outside what its model was fitted to.

use tokentime_record::{Changes, Outside, Tunable};
use tokentime_summary::Analysis;

use crate::{Basis, Model, Peak};

/// Costs are taken to go on as they were for this far past the last measurement.
const NEAR: f64 = 1.25;

/// What is taken for granted of the deployment, and of `changes` to it.
fn assumptions(model: &Model, changes: &Changes) -> impl Iterator<Item = Outside> {
    let (own, has) = (&model.scheduler, |tunable| changes.contains_key(&tunable));
    let is_folded = model.seen.speculation && own.drafts.is_none() && !has(Tunable::DraftTokens);
    let all = [
        (
            is_folded || own.drafts.is_some_and(|drafts| !drafts.is_of_real_text),
            "speculation",
            "The server speculates, and no source shows how many drafts it accepts on real text. `tokentime profile` settles it.",
        ),
        (
            has(Tunable::DraftTokens),
            "draft-cost",
            "To draft a token is taken to cost 5% of a step, since one draft length cannot show that. To settle it, restart the server with this length, and profile it.",
        ),
        (
            has(Tunable::Ranks),
            "ranks",
            "A step is taken to cost each rank what it did, though more ranks exchange more. To settle it, restart the server with these ranks, and use ‹verify›.",
        ),
        (
            has(Tunable::CpuCacheTokens) && own.cpu_cache_tokens.is_some(),
            "cpu-cache",
            "To fetch a token from CPU memory is taken to cost a tenth of computing it. To settle it, turn that cache on, and use ‹verify›.",
        ),
        (
            model.seen.has_unknown_pool && has(Tunable::PrefillReplicas),
            "prefill-pool",
            "No source says how many prefill servers there were, so all of them count as one. Their time is taken to be mostly prefill, and not the transfer. A profile with each one's ‹metrics_url› settles both.",
        ),
    ];
    all.into_iter()
        .filter(|one| one.0)
        .map(|(_, code, message)| Outside { code: code.into(), message: message.into() })
}

/// `model` is the one that played the run, with `changes` made.
pub fn outside(model: &Model, changes: &Changes, predicted: &Analysis, peak: Peak) -> Vec<Outside> {
    let (seen, own) = (model.seen, &model.scheduler);
    let (rows, summary) = (&predicted.rows, &predicted.summary);
    let is_beyond = |value: u64, most: u64| value as f64 > NEAR * most as f64;
    let prompt = rows.iter().filter_map(|row| row.input_tokens).max().unwrap_or(0);
    let lengths = rows.iter().map(|row| {
        u64::from(row.input_tokens.unwrap_or(0)) + u64::from(row.asked_output_tokens.unwrap_or(0))
    });
    let context = lengths.max().unwrap_or(0);
    let (batch, held) = (peak.batch_size, peak.held_tokens);
    let each = held / batch.max(1);
    let shares = rows.iter().any(|row| row.shared_tokens > Some(0));
    let most_context = model.server.engine.max_sequence_length.map(u64::from);

    let mut all = Vec::from_iter(assumptions(model, changes));
    let mut add = |code: &str, message: String| all.push(Outside { code: code.into(), message });
    if let Some(most) = most_context.filter(|&most| context > most) {
        add(
            "context-too-long",
            format!(
                "Requests have up to {context} tokens, and the server takes {most}. Those are taken to fail."
            ),
        );
    } else if is_beyond(context, seen.context_tokens) {
        add(
            "longer-context",
            format!(
                "Requests have up to {context} tokens, and the longest that was measured had {}. To settle it, add a run with ‹input_tokens={prompt}› and ‹concurrency=2› to the sources.",
                seen.context_tokens
            ),
        );
    }
    if own.max_num_seqs.basis == Basis::NotReached && batch > seen.batch_size {
        add(
            "slots-not-reached",
            format!(
                "Up to {batch} requests run together, and the server was seen to run {}. It may have fewer slots than that needs. To settle it, add a run with ‹concurrency={batch}› to the sources.",
                seen.batch_size
            ),
        );
    } else if is_beyond(batch, seen.batch_size) {
        add(
            "larger-batch",
            format!(
                "Up to {batch} requests run together, and steps were timed only up to {}. To settle it, profile the server with that many slots.",
                seen.batch_size
            ),
        );
    }
    // Those that read the prompts keep the prefixes.
    let engines = own.prefill_replicas.map_or(own.engines(), |count| count.value);
    let kept =
        summary.deployment.sessions.as_ref().and_then(|sessions| sessions.working_set_tokens);
    let kept = kept.filter(|_| own.prefix_cache == Some(true)).map(|all| all / engines);
    if let Some(kept) =
        kept.filter(|&kept| own.kv_tokens.basis == Basis::NotReached && kept > seen.held_tokens)
    {
        add(
            "cache-not-reached",
            format!(
                "The sessions need {kept} tokens to stay in the KV cache, whose size is unknown. Nothing is taken to be evicted. Give its size with ‹set=kv_tokens=N›."
            ),
        );
    } else if own.kv_tokens.basis == Basis::NotReached && held > seen.held_tokens {
        add(
            "cache-not-reached",
            format!(
                "Requests hold up to {held} tokens, and the server was seen to hold {}. Its KV cache may be too small. To settle it, add a run with ‹concurrency={batch}› and ‹input_tokens={each}› to the sources, or give its size with ‹set=kv_tokens=N›.",
                seen.held_tokens
            ),
        );
    }
    if shares && own.prefix_cache.is_none() {
        add("prefix-cache-unknown", "Prompts share their starts, and no source shows whether the server caches those. It is taken not to. `tokentime profile` settles it.".into());
    } else if kept.is_some() {
        if engines > 1 {
            let router = match summary.run.workload.session_header {
                Some(_) => "keep each session on one replica",
                None => "give requests to the replicas in turn; ‹session_header› makes it sticky",
            };
            add(
                "routing",
                format!(
                    "The router is taken to {router}. To settle it, measure this load with ‹verify›."
                ),
            );
        }
    } else if shares
        && own.prefix_cache == Some(true)
        && summary.run.workload.prompts.prefixes.is_none()
        && (engines > 1 || own.kv_tokens.limit().is_some_and(|most| held * 2 > most))
    {
        add("prefix-hits", "Every shared prefix is taken to be cached, and to take room of its own. A full cache or another replica would miss some. To settle it, measure this load with ‹verify›.".into());
    }
    all
}
