//! A run's measured requests, for the writers. What a row lacks is read from the run when it is needed.

use std::collections::HashMap;
use std::io;

use tokentime_analysis::Row;
use tokentime_record::{Nanos, PercentileRule, ReadError, Request, Run, Statistics, Status};
use tokentime_summary::{Analysis, Summary};

use crate::in_order::{MAX_EARLY_BYTES, for_each_in_order};

pub struct Measured<'a> {
    run: &'a Run,
    rows: &'a [Row],
    pub(crate) summary: &'a Summary,
    /// Empty if the run is only a summary.
    pub(crate) requests: Vec<MeasuredRequest<'a>>,
    /// They are only some of the run's requests.
    is_window: bool,
}

pub(crate) struct MeasuredRequest<'a> {
    pub(crate) row: &'a Row,
}

impl<'a> Measured<'a> {
    pub fn new(run: &'a Run, analysis: &'a Analysis) -> Self {
        let rows = analysis.measured_rows();
        Self {
            run,
            rows,
            summary: &analysis.summary,
            requests: rows.iter().map(|row| MeasuredRequest { row }).collect(),
            is_window: rows.len() < analysis.rows_if_complete().len(),
        }
    }

    /// Gives `visit` what `take` makes of each request's full record, in the order of `requests`.
    pub(crate) fn for_each_record(
        &self,
        take: impl FnMut(&Request) -> String,
        visit: impl FnMut(String) -> io::Result<()>,
    ) -> io::Result<()> {
        for_each_in_order(self.run, self.rows, MAX_EARLY_BYTES, take, visit)
    }

    /// Gives `visit` the gaps of each success, in any order.
    pub(crate) fn for_each_gaps(&self, visit: &mut dyn FnMut(&[u64])) -> Result<(), ReadError> {
        let Some((first, last)) = self.rows.first().zip(self.rows.last()) else { return Ok(()) };
        let read = self.run.for_each(|request| {
            let is_measured = !request.warmup
                && request.question.is_none()
                && (first.index..=last.index).contains(&request.index);
            if is_measured && request.status == Status::Ok {
                visit(&request.gaps);
            }
        });
        read.map(drop)
    }

    /// The text of each reply, by its index, where that was kept.
    pub(crate) fn replies(&self) -> Result<HashMap<u64, String>, ReadError> {
        let mut replies = HashMap::new();
        self.run.for_each(|request| {
            let reply = request.reply.clone().filter(|_| !request.warmup);
            replies.extend(reply.map(|text| (request.index, text)));
        })?;
        Ok(replies)
    }

    pub(crate) fn successes(&self) -> impl Iterator<Item = &MeasuredRequest<'a>> {
        self.requests.iter().filter(|timed| timed.is_ok())
    }

    /// One value of each success that has it, in ascending order.
    pub(crate) fn sorted(&self, of: impl Fn(&MeasuredRequest) -> Option<f64>) -> Vec<f64> {
        let mut values: Vec<f64> = self.successes().filter_map(of).collect();
        values.sort_unstable_by(f64::total_cmp);
        values
    }

    /// The input and output tokens of the successes.
    pub(crate) fn tokens(&self) -> [Option<u64>; 2] {
        if self.requests.is_empty() {
            return [self.summary.tokens.input, self.summary.tokens.output];
        }
        let sum = |of: fn(&Row) -> Option<u32>| {
            self.successes().filter_map(|timed| of(timed.row)).map(u64::from).reduce(|a, b| a + b)
        };
        [sum(|row| row.input_tokens), sum(|row| row.output_tokens)]
    }

    /// A file's own duration is kept, so that its own figures come out again.
    pub(crate) fn seconds(&self) -> Option<f64> {
        let stated = self.summary.imported.as_ref().and_then(|file| file.origin.stated.duration_s);
        stated.or(self.summary.duration_s).filter(|&seconds| seconds > 0.0)
    }

    /// Requests, output tokens and all tokens per second.
    pub(crate) fn rates(&self) -> [Option<f64>; 3] {
        let throughput = &self.summary.throughput;
        let [input, output] = self.tokens();
        // In a sweep's point, the load went on while the measured requests ended.
        if self.requests.is_empty() || self.is_window {
            return [
                throughput.requests_per_s,
                throughput.output_tokens_per_s,
                throughput.total_tokens_per_s,
            ];
        }
        let both = input.zip(output).map(|(input, output)| input + output);
        [self.summary.requests.successes(), output, both]
            .map(|amount| Some(amount? as f64 / self.seconds()?))
    }

    /// An imported summary's statistics. Its percentiles are dropped unless they follow `rule`.
    pub(crate) fn stated(&self, figures: Option<Statistics>, rule: PercentileRule) -> Statistics {
        let file = self.summary.imported.as_ref().filter(|_| self.requests.is_empty());
        match file.zip(figures) {
            Some((file, figures)) if file.origin.percentiles == rule => figures,
            Some((_, figures)) => {
                Statistics { p50: None, p90: None, p95: None, p99: None, ..figures }
            }
            None => Statistics::default(),
        }
    }
}

impl MeasuredRequest<'_> {
    pub(crate) fn is_ok(&self) -> bool {
        self.row.status == Status::Ok
    }

    /// First token to last, even if they all came at once.
    pub(crate) fn decode(&self) -> Option<Nanos> {
        self.row.last_token.filter(|_| self.is_ok())?.since(self.row.first_token?)
    }

    pub(crate) fn tokens_after_first(&self) -> Option<u32> {
        self.row.output_tokens?.checked_sub(1)
    }

    /// Both tools divide by n − 1, however many tokens the first event held.
    pub(crate) fn tpot_ms(&self) -> Option<f64> {
        Some(
            self.decode()?.millis()
                / f64::from(self.tokens_after_first().filter(|&later| later > 0)?),
        )
    }
}
