//! Readies one of our workloads for an engine in this process, which its caller then plays.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Map, Value};
use tokentime_engine::{FollowUp, Pacer, Phase};
use tokentime_net::Clock;
use tokentime_record::{Api, Client, Manifest, Question, RunWriter, Server};
use tokentime_workload::{LocalTokenizer, Replay};

use crate::setup::sources::Sources;
use crate::setup::{self, prompts, workload};
use crate::{Result, RunSpec};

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
    follow_up: Option<FollowUp>,
    burst: usize,
}

impl Offline {
    /// `spell` spells the settings that the run's notes mention.
    pub fn new(spec: &RunSpec, engine: OwnEngine, spell: impl Fn(&str) -> String) -> Result<Self> {
        spec.check_without_server()?;
        spec.check()?;
        let folder = spec.folder();
        RunWriter::check_unused(&folder)?;
        let seed = spec.load.seed_or_fresh();
        let mut sources = Sources::load_with(spec, seed, Replay::Never)?;
        if let Some(text) = engine.tokenizer.filter(|_| spec.prompts.tokenizer.is_none()) {
            // Without it lengths are estimates, which the report then says.
            sources.local = LocalTokenizer::parse(&text).ok().map(|own| Arc::new(own) as _);
        }
        let plain = (!engine.has_chat_template).then_some(Api::Completions);
        let workload = workload::resolve(spec, plain, workload::DEFAULT_DURATION, &sources)?;
        let mut manifest = setup::manifest(spec, &workload, seed, Clock::start());
        manifest.client = Client::here();
        manifest.server = Server {
            model: spec.model.first().cloned().or(engine.model),
            software: engine.software.map(Into::into),
            in_process: true,
            engine: spec.engine.given(),
            ..Server::default()
        };
        let burst = sources.burst();
        let phases = prompts::phases(sources, spec, None, None, &mut manifest)?;
        setup::make_storable(&mut manifest, spec, spell);
        // An engine in this process drops a request at once, so nothing is left after a cutoff.
        let is_needed = |phase: &Phase| !phase.bound.is_empty() && !phase.only_after_cutoff;
        let phases = phases.into_iter().filter(is_needed).rev().collect();
        Ok(Self {
            folder,
            manifest,
            save_text: spec.save_text,
            body: workload.body,
            phases,
            follow_up: None,
            burst,
        })
    }

    /// The parts of the warm-up, the measurement, and then what the `graded` questions call for.
    pub fn next_phase(&mut self, graded: impl FnOnce() -> Vec<Question>) -> Option<Pacer> {
        let mut phase = self.phases.pop().or_else(|| self.follow_up.as_mut()?(graded()))?;
        self.follow_up = phase.follow_up.take().or(self.follow_up.take());
        Some(Pacer::new(phase, self.burst))
    }
}
