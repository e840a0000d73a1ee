//! How tokens reached the client: in bursts, or after a delay on the way.

use std::collections::BTreeMap;

use tokentime_record::{Nanos, Request};

use crate::distribution::median;
use crate::gaps::{GapStats, is_unbuffered, leading_burst, same_step_gap};
use crate::thresholds::{MIN_CASES, NOISE_MS, STALL_MS};

/// Linux delays an ACK by 40 ms, and its timer may be a tick or two off.
const DELAYED_ACK_MS: std::ops::RangeInclusive<f64> = 38.0..=50.0;
/// Enough new connections for a median.
const MAX_NEW_CONNECTIONS: usize = 1000;

/// Totals over a run's requests.
#[derive(Default)]
pub struct Delivery {
    events: u64,
    /// For each size of burst, the events that came in such bursts.
    events_by_burst_size: BTreeMap<usize, u64>,
    /// Streamed replies on a connection that was already open.
    pub reused: u64,
    /// Those of them whose first token came as long after the headers as a delayed ACK takes.
    pub delayed: u64,
    /// Those of them with such a delay, then one burst, and then single tokens.
    pub delayed_then_burst: u64,
    /// From the headers to the first token, on new connections.
    new_connection_ms: Vec<f64>,
    warmup_new_connection_ms: Option<f64>,
    /// The index of each request that waited for its model to load, and for how long.
    pub model_loads: Vec<(u64, Nanos)>,
}

impl Delivery {
    pub fn add(&mut self, request: &Request, stats: &GapStats) {
        self.add_first_token(request, stats);
        if request.warmup {
            return;
        }
        // Ollama's `load_duration` is about 100 ms even when the model is in memory.
        if let Some(load) = request.server.load.filter(|load| load.millis() >= STALL_MS) {
            self.model_loads.push((request.index, load));
        }
        if !stats.is_one_burst {
            self.events += request.event_count() as u64;
            self.add_bursts(request, stats);
        }
    }

    fn add_bursts(&mut self, request: &Request, stats: &GapStats) {
        if !stats.has_bursts {
            return;
        }
        let span = span_of(request);
        let limit = same_step_gap(request, span);
        let bursts = || request.gaps.split(|&gap| gap > limit).map(|inside| inside.len() + 1);
        let period = span.get() / (bursts().count() as u64 - 1).max(1);
        // A client that reads late makes bursts of its own.
        if Nanos::new(period).millis() < NOISE_MS || period / 2 < stats.uncertainty.get() {
            return;
        }
        for size in bursts().filter(|&size| size >= MIN_CASES) {
            *self.events_by_burst_size.entry(size).or_default() += size as u64;
        }
    }

    fn add_first_token(&mut self, request: &Request, stats: &GapStats) {
        let Some((headers, first)) = request.headers.zip(request.first_token) else { return };
        let wait_ms = first.past(headers).millis();
        match (request.connect, request.warmup) {
            (Some(_), true) => self.warmup_new_connection_ms = Some(wait_ms),
            (Some(_), false) if self.new_connection_ms.len() < MAX_NEW_CONNECTIONS => {
                self.new_connection_ms.push(wait_ms);
            }
            (None, false) => {
                self.reused += 1;
                self.delayed += u64::from(DELAYED_ACK_MS.contains(&wait_ms));
                self.delayed_then_burst +=
                    u64::from(stats.has_bursts && has_burst_after_delay(request, wait_ms));
            }
            _ => {}
        }
    }

    /// The size of the burst that the median event came in, if most events came in bursts.
    pub fn burst_size(&self) -> Option<usize> {
        let mut in_larger_bursts = 0;
        for (&size, &events) in self.events_by_burst_size.iter().rev() {
            in_larger_bursts += events;
            if in_larger_bursts * 2 > self.events {
                return Some(size);
            }
        }
        None
    }

    /// The median time from the headers to the first token on a new connection.
    pub fn new_connection_ms(&self, with_warmup: bool) -> Option<f64> {
        let warmup = self.warmup_new_connection_ms.filter(|_| with_warmup);
        median(self.new_connection_ms.iter().copied().chain(warmup))
    }
}

fn span_of(request: &Request) -> Nanos {
    Nanos::new(request.gaps.iter().fold(0, |sum, &gap| sum.saturating_add(gap)))
}

/// The delay follows the server's first write: the headers, or the headers with the first token.
fn has_burst_after_delay(request: &Request, wait_ms: f64) -> bool {
    let after_delay = match request.gaps.split_first() {
        _ if DELAYED_ACK_MS.contains(&wait_ms) => &request.gaps[..],
        Some((&gap, rest)) if DELAYED_ACK_MS.contains(&Nanos::new(gap).millis()) => rest,
        _ => return false,
    };
    let limit = same_step_gap(request, span_of(request));
    let burst = leading_burst(after_delay, limit);
    burst > 0 && is_unbuffered(&after_delay[burst..], limit)
}
