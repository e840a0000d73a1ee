//! Finds a page of metrics that is cached, or refreshed only now and then.

use tokentime_record::{Pool, ServerSample};

use super::traffic::{LAG, Traffic};
use crate::Row;

fn is_same_page(a: &ServerSample, b: &ServerSample) -> bool {
    let gauges = |sample: &ServerSample| (sample.running, sample.waiting, sample.kv_cache_usage);
    a.counts == b.counts && gauges(a) == gauges(b)
}

/// The scrapes whose page was made since the scrape before.
pub(super) fn refreshed(samples: &[ServerSample]) -> impl Iterator<Item = &ServerSample> {
    samples.windows(2).filter(|pair| !is_same_page(&pair[0], &pair[1])).map(|pair| &pair[1])
}

/// Whether the page stood still while our requests finished, and did not go on to miss them.
/// The page of one replica among several also stands still at times, but never catches up.
pub(super) fn is_stale(samples: &[ServerSample], traffic: &Traffic) -> bool {
    let missed_a_success = |same: &[ServerSample]| {
        let [first, .., last] = same else { return false };
        // A prefill server is done with a request long before we see it end.
        first.pool != Some(Pool::Prefill)
            && first.counts.requests.or(first.counts.output_tokens).is_some()
            && traffic.successes_by(last.at.earlier_by(LAG)) > traffic.successes_by(first.at + LAG)
    };
    // The page changed at some time after the scrape before the one that showed the change.
    let last_change = samples.windows(2).rfind(|pair| !is_same_page(&pair[0], &pair[1]));
    samples.chunk_by(is_same_page).any(missed_a_success)
        && last_change.is_none_or(|pair| traffic.is_counted_by(&pair[1].counts, pair[0].at))
}

/// Whether no scrape showed a request running, though one was taken in the middle of a reply.
/// SGLang sets its gauges only every so many steps, which a short run may never reach.
pub(super) fn gauges_missed_the_load(samples: &[ServerSample], rows: &[Row]) -> bool {
    let has_a_scrape = |row: &Row| {
        let next = samples.partition_point(|sample| Some(sample.at) <= row.first_token);
        samples.get(next).is_some_and(|sample| Some(sample.at) < row.last_token)
    };
    samples.iter().all(|sample| sample.running == Some(0.0)) && rows.iter().any(has_a_scrape)
}
