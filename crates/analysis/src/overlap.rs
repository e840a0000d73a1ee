//! Counts the requests that are in some phase at the same time.

use tokentime_record::RunTime;

use crate::Row;
use crate::distribution::ratio;

/// How many of a set of intervals are open at a time. An interval holds its start but not its end.
#[derive(Default)]
pub struct Overlap {
    starts: Vec<RunTime>,
    ends: Vec<RunTime>,
}

impl Overlap {
    pub fn of(intervals: impl Iterator<Item = (RunTime, RunTime)>) -> Self {
        let (mut starts, mut ends): (Vec<_>, Vec<_>) =
            intervals.filter(|(start, end)| start < end).unzip();
        starts.sort_unstable();
        ends.sort_unstable();
        Self { starts, ends }
    }

    /// From each request's send to its end.
    pub fn of_in_flight(rows: &[Row]) -> Self {
        Self::of(rows.iter().filter_map(|row| Some((row.sent?, row.done))))
    }

    /// From each request's first token to its last, or to when we stopped waiting for more.
    pub fn of_decoding(rows: &[Row]) -> Self {
        Self::of(
            rows.iter()
                .filter(|row| {
                    !row.gap_stats.is_one_burst && row.has_start && row.last_token.is_some()
                })
                .filter_map(|row| Some((row.first_token?, row.done))),
        )
    }

    pub fn at(&self, time: RunTime) -> usize {
        self.starts.partition_point(|&start| start <= time)
            - self.ends.partition_point(|&end| end <= time)
    }

    pub fn peak(&self) -> Option<usize> {
        let mut ended = 0;
        let mut peak = None;
        for (position, &start) in self.starts.iter().enumerate() {
            ended += self.ends[ended..].iter().take_while(|&&end| end <= start).count();
            peak = peak.max(Some(position + 1 - ended));
        }
        peak
    }

    /// The mean number open between two times.
    pub fn mean(&self, from: RunTime, to: RunTime) -> Option<f64> {
        // Each start in the window adds the time from it to `to`, and each end takes that away.
        let time_after = |edges: &[RunTime]| {
            let inside = &edges
                [edges.partition_point(|&at| at <= from)..edges.partition_point(|&at| at <= to)];
            inside.iter().map(|&at| u128::from(to.past(at).get())).sum::<u128>() as f64
        };
        let length = to.since(from)?.get() as f64;
        ratio(
            self.at(from) as f64 * length + time_after(&self.starts) - time_after(&self.ends),
            length,
        )
    }
}
