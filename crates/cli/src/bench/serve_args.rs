//! The flags of `vllm bench serve`, with its defaults.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{ArgAction, value_parser};
use tokentime_formats::VllmOptions;
use tokentime_record::RampCurve;
use tokentime_runner::settings::parse;

use super::Server;
use super::serve::{Data, backend_names};

/// As in argparse, a flag may be cut short, and the last of two wins.
#[derive(clap::Args)]
#[group(id = "serve")]
#[command(infer_long_args = true, args_override_self = true)]
pub(super) struct Args {
    /// Which API to use
    #[arg(long, alias = "endpoint-type", default_value = "openai", value_parser = PossibleValuesParser::new(backend_names()))]
    pub(super) backend: String,
    /// The path of that API
    #[arg(long, value_name = "PATH", default_value = "/v1/completions")]
    pub(super) endpoint: String,
    /// The name to ask the server for, if not --model
    #[arg(long, value_name = "NAME")]
    pub(super) served_model_name: Option<String>,
    /// A tokenizer.json, its folder or a hub name [default: the server's /tokenize]
    #[arg(long, value_name = "WHICH")]
    pub(super) tokenizer: Option<String>,
    /// Accepted because it only permits: no model's code is ever run
    #[arg(long)]
    pub(super) trust_remote_code: bool,
    /// Changes nothing: the server's own tokenizer counts, or a tokenizer.json
    #[arg(long, value_name = "MODE", default_value = "auto")]
    pub(super) tokenizer_mode: String,
    /// Use no tokenizer; lengths are then estimates
    #[arg(long)]
    pub(super) skip_tokenizer_init: bool,
    /// Adapters to ask for, instead of the model
    #[arg(long, value_name = "NAME", num_args = 1.., action = ArgAction::Set)]
    pub(super) lora_modules: Vec<String>,
    /// How each request gets its adapter
    #[arg(long, default_value = "random", value_parser = ["random", "round-robin"])]
    pub(super) lora_assignment: String,
    /// Wait this long for the server to start, and then send it one untimed request
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    pub(super) ready_check_timeout_sec: u32,
    /// Run the server's own profiler during the measurement
    #[arg(long)]
    pub(super) profile: bool,
    /// Trust any certificate
    #[arg(long)]
    pub(super) insecure: bool,
    /// Show no progress
    #[arg(long)]
    pub(super) disable_tqdm: bool,
    #[command(flatten)]
    pub(super) unsupported: Unsupported,
    #[command(flatten)]
    pub(super) load: Load,
    #[command(flatten)]
    pub(super) data: Data,
    #[command(flatten)]
    pub(super) request: Request,
    #[command(flatten)]
    pub(super) result: Saving,
    #[command(flatten)]
    pub(super) server: Server,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Load")]
pub(super) struct Load {
    /// How many prompts to send; -1 is all that a file has
    #[arg(long, value_name = "N", allow_negative_numbers = true, default_value_t = 1000)]
    pub(super) num_prompts: i32,
    /// Requests a second; inf sends all at once
    #[arg(long, value_name = "R", default_value = "inf")]
    pub(super) request_rate: f64,
    /// The shape of the gaps between requests: 1 is Poisson, inf is even
    #[arg(long, value_name = "SHAPE", default_value_t = 1.0)]
    pub(super) burstiness: f64,
    /// The most requests in flight
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(super) max_concurrency: Option<u32>,
    /// Requests to run first, untimed
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) num_warmups: u32,
    /// Decides prompts and arrival times
    #[arg(long, default_value_t = 0)]
    pub(super) seed: u64,
    /// Raise the rate with each request, instead of --request-rate
    #[arg(long, value_parser = ["linear", "exponential"], requires_all = ["ramp_up_start_rps", "ramp_up_end_rps"])]
    ramp_up_strategy: Option<String>,
    /// The rate at the first request
    #[arg(long, value_name = "R", value_parser = parse::within(0.0, 1e6))]
    ramp_up_start_rps: Option<f64>,
    /// The rate at the last
    #[arg(long, value_name = "R", value_parser = parse::within(0.0, 1e6))]
    ramp_up_end_rps: Option<f64>,
}

impl Load {
    /// Its curve, and its first and last rate.
    pub(super) fn ramp(&self) -> Option<(RampCurve, f64, f64)> {
        let is_linear = self.ramp_up_strategy.as_ref()? == "linear";
        let curve = if is_linear { RampCurve::Linear } else { RampCurve::Exponential };
        Some((curve, self.ramp_up_start_rps?, self.ramp_up_end_rps?))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Requests")]
pub(super) struct Request {
    /// Make the model go on to the length asked for; always so for random prompts
    #[arg(long)]
    pub(super) ignore_eos: bool,
    /// Sent with each request
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    pub(super) temperature: Option<f64>,
    /// Sent with each request
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    pub(super) top_p: Option<f64>,
    /// Sent with each request
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    pub(super) min_p: Option<f64>,
    /// Sent with each request
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    pub(super) frequency_penalty: Option<f64>,
    /// Sent with each request
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    pub(super) presence_penalty: Option<f64>,
    /// Sent with each request
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    pub(super) repetition_penalty: Option<f64>,
    /// Sent with each request
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub(super) top_k: Option<i32>,
    /// Sent with each request to the completions API
    #[arg(long, value_name = "N")]
    pub(super) logprobs: Option<u32>,
    /// Only 1 is supported
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(super) best_of: u32,
    /// More fields for each request
    #[arg(long, value_name = "JSON")]
    pub(super) extra_body: Option<String>,
    /// Extra headers
    #[arg(long, value_name = "NAME=VALUE", num_args = 0..)]
    pub(super) header: Vec<String>,
    /// Send the header X-Request-Id, with this and the request's number
    #[arg(long, value_name = "TEXT")]
    pub(super) request_id_prefix: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Result")]
pub(super) struct Saving {
    /// The latencies to report [default: ttft,tpot,itl, or e2el where nothing is generated]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = PossibleValuesParser::new(VllmOptions::metric_names()))]
    pub(super) percentile_metrics: Vec<String>,
    /// The percentiles to report
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "99", value_parser = parse::within(0.0, 100.0))]
    pub(super) metric_percentiles: Vec<f64>,
    /// Limits in milliseconds, such as ttft:200 tpot:50 e2el:5000
    #[arg(long, value_name = "NAME:MS", num_args = 1..)]
    pub(super) goodput: Vec<String>,
    /// Write a result file
    #[arg(long)]
    pub(super) save_result: bool,
    /// Put each request's times and text in it
    #[arg(long)]
    pub(super) save_detailed: bool,
    /// Add a line to the file instead of replacing it
    #[arg(long)]
    pub(super) append_result: bool,
    /// The folder for the file
    #[arg(long, value_name = "DIR")]
    pub(super) result_dir: Option<PathBuf>,
    /// Its name [default: vLLM's, from the load, the model and the date]
    #[arg(long, value_name = "FILE")]
    pub(super) result_filename: Option<PathBuf>,
    /// More keys for the file
    #[arg(long, value_name = "KEY=VALUE", num_args = 0..)]
    pub(super) metadata: Vec<String>,
    /// A name for the run, which starts the name of the file
    #[arg(long)]
    pub(super) label: Option<String>,
    /// Write tokentime's page of charts beside the result file
    #[arg(long)]
    pub(super) plot_timeline: bool,
}

/// They are declared so that each is refused with its reason.
#[derive(clap::Args)]
pub(super) struct Unsupported {
    #[arg(long, hide = true)]
    use_beam_search: bool,
    #[arg(long, hide = true, default_value_t = 0.0)]
    probe_request_rate: f64,
    #[arg(long, hide = true)]
    no_self_timed: bool,
    #[arg(long, hide = true)]
    bfcl_categories: Option<String>,
    #[arg(long, hide = true)]
    timeline_itl_thresholds: Option<String>,
    #[arg(long, hide = true)]
    plot_dataset_stats: bool,
}

impl Unsupported {
    pub(super) fn refuse(&self) -> Result<(), String> {
        let flags = [
            (
                "--use-beam-search",
                self.use_beam_search,
                "several beams cannot be timed as one stream, and vLLM's client ignores it too. Remove it",
            ),
            (
                "--probe-request-rate",
                self.probe_request_rate > 0.0,
                "a run has one kind of request. Beside this one, start `tokentime run URL --input-tokens 1 --output-tokens 1 --rate R`",
            ),
            (
                "--no-self-timed",
                self.no_self_timed,
                "a trace is replayed at its own times. `tokentime run --lengths-from FILE` takes only its lengths, and `--trace FILE --trace-speed X` changes its pace",
            ),
            (
                "--bfcl-categories",
                self.bfcl_categories.is_some(),
                "its tools are not in OpenAI's form. `tokentime run --dataset FILE` sends each entry's `messages` with its `tools`",
            ),
            (
                "--timeline-itl-thresholds",
                self.timeline_itl_thresholds.is_some(),
                "the page of --plot-timeline finds the long gaps by itself. Remove it",
            ),
            (
                "--plot-dataset-stats",
                self.plot_dataset_stats,
                "no such picture is drawn. `tokentime report RUN --format csv` gives each request's lengths",
            ),
        ];
        match flags.into_iter().find(|&(_, is_given, _)| is_given) {
            Some((flag, _, reason)) => Err(format!("{flag} is not supported: {reason}")),
            None => Ok(()),
        }
    }
}
