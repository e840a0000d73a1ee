//! > You asked for main-8b, and 20 of 60 replies named another model, so the figures mix several models: main-8b had
//! > 40 requests, TTFT 31 ms, TPOT 10 ms; backup-70b had 20 requests, TTFT 64 ms, TPOT 27 ms. Look for a fallback or an
//! > alias in the gateway, or correct --model.
//!
//! **What it means.** Some or all replies came from another model than the one that you asked for. `served_by` in the JSON
//! has the figures of each model and provider.
//!
//! **What to do.** Turn the gateway's fallbacks off while you measure, or ask for the model by the name that the replies give.
//!
//! **Rule.** A reply's `model` differs from every name that was asked for. These do not count as a difference: upper and
//! lower case, a folder or an owner before the name, a date, `latest` or a revision after it, and a `:tag` that only one of
//! the two has. An Azure deployment can have any name, so there the replies only have to agree with each other.

use serde_json::json;
use tokentime_analysis::ServedBy;
use tokentime_record::Manifest;

use crate::words::{duration, requests};
use crate::{Case, Code, Finding};
use std::collections::BTreeSet;
use tokentime_record::facts;

/// The message names no more models than this.
const MAX_NAMED: usize = 3;

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let served = case.figures.served_by.as_ref()?;
    let named = match case.figures.run.observed {
        Some(_) => Vec::from_iter(BTreeSet::from_iter(
            case.rows.iter().filter_map(|row| row.fact(facts::ASKED_MODEL)),
        )),
        None if case.figures.run.classes.is_empty() => asked_models(&case.figures.run),
        None => Vec::from_iter(BTreeSet::from_iter(
            case.figures.run.classes.iter().filter_map(|class| class.model.as_deref()),
        )),
    };
    let asked = if named.is_empty() { vec![served.first()?.model.as_str()] } else { named.clone() };
    let is_other = |one: &&ServedBy| !asked.iter().any(|name| is_same_model(name, &one.model));
    let others: u64 = served.iter().filter(is_other).map(|one| one.requests).sum();
    let all: u64 = served.iter().map(|one| one.requests).sum();
    let each = Vec::from_iter(served.iter().take(MAX_NAMED).map(describe)).join("; ");
    let effect = if others < all { "mix several models" } else { "are of another model" };
    let wanted = match named.as_slice() {
        [] => "The replies named more than one model".into(),
        names => format!(
            "You asked for {}, and {others} of {all} replies named another model",
            names[..names.len().min(MAX_NAMED)].join(" and ")
        ),
    };
    let message = format!(
        "{wanted}, so the figures {effect}: {each}. Look for a fallback or an alias in the gateway, or correct ‹model›."
    );
    let models = Vec::from_iter(served.iter().filter(is_other).map(|one| &one.model));
    let evidence = json!({"asked": named, "other_models": models, "other_requests": others});
    (others > 0).then(|| Finding::warning(Code::OtherModel, message, evidence))
}

/// Azure is asked for a deployment, whose name its owner chose.
fn asked_models(run: &Manifest) -> Vec<&str> {
    if let Some(name) = run.workload.body.get("model").and_then(|name| name.as_str()) {
        return vec![name];
    }
    let servers = [&run.server].into_iter().chain(&run.targets);
    let is_azure = |url: &str| url.contains(".azure.com") || url.contains("/deployments/");
    let named = servers.filter(|own| !is_azure(&own.url)).filter_map(|own| own.model.as_deref());
    Vec::from_iter(BTreeSet::from_iter(named))
}

fn describe(one: &ServedBy) -> String {
    let latencies = [("TTFT", one.latency_ms.ttft), ("TPOT", one.latency_ms.tpot)];
    let medians = latencies
        .iter()
        .filter_map(|(name, all)| Some(format!(", {name} {}", duration(all.as_ref()?.p50))));
    format!("{} had {}{}", one.model, requests(one.requests), String::from_iter(medians))
}

/// A folder, a date or a revision does not make another model, and nor does a tag that only one name has.
fn is_same_model(a: &str, b: &str) -> bool {
    let [(a, a_tag), (b, b_tag)] = [a, b].map(|name| {
        let name = name.to_lowercase();
        let file = name
            .split('@')
            .next()
            .and_then(|own| own.trim_end_matches('/').rsplit(['/', '\\']).next());
        let (model, tag) =
            file.unwrap_or_default().split_once(':').unwrap_or((file.unwrap_or_default(), ""));
        let mut words = Vec::from_iter(model.split(['-', '_', '.']).map(String::from));
        let is_version = |word: &mut String| {
            matches!(word.as_str(), "latest" | "gguf")
                || (word.len() > 1 && word.bytes().all(|c| c.is_ascii_digit()))
        };
        while words.len() > 1 && words.pop_if(is_version).is_some() {}
        (words, Some(tag.to_owned()).filter(|tag| !tag.is_empty() && tag != "latest"))
    });
    a == b && a_tag.zip(b_tag).is_none_or(|(a, b)| a == b)
}

#[test]
fn an_alias_is_the_same_model_and_a_sibling_is_not() {
    for (asked, served, want) in [
        ("gpt-4o", "gpt-4o-2024-08-06", true),
        ("claude-3-5-sonnet-latest", "claude-3-5-sonnet-20241022", true),
        ("openai/gpt-4o:nitro", "gpt-4o", true),
        ("smollm2", "smollm2:latest", true),
        ("Org/Model-7B", "org/model-7b@main", true),
        ("model", "/srv/model.gguf", true),
        ("gpt-4o", "gpt-4o-mini-2024-07-18", false),
        ("claude-sonnet-4", "claude-sonnet-4-5", false),
        ("llama3:8b", "llama3:70b", false),
        ("big-70b", "tiny-1b", false),
    ] {
        assert_eq!(is_same_model(asked, served), want, "{asked} and {served}");
    }
}
