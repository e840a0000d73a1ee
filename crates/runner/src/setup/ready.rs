//! Waits for servers that are still starting.

use std::time::{Duration, Instant};

use tokentime_engine::{Address, Client, Proxy, Route, identify};
use tokentime_record::{ErrorKind, Failure};

use super::credentials::Credentials;
use crate::{Event, Frontend, Result, RunSpec};

const RETRY_EVERY: Duration = Duration::from_millis(250);

/// Returns when all answer, or after ‹wait›. Setting up the run then says what is still wrong.
pub(crate) fn wait_for_servers(spec: &RunSpec, frontend: &mut dyn Frontend) -> Result<()> {
    let Some(limit) = spec.request.wait else { return Ok(()) };
    spec.check()?;
    let began = Instant::now();
    for url in &spec.url {
        let address: Address = url.parse()?;
        if !is_starting(spec, &address)? {
            continue;
        }
        frontend.notify(Event::Note(&format!(
            "Waiting up to {limit} for {} to start.",
            address.origin()
        )));
        while began.elapsed() < limit.into() && is_starting(spec, &address)? {
            std::thread::sleep(RETRY_EVERY);
        }
    }
    Ok(())
}

fn is_starting(spec: &RunSpec, address: &Address) -> Result<bool> {
    let request = &spec.request;
    let headers =
        Credentials::choose(request, spec.named_api().unwrap_or_default(), address)?.headers;
    // A new route each time, since the host's name may not resolve yet.
    let proxy = Proxy::from_environment(address)?;
    let route = Route::new(address.clone(), proxy, &headers, request.trust(), request.http2)?;
    let failure = identify(&mut Client::new(route.into())?).map_or_else(Some, |own| own.unlisted);
    // llama.cpp answers 503 while it loads, and a gateway 502 to 504 until its server is there.
    Ok(failure.is_some_and(|Failure { kind, http_status, .. }| {
        matches!(kind, ErrorKind::Connect | ErrorKind::Timeout | ErrorKind::Truncated)
            || matches!(http_status, Some(502..=504))
    }))
}
