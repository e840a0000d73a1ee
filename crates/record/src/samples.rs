//! What the server and its GPUs said of themselves during the measured phase.

use serde::{Deserialize, Serialize};

use crate::{Histograms, Nanos, RunTime};

/// The servers with one job, where prefill and decode are apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pool {
    Prefill,
    Decode,
}

impl Pool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Prefill => "prefill",
            Self::Decode => "decode",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Prefill, Self::Decode].into_iter().find(|pool| pool.name() == name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EngineGauges {
    pub running: f64,
    pub waiting: f64,
    pub kv_cache_usage: Option<f64>,
}

/// The LoRA adapters that requests in the server need, and how many a batch may have.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Adapters {
    pub wanted: u32,
    pub most: u32,
}

/// One scrape of the server's Prometheus metrics, under our names and over all its engines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerSample {
    #[serde(rename = "at_ns")]
    pub at: RunTime,
    /// Its page's position among the metrics URLs, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<u16>,
    /// As the user or the page says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<Pool>,
    /// A router may not say how many it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engines: Option<u32>,
    pub running: Option<f64>,
    pub waiting: Option<f64>,
    /// The share in use of the fullest engine's KV cache.
    pub kv_cache_usage: Option<f64>,
    /// Requests whose context is on its way between two servers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transferring: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adapters: Option<Adapters>,
    /// Empty for a single engine.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub each_engine: Vec<EngineGauges>,
    /// Scrapes so far at which a counter had gone backward, or a new process answered.
    pub resets: u32,
    /// The processes that have answered, once their start times show that they run side by side.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    /// The most ranks that repeated one series, which was counted once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<u32>,
    /// The run did not store its ranks, so their number comes from its counts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ranks_are_inferred: bool,
    #[serde(flatten)]
    pub counts: ServerCounts,
    /// For each position, the increase in drafts that were accepted at least that far.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accepted_by_position: Vec<f64>,
    /// How far its histograms of latency have risen, where nothing else gives the latencies.
    #[serde(skip_serializing_if = "Histograms::is_empty")]
    pub histograms: Histograms,
}

impl ServerSample {
    /// Adds what another server has counted, or this one before this sample's own first scrape.
    pub fn add_counts(&mut self, other: &Self) {
        self.combine(other, 1.0);
        self.resets += other.resets;
        self.replicas = self.replicas.max(other.replicas);
    }

    /// The same scrape, with its counts from an `earlier` one of its page.
    pub fn since(mut self, earlier: &Self) -> Self {
        self.combine(earlier, -1.0);
        Self { resets: self.resets.saturating_sub(earlier.resets), ..self }
    }

    fn combine(&mut self, other: &Self, times: f64) {
        let mut others = other.counts;
        for (count, other) in self.counts.all().into_iter().zip(others.all()) {
            *count =
                count.iter().copied().chain(other.map(|other| times * other)).reduce(|a, b| a + b);
        }
        for (count, other) in self.accepted_by_position.iter_mut().zip(&other.accepted_by_position)
        {
            *count += times * other;
        }
        for (latency, other) in &other.histograms {
            self.histograms.entry(*latency).or_default().add(other, times);
        }
    }
}

/// How far the server's counters have risen since the scrape before the measured phase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServerCounts {
    pub requests: Option<f64>,
    pub output_tokens: Option<f64>,
    pub queue_s: Option<f64>,
    pub queue_count: Option<f64>,
    pub prefill_s: Option<f64>,
    pub prefill_count: Option<f64>,
    /// Prompt tokens looked up in the prefix cache, and found there.
    pub cache_queries: Option<f64>,
    pub cache_hits: Option<f64>,
    pub preemptions: Option<f64>,
    /// Steps that had a draft, and the tokens drafted and accepted in them.
    pub draft_steps: Option<f64>,
    pub drafted_tokens: Option<f64>,
    pub accepted_tokens: Option<f64>,
    /// Prompt tokens that came from outside the engine, from a source that is not named as a cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_tokens: Option<f64>,
    /// Those that came from a prefill server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transferred_tokens: Option<f64>,
    /// Transfers of a context between two servers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transfer_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transfer_count: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<f64>,
    /// The engine's steps, and the tokens that it read and made in them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_tokens: Option<f64>,
}

impl ServerCounts {
    fn all(&mut self) -> [&mut Option<f64>; 19] {
        let Self {
            requests,
            output_tokens,
            queue_s,
            queue_count,
            prefill_s,
            prefill_count,
            cache_queries,
            cache_hits,
            preemptions,
            draft_steps,
            drafted_tokens,
            accepted_tokens,
            external_tokens,
            transferred_tokens,
            transfer_s,
            transfer_count,
            input_tokens,
            steps,
            step_tokens,
        } = self;
        [
            requests,
            output_tokens,
            queue_s,
            queue_count,
            prefill_s,
            prefill_count,
            cache_queries,
            cache_hits,
            preemptions,
            draft_steps,
            drafted_tokens,
            accepted_tokens,
            external_tokens,
            transferred_tokens,
            transfer_s,
            transfer_count,
            input_tokens,
            steps,
            step_tokens,
        ]
    }
}

/// A request as trtllm-serve's `/perf_metrics` reports it, on the server's own clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServedRequest {
    #[serde(rename = "arrived_ns")]
    pub arrived: Nanos,
    #[serde(rename = "scheduled_ns")]
    pub scheduled: Nanos,
    #[serde(rename = "first_token_ns")]
    pub first_token: Nanos,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drafted_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted_tokens: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuSample {
    #[serde(rename = "at_ns")]
    pub at: RunTime,
    /// Its index on its machine, after the machine's name if an exporter gives one.
    pub gpu: String,
    pub name: Option<String>,
    /// From 0 to 1.
    pub utilisation: Option<f64>,
    pub memory_bytes: Option<f64>,
    pub power_w: Option<f64>,
    /// A counter with an arbitrary start.
    pub energy_j: Option<f64>,
}

impl GpuSample {
    /// Whether this is the same GPU with the same readings, as when an exporter has not refreshed.
    pub fn repeats(&self, earlier: &Self) -> bool {
        let readings = |sample: &Self| (sample.utilisation, sample.power_w, sample.energy_j);
        self.gpu == earlier.gpu && readings(self) == readings(earlier)
    }
}
