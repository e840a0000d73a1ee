//! Readies one of our workloads for an engine in this process, which its caller then plays.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args as _, Command};
use serde_json::{Map, Value};
use tokentime_engine::{Pacer, Phase};
use tokentime_net::Clock;
use tokentime_record::{Api, Client, Manifest, Server};
use tokentime_workload::LocalTokenizer;

use super::sources::Sources;
use super::{Args, new_folder, prompts, setup, workload};
use crate::config;
use crate::exit::Result;

/// These mean something only on a connection.
const NEED_A_SERVER: [&str; 21] = [
    "url",
    "api_key",
    "header",
    "no_stream",
    "limit_field",
    "http2",
    "ca_cert",
    "metrics_url",
    "no_metrics",
    "perf_metrics",
    "dcgm_url",
    "gpus",
    "turns",
    "cancel",
    "images",
    "image",
    "include_template",
    "workers",
    "timeout",
    "shard",
    "start_at",
];

pub struct OwnEngine {
    pub model: Option<String>,
    pub software: Option<String>,
    /// The text of its `tokenizer.json`.
    pub tokenizer: Option<String>,
    pub has_chat_template: bool,
}

pub struct Offline {
    pub folder: PathBuf,
    pub manifest: Manifest,
    pub save_text: bool,
    /// Sampling options and extra fields, with any secret that the manifest hides.
    pub body: Map<String, Value>,
    phases: Vec<Phase>,
    burst: usize,
}

impl Offline {
    pub fn new(words: &[String], engine: OwnEngine) -> Result<Self> {
        let (mut args, words) = crate::embed::run_args(words)?;
        check(&args, &words)?;
        args.in_process = true;
        let (folder, seed) = (new_folder(&args)?, super::seed_or_fresh(args.load.seed));
        let mut sources = Sources::load(&args, seed)?;
        if let Some(text) = engine.tokenizer.filter(|_| args.prompts.tokenizer.is_none()) {
            // Without it lengths are estimates, which the report then says.
            sources.local = LocalTokenizer::parse(&text).ok().map(|own| Arc::new(own) as _);
        }
        let plain = (!engine.has_chat_template).then_some(Api::Completions);
        let workload = workload::resolve(&args, plain, &sources)?;
        let mut manifest = setup::manifest(&args, Vec::new(), &workload, seed, Clock::start());
        // No command line could repeat it.
        manifest.command.clear();
        manifest.client = Client::here();
        manifest.server = Server {
            model: args.model.first().cloned().or(engine.model),
            software: engine.software,
            in_process: true,
            engine: args.engine.given(),
            ..Server::default()
        };
        let burst = sources.trace.as_ref().map_or(0, |trace| trace.burst());
        let phases = prompts::phases(sources, &args, None, None, &mut manifest)?;
        let phases = phases.into_iter().filter(|phase| !phase.bound.is_empty()).rev().collect();
        Ok(Self { folder, manifest, save_text: args.save_text, body: workload.body, phases, burst })
    }

    /// The warm-up, if there is one, and then the measurement.
    pub fn next_phase(&mut self) -> Option<Pacer> {
        let workload = &self.manifest.workload;
        Some(Pacer::new(self.phases.pop()?, workload.load, workload.grace, self.burst))
    }
}

fn check(args: &Args, words: &[String]) -> Result<()> {
    let given = config::settings(&Args::augment_args(Command::new("run")), words);
    let named = given.iter().map(|(id, _)| id.as_str()).find(|id| NEED_A_SERVER.contains(id));
    let other_api = args.api.is_some_and(|api| !matches!(api, Api::Chat | Api::Completions));
    let refused = named
        .or(other_api.then_some("that api"))
        .or((args.model.len() > 1).then_some("a second model"));
    refused.map_or(Ok(()), |what| {
        Err(format!("{what} needs a server; leave it out for an engine in this process").into())
    })
}
