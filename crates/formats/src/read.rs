//! Recognises a file by its content, and hands it to its tool's reader.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tokentime_input::{Piece, json_pieces, open_text, starts_like_json};
use tokentime_record::Run;

use crate::found::{Found, Skipped};
use crate::{aiperf, flexflow, guidellm, trtllm, vllm};

const MAX_BYTES: u64 = 1 << 30;
const KNOWN: &str = "tokentime reads its own run folders; vLLM's bench serve, latency and throughput results and console blocks; trtllm-bench's report, request and console output; FlexFlow's output files, logs and profiling CSVs; and SGLang, AIPerf and GuideLLM results";

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("cannot read {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} is over the limit of 1 GiB for another tool's file; split it by run", .0.display())]
    TooLarge(PathBuf),
    #[error("{} holds no result that is known here{why}; {KNOWN}", path.display())]
    Unknown { path: PathBuf, why: String },
}

/// The runs in a file, at least one.
pub fn read(path: &Path) -> Result<Vec<Run>, ImportError> {
    let mut bytes = Vec::new();
    open_text(path)
        .and_then(|text| text.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|source| ImportError::Io { path: path.into(), source })?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(ImportError::TooLarge(path.into()));
    }
    if bytes.contains(&0x1b) {
        bytes = strip_ansi_escapes::strip(bytes);
    }
    // Beside newlines, a lone carriage return is a progress bar's, and would put line numbers off.
    if !bytes.contains(&b'\n') {
        bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    let text = String::from_utf8_lossy(&bytes);
    let (found, skipped) = recognise(&text);
    if found.is_empty() {
        let why = skipped.into_notes().into_iter().find(|note| !note.contains("not JSON"));
        let why = why.map(|why| format!(" ({why})")).unwrap_or_default();
        return Err(ImportError::Unknown { path: path.into(), why });
    }
    let (file, notes) = (path.display().to_string(), skipped.into_notes());
    Ok(found.into_iter().map(|found| found.into_run(&file, &notes)).collect())
}

fn recognise(text: &str) -> (Vec<Found>, Skipped) {
    type Reader = fn(&str, &mut Skipped) -> Vec<Found>;
    let mut readers: [Reader; 7] = [
        json,
        vllm::read_console,
        vllm::read_offline_console,
        trtllm::read_console,
        flexflow::read_log,
        flexflow::read_output,
        flexflow::read_profile,
    ];
    // A log may quote JSON, and the replies in a JSON result may quote a log.
    readers.rotate_left(usize::from(!starts_like_json(text)));
    let mut skipped = Skipped::default();
    for reader in readers {
        let mut own = Skipped::default();
        let found = reader(text, &mut own);
        if !found.is_empty() {
            return (found, own);
        }
        skipped.absorb(own);
    }
    (Vec::new(), skipped)
}

fn json(text: &str, skipped: &mut Skipped) -> Vec<Found> {
    let (mut found, mut records) = (Vec::new(), aiperf::Records::default());
    for piece in json_pieces(text) {
        let (line, value, cut_at) = match piece {
            Piece::Value { line, value, cut_at } => (line, value, cut_at),
            Piece::Skipped { line, why } => {
                skipped.add(line, &why);
                continue;
            }
        };
        cut_at
            .into_iter()
            .for_each(|line| skipped.add(line, "cut off, so the rest of that value is missing"));
        let items = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        if items.first().is_some_and(aiperf::is_record) {
            items.iter().for_each(|record| records.add(line, record, skipped));
            continue;
        }
        let runs = runs_in(&value, line, skipped);
        if runs.is_empty() && value.as_array().is_none_or(|items| !items.is_empty()) {
            skipped.add(line, "JSON that is no benchmark's result");
        }
        found.extend(runs.into_iter().map(|run| run.at(line)));
    }
    found.extend(records.finish());
    found
}

fn runs_in(value: &Value, line: u64, skipped: &mut Skipped) -> Vec<Found> {
    let Some(items) = value.as_array() else {
        let readers =
            [vllm::read_result, vllm::read_offline, trtllm::read_report, aiperf::read_summary];
        let one = readers.iter().find_map(|reader| reader(value));
        return one.map_or_else(|| guidellm::read(value), |one| vec![one]);
    };
    let lists = [flexflow::read_json, trtllm::read_requests];
    match lists.iter().find_map(|reader| reader(items, &mut |why| skipped.add(line, why))) {
        Some(run) => vec![run],
        // `vllm bench sweep` writes a list of results.
        None => items.iter().flat_map(|item| runs_in(item, line, skipped)).collect(),
    }
}
