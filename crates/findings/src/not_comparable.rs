//! > The runs differ in load, so a ratio may come from that and not from the server. Run both with the same options, as
//! > `tokentime ab` does.
//!
//! **What it means.** The two runs did different work, so the comparison may not be about the servers.
//!
//! **What to do.** Measure both with the same options, or use [`ab`](comparing.md#ab).
//!
//! **Rule.** The runs differ in one of these:
//!
//! - the load
//! - the share of failed requests, by over 5 percentage points
//! - whether they were simulated, in process, or one shard
//! - for two runs of tokentime's own workloads: the API, streaming, the prompts, the sessions, the sampling options, the extra fields or the
//!   output lengths asked for. Or the mean output lengths differ by over 5%, and by more than chance explains.
//! - if either is a recording or another tool's file: the tool that timed them, or the mean prompt or output length by over 5%

use serde_json::json;
use tokentime_analysis::{Distribution, Figures, Tokens, ratio};
use tokentime_record::{Load, Prompts};

use crate::{Case, Code, Finding};

/// Mean lengths, and shares of failed requests, may differ by this much.
const TOLERANCE: f64 = 0.05;
/// Mean lengths of different prompts may also differ by this many standard errors.
const CHANCE_STDS: f64 = 4.0;

pub fn between(base: &Case, new: &Case) -> Option<Finding> {
    let differences = differences(base, new);
    if differences.is_empty() {
        return None;
    }
    let message = format!(
        "The runs differ in {}, so a ratio may come from that and not from the server. Run both with the same options, as `tokentime ab` does.",
        differences.join(", ")
    );
    let output_tokens = [base, new].map(|side| side.figures.tokens.output_per_request);
    let evidence = json!({"differences": differences, "output_tokens": output_tokens});
    Some(Finding::warning(Code::NotComparable, message, evidence))
}

fn differences(base: &Case, new: &Case) -> Vec<&'static str> {
    let (a, b) = (base.figures, new.figures);
    let has_settings = |side: &Figures| side.imported.is_none() && known_load(side).is_some();
    let failed_share =
        |side: &Figures| ratio(side.requests.failed as f64, side.requests.total as f64);
    let loads_differ = known_load(a).zip(known_load(b)).is_some_and(|(a, b)| a != b);
    let failures_differ =
        failed_share(a).zip(failed_share(b)).is_some_and(|(a, b)| (a - b).abs() > TOLERANCE);

    let classes = |side: &Figures| {
        Vec::from_iter(
            side.run
                .classes
                .iter()
                .map(|own| (own.name.clone(), own.workload.load, own.workload.body.clone())),
        )
    };
    let mut checks = vec![("load", loads_differ), ("classes", classes(a) != classes(b))];
    if has_settings(a) && has_settings(b) {
        checks.extend(settings(base, new));
    } else {
        checks.extend(outcomes(base, new));
    }
    checks.extend([
        ("share of failed requests", failures_differ),
        ("being in process", a.run.server.in_process != b.run.server.in_process),
        ("being one shard", a.run.shard.is_some() != b.run.shard.is_some()),
        (
            "being simulated",
            a.simulated != b.simulated && a.prediction.is_none() && b.prediction.is_none(),
        ),
    ]);
    checks.into_iter().filter(|&(_, differs)| differs).map(|(name, _)| name).collect()
}

fn known_load(figures: &Figures) -> Option<Load> {
    let load = match &figures.imported {
        Some(file) => file.origin.load?,
        None => figures.run.workload.load,
    };
    (load != Load::Unknown).then_some(load)
}

fn settings(base: &Case, new: &Case) -> Vec<(&'static str, bool)> {
    let (a, b) = (&base.figures.run.workload, &new.figures.run.workload);
    // What may differ between two runs of one workload is left out.
    let prompts = |own: &Prompts| Prompts {
        dataset: own
            .dataset
            .as_ref()
            .and_then(|path| path.rsplit(['/', '\\']).next().map(String::from)),
        output_tokens: None,
        tokenizer: None,
        skip: None,
        text_seed: None,
        dataset_format: None,
        trace_format: None,
        ..own.clone()
    };
    vec![
        ("API", (a.api, a.stream) != (b.api, b.stream)),
        ("prompts", prompts(&a.prompts) != prompts(&b.prompts)),
        (
            "output lengths",
            a.prompts.output_tokens != b.prompts.output_tokens || outputs_differ(base, new),
        ),
        ("sessions", a.conversations != b.conversations),
        ("sampling or extra fields", a.body != b.body),
    ]
}

/// A recording or another tool's file has few settings, so the measured lengths are compared.
fn outcomes(base: &Case, new: &Case) -> Vec<(&'static str, bool)> {
    let differ = |of: fn(&Tokens) -> Option<f64>| {
        of(&base.figures.tokens)
            .zip(of(&new.figures.tokens))
            .is_some_and(|(a, b)| (a - b).abs() > TOLERANCE * a)
    };
    let tool_name =
        |side: &Case| side.figures.imported.as_ref().map(|file| file.origin.tool.split(' ').next());
    let [base_test, new_test] =
        [base, new].map(|side| side.figures.imported.as_ref()?.origin.test.as_ref());
    vec![
        ("the test", base_test.zip(new_test).is_some_and(|(a, b)| a != b)),
        ("prompt lengths", differ(|tokens| tokens.input_per_request)),
        ("output lengths", differ(|tokens| tokens.output_per_request)),
        ("the tool that timed them", tool_name(base) != tool_name(new)),
    ]
}

/// Two samples of one dataset differ by chance, which is no reason to object.
fn outputs_differ(base: &Case, new: &Case) -> bool {
    let lengths = |side: &Case| {
        Distribution::of(
            side.rows
                .iter()
                .filter(|row| row.is_ok())
                .filter_map(|row| row.output_tokens)
                .map(f64::from),
        )
    };
    let Some((a, b)) = lengths(base).zip(lengths(new)) else { return false };
    let same_prompts =
        base.rows.iter().map(|row| row.prompt_hash).eq(new.rows.iter().map(|row| row.prompt_hash));
    let chance = if same_prompts {
        0.0
    } else {
        CHANCE_STDS * (a.std.powi(2) / a.count as f64 + b.std.powi(2) / b.count as f64).sqrt()
    };
    (a.mean - b.mean).abs() > chance.max(TOLERANCE * a.mean)
}
