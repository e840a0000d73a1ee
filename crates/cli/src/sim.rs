//! `tokentime sim`.

use std::fs::File;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokentime_frontend::exit::Exit;
use tokentime_frontend::output::say;
use tokentime_frontend::signals::Signals;
use tokentime_net::TlsServer;
use tokentime_record::{Nanos, Tunable};
use tokentime_runner::Result;
use tokentime_runner::predict::{Fitted, model_of};
use tokentime_runner::settings::parse;
use tokentime_sim::{
    Config, Costs, Drafting, Faults, Options, Pauses, Policy, Reporting, Server, Timing,
};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct Args {
    /// The port to serve on; 0 takes a free one. The URL goes to standard output
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// The most sequences that run at once; the rest wait [default: 256; with fixed timing, no limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_num_seqs: Option<u32>,
    /// Keep the pace and the limits of a real server, from its profile or from stored runs
    #[arg(long, value_name = "SOURCE", num_args = 1.., conflicts_with_all = NOT_WITH_A_MODEL)]
    like: Vec<PathBuf>,
    /// Write a JSON line for each request to this new file: when it arrived and each token left
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Write a JSON line for each step of the engine to this new file
    #[arg(long, value_name = "FILE", conflicts_with = "ttft")]
    step_log: Option<PathBuf>,
    /// After a stream's first token, send this many tokens in each event
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    stream_interval: u32,
    /// Run this many replicas of the engine, which take requests in turn [default: 1]
    #[arg(long, visible_alias = "replicas", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_REPLICAS))]
    data_parallel_size: Option<u32>,
    /// The speed of each replica, such as 1,0.5 for a second one that takes twice as long
    #[arg(long, value_name = "FACTORS", value_delimiter = ',', value_parser = speed)]
    replica_speeds: Vec<f64>,
    /// Serve HTTPS with this PEM certificate
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM key of the certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// The time that every step takes
    #[arg(long, value_name = "TIME", default_value = "4ms", value_parser = parse::span, help_heading = "Batching")]
    step: Nanos,
    /// What each decoding sequence adds to a step
    #[arg(long, value_name = "TIME", default_value = "100us", value_parser = parse::span, help_heading = "Batching")]
    step_per_seq: Nanos,
    /// What each token of a new prompt adds to a step
    #[arg(long, value_name = "TIME", default_value = "100us", value_parser = parse::span, help_heading = "Batching")]
    prefill_per_token: Nanos,
    #[command(flatten)]
    batching: BatchingArgs,

    /// Send a sequence's first token this long after it starts, whatever the load
    #[arg(long, value_name = "TIME", value_parser = parse::span, requires = "itl", help_heading = "Fixed timing")]
    #[arg(conflicts_with_all = ["step", "step_per_seq", "prefill_per_token"])]
    ttft: Option<Nanos>,
    /// Send its other tokens this far apart
    #[arg(long, value_name = "TIME", value_parser = parse::span, requires = "ttft", help_heading = "Fixed timing")]
    itl: Option<Nanos>,

    /// Draft this many tokens in each step
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=32), help_heading = "Speculation")]
    draft_tokens: Option<u32>,
    /// The chance that a drafted token is accepted, if those before it were
    #[arg(long, value_name = "SHARE", default_value = "70%", value_parser = parse::share, requires = "draft_tokens", help_heading = "Speculation")]
    acceptance: f64,
    /// What each drafted token adds to a step
    #[arg(long, value_name = "TIME", default_value = "400us", value_parser = parse::span, requires = "draft_tokens", help_heading = "Speculation")]
    draft_cost: Nanos,
    #[command(flatten)]
    causes: CauseArgs,
}

#[derive(clap::Args)]
#[group(conflicts_with = "ttft")]
struct BatchingArgs {
    /// What each 1,000 tokens held by the decoding sequences add to a step
    #[arg(long, value_name = "TIME", value_parser = parse::span, help_heading = "Batching")]
    step_per_1k_context: Option<Nanos>,
    /// What attention adds for each million token pairs; a prompt of N tokens has about N²/2
    #[arg(long, value_name = "TIME", value_parser = parse::span, help_heading = "Batching")]
    prefill_per_1m_pairs: Option<Nanos>,
    /// The most tokens that a step computes; longer prompts go in chunks [default: no limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Batching")]
    max_num_batched_tokens: Option<u32>,
    /// Decode nothing while a prompt can be prefilled, as SGLang does
    #[arg(long, help_heading = "Batching")]
    prefill_first: bool,
    /// Hand out --kv-tokens in whole blocks of this many tokens [default: 1]
    #[arg(long, value_name = "N", requires = "kv_tokens", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Batching")]
    block_size: Option<u32>,
    /// Vary each step's time at random, with this standard deviation, such as 5%
    #[arg(long, value_name = "SHARE", value_parser = parse::share, help_heading = "Batching")]
    noise: Option<f64>,
    /// The seed of the noise [default: 0]
    #[arg(long, value_name = "N", requires = "noise", help_heading = "Batching")]
    seed: Option<u64>,
    /// Stop the whole engine for this long, once in each --pause-every
    #[arg(long, value_name = "TIME", value_parser = parse::positive_span, requires = "pause_every", help_heading = "Batching")]
    pause: Option<Nanos>,
    /// The time from the start of one pause to the start of the next
    #[arg(long, value_name = "TIME", value_parser = parse::positive_span, requires = "pause", help_heading = "Batching")]
    pause_every: Option<Nanos>,
}

impl BatchingArgs {
    fn pauses(&self) -> Result<Option<Pauses>> {
        let Some((length, every)) = self.pause.zip(self.pause_every) else { return Ok(None) };
        if length >= every {
            return Err(format!("a pause of {length} every {every} leaves no time to work; make --pause shorter than --pause-every").into());
        }
        Ok(Some(Pauses { every, length }))
    }
}

/// What a fitted model decides by itself.
const NOT_WITH_A_MODEL: [&str; 13] = [
    "step",
    "step_per_seq",
    "prefill_per_token",
    "step_per_1k_context",
    "prefill_per_1m_pairs",
    "prefill_first",
    "block_size",
    "noise",
    "ttft",
    "draft_tokens",
    "front_end",
    "serial_front_end",
    "replica_speeds",
];
/// Each change of the engine looks at every replica.
const MAX_REPLICAS: i64 = 1024;
const SPEEDS: RangeInclusive<f64> = 0.001..=1000.0;

fn speed(text: &str) -> std::result::Result<f64, String> {
    let speed = text.trim().parse().ok().filter(|speed| SPEEDS.contains(speed));
    speed.ok_or_else(|| format!("give a factor from {} to {}", SPEEDS.start(), SPEEDS.end()))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Things to diagnose")]
struct CauseArgs {
    /// Skip the prefill of a prompt's start that was seen before
    #[arg(long)]
    prefix_cache: bool,
    /// Preempt the newest sequence when the running ones hold more tokens than this
    #[arg(long, value_name = "N", conflicts_with = "ttft", value_parser = clap::value_parser!(u64).range(1..))]
    kv_tokens: Option<u64>,
    /// Delay each request before it reaches the queue
    #[arg(long, value_name = "TIME", value_parser = parse::span)]
    front_end: Option<Nanos>,
    /// Spend this long on each request, one at a time, before the engine sees it
    #[arg(long, value_name = "TIME", value_parser = parse::span)]
    serial_front_end: Option<Nanos>,
    /// Hold each stream until it has ended, as a buffering proxy does
    #[arg(long)]
    buffer: bool,
    /// Stop each reply after N tokens, whatever was asked
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    stop_after: Option<u32>,
    /// Pause a stream for this long after its third token
    #[arg(long, value_name = "TIME", value_parser = parse::span)]
    stall: Option<Nanos>,
    /// End a stream with an error after its third token
    #[arg(long)]
    stream_error: bool,
    /// Close a stream's connection after its third token
    #[arg(long, conflicts_with = "stream_error")]
    truncate: bool,
    /// Let --stall, --stream-error and --truncate strike one request in N
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    every: u64,
    /// Serve no /metrics
    #[arg(long)]
    no_metrics: bool,
    /// Put queue time, prefill time and cached tokens in each reply, as vLLM can
    #[arg(long)]
    per_request_metrics: bool,
}

impl CauseArgs {
    fn faults(&self) -> Faults {
        Faults {
            front_end: self.front_end.unwrap_or_default(),
            serial_front_end: self.serial_front_end.unwrap_or_default(),
            serial_per_1k_tokens: Nanos::ZERO,
            buffer: self.buffer,
            stop_after: self.stop_after,
            stall: self.stall.unwrap_or_default(),
            error: self.stream_error,
            cut: self.truncate,
            every: self.every,
        }
    }
}

const EXAMPLES: &str = "\
Examples:
  tokentime sim --max-num-seqs 4 --log served.jsonl
  tokentime sim --ttft 100ms --itl 10ms
  tokentime sim --like my-server --replicas 2";

impl Args {
    fn replica_speeds(&self) -> Result<Vec<f64>> {
        let replicas = self.data_parallel_size.unwrap_or(1) as usize;
        match self.replica_speeds.len() {
            0 => Ok(vec![1.0; replicas]),
            speeds if speeds == replicas => Ok(self.replica_speeds.clone()),
            speeds => Err(format!("--replica-speeds needs one factor for each replica, but it has {speeds} and --data-parallel-size is {replicas}; make them agree").into()),
        }
    }

    /// The model's own settings, but for the limits and the faults that were given.
    fn config_like(&self, given: Config) -> Result<Config> {
        let Fitted { model, notes } = model_of(&self.like)?;
        notes.iter().for_each(|note| say(note));
        let limits = [
            (Tunable::MaxNumSeqs, self.max_num_seqs.map(u64::from)),
            (Tunable::MaxNumBatchedTokens, self.batching.max_num_batched_tokens.map(u64::from)),
            (Tunable::KvTokens, self.causes.kv_tokens),
            (Tunable::Replicas, self.data_parallel_size.map(u64::from)),
        ];
        let own = model
            .with(
                &limits
                    .into_iter()
                    .filter_map(|(name, value)| Some((name, value? as f64)))
                    .collect(),
            )
            .config(1.0);
        let Faults { front_end, serial_front_end, serial_per_1k_tokens, .. } = own.faults;
        Ok(Config {
            faults: Faults { front_end, serial_front_end, serial_per_1k_tokens, ..given.faults },
            pauses: given.pauses,
            stream_interval: given.stream_interval.max(own.stream_interval),
            prefix_cache: own.prefix_cache || given.prefix_cache,
            ..own
        })
    }

    fn config(&self) -> Result<Config> {
        let batching = &self.batching;
        let costs = Costs {
            step: self.step,
            step_per_seq: self.step_per_seq,
            prefill_per_token: self.prefill_per_token,
            step_per_1k_context: batching.step_per_1k_context.unwrap_or_default(),
            prefill_per_1m_pairs: batching.prefill_per_1m_pairs.unwrap_or_default(),
        };
        let (timing, max_seqs) = match self.ttft.zip(self.itl) {
            Some((first, gap)) => (Timing::Fixed { first, gap }, usize::MAX),
            None => (Timing::Batching(costs), Config::default().max_seqs),
        };
        Ok(Config {
            curves: None,
            plans_ahead: false,
            max_seqs: self.max_num_seqs.map_or(max_seqs, |most| most as usize),
            timing,
            kv_tokens: self.causes.kv_tokens,
            block_tokens: batching.block_size.unwrap_or(1),
            max_batched_tokens: batching.max_num_batched_tokens,
            policy: if batching.prefill_first { Policy::PrefillFirst } else { Policy::Mixed },
            noise: batching.noise.unwrap_or_default(),
            seed: batching.seed.unwrap_or_default(),
            pauses: batching.pauses()?,
            stream_interval: self.stream_interval,
            replica_speeds: self.replica_speeds()?,
            prefix_cache: self.causes.prefix_cache,
            drafting: self.draft_tokens.map(|tokens| Drafting {
                tokens,
                acceptance: self.acceptance,
                decay: 1.0,
                cost: self.draft_cost,
            }),
            faults: self.causes.faults(),
            ..Config::default()
        })
    }
}

/// Creates a log's file, and adds its path to `created`.
fn create_log<'a>(
    path: Option<&'a Path>,
    flag: &str,
    created: &mut Vec<&'a Path>,
) -> Result<Option<File>> {
    let Some(path) = path else { return Ok(None) };
    let file = File::create_new(path)
        .map_err(|e| format!("cannot create {}: {e}; give {flag} a new file", path.display()))?;
    created.push(path);
    Ok(Some(file))
}

fn start<'a>(args: &'a Args, created: &mut Vec<&'a Path>) -> Result<Server> {
    let given = args.config()?;
    let config = if args.like.is_empty() { given } else { args.config_like(given)? };
    let tls = args
        .tls_cert
        .as_ref()
        .zip(args.tls_key.as_ref())
        .map(|(chain, key)| TlsServer::new(chain, key))
        .transpose()?;
    let log = create_log(args.log.as_deref(), "--log", created)?;
    let step_log = create_log(args.step_log.as_deref(), "--step-log", created)?;
    let reporting = Reporting {
        metrics: !args.causes.no_metrics,
        per_request: args.causes.per_request_metrics,
    };
    let options = Options { config, port: args.port, tls, log, step_log, reporting };
    Server::start(options).map_err(|error| {
        format!("cannot serve on port {}: {error}; choose another with --port", args.port).into()
    })
}

pub(crate) fn main(args: &Args) -> Result<Exit> {
    let signals = Signals::install()?;
    let mut created = Vec::new();
    let mut server = start(args, &mut created).inspect_err(|_| {
        // Empty logs would make the corrected command fail too.
        for path in &created {
            _ = std::fs::remove_file(path);
        }
    })?;
    let stopping = signals.defer();
    say(&format!("Simulating. Measure it with `tokentime run {}`; Ctrl-C stops it.", server.url()));
    _ = writeln!(io::stdout(), "{}", server.url());
    while server.is_running() && !stopping.load(Ordering::Relaxed) {
        std::thread::sleep(Duration::from_millis(50));
    }
    server.stop().map_err(|error| format!("the simulator stopped: {error}"))?;
    Ok(Exit::Done)
}

#[test]
fn flags_that_contradict_each_other_are_refused() {
    #[derive(clap::Parser)]
    struct Command {
        #[command(flatten)]
        args: Args,
    }
    let is_accepted = |flags: &str| {
        let argv = std::iter::once("sim").chain(flags.split(' '));
        <Command as clap::Parser>::try_parse_from(argv).is_ok_and(|sim| sim.args.config().is_ok())
    };
    for (flags, want) in [
        ("--pause 250ms --pause-every 2s", true),
        ("--pause 2s --pause-every 2s", false),
        ("--pause 250ms", false),
        ("--replicas 2 --replica-speeds 1,0.5", true),
        ("--replicas 3 --replica-speeds 1,0.5", false),
        ("--replicas 2 --replica-speeds 1,0", false),
        ("--ttft 100ms --itl 10ms --replicas 2 --stream-interval 4", true),
        ("--ttft 100ms --itl 10ms --noise 5%", false),
        ("--prefill-first --max-num-batched-tokens 512 --noise 5%", true),
        ("--block-size 16", false),
    ] {
        assert_eq!(is_accepted(flags), want, "{flags}");
    }
}
