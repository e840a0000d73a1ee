//! The server's own account of the measured phase, from its Prometheus metrics.

use serde::Serialize;
use tokentime_record::{Entry, Run, ServerSample};

use crate::Row;
use crate::distribution::{mean, ratio};
use crate::speculation::Drafts;

/// Counters are read a moment apart from the load, so a small excess proves nothing.
const EXCESS_SHARE: f64 = 0.02;

#[derive(Debug, Serialize)]
pub struct ServerView {
    pub scrapes: u64,
    pub engines: u32,
    /// Over the scrapes taken while the load ran.
    pub mean_running: Option<f64>,
    pub peak_running: Option<f64>,
    pub mean_waiting: Option<f64>,
    pub peak_waiting: Option<f64>,
    pub peak_kv_cache_usage: Option<f64>,
    pub requests: Option<f64>,
    pub queue_ms: Option<f64>,
    pub prefill_ms: Option<f64>,
    pub prefix_hit_rate: Option<f64>,
    pub preemptions: Option<f64>,
    /// A counter went backward, so some of what it counted may be lost.
    pub resets: u32,
    /// It served requests that were not ours.
    pub other_traffic: bool,
    #[serde(skip)]
    pub(crate) timed_requests: Option<f64>,
    #[serde(skip)]
    pub(crate) scrapes_with_waiting: u64,
    #[serde(skip)]
    pub(crate) drafts: Drafts,
}

impl ServerView {
    pub(crate) fn of(run: &Run, rows: &[Row]) -> Option<Self> {
        let samples = run.log.iter().filter_map(|entry| match entry {
            Entry::Server(sample) => Some(&**sample),
            _ => None,
        });
        let samples: Vec<&ServerSample> = samples.collect();
        let [first, .., last] = samples[..] else { return None };
        let (counts, end) = (last.counts, rows.iter().map(|row| row.done).max()?);
        let during = |of: fn(&ServerSample) -> Option<f64>| {
            samples[1..]
                .iter()
                .filter(move |sample| sample.at < end)
                .filter_map(move |sample| of(sample))
        };
        let each_ms = |seconds: Option<f64>, count: Option<f64>| ratio(seconds? * 1e3, count?);
        Some(Self {
            scrapes: samples.len() as u64,
            engines: last.engines,
            mean_running: mean(during(|sample| sample.running)),
            peak_running: during(|sample| sample.running).reduce(f64::max),
            mean_waiting: mean(during(|sample| sample.waiting)),
            peak_waiting: during(|sample| sample.waiting).reduce(f64::max),
            peak_kv_cache_usage: during(|sample| sample.kv_cache_usage).reduce(f64::max),
            requests: counts.requests,
            queue_ms: each_ms(counts.queue_s, counts.queue_count),
            prefill_ms: each_ms(counts.prefill_s, counts.prefill_count),
            prefix_hit_rate: counts
                .cache_hits
                .zip(counts.cache_queries)
                .and_then(|(hits, all)| ratio(hits, all)),
            preemptions: counts.preemptions,
            resets: last.resets,
            other_traffic: has_other_traffic(first, last, rows),
            drafts: Drafts {
                steps: counts.draft_steps,
                drafted: counts.drafted_tokens,
                accepted: counts.accepted_tokens,
                reached: last.accepted_by_position.clone(),
            },
            timed_requests: counts.queue_count.or(counts.prefill_count),
            scrapes_with_waiting: during(|sample| sample.waiting)
                .filter(|&waiting| waiting > 0.0)
                .count() as u64,
        })
    }
}

fn has_other_traffic(first: &ServerSample, last: &ServerSample, rows: &[Row]) -> bool {
    let exceeds = |theirs: Option<f64>, ours: f64| {
        theirs.is_some_and(|theirs| theirs > ours * (1.0 + EXCESS_SHARE) + 1.0)
    };
    // A request that we dropped or that failed may have run on to its limit.
    let most_tokens = |row: &Row| {
        if row.is_ok() && !row.is_estimated { row.output_tokens } else { row.asked_output_tokens }
    };
    let tokens = rows.iter().map(|row| f64::from(most_tokens(row).unwrap_or(u32::MAX))).sum();
    // The warm-up's last request may still show as running at first, but not as waiting.
    exceeds(last.counts.requests, rows.len() as f64)
        || exceeds(last.counts.output_tokens, tokens)
        || first.waiting > Some(0.0)
}
