//! `tokentime bench throughput`, and `latency` with a dataset: trtllm-bench's load, sent to a server.

mod engine;
mod flags;
mod sampler;

use std::path::Path;

use tokentime_formats::{trtllm_console, trtllm_report};
use tokentime_frontend::exit::Exit;
use tokentime_frontend::output::{ForeignFormat, deliver, say, write_foreign};
use tokentime_record::{Api, Nanos};
use tokentime_runner::{Result, RunSpec};
use tokentime_workload::{Dataset, Selection};

pub(super) use flags::{GlobalArgs, LatencyArgs, ThroughputArgs};

use super::{Server, TIMEOUT, stand_in, warmup_of};
use flags::SharedArgs;

/// What either command asks for.
struct Benchmark<'a> {
    global: &'a GlobalArgs,
    shared: &'a SharedArgs,
    dataset: &'a Path,
    /// 0 or less is no limit.
    concurrency: i64,
    streams: bool,
    output_json: Option<&'a Path>,
}

pub(super) fn throughput(
    args: &ThroughputArgs,
    global: &GlobalArgs,
    model: Option<&String>,
) -> Result<Exit> {
    let benchmark = Benchmark {
        global,
        shared: &args.shared,
        dataset: &args.dataset,
        concurrency: args.concurrency,
        streams: args.streaming,
        output_json: args.output_json.as_deref(),
    };
    benchmark.run(&args.server, model)
}

pub(super) fn latency(
    args: &LatencyArgs,
    server: &Server,
    global: &GlobalArgs,
    model: Option<&String>,
) -> Result<Exit> {
    let dataset = args.dataset.as_deref().ok_or("trtllm-bench's latency needs --dataset")?;
    if args.concurrency != 1 {
        say("trtllm-bench's latency limits its engine to batches of 1, so further requests wait. \
             To measure the same, start the server with a largest batch of 1.");
    }
    let benchmark = Benchmark {
        global,
        shared: &args.shared,
        dataset,
        concurrency: args.concurrency,
        streams: true,
        output_json: None,
    };
    benchmark.run(server, model)
}

impl Benchmark<'_> {
    fn run(&self, server: &Server, model: Option<&String>) -> Result<Exit> {
        self.shared.refuse_unsupported()?;
        let mut spec = server.spec("", model);
        self.set_load(&mut spec)?;
        sampler::set_sampling(self.shared.load.sampler_options.as_deref(), &mut spec.request)?;
        self.global.set_folder(&mut spec)?;
        engine::describe(&self.shared.engine, self.global, &mut spec)?;
        self.global.say_if_log_level_adds_nothing();
        let files = [
            ("--report_json", self.shared.load.report_json.as_deref()),
            ("--request_json", self.shared.load.request_json.as_deref()),
            ("--output_json", self.output_json),
        ];
        let formats =
            [ForeignFormat::Trtllm, ForeignFormat::TrtllmRequests, ForeignFormat::TrtllmOutputs];
        stand_in(&spec, self.global.shows_progress(), &files, &|run, summary| {
            for ((_, file), format) in files.into_iter().zip(formats) {
                if file.is_some() && summary.requests.ok > 0 {
                    deliver(file, |out| write_foreign(format, run, out))?;
                }
            }
            Ok(trtllm_console(&trtllm_report(run)))
        })
    }

    fn set_load(&self, spec: &mut RunSpec) -> Result<()> {
        let load = &self.shared.load;
        let only_first = Selection { max_prompts: Some(1), ..Selection::default() };
        let found = Dataset::open(self.dataset, only_first)?.found;
        let requests = if load.num_requests == 0 { found } else { load.num_requests.min(found) };
        match self.concurrency {
            limit @ 1.. => spec.load.concurrency = Some(limit.try_into().unwrap_or(u32::MAX)),
            _ => spec.load.batch = Some(requests.try_into().unwrap_or(u32::MAX)),
        }
        if let Some(seconds) = load.duration {
            spec.load.duration = Some(Nanos::from_secs(seconds.into()));
            // trtllm-bench waits for every request that it has sent.
            spec.load.grace = Some(TIMEOUT);
        }
        spec.api = Some(Api::Completions);
        spec.save_text = load.request_json.is_some() || self.output_json.is_some();
        spec.load.requests = Some(requests);
        spec.load.warmup = warmup_of(load.warmup.into());
        spec.prompts.dataset = Some(self.dataset.into());
        spec.prompts.no_shuffle = true;
        spec.request.no_stream = !self.streams;
        Ok(())
    }
}
