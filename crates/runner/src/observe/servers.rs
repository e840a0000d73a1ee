//! Finds the servers to watch, or the one to pass requests to.

use std::net::SocketAddr;

use tokentime_engine::{Address, Proxy, Route, Watch};
use tokentime_proxy::Upstream;
use tokentime_record::{Api, Manifest, Observed, Pool, Server, Software};

use super::{ObserveSpec, Way};
use crate::setup::credentials::Credentials;
use crate::setup::target::Target;
use crate::setup::watches;
use crate::{Result, RunSpec};

pub(super) struct Servers {
    pub(super) watches: Vec<Watch>,
    pub(super) upstream: Option<Upstream>,
}

impl Servers {
    /// What they say of themselves is written into `manifest`.
    pub(super) fn find(
        spec: &ObserveSpec,
        own: Option<SocketAddr>,
        manifest: &mut Manifest,
    ) -> Result<Self> {
        let found = match spec.way {
            Way::Watch => watched(&spec.run, manifest),
            Way::Proxy => proxied(&spec.run, own, manifest),
        };
        manifest.server.engine = manifest.server.engine.or(&spec.run.engine.given());
        found
    }
}

fn watched(spec: &RunSpec, manifest: &mut Manifest) -> Result<Servers> {
    watches::check_metrics_urls(&spec.url)
        .map_err(|error| error.to_string().replace("‹metrics_url›", "‹url›"))?;
    let (mut watches, mut servers) = (Vec::new(), Vec::new());
    for (text, position) in spec.url.iter().zip(0..) {
        let (pool, address) = watches::metrics_page(text)?;
        let credentials = Credentials::choose(&spec.request, Api::default(), &address)?;
        let route = Route::new(
            address.clone(),
            Proxy::from_environment(&address)?,
            &credentials.headers,
            spec.request.trust(),
            false,
        )?;
        let page = (spec.url.len() > 1).then_some(position);
        let watch = Watch::Metrics {
            route: route.into(),
            paths: paths(&address),
            is_required: true,
            page,
            pool,
            has_histograms: true,
        };
        let server = watch.describe().map_err(|cause| {
            let cause = crate::secrecy::keys(spec).message(&cause);
            format!("{address} gave no metrics: {cause}. SGLang needs --enable-metrics and llama.cpp --metrics; behind a router, name its workers")
        })?;
        servers.push((pool, server));
        watches.push(watch);
    }
    manifest.observed = Some(Observed::Metrics {
        pages: servers.iter().map(|(_, server)| server.url.clone()).collect(),
    });
    manifest.server = servers
        .into_iter()
        .min_by_key(|(pool, _)| *pool == Some(Pool::Prefill))
        .unwrap_or_default()
        .1;
    Ok(Servers { watches, upstream: None })
}

/// A URL may name the page itself, or the server.
fn paths(address: &Address) -> Vec<String> {
    let given = Some(address.path_or("")).filter(|path| !path.is_empty() && !path.ends_with("/v1"));
    given
        .into_iter()
        .chain(Software::metrics_paths(None).iter().map(|name| address.root_path(name)))
        .collect()
}

fn proxied(spec: &RunSpec, own: Option<SocketAddr>, manifest: &mut Manifest) -> Result<Servers> {
    watches::check_metrics_urls(&spec.watch.metrics_url)?;
    let address: Address = spec.url[0].parse()?;
    if address.is_loopback() && own.is_some_and(|own| own.port() == address.port()) {
        return Err(
            "the proxy would pass requests to itself; give ‹port› another port than the server's"
                .into(),
        );
    }
    let upstream = Some(Upstream::new(address.clone(), spec.request.trust())?);
    manifest.observed = Some(Observed::Proxy);
    manifest.server = Server { url: address.to_string(), ..Server::default() };
    if spec.watch.no_metrics {
        return Ok(Servers { watches: Vec::new(), upstream });
    }
    // An empty key keeps the one in the environment from being sent.
    let mut keyless = spec.clone();
    keyless.request.api_key = Some(String::new());
    let target = Target::reach(&keyless, address, &manifest.workload)?;
    let model = target.only_model();
    manifest.server = Server { model, proxy: None, ..target.describe().swap_remove(0) };
    let is_down = target.obstacle.as_ref().filter(|failure| failure.http_status.is_none());
    manifest
        .notes
        .extend(is_down.map(|failure| {
            format!("The server did not answer at the start: {}.", failure.message)
        }));
    manifest.notes.extend(watches::suggest_workers(spec, &manifest.server));
    let mut watches = watches::choose(&keyless, &target, &manifest.server)?;
    // Readings of GPUs would make a long record grow without bound when it is read.
    watches.retain(|watch| !matches!(watch, Watch::Nvml { .. }));
    Ok(Servers { watches, upstream })
}
