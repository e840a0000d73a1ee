//! Resolves the flags into the workload that the manifest records.

use serde_json::{Map, Value};
use tokentime_record::{Api, Arrival, Bound, Lengths, Load, Nanos, Prompts, Workload};

use super::args::{ApiName, Args, ArrivalName, LoadArgs, RequestArgs};
use crate::exit::Result;

pub(super) const DEFAULT_TOKENS: u32 = 128;
/// The name of the dataset that is part of the program.
pub(super) const BUILTIN: &str = "builtin";
const DEFAULT_BURSTINESS: f64 = 0.5;
/// A fast server has shown what one request at a time can show by then.
const DEFAULT_REQUESTS: u64 = 100;
const DEFAULT_DURATION: Nanos = Nanos::from_secs(30);
const SIMULATED_DURATION: Nanos = Nanos::from_secs(3);

/// Fields of `--extra-body` that would contradict the record, with what to do instead.
const OURS: [(&str, &str); 6] = [
    ("model", "use --model"),
    ("stream", "use --no-stream"),
    ("prompt", "use --dataset"),
    ("messages", "use --dataset"),
    ("max_tokens", "use --output-tokens"),
    ("max_completion_tokens", "use --output-tokens with --limit-field"),
];

pub(super) fn resolve(
    args: &Args,
    url_names_completions: bool,
    token_ids: bool,
) -> Result<Workload> {
    let load = load(&args.load)?;
    let is_synthetic = args.prompts.dataset.is_none();
    let is_builtin = args.prompts.dataset.as_deref() == Some(BUILTIN.as_ref());
    // The built-in prompts have no lengths, and are there to be answered naturally.
    let sets_lengths = !is_builtin || args.prompts.output_tokens.is_some();
    let or_default = |lengths: &Option<Lengths>, applies: bool| {
        lengths.clone().or(applies.then_some(Lengths::Fixed(DEFAULT_TOKENS)))
    };
    let body = body(&args.request)?;
    let completions =
        args.api.map_or(url_names_completions || token_ids, |api| api == ApiName::Completions);
    if token_ids && !completions {
        return Err("the chat API takes no token ids; use --api completions".into());
    }
    Ok(Workload {
        api: if completions { Api::Completions } else { Api::Chat },
        stream: !args.request.no_stream,
        load,
        bound: bound(args, load),
        warmup: args.load.warmup,
        grace: args.load.grace,
        timeout: args.load.timeout,
        prompts: Prompts {
            dataset: args.prompts.dataset.as_ref().map(|path| path.display().to_string()),
            input_tokens: or_default(&args.prompts.input_tokens, is_synthetic),
            output_tokens: or_default(&args.prompts.output_tokens, is_synthetic || is_builtin),
            token_ids,
            prefix_tokens: args.prompts.prefix_tokens,
            tokenizer: None,
            skip: args.load.skip,
        },
        ignore_eos: body
            .get("ignore_eos")
            .map_or(sets_lengths && !args.prompts.no_ignore_eos, |given| given == true),
        body,
    })
}

fn load(args: &LoadArgs) -> Result<Load> {
    let arrival = match (args.arrival, args.burstiness) {
        (Some(ArrivalName::Gamma), shape) | (None, shape @ Some(_)) => {
            Arrival::Gamma { burstiness: shape.unwrap_or(DEFAULT_BURSTINESS) }
        }
        (_, Some(_)) => {
            return Err("--burstiness shapes gamma arrivals; use it with --arrival gamma".into());
        }
        (Some(ArrivalName::Constant), None) => Arrival::Constant,
        (Some(ArrivalName::Poisson) | None, None) => Arrival::Poisson,
    };
    Ok(match (args.rate, args.batch) {
        (Some(rate), _) => Load::Open { rate, arrival, cap: args.concurrency },
        (None, Some(size)) => Load::Waves { size },
        (None, None) => Load::Closed { concurrency: args.concurrency.unwrap_or(1) },
    })
}

fn bound(args: &Args, load: Load) -> Bound {
    match (args.load.requests, args.load.duration) {
        (None, None) => Bound {
            requests: (load == Load::default()).then_some(DEFAULT_REQUESTS),
            duration: Some(if args.url.is_some() { DEFAULT_DURATION } else { SIMULATED_DURATION }),
        },
        (requests, duration) => Bound { requests, duration },
    }
}

fn body(args: &RequestArgs) -> Result<Map<String, Value>> {
    let mut body: Map<String, Value> = match &args.extra_body {
        Some(text) => serde_json::from_str(text).map_err(|error| {
            format!(r#"--extra-body is not a JSON object (at column {}); write it like '{{"min_p": 0.1}}'"#, error.column())
        })?,
        None => Map::new(),
    };
    if let Some((name, advice)) = OURS.iter().find(|(name, _)| body.contains_key(*name)) {
        return Err(format!("--extra-body cannot set `{name}`; {advice}").into());
    }
    let several = |name: &&str| {
        body.get(*name).is_some_and(|count| !count.is_null() && count.as_f64() != Some(1.0))
    };
    if let Some(name) = ["n", "best_of"].into_iter().find(several) {
        return Err(format!("`{name}` asks for several choices in one request, whose tokens cannot be timed as one stream; use --batch").into());
    }
    body.extend(args.temperature.map(|value| ("temperature".into(), value.into())));
    body.extend(args.top_p.map(|value| ("top_p".into(), value.into())));
    body.extend(args.top_k.map(|value| ("top_k".into(), value.into())));
    Ok(body)
}
