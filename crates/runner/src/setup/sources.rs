//! Reads a run's files before the server is asked anything, so that a bad one is reported first.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokentime_hub::{Download, HubError};
use tokentime_record::Nanos;
use tokentime_workload::{
    AGENT_SYSTEM_TOKENS, Columns, Dataset, Images, Limits, LocalTokenizer, PromptExtras, Replay,
    Selection, SessionTrace, Tokenizer, Trace, TraceFile, TraceOptions, agent_system_prompt,
    estimated_tokens,
};

use crate::Result;
use crate::settings::Content;
use crate::spec::{BUILTIN_DATASET, LoadSpec, PromptSpec, RunSpec};

/// When some entries will be dropped for their length, this many are read for each that is wanted,
const ENTRIES_PER_PROMPT: u64 = 10;
/// and this many more.
const SPARE_ENTRIES: u64 = 1000;
/// A token of synthetic text, with its space.
const BYTES_PER_WORD: u64 = 6;

#[derive(Clone)]
pub(crate) struct Sources {
    pub(super) dataset: Option<Dataset>,
    /// A trace is either requests or sessions.
    pub(crate) trace: Option<Trace>,
    pub(super) sessions: Option<SessionTrace>,
    pub(crate) local: Option<Arc<dyn Tokenizer>>,
    pub(super) extras: PromptExtras,
    /// The length of the system prompt.
    pub(super) system_tokens: u32,
    /// What was chosen on the hub.
    pub(super) notes: Vec<String>,
    /// Synthetic prompts need only their lengths.
    pub(super) is_for_model: bool,
}

impl Sources {
    pub(crate) fn load(spec: &RunSpec, seed: u64) -> Result<Self> {
        Self::load_with(spec, seed, if spec.sessions.replay { Replay::All } else { Replay::Agents })
    }

    /// With `Replay::Never`, every request stands alone.
    pub(crate) fn load_with(spec: &RunSpec, seed: u64, replay: Replay) -> Result<Self> {
        let mut notes = Vec::new();
        let dataset = spec.prompts.dataset.as_deref();
        let dataset =
            dataset.map(|path| open_dataset(path, spec, seed, replay, &mut notes)).transpose()?;
        let trace = spec.load.trace.as_deref();
        let trace =
            trace.map(|path| open_trace(path, &spec.load, replay, &mut notes)).transpose()?;
        let (trace, sessions) = match trace {
            Some(TraceFile::Requests(trace)) => (Some(trace), None),
            Some(TraceFile::Sessions(sessions)) => (None, Some(sessions)),
            None => (None, None),
        };
        let local = match spec.prompts.tokenizer.as_deref() {
            None | Some("server" | "none") => None,
            Some(path) if Path::new(path).exists() => Some(LocalTokenizer::open(path.as_ref())?),
            Some(name) => Some(LocalTokenizer::open(&tokentime_hub::tokenizer(name)?)?),
        };
        let extras = extras(&spec.prompts)?;
        let system_tokens = match (&extras.system, &local) {
            (Some(text), Some(tokenizer)) => tokenizer.count(text)?,
            (Some(_), None) if spec.prompts.system.is_none() => AGENT_SYSTEM_TOKENS,
            (text, _) => text.as_deref().map_or(0, estimated_tokens),
        };
        Ok(Self {
            dataset,
            trace,
            sessions,
            local: local.map(|tokenizer| Arc::new(tokenizer) as _),
            extras,
            system_tokens,
            notes,
            is_for_model: false,
        })
    }

    /// How many requests or sessions a trace starts, and the time of the last.
    pub(super) fn arrivals(&self) -> Option<(u64, Nanos)> {
        let of_sessions = || {
            let starts = self.sessions.as_ref()?.starts()?;
            Some((starts.len() as u64, *starts.last()?))
        };
        self.trace.as_ref().map(|trace| (trace.requests(), trace.span())).or_else(of_sessions)
    }

    /// About what the files put in each prompt.
    pub(super) fn prompt_bytes(&self) -> u64 {
        let traced =
            self.sessions.as_ref().map_or(0, |trace| trace.mean_input_tokens() * BYTES_PER_WORD);
        self.dataset.as_ref().map_or(traced, Dataset::mean_bytes) + self.extras.bytes()
    }

    /// The most of those that are due within a second.
    pub(crate) fn burst(&self) -> usize {
        let of_sessions = || self.sessions.as_ref().map_or(0, SessionTrace::burst);
        self.trace.as_ref().map_or_else(of_sessions, Trace::burst)
    }

    pub(super) fn has_token_ids(&self, spec: &RunSpec) -> bool {
        spec.prompts.token_ids || self.dataset.as_ref().is_some_and(Dataset::has_token_ids)
    }
}

/// How many of a dataset's entries the run can use.
pub(super) fn wanted(spec: &RunSpec) -> Option<u64> {
    spec.load.requests.filter(|_| spec.load.skip.is_none())
}

pub(super) fn limits(spec: &PromptSpec) -> Option<Limits> {
    let limits = Limits {
        min_tokens: spec.min_tokens,
        max_input_tokens: spec.max_input_tokens,
        max_total_tokens: spec.max_total_tokens,
    };
    Some(limits).filter(|limits| *limits != Limits::default())
}

/// The path itself, or the files that `download` gets for a name on the hub.
fn local_files(
    path: &Path,
    download: fn(&str) -> std::result::Result<Download, HubError>,
    notes: &mut Vec<String>,
) -> Result<Vec<PathBuf>> {
    let text = path.to_str().unwrap_or_default();
    let Some(name) = text.strip_prefix("hf://datasets/").or(text.strip_prefix("hf:")) else {
        return Ok(vec![path.into()]);
    };
    let downloaded = download(name)?;
    notes.extend(downloaded.notes);
    Ok(downloaded.files)
}

fn open_dataset(
    path: &Path,
    spec: &RunSpec,
    seed: u64,
    replay: Replay,
    notes: &mut Vec<String>,
) -> Result<Dataset> {
    let prompts = &spec.prompts;
    let with_spares = |count: u64| match limits(prompts) {
        Some(_) => count * ENTRIES_PER_PROMPT + SPARE_ENTRIES,
        None => count,
    };
    let selection = Selection {
        max_prompts: wanted(spec).map(with_spares),
        seed: (!prompts.no_shuffle).then_some(seed),
        columns: Columns {
            prompt: prompts.prompt_column.clone(),
            output: prompts.output_column.clone(),
        },
        turns: prompts.turns.map(|turns| turns as usize),
        replay,
    };
    if path == Path::new(BUILTIN_DATASET) {
        return Ok(Dataset::builtin(selection));
    }
    Ok(Dataset::open_all(&local_files(path, tokentime_hub::dataset, notes)?, selection)?)
}

/// Whether the trace at `path` gives arrival times. One that cannot be read is taken to.
pub(crate) fn has_times(path: &Path) -> bool {
    let files = local_files(path, tokentime_hub::trace, &mut Vec::new());
    !files.is_ok_and(|files| TraceFile::holds_agents(&files[0]))
}

fn open_trace(
    path: &Path,
    load: &LoadSpec,
    replay: Replay,
    notes: &mut Vec<String>,
) -> Result<TraceFile> {
    let options = TraceOptions {
        time_column: load.trace_time_column.clone(),
        input_column: load.trace_input_column.clone(),
        output_column: load.trace_output_column.clone(),
        time_unit: load.trace_time_unit,
        block_size: load.trace_block_size,
    };
    let files = local_files(path, tokentime_hub::trace, notes)?;
    let window = load.trace_window.unwrap_or_default();
    let mut trace =
        match TraceFile::open(&files[0], window, load.trace_speed.unwrap_or(1.0), &options)? {
            TraceFile::Requests(trace) => trace,
            _ if replay == Replay::Never => return Err("a Weka trace needs a server".into()),
            sessions => return Ok(sessions),
        };
    let makes_sessions = replay != Replay::Never && trace.has_parents();
    trace.cut(load.requests.filter(|_| !makes_sessions), load.duration);
    trace.check_size(path)?;
    if !makes_sessions {
        return Ok(TraceFile::Requests(trace));
    }
    let mut sessions = trace.into_sessions();
    sessions.cut(load.requests.unwrap_or(u64::MAX));
    Ok(TraceFile::Sessions(sessions))
}

fn extras(spec: &PromptSpec) -> Result<PromptExtras> {
    let system = match spec.system.as_deref().and_then(|text| Content::TextOrFile.file(text)) {
        Some(file) => Some(PromptExtras::read_system(file)?),
        None if spec.system.is_none() && spec.is_agent() => Some(agent_system_prompt()?),
        None => spec.system.clone(),
    };
    let (width, height) = spec.image_size();
    let images = match spec.images {
        Some(count) => Some(Images::Made { count, width, height }),
        None if spec.image.is_empty() => None,
        None => Some(Images::open(&spec.image)?),
    };
    Ok(PromptExtras { system, images })
}
