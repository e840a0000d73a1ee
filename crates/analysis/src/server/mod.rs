//! The server's own account of the measured phase, from its Prometheus metrics.
//! Unreliable figures are left out here, so that no user of these figures has to check.

mod caveat;
mod freshness;
mod pools;
mod replicas;
mod traffic;

use serde::Serialize;
use tokentime_record::{Pool, Run, ServerCounts, ServerSample};

use crate::distribution::{mean, ratio};
use crate::drafts::DraftTotals;
use crate::scan::Scan;
pub use caveat::Caveat;
pub use pools::engines as engine_gauges;
use traffic::Traffic;

#[derive(Debug, Serialize)]
pub struct ServerView {
    pub scrapes: u64,
    /// Null unless prefill and decode are known to be apart.
    pub pool: Option<Pool>,
    /// Unknown behind some routers.
    pub engines: Option<u32>,
    /// Over the scrapes taken while the load ran. With several servers, each is of one of them.
    pub mean_running: Option<f64>,
    pub peak_running: Option<f64>,
    pub mean_waiting: Option<f64>,
    pub peak_waiting: Option<f64>,
    pub peak_kv_cache_usage: Option<f64>,
    pub requests: Option<f64>,
    pub queue_ms: Option<f64>,
    pub prefill_ms: Option<f64>,
    /// The mean time of a transfer of a context between the pools, and how many were under way on average.
    pub transfer_ms: Option<f64>,
    pub mean_transferring: Option<f64>,
    pub prefix_hit_rate: Option<f64>,
    pub preemptions: Option<f64>,
    /// A counter went backward, so some of what it counted may be lost.
    pub resets: u32,
    /// It served requests that were not ours.
    pub other_traffic: bool,
    /// Why these are not simply one server's figures for this run, and the same in words.
    pub caveat: Option<Caveat>,
    pub caveat_message: Option<String>,
    /// How many servers were seen to answer, if several did and they could be told apart.
    pub replicas: Option<u32>,
    /// How many ranks repeated the same series, if several did. They are counted once.
    pub ranks: Option<u32>,
    /// The stored scrapes do not have that number, so it comes from their counts.
    pub ranks_are_inferred: bool,
    #[serde(skip)]
    pub own: OwnCounters,
    /// Of our own requests, or of most of them.
    #[serde(skip)]
    pub cache: Option<CacheCounts>,
    #[serde(skip)]
    pub scrapes_with_waiting: u64,
    /// The scrapes, less those that repeat a cached page. Only their gauges are checked.
    #[serde(skip)]
    pub fresh_samples: Vec<ServerSample>,
}

/// Prompt tokens that were found in the prefix cache, and that were looked up there.
#[derive(Clone, Copy, Debug)]
pub struct CacheCounts {
    pub hits: f64,
    pub queries: Option<f64>,
}

/// The counters that may be taken for those of the run's own requests.
#[derive(Debug, Default)]
pub struct OwnCounters {
    /// The requests that the two times are means over.
    pub timed_requests: Option<f64>,
    pub queue_ms: Option<f64>,
    pub prefill_ms: Option<f64>,
    pub prefix_hit_rate: Option<f64>,
    /// These totals are compared with the run's tokens, so they must cover all its requests.
    pub drafts: Option<DraftTotals>,
}

impl ServerView {
    /// Whether one engine counted all of the run's requests.
    pub fn is_one_engine(&self) -> bool {
        self.caveat.is_none() && self.engines == Some(1) && self.requests > Some(0.0)
    }

    /// Of the servers that decode, and of those that only prefill.
    pub(crate) fn of_pools(run: &Run, scan: &Scan) -> [Option<Self>; 2] {
        pools::samples(run, scan).map(|samples| Self::of(samples, run, scan))
    }

    fn of(samples: Vec<ServerSample>, run: &Run, scan: &Scan) -> Option<Self> {
        let is_watched = run.manifest.is_watched();
        let (first, last) =
            samples.first().zip(samples.last()).filter(|_| is_watched || samples.len() > 1)?;
        let traffic =
            if is_watched { Traffic::unknown(last.at) } else { Traffic::of(run, scan, last.pool)? };
        let caveat = Caveat::of(&samples, &traffic);
        let mut fresh_samples = match caveat {
            Some(Caveat::Stale) => freshness::refreshed(&samples).cloned().collect(),
            _ => samples.clone(),
        };
        if freshness::gauges_missed_the_load(&samples, &scan.rows) {
            for sample in &mut fresh_samples {
                (sample.running, sample.waiting, sample.kv_cache_usage) = (None, None, None);
            }
        }
        let counts = reliable_counts(last, &fresh_samples, caveat, &traffic);
        let other_traffic = caveat.is_none() && !is_watched && traffic.has_others(first, last);
        let are_ours = !other_traffic
            && !traffic.is_exceeded_by(&last.counts)
            && caveat != Some(Caveat::Undercounted);
        let scraped = OwnCounters::new(&counts);
        // Replicas that can be told apart were each counted for nearly all of the run.
        let are_summed = caveat == Some(Caveat::SeveralServers) && last.replicas.is_some();
        let queries = last.counts.cache_queries;
        let is_whole = are_ours && caveat.is_none() && counts.requests > Some(0.0);
        let cache =
            last.counts.cache_hits.filter(|_| is_whole || (are_summed && queries > Some(0.0)));
        let drafts = (are_ours && caveat.is_none()).then(|| drafts(last));
        let during = |of: fn(&ServerSample) -> Option<f64>| {
            // The first scrape is before the load; of a cached page it is already left out.
            let before_load = usize::from(caveat != Some(Caveat::Stale) && !is_watched);
            let later = fresh_samples.iter().skip(before_load);
            later.filter(move |sample| is_watched || sample.at < traffic.end).filter_map(of)
        };
        let waiting = || during(|sample| sample.waiting);
        Some(Self {
            scrapes: samples.len() as u64,
            pool: last.pool,
            transfer_ms: counts
                .transfer_s
                .zip(counts.transfer_count)
                .and_then(|(all, count)| ratio(all * 1e3, count)),
            mean_transferring: mean(during(|sample| sample.transferring))
                .or_else(|| ratio(counts.transfer_s?, traffic.end.past(first.at).secs())),
            engines: last.engines,
            mean_running: mean(during(|sample| sample.running)),
            peak_running: during(|sample| sample.running).reduce(f64::max),
            mean_waiting: mean(waiting()),
            peak_waiting: waiting().reduce(f64::max),
            peak_kv_cache_usage: during(|sample| sample.kv_cache_usage).reduce(f64::max),
            requests: counts.requests,
            queue_ms: scraped.queue_ms,
            prefill_ms: scraped.prefill_ms,
            prefix_hit_rate: scraped.prefix_hit_rate,
            preemptions: counts.preemptions,
            resets: last.resets,
            other_traffic,
            caveat,
            caveat_message: caveat.map(|caveat| caveat.message(last.replicas)),
            replicas: last.replicas,
            ranks: samples
                .iter()
                .filter_map(|sample| sample.ranks)
                .max()
                .filter(|&ranks| ranks > 1),
            ranks_are_inferred: last.ranks_are_inferred,
            own: if are_ours { OwnCounters { drafts, ..scraped } } else { OwnCounters::default() },
            cache: cache.map(|hits| CacheCounts { hits, queries }),
            scrapes_with_waiting: waiting().filter(|&waiting| waiting > 0.0).count() as u64,
            fresh_samples,
        })
    }

    /// From its first scrape to its last. Saved pages do not say.
    pub fn seconds(&self) -> Option<f64> {
        let (first, last) = self.fresh_samples.first().zip(self.fresh_samples.last())?;
        (last.at > first.at).then(|| last.at.past(first.at).secs())
    }

    pub fn has_several_servers(&self) -> bool {
        self.caveat == Some(Caveat::SeveralServers)
    }
}

impl OwnCounters {
    fn new(counts: &ServerCounts) -> Self {
        let each_ms = |seconds: Option<f64>, count: Option<f64>| ratio(seconds? * 1e3, count?);
        let cache = counts.cache_hits.zip(counts.cache_queries);
        Self {
            timed_requests: counts.queue_count.or(counts.prefill_count),
            queue_ms: each_ms(counts.queue_s, counts.queue_count),
            prefill_ms: each_ms(counts.prefill_s, counts.prefill_count),
            prefix_hit_rate: cache.and_then(|(hits, queries)| ratio(hits, queries)),
            drafts: None,
        }
    }
}

fn drafts(last: &ServerSample) -> DraftTotals {
    DraftTotals {
        steps: last.counts.draft_steps,
        drafted: last.counts.drafted_tokens,
        accepted: last.counts.accepted_tokens,
        reached: last.accepted_by_position.clone(),
    }
}

/// The counts of what truly happened during the run, though maybe not of all that happened.
fn reliable_counts(
    last: &ServerSample,
    fresh_samples: &[ServerSample],
    caveat: Option<Caveat>,
    traffic: &Traffic,
) -> ServerCounts {
    // Some preemptions prove that a cache was full; none, in a part of the run, prove nothing.
    let only_preemptions = |count: Option<f64>| ServerCounts {
        preemptions: count.filter(|&count| count > 0.0),
        ..ServerCounts::default()
    };
    match caveat {
        // Replicas that can be told apart were each counted from their own first scrape.
        Some(Caveat::SeveralServers) => {
            only_preemptions(last.replicas.and(last.counts.preemptions))
        }
        Some(Caveat::Stale) => {
            let at_first_refresh = fresh_samples.first().and_then(|first| first.counts.preemptions);
            only_preemptions(last.counts.preemptions.zip(at_first_refresh).map(|(a, b)| a - b))
        }
        // A process that was taken for a new one may have brought its whole past with it.
        Some(Caveat::Restarted) if traffic.is_exceeded_by(&last.counts) => ServerCounts::default(),
        _ => last.counts,
    }
}
