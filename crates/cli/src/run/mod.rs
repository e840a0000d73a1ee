//! `tokentime run`: resolve the flags, meet the server, measure, and report.

mod args;
mod capacity;
mod earlier;
mod progress;
mod prompts;
mod secrecy;
mod target;
mod watches;
mod workload;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clap::{Args as _, FromArgMatches};
use tokentime_engine::{Address, Finished, Phase, Plan};
use tokentime_net::{Clock, KernelStamps};
use tokentime_record::{
    Api, Ending, Entry, FORMAT_VERSION, Load, Manifest, Run, RunWriter, Workload,
};
use tokentime_report::{describe_bound, describe_load, describe_prompts};
use tokentime_wire::{BodyTemplate, Field, Fields};
use tokentime_workload::{PromptStream, Schedule, arrival_times, stretched};

use crate::exit::{Exit, Result};
use crate::output::say;
use crate::report;
use crate::signals::Signals;
use args::LimitName;
pub(crate) use args::{ApiName, Args, PromptArgs, RequestArgs};
use prompts::Sources;
pub(crate) use secrecy::is_secret;
use target::Target;

pub(crate) fn main(args: &Args) -> Result<Exit> {
    measure_and_report(args, typed_words().collect(), &|run| {
        report::print(vec![run], &args.slo, &args.output)
    })
}

/// Makes the run that `words` name and `args` hold. However it ends, what was stored is reported.
pub(crate) fn measure_and_report(
    args: &Args,
    words: Vec<String>,
    report: &dyn Fn(Run) -> Result<Exit>,
) -> Result<Exit> {
    let signals = Signals::install()?;
    let folder = args.out.clone().unwrap_or_else(|| dated_folder(SystemTime::now()));
    RunWriter::check_unused(&folder)?;
    args.output.check(&folder)?;
    args.slo.check(&args.slo.slos)?;
    let finished = measure(args, words, &folder, &signals, true)?;
    tokentime_net::return_free_memory();
    conclude(&folder, finished, report)
}

/// The flags of a `run` command that another command has put together. The first word is `run`.
pub(crate) fn parse(words: &[String]) -> Result<Args> {
    let matches = Args::augment_args(clap::Command::new("run")).try_get_matches_from(words);
    // The usage that follows would be of a command that the user did not type.
    let cause = |error: clap::Error| {
        error
            .to_string()
            .split("\n\n")
            .next()
            .unwrap_or_default()
            .replace("error: ", "")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    Ok(Args::from_arg_matches(&matches.map_err(cause)?)?)
}

/// The command line, without the program's name.
pub(crate) fn typed_words() -> impl Iterator<Item = String> {
    std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned())
}

/// Finds what is wrong with the flags and their files, without a server.
pub(crate) fn check(args: &Args) -> Result<()> {
    workload::resolve(args, false, Sources::load(args, 0)?.has_token_ids(args)).map(drop)
}

/// Makes a run in `folder`. The outer error means that nothing was stored; the inner, that part was.
pub(crate) fn measure(
    args: &Args,
    words: Vec<String>,
    folder: &Path,
    signals: &Signals,
    announces: bool,
) -> Result<Result<Finished>> {
    let (_stamps, clock) = (KernelStamps::hold(), Clock::start());
    let simulator =
        args.url.is_none().then(|| tokentime_sim::Server::start(Default::default())).transpose()?;
    let address: Address = args
        .url
        .as_deref()
        .or(simulator.as_ref().map(|sim| sim.url()))
        .unwrap_or_default()
        .parse()?;
    let seed = args.load.seed.unwrap_or_else(|| rand::random::<u32>().into());
    let sources = Sources::load(args, seed)?;
    let workload =
        workload::resolve(args, address.names_completions(), sources.has_token_ids(args))?;
    let mut manifest = Manifest { seed, ..manifest(args, words, &workload, clock)? };
    let target = Target::reach(args, address, &workload.body)?;
    manifest.server = target.describe();
    manifest.notes.extend(target.model_note());
    manifest.repeats_run =
        args.load.seed.and_then(|_| earlier::with_same_prompts(folder, &manifest));

    let finished = if let Some(obstacle) = target.obstacle.clone() {
        let end =
            Entry::End { at: clock.now(), ending: Ending::GaveUp, error: Some(obstacle.clone()) };
        RunWriter::create(folder, &manifest)?.finish(&end)?;
        Ok(Finished::GaveUp(obstacle))
    } else {
        let plan = plan(args, &manifest, &workload, &target, &sources)?;
        let prompts = sources
            .into_streams(args, &target, &mut manifest)
            .map_err(|e| target.secrets.message(&e.to_string()))?;
        let phases = phases(args, &manifest, prompts);
        let (interrupt, writer) = (signals.defer(), RunWriter::create(folder, &manifest)?);
        if announces {
            announce(&manifest);
        }
        let mut display = progress::Display::new(&manifest.workload);
        tokentime_engine::run(&plan, phases, writer, clock, interrupt, &mut |progress| {
            if !args.no_progress {
                display.show(progress)
            }
        })
    };
    if let Ok(Finished::GaveUp(failure)) = &finished {
        say(&format!(
            "error: {}; {}",
            failure.message.trim_end_matches('.'),
            target.advice(failure)
        ));
    }
    Ok(finished.map_err(|error| target.secrets.message(&error.to_string()).into()))
}

/// Two runs may start in the same second, so the name ends in a few random digits.
pub(crate) fn dated_folder(start: SystemTime) -> PathBuf {
    let time = humantime::format_rfc3339_seconds(start).to_string().replace(':', "");
    Path::new("tokentime-runs").join(format!("{time}-{:04x}", rand::random::<u16>()))
}

fn manifest(
    args: &Args,
    words: Vec<String>,
    workload: &Workload,
    clock: Clock,
) -> Result<Manifest> {
    Ok(Manifest {
        format: FORMAT_VERSION,
        tokentime: env!("CARGO_PKG_VERSION").into(),
        started_at: humantime::format_rfc3339_nanos(clock.started_at()).to_string(),
        command: secrecy::storable_command(words.into_iter(), args.url.as_deref()),
        workload: Workload { body: secrecy::storable_body(&workload.body), ..workload.clone() },
        client: capacity::fit(args, workload)?,
        slos: args.slo.slos.clone(),
        ..Manifest::default()
    })
}

fn plan(
    args: &Args,
    manifest: &Manifest,
    workload: &Workload,
    target: &Target,
    sources: &Sources,
) -> Result<Plan> {
    let software = manifest.server.software.as_deref();
    let mut fields = Fields::default();
    fields.set(Field::MaxTokens, args.request.limit_field == LimitName::MaxTokens);
    fields.set(Field::IgnoreEos, workload.ignore_eos);
    fields.set(Field::StreamOptions, true);
    // A running count is asked for only where the server is known to understand the question.
    fields.set(
        Field::ContinuousUsage,
        matches!(software, Some("vLLM" | "SGLang")) || manifest.server.simulated,
    );
    fields.set(Field::MetaInfo, software == Some("SGLang") && workload.api == Api::Chat);
    fields.set(Field::TimingsPerToken, software == Some("llama.cpp"));
    Ok(Plan {
        route: target.route.clone(),
        api: workload.api,
        model: target.model.clone(),
        body: BodyTemplate::new(target.model.as_deref(), workload.stream, &workload.body, fields),
        load: workload.load,
        timeout: workload.timeout,
        grace: workload.grace,
        workers: manifest.client.workers as usize,
        max_connections: capacity::max_connections(args),
        save_text: args.save_text || args.output.needs_text(),
        tokenizer: sources.local.clone(),
        secrets: target.secrets.clone(),
        watches: watches::choose(args, target, &manifest.server)?,
    })
}

fn phases(
    args: &Args,
    Manifest { workload, seed, .. }: &Manifest,
    [warmup, measured]: [PromptStream; 2],
) -> Vec<Phase> {
    let schedule = |exactly: Option<u64>| -> Option<Schedule> {
        let Load::Open { rate, arrival, .. } = workload.load else { return None };
        Some(match exactly {
            Some(count) => stretched(rate, arrival, *seed, count),
            None => Box::new(arrival_times(rate, arrival, *seed)),
        })
    };
    vec![
        Phase { warmup: true, bound: workload.warmup, prompts: warmup, schedule: schedule(None) },
        Phase {
            warmup: false,
            bound: workload.bound,
            prompts: measured,
            schedule: schedule(workload.bound.requests.filter(|_| args.load.exact_rate)),
        },
    ]
}

fn announce(Manifest { server, workload, notes, .. }: &Manifest) {
    let subject = match (server.simulated, &server.model) {
        (true, _) => "the simulator".into(),
        (false, Some(model)) => format!("{model} at {}", server.url),
        (false, None) => server.url.clone(),
    };
    let warmup = if workload.warmup.is_empty() {
        "no warm-up".into()
    } else {
        format!("a warm-up of {}", describe_bound(workload.warmup))
    };
    say(&format!(
        "Measuring {subject}: {}, for {}.",
        describe_load(workload.load),
        describe_bound(workload.bound)
    ));
    say(&format!("Prompts: {}.", describe_prompts(&workload.prompts)));
    say(&format!("First comes {warmup}. Timeout {}; Ctrl-C stops early.", workload.timeout));
    notes.iter().for_each(|note| say(note));
}

fn conclude(
    folder: &Path,
    finished: Result<Finished>,
    report: &dyn Fn(Run) -> Result<Exit>,
) -> Result<Exit> {
    // The reason for giving up has been told, and stays the only line.
    let tell = |message: &str| (!matches!(finished, Ok(Finished::GaveUp(_)))).then(|| say(message));
    tell("");
    let reported = report(Run::open(folder)?);
    let path = folder.to_string_lossy();
    tell("");
    tell(&format!(
        "Stored. To see it again: tokentime report {}",
        shlex::try_quote(&path).unwrap_or(path.clone())
    ));
    match finished? {
        Finished::Done => reported,
        Finished::Interrupted => reported.map(|_| Exit::Interrupted),
        Finished::GaveUp(_) => reported.map(|_| Exit::Failed),
    }
}
