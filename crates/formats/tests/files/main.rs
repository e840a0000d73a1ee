//! Other tools' files, read and written. The fixtures are written here; `samples` reads public ones.

mod csv_summaries;
mod damage;
mod flexflow;
mod inference_perf;
mod llama_bench;
mod llmperf;
mod others;
mod samples;
mod summaries;
mod trtllm;
mod vllm;

use std::path::Path;

use serde_json::{Value, json};
use tokentime_formats::{ImportError, Measured};
use tokentime_record::Run;
use tokentime_summary::analyse;

fn try_read(bytes: impl AsRef<[u8]>) -> Result<Vec<Run>, ImportError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    tokentime_formats::read(file.path())
}

fn read(text: impl ToString) -> Vec<Run> {
    try_read(text.to_string()).unwrap()
}

fn open(path: &Path) -> Vec<Run> {
    tokentime_formats::read(path).unwrap_or_else(|error| panic!("{error}"))
}

fn summary(run: &Run) -> Value {
    json!(analyse(run).unwrap().summary)
}

fn written<T>(run: &Run, write: impl FnOnce(&Measured) -> T) -> T {
    write(&Measured::new(run, &analyse(run).unwrap()))
}

/// The whole of a detailed result.
fn vllm_result(run: &Measured, options: &tokentime_formats::VllmOptions) -> Value {
    let (result, mut file) = (tokentime_formats::vllm_result(run, options).unwrap(), Vec::new());
    tokentime_formats::write_vllm_result(run, &result, true, &mut file).unwrap();
    serde_json::from_slice(&file).unwrap()
}

/// Each row is a JSON pointer and its value; NaN stands for null.
#[track_caller]
fn expect(got: &Value, rows: &[(&str, f64)]) {
    for &(pointer, want) in rows {
        let got = got.pointer(pointer).unwrap_or_else(|| panic!("no {pointer} in {got:#}"));
        let agrees =
            got.as_f64().map_or(want.is_nan(), |got| (got - want).abs() <= 1e-5 * want.abs());
        assert!(agrees, "{pointer} is {got}, not {want}");
    }
}

const ABSENT: f64 = f64::NAN;

#[track_caller]
fn mentions(got: &Value, words: &str) {
    assert!(got.to_string().contains(words), "no {words:?} in {got:#}");
}
