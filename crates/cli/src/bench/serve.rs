//! `tokentime bench serve`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tokentime_formats::{VllmOptions, vllm_console, vllm_result};
use tokentime_record::{Api, Lengths};
use tokentime_runner::spec::{ArrivalKind, LoadSpec, PromptSpec, parse_slo};
use tokentime_runner::{Result, RunSpec, read_extra_body};
use tokentime_wire::Structure;

use super::serve_args::{Args, Data, Request};
use super::{only, stand_in, warmup_of};
use crate::exit::Exit;
use crate::output::say;
use crate::result_file;

pub(super) fn main(args: &Args, model: Option<&String>) -> Result<Exit> {
    let options = options(args, model)?;
    let saving = &args.result;
    let saves = saving.save_result || saving.append_result;
    if let Some(folder) = saving.result_dir.as_ref().filter(|_| saves) {
        fs::create_dir_all(folder)
            .map_err(|error| format!("cannot create --result-dir {}: {error}", folder.display()))?;
    }
    let named = saving
        .result_filename
        .as_ref()
        .filter(|_| saves)
        .map(|name| saving.result_dir.clone().unwrap_or_default().join(name));
    let outputs = [("--result-filename", named.as_deref())];
    stand_in(&spec(args, model)?, !args.disable_tqdm, &outputs, &|run, _| {
        let result = vllm_result(run, &options);
        if saves {
            let path = named.clone().unwrap_or_else(|| default_path(args, &result));
            save(&path, &result, saving.append_result)
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
            say(&format!("Wrote {}.", path.display()));
        }
        Ok(vllm_console(&result))
    })
}

fn spec(args: &Args, model: Option<&String>) -> Result<RunSpec> {
    if !args.endpoint.trim_end_matches('/').ends_with("/completions") {
        return Err(format!(
            "--endpoint {} is not supported; it must end in /completions",
            args.endpoint
        )
        .into());
    }
    let is_chat = args.backend == "openai-chat" || args.endpoint.contains("/chat/completions");
    let mut spec = args.server.spec(&args.endpoint, args.served_model_name.as_ref().or(model));
    spec.api = Some(if is_chat { Api::Chat } else { Api::Completions });
    spec.save_text = args.result.save_detailed;
    set_load(args, &mut spec.load);
    spec.prompts = prompts(&args.data, args.request.ignore_eos)?;
    spec.prompts.tokenizer = args.tokenizer.clone();
    spec.request.header = args.request.header.clone();
    spec.request.extra_body = body(&args.request)?.map(|body| body.to_string());
    for limit in &args.result.goodput {
        let slo = parse_slo(&format!("{limit}ms"));
        spec.objectives.slo.push(slo.map_err(|cause| format!("--goodput {limit}: {cause}"))?);
    }
    Ok(spec)
}

fn set_load(args: &Args, load: &mut LoadSpec) {
    load.requests = Some(args.num_prompts.into());
    load.warmup = warmup_of(args.num_warmups.into());
    load.seed = Some(args.seed);
    load.concurrency = args.max_concurrency;
    if args.request_rate == f64::INFINITY {
        load.batch = args.max_concurrency.is_none().then_some(args.num_prompts);
        return;
    }
    (load.rate, load.exact_rate) = (Some(args.request_rate), true);
    match args.burstiness {
        1.0 => {}
        f64::INFINITY => load.arrival = Some(ArrivalKind::Constant),
        shape => load.burstiness = Some(shape),
    }
}

fn prompts(data: &Data, ignore_eos: bool) -> Result<PromptSpec> {
    // benchmark_serving.py read ShareGPT by default.
    let name = data
        .dataset_name
        .as_deref()
        .unwrap_or(data.dataset_path.as_ref().map_or("random", |_| "sharegpt"));
    let flags = [
        ("--dataset-path", data.dataset_path.is_some() && name == "random"),
        ("--random-input-len", data.random_input_len.is_some() && name != "random"),
        ("--random-output-len", data.random_output_len.is_some() && name != "random"),
        ("--random-range-ratio", data.random_range_ratio.is_some() && name != "random"),
        ("--random-prefix-len", data.random_prefix_len.is_some() && name != "random"),
        ("--sharegpt-output-len", data.sharegpt_output_len.is_some() && name != "sharegpt"),
        ("--custom-output-len", data.custom_output_len.is_some() && name != "custom"),
    ];
    for (flag, _) in flags.into_iter().filter(|&(_, is_idle)| is_idle) {
        say(&format!("{flag} has no effect on the {name} dataset, as in vLLM."));
    }
    let mut spec = PromptSpec::default();
    if name == "random" {
        let ratio = data.random_range_ratio.unwrap_or(0.0);
        let output = data.output_len.or(data.random_output_len);
        spec.input_tokens = Some(range(data.random_input_len.unwrap_or(1024), ratio));
        spec.output_tokens = Some(range(output.unwrap_or(128), ratio));
        spec.prefix_tokens = data.random_prefix_len.filter(|&tokens| tokens > 0);
        return Ok(spec);
    }
    let path = data.dataset_path.clone();
    spec.dataset = Some(path.ok_or(format!("--dataset-name {name} needs --dataset-path"))?);
    spec.no_shuffle = data.disable_shuffle;
    spec.no_ignore_eos = !ignore_eos;
    if name == "custom" {
        let output = data.output_len.or(data.custom_output_len).unwrap_or(256);
        spec.output_tokens = Some(Lengths::Fixed(output));
    } else {
        // vLLM keeps the entries of ShareGPT that are within these limits.
        spec.output_tokens = data.output_len.or(data.sharegpt_output_len).map(Lengths::Fixed);
        spec.min_tokens = Some(4);
        (spec.max_input_tokens, spec.max_total_tokens) = (Some(1024), Some(2048));
    }
    Ok(spec)
}

/// A ratio of 1, which vLLM now refuses, meant a fixed length up to early 2025.
fn range(length: u32, ratio: f64) -> Lengths {
    let ratio = ratio % 1.0;
    let low = (f64::from(length) * (1.0 - ratio)).floor().max(1.0) as u32;
    let high = (f64::from(length) * (1.0 + ratio)).ceil() as u32;
    if low == high { Lengths::Fixed(low) } else { Lengths::Uniform(low, high) }
}

fn body(request: &Request) -> Result<Option<Value>> {
    only("--best-of", request.best_of, 1)?;
    let given = [
        ("temperature", json!(request.temperature)),
        ("top_p", json!(request.top_p)),
        ("top_k", json!(request.top_k)),
        ("min_p", json!(request.min_p)),
        ("frequency_penalty", json!(request.frequency_penalty)),
        ("presence_penalty", json!(request.presence_penalty)),
        ("repetition_penalty", json!(request.repetition_penalty)),
        ("logprobs", json!(request.logprobs)),
    ];
    let set = given.into_iter().filter(|(_, value)| !value.is_null());
    let mut body: Map<String, Value> = set.map(|(name, value)| (name.into(), value)).collect();
    if let Some(text) = &request.extra_body {
        body.extend(read_extra_body(text)?);
        // vLLM's client sends it even with a schema, where a run would leave it out.
        if request.ignore_eos && Structure::of(&body) != Structure::Free {
            body.entry("ignore_eos").or_insert(true.into());
        }
    }
    Ok((!body.is_empty()).then(|| body.into()))
}

fn options(args: &Args, model: Option<&String>) -> Result<VllmOptions> {
    let pair = |text: &String| {
        text.split_once('=').map(|(key, value)| (key.trim().into(), value.trim().into()))
    };
    Ok(VllmOptions {
        backend: Some(args.backend.clone()),
        label: args.result.label.clone(),
        model: model.cloned(),
        tokenizer: args.tokenizer.clone(),
        metadata: args
            .result
            .metadata
            .iter()
            .map(pair)
            .collect::<Option<_>>()
            .ok_or("write each --metadata as KEY=VALUE")?,
        metrics: args.result.percentile_metrics.clone(),
        percentiles: args.result.metric_percentiles.clone(),
        detailed: args.result.save_detailed,
    })
}

fn default_path(args: &Args, result: &Value) -> PathBuf {
    let model =
        result["model_id"].as_str().and_then(|name| name.rsplit('/').next()).unwrap_or("model");
    // The name may be the server's.
    let model: String = model
        .chars()
        .map(|c| if c.is_alphanumeric() || "-_.".contains(c) { c } else { '_' })
        .take(100)
        .collect();
    let cap = args.max_concurrency.map(|cap| format!("-concurrency{cap}")).unwrap_or_default();
    let (label, date) = (
        args.result.label.as_ref().unwrap_or(&args.backend),
        result["date"].as_str().unwrap_or_default(),
    );
    let stem = format!("{label}-{:?}qps{cap}-{model}-{date}", args.request_rate);
    let path = |ending: String| {
        args.result.result_dir.clone().unwrap_or_default().join(format!("{stem}{ending}.json"))
    };
    // Two runs may start within a second.
    let mut names =
        [String::new()].into_iter().chain((2..).map(|number| format!("-{number}"))).map(path);
    names.find(|path| !path.exists()).unwrap_or_default()
}

fn save(path: &Path, result: &Value, appends: bool) -> std::io::Result<()> {
    if appends {
        result_file::append_line(path, &result.to_string())
    } else {
        result_file::replace(path, |out| write!(out, "{result}"))
    }
}
