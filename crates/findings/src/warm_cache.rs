//! > The server found 99% of the prompts' tokens in its prefix cache, so TTFT is lower than new prompts would get.
//! > Leave out --seed, to get fresh prompts.
//!
//! **What it means.** The server had seen these prompts before, and skipped some of their prefill.
//!
//! **What to do.** Leave out `--seed`. With a dataset, use more prompts, restart the server, or turn its prefix cache off.
//!
//! **Rule.** One of these holds:
//!
//! - The server reports that at least 20% of the prompt tokens were cached. The chat template and
//!   [what is shared on purpose](workloads.md#shared-prefixes) do not count.
//! - The server does not report cached tokens, and at least 20% of the prompts repeat an earlier one in the run.
//! - The server does not report them, and a run stored beside this one used the same seed and dataset on this server within
//!   the last hour.

use serde_json::json;
use tokentime_analysis::Source;
use tokentime_analysis::thresholds::MOST;
use tokentime_infer::Reuse;

use crate::words::percent;
use crate::{Case, Code, Finding, Suggestion};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let Reuse { share, source } = case.deployment.reuse.filter(|own| 1.0 - own.share <= MOST)?;
    let run = &case.figures.run;
    let observation = match (source, &run.repeats_run) {
        (Source::Inferred, Some(earlier)) => format!(
            "The run {earlier} sent this server the same prompts within the hour. If the server has a prefix cache, TTFT is"
        ),
        (Source::Inferred, None) => format!(
            "{} of the prompts had been sent before in this run. If the server has a prefix cache, TTFT is",
            percent(share)
        ),
        _ => format!(
            "The server found {} of the prompts' tokens in its prefix cache, so TTFT is",
            percent(share)
        ),
    };
    let (remedy, suggestion) = match run.workload.prompts.dataset {
        Some(_) => ("Use prompts that it has not seen, or restart it or turn its cache off.", None),
        None => ("Leave out ‹seed›, to get fresh prompts.", Some(Suggestion::FreshPrompts)),
    };
    let message = format!("{observation} lower than new prompts would get. {remedy}");
    let evidence = json!({
        "share": share,
        "source": source,
        "repeats_run": run.repeats_run.clone(),
    });
    Some(Finding::warning(Code::WarmCache, message, evidence).with_suggestion(suggestion))
}
