//! `tokentime calibrate`: ordinary runs of growing load, checked against the simulator's log.

mod step;

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use clap::ValueEnum;
use tokentime_frontend::exit::Exit;
use tokentime_frontend::output::{check_output, deliver, say};
use tokentime_frontend::signals::Signals;
use tokentime_net::Limits;
use tokentime_report::{Calibration, CalibrationLimit};
use tokentime_runner::Result;

const STREAMS: [u32; 10] = [16, 256, 512, 1024, 1536, 2048, 3072, 4096, 6144, 8192];
/// Below this share of the planned token rate, the simulator was the limit.
const KEPT_UP: f64 = 0.85;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum FormatName {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(
    after_help = "It takes under a minute, and loads only a simulator of its own on 127.0.0.1."
)]
pub(crate) struct Args {
    /// Try no more streams than this; each brings 50 tokens a second
    #[arg(long, value_name = "N", default_value_t = 8192, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    max_streams: u32,
    /// What to print
    #[arg(long, value_enum, default_value = "text")]
    format: FormatName,
    /// Write the result to this file instead of standard output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub(crate) fn main(args: &Args, program: &[std::ffi::OsString]) -> Result<Exit> {
    check_output(args.output.as_deref(), None)?;
    let signals = Signals::install()?;
    let interrupt = signals.defer();
    let cores = tokentime_record::Client::here().cores;
    let mut result = Calibration {
        schema: 1,
        cores,
        steps: Vec::new(),
        best: None,
        limit: CalibrationLimit::MaxStreams,
    };
    for streams in
        STREAMS.into_iter().filter(|&streams| streams < args.max_streams).chain([args.max_streams])
    {
        if Limits::of_this_machine().check(streams.into(), 1, 0).is_err() {
            result.limit = CalibrationLimit::Machine;
            break;
        }
        say(&format!("Measuring {streams} simulated streams."));
        let step = step::measure(streams, program);
        if interrupt.load(Ordering::Relaxed) {
            result.limit = CalibrationLimit::Interrupted;
            break;
        }
        let step = step?;
        result.steps.push(step.clone());
        if step.client_limited {
            result.limit = CalibrationLimit::Client;
            break;
        }
        if result.best.insert(step).tokens_per_s < KEPT_UP * step::planned_rate(streams) {
            result.limit = CalibrationLimit::Simulator;
            break;
        }
    }
    let text = if args.format == FormatName::Json {
        serde_json::to_string_pretty(&result)? + "\n"
    } else {
        result.text()
    };
    deliver(args.output.as_deref(), |out| out.write_all(text.as_bytes()))?;
    Ok(if result.limit == CalibrationLimit::Interrupted { Exit::Interrupted } else { Exit::Done })
}
