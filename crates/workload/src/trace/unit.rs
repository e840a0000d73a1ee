//! Decides the unit of a trace's times, and gives the evidence for it.

use std::ops::Range;

use serde_json::Value;
use tokentime_input::member;
use tokentime_record::TimeUnit;

use super::blocks::{BAILIAN_BLOCK_SIZE, MOONCAKE_BLOCK_SIZE};
use super::columns::{Columns, Layout};

/// Unix time from 2014 to 2039. A trace that counts from its own start begins far below this.
const UNIX_SECONDS: Range<f64> = 1.4e9..2.2e9;
const UNITS: [TimeUnit; 4] =
    [TimeUnit::Seconds, TimeUnit::Milliseconds, TimeUnit::Microseconds, TimeUnit::Nanoseconds];

/// A unit, with the reason for it.
pub(super) type Decision = (TimeUnit, &'static str);

/// What the first row settles. `None` leaves it to [`from_whole_trace`].
pub(super) fn from_first_row(row: &Value, time: f64, columns: &Columns) -> Option<Decision> {
    let last_word =
        columns.time.name.rsplit(|c: char| !c.is_alphanumeric()).find(|w| !w.is_empty());
    if let Some(unit) = last_word.and_then(|word| word.parse().ok()) {
        return Some((unit, "the column's name says so"));
    }
    let is_unix = |unit: &TimeUnit| UNIX_SECONDS.contains(&(time * unit.nanos() / 1e9));
    if let Some(unit) = UNITS.into_iter().find(is_unix) {
        return Some((unit, "the first is a recent Unix time in that unit"));
    }
    let evidence = match columns.layout? {
        Layout::BurstGpt => "the columns are BurstGPT's",
        Layout::Vidur => "the columns are Vidur's",
        Layout::Mooncake if member(row, &["parent_chat_id"]).is_some() => {
            "the columns are those of Qwen's Bailian traces"
        }
        Layout::Mooncake | Layout::Azure => return None,
    };
    Some((TimeUnit::Seconds, evidence))
}

/// For Mooncake's columns. Mooncake has whole milliseconds and blocks of 512 tokens; Bailian has
/// seconds with fractions and blocks of 16. `None` if the trace is like neither.
pub(super) fn from_whole_trace(has_fractions: bool, block_size: Option<u32>) -> Option<Decision> {
    Some(match (has_fractions, block_size) {
        (true, Some(BAILIAN_BLOCK_SIZE)) => (
            TimeUnit::Seconds,
            "they have fractions and the blocks have 16 tokens, as in Qwen's Bailian traces",
        ),
        (false, Some(MOONCAKE_BLOCK_SIZE)) => (
            TimeUnit::Milliseconds,
            "they are whole numbers and the blocks have 512 tokens, as in Mooncake's traces",
        ),
        _ => return None,
    })
}
