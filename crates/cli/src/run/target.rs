//! The server of a run: how it is reached, and what it says about itself.

use std::sync::Arc;

use tokentime_engine::{Address, Client, Identity, Proxy, Route, Secrets, engine_setup, identify};
use tokentime_record::{Api, Engine, ErrorKind, Failure, Server, Workload};

use super::args::{Args, RequestArgs};
use super::secrecy;
use crate::exit::Result;

pub(super) struct Target {
    pub(super) route: Arc<Route>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) secrets: Secrets,
    /// None, if the server lists none and the user names none.
    pub(super) models: Vec<String>,
    identity: Identity,
    engine: Engine,
    /// Why there is no point in sending anything.
    pub(super) obstacle: Option<Failure>,
}

impl Target {
    pub(super) fn reach(args: &Args, address: Address, workload: &Workload) -> Result<Self> {
        let body = &workload.body;
        // The built-in simulator is in this process, where no proxy could find it.
        let proxy = if args.url.is_empty() { None } else { Proxy::from_environment(&address)? };
        let headers = headers(&args.request, workload.api)?;
        let secrets = secrecy::collect(
            [&address].into_iter().chain(proxy.iter().map(|p| &p.address)),
            &headers,
            body,
        );
        let route = Arc::new(Route::new(
            address,
            proxy,
            &headers,
            args.request.ca_cert.as_deref(),
            args.request.http2,
        )?);
        let (identity, obstacle) = match identify(&mut Client::new(route.clone())?) {
            Ok(identity) => {
                // A gateway may hide its list from a key that can still generate.
                let is_locked = |f: &Failure| {
                    matches!(f.http_status, Some(401 | 403 | 407)) || f.kind == ErrorKind::Timeout
                };
                let locked = identity
                    .unlisted
                    .clone()
                    .filter(|failure| args.model.is_empty() && is_locked(failure));
                (identity, locked)
            }
            Err(failure) => (Identity::default(), Some(failure)),
        };
        let obstacle = obstacle
            .map(|failure| Failure { message: secrets.message(&failure.message), ..failure });
        let models = if args.model.is_empty() {
            Vec::from_iter(identity.models.first().cloned())
        } else {
            args.model.clone()
        };
        let engine =
            engine_setup(&mut Client::new(route.clone())?, &identity).or(&args.engine.given());
        Ok(Self { route, headers, secrets, models, identity, engine, obstacle })
    }

    /// One for each model.
    pub(super) fn describe(&self) -> Vec<Server> {
        (0..self.models.len().max(1))
            .map(|number| self.with_model(self.models.get(number)))
            .collect()
    }

    fn with_model(&self, model: Option<&String>) -> Server {
        Server {
            url: self.route.address.to_string(),
            model: model.cloned(),
            software: self.identity.software.map(String::from),
            simulated: self.identity.simulated,
            startup: None,
            in_process: false,
            engine: self.engine.clone(),
            proxy: self
                .route
                .proxy
                .as_ref()
                .map(|proxy| format!("{} (from {})", proxy.address, proxy.variable)),
        }
    }

    /// llama.cpp answers to any name, so a mistaken one would otherwise go unnoticed.
    pub(super) fn model_note(&self, model: &String) -> Option<String> {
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

/// What to do about a failure that ended the run.
pub(super) fn advice(failure: &Failure, listed: Option<String>) -> String {
    match (failure.kind, failure.http_status, listed) {
        (ErrorKind::Connect, ..) if failure.message.contains("HTTP/2") => {
            "or use a server that does".into()
        }
        (ErrorKind::Connect, ..) => "check the URL, and that the server is running".into(),
        (ErrorKind::Tls, ..) if failure.message.contains("certificate") => {
            "give its CA with --ca-cert".into()
        }
        (ErrorKind::Tls, ..) => "check that the server speaks HTTPS on this port".into(),
        (ErrorKind::Timeout, ..) => {
            "the server did not list its models; check it, or give --model".into()
        }
        (_, Some(401 | 403), _) => {
            "set OPENAI_API_KEY, or --api-key, to a key that it accepts".into()
        }
        (_, Some(407), _) => "put a user and password in the proxy's URL".into(),
        (_, Some(400..), Some(listed)) => {
            format!("check --model and --api; the server lists {listed}")
        }
        _ => "check the URL and --model".into(),
    }
}

fn headers(args: &RequestArgs, api: Api) -> Result<Vec<(String, String)>> {
    let mut headers = Vec::new();
    for header in &args.header {
        let (name, value) =
            header.split_once([':', '=']).ok_or("write each --header as 'Name: value'")?;
        headers.push((name.trim().to_owned(), value.trim().to_owned()));
    }
    let has_own = headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
    let key = args.api_key.as_deref().map(str::trim).filter(|key| !key.is_empty() && !has_own);
    headers.extend(key.map(|key| ("Authorization".into(), format!("Bearer {key}"))));
    if api == Api::Anthropic {
        let own = [("anthropic-version", Some("2023-06-01")), ("x-api-key", key)];
        let missing = own
            .into_iter()
            .filter(|(name, _)| !headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)));
        headers.extend(Vec::from_iter(
            missing.filter_map(|(name, value)| Some((name.into(), value?.into()))),
        ));
    }
    Ok(headers)
}
