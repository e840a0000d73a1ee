//! A run's figures, in the shape of `--format json`.

use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_record::{CountSource, Ending, Manifest, Nanos, Run, Status};

use crate::batch::Overlap;
use crate::breakdown::Split;
use crate::distribution::{mean, ratio};
use crate::interval::Spread;
use crate::scan::Scan;
use crate::{
    Batch, Breakdown, Conduct, Distribution, ErrorGroup, Finding, Gpu, Metric, Part, Row,
    ServerView, SloResult, Speculation, Stalls, Steady, Timing, errors, stalls,
};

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
    /// The relative error of `itl`'s percentiles in a very large run; absent when they are exact.
    pub itl_percentile_error: Option<f64>,
    pub batch: Batch,
    pub speculation: Option<Speculation>,
    pub findings: Vec<Finding>,
    /// 95% intervals of means; absent with too little data.
    pub intervals: BTreeMap<Metric, Option<[f64; 2]>>,
    pub breakdown: Breakdown,
    pub steady: Option<Steady>,
    pub stalls: Option<Stalls>,
    pub slo: Option<SloResult>,
    pub server: Option<ServerView>,
    pub gpu: Option<Gpu>,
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
    pub queue: Option<Part>,
    pub prefill: Option<Part>,
    pub ttft_from_due: Option<Distribution>,
    pub e2e_from_due: Option<Distribution>,
}

impl Summary {
    pub(crate) fn new(run: &Run, scan: &Scan, server: Option<ServerView>, split: Split) -> Self {
        let rows = &scan.rows;
        let seconds = scan.span.map(|(_, length)| length.secs());
        let per_second = |amount: Option<u64>| ratio(amount? as f64, seconds?);
        let (requests, tokens, conduct) =
            (Requests::of(rows), Tokens::of(rows), Conduct::of(run, scan));
        let latency_ms = Latencies::of(rows, scan.itl, &split);
        let interval = |metric: Metric| {
            (
                metric,
                metric.estimate(rows).and_then(|own| Spread::of(&own.residuals).around(own.value)),
            )
        };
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
                peak_output_tokens_per_s: scan.timeline.peak_per_second(),
            },
            concurrency: Concurrency::of(scan),
            batch: Batch::of(
                scan,
                tokens.output,
                latency_ms.tpot.map(|tpot| tpot.mean),
                split.slots,
            ),
            latency_ms,
            itl_percentile_error: scan.itl_error,
            breakdown: split.breakdown,
            steady: Steady::of(run.manifest.workload.load, scan),
            stalls: Stalls::of(rows, scan.itl, stalls::pace(&run.manifest.slos)),
            slo: SloResult::of(run, rows, seconds),
            speculation: Speculation::of(&run.manifest, scan, server.as_ref()),
            intervals: Metric::ALL.into_iter().map(interval).collect(),
            server,
            gpu: scan.span.and_then(|span| Gpu::of(run, span, tokens.output)),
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
            mean(rows.iter().filter(|row| row.is_ok()).filter_map(of).map(f64::from))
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
    fn of(scan: &Scan) -> Self {
        let in_flight = Overlap::of(scan.rows.iter().filter_map(|row| Some((row.sent?, row.done))));
        Self {
            mean: scan.span.and_then(|(start, span)| in_flight.mean(start, start + span)),
            peak: in_flight.peak().map(|peak| peak as u64),
        }
    }
}

impl Latencies {
    fn of(rows: &[Row], itl: Option<Distribution>, split: &Split) -> Self {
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
            queue: split.queue,
            prefill: split.prefill,
            ttft_from_due: spans(Row::ttft_from_due),
            e2e_from_due: spans(Row::e2e_from_due),
        }
    }
}
