//! Readies a workload to be played on a model of the server, which needs only lengths and times.

use std::sync::{Arc, OnceLock};

use tokentime_engine::Phase;
use tokentime_model::Model;
use tokentime_net::Clock;
use tokentime_record::{Api, Bound, Client, Manifest};

use super::sources::Sources;
use super::{prompts, workload};
use crate::{Result, RunSpec};

pub(crate) struct ModelSetup {
    pub(crate) manifest: Manifest,
    pub(crate) phase: Phase,
    /// What the chat template adds to each turn.
    pub(crate) template_tokens: u32,
    /// Of the system prompt, which every request starts with.
    pub(crate) system_tokens: u32,
}

impl ModelSetup {
    pub(crate) fn new(
        spec: &RunSpec,
        seed: u64,
        mut sources: Sources,
        model: &Model,
    ) -> Result<Self> {
        let workload = workload::resolve(spec, None, workload::DEFAULT_DURATION, &sources)?;
        if matches!(
            workload.api,
            Api::Embeddings | Api::ChatEmbeddings | Api::Rerank | Api::Transcription
        ) {
            return Err(lacks(&format!("requests of the {} API", workload.api)));
        }
        let mut manifest = super::manifest(spec, &workload, seed, Clock::start());
        (manifest.client, manifest.server) = (Client::here(), model.described_server());
        let system_tokens = sources.system_tokens;
        sources.extras = Default::default();
        if sources.local.is_none() && (sources.dataset.is_some() || spec.prompts.system.is_some()) {
            manifest.notes.push("The lengths of texts are estimated, at four bytes a token; ‹tokenizer› makes them exact.".into());
        }
        let template_tokens =
            if workload.api == Api::Completions { 0 } else { model.template_tokens };
        let template = workload
            .prompts
            .includes_template
            .then(|| Arc::new(OnceLock::from(i64::from(template_tokens))));
        sources.is_for_model = true;
        let phase = prompts::phases(sources, spec, None, template, &mut manifest)?.pop();
        if manifest.workload.prompts.has_media() {
            return Err(lacks("images, video or sound"));
        }
        // A model needs no warm-up.
        manifest.workload.warmup = Bound { requests: Some(0), duration: None };
        manifest.workload.warmup_wave = None;
        Ok(Self {
            manifest,
            phase: phase.ok_or("there is nothing to play")?,
            template_tokens,
            system_tokens,
        })
    }
}

fn lacks(what: &str) -> crate::Error {
    format!("the model is of text generation, and cannot predict {what}; measure those with `tokentime run` or `tokentime sweep`").into()
}
