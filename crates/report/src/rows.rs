//! A row for each measured request, as CSV or JSON Lines.

use std::io::{self, Write};

use serde::Serialize;
use tokentime_analysis::{Analysis, Row, Source, Summary};
use tokentime_record::{CountSource, ErrorKind, Nanos, RunTime, Status, TextHash};

use crate::printable;

#[derive(Default, Serialize)]
struct Line {
    index: u64,
    status: Status,
    input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    ttft_ms: Option<f64>,
    tpot_ms: Option<f64>,
    e2e_ms: Option<f64>,
    queue_ms: Option<f64>,
    prefill_ms: Option<f64>,
    first_answer_ms: Option<f64>,
    client_wait_ms: Option<f64>,
    connect_ms: Option<f64>,
    /// Counted from the first request's due time.
    due_ms: f64,
    sent_ms: Option<f64>,
    wave: Option<u32>,
    token_events: u32,
    token_source: Option<CountSource>,
    cached_tokens: Option<u32>,
    prompt_hash: Option<TextHash>,
    reply_hash: Option<TextHash>,
    error_kind: Option<ErrorKind>,
    error: Option<String>,
    simulated: bool,
    queue_source: Option<Source>,
    prefill_source: Option<Source>,
    outside_ms: Option<f64>,
    decode_ms: Option<f64>,
    longest_gap_ms: Option<f64>,
    ttft_from_due_ms: Option<f64>,
    e2e_from_due_ms: Option<f64>,
    meets_slos: Option<bool>,
    /// These are absent in a run without speculation.
    steps: Option<u32>,
    tokens_per_step: Option<f64>,
    step_ms: Option<f64>,
    drafted_tokens: Option<u32>,
    accepted_tokens: Option<u32>,
    acceptance_rate: Option<f64>,
}

impl Line {
    fn new(row: &Row, origin: RunTime, summary: &Summary) -> Self {
        let (steps, (drafted, accepted)) =
            (row.steps().filter(|_| summary.speculation.is_some()), row.drafts());
        let ms = |span: Option<Nanos>| span.map(Nanos::millis);
        let source = if row.is_estimated { CountSource::Estimated } else { CountSource::Server };
        Self {
            index: row.index,
            status: row.status,
            input_tokens: row.input_tokens,
            output_tokens: row.output_tokens,
            ttft_ms: ms(row.ttft()),
            tpot_ms: row.tpot_ms(),
            e2e_ms: ms(row.e2e()),
            queue_ms: ms(row.queue.map(|(span, _)| span)),
            prefill_ms: ms(row.prefill.map(|(span, _)| span)),
            first_answer_ms: ms(row.time_to_answer()),
            client_wait_ms: ms(row.client_wait()),
            connect_ms: ms(row.connect),
            due_ms: row.due.past(origin).millis(),
            sent_ms: ms(row.sent.and_then(|sent| sent.since(origin))),
            wave: row.wave,
            token_events: row.events,
            token_source: row.output_tokens.map(|_| source),
            cached_tokens: row.cached_tokens,
            prompt_hash: row.prompt_hash,
            reply_hash: row.reply_hash,
            error_kind: row.error.as_ref().map(|failure| failure.kind),
            error: row.error.as_ref().map(|failure| failure.message.clone()),
            simulated: summary.simulated,
            queue_source: row.queue.map(|(_, source)| source),
            prefill_source: row.prefill.map(|(_, source)| source),
            outside_ms: ms(row.outside()),
            decode_ms: ms(row.decode()),
            longest_gap_ms: ms(row.longest_gap()),
            ttft_from_due_ms: ms(row.ttft_from_due()),
            e2e_from_due_ms: ms(row.e2e_from_due()),
            meets_slos: row.meets_slos,
            steps,
            tokens_per_step: steps.and(row.tokens_per_step()),
            step_ms: ms(row.decode()).zip(steps).map(|(decode, steps)| decode / f64::from(steps)),
            drafted_tokens: drafted,
            accepted_tokens: accepted,
            acceptance_rate: accepted
                .zip(drafted.filter(|&count| count > 0))
                .map(|(accepted, drafted)| f64::from(accepted) / f64::from(drafted)),
        }
    }
}

fn lines(analysis: &Analysis) -> impl Iterator<Item = Line> {
    let origin = analysis.rows.iter().map(|row| row.due).min().unwrap_or_default();
    analysis.rows.iter().map(move |row| Line::new(row, origin, &analysis.summary))
}

pub(crate) fn write_jsonl(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    lines(analysis).try_for_each(|line| {
        serde_json::to_writer(&mut *out, &line)?;
        writeln!(out)
    })
}

pub(crate) fn write_csv(analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
    let failed = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut table = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    // Written apart, so that a run with no requests still has its header.
    let names = serde_json::to_value(Line::default())?;
    table
        .write_record(names.as_object().into_iter().flat_map(|line| line.keys()))
        .map_err(failed)?;
    for line in lines(analysis) {
        table.serialize(Line { error: line.error.as_deref().map(cell), ..line }).map_err(failed)?;
    }
    table.flush()
}

/// A spreadsheet would run a cell that starts like a formula.
fn cell(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", printable(text))
}
