//! The table of latencies.

use tokentime_analysis::Figure;
use tokentime_findings::Code;
use tokentime_record::{Load, Statistics};
use tokentime_summary::Summary;

use crate::format::or_dash;
use crate::page::Page;

/// Latency from the due time is shown if a request waited this share of the mean latency to be sent.
const NOTABLE_WAIT_SHARE: f64 = 0.05;

const TAINTED: &str = "may be the client's error";

pub(super) fn table(summary: &Summary, page: &mut Page) {
    write(summary, true, page);
}

/// Without the client's own times.
pub(super) fn main_table(summary: &Summary, page: &mut Page) {
    write(summary, false, page);
}

fn write(summary: &Summary, has_client_times: bool, page: &mut Page) {
    let all = &summary.latency_stats;
    if summary.run.is_watched() {
        return super::observed::latency_table(summary, page);
    }
    if all.ttft.is_none() && all.e2e.is_none() {
        return;
    }
    let is_ours = summary.imported.is_none();
    let origin = summary.imported.as_ref().map(|file| &file.origin);
    let absent = if is_ours { "not measured" } else { "not in the file" };
    let (ttft_meaning, tpot_meaning) = if has_finding(summary, Code::HiddenReasoning) {
        ("with hidden thinking", "per streamed token")
    } else {
        ("sent to first token", "per token after the first")
    };
    let e2e_meaning = if is_ours && all.ttft.is_none() {
        "sent to the reply's end"
    } else if origin.is_some_and(|origin| origin.test.is_some()) {
        "one repetition of the test"
    } else {
        "sent to last token"
    };
    let has_schedule = is_ours && summary.run.workload.load != Load::Unknown;
    let file_has_tpot =
        origin.is_some_and(|origin| origin.came_whole || origin.stated.tpot_ms.is_some());
    let file_has_itl = origin.is_some_and(|origin| origin.stated.itl_ms.is_some());
    let no_tpot = if file_has_tpot { why_withheld(summary) } else { absent };
    let no_itl = if file_has_itl { why_withheld(summary) } else { absent };

    let note = |figure, meaning| if summary.is_tainted(figure) { TAINTED } else { meaning };
    let mut rows = vec![row("TTFT", all.ttft, note(Figure::Ttft, ttft_meaning), absent)];
    if all.first_answer != all.ttft && (is_ours || all.first_answer.is_some()) {
        rows.push(row("First answer", all.first_answer, "sent to visible text", absent));
    }
    rows.push(row("TPOT", all.tpot, note(Figure::Tpot, tpot_meaning), no_tpot));
    rows.push(row("ITL", all.itl, note(Figure::Itl, "gap between token events"), no_itl));
    rows.push(row("End to end", all.e2e, note(Figure::E2e, e2e_meaning), absent));
    if all.tpot.is_none() && all.per_token.is_some() {
        rows.push(row("Per token", all.per_token, "end to end / tokens", absent));
    }
    if (has_schedule || all.client_wait.is_some())
        && (has_client_times || has_notable_wait(summary))
    {
        rows.push(row("Client wait", all.client_wait, "due to sent", absent));
    }
    if has_notable_wait(summary) && all.e2e_from_due.is_some() {
        rows.push(row("From due", all.e2e_from_due, "due to last token", absent));
    }
    if all.connect.is_some() && has_client_times {
        rows.push(row("Connect", all.connect, "part of the client wait", absent));
    }
    page.table(["Latency, ms", "mean", "p50", "p90", "p99", "max", ""], rows);
}

/// The last cell says what the figures mean or, if there are none, why they are `absent`.
fn row(label: &str, figures: Option<Statistics>, meaning: &str, absent: &str) -> Vec<String> {
    let Statistics { mean, p50, p90, p99, max, .. } = figures.unwrap_or_default();
    let note = if figures.is_some() { meaning } else { absent };
    let mut cells = vec![label.to_owned()];
    cells.extend([mean, p50, p90, p99, max].map(or_dash));
    cells.push(note.into());
    cells
}

/// Why the table lacks a time between tokens that an imported file states.
fn why_withheld(summary: &Summary) -> &'static str {
    if has_finding(summary, Code::BufferedStream) {
        "left out: buffered stream"
    } else {
        "only in the file's summary"
    }
}

fn has_finding(summary: &Summary, code: Code) -> bool {
    summary.findings.iter().any(|finding| finding.code == code)
}

fn has_notable_wait(summary: &Summary) -> bool {
    let latency = &summary.latency_stats;
    let is_notable = || Some(latency.client_wait?.max? > NOTABLE_WAIT_SHARE * latency.e2e?.mean?);
    is_notable().unwrap_or(false)
}
