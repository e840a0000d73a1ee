//! The flags of `tokentime ab`.

use std::path::PathBuf;

use clap::value_parser;
use tokentime_record::{Api, Bound, Nanos};

use crate::compare::Judging;
use crate::parse;
use crate::run::{PromptArgs, RequestArgs, api_names};

const EXAMPLES: &str = "\
Examples:
  tokentime ab http://127.0.0.1:8000 http://127.0.0.1:8001 --requests 200
  tokentime ab 'llama-server -m big.gguf --port {port}' \\
      'llama-server -m big.gguf -md small.gguf --spec-type draft-simple --port {port}' \\
      --dataset builtin --temperature 0 --concurrency 1,2,4";

/// The flags that each round gets its own value of, or that are not a run's. All take a value.
pub(super) const OWN_FLAGS: [&str; 12] = [
    "--concurrency",
    "--batch",
    "--requests",
    "--rounds",
    "--warmup",
    "--seed",
    "--out",
    "--ready-timeout",
    "--threshold",
    "--fail-if",
    "--format",
    "--output",
];

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Each a URL, or a quoted command that starts a server on {port}. The first is the base
    #[arg(value_name = "ARM", required = true, num_args = 2..=26)]
    pub(super) arms: Vec<String>,
    /// Requests in flight; a list gives a table [default: 1]
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = value_parser!(u32).range(1..))]
    pub(super) concurrency: Vec<u32>,
    /// Waves of this size instead; a list gives a table
    #[arg(long, value_name = "N,…", value_delimiter = ',', conflicts_with = "concurrency", value_parser = value_parser!(u32).range(1..))]
    pub(super) batch: Vec<u32>,
    /// Requests for each arm at each load, rounded up to fill the rounds
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
    pub(super) requests: u32,
    /// How many turns each arm takes at each load
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=1000))]
    pub(super) rounds: u32,
    /// Requests, or a time, before an arm's first round at each load and after each start
    #[arg(long, value_name = "N|TIME", default_value = "1", value_parser = |text: &str| parse::bound(text).map(|_: Bound| text.to_owned()))]
    pub(super) warmup: String,
    /// Decides the prompts [default: a fresh one]
    #[arg(long)]
    pub(super) seed: Option<u64>,
    /// The new folder for each arm's run [default: a dated one under tokentime-runs/]
    #[arg(long, value_name = "DIR")]
    pub(super) out: Option<PathBuf>,
    /// Take settings from a TOML file; flags override them
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Stop each started server after its turn, when they do not fit together
    #[arg(long)]
    pub(super) one_at_a_time: bool,
    /// How long a started server may take to get ready
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = parse::positive_span)]
    pub(super) ready_timeout: Nanos,
    #[command(flatten)]
    _for_each_run: ForEachRun,
    #[command(flatten)]
    pub(super) judging: Judging,
}

/// These are checked here, and passed on to each round as they were typed.
#[derive(clap::Args)]
struct ForEachRun {
    /// The model to ask for [default: each server's first]
    #[arg(long)]
    model: Option<String>,
    /// The endpoint to load [default: chat]
    #[arg(long, value_parser = api_names())]
    api: Option<Api>,
    /// Fail a request that has not ended this long after it was sent [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = parse::positive_span)]
    timeout: Option<Nanos>,
    /// Store the text of prompts and replies too
    #[arg(long)]
    save_text: bool,
    #[command(flatten)]
    prompts: PromptArgs,
    #[command(flatten)]
    request: RequestArgs,
}
