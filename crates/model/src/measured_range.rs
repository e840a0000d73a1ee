//! The ways in which a predicted run lies outside what its model was fitted to.

use tokentime_record::Outside;
use tokentime_summary::Analysis;

use crate::{Basis, Model, Peak};

/// Costs are taken to go on as they were for this far past the last measurement.
const NEAR: f64 = 1.25;

/// `model` is the one that played the run, with any settings changed.
pub fn outside(model: &Model, predicted: &Analysis, peak: Peak) -> Vec<Outside> {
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

    let mut all = Vec::new();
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
    let kept =
        summary.deployment.sessions.as_ref().and_then(|sessions| sessions.working_set_tokens);
    let kept = kept.filter(|_| own.prefix_cache == Some(true)).map(|all| all / own.replicas.max(1));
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
        if own.replicas > 1 {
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
        && (own.replicas > 1 || own.kv_tokens.limit().is_some_and(|most| held * 2 > most))
    {
        add("prefix-hits", "Every shared prefix is taken to be cached, and to take room of its own. A full cache or another replica would miss some. To settle it, measure this load with ‹verify›.".into());
    }
    if seen.speculation {
        add("speculation", "The server speculates, and its gain depends on the text and the load. To settle it, measure this load with ‹verify›.".into());
    }
    all
}
