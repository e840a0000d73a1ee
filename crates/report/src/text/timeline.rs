//! A short run's requests as bars, where a queue shows at a glance.

use tokentime_analysis::{Analysis, Phase, phases};
use tokentime_record::{Nanos, Status};

use crate::number;
use crate::page::Page;

const MAX_REQUESTS: usize = 16;
const COLUMNS: usize = 66;
const MARKS: [(Phase, char, &str); 6] = [
    (Phase::ClientWait, '.', "client wait"),
    (Phase::Queue, '-', "queue"),
    (Phase::Unsplit, '~', "before the first token"),
    (Phase::Prefill, '=', "prefill"),
    (Phase::Decode, '#', "decode"),
    (Phase::Opaque, '?', "no token seen"),
];

/// Requests that never overlap would make a staircase that tells nothing.
pub(super) fn draw(analysis: &Analysis, page: &mut Page) {
    let rows = analysis.whole_rows();
    let (Some(start), Some(end)) =
        (rows.iter().map(|row| row.due).min(), rows.iter().map(|row| row.done).max())
    else {
        return;
    };
    let overlaps = rows.windows(2).any(|pair| pair[1].due < pair[0].done);
    if rows.len() > MAX_REQUESTS || !overlaps || !rows[0].has_start {
        return;
    }
    let middle = |column: usize| {
        start
            + Nanos::new(
                (end.past(start).get() as f64 * (column as f64 + 0.5) / COLUMNS as f64) as u64,
            )
    };
    let bar = |spans: &[(Phase, _, _)], column| {
        let phase = spans.iter().find(|&&(_, from, to)| (from..to).contains(&middle(column)));
        MARKS
            .iter()
            .find(|mark| phase.is_some_and(|span| span.0 == mark.0))
            .map_or(' ', |mark| mark.1)
    };
    let bars: Vec<String> = rows
        .iter()
        .map(phases)
        .map(|spans| (0..COLUMNS).map(|column| bar(&spans, column)).collect())
        .collect();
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
