//! A run's figures, in the shape of the JSON report.

use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_record::{
    Conversations, Counts, Ending, Entry, ErrorKind, Finish, Manifest, Nanos, Prediction, Run,
    SessionKind, SloMetric, Statistics,
};

use crate::distribution::ratio;
use crate::imported::Totals;
use crate::scan::{Scan, span};
use crate::{
    Answers, Batch, Bucketed, Caveat, Concurrency, Cost, ErrorGroup, Gpu, Group, Imported,
    JsonReplies, Latencies, Requests, Row, RunOutcome, ServedBy, ServerView, SloResult, Stalls,
    Steady, Throughput, Timing, Tokens, ToolUse, errors, groups, served_by, stalls,
};

pub(crate) const SCHEMA: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Figures {
    pub schema: u32,
    /// The run ended as planned and all of it was read.
    pub complete: bool,
    pub simulated: bool,
    /// Present if a model of the server played the run. It is then `simulated` too.
    pub prediction: Option<Prediction>,
    pub duration_s: Option<f64>,
    /// The time that rates are over. In a sweep's point, the load was on for longer.
    #[serde(skip)]
    pub rate_seconds: Option<f64>,
    pub requests: Requests,
    pub errors: Vec<ErrorGroup>,
    /// How many replies ended in each way, of those whose server said.
    pub finish_reasons: Option<BTreeMap<Finish, u64>>,
    pub tokens: Tokens,
    pub throughput: Throughput,
    pub concurrency: Concurrency,
    /// From the requests alone.
    #[serde(skip)]
    pub latency_ms: Latencies,
    /// The same or, where another tool's file has only a summary, as much as that states.
    #[serde(rename = "latency_ms")]
    pub latency_stats: Latencies<Statistics>,
    /// The relative error of `itl`'s percentiles in a very large run; absent when they are exact.
    pub itl_percentile_error: Option<f64>,
    /// Of a watched server: the bounds that its own histograms put on each percentile.
    pub histograms: Option<BTreeMap<SloMetric, Bucketed>>,
    pub batch: Batch,
    pub tool_calls: Option<ToolUse>,
    pub json_replies: Option<JsonReplies>,
    pub answers: Option<Answers>,
    pub groups: Vec<Group>,
    pub cost: Option<Cost>,
    pub steady: Option<Steady>,
    pub stalls: Option<Stalls>,
    pub slo: Option<SloResult>,
    pub served_by: Option<Vec<ServedBy>>,
    /// The metrics of the servers that decode, and of those that only prefill.
    pub server: Option<ServerView>,
    pub prefill_server: Option<ServerView>,
    pub gpu: Option<Gpu>,
    /// The share of the model that the server says is in GPU memory.
    #[serde(rename = "model_share_on_gpu")]
    pub gpu_share: Option<f64>,
    pub timing: Option<Timing>,
    #[serde(rename = "conduct")]
    pub outcome: RunOutcome,
    pub imported: Option<Imported>,
    #[serde(serialize_with = "null_if_imported")]
    pub run: Manifest,
}

/// An imported run has no manifest of its own, and the defaults would pass for facts.
fn null_if_imported<S: serde::Serializer>(run: &Manifest, out: S) -> Result<S::Ok, S::Error> {
    (run.format > 0).then_some(run).serialize(out)
}

impl Figures {
    /// Other clients may simply have sent nothing.
    pub fn has_only_failed(&self) -> bool {
        self.requests.successes() == Some(0)
            && (self.run.observed.is_none() || self.requests.failed > 0)
    }

    /// Whether the server was down or restarted for a part of the run.
    pub fn had_outage(&self) -> bool {
        // A gateway answers 502 for a server that it cannot reach.
        let was_unreachable =
            |group: &ErrorGroup| group.kind == ErrorKind::Connect || group.http_status == Some(502);
        let is_clients_fault =
            self.timing.as_ref().is_some_and(|own| own.out_of_files + own.out_of_ports > 0);
        let restarted =
            self.server.as_ref().is_some_and(|own| own.caveat == Some(Caveat::Restarted));
        (self.errors.iter().any(was_unreachable) && !is_clients_fault)
            || (restarted && self.requests.failed > 0)
    }

    pub(crate) fn totals(&self) -> Totals<'_> {
        let Self { requests, tokens, throughput, duration_s, latency_stats, .. } = self;
        Totals { requests, tokens, throughput, duration_s: *duration_s, latency_stats }
    }

    /// Computes every figure from the run's requests.
    pub(crate) fn from_requests(
        run: &Run,
        scan: &Scan,
        [server, prefill_server]: [Option<ServerView>; 2],
    ) -> Self {
        let rows = scan.measured();
        let origin = run.origin.as_ref();
        let span = span(scan.with_questions());
        let seconds = span.map(|(_, length)| length.secs()).or_else(|| origin?.stated.duration_s);
        let requests = Requests::of(rows, origin.map_or(Counts::All, |origin| origin.counts));
        let tokens = Tokens::of(rows, scan.audio_seconds_per_request());
        let outcome = RunOutcome::of(run, scan);
        let latency_ms = Latencies::of(rows.iter(), scan.itl);
        let latency_stats = latency_ms.statistics();
        let steady = Steady::of(&run.manifest.workload, scan);
        let throughput = match steady.as_ref().filter(|_| scan.window.is_some()) {
            Some(steady) => Throughput::of_steady(steady, &tokens, scan.timeline.peak_per_second()),
            None => Throughput::of(scan, seconds),
        };
        // The time in which the load brought as many requests as were measured.
        let rate_seconds = match scan.window.is_some() || scan.apart_from_questions.is_some() {
            true => throughput.requests_per_s.and_then(|rate| ratio(requests.ok as f64, rate)),
            false => seconds,
        };
        let failures = rows.iter().filter_map(|row| row.error.as_deref());
        // A run that gave up during its warm-up has no failed row to show the cause.
        let fatal_error = outcome.gave_up_on.as_ref().filter(|_| requests.failed == 0);
        Self {
            schema: SCHEMA,
            complete: is_complete(run, &outcome),
            simulated: run.manifest.server.simulated,
            prediction: run.manifest.prediction.clone(),
            duration_s: seconds,
            errors: errors::group(failures.chain(fatal_error)),
            finish_reasons: finish_reasons(rows),
            concurrency: Concurrency::of(scan, span, seconds),
            batch: Batch::of(
                scan,
                throughput.output_tokens_per_s,
                latency_ms.tpot.map(|tpot| tpot.mean),
            ),
            served_by: served_by::of(rows, &latency_ms),
            latency_ms,
            itl_percentile_error: scan.itl_error,
            histograms: None,

            groups: groups::all(&run.manifest, scan, rate_seconds),
            rate_seconds,
            tool_calls: ToolUse::of(rows),
            json_replies: JsonReplies::of(rows),
            answers: Answers::of(scan, &run.manifest.workload),
            cost: Cost::of(&run.manifest, &throughput),
            steady,
            stalls: Stalls::of(rows, scan.itl, stalls::pace(&run.manifest.slos)),
            slo: SloResult::of(run, rows, &latency_stats, rate_seconds),

            latency_stats,
            throughput,

            server,
            prefill_server,
            gpu: scan.span.and_then(|span| Gpu::of(run, span, Tokens::of(&scan.rows, None).output)),

            gpu_share: run.log.iter().find_map(|entry| match entry {
                Entry::Placement { gpu_share } => Some(*gpu_share),
                _ => None,
            }),
            timing: Timing::of(run, &scan.timing),
            imported: None,
            run: with_sessions_seen(&run.manifest, rows),

            requests,
            tokens,
            outcome,
        }
    }
}

pub(crate) fn is_complete(run: &Run, outcome: &RunOutcome) -> bool {
    if let Some(origin) = &run.origin {
        return origin.skipped.is_empty();
    }
    let ended_as_planned = matches!(outcome.ending, Some(Ending::Done | Ending::SloUnreachable));
    let merged = run.manifest.merged.as_ref();
    let has_every_shard = merged.is_none_or(|all| all.missing.is_empty() && all.partial.is_empty());
    ended_as_planned && outcome.is_intact() && has_every_shard
}

/// A run with no single workload has sessions if its requests show some.
fn with_sessions_seen(run: &Manifest, rows: &[Row]) -> Manifest {
    let mut run = run.clone();
    if let Some(turns @ 2..) =
        rows.iter().filter(|_| !run.has_one_workload()).filter_map(|row| row.turn).max()
    {
        run.workload.conversations = Some(Conversations {
            turns: turns.into(),
            think: Nanos::ZERO,
            kind: SessionKind::Traced,
            start_part_way: false,
            cut_at_tokens: None,
        });
    }
    run
}

fn finish_reasons(rows: &[Row]) -> Option<BTreeMap<Finish, u64>> {
    let mut counts = BTreeMap::new();
    for finish in rows.iter().filter_map(|row| row.finish) {
        *counts.entry(finish).or_default() += 1;
    }
    (!counts.is_empty()).then_some(counts)
}
