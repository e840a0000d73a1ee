//! A run in the Trace Event format, which ui.perfetto.dev and chrome://tracing open.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};

use serde_json::{Value, json};
use tokentime_analysis::Row;
use tokentime_infer::Step;
use tokentime_record::{Entry, Nanos, Run, RunTime, Status};
use tokentime_summary::{Analysis, phases};

use crate::steps::{DrawnSteps, StepKind, time_zero};
use tokentime_infer::QueueTimes;

/// The viewer holds everything in memory, so past this only a sample of the requests show their tokens.
const MAX_TOKEN_EVENTS: u64 = 1_000_000;
/// A step's slice is four times the size of a token's mark.
const MAX_STEP_SLICES: usize = 250_000;
/// The viewer groups tracks by process.
const REQUESTS_PID: u32 = 1;
const ENGINE_PID: u32 = 2;

pub(crate) fn write(run: &Run, analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let rows = analysis.rows_if_complete();
    let zero = time_zero(analysis).ok_or_else(|| {
        io::Error::other("a trace needs each request's start time, which this run lacks")
    })?;
    let name = run.manifest.server.model.as_deref().unwrap_or("requests");
    let name =
        if run.manifest.prediction.is_some() { &format!("{name} (predicted)") } else { name };
    write!(
        out,
        r#"{{"displayTimeUnit":"ms","traceEvents":[{}"#,
        json!({"ph": "M", "name": "process_name", "pid": REQUESTS_PID, "args": {"name": name}})
    )?;
    let mut trace = Trace { out, zero, pid: REQUESTS_PID };
    let lanes = lanes(rows);
    for (row, &lane) in rows.iter().zip(&lanes) {
        trace.request(row, &analysis.queue_times, lane)?;
    }
    trace.tokens(run, rows, &lanes)?;
    for entry in analysis.summary.charted_samples(run) {
        trace.counters(&entry)?;
    }
    trace.pid = ENGINE_PID;
    trace.steps(analysis)?;
    writeln!(trace.out, "]}}")
}

/// Requests that do not overlap share a track, so there are only as many as were in flight.
fn lanes(rows: &[Row]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rows.len()).collect();
    order.sort_by_key(|&at| rows[at].due);
    let mut free_at = BinaryHeap::<Reverse<(RunTime, usize)>>::new();
    let mut lanes = vec![0; rows.len()];
    for at in order {
        lanes[at] = match free_at.peek() {
            Some(&Reverse((time, lane))) if time <= rows[at].due => {
                free_at.pop();
                lane
            }
            _ => free_at.len() + 1,
        };
        free_at.push(Reverse((rows[at].done, lanes[at])));
    }
    lanes
}

struct Trace<'a> {
    out: &'a mut dyn Write,
    zero: RunTime,
    /// The process that events are now written to.
    pid: u32,
}

impl Trace<'_> {
    /// Whole microseconds, so that rounding cannot make a slice outlast the one that holds it.
    fn micros(&self, at: RunTime) -> u64 {
        at.past(self.zero).get() / 1000
    }

    fn event(&mut self, at: RunTime, mut event: Value) -> io::Result<()> {
        event["ts"] = self.micros(at).into();
        event["pid"] = self.pid.into();
        write!(self.out, ",\n{event}")
    }

    fn slice(
        &mut self,
        name: Value,
        (from, to): (RunTime, RunTime),
        lane: usize,
        args: Value,
    ) -> io::Result<()> {
        let length = self.micros(to).saturating_sub(self.micros(from));
        self.event(from, json!({"ph": "X", "name": name, "tid": lane, "dur": length, "args": args}))
    }

    fn request(&mut self, row: &Row, times: &QueueTimes, lane: usize) -> io::Result<()> {
        let args = json!({
            "status": row.status, "input_tokens": row.input_tokens, "output_tokens": row.output_tokens,
            "ttft_ms": row.ttft().map(Nanos::millis), "tpot_ms": row.tpot_ms(), "queue_source": times.parts(row).queue.map(|(_, source)| source),
            "error": row.error.as_ref().map(|failure| &failure.message),
        });
        self.slice(format!("request {}", row.index).into(), (row.due, row.done), lane, args)?;
        phases(row, times)
            .into_iter()
            .try_for_each(|(phase, from, to)| self.slice(json!(phase), (from, to), lane, json!({})))
    }

    fn tokens(&mut self, run: &Run, rows: &[Row], lanes: &[usize]) -> io::Result<()> {
        let events: u64 = rows.iter().map(|row| u64::from(row.events)).sum();
        let every = events.div_ceil(MAX_TOKEN_EVENTS).max(1);
        let mut written = Ok(());
        let visited = run.for_each(|request| {
            if written.is_err() || request.warmup || request.index % every != 0 {
                return;
            }
            let Ok(position) = rows.binary_search_by_key(&request.index, |row| row.index) else {
                return;
            };
            written = request.event_times().try_for_each(|time| {
                self.event(
                    time,
                    json!({"ph": "i", "s": "t", "name": "token", "tid": lanes[position]}),
                )
            });
        });
        visited.map_err(io::Error::other).and(written)
    }

    /// A track for each engine.
    fn steps(&mut self, analysis: &Analysis) -> io::Result<()> {
        let drawn = DrawnSteps::of(analysis, MAX_STEP_SLICES);
        let has_context =
            analysis.rows.iter().all(|row| row.input_tokens.is_some() || row.status != Status::Ok);
        if drawn.engines.is_empty() {
            return Ok(());
        }
        let sampled = if drawn.is_sample { "; the longest only" } else { "" };
        self.name("process_name", 0, &format!("engine steps (inferred{sampled})"))?;
        for (steps, lane) in drawn.engines.iter().zip(1..) {
            let name =
                if drawn.engines.len() > 1 { format!("replica {lane}") } else { "engine".into() };
            self.name("thread_name", lane, &name)?;
            for &(kind, step) in steps {
                self.step(kind, step, lane, has_context)?;
            }
        }
        Ok(())
    }

    fn name(&mut self, what: &str, lane: usize, name: &str) -> io::Result<()> {
        self.event(self.zero, json!({"ph": "M", "name": what, "tid": lane, "args": {"name": name}}))
    }

    fn step(
        &mut self,
        kind: StepKind,
        step: &Step,
        lane: usize,
        has_context: bool,
    ) -> io::Result<()> {
        let name = match kind {
            StepKind::Unknown => "step",
            StepKind::Decode => "decode",
            StepKind::Prefill => "prefill",
            StepKind::Pause => "pause",
        };
        let context = has_context.then_some(step.context_tokens);
        let mut args = json!({"requests": step.decoding, "context_tokens": context});
        if step.count > 1 {
            args["steps"] = step.count.into();
        }
        for (key, span) in [("prefill_ms", step.prefill), ("pause_ms", step.pause)] {
            if span > Nanos::ZERO {
                args[key] = span.millis().into();
            }
        }
        self.slice(name.into(), (step.start, step.end), lane, args)
    }

    fn counters(&mut self, entry: &Entry) -> io::Result<()> {
        let (at, values) = match entry {
            Entry::Server(sample) => {
                let named = [
                    ("running", sample.running),
                    ("waiting", sample.waiting),
                    ("KV cache usage", sample.kv_cache_usage),
                ];
                (sample.at, Vec::from(named.map(|(name, value)| (format!("server {name}"), value))))
            }
            Entry::Gpu(sample) => {
                (sample.at, vec![(format!("GPU {} power, W", sample.gpu), sample.power_w)])
            }
            _ => return Ok(()),
        };
        for (name, value) in values {
            if let Some(value) = value {
                self.event(at, json!({"ph": "C", "name": name, "args": {"value": value}}))?;
            }
        }
        Ok(())
    }
}
