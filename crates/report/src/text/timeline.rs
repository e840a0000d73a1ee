//! A short run's requests as bars, where a queue shows at a glance.

use tokentime_analysis::Row;
use tokentime_record::{Nanos, RunTime, Status};
use tokentime_summary::{Analysis, Phase, phases};

use crate::number;
use crate::page::Page;
use tokentime_infer::QueueTimes;

/// More bars would not fit on a screen with the figures.
const MAX_REQUESTS: usize = 16;
/// With the index before a bar and "failed" after it, a line fits in 80 columns.
const COLUMNS: usize = 66;
const MARKS: [(Phase, char, &str); 6] = [
    (Phase::ClientWait, '.', "client wait"),
    (Phase::Queue, '-', "queue"),
    (Phase::Unsplit, '~', "before the first token"),
    (Phase::Prefill, '=', "prefill"),
    (Phase::Decode, '#', "decode"),
    (Phase::Opaque, '?', "no token seen"),
];

/// Draws nothing if no requests overlap, since then the bars show no waiting.
pub(super) fn draw(analysis: &Analysis, page: &mut Page) {
    let rows = analysis.rows_if_complete();
    let (Some(start), Some(end)) =
        (rows.iter().map(|row| row.due).min(), rows.iter().map(|row| row.done).max())
    else {
        return;
    };
    let overlaps = rows.windows(2).any(|pair| pair[1].due < pair[0].done);
    if rows.len() > MAX_REQUESTS || !overlaps || !rows[0].has_start {
        return;
    }
    let bars: Vec<String> =
        rows.iter().map(|row| bar(row, &analysis.queue_times, start, end.past(start))).collect();
    let key = MARKS
        .iter()
        .filter(|mark| bars.concat().contains(mark.1))
        .map(|(_, mark, name)| format!("{mark} {name}"));
    page.hanging(
        &format!("Timeline of {} s:  ", number(end.past(start).secs())),
        &Vec::from_iter(key).join("   "),
    );
    for (row, bar) in rows.iter().zip(&bars) {
        let ending = if row.status == Status::Failed { " failed" } else { "" };
        page.line(&format!("{:>3} |{}{ending}", row.index, bar.trim_end()));
    }
    page.gap();
}

/// Each column shows the phase that the request was in at the column's middle.
fn bar(row: &Row, times: &QueueTimes, start: RunTime, length: Nanos) -> String {
    let spans = phases(row, times);
    let mark_at = |column: usize| {
        let offset = length.get() as f64 * (column as f64 + 0.5) / COLUMNS as f64;
        let time = start + Nanos::new(offset as u64);
        let (phase, ..) = spans.iter().find(|&&(_, from, to)| (from..to).contains(&time))?;
        MARKS.iter().find(|(marked, ..)| marked == phase).map(|&(_, mark, _)| mark)
    };
    (0..COLUMNS).map(|column| mark_at(column).unwrap_or(' ')).collect()
}
