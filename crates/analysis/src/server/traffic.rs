//! What the run sent, to check the server's counters against.

use tokentime_record::{
    Api, Damage, Ending, Entry, Load, Nanos, Pool, Run, RunTime, ServerCounts, ServerSample,
};

use crate::Row;
use crate::scan::Scan;

/// Counters are read a moment apart from the load, so a small excess proves nothing.
const EXCESS_SHARE: f64 = 0.02;
/// For the same reason they may miss the last few requests.
const MIN_COUNTED_SHARE: f64 = 0.9;
/// How far apart the server and we may see the end of a request.
pub(super) const LAG: Nanos = Nanos::from_millis(250);
/// One Poisson gap in a thousand is longer than this many mean gaps.
const LONGEST_GAP: f64 = 7.0;

/// Whether the record has every request that the load sent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Completeness {
    Whole,
    /// It ended as usual, but lines seem to be missing.
    Suspect,
    /// It was killed, is damaged, or is a part of a larger load.
    Incomplete,
}

pub(super) struct Traffic {
    pub(super) end: RunTime,
    pub(super) completeness: Completeness,
    requests: f64,
    /// The most requests that an engine makes of one of ours.
    parts: f64,
    most_tokens: f64,
    /// When each success ended, in order, and the fewest tokens that the server made for it.
    successes: Vec<(RunTime, u32)>,
}

impl Traffic {
    pub(super) fn of(run: &Run, scan: &Scan, pool: Option<Pool>) -> Option<Self> {
        let rows = &scan.rows;
        let end = rows.iter().map(|row| row.done).max()?;
        let counted = |row: &Row| row.output_tokens.filter(|_| row.is_ok() && !row.is_estimated);
        // A request that we dropped or that failed may have run on to its limit.
        let most = |row: &Row| counted(row).or(row.asked_output_tokens).unwrap_or(u32::MAX);
        // A server may count the first token as part of the prefill.
        let decodes = pool != Some(Pool::Prefill);
        let fewest = |row: &Row| counted(row).filter(|_| decodes).unwrap_or(0).saturating_sub(1);
        let mut successes: Vec<_> =
            rows.iter().filter(|row| row.is_ok()).map(|row| (row.done, fewest(row))).collect();
        successes.sort_unstable();
        Some(Self {
            end,
            completeness: Completeness::of(run, scan, end),
            requests: rows.len() as f64,
            parts: match run.manifest.workload.api {
                // One to detect the language, and one for each half minute.
                Api::Transcription => f64::INFINITY,
                _ => run.manifest.workload.prompts.inputs_per_request.unwrap_or(1).into(),
            },
            most_tokens: rows.iter().map(|row| f64::from(most(row))).sum(),
            successes,
        })
    }

    /// That of other clients, which no count can contradict.
    pub(super) fn unknown(end: RunTime) -> Self {
        let (requests, most_tokens) = (f64::INFINITY, f64::INFINITY);
        Self {
            end,
            completeness: Completeness::Whole,
            requests,
            parts: 1.0,
            most_tokens,
            successes: Vec::new(),
        }
    }

    pub(super) fn successes_by(&self, time: RunTime) -> usize {
        self.successes.partition_point(|&(done, _)| done <= time)
    }

    /// Whether `counts` are more than all our requests can account for.
    pub(super) fn is_exceeded_by(&self, counts: &ServerCounts) -> bool {
        self.is_exceeded_with(counts, 1.0)
    }

    fn is_exceeded_with(&self, counts: &ServerCounts, parts: f64) -> bool {
        let exceeds = |theirs: Option<f64>, ours: f64| {
            theirs > Some(ours * parts * (1.0 + EXCESS_SHARE) + 1.0)
        };
        exceeds(counts.requests, self.requests) || exceeds(counts.output_tokens, self.most_tokens)
    }

    /// Whether `counts` hold the successes that had ended by `time`. True if they cannot tell.
    pub(super) fn is_counted_by(&self, counts: &ServerCounts, time: RunTime) -> bool {
        let ended = &self.successes[..self.successes_by(time)];
        // The very last one may be counted after we have seen it end.
        let ended = &ended[..ended.len().saturating_sub(1)];
        let tokens: f64 = ended.iter().map(|&(_, tokens)| f64::from(tokens)).sum();
        match (counts.requests, counts.output_tokens) {
            (Some(theirs), _) => theirs >= MIN_COUNTED_SHARE * ended.len() as f64,
            (None, Some(theirs)) => theirs >= MIN_COUNTED_SHARE * tokens,
            (None, None) => true,
        }
    }

    /// Whether the server had other clients, given its first and last scrape.
    pub(super) fn has_others(&self, first: &ServerSample, last: &ServerSample) -> bool {
        // The warm-up's last request may still show as running at first, but not as waiting.
        let had_a_queue = first.waiting > Some(0.0);
        // SGLang updates its gauges only now and then. A real queue would have been served too.
        let served_only_ours = last
            .counts
            .requests
            .is_some_and(|theirs| theirs <= self.successes.len() as f64 * self.parts);
        self.is_exceeded_with(&last.counts, self.parts) || (had_a_queue && !served_only_ours)
    }
}

impl Completeness {
    fn of(run: &Run, scan: &Scan, end: RunTime) -> Self {
        let merged = run.manifest.merged.as_ref();
        let lacks_a_shard =
            merged.is_some_and(|all| !all.missing.is_empty() || !all.partial.is_empty());
        if run.ending().is_none()
            || scan.damage != Damage::default()
            || run.manifest.shard.is_some()
            || lacks_a_shard
        {
            Self::Incomplete
        } else if has_too_few_rows(run, &scan.rows) || load_went_on(run, end) {
            Self::Suspect
        } else {
            Self::Whole
        }
    }
}

/// Whether some request indices are missing, or a finished run has fewer rows than it planned.
fn has_too_few_rows(run: &Run, rows: &[Row]) -> bool {
    let Some((first, last)) = rows.first().zip(rows.last()) else { return false };
    let bound = run.manifest.workload.bound;
    let is_done = matches!(run.ending(), Some((Ending::Done, _)));
    let planned = bound.requests.filter(|_| is_done && bound.duration.is_none());
    // Shards number their requests in turn, so merged ones of unequal lengths leave gaps.
    let has_gaps = run.manifest.merged.is_none()
        && last.index.saturating_sub(first.index) >= rows.len() as u64;
    has_gaps || planned > Some(rows.len() as u64)
}

/// Whether the workers were still measuring well after the last request that the record has.
fn load_went_on(run: &Run, end: RunTime) -> bool {
    let idle_s = match run.manifest.workload.load {
        _ if !run.manifest.has_one_workload() => return false,
        Load::Open { rate, .. } => LONGEST_GAP / rate,
        _ => 0.0,
    };
    run.log.iter().any(|entry| {
        matches!(entry, Entry::Worker(sample) if sample.to.past(end).secs() > LAG.secs() + idle_s)
    })
}
