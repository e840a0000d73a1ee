//! The figures that a finding rests on.

use serde::Serialize;

use crate::{Figure, Metric, Replica, Source};

/// In JSON, each variant is an object of its fields alone. The finding's code says what they mean.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Evidence {
    QueueTime {
        queue_ms: f64,
        share: f64,
        source: Source,
        slots: Option<u64>,
        concurrency: u64,
    },
    QueueLength {
        mean_waiting: f64,
        mean_running: f64,
        source: Source,
    },
    PrefillInTpot {
        share: f64,
        prefill_ms: f64,
        prefill_chunk_tokens: Option<u64>,
    },
    Pauses {
        share: f64,
        count: u64,
        median_ms: f64,
        period_s: Option<f64>,
    },
    Replicas {
        replicas: Vec<Replica>,
    },
    InStep {
        users: u64,
        others_prefill_ms: f64,
    },
    FirstWave {
        users: u64,
        first_ttft_ms: f64,
        later_ttft_ms: f64,
    },
    Preemptions {
        preemptions: f64,
        peak_kv_cache_usage: Option<f64>,
    },
    Refusals {
        refused_requests: u64,
        share: f64,
    },
    GrowingWait {
        asked_per_s: f64,
        served_per_s: f64,
        ttft_ms_by_quarter: [f64; 4],
    },
    ServedRate {
        asked_per_s: f64,
        served_per_s: f64,
    },
    SentRate {
        asked_per_s: f64,
        sent_per_s: Option<f64>,
        client_wait_ms: f64,
        unsent_requests: u64,
    },
    Drift {
        metric: Metric,
        early_ms: f64,
        late_ms: f64,
    },
    ClientLimits {
        causes: Vec<ClientLimit>,
        /// Those that it may have changed.
        figures: Vec<Figure>,
        error_bound_ms: Option<f64>,
        longest_pause_ms: f64,
        worker_load: Option<f64>,
    },
    CachedShare {
        share: f64,
        source: Source,
        repeats_run: Option<String>,
    },
    CacheMisses {
        cause: MissCause,
        possible_hit_rate: f64,
        hit_rate: f64,
        source: Source,
        recomputed_tokens: u64,
        cost_ms: Option<f64>,
        working_set_tokens: Option<u64>,
        kv_cache_tokens: Option<u64>,
    },
    ShortOutputs {
        output_tokens: f64,
        asked: f64,
    },
    LengthMismatch {
        of: TextKind,
        tokens: f64,
        asked: f64,
    },
    Bursts {
        share_at_once: f64,
        share_of_gaps_in_bursts: Option<f64>,
        proxy: Option<String>,
        burst_events: Option<usize>,
    },
    GrowingFirstGap {
        asked_per_s: f64,
        served_per_s: f64,
        first_gap_ms_by_quarter: [f64; 4],
    },
    FirstGap {
        share: f64,
        first_gap_ms: f64,
        later_gap_ms: f64,
    },
    ColdStart {
        source: Source,
        cost_ms: f64,
        affected_requests: u64,
        ttft_ms_without: Option<f64>,
        e2e_ms_without: Option<f64>,
    },
    DelayedAck {
        share: f64,
        new_connection_ms: Option<f64>,
    },
    HeldTokens {
        requests: u64,
        longest_gap_ms: f64,
    },
    /// The least and the most that fit the replies.
    TokensPerEvent {
        tokens_per_event: [u32; 2],
    },
    /// Each pair holds the lighter load's figure, and then the heavier one's.
    FallingThroughput {
        loads: [f64; 2],
        output_tokens_per_s: [f64; 2],
    },
    BatchCost {
        batch_size: [f64; 2],
        step_ms: [f64; 2],
    },
    StatedMedians {
        ttft_p50_ms: Option<f64>,
        e2e_p50_ms: Option<f64>,
    },
    Stalls {
        stalled_requests: u64,
        longest_gap_ms: f64,
        tokens_on_time: Option<f64>,
    },
    HiddenReasoning {
        share: f64,
        hidden_tokens_per_request: Option<f64>,
        unanswered_requests: u64,
    },
    SampleSize {
        requests: u64,
    },
    EventsOutOfOrder {
        out_of_order: u64,
        first_request: u64,
    },
    ImpossibleTimes {
        out_of_order: u64,
        server_figures: u64,
    },
    ImportedFrom {
        tool: &'static str,
    },
    OtherTraffic {
        server_requests: Option<f64>,
        our_requests: u64,
    },
    TokensPerStep {
        tokens_per_step: f64,
    },
    SpeculationCost {
        speed_up: f64,
        tokens_per_step: f64,
        break_even_tokens_per_step: f64,
    },
    UnnaturalText {
        synthetic: bool,
        ignore_eos: bool,
    },
    MissingShards {
        count: u32,
        missing: Vec<u32>,
        partial: Vec<u32>,
    },
    ShardStarts {
        start_spread_ms: f64,
    },
    /// `output_tokens` holds the mean reply length of the base run and of the new run.
    Differences {
        differences: Vec<&'static str>,
        output_tokens: [Option<f64>; 2],
    },
    SearchBounds {
        highest_passing: Option<f64>,
        lowest_failing: Option<f64>,
    },
}

/// Why sessions did not find their contexts in the prefix cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum MissCause {
    Eviction,
    Routing,
    NoCache,
    Unknown,
}

/// A way in which the client limited a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClientLimit {
    Ports,
    Files,
    Paused,
    ReadLag,
    SendLateness,
    /// Prompts were not ready when they were due.
    Prompts,
    Busy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TextKind {
    Prompts,
    Replies,
}
