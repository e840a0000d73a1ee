//! What another tool's file says beside its requests, and what it leaves out.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Engine, Load};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Origin {
    /// The tool and the kind of file, in words.
    pub tool: &'static str,
    pub file: String,
    /// Where the run starts in the file, from 1.
    pub line: u64,
    pub model: Option<String>,
    pub load: Option<Load>,
    /// For a tool that sends no requests, what it timed, under its own name for that.
    pub test: Option<String>,
    /// Such a tool's settings, as it writes them.
    pub settings: BTreeMap<String, String>,
    pub engine: Engine,
    /// The requests share a clock. Otherwise each is timed from a zero of its own.
    pub has_starts: bool,
    /// The file says when each request was due, and not only when it was sent.
    pub has_due: bool,
    /// The requests are all of the run's. Otherwise the figures are those that the file states.
    pub covers_run: bool,
    #[serde(skip)]
    pub counts: Counts,
    pub percentiles: PercentileRule,
    /// How the tool's definitions differ from ours, and its known faults.
    pub remarks: Vec<String>,
    pub lacks: Vec<String>,
    /// The parts of the file that could not be used, each with its line.
    pub skipped: Vec<String>,
    /// A time in the file that cannot be true, with the cause.
    #[serde(skip)]
    pub impossible: Option<String>,
    /// Its summary shows that most replies came in one piece, so its TPOT and ITL are not the engine's.
    #[serde(skip)]
    pub came_whole: bool,
    /// The mean length that its settings asked of a reply.
    #[serde(skip)]
    pub asked_output_tokens: Option<f64>,
    /// The usual latency, in ms, of the same requests at the lowest rate in the same file.
    #[serde(skip)]
    pub lightest_e2e_ms: Option<f64>,
    pub stated: Stated,
}

/// Which requests a file counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Counts {
    #[default]
    All,
    Successes,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum PercentileRule {
    #[default]
    Linear,
    /// The value at position floor(N × p), from 0.
    Floor,
    /// The first value whose cumulative weight reaches p.
    Cumulative,
}

/// The file's own summary, under our names and in our units.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Stated {
    pub duration_s: Option<f64>,
    pub ok: Option<u64>,
    pub failed: Option<u64>,
    pub unfinished: Option<u64>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub requests_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    pub total_tokens_per_s: Option<f64>,
    pub mean_concurrency: Option<f64>,
    /// How fast requests were handed to the engine.
    pub sent_per_s: Option<f64>,
    pub ttft_ms: Option<Statistics>,
    pub tpot_ms: Option<Statistics>,
    pub itl_ms: Option<Statistics>,
    pub e2e_ms: Option<Statistics>,
    pub per_token_ms: Option<Statistics>,
    pub client_wait_ms: Option<Statistics>,
    pub draft_steps: Option<f64>,
    pub drafted_tokens: Option<f64>,
    pub accepted_tokens: Option<f64>,
    pub acceptance_by_position: Vec<f64>,
    /// Engine steps: how many requests decoded in each, and its milliseconds.
    #[serde(skip)]
    pub steps: Vec<(u64, f64)>,
}

/// As much of a distribution as is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Statistics {
    pub count: Option<u64>,
    pub mean: Option<f64>,
    pub std: Option<f64>,
    pub min: Option<f64>,
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
}
