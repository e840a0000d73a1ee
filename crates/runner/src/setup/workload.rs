//! Resolves a spec into the workload that the manifest records.

use std::path::PathBuf;

use tokentime_record::{
    Api, Arrival, Bound, Cancel, Lengths, Load, Nanos, Prefixes, Prompts, Ramp, TextHash, Workload,
};
use tokentime_wire::{Dialect, Field, Framing, Structure};
use tokentime_workload::{Dataset, RequestRamp, rerank_query};

use super::sources::Sources;
use super::{body, sessions};
use crate::Result;
use crate::spec::{ArrivalKind, BUILTIN_DATASET, LoadSpec, RunSpec, check_workload};

pub(super) const DEFAULT_TOKENS: u32 = 128;
const DEFAULT_QUERY_TOKENS: u32 = 32;
const DEFAULT_DOCUMENTS: u32 = 8;
const DEFAULT_BURSTINESS: f64 = 0.5;
/// A fast server has shown what one request at a time can show by then.
const DEFAULT_REQUESTS: u64 = 100;
pub(crate) const DEFAULT_DURATION: Nanos = Nanos::from_secs(30);
const SIMULATED_DURATION: Nanos = Nanos::from_secs(3);

/// `named` is the API whose endpoint the URL names.
pub(crate) fn resolve(
    spec: &RunSpec,
    named: Option<Api>,
    default_duration: Nanos,
    sources: &Sources,
) -> Result<Workload> {
    let token_ids = sources.has_token_ids(spec);
    let api = spec.api.or(named).unwrap_or(if token_ids { Api::Completions } else { Api::Chat });
    let dialect = Dialect::of(api);
    let load = load(&spec.load, sources);
    let mut body = body::resolve(&spec.request)?;
    if api == Api::Rerank && !body.contains_key("query") {
        let query = rerank_query(spec.prompts.query_tokens.unwrap_or(DEFAULT_QUERY_TOKENS))?;
        body.insert("query".into(), query.into());
    }
    let is_builtin = spec.prompts.dataset.as_deref() == Some(BUILTIN_DATASET.as_ref());
    // The built-in prompts have no lengths, and are there to be answered naturally.
    let sets_lengths = (!is_builtin || spec.prompts.output_tokens.is_some())
        && dialect.has_field(Field::IgnoreEos);
    let workload = Workload {
        api,
        stream: !spec.request.no_stream && dialect.framing != Framing::None,
        load,
        bound: bound(&spec.load, load, default_duration, sources),
        warmup: spec.load.warmup(),
        warmup_wave: None,
        grace: spec.load.grace(),
        timeout: spec.load.timeout(),
        prompts: Prompts {
            token_ids,
            inputs_per_request: inputs_per_request(spec, api),
            ..prompts(spec, sources, is_builtin, dialect.limit.is_some())
        },
        ignore_eos: match body.get("ignore_eos") {
            Some(given) => given == true,
            // It would pad a structured reply, and has crashed llama.cpp.
            None => {
                sets_lengths
                    && !spec.prompts.no_ignore_eos
                    && Structure::of(&body) == Structure::Free
            }
        },
        body,
        ramp: ramp(&spec.load),
        cancel: spec.load.cancel.map(|share| Cancel { share, after: spec.load.cancel_after() }),
        conversations: sessions::describe(spec, sources),
        session_header: spec.sessions.session_header.clone(),
        questions: spec.answers.describe(),
        http2: spec.request.http2,
    };
    check_workload(spec, &workload)?;
    sources.check_audio(dialect.takes)?;
    Ok(workload)
}

pub(super) fn inputs_per_request(spec: &RunSpec, api: Api) -> Option<u32> {
    spec.prompts.inputs_per_request.or((api == Api::Rerank).then_some(DEFAULT_DOCUMENTS))
}

pub(super) fn request_ramp(spec: &LoadSpec) -> Option<RequestRamp> {
    let (curve, from) = spec.ramp_over_requests.zip(spec.ramp_from)?;
    Some(RequestRamp { curve, from, to: spec.rate?, requests: spec.requests? })
}

fn ramp(spec: &LoadSpec) -> Option<Ramp> {
    let span = spec.ramp.or(request_ramp(spec).map(RequestRamp::span))?;
    Some(Ramp { from: spec.ramp_from.unwrap_or(0.0), span, over_requests: spec.ramp_over_requests })
}

fn prompts(spec: &RunSpec, sources: &Sources, is_builtin: bool, has_limit: bool) -> Prompts {
    let given = &spec.prompts;
    let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
    let is_made_up =
        given.dataset.is_none() && spec.load.trace.is_none() && given.lengths_from.is_none();
    let [input, output] =
        given.preset.map_or([DEFAULT_TOKENS; 2].map(Lengths::Fixed), |preset| preset.lengths());
    let trace_format = sources.trace.as_ref().map(|trace| &trace.format);
    Prompts {
        dataset: path(&given.dataset),
        trace: path(&spec.load.trace),
        input_tokens: given.input_tokens.clone().or(is_made_up.then_some(input)),
        output_tokens: given
            .output_tokens
            .clone()
            .or((has_limit && (is_made_up || is_builtin)).then_some(output)),
        skip: spec.load.skip,
        text_seed: spec.load.fresh_text.then(|| rand::random::<u32>().into()),
        prefixes: given.prefix_tokens.map(|tokens| Prefixes {
            tokens,
            pool: given.prefix_pool(),
            hits: given.prefix_hits(),
        }),
        system_hash: sources.extras.system.as_deref().map(TextHash::of),
        images: given.images.unwrap_or(given.image.len() as u32),
        min_images: given.min_images,
        has_dataset_media: sources.dataset.as_ref().is_some_and(Dataset::has_media),
        lengths_from: path(&given.lengths_from),
        corpus: path(&given.corpus),
        includes_template: given.include_template
            || (sources.counts_template() && !spec.load.warmup().is_empty()),
        trace_format: trace_format
            .or(sources.sessions.as_ref().map(|trace| &trace.format))
            .cloned(),
        ..Prompts::default()
    }
}

fn load(spec: &LoadSpec, sources: &Sources) -> Load {
    if let Some((count, span)) = sources.arrivals() {
        let rate = count as f64 / span.secs().max(1.0);
        let rate = (rate * 1e3).ceil() / 1e3;
        return Load::Open { rate, arrival: Arrival::Trace, cap: spec.concurrency };
    }
    let arrival = match (spec.arrival, spec.burstiness) {
        (Some(ArrivalKind::Gamma), shape) | (_, shape @ Some(_)) => {
            Arrival::Gamma { burstiness: shape.unwrap_or(DEFAULT_BURSTINESS) }
        }
        (Some(ArrivalKind::Constant), None) => Arrival::Constant,
        (Some(ArrivalKind::Poisson) | None, None) => Arrival::Poisson,
    };
    match (spec.rate, spec.batch) {
        (Some(rate), _) => Load::Open { rate, arrival, cap: spec.concurrency },
        (None, Some(size)) => Load::Waves { size },
        (None, None) => Load::Closed { concurrency: spec.concurrency.unwrap_or(1) },
    }
}

fn bound(spec: &LoadSpec, load: Load, default_duration: Nanos, sources: &Sources) -> Bound {
    let each_once = sources.sessions.as_ref().map(|trace| trace.sessions());
    match (sources.arrivals().map(|(count, _)| count).or(spec.requests), spec.duration) {
        (None, None) if each_once.is_some() => Bound { requests: each_once, duration: None },
        (None, None) => Bound {
            requests: (load == Load::default()).then_some(DEFAULT_REQUESTS),
            duration: Some(spec.ramp.unwrap_or_default() + default_duration),
        },
        (requests, duration) => Bound { requests, duration },
    }
}

/// Of a run against the spec's server, or against the built-in simulator.
pub(crate) fn default_duration(spec: &RunSpec) -> Nanos {
    if spec.url.is_empty() { SIMULATED_DURATION } else { DEFAULT_DURATION }
}
