//! The flags of `tokentime run`, as typed. `workload` and `target` resolve them.

mod load;
mod prompts;
mod request;

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tokentime_record::Api;
use tokentime_wire::APIS;

use super::shard::ShardArgs;
use crate::engine::EngineArgs;
use crate::output::OutputArgs;
use crate::slo::SloArgs;
pub(crate) use load::{ArrivalName, LoadArgs};
pub(crate) use prompts::PromptArgs;
pub(crate) use request::{LimitName, RequestArgs, WatchArgs};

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

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The server, with or without /v1; requests take turns among several [default: the built-in simulator]
    pub(crate) url: Vec<String>,
    /// The model to ask for; requests take turns among several, such as LoRA adapters [default: the server's first]
    #[arg(long, value_delimiter = ',')]
    pub(crate) model: Vec<String>,
    /// The API to load [default: the one that the URL names, or chat]
    #[arg(long, value_parser = api_names())]
    pub(crate) api: Option<Api>,
    /// Take settings from a TOML file, or repeat a stored run; flags override them
    #[arg(long, visible_alias = "repeat", value_name = "FILE|DIR")]
    config: Option<PathBuf>,
    /// Show the workload, and send no generation request
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// The new folder to store the run in [default: a dated one under tokentime-runs/]
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// Store the text of prompts and replies too
    #[arg(long)]
    pub(crate) save_text: bool,
    /// Show no progress
    #[arg(long)]
    pub(crate) no_progress: bool,
    #[command(flatten)]
    pub(crate) load: LoadArgs,
    #[command(flatten)]
    pub(crate) prompts: PromptArgs,
    #[command(flatten)]
    pub(crate) request: RequestArgs,
    #[command(flatten)]
    pub(crate) watch: WatchArgs,
    #[command(flatten)]
    pub(crate) sharding: ShardArgs,
    #[command(flatten)]
    pub(crate) slo: SloArgs,
    #[command(flatten)]
    pub(crate) output: OutputArgs,
    #[command(flatten)]
    pub(crate) engine: EngineArgs,
    /// With no URL, the load is for an engine in this process and not for the simulator.
    #[arg(skip)]
    pub(super) in_process: bool,
}

pub(crate) fn api_names() -> impl TypedValueParser<Value = Api> {
    let named =
        |name: String| APIS.into_iter().find(|api| api.to_string() == name).unwrap_or_default();
    PossibleValuesParser::new(APIS.map(|api| api.to_string())).map(named)
}
