//! Chooses the tokenizer, and makes a run's phases: their prompts and their schedules.

use std::sync::{Arc, OnceLock};

use tokentime_engine::{Client, Phase, ServerTokenizer};
use tokentime_record::{Api, Arrival, Lengths, Load, Manifest, Workload};
use tokentime_wire::{Dialect, Takes};
use tokentime_workload::{
    Dataset, PromptStream, Quiz, Schedule, SessionStream, Shape, Supply, Synthetic, Tokenizer,
    Trace, Usage, arrival_times, estimated_tokens, grouped, openings, ramped, stretched,
    typical_arrivals, with_number,
};

use super::sessions::{self, Finishing};
use super::sources::{Sources, limits, wanted};
use super::target::Target;
use super::warmup::{self, Warmup};
use super::workload::{DEFAULT_TOKENS, request_ramp};
use super::{capacity, chat_template, context, questions};
use crate::Result;
use crate::spec::RunSpec;

const SERVER: &str = "the server's tokenizer";
const ENGINE: &str = "the engine's tokenizer";
/// Counting more before a run would take too long.
const MAX_WITHIN_LIMITS: u64 = 10_000;
/// A transcript ends by itself, so its limit only has to be out of the way.
const TRANSCRIPT_TOKENS: u32 = 1024;

type Counter = Option<Arc<dyn Tokenizer>>;

/// What a run measures.
enum Measured {
    Prompts(PromptStream),
    Sessions(SessionStream),
}

/// The parts of the warm-up, and last the measurement. What was chosen is written into `manifest`.
pub(crate) fn phases(
    mut sources: Sources,
    spec: &RunSpec,
    target: Option<&Target>,
    template: Option<Arc<OnceLock<i64>>>,
    manifest: &mut Manifest,
) -> Result<Vec<Phase>> {
    let (partition, seed, skip) =
        (manifest.partition(), manifest.seed, spec.load.skip.unwrap_or(0));
    manifest.notes.extend_from_slice(&sources.notes);
    capacity::check_prompts(&partition.of_workload(&manifest.workload), sources.prompt_bytes())?;
    let pairs = sources.pairs.clone();
    let mut shape = Shape { template, partition, pairs, ..shape(&manifest.workload) };
    let max_tokens = context::fit(&mut sources, spec, &shape, manifest)?;
    let (maker, tokenizer) = maker(&sources, spec, target, manifest)?;
    if let Some(tokenizer) = tokenizer.as_ref().filter(|_| spec.prompts.include_start_token) {
        shape.template = Some(Arc::new(OnceLock::from(i64::from(tokenizer.added_tokens()?))));
    }
    let package = Arc::new(packaging(spec, manifest)?);
    manifest.workload.prompts.tokenizer =
        tokenizer.as_ref().map(|tokenizer| match &spec.prompts.tokenizer {
            Some(name) if tokenizer.is_local() => name.clone(),
            _ if target.is_none() => ENGINE.into(),
            _ => SERVER.into(),
        });
    let recorded = sources
        .trace
        .as_ref()
        .map(Trace::schedule)
        .or_else(|| sources.sessions.as_ref()?.schedule());
    // A file's prompts cannot be written anew, so they get a number.
    let label = manifest.workload.prompts.text_seed.filter(|_| sources.dataset.is_some());
    let extras = std::mem::take(&mut sources.extras);
    let own_questions = sources.questions.clone();
    // A model has no answers.
    manifest.workload.questions.take_if(|_| sources.is_for_model);
    let measured = measured(sources, spec, (maker.clone(), tokenizer), shape.clone(), manifest)?;

    let workload = &mut manifest.workload;
    if spec.load.warmup.is_none() {
        warmup::set_default(workload, manifest.targets.len());
    }
    let own = partition.of_workload(workload);
    let pick = |all: Schedule| -> Schedule { Box::new(partition.pick(all)) };
    // A synthetic warm-up neither uses up a file's prompts nor leaves them in a cache.
    let warmup = Warmup {
        workload: &own,
        shape: Shape { template: None, ..shape },
        prompts: &|shape| {
            package(extras.clone().add_to(maker.clone().stream(true, skip, shape), seed))
        },
    };
    let mut phases = match spec.load.warmup {
        Some(_) => warmup.given(arrivals(workload.load, seed, None).map(pick)),
        None => warmup.by_default(),
    };
    let schedule = recorded.or(schedule(spec, workload, seed)).map(pick);
    let finish_question = {
        let (extras, package) = (extras.clone(), package.clone());
        move |prompts| package(extras.clone().add_to(prompts, seed))
    };
    let change =
        move |prompt| extras.add_to_prompt(label.into_iter().fold(prompt, with_number), seed);
    match measured {
        Measured::Prompts(prompts) => {
            let prompts = package(Box::new(prompts.map(move |prompt| prompt.map(&change))));
            phases.push(Phase { schedule, ..Phase::new(own.load, own.bound, own.grace, prompts) });
        }
        Measured::Sessions(sessions) => {
            let finishing = Finishing {
                change: Arc::new(change),
                max_pause: spec.sessions.max_think_time,
                max_tokens,
            };
            phases.extend(finishing.phases(sessions, &own, partition, schedule)?);
        }
    }
    let quiz = Quiz { maker, own: own_questions, is_plain_text: own.sends_plain_text() };
    questions::add_to(&mut phases, quiz, Box::new(finish_question), &own, partition);
    Ok(phases)
}

/// What turns finished prompts into those of requests: the chat template, and then their grouping.
fn packaging(
    spec: &RunSpec,
    run: &mut Manifest,
) -> Result<impl Fn(PromptStream) -> PromptStream + Send + Sync + use<>> {
    let template = chat_template::choose(spec, run)?;
    let Workload { api, prompts, body, .. } = &run.workload;
    let query = body.get("query").and_then(|query| query.as_str()).filter(|_| *api == Api::Rerank);
    let query_tokens =
        query.map_or(0, |query| spec.prompts.query_tokens.unwrap_or(estimated_tokens(query)));
    let size = prompts.inputs_per_request;
    Ok(move |mut prompts| {
        if let Some(template) = template.clone() {
            prompts = template.apply_to(prompts);
        }
        match size {
            Some(size) => grouped(prompts, size, query_tokens),
            None => prompts,
        }
    })
}

/// What writes synthetic text, and what counts the measured prompts.
fn maker(
    sources: &Sources,
    spec: &RunSpec,
    target: Option<&Target>,
    run: &Manifest,
) -> Result<(Arc<Synthetic>, Counter)> {
    let (local, prompts) = (sources.local.clone(), &run.workload.prompts);
    let tokenizer = if prompts.token_ids { local } else { tokenizer(local, spec, target)? };
    let synthetic = |tokenizer| {
        let maker = match sources.is_for_model {
            true => Synthetic::new(run.seed, None).map(Synthetic::without_text),
            false => Synthetic::new(run.seed, tokenizer),
        };
        maker.map(|own| Arc::new(own.with_text_seed(prompts.text_seed)))
    };
    if let Some(dataset) = &sources.dataset {
        let tokenizer = tokenizer.filter(|tokenizer| dataset.suits(&**tokenizer, wanted(spec)));
        return Ok((synthetic(None)?, tokenizer));
    }
    if let Some(corpus) = sources.corpus.clone().filter(|_| !sources.is_for_model) {
        let corpus = match &tokenizer {
            Some(tokenizer) => corpus.counted(&**tokenizer)?,
            None => corpus,
        };
        let maker = Synthetic::new(run.seed, None)?.with_text_seed(prompts.text_seed);
        return Ok((Arc::new(maker.with_corpus(corpus)), tokenizer));
    }
    let maker = synthetic(tokenizer.clone())?;
    if maker.tokenizes_each_prompt() && spec.prompts.tokenizer.is_none() && target.is_some() {
        // Fitting every prompt would load the server that is being measured.
        return Ok((synthetic(None)?, None));
    }
    Ok((maker, tokenizer))
}

fn measured(
    sources: Sources,
    spec: &RunSpec,
    (maker, tokenizer): (Arc<Synthetic>, Counter),
    shape: Shape,
    manifest: &mut Manifest,
) -> Result<Measured> {
    let (skip, takes) = (spec.load.skip.unwrap_or(0), Dialect::of(manifest.workload.api).takes);
    Ok(match (sources.dataset, sources.trace, sources.sessions, manifest.workload.conversations) {
        (Some(dataset), ..) => from_dataset(dataset, tokenizer, spec, manifest)?,
        (_, Some(trace), ..) => {
            manifest.notes.extend(trace.notes());
            Measured::Prompts(trace.prompts(maker, skip, shape))
        }
        (_, _, Some(trace), _) => {
            manifest.notes.extend(trace.notes(spec.sessions.max_think_time));
            Measured::Sessions(trace.stream(maker, skip, shape, takes == Takes::Messages))
        }
        (.., Some(each)) => {
            let (pauses, is_agent) = (sessions::pauses(spec), spec.prompts.is_agent());
            Measured::Sessions(maker.sessions(skip, shape, each.turns, pauses, is_agent))
        }
        _ => Measured::Prompts(maker.stream(false, skip, shape)),
    })
}

fn shape(Workload { prompts, .. }: &Workload) -> Shape {
    let or_default =
        |lengths: &Option<Lengths>| lengths.clone().unwrap_or(Lengths::Fixed(DEFAULT_TOKENS));
    Shape {
        prefixes: prompts.prefixes,
        token_ids: prompts.token_ids,
        ..Shape::new(or_default(&prompts.input_tokens), or_default(&prompts.output_tokens))
    }
}

fn arrivals(load: Load, seed: u64, exactly: Option<u64>) -> Option<Schedule> {
    let Load::Open { rate, arrival, .. } = load else { return None };
    Some(match exactly.filter(|_| arrival != Arrival::Constant) {
        Some(count) => stretched(rate, arrival, seed, count),
        None => Box::new(arrival_times(rate, arrival, seed)),
    })
}

fn schedule(spec: &RunSpec, workload: &Workload, seed: u64) -> Option<Schedule> {
    let Load::Open { rate, arrival, .. } = workload.load else {
        return Some(openings(workload.load.slots()?, workload.ramp?));
    };
    let within = workload.bound.duration.map(|duration| (rate * duration.secs()) as u64 + 1);
    let count = workload.bound.requests.into_iter().chain(within).min();
    let even = match spec.load.arrival_cycle {
        Some(cycle) => typical_arrivals(rate, arrival, seed, cycle),
        None => arrivals(workload.load, seed, count.filter(|_| spec.load.exact_rate))?,
    };
    Some(match (request_ramp(&spec.load), workload.ramp) {
        (Some(ramp), _) => ramp.apply(even),
        (None, Some(ramp)) => ramped(even, rate, ramp),
        (None, None) => even,
    })
}

fn tokenizer(local: Counter, spec: &RunSpec, target: Option<&Target>) -> Result<Counter> {
    let choice = spec.prompts.tokenizer.as_deref();
    let may_ask =
        |target: &&Target| matches!(choice, None | Some("server")) && target.obstacle.is_none();
    let Some(target) = target.filter(may_ask) else { return Ok(local) };
    match ServerTokenizer::new(
        Client::new(target.route.clone())?,
        target.models.first().map(String::as_str),
    ) {
        Ok(tokenizer) => Ok(Some(Arc::new(tokenizer))),
        Err(_) if choice.is_none() => Ok(None),
        Err(failure) => Err(format!(
            "the server's /tokenize failed: {failure}; give ‹tokenizer› a file or a hub name"
        )
        .into()),
    }
}

fn from_dataset(
    mut dataset: Dataset,
    tokenizer: Counter,
    spec: &RunSpec,
    manifest: &mut Manifest,
) -> Result<Measured> {
    let Manifest { workload, notes, shard, .. } = manifest;
    let output = workload.prompts.output_tokens.clone();
    let dialect = Dialect::of(workload.api);
    let takes_output_lengths = output.is_none() && dialect.limit.is_some();
    if tokenizer.is_none() && takes_output_lengths && dataset.has_replies() {
        notes.push("The lengths of the dataset's replies are estimated, at four bytes a token; ‹tokenizer› makes them exact.".into());
    }
    if let Some(limits) = limits(&spec.prompts) {
        let dropped = dataset.keep_within(
            limits,
            tokenizer.as_deref(),
            output.as_ref(),
            wanted(spec).unwrap_or(MAX_WITHIN_LIMITS),
        )?;
        let causes =
            Vec::from_iter(dropped.iter().map(|(why, count)| format!("{count} with {why}")))
                .join("; ");
        if dataset.kept() == 0 {
            return Err(format!("none of the dataset's entries is within the limits on length: {causes}; loosen them").into());
        }
        notes.extend((!dropped.is_empty()).then(|| {
            format!(
                "Kept {} of the dataset's entries, and on the way dropped {causes}.",
                dataset.kept()
            )
        }));
    }
    let each = u64::from(workload.prompts.inputs_per_request.unwrap_or(1));
    if spec.prompts.no_repeat || (spec.load.requests.is_none() && spec.load.duration.is_none()) {
        let once = (dataset.kept() / each).max(1);
        workload.bound.requests = Some(workload.bound.requests.unwrap_or(u64::MAX).min(once));
    }
    let fallback = if dialect.takes == Takes::Audio { TRANSCRIPT_TOKENS } else { DEFAULT_TOKENS };
    let usage = Usage {
        requests: workload.bound.requests.map(|count| count * each),
        skip: spec.load.skip,
        turns: spec.prompts.turns,
        takes_output_lengths,
        default_output_tokens: fallback,
        sends_messages: dialect.takes == Takes::Messages,
    };
    notes.extend(dataset.notes(&usage));
    workload.prompts.dataset_format = Some(dataset.format(&usage));
    shard.iter_mut().for_each(|shard| shard.dataset_hash = Some(dataset.hash()));
    let (seed, skip, partition) = (manifest.seed, spec.load.skip, manifest.partition());
    let media_position = spec.prompts.media_position.unwrap_or_default();
    let supply =
        Supply { tokenizer, fixed: output, fallback, seed, skip, partition, media_position };
    Ok(match manifest.workload.conversations {
        Some(each) => Measured::Sessions(dataset.sessions(supply, each.think)?),
        None => Measured::Prompts(dataset.stream(supply)?),
    })
}
