//! What a reader must know of another tool's file.

use tokentime_analysis::{Analysis, Row, Summary};
use tokentime_record::Nanos;

use crate::page::Page;
use crate::words::or_dash;
use crate::{describe_load, number};

const MAX_LISTED: usize = 10;

pub(super) fn setting(summary: &Summary, page: &mut Page) {
    let Some(origin) = summary.imported.as_ref().map(|file| &file.origin) else { return };
    let line = if origin.line > 1 { format!(" from line {}", origin.line) } else { String::new() };
    page.field("File", &format!("{}{line}: {}", origin.file, origin.tool));
    origin.model.iter().for_each(|model| page.field("Model", model));
    origin.load.into_iter().for_each(|load| page.field("Load", &describe_load(load)));
}

/// Without token times there is little else to see, so a short run's requests are listed.
pub(super) fn requests(Analysis { summary, rows }: &Analysis, page: &mut Page) {
    let latencies = &summary.latency_ms;
    if summary.imported.is_none()
        || latencies.per_token.is_none()
        || latencies.itl.is_some()
        || rows.len() > MAX_LISTED
    {
        return;
    }
    let count = |count: Option<u32>| count.map_or("-".into(), |count| count.to_string());
    let ms = |span: Option<Nanos>| or_dash(span.map(Nanos::millis));
    let line = |row: &Row| {
        let (tokens, steps) = (
            [row.input_tokens, row.output_tokens].map(count),
            row.tokens_per_step().filter(|_| summary.speculation.is_some()),
        );
        [
            [row.index.to_string()].as_slice(),
            &tokens,
            &[ms(row.ttft()), ms(row.e2e()), or_dash(row.per_token_ms()), or_dash(steps)],
        ]
        .concat()
    };
    let header = ["Request", "in", "out", "TTFT, ms", "end to end", "per token", "tokens/step"];
    page.table(header, rows.iter().map(line));
}

pub(super) fn notes(summary: &Summary, page: &mut Page) {
    let Some(file) = &summary.imported else { return };
    let differences = file
        .differences
        .iter()
        .map(|one| format!("{} {} (ours {})", one.figure, number(one.stated), number(one.ours)));
    if !file.differences.is_empty() {
        page.field("It states", &Vec::from_iter(differences).join(", "));
    }
    file.origin.remarks.iter().for_each(|remark| page.field("Note", remark));
    file.origin.lacks.iter().for_each(|lack| page.field("It lacks", lack));
}
