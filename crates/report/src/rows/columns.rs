//! The columns of the table of requests, which every form of it shares.

use serde::Serialize;
use serde_json::Value;
use tokentime_analysis::Row;
use tokentime_record::{CountSource, Nanos, RunTime, Server};
use tokentime_summary::{Analysis, Summary};

use super::Values;

pub(super) struct Line<'a> {
    row: &'a Row,
    parts: RequestParts,
    summary: &'a Summary,
    /// The first request's due time.
    zero: RunTime,
    /// Its run's number in a file of several, from 1.
    run: Option<u64>,
    /// False if it only kept the load on in a sweep's point.
    is_measured: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Column {
    Count(fn(&Line) -> Option<u64>),
    Number(fn(&Line) -> Option<f64>),
    Text(fn(&Line) -> Option<String>),
    Flag(fn(&Line) -> Option<bool>),
}

use Column::{Count, Flag, Number, Text};
use tokentime_infer::RequestParts;

pub(super) const COLUMNS: &[(&str, Column)] = &[
    ("index", Count(|line| Some(line.row.index))),
    ("status", Text(|line| json_name(line.row.status))),
    ("input_tokens", Count(|line| wide(line.row.input_tokens))),
    ("output_tokens", Count(|line| wide(line.row.output_tokens))),
    ("ttft_ms", Number(|line| ms(line.row.ttft()))),
    ("tpot_ms", Number(|line| line.row.tpot_ms())),
    ("e2e_ms", Number(|line| ms(line.row.e2e()))),
    ("queue_ms", Number(|line| Some(line.parts.queue?.0.millis()))),
    ("prefill_ms", Number(|line| Some(line.parts.prefill?.0.millis()))),
    ("first_answer_ms", Number(|line| ms(line.row.time_to_answer()))),
    ("client_wait_ms", Number(|line| ms(line.row.client_wait()))),
    ("connect_ms", Number(|line| ms(line.row.connect))),
    ("due_ms", Number(|line| line.row.has_due.then(|| line.row.due.past(line.zero).millis()))),
    ("sent_ms", Number(|line| ms(line.row.sent.filter(|_| line.row.has_start)?.since(line.zero)))),
    ("wave", Count(|line| wide(line.row.wave))),
    ("token_events", Count(|line| wide(line.row.has_events.then_some(line.row.events)))),
    ("token_source", Text(|line| line.row.output_tokens.and(json_name(line.token_source())))),
    ("cached_tokens", Count(|line| wide(line.row.cached_tokens))),
    ("prompt_hash", Text(|line| json_name(line.row.prompt_hash))),
    ("reply_hash", Text(|line| json_name(line.row.reply_hash))),
    ("error_kind", Text(|line| json_name(line.row.error.as_ref()?.kind))),
    ("error", Text(|line| Some(line.row.error.as_ref()?.message.clone()))),
    ("simulated", Flag(|line| Some(line.summary.simulated))),
    ("queue_source", Text(|line| json_name(line.parts.queue?.1))),
    ("prefill_source", Text(|line| json_name(line.parts.prefill?.1))),
    ("outside_ms", Number(|line| ms(line.parts.outside))),
    ("decode_ms", Number(|line| ms(line.row.decode()))),
    ("longest_gap_ms", Number(|line| ms(line.row.longest_gap()))),
    ("ttft_from_due_ms", Number(|line| ms(line.row.ttft_from_due()))),
    ("e2e_from_due_ms", Number(|line| ms(line.row.e2e_from_due()))),
    ("meets_slos", Flag(|line| line.row.meets_slos)),
    ("steps", Count(|line| wide(line.steps()))),
    ("tokens_per_step", Number(|line| line.steps().and(line.row.tokens_per_step()))),
    (
        "step_ms",
        Number(|line| line.steps().and(Some(line.row.tpot_ms()? * line.row.tokens_per_step()?))),
    ),
    ("drafted_tokens", Count(|line| wide(line.row.drafts().0))),
    ("accepted_tokens", Count(|line| wide(line.row.drafts().1))),
    ("acceptance_rate", Number(|line| line.acceptance_rate())),
    ("per_token_ms", Number(|line| line.row.per_token_ms())),
    ("run", Count(|line| line.run)),
    ("asked_input_tokens", Count(|line| wide(line.row.asked_input_tokens))),
    ("asked_output_tokens", Count(|line| wide(line.row.asked_output_tokens))),
    ("shared_tokens", Count(|line| wide(line.row.shared_tokens))),
    ("conversation", Count(|line| wide(line.row.conversation))),
    ("turn", Count(|line| line.row.turn.map(u64::from))),
    ("url", Text(|line| Some(line.target().url.clone()).filter(|url| !url.is_empty()))),
    ("model", Text(|line| line.target().model.clone())),
    ("hidden_tokens", Count(|line| wide(line.row.hidden_tokens))),
    ("finish_reason", Text(|line| json_name(line.row.finish))),
    ("measured", Flag(|line| Some(line.is_measured))),
    ("predicted", Flag(|line| Some(line.summary.prediction.is_some()))),
    ("subagent", Count(|line| line.row.subagent.map(u64::from))),
    ("tool_calls", Count(|line| line.row.tool_calls.map(|calls| calls.count.into()))),
    ("valid_tool_calls", Count(|line| line.row.tool_calls.map(|calls| calls.valid.into()))),
    ("first_tool_call_ms", Number(|line| ms(line.row.time_to_tool_call()))),
    ("valid_json", Flag(|line| line.row.is_valid_json)),
    ("flaw", Text(|line| json_name(line.row.text?.flaw()))),
    ("is_right", Flag(|line| line.row.is_right)),
    (
        "class",
        Text(|line| Some(line.summary.run.classes.get(usize::from(line.row.class?))?.name.clone())),
    ),
];

fn ms(span: Option<Nanos>) -> Option<f64> {
    span.map(Nanos::millis)
}

fn wide(count: Option<u32>) -> Option<u64> {
    count.map(u64::from)
}

fn json_name(value: impl Serialize) -> Option<String> {
    serde_json::to_value(value).ok()?.as_str().map(String::from)
}

impl Line<'_> {
    fn target(&self) -> &Server {
        let run = &self.summary.run;
        self.row
            .target
            .and_then(|number| run.targets.get(usize::from(number)))
            .unwrap_or(&run.server)
    }

    fn token_source(&self) -> CountSource {
        if self.row.is_estimated { CountSource::Estimated } else { CountSource::Server }
    }

    /// Absent in a run without speculation.
    fn steps(&self) -> Option<u32> {
        self.summary.deployment.speculation.as_ref().and(self.row.steps())
    }

    fn acceptance_rate(&self) -> Option<f64> {
        let (drafted, accepted) = self.row.drafts();
        Some(f64::from(accepted?) / f64::from(drafted.filter(|&count| count > 0)?))
    }
}

impl Column {
    pub(super) fn values<'a>(self, lines: impl Iterator<Item = Line<'a>>) -> Values {
        match self {
            Count(of) => Values::Counts(lines.map(|line| of(&line)).collect()),
            Number(of) => Values::Numbers(lines.map(|line| of(&line)).collect()),
            Text(of) => Values::Texts(lines.map(|line| of(&line)).collect()),
            Flag(of) => Values::Flags(lines.map(|line| of(&line)).collect()),
        }
    }

    pub(super) fn value(self, line: &Line) -> Value {
        match self {
            Count(of) => of(line).into(),
            Number(of) => of(line).into(),
            Text(of) => of(line).into(),
            Flag(of) => of(line).into(),
        }
    }
}

pub(super) fn lines(runs: &[Analysis]) -> impl Iterator<Item = Line<'_>> {
    runs.iter().zip(1..).flat_map(|(analysis @ Analysis { rows, summary, .. }, number)| {
        let zero = rows.iter().map(|row| row.due).min().unwrap_or_default();
        let run = (runs.len() > 1).then_some(number);
        let line = move |(row, position)| Line {
            row,
            parts: analysis.queue_times.parts(row),
            summary,
            zero,
            run,
            is_measured: analysis.is_measured(position),
        };
        rows.iter().zip(0..).map(line)
    })
}
