//! Chooses what to watch beside the load.

use std::sync::Arc;

use tokentime_engine::{Address, Proxy, Route, Watch};
use tokentime_record::{Pool, Server, Software};

use super::target::Target;
use crate::Result;
use crate::settings::split_pool;
use crate::spec::RunSpec;

/// Each has a thread, and a line in the log every second.
const MAX_METRICS_URLS: usize = 256;
/// More would make a command that nobody types.
const MAX_SUGGESTED_WORKERS: usize = 8;

pub(crate) fn check_metrics_urls(urls: &[String]) -> Result<()> {
    if urls.len() > MAX_METRICS_URLS {
        return Err(format!("‹metrics_url› may be given up to {MAX_METRICS_URLS} times").into());
    }
    let mut seen = std::collections::HashSet::new();
    for text in urls {
        let (_, address) = metrics_page(text)?;
        if !seen.insert((address.origin(), address.path_or("/metrics"))) {
            return Err(
                format!("‹metrics_url› names {address} twice, which would count it twice").into()
            );
        }
    }
    Ok(())
}

pub(crate) fn metrics_page(text: &str) -> Result<(Option<Pool>, Address)> {
    let (pool, url) = split_pool(text);
    if url.split_once('=').is_some_and(|(word, _)| word.chars().all(char::is_alphabetic)) {
        return Err("the role before a ‹metrics_url› must be prefill or decode".into());
    }
    Ok((pool, url.parse()?))
}

/// Only the user may choose what is scraped, so a router's workers are just suggested.
pub(crate) fn suggest_workers(spec: &RunSpec, server: &Server) -> Option<String> {
    let named = server.workers.iter().take(MAX_SUGGESTED_WORKERS).map(|worker| match worker.pool {
        Some(pool) => format!("‹metrics_url={}={}›", pool.name(), worker.url),
        None => format!("‹metrics_url={}›", worker.url),
    });
    let named = Vec::from_iter(named).join(" ");
    let more = if server.workers.len() > MAX_SUGGESTED_WORKERS { " and so on" } else { "" };
    (!named.is_empty() && spec.watch.metrics_url.is_empty())
        .then(|| format!("The router lists its workers. To read their metrics, add {named}{more}."))
}

pub(crate) fn choose(spec: &RunSpec, target: &Target, server: &Server) -> Result<Vec<Watch>> {
    let (given, own, mut watches) = (&spec.watch, &target.route, Vec::new());
    let route_to = |address: &Address| -> Result<Arc<Route>> {
        // The key is for the server under test alone.
        let headers =
            if address.origin() == own.address.origin() { &target.headers[..] } else { &[] };
        Ok(Route::new(
            address.clone(),
            Proxy::from_environment(address)?,
            headers,
            spec.request.trust(),
            spec.request.http2 && address.origin() == own.address.origin(),
        )?
        .into())
    };
    let parse = |url: &Option<String>| url.as_deref().map(str::parse::<Address>).transpose();
    for (text, position) in given.metrics_url.iter().zip(0..) {
        let (pool, address) = metrics_page(text)?;
        watches.push(Watch::Metrics {
            route: route_to(&address)?,
            paths: vec![address.path_or("/metrics")],
            is_required: true,
            page: (given.metrics_url.len() > 1).then_some(position),
            pool,
            has_histograms: false,
        });
    }
    let is_one_server = !given.no_metrics && spec.url.len() < 2 && own.address_count() < 2;
    if let (Some(Software::Ollama), Some(model), true) =
        (&server.software, &server.model, is_one_server)
    {
        watches.push(Watch::Placement { route: own.clone(), model: model.clone() });
    }
    if is_one_server && given.metrics_url.is_empty() {
        let names = Software::metrics_paths(server.software.as_ref()).iter();
        watches.push(Watch::Metrics {
            route: own.clone(),
            paths: names.map(|name| own.address.root_path(name)).collect(),
            is_required: false,
            page: None,
            pool: None,
            has_histograms: false,
        });
    }
    watches.extend(given.perf_metrics.then(|| Watch::PerfMetrics { route: own.clone() }));

    let gpus = given.gpus.clone();
    // This machine's GPUs say nothing about a server elsewhere.
    let is_here = own.address.is_loopback() && !server.simulated && !given.no_metrics;
    match parse(&given.dcgm_url)? {
        Some(address) => watches.push(Watch::Dcgm { route: route_to(&address)?, gpus }),
        None if is_here || !gpus.is_empty() => watches.push(Watch::Nvml { gpus }),
        None => {}
    }
    Ok(watches)
}
