//! Chooses what to watch beside the load.

use std::sync::Arc;

use tokentime_engine::{Address, Proxy, Route, Watch};
use tokentime_record::{Server, Software};

use super::target::Target;
use crate::Result;
use crate::spec::RunSpec;

pub(super) fn choose(spec: &RunSpec, target: &Target, server: &Server) -> Result<Vec<Watch>> {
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
    if let Some(address) = parse(&given.metrics_url)? {
        watches.push(Watch::Metrics {
            route: route_to(&address)?,
            paths: vec![address.path_or("/metrics")],
            is_required: true,
        });
    } else if !given.no_metrics && spec.url.len() < 2 && own.address_count() < 2 {
        let names = Software::metrics_paths(server.software.as_ref()).iter();
        watches.push(Watch::Metrics {
            route: own.clone(),
            paths: names.map(|name| own.address.root_path(name)).collect(),
            is_required: false,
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
