//! A run's figures, in the shape of the JSON report.

use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_record::{
    CountSource, Counts, Ending, ErrorKind, Finish, Manifest, Nanos, Prediction, Run, RunTime,
    Statistics, Status,
};

use crate::breakdown::Split;
use crate::distribution::{mean, ratio};
use crate::overlap::Overlap;
use crate::scan::{Scan, span};
use crate::steps::Explanation;
use crate::{
    Batch, Breakdown, Caveat, Conduct, Cost, ErrorGroup, Evidence, Figure, Finding, Gpu, Group,
    Imported, JsonReplies, Latencies, Limit, Metric, Row, ServerView, Sessions, Severity,
    SloResult, Speculation, Stalls, Steady, Steps, Timing, ToolUse, TpotParts, TtftParts, Unseen,
    errors, groups, stalls,
};

pub(crate) const SCHEMA: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Summary {
    pub schema: u32,
    /// The run ended as planned and all of it was read.
    pub complete: bool,
    pub simulated: bool,
    /// Present if a model of the server played the run. It is then `simulated` too.
    pub prediction: Option<Prediction>,
    pub duration_s: Option<f64>,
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
    pub batch: Batch,
    pub steps: Option<Steps>,
    /// Why there are no `steps`.
    pub steps_unseen: Option<Unseen>,
    pub tpot_parts_ms: Option<TpotParts>,
    pub ttft_parts_ms: Option<TtftParts>,
    /// What requests waited for; absent if nothing waited.
    pub limit: Option<Limit>,
    pub speculation: Option<Speculation>,
    pub sessions: Option<Sessions>,
    pub tool_calls: Option<ToolUse>,
    pub json_replies: Option<JsonReplies>,
    pub findings: Vec<Finding>,
    /// 95% intervals of means; absent with too little data.
    pub intervals: BTreeMap<Metric, Option<[f64; 2]>>,
    pub breakdown: Breakdown,
    pub groups: Vec<Group>,
    pub cost: Option<Cost>,
    pub steady: Option<Steady>,
    pub stalls: Option<Stalls>,
    pub slo: Option<SloResult>,
    /// The server did not keep up with the load.
    #[serde(skip)]
    pub queue_grows: bool,
    pub server: Option<ServerView>,
    pub gpu: Option<Gpu>,
    pub timing: Option<Timing>,
    pub conduct: Conduct,
    pub imported: Option<Imported>,
    #[serde(serialize_with = "null_if_imported")]
    pub run: Manifest,
    /// What a user would type to repeat the run. Only the front end fills this in.
    #[serde(rename = "command")]
    pub repeat_command: Option<String>,
}

/// An imported run has no manifest of its own, and the defaults would pass for facts.
fn null_if_imported<S: serde::Serializer>(run: &Manifest, out: S) -> Result<S::Ok, S::Error> {
    (run.format > 0).then_some(run).serialize(out)
}

#[derive(Debug)]
pub struct Requests {
    pub total: u64,
    pub ok: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub unfinished: u64,
    /// Which of these counts an imported file gives. The others are zero, and mean nothing.
    pub known: Counts,
}

impl Serialize for Requests {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let of_all = |count: u64| (self.known == Counts::All).then_some(count);
        out.collect_map([
            ("total", of_all(self.total)),
            ("ok", self.successes()),
            ("failed", of_all(self.failed)),
            ("cancelled", of_all(self.cancelled)),
            ("unfinished", of_all(self.unfinished)),
        ])
    }
}

#[derive(Debug, Serialize)]
pub struct Tokens {
    pub input: Option<u64>,
    pub output: Option<u64>,
    /// The part of `output` that the server counted and never sent.
    pub hidden: Option<u64>,
    /// `server` only if the server counted every request.
    pub source: Option<CountSource>,
    pub estimated_requests: u64,
    /// Means over the successful requests.
    pub input_per_request: Option<f64>,
    pub output_per_request: Option<f64>,
    /// The prompts' own length, before any chat template.
    pub asked_input_per_request: Option<f64>,
    /// How long their audio plays.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audio_seconds_per_request: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Throughput {
    pub requests_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    pub total_tokens_per_s: Option<f64>,
    pub peak_output_tokens_per_s: Option<f64>,
    /// The rate that an open loop held until its last send, where waiting for its last replies
    /// makes `requests_per_s` much lower.
    pub held_requests_per_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audio_seconds_per_s: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Concurrency {
    pub mean: Option<f64>,
    pub peak: Option<u64>,
}

impl Summary {
    /// The findings that are more than information.
    pub fn warnings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity > Severity::Info)
    }

    /// False if its report says not to quote it.
    pub fn is_valid(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity < Severity::Invalid)
    }

    /// It is whole and valid, so other runs may be judged by it.
    pub(crate) fn is_sound(&self) -> bool {
        self.complete && self.is_valid()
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

    /// Whether the client's own error may have changed `figure`.
    pub fn is_tainted(&self, figure: Figure) -> bool {
        self.findings.iter().any(|finding| {
            matches!(&finding.evidence, Evidence::ClientLimits { figures, .. } if figures.contains(&figure))
        })
    }

    /// Computes every figure from the run's requests.
    pub(crate) fn from_requests(
        run: &Run,
        scan: &Scan,
        server: Option<ServerView>,
        split: Split,
        speculation: Option<Speculation>,
        engine: &Explanation,
    ) -> Self {
        let rows = scan.measured();
        let origin = run.origin.as_ref();
        let span = span(rows);
        let seconds = span.map(|(_, length)| length.secs()).or_else(|| origin?.stated.duration_s);
        let requests = Requests::of(rows, origin.map_or(Counts::All, |origin| origin.counts));
        let tokens = Tokens::of(rows, scan.audio_seconds_per_request());
        let conduct = Conduct::of(run, scan);
        let latency_ms = Latencies::of(rows, scan.itl, &split);
        let latency_stats = latency_ms.statistics();
        let steady = Steady::of(&run.manifest.workload, scan);
        let throughput = match steady.as_ref().filter(|_| scan.window.is_some()) {
            Some(steady) => Throughput::of_steady(steady, &tokens, scan.timeline.peak_per_second()),
            None => Throughput::of(scan, requests.ok, &tokens, seconds),
        };
        // The time in which the load brought as many requests as were measured.
        let rate_seconds = match scan.window {
            Some(_) => throughput.requests_per_s.and_then(|rate| ratio(requests.ok as f64, rate)),
            None => seconds,
        };
        let failures = rows.iter().filter_map(|row| row.error.as_deref());
        // A run that gave up during its warm-up has no failed row to show the cause.
        let fatal_error = conduct.gave_up_on.as_ref().filter(|_| requests.failed == 0);
        let sessions = Sessions::of(&run.manifest, scan, server.as_ref(), engine);
        Self {
            schema: SCHEMA,
            complete: is_complete(run, &conduct),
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
                engine,
            ),
            steps: Steps::of(engine),
            steps_unseen: engine.unseen,
            tpot_parts_ms: latency_ms.tpot.and_then(|tpot| engine.tpot_parts(tpot.mean)),
            ttft_parts_ms: engine.ttft_parts(scan, run.manifest.server.round_trip),
            limit: engine.limit,
            latency_ms,
            itl_percentile_error: scan.itl_error,
            breakdown: split.breakdown,
            groups: groups::all(&run.manifest, scan, sessions.as_ref(), rate_seconds),
            sessions,
            tool_calls: ToolUse::of(rows),
            json_replies: JsonReplies::of(rows),
            cost: None,
            steady,
            stalls: Stalls::of(rows, scan.itl, stalls::pace(&run.manifest.slos)),
            slo: SloResult::of(run, rows, &latency_stats, rate_seconds),
            queue_grows: false,
            latency_stats,
            throughput,
            speculation,
            intervals: BTreeMap::new(),
            server,
            gpu: scan.span.and_then(|span| Gpu::of(run, span, Tokens::of(&scan.rows, None).output)),
            findings: Vec::new(),
            timing: Timing::of(run, &scan.timing),
            imported: None,
            run: run.manifest.clone(),
            repeat_command: None,
            requests,
            tokens,
            conduct,
        }
    }
}

fn is_complete(run: &Run, conduct: &Conduct) -> bool {
    if let Some(origin) = &run.origin {
        return origin.skipped.is_empty();
    }
    let ended_as_planned = matches!(conduct.ending, Some(Ending::Done | Ending::SloUnreachable));
    let merged = run.manifest.merged.as_ref();
    let has_every_shard = merged.is_none_or(|all| all.missing.is_empty() && all.partial.is_empty());
    ended_as_planned && conduct.is_intact() && has_every_shard
}

fn finish_reasons(rows: &[Row]) -> Option<BTreeMap<Finish, u64>> {
    let mut counts = BTreeMap::new();
    for finish in rows.iter().filter_map(|row| row.finish) {
        *counts.entry(finish).or_default() += 1;
    }
    (!counts.is_empty()).then_some(counts)
}

impl Requests {
    /// `None` for a file that does not count its requests.
    pub fn successes(&self) -> Option<u64> {
        (self.known != Counts::None).then_some(self.ok)
    }

    /// `None` for a file that does not count them.
    pub fn failures(&self) -> Option<u64> {
        (self.known == Counts::All).then_some(self.failed)
    }

    fn of(rows: &[Row], known: Counts) -> Self {
        let with = |status| rows.iter().filter(|row| row.status == status).count() as u64;
        Self {
            total: rows.len() as u64,
            ok: with(Status::Ok),
            failed: with(Status::Failed),
            cancelled: with(Status::Cancelled),
            unfinished: with(Status::Unfinished),
            known,
        }
    }
}

impl Tokens {
    fn of(rows: &[Row], audio_seconds_per_request: Option<f64>) -> Self {
        let counted = || rows.iter().filter(|row| row.is_counted());
        let total = |of: fn(&Row) -> Option<u32>| {
            counted().filter_map(of).map(u64::from).reduce(|a, b| a + b)
        };
        let per_request = |of: fn(&Row) -> Option<u32>| {
            mean(rows.iter().filter(|row| row.is_ok()).filter_map(of).map(f64::from))
        };
        let output =
            total(|row| row.output_tokens).filter(|_| rows.iter().all(Row::has_output_count));
        let is_hidden_counted =
            counted().all(|row| row.hidden_tokens.is_some() || !row.hides_reasoning);
        let estimated_requests = counted().filter(|row| row.is_estimated).count() as u64;
        Self {
            input: total(|row| row.input_tokens),
            output,
            hidden: total(|row| row.hidden_tokens).filter(|_| is_hidden_counted),
            source: output.map(|_| {
                if estimated_requests == 0 { CountSource::Server } else { CountSource::Estimated }
            }),
            estimated_requests,
            input_per_request: per_request(|row| row.input_tokens),
            output_per_request: per_request(|row| row.output_tokens),
            asked_input_per_request: per_request(|row| row.asked_input_tokens),
            audio_seconds_per_request,
        }
    }
}

impl Throughput {
    pub(crate) fn of_steady(steady: &Steady, tokens: &Tokens, peak: Option<f64>) -> Self {
        let output = tokens.output.and(steady.output_tokens_per_s);
        let input = tokens.input_per_request.map(|each| each * steady.requests_per_s);
        Self {
            requests_per_s: Some(steady.requests_per_s),
            output_tokens_per_s: output,
            total_tokens_per_s: input.zip(output).map(|(input, output)| input + output),
            peak_output_tokens_per_s: peak,
            held_requests_per_s: None,
            audio_seconds_per_s: tokens
                .audio_seconds_per_request
                .map(|each| each * steady.requests_per_s),
        }
    }

    fn of(scan: &Scan, successes: u64, tokens: &Tokens, seconds: Option<f64>) -> Self {
        let per_second = |amount: Option<u64>| ratio(amount? as f64, seconds?);
        let total_tokens = tokens.input.zip(tokens.output).map(|(input, output)| input + output);
        Self {
            requests_per_s: per_second(Some(successes)),
            output_tokens_per_s: per_second(tokens.output),
            total_tokens_per_s: per_second(total_tokens),
            peak_output_tokens_per_s: scan.timeline.peak_per_second(),
            held_requests_per_s: None,
            audio_seconds_per_s: tokens
                .audio_seconds_per_request
                .and_then(|each| Some(each * per_second(Some(successes))?)),
        }
    }
}

impl Concurrency {
    fn of(scan: &Scan, span: Option<(RunTime, Nanos)>, seconds: Option<f64>) -> Self {
        let Some((start, span)) = span else {
            // Little's law needs no start times.
            let busy =
                scan.rows.iter().filter_map(Row::e2e).map(|e2e| e2e.secs()).reduce(|a, b| a + b);
            return Self {
                mean: busy.zip(seconds).and_then(|(busy, all)| ratio(busy, all)),
                peak: None,
            };
        };
        let in_flight = Overlap::of_in_flight(&scan.rows);
        Self {
            mean: in_flight.mean(start, start + span),
            peak: in_flight.peak().map(|peak| peak as u64),
        }
    }
}
