//! The flags of `tokentime run`, as typed. `workload` and `target` resolve them.

use std::path::PathBuf;

use clap::{ValueEnum, value_parser};
use tokentime_record::{Bound, Lengths, Nanos};

use crate::engine::EngineArgs;
use crate::output::OutputArgs;
use crate::parse;
use crate::slo::SloArgs;

const EXAMPLES: &str = "\
Examples:
  tokentime run
      a few seconds against the built-in simulator
  tokentime run http://127.0.0.1:8000
      one request at a time, for 100 requests or 30 s
  tokentime run URL --concurrency 32 --duration 2m --input-tokens 1024 --output-tokens 256
  tokentime run URL --rate 10 --requests 500 --dataset ShareGPT.json
  tokentime run URL --rate 5 --slo ttft=500ms --slo tpot=50ms --fail-under 99%
  tokentime run URL --batch 8 --requests 80 --format json --output summary.json";

const MAX_STREAMS: i64 = 10_000_000;
const MAX_TOKENS: i64 = 4_000_000;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// An OpenAI-compatible server, with or without /v1 [default: the built-in simulator]
    pub(super) url: Option<String>,
    /// The model to ask for [default: the server's first]
    #[arg(long)]
    pub(super) model: Option<String>,
    /// The endpoint to load [default: chat]
    #[arg(long, value_enum)]
    pub(super) api: Option<ApiName>,
    /// The new folder to store the run in [default: a dated one under tokentime-runs/]
    #[arg(long, value_name = "DIR")]
    pub(super) out: Option<PathBuf>,
    /// Store the text of prompts and replies too
    #[arg(long)]
    pub(super) save_text: bool,
    /// Show no progress
    #[arg(long)]
    pub(super) no_progress: bool,
    #[command(flatten)]
    pub(super) load: LoadArgs,
    #[command(flatten)]
    pub(super) prompts: PromptArgs,
    #[command(flatten)]
    pub(super) request: RequestArgs,
    #[command(flatten)]
    pub(super) watch: WatchArgs,
    #[command(flatten)]
    pub(super) slo: SloArgs,
    #[command(flatten)]
    pub(super) output: OutputArgs,
    #[command(flatten)]
    pub(super) engine: EngineArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum ApiName {
    Chat,
    Completions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum ArrivalName {
    Poisson,
    Constant,
    Gamma,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum LimitName {
    #[value(name = "max_tokens")]
    MaxTokens,
    #[value(name = "max_completion_tokens")]
    MaxCompletionTokens,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Load")]
pub(super) struct LoadArgs {
    /// Keep N requests in flight; with --rate, allow at most N [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_STREAMS))]
    pub(super) concurrency: Option<u32>,
    /// Send R requests a second, whatever the server does
    #[arg(long, value_name = "R", value_parser = parse::within(1e-4, 1e6))]
    pub(super) rate: Option<f64>,
    /// How the requests of --rate are spaced [default: poisson]
    #[arg(long, value_enum, requires = "rate")]
    pub(super) arrival: Option<ArrivalName>,
    /// The shape of gamma arrivals: 1 is Poisson, less is burstier [default: 0.5]
    #[arg(long, value_name = "SHAPE", requires = "rate", value_parser = parse::within(1e-3, 1e6))]
    pub(super) burstiness: Option<f64>,
    /// Stretch the arrivals so that the last of --requests N comes at exactly N / R
    #[arg(long, requires_all = ["rate", "requests"])]
    pub(super) exact_rate: bool,
    /// Send N requests together, and the next N when all have ended
    #[arg(long, value_name = "N", conflicts_with_all = ["rate", "concurrency"])]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_STREAMS))]
    pub(super) batch: Option<u32>,
    /// Stop after N measured requests
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1 << 30))]
    pub(super) requests: Option<u64>,
    /// Stop sending after this long [default: 30s, unless --requests is given]
    #[arg(long, value_name = "TIME", value_parser = parse::positive_span)]
    pub(super) duration: Option<Nanos>,
    /// How long running requests may take to finish after the duration
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse::span)]
    pub(super) grace: Nanos,
    /// Requests, or a time such as 10s, to run first and leave out of the figures
    #[arg(long, value_name = "N|TIME", default_value = "1", value_parser = parse::bound)]
    pub(super) warmup: Bound,
    /// Fail a request that has not ended this long after it was sent
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = parse::positive_span)]
    pub(super) timeout: Nanos,
    /// Decides prompts and arrival times [default: a fresh one, which is recorded]
    #[arg(long)]
    pub(super) seed: Option<u64>,
    /// Pass over the first N prompts of the seed's order, and number those that come round again
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(..1 << 30))]
    pub(super) skip: Option<u64>,
    /// Measuring threads [default: as many cores as the load can use]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    pub(super) workers: Option<u32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Prompts")]
pub(crate) struct PromptArgs {
    /// The length of each synthetic prompt, before any chat template: 128, 100-200,
    /// normal:MEAN:STD, lognormal:MEAN:STD, or a mix such as 128@70+2048@30 [default: 128]
    #[arg(long, value_name = "LENGTH", conflicts_with = "dataset")]
    pub(super) input_tokens: Option<Lengths>,
    /// The length of each reply, in the same forms [default: 128, or the dataset's own]
    #[arg(long, value_name = "LENGTH")]
    pub(super) output_tokens: Option<Lengths>,
    /// Put the same N tokens before every synthetic prompt
    #[arg(long, value_name = "N", conflicts_with = "dataset", value_parser = value_parser!(u32).range(1..=MAX_TOKENS))]
    pub(super) prefix_tokens: Option<u32>,
    /// Send random token ids instead of text; their number needs no tokenizer to be exact
    #[arg(long, conflicts_with = "dataset")]
    pub(super) token_ids: bool,
    /// Let the model stop early: do not send ignore_eos
    #[arg(long)]
    pub(super) no_ignore_eos: bool,
    /// Real prompts: a ShareGPT or JSON Lines file, or `builtin` for twenty natural ones
    #[arg(long, value_name = "FILE")]
    pub(super) dataset: Option<PathBuf>,
    /// Take the dataset's prompts in the file's order
    #[arg(long, requires = "dataset")]
    pub(super) no_shuffle: bool,
    /// Drop the dataset's entries whose prompt or reply is shorter than this
    #[arg(long, value_name = "N", requires = "dataset")]
    pub(super) min_tokens: Option<u32>,
    /// Drop those whose prompt is longer than this
    #[arg(long, value_name = "N", requires = "dataset")]
    pub(super) max_input_tokens: Option<u32>,
    /// Drop those whose prompt and reply together are longer than this
    #[arg(long, value_name = "N", requires = "dataset")]
    pub(super) max_total_tokens: Option<u32>,
    /// A tokenizer.json, its folder, a hub name, `server` or `none` [default: the server's /tokenize, if it has one]
    #[arg(long, value_name = "WHICH")]
    pub(super) tokenizer: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Requests")]
pub(crate) struct RequestArgs {
    /// Sent as a bearer token, and never shown or stored
    #[arg(
        long,
        value_name = "KEY",
        env = "OPENAI_API_KEY",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    pub(super) api_key: Option<String>,
    /// An extra header, whose value is never stored; repeatable
    #[arg(long, value_name = "NAME: VALUE")]
    pub(super) header: Vec<String>,
    /// Extra fields for each request, such as '{"min_p": 0.1}'
    #[arg(long, value_name = "JSON")]
    pub(super) extra_body: Option<String>,
    /// Sampling temperature [default: the server's]
    #[arg(long, value_name = "T", value_parser = parse::within(0.0, 100.0))]
    pub(super) temperature: Option<f64>,
    /// Sample from the likeliest tokens that add up to this probability
    #[arg(long, value_name = "P", value_parser = parse::within(0.0, 1.0))]
    pub(super) top_p: Option<f64>,
    /// Sample from this many of the likeliest tokens
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    pub(super) top_k: Option<i32>,
    /// Ask for whole replies; TTFT, TPOT and ITL are then not measured
    #[arg(long)]
    pub(super) no_stream: bool,
    /// The field that carries the length of a reply
    #[arg(long, value_name = "FIELD", value_enum, default_value = "max_tokens")]
    pub(super) limit_field: LimitName,
    /// Trust the certificates in this PEM file instead of the system's
    #[arg(long, value_name = "FILE")]
    pub(super) ca_cert: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The server's own figures")]
pub(super) struct WatchArgs {
    /// Where its Prometheus metrics are [default: its /metrics, if it has one]
    #[arg(long, value_name = "URL")]
    pub(super) metrics_url: Option<String>,
    /// Read neither its /metrics nor this machine's GPUs
    #[arg(long, conflicts_with = "metrics_url")]
    pub(super) no_metrics: bool,
    /// Read trtllm-serve's /perf_metrics, which empties it
    #[arg(long)]
    pub(super) perf_metrics: bool,
    /// A DCGM exporter for its GPUs [default: NVML, if the server is on this machine]
    #[arg(long, value_name = "URL")]
    pub(super) dcgm_url: Option<String>,
    /// The indices of its GPUs, such as 0,1 [default: those that do any work]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub(super) gpus: Vec<u32>,
}
