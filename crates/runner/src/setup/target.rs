//! The server of a run: how it is reached, and what it says about itself.

use std::sync::Arc;

use tokentime_engine::{
    Address, Client, Identity, Proxy, Route, Secrets, engine_setup, identify, router_workers,
    spread_connections,
};
use tokentime_record::{Engine, ErrorKind, Failure, Nanos, Server, Software, Worker, Workload};

use super::credentials::Credentials;
use crate::Result;
use crate::secrecy;
use crate::spec::RunSpec;

pub(crate) struct Target {
    pub(super) route: Arc<Route>,
    pub(super) headers: Vec<(String, String)>,
    /// What to do if it refuses the key.
    pub(super) key_advice: String,
    pub(super) secrets: Secrets,
    /// None, if the server lists none and the user names none.
    pub(super) models: Vec<String>,
    identity: Identity,
    engine: Engine,
    workers: Vec<Worker>,
    round_trip: Option<Nanos>,
    /// Which addresses are used, if its name has several.
    address_note: Option<String>,
    /// Why there is no point in sending anything.
    pub(crate) obstacle: Option<Failure>,
}

impl Target {
    pub(crate) fn reach(spec: &RunSpec, address: Address, workload: &Workload) -> Result<Self> {
        let body = &workload.body;
        let proxy = Proxy::from_environment(&address)?;
        let Credentials { headers, advice: key_advice } =
            Credentials::choose(&spec.request, workload.api, &address)?;
        let named = if spec.model.is_empty() {
            Vec::from_iter(address.deployment())
        } else {
            spec.model.clone()
        };
        let secrets = secrecy::of_requests(
            [&address].into_iter().chain(proxy.iter().map(|p| &p.address)),
            &headers,
            body,
        );
        let route = Arc::new(Route::new(
            address,
            proxy,
            &headers,
            spec.request.trust(),
            spec.request.http2,
        )?);
        let mut client = Client::new(route.clone())?;
        let (identity, obstacle) = match identify(&mut client) {
            Ok(identity) => {
                // A gateway may hide its list from a key that can still generate.
                let is_locked = |f: &Failure| {
                    matches!(f.http_status, Some(401 | 403 | 407)) || f.kind == ErrorKind::Timeout
                };
                let locked = identity
                    .unlisted
                    .clone()
                    .filter(|failure| named.is_empty() && is_locked(failure));
                (identity, locked)
            }
            Err(failure) => (Identity::default(), Some(failure)),
        };
        let obstacle = obstacle
            .map(|failure| Failure { message: secrets.message(&failure.message), ..failure });
        let models =
            if named.is_empty() { Vec::from_iter(identity.models.first().cloned()) } else { named };
        ask_for_server_times(&route, &identity, spec);
        let address_note = spread_connections(&mut Client::new(route.clone())?);
        let engine =
            engine_setup(&mut client, &identity, !spec.watch.no_metrics).or(&spec.engine.given());
        let workers = if !spec.watch.no_metrics {
            router_workers(&mut client, &identity)
        } else {
            Vec::new()
        };
        Ok(Self {
            workers,
            route,
            headers,
            key_advice,
            secrets,
            models,
            identity,
            engine,
            round_trip: client.round_trip(),
            address_note,
            obstacle,
        })
    }

    pub(crate) fn only_model(&self) -> Option<String> {
        self.models.first().cloned().filter(|_| self.identity.models.len() == 1)
    }

    /// One for each model.
    pub(crate) fn describe(&self) -> Vec<Server> {
        (0..self.models.len().max(1))
            .map(|number| self.with_model(self.models.get(number)))
            .collect()
    }

    fn with_model(&self, model: Option<&String>) -> Server {
        Server {
            url: self.route.address.to_string(),
            model: model.cloned(),
            software: self.identity.software.clone(),
            simulated: self.identity.simulated,
            startup: None,
            round_trip: self.round_trip,
            in_process: false,
            engine: self.engine.clone(),
            workers: self.workers.clone(),
            proxy: self
                .route
                .proxy
                .as_ref()
                .map(|proxy| format!("{} (from {})", proxy.address, proxy.variable)),
        }
    }

    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        let of_models = self.models.iter().filter_map(|model| self.model_note(model));
        of_models.chain(self.address_note.clone())
    }

    /// llama.cpp answers to any name, so a mistaken one would otherwise go unnoticed.
    fn model_note(&self, model: &String) -> Option<String> {
        let listed = self.listed_models()?;
        let is_known = self
            .identity
            .models
            .iter()
            .any(|id| id == model || id.strip_suffix(":latest") == Some(model));
        (!is_known)
            .then(|| format!("The server does not list the model {model}; it lists {listed}."))
    }

    pub(super) fn listed_models(&self) -> Option<String> {
        let models = &self.identity.models;
        let more = if models.len() > 5 { " and others" } else { "" };
        (!models.is_empty())
            .then(|| self.secrets.message(&(models[..models.len().min(5)].join(", ") + more)))
    }
}

/// A gateway may hide that the server is TensorRT-LLM, which `perf_metrics` then tells us.
fn ask_for_server_times(route: &Route, identity: &Identity, spec: &RunSpec) {
    let stated = spec.watch.perf_metrics.then_some(&Software::TensorRtLlm);
    let extensions = Software::request_extensions(stated.or(identity.software.as_ref()));
    if let Some((name, value)) = extensions.timing_header {
        route.set_post_header(name, value);
    }
}
