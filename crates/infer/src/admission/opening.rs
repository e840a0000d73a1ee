//! Waits that a closed loop causes itself, because its users start together.

use tokentime_analysis::thresholds::{CLEARLY_LONGER, LARGE, MOST, NOISE_MS};
use tokentime_analysis::{Figures, Row, mean};
use tokentime_record::{Load, Nanos};

use crate::TtftParts;

#[derive(Clone, Copy, Debug)]
pub enum Opening {
    /// The replies all have `reply_tokens`, so the users stay in step.
    InStep { users: usize, reply_tokens: u32 },
    /// Only the first requests waited for each other. These are mean TTFTs.
    FirstWave { users: usize, first_ms: f64, later_ms: f64, only_it_misses: bool },
}

impl Opening {
    pub(crate) fn of(rows: &[Row], figures: &Figures, parts: Option<TtftParts>) -> Option<Self> {
        let Load::Closed { concurrency: users @ 2.. } = figures.run.workload.load else {
            return None;
        };
        let (first, later) = rows.split_at_checked(users as usize)?;
        let in_step = parts.and_then(|parts| in_step(first.len(), later, figures, parts));
        in_step.or_else(|| first_wave(first, later, figures)).filter(|_| later.len() >= first.len())
    }
}

fn in_step(users: usize, later: &[Row], figures: &Figures, parts: TtftParts) -> Option<Opening> {
    let mut lengths = later.iter().filter(|row| row.is_ok()).map(|row| row.output_tokens);
    let reply_tokens = lengths.next()?.filter(|&own| lengths.all(|other| other == Some(own)))?;
    let apart_ms = parts.own_prefill.max(figures.latency_ms.tpot?.p50) / 2.0;
    let is_together =
        |a: &Row, b: &Row| a.sent.zip(b.sent).is_some_and(|(a, b)| b.past(a).millis() < apart_ms);
    let groups = later.chunk_by(is_together).map(<[Row]>::len);
    let together: usize = groups.filter(|&size| size >= users.div_ceil(2).max(2)).sum();
    (together as f64 >= MOST * later.len() as f64
        && parts.others_prefill >= NOISE_MS.max(LARGE * parts.total()))
    .then_some(Opening::InStep { users, reply_tokens })
}

fn first_wave(first: &[Row], later: &[Row], figures: &Figures) -> Option<Opening> {
    let ttft_ms = |rows: &[Row]| mean(rows.iter().filter_map(Row::ttft).map(Nanos::millis));
    let (first_ms, later_ms) = (ttft_ms(first)?, ttft_ms(later)?);
    let misses = |row: &Row| row.meets_slos == Some(false);
    let only_it_misses =
        first.iter().any(|row| row.is_ok() && misses(row)) && !later.iter().any(misses);
    let lifts_mean =
        figures.latency_ms.ttft?.mean >= (CLEARLY_LONGER * later_ms).max(later_ms + NOISE_MS);
    // Later turns of a conversation find their start in the cache, and are quicker for that.
    let is_like_later = later.iter().all(Row::is_first_turn);
    (first_ms >= 2.0 * later_ms && is_like_later && (only_it_misses || lifts_mean))
        .then_some(Opening::FirstWave { users: first.len(), first_ms, later_ms, only_it_misses })
}
