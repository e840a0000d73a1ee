//! `tokentime sim`.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokentime_net::TlsServer;
use tokentime_record::Nanos;
use tokentime_sim::{Config, Costs, Options, Server, Timing};

use crate::exit::{Exit, Result};
use crate::output::say;
use crate::parse;
use crate::signals::Signals;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The port to serve on; 0 takes a free one. The URL goes to standard output
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// The most sequences that run at once; the rest wait [default: 256; with fixed timing, no limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_num_seqs: Option<u32>,
    /// Write a JSON line for each request to this new file: when it arrived and each token left
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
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

    /// Send a sequence's first token this long after it starts, whatever the load
    #[arg(long, value_name = "TIME", value_parser = parse::span, requires = "itl", help_heading = "Fixed timing")]
    #[arg(conflicts_with_all = ["step", "step_per_seq", "prefill_per_token"])]
    ttft: Option<Nanos>,
    /// Send its other tokens this far apart
    #[arg(long, value_name = "TIME", value_parser = parse::span, requires = "ttft", help_heading = "Fixed timing")]
    itl: Option<Nanos>,
}

const EXAMPLES: &str = "\
Examples:
  tokentime sim --max-num-seqs 4 --log served.jsonl
  tokentime sim --ttft 100ms --itl 10ms";

impl Args {
    fn config(&self) -> Config {
        let costs = Costs {
            step: self.step,
            step_per_seq: self.step_per_seq,
            prefill_per_token: self.prefill_per_token,
        };
        let (timing, max_seqs) = match self.ttft.zip(self.itl) {
            Some((first, gap)) => (Timing::Fixed { first, gap }, usize::MAX),
            None => (Timing::Batching(costs), Config::default().max_seqs),
        };
        Config { max_seqs: self.max_num_seqs.map_or(max_seqs, |most| most as usize), timing }
    }
}

pub(crate) fn main(args: &Args) -> Result<Exit> {
    let signals = Signals::install()?;
    let tls = args
        .tls_cert
        .as_ref()
        .zip(args.tls_key.as_ref())
        .map(|(chain, key)| TlsServer::new(chain, key))
        .transpose()?;
    let create = |path: &PathBuf| {
        File::create_new(path)
            .map_err(|e| format!("cannot create {}: {e}; give --log a new file", path.display()))
    };
    let log = args.log.as_ref().map(create).transpose()?;
    let mut server = Server::start(Options { config: args.config(), port: args.port, tls, log })
        .map_err(|error| {
            args.log.iter().for_each(|empty| _ = std::fs::remove_file(empty));
            format!("cannot serve on port {}: {error}; choose another with --port", args.port)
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
