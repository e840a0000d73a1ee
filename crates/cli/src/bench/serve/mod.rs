//! `tokentime bench serve`.

mod backend;
mod data_args;
mod datasets;
mod files;
mod hub_datasets;
mod synthetic;

use std::path::Path;

use tokentime_formats::{vllm_console, vllm_result};
use tokentime_frontend::exit::Exit;
use tokentime_frontend::output::say;
use tokentime_record::Nanos;
use tokentime_runner::spec::{ArrivalKind, LoadSpec, parse_slo};
use tokentime_runner::{Result, RunSpec, dataset_size};

use super::serve_args::{Args, Load};
use super::{stand_in, warmup_of};
use backend::Backend;
pub(super) use data_args::Data;

pub(super) fn backend_names() -> impl Iterator<Item = clap::builder::PossibleValue> {
    let value =
        |(name, own): (_, Option<_>)| clap::builder::PossibleValue::new(name).hide(own.is_none());
    backend::BACKENDS.into_iter().map(value)
}

pub(super) fn main(args: &Args, model: Option<&String>) -> Result<Exit> {
    args.unsupported.refuse()?;
    let backend = Backend::of(args)?;
    let options = files::options(args, backend, model)?;
    let mut spec = spec(args, backend, model)?;
    let named = args.result.prepare()?;
    let folder = spec.folder();
    if args.result.plot_timeline {
        spec.out = Some(folder.clone());
    }
    stand_in(&spec, !args.disable_tqdm, &[("--result-filename", named.as_deref())], &|run, _| {
        let result = vllm_result(run, &options)?;
        files::write(args, named.as_deref(), run, &result, &folder)?;
        Ok(vllm_console(&result))
    })
}

fn spec(args: &Args, backend: Backend, model: Option<&String>) -> Result<RunSpec> {
    let mut spec = args.server.spec(&args.endpoint, args.served_model_name.as_ref().or(model));
    if !args.lora_modules.is_empty() {
        spec.model = args.lora_modules.clone();
        spec.random_targets = args.lora_assignment == "random";
    }
    spec.save_text = args.result.save_detailed;
    spec.request.insecure = args.insecure;
    spec.request.wait = Some(Nanos::from_secs(args.ready_check_timeout_sec.into()))
        .filter(|&limit| limit > Nanos::ZERO);
    spec.watch.server_profiler = args.profile;
    spec.prompts.tokenizer = tokenizer(args);
    backend.set_request(&args.request, &mut spec)?;
    spec.load.requests = u64::try_from(args.load.num_prompts).ok().filter(|&count| count > 0);
    datasets::set_prompts(&args.data, backend, args.request.ignore_eos, &mut spec)?;
    // vLLM's --model may be a folder, which is then where its template is.
    if let Some(folder) = model.filter(|name| Path::new(name).is_dir())
        && spec.prompts.chat_template.is_some()
        && args.tokenizer.is_none()
    {
        spec.prompts.chat_template = Some(folder.clone());
    }
    spec.load.requests = Some(requests(&spec)?);
    set_load(&args.load, &mut spec.load)?;
    // The ready check is a request too, and the template's length is learned from one.
    let first = u64::from(spec.request.wait.is_some() || spec.prompts.include_template);
    spec.load.warmup = warmup_of(first + u64::from(args.load.num_warmups));
    for limit in &args.result.goodput {
        let slo = parse_slo(&format!("{limit}ms"));
        spec.objectives.slo.push(slo.map_err(|cause| format!("--goodput {limit}: {cause}"))?);
    }
    Ok(spec)
}

fn tokenizer(args: &Args) -> Option<String> {
    if args.skip_tokenizer_init {
        return Some("none".into());
    }
    if args.tokenizer.is_some() && !["auto", "hf", "slow"].contains(&args.tokenizer_mode.as_str()) {
        say(&format!(
            "Tokens are counted with the tokenizer.json of --tokenizer, whatever --tokenizer-mode is. Without --tokenizer, the server's own {} tokenizer counts them.",
            args.tokenizer_mode
        ));
    }
    args.tokenizer.clone()
}

/// All are sent at once by default, so their number must be known before the run is set up.
fn requests(spec: &RunSpec) -> Result<u64> {
    if let Some(count) = spec.load.requests.filter(|_| !spec.prompts.no_repeat) {
        return Ok(count);
    }
    let size = dataset_size(spec)?
        .ok_or("--num-prompts must be 1 or more, unless the prompts are from a file")?;
    Ok(spec.load.requests.unwrap_or(size).min(size))
}

fn set_load(flags: &Load, load: &mut LoadSpec) -> Result<()> {
    load.seed = Some(flags.seed);
    load.concurrency = flags.max_concurrency;
    let rate = Some(flags.request_rate).filter(|&rate| rate != f64::INFINITY);
    if load.trace.is_some() {
        return Ok(());
    }
    match (flags.ramp(), rate) {
        (Some(_), Some(_)) => return Err("a ramp sets the rate; leave out --request-rate".into()),
        (Some((_, from, to)), None) if from == 0.0 || from > to => {
            return Err(
                "--ramp-up-start-rps must be above 0, and not above --ramp-up-end-rps".into()
            );
        }
        (Some((curve, from, to)), None) => {
            load.rate = Some(to);
            (load.ramp_over_requests, load.ramp_from) =
                (from < to).then_some((curve, from)).unzip();
        }
        (None, Some(rate)) => (load.rate, load.exact_rate) = (Some(rate), true),
        (None, None) => {
            let all = load.requests.map(|count| count.try_into().unwrap_or(u32::MAX));
            load.batch = all.filter(|_| flags.max_concurrency.is_none());
            return Ok(());
        }
    }
    match flags.burstiness {
        1.0 => {}
        f64::INFINITY => load.arrival = Some(ArrivalKind::Constant),
        shape => load.burstiness = Some(shape),
    }
    Ok(())
}
