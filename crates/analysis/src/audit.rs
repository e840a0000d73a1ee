//! A run's audit of its own timing: how promptly the client worked, and how wrong it may be.

use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_record::{Entry, Nanos, Request, Run, WorkerSample};

use crate::Distribution;
use crate::distribution::ratio;
use crate::pooled::Census;

/// Allowed for what no client can see: the kernel's work between a write and its stamp.
const KERNEL_ALLOWANCE_MS: f64 = 0.05;
const COVERED: f64 = 0.99;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClockSource {
    /// The kernel stamped the bytes as they arrived.
    Kernel,
    /// The clock was read after the bytes were.
    User,
    Mixed,
}

#[derive(Debug, Serialize)]
pub struct Timing {
    pub clock: Option<ClockSource>,
    /// 99% of TTFTs, and 99% of gaps, are within this of the truth.
    pub error_bound_ms: Option<f64>,
    pub ttft_error_bound_ms: Option<f64>,
    pub itl_error_bound_ms: Option<f64>,
    /// The part of `client_wait` that neither a cap nor connecting explains.
    pub send_lateness_ms: Option<Distribution>,
    pub mean_read_lag_ms: Option<f64>,
    pub max_read_lag_ms: Option<f64>,
    /// Token events that came in one read with another.
    pub shared_read_events: u64,
    pub token_events: u64,
    pub workers: u32,
    /// The share of its time that the busiest worker was not waiting.
    pub worker_load: Option<f64>,
    pub longest_pause_ms: f64,
    pub clock_steps: u64,
    pub prompt_waits: u64,
    pub out_of_files: u64,
    pub out_of_ports: u64,
}

/// What the requests say about their own timing.
#[derive(Default)]
pub(crate) struct Doubts {
    ttft: Census,
    gaps: Census,
    lateness_ms: Vec<f64>,
    reads: u64,
    stamped: u64,
    shared: u64,
    events: u64,
    total_lag: Nanos,
    max_lag: Nanos,
}

impl Doubts {
    pub(crate) fn add(&mut self, request: &Request) {
        let reads = &request.reads;
        self.reads += u64::from(reads.count);
        self.stamped += u64::from(reads.stamped);
        self.shared += u64::from(reads.shared_events);
        self.events += request.event_count() as u64;
        (self.total_lag, self.max_lag) =
            (self.total_lag + reads.total_lag, self.max_lag.max(reads.max_lag));
        self.lateness_ms.extend(lateness(request).map(Nanos::millis));
        if request.first_token.is_some() {
            let first = reads
                .slack
                .first()
                .filter(|(event, _)| *event == 0)
                .map_or(Nanos::ZERO, |&(_, slack)| slack);
            self.ttft.add(&[(reads.send_slack + first).get()]);
            let doubtful = doubtful_gaps(&reads.slack, request.gaps.len());
            self.gaps.add(&doubtful);
            self.gaps.add_zeros(request.gaps.len().saturating_sub(doubtful.len()) as u64);
        }
    }
}

/// A request that was sent again waited for the server's answer, not for us.
fn lateness(request: &Request) -> Option<Nanos> {
    let waited = request.sent?.since(request.place.unwrap_or(request.due))?;
    (request.resends == Default::default())
        .then(|| waited.saturating_sub(request.connect.unwrap_or_default()))
}

/// Recorded times are never early, so a gap is off by at most the larger slack of its two ends.
fn doubtful_gaps(slack: &[(u32, Nanos)], gaps: usize) -> Vec<u64> {
    let mut doubts = Vec::new();
    for (position, &(event, own)) in slack.iter().enumerate() {
        let follows_another = position > 0 && slack[position - 1].0.checked_add(1) == Some(event);
        match doubts.last_mut() {
            Some(before) if follows_another => *before = own.get().max(*before),
            _ if event > 0 => doubts.push(own.get()),
            _ => {}
        }
        doubts.extend(((event as usize) < gaps).then_some(own.get()));
    }
    doubts
}

impl Timing {
    /// `None` for a run that our own workers did not measure.
    pub(crate) fn of(run: &Run, doubts: &Doubts) -> Option<Self> {
        let samples = || {
            run.log.iter().filter_map(|entry| match entry {
                Entry::Worker(sample) => Some(sample),
                _ => None,
            })
        };
        if doubts.reads == 0 && samples().next().is_none() {
            return None;
        }
        let total =
            |of: fn(&WorkerSample) -> u32| samples().map(|sample| u64::from(of(sample))).sum();
        let bound = |census: &Census| {
            census.at_most(COVERED).map(|nanos| Nanos::new(nanos).millis() + KERNEL_ALLOWANCE_MS)
        };
        let (ttft, itl) = (bound(&doubts.ttft), bound(&doubts.gaps));
        Some(Self {
            clock: ratio(doubts.stamped as f64, doubts.reads as f64).map(|share| match share {
                0.0 => ClockSource::User,
                COVERED.. => ClockSource::Kernel,
                _ => ClockSource::Mixed,
            }),
            error_bound_ms: ttft.into_iter().chain(itl).reduce(f64::max),
            ttft_error_bound_ms: ttft,
            itl_error_bound_ms: itl,
            send_lateness_ms: Distribution::of(doubts.lateness_ms.iter().copied()),
            mean_read_lag_ms: ratio(doubts.total_lag.millis(), doubts.stamped as f64),
            max_read_lag_ms: (doubts.stamped > 0).then(|| doubts.max_lag.millis()),
            shared_read_events: doubts.shared,
            token_events: doubts.events,
            workers: run.manifest.client.workers,
            worker_load: busiest(samples()),
            longest_pause_ms: samples()
                .map(|sample| sample.longest_pause)
                .max()
                .unwrap_or_default()
                .millis(),
            clock_steps: total(|sample| sample.clock_steps),
            prompt_waits: total(|sample| sample.prompt_waits),
            out_of_files: total(|sample| sample.out_of_files),
            out_of_ports: total(|sample| sample.out_of_ports),
        })
    }
}

fn busiest<'a>(samples: impl Iterator<Item = &'a WorkerSample>) -> Option<f64> {
    let mut workers = BTreeMap::<u32, (f64, f64)>::new();
    for sample in samples {
        let (busy, all) = workers.entry(sample.worker).or_default();
        (*busy, *all) = (*busy + sample.busy.secs(), *all + sample.to.past(sample.from).secs());
    }
    workers.into_values().filter_map(|(busy, all)| ratio(busy, all)).reduce(f64::max)
}

#[test]
fn a_gap_takes_the_larger_doubt_of_its_ends() {
    let slack = [(0, 5), (3, 2), (4, 7), (9, 1)].map(|(event, nanos)| (event, Nanos::new(nanos)));
    // Gaps 0–1, 2–3, 3–4, 4–5 and 8–9 of ten events.
    assert_eq!(doubtful_gaps(&slack, 9), [5, 2, 7, 7, 1]);
}
