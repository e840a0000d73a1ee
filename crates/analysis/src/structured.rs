//! Tool calls and JSON replies: how many there were, and how many were valid.

use serde::Serialize;
use tokentime_record::Finish;

use crate::{Distribution, Row};

#[derive(Debug, Serialize)]
pub struct ToolUse {
    /// The replies that called a tool.
    pub replies: u64,
    pub calls: u64,
    /// The calls whose arguments are valid JSON.
    pub valid_calls: u64,
    /// From sending a request to the start of its reply's first call.
    pub time_to_first_ms: Option<Distribution>,
}

/// The replies to requests that asked for JSON.
#[derive(Debug, Serialize)]
pub struct JsonReplies {
    pub replies: u64,
    pub valid: u64,
    /// Those that are not valid, and ended at the limit on their length.
    pub cut_off: u64,
}

impl ToolUse {
    /// `None` if no reply called a tool.
    pub(crate) fn of(rows: &[Row]) -> Option<Self> {
        let calling =
            || rows.iter().filter(|row| row.is_ok()).filter_map(|row| Some((row, row.tool_calls?)));
        let replies = calling().count() as u64;
        let times = calling().filter_map(|(row, _)| row.time_to_tool_call());
        (replies > 0).then(|| Self {
            replies,
            calls: calling().map(|(_, calls)| u64::from(calls.count)).sum(),
            valid_calls: calling().map(|(_, calls)| u64::from(calls.valid)).sum(),
            time_to_first_ms: Distribution::of(times.map(|time| time.millis())),
        })
    }
}

impl JsonReplies {
    pub(crate) fn of(rows: &[Row]) -> Option<Self> {
        let with = |is_valid| rows.iter().filter(move |row| row.is_valid_json == Some(is_valid));
        let (valid, invalid) = (with(true).count() as u64, with(false).count() as u64);
        let cut_off = with(false).filter(|row| row.finish == Some(Finish::Length));
        (valid + invalid > 0).then(|| Self {
            replies: valid + invalid,
            valid,
            cut_off: cut_off.count() as u64,
        })
    }
}
