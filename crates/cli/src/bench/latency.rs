//! `tokentime bench latency`: one batch of random ids after another.

use std::path::PathBuf;

use clap::value_parser;
use tokentime_formats::{vllm_latency, vllm_latency_console};
use tokentime_frontend::exit::Exit;
use tokentime_frontend::output::deliver_text;
use tokentime_record::Lengths;
use tokentime_runner::Result;

use super::{Server, only, stand_in, trtllm, warmup_of};

#[derive(clap::Args)]
#[group(id = "latency")]
pub(super) struct Args {
    #[command(flatten)]
    vllm: VllmArgs,
    #[command(flatten)]
    pub(super) trtllm: trtllm::LatencyArgs,
    #[command(flatten)]
    pub(super) server: Server,
}

#[derive(clap::Args)]
#[command(next_help_heading = "vLLM's flags (without --dataset)")]
#[group(conflicts_with = "dataset")]
struct VllmArgs {
    /// Tokens in each prompt
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u32).range(1..))]
    input_len: u32,
    /// Tokens in each reply
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = value_parser!(u32).range(1..))]
    output_len: u32,
    /// Requests sent together
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..))]
    batch_size: u32,
    /// Batches to run first, untimed
    #[arg(long, value_name = "N", default_value_t = 10)]
    num_iters_warmup: u32,
    /// Batches to time
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = value_parser!(u32).range(1..))]
    num_iters: u32,
    /// Replies for each prompt; only 1 is supported
    #[arg(long, default_value_t = 1)]
    n: u32,
    /// Decides the prompts [default: a fresh one]
    #[arg(long)]
    seed: Option<u64>,
    /// Write the latencies to this file
    #[arg(long, value_name = "FILE")]
    output_json: Option<PathBuf>,
}

pub(super) fn main(args: &Args, model: Option<&String>) -> Result<Exit> {
    let Args { vllm: args, server, .. } = args;
    only("--n", args.n, 1)?;
    let requests = |batches: u32| u64::from(batches) * u64::from(args.batch_size);
    let mut spec = server.spec("", model);
    spec.prompts.token_ids = true;
    spec.prompts.input_tokens = Some(Lengths::Fixed(args.input_len));
    spec.prompts.output_tokens = Some(Lengths::Fixed(args.output_len));
    spec.load.batch = Some(args.batch_size);
    spec.load.requests = Some(requests(args.num_iters));
    spec.load.warmup = warmup_of(requests(args.num_iters_warmup));
    spec.load.seed = args.seed;
    (spec.request.temperature, spec.request.top_p) = (Some(1.0), Some(1.0));
    stand_in(&spec, true, &[("--output-json", args.output_json.as_deref())], &|_, summary| {
        let result = vllm_latency(summary);
        if let Some(file) = &args.output_json {
            deliver_text(Some(file), &format!("{result:#}\n"))?;
        }
        Ok(vllm_latency_console(&result))
    })
}
