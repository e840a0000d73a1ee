//! Asks a server how its engine is set up. Most servers report only a few settings.

use serde_json::Value;
use tokentime_record::{Engine, Nanos, Pool, Software, Worker};
use tokentime_wire::engine_settings;

use crate::watch::scrape;
use crate::{Address, Client, Identity};

/// The settings are optional, so a slow answer must not hold up the run.
const TIMEOUT: Nanos = Nanos::from_secs(2);
/// They are stored with the run.
const MAX_WORKERS: usize = 1024;

pub fn engine_setup(client: &mut Client, identity: &Identity, may_read_metrics: bool) -> Engine {
    let mut engine = identity.engine.clone();
    if let Some(software) = &identity.software
        && let Some(answer) =
            software.settings_paths().iter().find_map(|name| fetch_object(client, name))
    {
        engine.update_from(&software.translate_settings(answer));
    }
    if may_read_metrics && identity.software.as_ref().is_some_and(Software::has_settings_in_metrics)
    {
        let path = client.route.address.root_path("metrics");
        if let Ok(page) = scrape(client, &path) {
            engine.update_from(&engine_settings(&page.text));
        }
    }
    client.hang_up();
    engine
}

fn fetch_object(client: &mut Client, name: &str) -> Option<Value> {
    let path = client.route.address.root_path(name);
    let body = client.fetch(&path, None, TIMEOUT).ok()?.into_body().ok()?;
    Some(super::parse_json(&body)).filter(Value::is_object)
}

/// The workers that vLLM's or SGLang's router lists. Their addresses are only ever shown.
pub fn router_workers(client: &mut Client, identity: &Identity) -> Vec<Worker> {
    let list = identity.may_be_router.then(|| fetch_object(client, "workers")).flatten();
    client.hang_up();
    let worker = |entry: &Value| {
        let address: Address = entry["url"].as_str()?.parse().ok()?;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.:/[]_".contains(c);
        let url = Some(address.origin()).filter(|url| url.chars().all(is_plain))?;
        Some(Worker { url, pool: entry["worker_type"].as_str().and_then(Pool::named) })
    };
    let entries = list.iter().filter_map(|list| list["workers"].as_array()).flatten();
    entries.filter_map(worker).take(MAX_WORKERS).collect()
}
