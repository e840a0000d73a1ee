//! Reads a run's files before the server is asked anything, so that a bad one is reported first.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokentime_hub::Download;
use tokentime_record::{Api, Nanos, TimeUnit, names_a_run};
use tokentime_wire::Takes;
use tokentime_workload::{
    AGENT_SYSTEM_TOKENS, Columns, Corpus, Dataset, Images, Limits, LocalTokenizer, OwnQuestion,
    PromptExtras, Replay, Selection, SessionTrace, Tokenizer, Trace, TraceFile, TraceOptions,
    agent_system_prompt, estimated_tokens, is_media_file,
};

use super::workload::inputs_per_request;
use crate::Result;
use crate::settings::Content;
use crate::spec::{BUILTIN_DATASET, PromptSpec, RunSpec};

/// When some entries will be dropped for their length, this many are read for each that is wanted,
const ENTRIES_PER_PROMPT: u64 = 10;
/// and this many more.
const SPARE_ENTRIES: u64 = 1000;
/// A token of synthetic text, with its space.
const BYTES_PER_WORD: u64 = 6;

#[derive(Clone)]
pub(crate) struct Sources {
    pub(crate) dataset: Option<Dataset>,
    /// A trace is either requests or sessions.
    pub(crate) trace: Option<Trace>,
    pub(super) sessions: Option<SessionTrace>,
    /// The lengths that synthetic prompts are drawn from.
    pub(super) pairs: Option<Arc<[(u32, u32)]>>,
    pub(super) corpus: Option<Corpus>,
    pub(super) questions: Arc<[OwnQuestion]>,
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
        let replay = match spec.sessions.replay {
            true => Replay::All,
            false if spec.prompts.prompts_only => Replay::Never,
            false => Replay::Agents,
        };
        Self::load_with(spec, seed, replay)
    }

    /// With `Replay::Never`, every request stands alone.
    pub(crate) fn load_with(spec: &RunSpec, seed: u64, replay: Replay) -> Result<Self> {
        let mut notes = Vec::new();
        let dataset = spec.prompts.dataset.as_deref();
        let dataset =
            dataset.map(|path| open_dataset(path, spec, seed, replay, &mut notes)).transpose()?;
        let trace = spec.load.trace.as_deref();
        let trace = trace.map(|path| open_trace(path, spec, replay, &mut notes)).transpose()?;
        let (trace, sessions) = match trace {
            Some(TraceFile::Requests(trace)) => (Some(trace), None),
            Some(TraceFile::Sessions(sessions)) => (None, Some(sessions)),
            None => (None, None),
        };
        let pairs = spec.prompts.lengths_from.as_deref();
        let pairs = pairs.map(|path| open_lengths(path, spec, &mut notes)).transpose()?;
        let corpus = spec.prompts.corpus.as_deref().map(Corpus::open).transpose()?;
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
            pairs,
            corpus,
            questions: spec
                .answers
                .questions
                .as_deref()
                .map(open_questions)
                .transpose()?
                .unwrap_or_default(),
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

    /// Whether a trace's lengths are a server's counts, with the chat template.
    pub(super) fn counts_template(&self) -> bool {
        self.trace.as_ref().is_some_and(|own| own.counts_template)
            || self.sessions.as_ref().is_some_and(|own| own.counts_template)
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

    pub(super) fn check_audio(&self, takes: Takes) -> Result<()> {
        match self.dataset.as_ref().filter(|_| takes == Takes::Audio).map(Dataset::without_audio) {
            Some(count @ 1..) => Err(format!(
                "{count} of the dataset's entries have no sound file to upload, or several; name the column that holds one with ‹media_column›"
            )
            .into()),
            _ => Ok(()),
        }
    }
}

/// How many of a dataset's entries the run can use.
pub(super) fn wanted(spec: &RunSpec) -> Option<u64> {
    let each = inputs_per_request(spec, spec.named_api().unwrap_or_default()).unwrap_or(1);
    spec.load.requests.filter(|_| spec.load.skip.is_none()).map(|count| count * u64::from(each))
}

pub(super) fn limits(spec: &PromptSpec) -> Option<Limits> {
    let limits = Limits {
        min_tokens: spec.min_tokens,
        max_input_tokens: spec.max_input_tokens,
        max_total_tokens: spec.max_total_tokens,
    };
    Some(limits).filter(|limits| *limits != Limits::default())
}

fn hub_name(path: &Path) -> Option<&str> {
    let text = path.to_str()?;
    text.strip_prefix("hf://datasets/").or(text.strip_prefix("hf:"))
}

/// The path itself, or what is downloaded for a name on the hub.
fn trace_file(path: &Path, notes: &mut Vec<String>) -> Result<PathBuf> {
    let Some(name) = hub_name(path) else { return Ok(path.into()) };
    let mut downloaded = tokentime_hub::trace(name)?;
    notes.extend(downloaded.notes);
    Ok(downloaded.files.swap_remove(0))
}

fn dataset_files(path: &Path, part: Option<&str>) -> Result<Download> {
    Ok(match (hub_name(path), part) {
        (Some(name), Some(part)) => tokentime_hub::dataset(&format!("{name}/{part}"))?,
        (Some(name), None) => tokentime_hub::dataset(name)?,
        _ if path.is_dir() => tokentime_hub::dataset_in(path, part, is_media_file)?,
        (None, Some(_)) if path.exists() => {
            return Err(
                "‹dataset_part› chooses among the files of a folder; leave it out for one file"
                    .into(),
            );
        }
        _ => Download { files: vec![path.into()], notes: Vec::new() },
    })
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
            format: prompts.prompt_format.as_deref().map(str::parse).transpose()?,
            media: match spec.named_api() {
                Some(Api::Transcription) if prompts.media_column.is_empty() => vec!["audio".into()],
                _ => prompts.media_column.clone(),
            },
        },
        turns: prompts.turns.map(|turns| turns as usize),
        replay,
        filters: prompts.filter.clone(),
        audio_length: prompts.audio_length,
        media_folder: prompts.media_folder.clone(),
    };
    if path == Path::new(BUILTIN_DATASET) {
        return Ok(Dataset::builtin(selection));
    }
    let chosen = dataset_files(path, prompts.dataset_part.as_deref())?;
    notes.extend(chosen.notes);
    Ok(Dataset::open_all(&chosen.files, selection)?)
}

/// Whether the trace at `path` gives arrival times. One that cannot be read is taken to.
pub(crate) fn has_times(path: &Path) -> bool {
    !trace_file(path, &mut Vec::new()).is_ok_and(|file| TraceFile::holds_agents(&file))
}

fn open_lengths(path: &Path, spec: &RunSpec, notes: &mut Vec<String>) -> Result<Arc<[(u32, u32)]>> {
    // The times and the blocks are not used, so any unit and size will do.
    let time_unit = (!names_a_run(path)).then_some(TimeUnit::Milliseconds);
    let (filters, block_size) = (spec.prompts.filter.clone(), time_unit.map(|_| 1));
    let options = TraceOptions {
        filters,
        time_unit,
        block_size,
        lengths_only: time_unit.is_some(),
        ..TraceOptions::default()
    };
    let file = trace_file(path, notes)?;
    let TraceFile::Requests(trace) = TraceFile::open(&file, Default::default(), 1.0, &options)?
    else {
        return Err("‹lengths_from› takes a table of requests; give sessions to ‹trace›".into());
    };
    notes.push(format!(
        "Each request's lengths are drawn at random from {} rows of the trace.",
        trace.requests()
    ));
    Ok(trace.pairs())
}

fn open_questions(path: &Path) -> Result<Arc<[OwnQuestion]>> {
    match OwnQuestion::read_all(path)? {
        none if none.is_empty() => Err(format!(
            "{} has no questions; give it rows with `question` and `expected`",
            path.display()
        )
        .into()),
        all => Ok(all.into()),
    }
}

fn open_trace(
    path: &Path,
    spec: &RunSpec,
    replay: Replay,
    notes: &mut Vec<String>,
) -> Result<TraceFile> {
    let load = &spec.load;
    let options = TraceOptions {
        time_column: load.trace_time_column.clone(),
        input_column: load.trace_input_column.clone(),
        output_column: load.trace_output_column.clone(),
        prompt_column: spec.prompts.prompt_column.clone(),
        lengths_only: spec.prompts.token_ids
            && !names_a_run(path)
            && !TraceFile::holds_agents(path),
        time_unit: load.trace_time_unit,
        block_size: load.trace_block_size,
        filters: spec.prompts.filter.clone(),
    };
    let file = trace_file(path, notes)?;
    let window = load.trace_window.unwrap_or_default();
    let mut trace = match TraceFile::open(&file, window, load.trace_speed.unwrap_or(1.0), &options)?
    {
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
    let images = match spec.images {
        Some(most) => Some(Images::Made {
            fewest: spec.min_images.unwrap_or(most),
            most,
            sizes: spec.image_size(),
        }),
        None if spec.image.is_empty() => None,
        None => Some(Images::open(&spec.image)?),
    };
    Ok(PromptExtras { system, images, position: spec.media_position.unwrap_or_default() })
}
