//! What a reader must know of another tool's file.

use tokentime_analysis::Row;
use tokentime_record::Nanos;
use tokentime_summary::{Analysis, Summary};

use crate::format::or_dash;
use crate::page::Page;
use crate::{describe_load, number};

/// A run with more requests is not listed.
const MAX_LISTED: usize = 10;

pub(super) fn setting(summary: &Summary, page: &mut Page) {
    let Some(origin) = summary.imported.as_ref().map(|file| &file.origin) else { return };
    let line = if origin.line > 1 { format!(" from line {}", origin.line) } else { String::new() };
    page.field("File", &format!("{}{line}: {}", origin.file, origin.tool));
    if let Some(model) = &origin.model {
        page.field("Model", model);
    }
    if let Some(test) = &origin.test {
        page.field("Test", test);
    }
    if let Some(load) = origin.load {
        page.field("Load", &describe_load(load));
    }
}

/// Without token times there is little else to see, so a short run's requests are listed.
pub(super) fn requests(Analysis { summary, rows, .. }: &Analysis, page: &mut Page) {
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
        let tokens_per_step =
            row.tokens_per_step().filter(|_| summary.deployment.speculation.is_some());
        vec![
            row.index.to_string(),
            count(row.input_tokens),
            count(row.output_tokens),
            ms(row.ttft()),
            ms(row.e2e()),
            or_dash(row.per_token_ms()),
            or_dash(tokens_per_step),
        ]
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
        page.field("File states", &Vec::from_iter(differences).join(", "));
    }
    for remark in &file.origin.remarks {
        page.field("Note", remark);
    }
    for lack in &file.origin.lacks {
        page.field("File lacks", lack);
    }
}
