//! A file of several runs, a row for each.

use std::collections::{BTreeMap, BTreeSet};

use tokentime_findings::Severity;
use tokentime_record::{Load, Origin, Statistics};
use tokentime_summary::{Analysis, Summary};

use crate::format::{or_dash, whole};
use crate::page::Page;

const HOW_TO_SELECT: &str =
    "For one run's whole report, or to compare it, put its number after the file's name: FILE#2.";
/// No tool has more. Each one is looked up in every run.
const MAX_SETTINGS: usize = 200;

pub(crate) fn overview(runs: &[Analysis]) -> Page {
    let mut page = Page::default();
    let Some(origin) = runs.first().and_then(|run| Some(&run.summary.imported.as_ref()?.origin))
    else {
        return page;
    };
    page.field("File", &format!("{}: {} runs of {}", origin.file, runs.len(), origin.tool));
    if !origin.skipped.is_empty() {
        page.field("PARTIAL", &format!("Skipped {}.", origin.skipped.join("; ")));
    }
    if origin.test.is_some() {
        tests(runs, &mut page);
        return page;
    }
    // Some files state only medians.
    let has_means = runs
        .iter()
        .all(|run| run.summary.latency_stats.ttft.is_none_or(|ttft| ttft.mean.is_some()));
    let header = ["Run", "line", "load", "ok", "req/s", "out tok/s", "TTFT", "TPOT", "end to end"];
    let rows = runs.iter().zip(1..).map(|(run, number)| row(number, &run.summary, has_means));
    page.table(header, rows);
    let mut warned = BTreeMap::<String, Vec<String>>::new();
    for (run, number) in runs.iter().zip(1..) {
        for finding in
            run.summary.findings.iter().filter(|finding| finding.severity > Severity::Info)
        {
            warned.entry(finding.code.to_string()).or_default().push(format!("{number}"));
        }
    }
    for (code, runs) in &warned {
        page.field("Warning", &format!("{code} in run {}", runs.join(", ")));
    }
    let kind = if has_means { "means" } else { "medians" };
    page.field("Note", &format!("Latencies are {kind}, in ms. {HOW_TO_SELECT}"));
    page
}

/// The tests of a tool that sends no requests, with the settings that tell them apart.
fn tests(runs: &[Analysis], page: &mut Page) {
    let tests: Vec<(&Summary, &Origin)> = runs
        .iter()
        .filter_map(|run| Some((&run.summary, &run.summary.imported.as_ref()?.origin)))
        .collect();
    let varying = |key: &String| {
        tests.iter().any(|(_, other)| other.settings.get(key) != tests[0].1.settings.get(key))
    };
    let keys: BTreeSet<&String> = tests.iter().flat_map(|(_, one)| one.settings.keys()).collect();
    let keys: Vec<&String> =
        keys.into_iter().take(MAX_SETTINGS).filter(|key| varying(key)).collect();
    let model = tests[0].1.model.as_ref();
    let models_differ = tests.iter().any(|(_, other)| other.model.as_ref() != model);
    if let Some(model) = model.filter(|_| !models_differ) {
        page.field("Model", model);
    }
    let row = |(&(summary, origin), number): (&(&Summary, &Origin), u64)| {
        let known = &summary.latency_stats;
        let rates = &summary.throughput;
        let figures = [
            rates.total_tokens_per_s.or(rates.output_tokens_per_s),
            known.tpot.and_then(|tpot| tpot.mean),
            known.e2e.and_then(|e2e| e2e.mean),
        ];
        let settings =
            keys.iter().filter_map(|&key| Some(format!("{key}={}", origin.settings.get(key)?)));
        let model = origin.model.clone().filter(|_| models_differ);
        let mut cells = vec![number.to_string(), origin.test.clone().unwrap_or_default()];
        cells.extend(figures.map(or_dash));
        cells.push(Vec::from_iter(model.into_iter().chain(settings)).join(" "));
        cells
    };
    page.table(["Run", "test", "tok/s", "TPOT", "whole test", ""], tests.iter().zip(1..).map(row));
    page.field("Note", &format!("Times are means, in ms, of the model alone: there are no requests and no TTFT. {HOW_TO_SELECT}"));
}

fn row(number: u64, summary: &Summary, has_means: bool) -> Vec<String> {
    let known = &summary.latency_stats;
    let origin = summary.imported.as_ref().map(|file| &file.origin);
    let load = match origin.and_then(|origin| origin.load) {
        Some(Load::Open { rate, .. }) => format!("{rate}/s"),
        other => {
            other.and_then(Load::slots).map_or("-".into(), |count| format!("{count} concurrent"))
        }
    };
    let centre = |figures: Option<Statistics>| {
        figures.and_then(|all| if has_means { all.mean } else { all.p50 })
    };
    let figures = [
        summary.throughput.requests_per_s,
        summary.throughput.output_tokens_per_s,
        centre(known.ttft),
        centre(known.tpot),
        centre(known.e2e),
    ];
    let ok = summary.requests.successes().map_or("-".into(), |ok| whole(ok as f64));
    let lead = [number.to_string(), origin.map_or(0, |origin| origin.line).to_string(), load, ok];
    lead.into_iter().chain(figures.map(or_dash)).collect()
}
