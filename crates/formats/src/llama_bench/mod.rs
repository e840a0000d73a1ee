//! llama.cpp's llama-bench. Each test becomes a run, whose figures are of the test's repetitions.
//!
//! It calls the model directly, on one sequence of random tokens. So it has no requests and no TTFT.

mod tables;

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;
use tokentime_analysis::Distribution;
use tokentime_record::{Counts, Statistics};

use crate::imported::ImportedRun;
use crate::values::{count, items, name, positive, truncated};
pub(crate) use tables::{read_csv, read_markdown};

/// The fields that are no settings, and the starts of more. A CSV file's have no underscores.
const RESULT_FIELDS: [&str; 5] = ["n_prompt", "n_gen", "n_depth", "test_time", "build_commit"];
const RESULT_PREFIXES: [&str; 4] = ["avg", "stddev", "samples", "model"];
/// It has some 40 settings.
const MAX_SETTINGS: usize = 64;

/// The tokens that are prefilled, then generated, and those that were in the cache before.
#[derive(Clone, Copy)]
struct Test {
    prompt: u32,
    generated: u32,
    depth: u32,
}

impl Test {
    fn tokens(self) -> f64 {
        f64::from(self.prompt) + f64::from(self.generated)
    }

    fn describe(self) -> String {
        let Self { prompt, generated, depth } = self;
        let work = match (prompt, generated) {
            (_, 0) => format!("the prefill of {prompt} tokens"),
            (0, _) => format!("{generated} decoding steps, and TPOT is one of them"),
            _ => format!("the prefill of {prompt} tokens and then {generated} decoding steps"),
        };
        let cached = match depth {
            0 => String::new(),
            _ => format!(" {depth} tokens were already in the cache."),
        };
        format!("End to end is {work}.{cached}")
    }
}

/// As llama-bench names it.
impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.prompt, self.generated) {
            (prompt, 0) => write!(f, "pp{prompt}")?,
            (0, generated) => write!(f, "tg{generated}")?,
            (prompt, generated) => write!(f, "pp{prompt}+tg{generated}")?,
        }
        if self.depth > 0 { write!(f, " @ d{}", self.depth) } else { Ok(()) }
    }
}

/// One test of its JSON, JSON Lines or CSV.
pub(crate) fn read_test(result: &Value) -> Option<ImportedRun> {
    let mean_ms = positive(&result["avg_ns"])? / 1e6;
    let test = Test {
        prompt: count(&result["n_prompt"])?,
        generated: count(&result["n_gen"])?,
        depth: count(&result["n_depth"]).unwrap_or(0),
    };
    let samples = items(&result["samples_ns"]).iter().map(|ns| Some(positive(ns)? / 1e6));
    let times_ms = match samples.collect::<Option<Vec<f64>>>().and_then(Distribution::of) {
        Some(all) => all.into(),
        None => Statistics { mean: Some(mean_ms), ..Statistics::default() },
    };
    let mut imported = run(test, times_ms)?;
    let file_name =
        result["model_filename"].as_str().and_then(|path| path.rsplit(['/', '\\']).next());
    // A spreadsheet's row of totals has no model.
    imported.origin.model = Some(name(&file_name.into()).or(name(&result["model_type"]))?);
    imported.origin.settings = settings(result);
    Some(imported)
}

fn settings(result: &Value) -> BTreeMap<String, String> {
    let is_setting = |key: &str| {
        !RESULT_FIELDS.contains(&key) && !RESULT_PREFIXES.iter().any(|start| key.starts_with(start))
    };
    let text =
        |value: &Value| value.as_str().map_or_else(|| truncated(&value.to_string()), truncated);
    let members = result.as_object().into_iter().flatten().filter(|(key, _)| is_setting(key));
    members.take(MAX_SETTINGS).map(|(key, value)| (truncated(key), text(value))).collect()
}

/// `times_ms` are those of the test's repetitions.
fn run(test: Test, times_ms: Statistics) -> Option<ImportedRun> {
    let tokens_per_s = Some(positive(&(1e3 * test.tokens() / times_ms.mean?).into())?);
    let mut imported = ImportedRun::new("llama-bench");
    imported.origin.counts = Counts::None;
    imported.origin.test = Some(test.to_string());
    let stated = &mut imported.origin.stated;
    stated.e2e_ms = Some(times_ms);
    if test.prompt == 0 {
        stated.tpot_ms = Some(divided(times_ms, test.tokens()));
        stated.output_tokens_per_s = tokens_per_s;
    } else {
        stated.total_tokens_per_s = tokens_per_s;
    }
    imported.add_note(test.describe());
    imported.add_note("It times the model alone, on one sequence, with no server, tokenizing or sampling. The figures are of a test's repetitions, not of requests.");
    imported.note_missing(
        "TTFT, and what a server does under load. For those, run tokentime against llama-server.",
    );
    Some(imported)
}

fn divided(all: Statistics, by: f64) -> Statistics {
    let figures = [all.mean, all.std, all.min, all.p50, all.p90, all.p95, all.p99, all.max];
    let [mean, std, min, p50, p90, p95, p99, max] = figures.map(|figure| Some(figure? / by));
    Statistics { count: all.count, mean, std, min, p50, p90, p95, p99, max }
}
