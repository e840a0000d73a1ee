//! trtllm-bench's flags, except those that describe its engine.

use std::path::PathBuf;

use clap::{ValueEnum, value_parser};
use tokentime_frontend::output::say;
use tokentime_runner::{Result, RunSpec};

use super::engine::EngineArgs;
use crate::bench::Server;

// These come before the command's name.
#[derive(clap::Args, Default, PartialEq)]
#[command(rename_all = "snake_case")]
pub(in crate::bench) struct GlobalArgs {
    /// Where the model's files are, for trtllm-bench's report
    #[arg(long, value_name = "PATH")]
    pub(super) model_path: Option<String>,
    /// The model's branch, tag or commit, for trtllm-bench's report
    #[arg(long, value_name = "NAME")]
    pub(super) revision: Option<String>,
    /// trtllm-bench's working folder; the run is stored under it
    #[arg(long, short, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// trtllm-bench's log level; from warning up, no progress is shown
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<LogLevel>,
    /// Accepted because it only permits: tokentime sends no usage data
    #[arg(long)]
    telemetry: bool,
    /// Send no usage data, which is always so
    #[arg(long)]
    no_telemetry: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
#[value(rename_all = "snake_case")]
enum LogLevel {
    InternalError,
    Error,
    Warning,
    Info,
    Verbose,
    Debug,
    Trace,
}

impl GlobalArgs {
    pub(in crate::bench) const MISPLACED: &str = "--model_path, --revision, --workspace, --log_level \
        and --[no-]telemetry are for `bench throughput` and `bench latency --dataset` alone; remove them";

    pub(in crate::bench) fn is_any_given(&self) -> bool {
        *self != Self::default()
    }

    pub(super) fn shows_progress(&self) -> bool {
        self.log_level.is_none_or(|level| level >= LogLevel::Info)
    }

    pub(super) fn say_if_log_level_adds_nothing(&self) {
        if self.log_level > Some(LogLevel::Info) {
            say("--log_level adds nothing beyond info. The stored run has every request's times.");
        }
    }

    pub(super) fn set_folder(&self, spec: &mut RunSpec) -> Result<()> {
        let Some(workspace) = &self.workspace else { return Ok(()) };
        if spec.out.is_some() {
            return Err("--workspace and --out both say where to store the run; give one".into());
        }
        spec.out = Some(workspace.join(spec.folder()));
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(rename_all = "snake_case")]
pub(in crate::bench) struct ThroughputArgs {
    /// JSON Lines with `input_ids` or `prompt`, and `output_tokens`
    #[arg(long, value_name = "FILE")]
    pub(super) dataset: PathBuf,
    /// The most requests in flight; 0 or less is no limit
    #[arg(long, value_name = "N", default_value_t = -1, allow_negative_numbers = true)]
    pub(super) concurrency: i64,
    /// Stream the replies, which TTFT and TPOT need
    #[arg(long)]
    pub(super) streaming: bool,
    /// Write each reply's text to this file
    #[arg(long, value_name = "FILE")]
    pub(super) output_json: Option<PathBuf>,
    #[command(flatten)]
    pub(super) shared: SharedArgs,
    #[command(flatten)]
    pub(super) server: Server,
}

#[derive(clap::Args)]
#[command(next_help_heading = "trtllm-bench's flags")]
pub(in crate::bench) struct LatencyArgs {
    /// Stand in for `trtllm-bench latency`, and stream this file's requests: JSON Lines with
    /// `input_ids` or `prompt`, and `output_tokens`
    #[arg(long, value_name = "FILE")]
    pub(in crate::bench) dataset: Option<PathBuf>,
    /// The most requests in flight; 0 or less is no limit
    #[arg(long, value_name = "N", default_value_t = 1, allow_negative_numbers = true)]
    #[arg(requires = "dataset")]
    pub(super) concurrency: i64,
    #[command(flatten)]
    pub(super) shared: SharedArgs,
}

#[derive(clap::Args)]
pub(super) struct SharedArgs {
    #[command(flatten)]
    pub(super) load: LoadArgs,
    #[command(flatten)]
    unsupported: UnsupportedArgs,
    #[command(flatten)]
    pub(super) engine: EngineArgs,
}

#[derive(clap::Args)]
#[group(requires = "dataset")]
#[command(rename_all = "snake_case")]
pub(super) struct LoadArgs {
    /// Send at most this many of its requests; 0 is all
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) num_requests: u64,
    /// Stop sending after this long, if requests are left
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..))]
    pub(super) duration: Option<u32>,
    /// Requests to run first, untimed
    #[arg(long, value_name = "N", default_value_t = 2)]
    pub(super) warmup: u32,
    /// A YAML file with lines such as `temperature: 0.7` [default: greedy sampling]
    #[arg(long, value_name = "FILE")]
    pub(super) sampler_options: Option<PathBuf>,
    /// Write the report to this file
    #[arg(long, value_name = "FILE")]
    pub(super) report_json: Option<PathBuf>,
    /// Write each request's times to this file
    #[arg(long, value_name = "FILE")]
    pub(super) request_json: Option<PathBuf>,
}

// These are parsed so that each can be refused with its own reason.
#[derive(clap::Args)]
#[group(requires = "dataset")]
#[command(rename_all = "snake_case")]
struct UnsupportedArgs {
    /// Only -1, which ignores the end of a sequence, is supported
    #[arg(long, value_name = "ID", default_value_t = -1, allow_negative_numbers = true)]
    eos_id: i64,
    /// Only 1 is supported
    #[arg(long, value_name = "N", default_value_t = 1)]
    beam_width: u32,
    #[arg(long, hide = true)]
    iteration_log: Option<PathBuf>,
    #[arg(long, hide = true)]
    modality: Option<String>,
    #[arg(long, hide = true)]
    image_data_format: Option<String>,
    #[arg(long, hide = true)]
    data_device: Option<String>,
}

impl SharedArgs {
    pub(super) fn refuse_unsupported(&self) -> Result<()> {
        const NO_MEDIA: &str = "a dataset's media files are not sent. \
            For prompts with images, use `tokentime run --images N` or `--image FILE`";
        let given = &self.unsupported;
        let refusals = [
            (
                given.eos_id != -1,
                "--eos_id other than -1",
                "the server decides which token ends a reply. To let replies end there, \
                 put `ignore_eos: false` in the file of --sampler_options",
            ),
            (
                given.beam_width != 1,
                "--beam_width other than 1",
                "several beams cannot be timed as one reply",
            ),
            (
                given.iteration_log.is_some(),
                "--iteration_log",
                "only the engine can write that log. Remove it: the run stores the server's \
                 Prometheus metrics, and `tokentime run --perf-metrics` adds its queue times",
            ),
            (given.modality.is_some(), "--modality", NO_MEDIA),
            (given.image_data_format.is_some(), "--image_data_format", NO_MEDIA),
            (given.data_device.is_some(), "--data_device", NO_MEDIA),
        ];
        match refusals.into_iter().find(|(is_given, ..)| *is_given) {
            Some((_, flag, reason)) => Err(format!("{flag} is not supported: {reason}").into()),
            None => Ok(()),
        }
    }
}
