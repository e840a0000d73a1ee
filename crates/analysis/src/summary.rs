//! A run's figures, in the shape of `--format json`.

use serde::Serialize;
use tokentime_record::{
    CountSource, Ending, Entry, Failure, Manifest, Nanos, Resends, Run, Status,
};

use crate::distribution::ratio;
use crate::scan::Scan;
use crate::{Distribution, ErrorGroup, Finding, Row, Timing, errors};

const SCHEMA: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Summary {
    pub schema: u32,
    /// The run ended as planned and all of it was read.
    pub complete: bool,
    pub simulated: bool,
    pub duration_s: Option<f64>,
    pub requests: Requests,
    pub errors: Vec<ErrorGroup>,
    pub tokens: Tokens,
    pub throughput: Throughput,
    pub concurrency: Concurrency,
    pub latency_ms: Latencies,
    pub batch: Batch,
    pub speculation: Option<()>,
    pub findings: Vec<Finding>,
    pub timing: Option<Timing>,
    pub conduct: Conduct,
    pub run: Manifest,
}

#[derive(Debug, Serialize)]
pub struct Requests {
    pub total: u64,
    pub ok: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub unfinished: u64,
}

#[derive(Debug, Serialize)]
pub struct Tokens {
    pub input: Option<u64>,
    pub output: Option<u64>,
    /// `server` only if the server counted every request.
    pub source: Option<CountSource>,
    pub estimated_requests: u64,
    /// Means over the successful requests.
    pub input_per_request: Option<f64>,
    pub output_per_request: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Throughput {
    pub requests_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    pub total_tokens_per_s: Option<f64>,
    pub peak_output_tokens_per_s: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Concurrency {
    pub mean: Option<f64>,
    pub peak: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Latencies {
    pub ttft: Option<Distribution>,
    pub first_answer: Option<Distribution>,
    pub tpot: Option<Distribution>,
    pub itl: Option<Distribution>,
    pub e2e: Option<Distribution>,
    pub client_wait: Option<Distribution>,
    pub connect: Option<Distribution>,
    pub queue: Option<Distribution>,
    pub prefill: Option<Distribution>,
}

#[derive(Debug, Serialize)]
pub struct Batch {
    pub ms_per_token: Option<f64>,
    pub slots: Option<u64>,
}

/// How the run went, apart from its figures.
#[derive(Debug, Serialize)]
pub struct Conduct {
    /// Absent if the run was killed, could not be stored, or is still going.
    pub ending: Option<Ending>,
    /// Why no request could succeed.
    pub gave_up_on: Option<Failure>,
    pub warmup_requests: u64,
    pub warmup_errors: Vec<ErrorGroup>,
    /// Requests that came due but found no place before the duration ended.
    pub unsent_requests: u64,
    pub resends: Resends,
    pub dropped_fields: Vec<String>,
    pub damaged_lines: u64,
    pub first_damaged_line: Option<u64>,
}

impl Summary {
    pub(crate) fn new(run: &Run, scan: &Scan) -> Self {
        let rows = &scan.rows;
        let seconds = scan.span.map(|(_, length)| length.secs());
        let per_second = |amount: Option<u64>| ratio(amount? as f64, seconds?);
        let (requests, tokens, conduct) =
            (Requests::of(rows), Tokens::of(rows), Conduct::of(run, scan));
        let failures = rows.iter().filter_map(|row| row.error.as_deref());
        Self {
            schema: SCHEMA,
            complete: conduct.ending == Some(Ending::Done) && conduct.damaged_lines == 0,
            simulated: run.manifest.server.simulated,
            duration_s: seconds,
            errors: errors::group(
                failures.chain(conduct.gave_up_on.as_ref().filter(|_| requests.failed == 0)),
            ),
            throughput: Throughput {
                requests_per_s: per_second(Some(requests.ok)),
                output_tokens_per_s: per_second(tokens.output),
                total_tokens_per_s: per_second(
                    tokens.input.zip(tokens.output).map(|(input, output)| input + output),
                ),
                peak_output_tokens_per_s: scan.peak_tokens_per_s,
            },
            concurrency: Concurrency::of(rows, seconds),
            latency_ms: Latencies::of(rows, scan.itl),
            batch: Batch {
                ms_per_token: seconds
                    .zip(tokens.output)
                    .and_then(|(seconds, output)| ratio(seconds * 1e3, output as f64)),
                slots: None,
            },
            speculation: None,
            findings: Vec::new(),
            timing: Timing::of(run, &scan.doubts),
            run: run.manifest.clone(),
            requests,
            tokens,
            conduct,
        }
    }
}

impl Requests {
    fn of(rows: &[Row]) -> Self {
        let with = |status| rows.iter().filter(|row| row.status == status).count() as u64;
        Self {
            total: rows.len() as u64,
            ok: with(Status::Ok),
            failed: with(Status::Failed),
            cancelled: with(Status::Cancelled),
            unfinished: with(Status::Unfinished),
        }
    }
}

impl Tokens {
    fn of(rows: &[Row]) -> Self {
        let counted = || rows.iter().filter(|row| row.counts());
        let total = |of: fn(&Row) -> Option<u32>| {
            counted().filter_map(of).map(u64::from).reduce(|a, b| a + b)
        };
        let each = |of: fn(&Row) -> Option<u32>| {
            crate::distribution::mean(
                rows.iter().filter(|row| row.status == Status::Ok).filter_map(of).map(f64::from),
            )
        };
        let output = total(|row| row.output_tokens);
        let estimated_requests = counted().filter(|row| row.is_estimated).count() as u64;
        Self {
            input: total(|row| row.input_tokens),
            output,
            source: output.map(|_| {
                if estimated_requests == 0 { CountSource::Server } else { CountSource::Estimated }
            }),
            estimated_requests,
            input_per_request: each(|row| row.input_tokens),
            output_per_request: each(|row| row.output_tokens),
        }
    }
}

impl Concurrency {
    fn of(rows: &[Row], seconds: Option<f64>) -> Self {
        let stays = || rows.iter().filter_map(|row| Some((row.sent?, row.done.max(row.sent?))));
        // At one instant, ends sort before starts: a place handed on is not counted twice.
        let mut changes: Vec<_> =
            stays().flat_map(|(sent, done)| [(sent, 1), (done, -1)]).collect();
        changes.sort_unstable();
        let levels = changes.iter().scan(0i64, |level, &(_, change)| {
            *level += change;
            Some(*level)
        });
        let busy: f64 = stays().map(|(sent, done)| done.past(sent).secs()).sum();
        Self {
            mean: seconds.and_then(|seconds| ratio(busy, seconds)),
            peak: levels.max().map(|peak| peak.max(1) as u64),
        }
    }
}

impl Latencies {
    fn of(rows: &[Row], itl: Option<Distribution>) -> Self {
        let counted = || rows.iter().filter(|row| row.counts());
        let spans = |of: fn(&Row) -> Option<Nanos>| {
            Distribution::of(counted().filter_map(of).map(Nanos::millis))
        };
        Self {
            ttft: spans(Row::ttft),
            first_answer: spans(Row::time_to_answer),
            tpot: Distribution::of(counted().filter_map(Row::tpot_ms)),
            itl,
            e2e: spans(Row::e2e),
            client_wait: spans(Row::client_wait),
            connect: spans(|row| row.connect),
            queue: None,
            prefill: None,
        }
    }
}

impl Conduct {
    fn of(run: &Run, scan: &Scan) -> Self {
        let (mut unsent_requests, mut dropped_fields) = (0, Vec::new());
        for entry in &run.log {
            match entry {
                Entry::Unsent { count, .. } => unsent_requests = *count,
                Entry::FieldDropped { field, .. } => dropped_fields.push(field.clone()),
                _ => {}
            }
        }
        Self {
            ending: run.ending().map(|(ending, _)| ending),
            gave_up_on: run.ending().and_then(|(_, failure)| failure.cloned()),
            warmup_requests: scan.warmups,
            warmup_errors: errors::group(scan.warmup_failures.iter().map(|failure| &**failure)),
            unsent_requests,
            resends: scan.resends,
            dropped_fields,
            damaged_lines: scan.damage.lines,
            first_damaged_line: scan.damage.first_line,
        }
    }
}
