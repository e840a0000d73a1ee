//! A run's counts of requests and tokens, and their rates.

use serde::Serialize;
use tokentime_record::{CountSource, Counts, Nanos, RunTime, Stage, Status};

use crate::distribution::{mean, ratio};
use crate::overlap::Overlap;
use crate::scan::Scan;
use crate::{Row, Steady};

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

impl Requests {
    /// `None` for a file that does not count its requests.
    pub fn successes(&self) -> Option<u64> {
        (self.known != Counts::None).then_some(self.ok)
    }

    /// `None` for a file that does not count them.
    pub fn failures(&self) -> Option<u64> {
        (self.known == Counts::All).then_some(self.failed)
    }

    pub fn of(rows: &[Row], known: Counts) -> Self {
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
    pub fn of(rows: &[Row], audio_seconds_per_request: Option<f64>) -> Self {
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
    pub fn of_steady(steady: &Steady, tokens: &Tokens, peak: Option<f64>) -> Self {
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

    pub(crate) fn of(scan: &Scan, seconds: Option<f64>) -> Self {
        let rows = scan.with_questions();
        let tokens = Tokens::of(rows, scan.audio_seconds_per_request());
        let successes =
            rows.iter().filter(|row| row.is_ok() && row.stage != Some(Stage::Extra)).count() as u64;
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
    pub fn of(scan: &Scan, span: Option<(RunTime, Nanos)>, seconds: Option<f64>) -> Self {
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
