//! Learns which models a server has, and what software it is.

use serde_json::{Value, json};
use tokentime_record::{Engine, ErrorKind, Failure, Nanos, Software};

use crate::Client;

/// A list of models needs no inference, so a server that takes longer is not waited for.
const TIMEOUT: Nanos = Nanos::from_secs(4);
const SIMULATOR_OWNER: &str = "tokentime";

#[derive(Debug, Default)]
pub struct Identity {
    pub models: Vec<String>,
    pub software: Option<Software>,
    /// It is tokentime's own simulator.
    pub simulated: bool,
    /// vLLM's and SGLang's routers pass an engine's list on, or make one of their own.
    pub(crate) may_be_router: bool,
    /// The settings that its list of models shows.
    pub(crate) engine: Engine,
    /// Why there is no list of models. Many servers have none and still generate.
    pub unlisted: Option<Failure>,
}

/// Fails only if the server cannot be reached at all.
pub fn identify(client: &mut Client) -> Result<Identity, Failure> {
    let path = client.route.address.api_path("models");
    let response = client.fetch(&path, None, TIMEOUT).and_then(|response| response.into_body());
    client.hang_up();
    let list: Value = match response {
        Ok(body) => super::parse_json(&body),
        Err(failure) if matches!(failure.kind, ErrorKind::Connect | ErrorKind::Tls) => {
            return Err(failure);
        }
        Err(failure) => return Ok(Identity { unlisted: Some(failure), ..Identity::default() }),
    };
    if client.route.address.lists_catalogue() {
        return Ok(Identity::default());
    }
    let entries = list["data"].as_array().or(list.as_array()).map_or(&[][..], Vec::as_slice);
    let owner = entries.first().and_then(|entry| entry["owned_by"].as_str());
    let software = owner.and_then(Software::from_owner);
    let models =
        entries.iter().filter_map(|entry| entry["id"].as_str()).map(String::from).collect();
    let first = entries.first().unwrap_or(&Value::Null);
    let mut engine = Engine::default();
    engine.update_from(
        &json!({"model_path": first["root"], "max_sequence_length": first["max_model_len"]}),
    );
    Ok(Identity {
        models,
        software,
        engine,
        simulated: owner == Some(SIMULATOR_OWNER),
        may_be_router: matches!(owner, Some("vllm" | "sglang" | "local")),
        unlisted: None,
    })
}
