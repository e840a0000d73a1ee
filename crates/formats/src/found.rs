//! A run as a reader finds it, and the helpers that every reader needs.

use serde_json::Value;
use tokentime_record::{
    CountSource, Counts, Ending, Entry, ErrorKind, Failure, Manifest, Nanos, Origin, Request, Run,
    RunTime, Statistics, Status,
};

const MAX_MESSAGE: usize = 300;
const MAX_SKIP_KINDS: usize = 20;

pub(crate) struct Found {
    pub(crate) origin: Origin,
    pub(crate) requests: Vec<Request>,
}

impl Found {
    /// With a summary alone, until `cover` gives it requests.
    pub(crate) fn new(tool: &'static str) -> Self {
        Self { origin: Origin { tool, ..Origin::default() }, requests: Vec::new() }
    }

    pub(crate) fn at(mut self, line: u64) -> Self {
        self.origin.line = line;
        self
    }

    pub(crate) fn cover(&mut self, requests: Vec<Request>) {
        (self.origin.covers_run, self.requests) = (true, requests);
    }

    pub(crate) fn remark(&mut self, text: impl Into<String>) {
        self.origin.remarks.push(text.into());
    }

    pub(crate) fn lack(&mut self, text: impl Into<String>) {
        self.origin.lacks.push(text.into());
    }

    pub(crate) fn into_run(mut self, file: &str, skipped: &[String]) -> Run {
        self.origin.file = file.into();
        self.origin.skipped.extend_from_slice(skipped);
        if !self.origin.covers_run && self.origin.stated.ok.is_none() {
            self.origin.counts = Counts::None;
        }
        self.start_the_clock();
        let mut manifest = Manifest::default();
        manifest.workload.load = self.origin.load.unwrap_or_default();
        manifest.workload.stream = self.requests.iter().any(|one| one.first_token.is_some());
        (manifest.server.model, manifest.server.engine) =
            (self.origin.model.clone(), self.origin.engine.clone());
        manifest.server.software = self
            .origin
            .tool
            .split(' ')
            .next()
            .map(|maker| maker.replace("trtllm-bench", "TensorRT-LLM"));
        let at = self.requests.iter().map(|request| request.end).max().unwrap_or_default();
        let end = Entry::End { at, ending: Ending::Done, error: None };
        let mut run = Run::new(manifest, vec![end], self.requests);
        run.origin = Some(self.origin);
        run
    }

    /// Files count from the epoch or from the machine's boot, and number their requests as they like.
    fn start_the_clock(&mut self) {
        let zero = self.requests.iter().map(|request| request.due).min().unwrap_or_default();
        let mut counts = [0, 0];
        for request in &mut self.requests {
            request.move_times(|at| RunTime::START + at.past(zero));
            let count = &mut counts[usize::from(request.warmup)];
            (request.index, *count) = (*count, *count + 1);
        }
    }
}

/// The parts of a file that were passed over: for each reason, its first line and its count.
#[derive(Default)]
pub(crate) struct Skipped(Vec<(String, u64, u64)>);

impl Skipped {
    pub(crate) fn add(&mut self, line: u64, why: &str) {
        let is_full = self.0.len() >= MAX_SKIP_KINDS;
        let known = self.0.iter().position(|(known, ..)| known == why);
        match known.or(is_full.then(|| self.0.len() - 1)) {
            Some(at) => self.0[at].2 += 1,
            None => self.0.push((why.into(), line, 1)),
        }
    }

    pub(crate) fn absorb(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub(crate) fn into_notes(self) -> Vec<String> {
        let note = |(why, line, count): (String, u64, u64)| match count {
            1 => format!("line {line}: {why}"),
            _ => format!("line {line} and {} more: {why}", count - 1),
        };
        self.0.into_iter().map(note).collect()
    }
}

/// The lines of a text with their numbers, from 1.
pub(crate) fn numbered_lines(text: &str) -> impl Iterator<Item = (u64, &str)> {
    (1..).zip(text.lines())
}

/// A request that succeeded, with the counts that its file gives.
pub(crate) fn success(
    sent: RunTime,
    end: RunTime,
    input: Option<u32>,
    output: Option<u32>,
) -> Request {
    Request {
        due: sent,
        sent: Some(sent),
        end,
        input_tokens: input,
        input_source: input.map(|_| CountSource::Server),
        output_tokens: output,
        output_source: output.map(|_| CountSource::Server),
        ..Request::default()
    }
}

/// Tools keep only the text of an error, often a whole traceback, so its kind is a guess.
pub(crate) fn fail(request: &mut Request, text: &str) {
    let (lower, last) = (text.to_lowercase(), text.lines().rfind(|line| !line.trim().is_empty()));
    let signs = [
        ("timeout", ErrorKind::Timeout),
        ("cannot connect", ErrorKind::Connect),
        ("valid chunk", ErrorKind::Empty),
        ("no output", ErrorKind::Empty),
        ("traceback", ErrorKind::Protocol),
    ];
    let kind = signs
        .iter()
        .find(|(sign, _)| lower.contains(sign))
        .map_or(ErrorKind::Status, |sign| sign.1);
    let message: String = last.unwrap_or_default().trim().chars().take(MAX_MESSAGE).collect();
    (request.status, request.error) = (Status::Failed, Some(Failure::new(kind, message)));
    (request.first_token, request.gaps) = (None, Vec::new());
    (request.output_tokens, request.output_source) = (None, None);
}

/// Tools write zero for what they did not measure.
pub(crate) fn positive(value: &Value) -> Option<f64> {
    value.as_f64().filter(|&number| number > 0.0)
}

pub(crate) fn total(value: &Value) -> Option<u64> {
    value.as_f64().filter(|number| (0.0..1e15).contains(number)).map(|number| number.round() as u64)
}

pub(crate) fn count(value: &Value) -> Option<u32> {
    total(value)?.try_into().ok()
}

pub(crate) fn seconds(value: &Value) -> Option<Nanos> {
    Nanos::from_millis_f64(value.as_f64()? * 1e3)
}

pub(crate) fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(String::from)
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// `of` gives a statistic by our name. `None` if there is none, or only the zeros of an empty list.
pub(crate) fn statistics(of: impl Fn(&str) -> Option<f64>) -> Option<Statistics> {
    let names = ["mean", "std", "min", "p50", "p90", "p95", "p99", "max"];
    let all = names.map(|name| of(name).filter(|&value| value >= 0.0));
    let [mean, std, min, p50, p90, p95, p99, max] = all;
    let figures = Statistics { count: None, mean, std, min, p50, p90, p95, p99, max };
    all.iter().flatten().any(|&value| value > 0.0).then_some(figures)
}
