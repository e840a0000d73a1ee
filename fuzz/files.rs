//! Any bytes, as any kind of file, must be read or refused without a panic and within the memory
//! limit, and a run that is read must be analysed and written again. The first byte picks the kind.

#![no_main]

use std::fs;
use std::path::Path;

use tokentime_summary::analyse;
use tokentime_formats::{
    Measured, VllmOptions, trtllm_console, trtllm_report, trtllm_requests, vllm_console,
    vllm_result, write_vllm_result,
};
use tokentime_record::{Nanos, Run};
use tokentime_workload::{Dataset, Selection, TraceFile};

/// In a stored run's input, this parts the manifest, the log and the requests.
const FORM_FEED: u8 = 0x0c;

fn report(run: &Run) {
    let Ok(analysis) = analyse(run) else { return };
    let measured = Measured::new(run, &analysis);
    let Ok(result) = vllm_result(&measured, &VllmOptions::default()) else { return };
    vllm_console(&result);
    _ = write_vllm_result(&measured, &result, true, &mut std::io::sink());
    trtllm_console(&trtllm_report(&measured));
    _ = trtllm_requests(&measured);
}

fn stored_run(folder: &Path, bytes: &[u8]) {
    let mut parts = bytes.splitn(3, |&byte| byte == FORM_FEED);
    for name in ["manifest.json", "log.jsonl", "requests.jsonl"] {
        fs::write(folder.join(name), parts.next().unwrap_or_default()).unwrap();
    }
    if let Ok(run) = Run::open(folder) {
        report(&run);
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&kind, bytes)) = input.split_first() else { return };
    // We catch the Parquet library's panics, but libFuzzer stops at them all the same.
    if bytes.starts_with(b"PAR1") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("input");
    fs::write(&file, bytes).unwrap();
    match kind % 4 {
        0 => tokentime_formats::read(&file).unwrap_or_default().iter().for_each(report),
        1 => drop(Dataset::open(&file, Selection::default())),
        2 => drop(TraceFile::open(&file, (Nanos::ZERO, None), 1.0, &Default::default())),
        _ => stored_run(folder.path(), bytes),
    }
});
