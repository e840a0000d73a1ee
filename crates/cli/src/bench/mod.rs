//! `tokentime bench`: other tools' flags, turned into a run's spec, and their output made from it.

mod latency;
mod serve;
mod serve_args;
mod trtllm;

use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, Command, Subcommand};
use tokentime_formats::Measured;
use tokentime_frontend::config::Given;
use tokentime_frontend::destination::{self, Output};
use tokentime_frontend::exit::Exit;
use tokentime_frontend::explain;
use tokentime_frontend::output::deliver_text;
use tokentime_frontend::signals::Signals;
use tokentime_frontend::tables::Measuring;
use tokentime_frontend::terminal::Terminal;
use tokentime_record::{Bound, Nanos, Run};
use tokentime_runner::Result;
use tokentime_runner::RunSpec;
use tokentime_runner::settings::Values;
use tokentime_summary::Summary;

use crate::run;

/// vLLM's client waits this long, and trtllm-bench for ever.
const TIMEOUT: Nanos = Nanos::from_secs(6 * 3600);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The model to ask for [default: the server's first]
    #[arg(long, short, global = true)]
    model: Option<String>,
    #[command(flatten)]
    trtllm: trtllm::GlobalArgs,
    #[command(subcommand)]
    tool: Tool,
}

#[derive(Subcommand)]
enum Tool {
    /// Takes the flags of `vllm bench serve` and of benchmark_serving.py
    Serve(Box<serve_args::Args>),
    /// Takes the flags of `vllm bench latency`, or with --dataset those of `trtllm-bench latency`
    Latency(Box<latency::Args>),
    /// Takes the flags of `trtllm-bench throughput`, and sends its dataset to a server
    Throughput(Box<trtllm::ThroughputArgs>),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
struct Server {
    /// The server's URL, instead of --host and --port
    #[arg(long, visible_alias = "url", value_name = "URL")]
    base_url: Option<String>,
    #[arg(hide = true, conflicts_with = "base_url")]
    bare_url: Option<String>,
    /// The server's host
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The server's port
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// The new folder to store the run in [default: a dated one under tokentime-runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Server {
    /// The part of the spec that says where requests go.
    fn spec(&self, endpoint: &str, model: Option<&String>) -> RunSpec {
        let is_bare_ipv6 = self.host.parse::<std::net::Ipv6Addr>().is_ok();
        let host = if is_bare_ipv6 { format!("[{}]", self.host) } else { self.host.clone() };
        let base = self
            .base_url
            .clone()
            .or(self.bare_url.clone())
            .unwrap_or(format!("http://{host}:{}", self.port));
        let (path, query) = base.split_at(base.find('?').unwrap_or(base.len()));
        let path = path.trim_end_matches('/');
        let root =
            path.strip_suffix("/v1").filter(|_| endpoint.starts_with("/v1/")).unwrap_or(path);
        let mut spec = RunSpec {
            url: vec![format!("{root}{endpoint}{query}")],
            model: model.iter().flat_map(|names| names.split(',')).map(String::from).collect(),
            out: self.out.clone(),
            ..RunSpec::default()
        };
        spec.load.timeout = Some(TIMEOUT);
        spec
    }
}

pub(crate) fn main(args: &Args) -> Result<Exit> {
    match &args.tool {
        Tool::Throughput(own) => trtllm::throughput(own, &args.trtllm, args.model.as_ref()),
        Tool::Latency(own) if own.trtllm.dataset.is_some() => {
            trtllm::latency(&own.trtllm, &own.server, &args.trtllm, args.model.as_ref())
        }
        _ if args.trtllm.is_any_given() => Err(trtllm::GlobalArgs::MISPLACED.into()),
        Tool::Serve(own) => serve::main(own, args.model.as_ref()),
        Tool::Latency(own) => latency::main(own, args.model.as_ref()),
    }
}

/// Makes the run. `finish` writes the other tool's files and gives its console output, which our
/// findings follow.
fn stand_in(
    spec: &RunSpec,
    shows_progress: bool,
    outputs: &[Output],
    finish: &dyn Fn(&Measured, &Summary) -> Result<String>,
) -> Result<Exit> {
    let folder = spec.folder();
    destination::reserve(outputs, Some(&folder))?;
    let report = |run: Run| {
        let analysis = explain::analysed(&run)?;
        let theirs = finish(&Measured::new(&run, &analysis), &analysis.summary)?;
        deliver_text(
            None,
            &format!("{theirs}\n{}", tokentime_report::explanation_only(&analysis)),
        )?;
        Ok(Exit::of_runs([&analysis.summary].into_iter()))
    };
    let mut display = Values::default();
    if !shows_progress {
        display.add("no_progress", None::<String>);
    }
    let given = Given::new(Measuring::Run, display)?;
    let mut terminal = Terminal::new(&given, Signals::install()?);
    run::measure_and_report(spec, &folder, &mut terminal, &report)
}

fn warmup_of(requests: u64) -> Option<Bound> {
    Some(Bound { requests: Some(requests), duration: None })
}

/// A flag that only `value` is supported for.
fn only<T: PartialEq + std::fmt::Display>(flag: &str, given: T, value: T) -> Result<()> {
    match given == value {
        true => Ok(()),
        false => Err(format!("{flag} {given} is not supported; only {value} is").into()),
    }
}

/// Both tools' users write `--num_prompts` for `--num-prompts`, and the other way round.
pub(crate) fn with_both_spellings(command: Command) -> Command {
    let respell = |arg: Arg| match arg.get_long().filter(|name| name.contains(['-', '_'])) {
        Some(name) => {
            let other =
                if name.contains('-') { name.replace('-', "_") } else { name.replace('_', "-") };
            arg.alias(other)
        }
        None => arg,
    };
    command.mut_args(respell).mut_subcommands(with_both_spellings)
}

/// A flag of the original tool is no typing mistake, so it gets no guess at what was meant.
pub(crate) fn name_the_flag(error: clap::Error, words: &[String]) -> clap::Error {
    let is_bench = words.first().is_some_and(|word| word == "bench");
    match error
        .get(ContextKind::InvalidArg)
        .filter(|_| is_bench && error.kind() == ErrorKind::UnknownArgument)
    {
        Some(flag) => clap::Error::raw(
            ErrorKind::UnknownArgument,
            format!(
                "`tokentime bench` does not take {flag} here, and will not ignore it. Remove it, or spell it out if it is cut short; --help lists what is supported.\n"
            ),
        ),
        None => error,
    }
}
