//! Everything up to the first request: the files, the servers, the manifest and the plan.

mod advice;
mod body;
mod capacity;
mod chat_template;
mod context;
pub(crate) mod credentials;
pub(crate) mod earlier;
pub(crate) mod for_model;
pub(crate) mod prompts;
mod providers;
mod questions;
mod ready;
pub(crate) mod sameness;
pub(crate) mod sessions;
pub(crate) mod sources;
pub(crate) mod target;
mod warmup;
pub(crate) mod watches;
pub(crate) mod workload;

use std::sync::Arc;

use tokentime_engine::{Address, Endpoint, Phase, Plan, Secrets, SessionHeader};
use tokentime_net::Clock;
use tokentime_record::{Failure, Manifest, Nanos, Server, TextHash, Workload};
use tokentime_wire::{BodyTemplate, Field, Fields, Provider};
use tokentime_workload::agent_tools;

use crate::spec::LimitField;
use crate::{Frontend, Result, RunSpec, secrecy, stored};
pub(crate) use advice::Adviser;
pub use body::read as read_extra_body;
pub(crate) use credentials::may_be_billed;
pub(crate) use providers::KEY_VARIABLES;
pub use providers::key_variables;
pub(crate) use ready::wait_for_servers;
use sources::Sources;
use target::Target;

pub(crate) struct Setup {
    /// With no secret in it.
    pub(crate) manifest: Manifest,
    pub(crate) plan: Plan,
    /// The parts of the warm-up, and last the measurement.
    pub(crate) phases: Vec<Phase>,
    /// Why there is no point in sending anything.
    pub(crate) obstacle: Option<Failure>,
    pub(crate) adviser: Adviser,
    /// It serves for as long as this is held.
    pub(crate) simulator: Option<tokentime_sim::Server>,
}

impl Setup {
    /// A warm-up that is a number of requests also stops after `warmup_limit`.
    pub(crate) fn new(
        spec: &RunSpec,
        warmup_limit: Option<Nanos>,
        clock: Clock,
        frontend: &dyn Frontend,
    ) -> Result<Self> {
        spec.check()?;
        let (simulator, addresses) = addresses(spec)?;
        let seed = spec.load.seed_or_fresh();
        let start_at = spec.sharding.start(clock)?;
        let sources = Sources::load(spec, seed)?;
        let mut workload =
            workload::resolve(spec, spec.named_api(), workload::default_duration(spec), &sources)?;
        workload.warmup.duration = workload.warmup.duration.or(warmup_limit);

        let mut manifest = manifest(spec, &workload, seed, clock);
        manifest.client = capacity::fit(spec, &manifest.partition().of_workload(&workload))?;
        let reach = |address| Target::reach(spec, address, &workload);
        let targets = addresses.into_iter().map(reach).collect::<Result<Vec<_>>>()?;
        describe(&targets, &mut manifest);
        manifest.notes.extend(watches::suggest_workers(spec, &manifest.server));
        let plan = plan(spec, &manifest, &workload, &targets, &sources)?;
        let mut phases =
            prompts::phases(sources, spec, targets.first(), plan.template.clone(), &mut manifest)
                .map_err(|error| plan.secrets.message(&error.to_string()))?;
        if let Some(measured) = phases.last_mut() {
            measured.start_at = start_at;
        }

        manifest.spec = Some(stored::store_run(spec));
        make_storable(&mut manifest, spec, |note| frontend.spell(note));
        let obstacle = targets.iter().find_map(|target| target.obstacle.clone());
        Ok(Self { manifest, plan, phases, obstacle, adviser: Adviser::new(&targets), simulator })
    }
}

/// Finds what is wrong with a spec and its files, without a server.
pub(crate) fn check_with_files(spec: &RunSpec) -> Result<()> {
    spec.check()?;
    if spec.has_classes() {
        return spec.class_specs(0)?.iter().try_for_each(|(_, own)| check_with_files(own));
    }
    let sources = Sources::load(spec, 0)?;
    workload::resolve(spec, spec.named_api(), workload::default_duration(spec), &sources).map(drop)
}

/// How many prompts the spec's dataset has, before any limit on their length.
pub fn dataset_size(spec: &RunSpec) -> Result<Option<u64>> {
    let mut first_only = spec.clone();
    first_only.load.requests = Some(1);
    Ok(Sources::load(&first_only, 0)?.dataset.map(|dataset| dataset.found))
}

/// With no URL, starts the built-in simulator.
fn addresses(spec: &RunSpec) -> Result<(Option<tokentime_sim::Server>, Vec<Address>)> {
    if spec.url.is_empty() {
        let simulator = tokentime_sim::Server::start(Default::default())?;
        let address = simulator.url().parse()?;
        return Ok((Some(simulator), vec![address]));
    }
    let parsed = spec.url.iter().map(|url| Ok(url.parse()?));
    Ok((None, parsed.collect::<Result<_>>()?))
}

/// As much of the manifest as the spec gives.
pub(crate) fn manifest(spec: &RunSpec, workload: &Workload, seed: u64, clock: Clock) -> Manifest {
    Manifest {
        directory: stored::working_directory(),
        seed,
        workload: workload.clone(),
        labels: spec.labels.label.iter().cloned().collect(),
        slos: spec.objectives.slo.clone(),
        attainment: spec.objectives.fail_under,
        price_per_hour: spec.objectives.price_per_hour,
        shard: spec.sharding.describe(),
        ..Manifest::starting_at(clock.started_at())
    }
}

/// Hides the secrets, and spells the settings that the notes mention.
pub(crate) fn make_storable(
    manifest: &mut Manifest,
    spec: &RunSpec,
    spell: impl Fn(&str) -> String,
) {
    for note in &mut manifest.notes {
        *note = spell(note);
    }
    secrecy::redact_manifest(manifest, &secrecy::keys(spec));
}

fn describe(targets: &[Target], manifest: &mut Manifest) {
    let servers: Vec<Server> = targets.iter().flat_map(Target::describe).collect();
    manifest.server =
        Server { simulated: servers.iter().any(|server| server.simulated), ..servers[0].clone() };
    manifest.targets = if servers.len() > 1 { servers } else { Vec::new() };
    manifest.notes.extend(targets.iter().flat_map(Target::notes));
}

fn body(spec: &RunSpec, workload: &Workload, target: &Target, server: &Server) -> BodyTemplate {
    let mut fields =
        Fields::understood_by(server.software.as_ref(), server.simulated, workload.api);
    fields.set(Field::MaxTokens, spec.request.limit_field != Some(LimitField::MaxCompletionTokens));
    fields.set(Field::IgnoreEos, workload.ignore_eos);
    for field in [Field::StreamOptions, Field::Greedy, Field::Logprobs] {
        fields.set(field, true);
    }
    // Writing to that cache costs more, and only a later turn reads it.
    fields.set(Field::CacheControl, workload.conversations.is_some());
    let body = BodyTemplate::new(
        workload.api,
        server.model.as_deref(),
        workload.stream,
        &workload.body,
        fields,
    )
    .for_provider(Provider::of(&target.route.address.host(), server.software.as_ref()));
    if spec.prompts.is_agent() { body.with_tools(&agent_tools()) } else { body }
}

fn plan(
    spec: &RunSpec,
    manifest: &Manifest,
    workload: &Workload,
    targets: &[Target],
    sources: &Sources,
) -> Result<Plan> {
    let lane = |route: usize, server: Server| Endpoint {
        route,
        body: body(spec, workload, &targets[route], &server),
        model: server.model,
    };
    let lanes = targets.iter().enumerate().flat_map(|(route, target)| {
        target.describe().into_iter().map(move |server| lane(route, server))
    });
    let mut secrets: Secrets = secrecy::keys(spec);
    for target in targets {
        secrets.add_all(&target.secrets);
    }
    // The same sessions get the same names, in every shard and in a repeat.
    let run = TextHash::of(&format!("{} {:?}", manifest.seed, spec.load.skip));
    Ok(Plan {
        routes: targets.iter().map(|target| target.route.clone()).collect(),
        endpoints: lanes.collect(),
        api: workload.api,
        stream: workload.stream,
        partition: manifest.partition(),
        timeout: workload.timeout,
        workers: manifest.client.workers as usize,
        max_connections: capacity::max_connections(spec),
        save_text: spec.save_text,
        hashes_prefixes: workload.conversations.is_some() || workload.prompts.may_begin_alike(),
        memory: Default::default(),
        tokenizer: sources.local.clone(),
        secrets,
        watches: watches::choose(spec, &targets[0], &manifest.server)?,
        cancel: workload.cancel,
        session_header: workload.session_header.clone().map(|name| SessionHeader { name, run }),
        request_id_prefix: spec.request.request_id_prefix.clone(),
        target_seed: spec.random_targets.then_some(manifest.seed),
        profiles_servers: spec.watch.server_profiler,
        burst: sources.burst(),
        template: workload.prompts.includes_template.then(Arc::default),
        observer: None,
    })
}
