//! The distribution of each latency.

use serde::Serialize;
use tokentime_record::{Nanos, Statistics};

use crate::{Distribution, Row};

/// Where a figure comes from, the most reliable first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// Measured by us.
    Client,
    /// The server's figure for each request.
    Server,
    /// A mean from the server's counters.
    Prometheus,
    Inferred,
}

/// A part of TTFT, in milliseconds. Prometheus gives only a count and a mean.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Part {
    pub count: u64,
    pub mean: f64,
    pub std: Option<f64>,
    pub min: Option<f64>,
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
    pub source: Source,
}

impl Part {
    pub fn new(count: u64, mean: f64, all: Option<Distribution>, source: Source) -> Self {
        let of = |pick: fn(Distribution) -> f64| all.map(pick);

        Self {
            count,
            mean,
            std: of(|d| d.std),
            min: of(|d| d.min),
            p50: of(|d| d.p50),
            p90: of(|d| d.p90),
            p95: of(|d| d.p95),
            p99: of(|d| d.p99),
            max: of(|d| d.max),
            source,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Latencies<T = Distribution> {
    pub ttft: Option<T>,
    pub first_answer: Option<T>,
    pub tpot: Option<T>,
    pub itl: Option<T>,
    pub e2e: Option<T>,
    /// A request's end-to-end latency divided by its output tokens.
    pub per_token: Option<T>,
    pub client_wait: Option<T>,
    pub connect: Option<T>,
    /// The summary fills these two in, from the best source that there is.
    pub queue: Option<Part>,
    pub prefill: Option<Part>,
    pub ttft_from_due: Option<T>,
    pub e2e_from_due: Option<T>,
}

// Deriving this would need `T: Default`, and a distribution has no default.
impl<T> Default for Latencies<T> {
    fn default() -> Self {
        Self {
            ttft: None,
            first_answer: None,
            tpot: None,
            itl: None,
            e2e: None,
            per_token: None,
            client_wait: None,
            connect: None,
            queue: None,
            prefill: None,
            ttft_from_due: None,
            e2e_from_due: None,
        }
    }
}

impl Latencies {
    pub(crate) fn of<'a>(
        rows: impl Iterator<Item = &'a Row> + Clone,
        itl: Option<Distribution>,
    ) -> Self {
        let counted = || rows.clone().filter(|row| row.is_counted());
        let spans = |of: fn(&Row) -> Option<Nanos>| {
            Distribution::of(counted().filter_map(of).map(Nanos::millis))
        };
        Self {
            ttft: spans(Row::ttft),
            first_answer: spans(Row::time_to_answer),
            tpot: Distribution::of(counted().filter_map(Row::tpot_ms)),
            itl,
            e2e: spans(Row::e2e),
            per_token: Distribution::of(counted().filter_map(Row::per_token_ms)),
            client_wait: spans(Row::client_wait),
            connect: spans(|row| row.connect),
            queue: None,
            prefill: None,
            ttft_from_due: spans(Row::ttft_from_due),
            e2e_from_due: spans(Row::e2e_from_due),
        }
    }

    pub(crate) fn statistics(&self) -> Latencies<Statistics> {
        let of = |all: Option<Distribution>| all.map(Statistics::from);
        Latencies {
            ttft: of(self.ttft),
            first_answer: of(self.first_answer),
            tpot: of(self.tpot),
            itl: of(self.itl),
            e2e: of(self.e2e),
            per_token: of(self.per_token),
            client_wait: of(self.client_wait),
            connect: of(self.connect),
            queue: self.queue,
            prefill: self.prefill,
            ttft_from_due: of(self.ttft_from_due),
            e2e_from_due: of(self.e2e_from_due),
        }
    }
}
