//! The console block of `vllm bench serve`. It is read into, and written from, a result's keys.

use std::fmt::Write;

use serde_json::{Value, json};
use tokentime_input::{Budget, NumberLists};

use super::read_result;
use crate::console::{after, complete_lines, console_lines, value};
use crate::imported::ImportedRun;
use crate::memory::{FIGURE_BYTES, RUN_BYTES};
use crate::skipped::Skipped;
use crate::values::{items, positive};

const TITLE: &str = "Serving Benchmark Result";
const WIDTH: usize = 50;
const CUT_OFF: &str = "the block that starts here is cut off";
/// A block ends at a line with this many `=`. The title has fewer in a row.
const MIN_RULE_WIDTH: usize = 40;
/// How many lines of per-position acceptance are read.
const MAX_POSITIONS: usize = 64;
/// The value of the last digit that a figure is printed with.
const LAST_DIGIT: f64 = 0.01;

const TOTALS: [(&str, &str); 15] = [
    ("Successful requests", "completed"),
    ("Failed requests", "failed"),
    ("Maximum request concurrency", "max_concurrency"),
    ("Request rate configured (RPS)", "request_rate"),
    ("Benchmark duration (s)", "duration"),
    ("Total input tokens", "total_input_tokens"),
    ("Total generated tokens", "total_output_tokens"),
    ("Request throughput (req/s)", "request_throughput"),
    ("Input throughput (inputs/s)", "input_sequence_throughput"),
    ("Request goodput (req/s)", "request_goodput"),
    ("Output token throughput (tok/s)", "output_throughput"),
    ("Peak output token throughput (tok/s)", "max_output_tokens_per_s"),
    ("Peak concurrent requests", "max_concurrent_requests"),
    ("RTFx (Inverse Real-Time Factor)", "rtfx"),
    ("Total token throughput (tok/s)", "total_token_throughput"),
];
/// These have no line unless they are known.
const OPTIONAL: [&str; 5] =
    ["max_concurrency", "request_rate", "input_sequence_throughput", "request_goodput", "rtfx"];
/// These have no line where texts were embedded or ranked.
const OF_GENERATION: [&str; 4] = [
    "total_output_tokens",
    "output_throughput",
    "max_output_tokens_per_s",
    "max_concurrent_requests",
];
const SPECULATION: [(&str, &str); 6] = [
    ("Acceptance rate (%)", "spec_decode_acceptance_rate"),
    ("Acceptance length", "spec_decode_acceptance_length"),
    ("Drafts", "spec_decode_num_drafts"),
    ("Draft tokens", "spec_decode_draft_tokens"),
    ("Accepted tokens", "spec_decode_accepted_tokens"),
    ("Verified tokens", "spec_decode_verified_tokens"),
];
/// SGLang's, and the lines that vLLM prints before its block.
const OTHERS: [(&str, &str); 7] = [
    ("Total throughput (tok/s)", "total_throughput"),
    ("Traffic request rate", "request_rate"),
    ("Max request concurrency", "max_concurrency"),
    ("Total generated tokens (retokenized)", "total_output_tokens_retokenized"),
    ("Concurrency", "concurrency"),
    ("Accept length", "accept_length"),
    ("Burstiness factor", "burstiness"),
];
/// The key, the name in a row, and the heading.
pub(super) const METRICS: [(&str, &str, &str); 6] = [
    ("ttft", "TTFT", "Time to First Token"),
    ("tpot", "TPOT", "Time per Output Token (excl. 1st token)"),
    ("itl", "ITL", "Inter-token Latency"),
    ("e2el", "E2EL", "End-to-end Latency"),
    ("client_queue_time", "Client Queue Time", "Client-side Queueing"),
    (
        "e2el_including_client_queue",
        "E2EL incl. Client Queue",
        "Queue-inclusive End-to-end Latency",
    ),
];
const POSITIONS: &str = "spec_decode_per_position_acceptance_rates";

pub(crate) fn read_console(text: &str, skipped: &mut Skipped, budget: &Budget) -> Vec<ImportedRun> {
    if !text.contains(TITLE) {
        return Vec::new();
    }
    let mut imported = Vec::new();
    let mut result = json!({});
    // The first line of the block that is being read.
    let mut opened = None;
    let mut close = |start: Option<u64>, result: &mut Value| {
        let Some(start) = start.filter(|_| budget.reserve(RUN_BYTES)) else { return };
        let mut result = std::mem::replace(result, json!({}));
        drop_coarse_rates(&mut result);
        imported.extend(
            read_result(&result, &NumberLists::default(), budget).map(|run| run.at_line(start)),
        );
    };
    let rule = "=".repeat(MIN_RULE_WIDTH);
    for (number, line) in console_lines(complete_lines(text), budget) {
        if line.contains(TITLE) {
            if let Some(start) = opened {
                skipped.add(start, CUT_OFF);
            }
            close(opened.replace(number), &mut result);
        } else if line.contains(&rule) {
            close(opened.take(), &mut result);
        } else if opened.is_none() && line.contains("Namespace(") {
            read_arguments(line, &mut result);
        } else if line.contains(':')
            && (opened.is_none() || budget.reserve(FIGURE_BYTES + line.len()))
            && let Err(why) = read_line(line, opened.is_some(), &mut result)
        {
            skipped.add(number, why);
        }
    }
    if let Some(start) = opened {
        skipped.add(start, CUT_OFF);
    }
    close(opened, &mut result);
    imported
}

/// The client first prints all its arguments. These tell how long replies were meant to be.
fn read_arguments(line: &str, result: &mut Value) {
    const KEYS: [&str; 5] = [
        "dataset_name",
        "output_len",
        "random_output_len",
        "random_range_ratio",
        "sharegpt_output_len",
    ];
    for (key, text) in line.split([',', '(', ')']).filter_map(|pair| pair.trim().split_once('=')) {
        if KEYS.contains(&key) {
            result[key] = value(text.trim_matches('\''));
        }
    }
}

/// Figures have two decimals, so one request in 66.55 s is printed as 0.01 or 0.02 a second. Where
/// the duration has more digits than a rate, the rate is left to be worked out from it.
fn drop_coarse_rates(result: &mut Value) {
    let rates = [("request_throughput", "completed"), ("output_throughput", "total_output_tokens")];
    for (rate, amount) in rates {
        let (Some(printed), Some(seconds), Some(amount)) =
            (positive(&result[rate]), positive(&result["duration"]), positive(&result[amount]))
        else {
            continue;
        };
        if printed < seconds && (amount / seconds - printed).abs() <= LAST_DIGIT {
            result[rate] = Value::Null;
        }
    }
}

/// Parses a figure. Words such as `inf` and `n/a` are allowed, but text with digits must be a number.
fn figure(text: &str) -> Result<Value, &'static str> {
    let figure = value(text.split_whitespace().next().unwrap_or_default());
    if figure.as_str().is_some_and(|text| text.contains(|c: char| c.is_ascii_digit())) {
        return Err("a figure that is not a plain number, such as 1234.56");
    }
    Ok(figure)
}

fn read_line(line: &str, in_block: bool, result: &mut Value) -> Result<(), &'static str> {
    let is_setting = |key: &str| ["request_rate", "max_concurrency", "burstiness"].contains(&key);
    let labels = TOTALS
        .iter()
        .chain(&SPECULATION)
        .chain(&OTHERS)
        .filter(|(_, key)| in_block || is_setting(key));
    // One label may end another, as in "Peak output token throughput".
    let matches = labels.filter_map(|&(label, key)| Some((label.len(), key, after(line, label)?)));
    if let Some((_, key, text)) = matches.max() {
        result[key] = figure(text)?;
    } else if let Some((label, text)) = line.rsplit_once(':').filter(|_| in_block) {
        if let Some(key) = statistic_key(label) {
            result[key] = figure(text)?;
        } else if label.contains("Position ")
            && let Some(percent) = figure(text)?.as_f64()
        {
            let positions = result[POSITIONS].take();
            result[POSITIONS] = Value::from_iter(
                items(&positions)
                    .iter()
                    .cloned()
                    .chain([(percent / 100.0).into()])
                    .take(MAX_POSITIONS),
            );
        }
    }
    Ok(())
}

/// `P99 TTFT (ms)` is `p99_ttft_ms`.
fn statistic_key(label: &str) -> Option<String> {
    let label = label.trim_end().strip_suffix(" (ms)")?;
    let names =
        METRICS.iter().map(|&(key, name, _)| (key, name)).chain([("e2e_latency", "E2E Latency")]);
    let (key, rest) =
        names.into_iter().find_map(|(key, name)| Some((key, label.strip_suffix(name)?)))?;
    Some(format!("{}_{key}_ms", rest.split_whitespace().next_back()?.to_lowercase()))
}

/// Formats what `vllm_result` returns as vLLM prints it.
pub fn vllm_console(result: &Value) -> String {
    let mut out = format!("{:=^WIDTH$}\n", format!(" {TITLE} "));
    let is_pooling = result.get("total_input_sequences").is_some();
    for (label, key) in TOTALS {
        let is_optional = OPTIONAL.contains(&key);
        match &result[key] {
            _ if is_pooling && OF_GENERATION.contains(&key) => {}
            figure if key == "rtfx" && figure == 0.0 => {}
            // vLLM prints this count with decimals.
            peak if key == "max_concurrent_requests" => row(&mut out, label, &peak.as_f64().into()),
            figure if figure.is_number() || !is_optional => row(&mut out, label, figure),
            _ => {}
        }
    }
    write_latencies(&mut out, result);
    write_speculation(&mut out, result);
    out + &"=".repeat(WIDTH) + "\n"
}

fn write_latencies(out: &mut String, result: &Value) {
    for (metric, name, heading) in METRICS {
        let ending = format!("_{metric}_ms");
        let members = result.as_object().into_iter().flatten();
        let statistics =
            members.filter_map(|(key, figure)| Some((key.strip_suffix(&ending)?, figure)));
        for (statistic, figure) in
            statistics.filter(|(statistic, _)| *statistic != "std" && !statistic.contains('_'))
        {
            if statistic == "mean" {
                _ = writeln!(out, "{heading:-^WIDTH$}");
            }
            let mut letters = statistic.chars();
            let first = letters.next().unwrap_or_default().to_ascii_uppercase();
            row(out, &format!("{first}{} {name} (ms)", letters.as_str()), figure);
        }
    }
}

fn write_speculation(out: &mut String, result: &Value) {
    let Some(positions) = result.get(POSITIONS).map(items) else { return };
    _ = writeln!(out, "{:-^WIDTH$}", "Speculative Decoding");
    for (label, key) in SPECULATION {
        row(out, label, &result[key]);
    }
    if !positions.is_empty() {
        out.push_str("Per-position acceptance (%):\n");
    }
    for (position, share) in positions.iter().enumerate() {
        let percent = share.as_f64().map(|share| share * 100.0);
        row(out, &format!("  Position {position}"), &percent.into());
    }
}

fn row(out: &mut String, label: &str, figure: &Value) {
    let shown = match (figure.as_u64(), figure.as_f64()) {
        (Some(count), _) => count.to_string(),
        (_, Some(number)) => format!("{number:.2}"),
        _ => "n/a".into(),
    };
    _ = writeln!(out, "{:<40} {shown:<10}", format!("{label}:"));
}
