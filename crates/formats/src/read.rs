//! Recognises a file by its content, and hands it to its tool's reader.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tokentime_input::{
    Budget, NumberLists, Piece, Pruning, json_pieces, open_log, starts_like_json,
};
use tokentime_record::{Load, Run, Statistics};

use crate::imported::ImportedRun;
use crate::memory::{MAX_BYTES, RUN_BYTES};
use crate::skipped::Skipped;
use crate::{
    aiperf, flexflow, guidellm, inference_perf, llama_bench, llmperf, text, trtllm, unsupported,
    vllm,
};

/// The bulk of large files: prompts and histograms that no reader uses, and vLLM's gaps.
const PRUNING: Pruning = Pruning {
    ignored: &[
        "prompt",
        "request",
        "response",
        "response_chunks",
        "request_args",
        "cumulative_distribution_function",
        "pdf",
        "telemetry_data",
    ],
    packed: &["itls"],
};
/// More values than this could not all be kept as requests, and would only take time.
const MAX_JSON_VALUES: usize = 2_000_000;
const KNOWN: &str = "tokentime reads its own run folders; vLLM's bench serve, latency and throughput results and console blocks; trtllm-bench's report, request and console output; FlexFlow's output files, logs and profiling CSVs; and the results of LLMPerf, inference-perf, llama-bench, SGLang, AIPerf and GuideLLM";

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("cannot read {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} needs more than the limit of 832 MiB of memory for another tool's file; split it by run, or save it without each request's details", .0.display())]
    TooLarge(PathBuf),
    #[error("{} holds no result that is known here{why}; {KNOWN}", path.display())]
    Unknown { path: PathBuf, why: String },
}

/// The runs in a file, at least one.
pub fn read(path: &Path) -> Result<Vec<Run>, ImportError> {
    let budget = Budget::new(MAX_BYTES);
    let text = open_log(path)
        .and_then(|file| text::load(file, &budget))
        .map_err(|source| ImportError::Io { path: path.into(), source })?;
    let (mut imported, skipped) = recognise(&text, &budget);
    if budget.is_exhausted() {
        return Err(ImportError::TooLarge(path.into()));
    }
    if imported.is_empty() {
        let why = unsupported::describe(&text)
            .or_else(|| skipped.into_notes().into_iter().find(|note| !note.contains("not JSON")));
        let why = why.map(|why| format!(" ({why})")).unwrap_or_default();
        return Err(ImportError::Unknown { path: path.into(), why });
    }
    note_lightest_rates(&mut imported);
    let file = path.display().to_string();
    let notes = skipped.into_notes();
    Ok(imported.into_iter().map(|imported| imported.into_run(&file, &notes)).collect())
}

/// In a sweep of rising rates, the first run shows how long a request takes without a backlog.
fn note_lightest_rates(runs: &mut [ImportedRun]) {
    let rate = |run: &ImportedRun| match run.origin.load {
        Some(Load::Open { rate, .. }) => Some(rate),
        _ => None,
    };
    let is_next = |a: &ImportedRun, b: &ImportedRun| {
        let work = |run: &ImportedRun| (run.origin.model.clone(), run.origin.asked_output_tokens);
        rate(a).is_some() && rate(a) < rate(b) && work(a) == work(b)
    };
    for sweep in runs.chunk_by_mut(is_next) {
        let stated = &sweep[0].origin.stated;
        let usual = |all: Option<Statistics>| all?.p50.or(all?.mean);
        let by_parts = || {
            let tokens = stated.output_tokens? as f64 / stated.ok.filter(|&ok| ok > 0)? as f64;
            Some(usual(stated.ttft_ms)? + tokens * usual(stated.tpot_ms)?)
        };
        let lightest = usual(stated.e2e_ms).or_else(by_parts);
        for run in &mut sweep[1..] {
            run.origin.lightest_e2e_ms = lightest;
        }
    }
}

fn recognise(text: &str, budget: &Budget) -> (Vec<ImportedRun>, Skipped) {
    type Reader = fn(&str, &mut Skipped, &Budget) -> Vec<ImportedRun>;
    let mut readers: [Reader; 11] = [
        read_json,
        vllm::read_console,
        vllm::read_offline_console,
        trtllm::read_console,
        flexflow::read_log,
        flexflow::read_output,
        flexflow::read_profile,
        aiperf::read_csv,
        guidellm::read_csv,
        llama_bench::read_csv,
        llama_bench::read_markdown,
    ];
    // A log may quote JSON, and the replies in a JSON result may quote a log.
    // So the JSON reader is first for a text that starts like JSON, and otherwise last.
    if !starts_like_json(text) {
        readers.rotate_left(1);
    }
    let mut skipped = Skipped::default();
    for reader in readers {
        let mut skipped_by_reader = Skipped::default();
        let imported = reader(text, &mut skipped_by_reader, budget);
        if !imported.is_empty() || budget.is_exhausted() {
            return (imported, skipped_by_reader);
        }
        skipped.append(skipped_by_reader);
    }
    (Vec::new(), skipped)
}

fn read_json(text: &str, skipped: &mut Skipped, budget: &Budget) -> Vec<ImportedRun> {
    let mut imported = Vec::new();
    let mut records = aiperf::Records::default();
    for (count, piece) in json_pieces(text, PRUNING, budget).enumerate() {
        let (line, value, lists, cut_at) = match piece {
            Piece::Value { line, .. } | Piece::Skipped { line, .. } if count == MAX_JSON_VALUES => {
                skipped
                    .add(line, "past the limit of 2 million JSON values, so the rest is not read");
                break;
            }
            Piece::Value { line, value, lists, cut_at } => (line, value, lists, cut_at),
            Piece::Skipped { line, why } => {
                skipped.add(line, &why);
                continue;
            }
        };
        if let Some(line) = cut_at {
            skipped.add(line, "cut off, so the rest of that value is missing");
        }
        let items = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        if items.first().is_some_and(aiperf::is_record) {
            for record in items {
                records.add(line, record, skipped, budget);
            }
            continue;
        }
        let runs = runs_in(&value, &lists, &mut |why| skipped.add(line, why), budget);
        if runs.is_empty() && value.as_array().is_none_or(|items| !items.is_empty()) {
            skipped.add(line, "JSON that is no benchmark's result");
        }
        imported.extend(runs.into_iter().map(|run| run.at_line(line)));
    }
    imported.extend(records.finish());
    imported
}

fn runs_in(
    value: &Value,
    lists: &NumberLists,
    skip: &mut dyn FnMut(&str),
    budget: &Budget,
) -> Vec<ImportedRun> {
    if budget.is_exhausted() {
        return Vec::new();
    }
    let single_run = match value.as_array() {
        Some(items) => flexflow::read_json(items, skip, budget)
            .or_else(|| trtllm::read_requests(items, skip, budget))
            .or_else(|| llmperf::read_responses(items, skip, budget))
            .or_else(|| inference_perf::read_requests(items, skip, budget)),
        None => vllm::read_result(value, lists, budget)
            .or_else(|| vllm::read_offline(value, budget))
            .or_else(|| trtllm::read_report(value))
            .or_else(|| aiperf::read_summary(value))
            .or_else(|| llmperf::read_summary(value))
            .or_else(|| inference_perf::read_summary(value))
            .or_else(|| llama_bench::read_test(value)),
    };
    match (single_run, value.as_array()) {
        (Some(run), _) => Vec::from_iter(budget.reserve(RUN_BYTES).then_some(run)),
        (None, None) => guidellm::read(value, budget),
        // `vllm bench sweep` and llama-bench write a list of results.
        (None, Some(items)) => {
            let mut imported = Vec::new();
            let mut has_other_items = false;
            for item in items {
                let runs = runs_in(item, lists, skip, budget);
                has_other_items |= runs.is_empty();
                imported.extend(runs);
            }
            if has_other_items && !imported.is_empty() {
                skip("a list with items that are no benchmark's result");
            }
            imported
        }
    }
}
