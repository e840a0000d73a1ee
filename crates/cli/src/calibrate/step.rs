//! One step of a calibration: a run, and its true error.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::process::{Command, Stdio};

use tokentime_analysis::Distribution;
use tokentime_findings::Code;
use tokentime_record::{Nanos, Run, RunTime};
use tokentime_report::CalibrationStep;
use tokentime_runner::Result;
use tokentime_sim::{Config, Options, Served, Server, Timing};
use tokentime_summary::analyse;

/// With the first token as far off as the rest, a stream's rate is steady.
const GAP: Nanos = Nanos::from_millis(20);
const TOKENS: u32 = 75;
const REQUESTS_PER_STREAM: u32 = 2;

pub(super) fn planned_rate(streams: u32) -> f64 {
    f64::from(streams) / GAP.secs()
}

/// The run is a process of its own, so that it takes the very path that users' runs take.
pub(super) fn measure(streams: u32, program: &[OsString]) -> Result<CalibrationStep> {
    let scratch = tempfile::tempdir()?;
    let (log, folder) = (scratch.path().join("served.jsonl"), scratch.path().join("run"));
    let config = Config {
        max_seqs: usize::MAX,
        timing: Timing::Fixed { first: GAP, gap: GAP },
        ..Config::default()
    };
    let mut server =
        Server::start(Options { config, log: Some(File::create(&log)?), ..Options::default() })?;
    let requests = streams * REQUESTS_PER_STREAM;
    let flags = format!(
        "--concurrency {streams} --requests {requests} --output-tokens {TOKENS} --warmup 0 --workers 1 --timeout 30s"
    );
    let mut command = Command::new(&program[0]);
    command
        .args(&program[1..])
        .args(["run", server.url()])
        .args(flags.split(' '))
        .arg("--out")
        .arg(&folder);
    let ran = command
        .env_remove("OPENAI_API_KEY")
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .output()?;
    server.stop()?;
    // A run that the client could not keep up with exits with 1, and is what this looks for.
    let said = String::from_utf8_lossy(&ran.stderr);
    let error = said.lines().find_map(|line| line.strip_prefix("error: "));
    let has_report = matches!(ran.status.code(), Some(0 | 1));
    if let Some(cause) = error.or((!has_report).then_some("it was stopped")) {
        return Err(format!("the run with {streams} streams failed: {cause}").into());
    }
    compare(streams, &Run::open(&folder)?, &log)?.ok_or("the run measured no tokens".into())
}

fn compare(streams: u32, run: &Run, log: &Path) -> Result<Option<CalibrationStep>> {
    let lines = serde_json::Deserializer::from_reader(BufReader::new(File::open(log)?))
        .into_iter::<Served>();
    let truth = lines
        .map(|line| line.map(|served| (served.prompt_hash, served)))
        .collect::<serde_json::Result<HashMap<_, _>>>()?;
    let (mut ttft, mut itl) = (Vec::new(), Vec::new());
    run.for_each(|request| {
        let (Some(served), Some(sent)) =
            (request.prompt_hash.and_then(|hash| truth.get(&hash)), request.sent)
        else {
            return;
        };
        let ours = intervals(sent, request.event_times());
        let theirs = intervals(served.arrived_ns, served.tokens_ns.iter().copied());
        let mut errors = ours.zip(theirs).map(|(ours, theirs)| (ours - theirs).abs());
        ttft.extend(errors.next());
        itl.extend(errors);
    })?;
    let summary = analyse(run)?.summary;
    Ok(summary.timing.as_ref().and_then(|timing| {
        Some(CalibrationStep {
            streams,
            tokens_per_s: summary.throughput.output_tokens_per_s?,
            ttft_error_ms: Distribution::of(ttft)?.p99,
            itl_error_ms: Distribution::of(itl)?.p99,
            error_bound_ms: timing.error_bound_ms?,
            worker_load: timing.worker_load?,
            client_limited: summary
                .findings
                .iter()
                .any(|finding| finding.code == Code::ClientLimited),
        })
    }))
}

/// The time, in ms, to each instant from the one before.
fn intervals(start: RunTime, instants: impl Iterator<Item = RunTime>) -> impl Iterator<Item = f64> {
    instants.scan(start, |before, at| Some(at.past(std::mem::replace(before, at)).millis()))
}
