//! Finds a run's secrets, and gives forms of its settings and its manifest that are safe to store.

use serde_json::{Map, Value};
use tokentime_engine::{Address, HIDDEN, Secrets};
use tokentime_record::{Manifest, Server};

use crate::RunSpec;
use crate::settings::{Content, Setting, Settings, find};
use crate::setup::KEY_VARIABLES;
use crate::spec::ClassValue;

/// A shorter key is a placeholder such as `EMPTY`, and may well be part of a model's name.
const LEAST_KEY_CHARS: usize = 6;
/// A header's value this long may be a key under any name. A short one, such as `true`, is not.
const LEAST_SUSPECT_CHARS: usize = 12;

/// Whether a header or field of this name is likely to hold a credential.
pub(crate) fn is_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    let words = ["auth", "key", "secret", "password", "credential", "cookie", "signature"];
    words.iter().any(|word| name.contains(word))
        || (name.ends_with("token") && !name.contains("_per_"))
}

/// All that may be secret in requests to these addresses, to be hidden in what a server sends back.
pub(crate) fn of_requests<'a>(
    addresses: impl Iterator<Item = &'a Address>,
    headers: &[(String, String)],
    body: &Map<String, Value>,
) -> Secrets {
    let mut secrets = Secrets::default();
    for secret in addresses.flat_map(Address::secrets) {
        secrets.add(&secret);
    }
    for (name, value) in headers {
        if is_secret(name) || value.len() >= LEAST_SUSPECT_CHARS {
            secrets.add(value);
        }
    }
    hide_members(&mut body.clone(), &mut |secret| secrets.add(secret));
    secrets
}

/// The credentials in a spec and in the environment. These are hidden wherever they appear.
pub(crate) fn keys(spec: &RunSpec) -> Secrets {
    let mut found: Vec<String> =
        KEY_VARIABLES.iter().filter_map(|name| std::env::var(name).ok()).collect();
    for (name, texts) in spec.values().iter() {
        for text in texts.iter().map(|text| text.to_string_lossy()) {
            let (content, text) =
                match (content_of(RunSpec::table(), name), ClassValue::parse(&text)) {
                    (Content::OfClass, Ok(own)) => (own.content(), own.value),
                    (content, _) => (content, &*text),
                };
            match (content, text.split_once([':', '='])) {
                (Content::Secret, _) => found.push(text.into()),
                (Content::Header, Some((name, value))) if is_secret(name) => {
                    found.push(value.into())
                }
                (Content::Url, _) => found.extend(
                    crate::settings::split_pool(text).1.parse().iter().flat_map(Address::secrets),
                ),
                _ => {}
            }
        }
    }
    let mut keys = Secrets::default();
    // In `Bearer KEY`, the key is the last word.
    let last_words = found.iter().filter_map(|value| value.split_whitespace().last());
    for key in last_words.filter(|key| key.len() >= LEAST_KEY_CHARS) {
        keys.add(key);
    }
    keys
}

pub(crate) fn content_of(table: &[Setting], name: &str) -> Content {
    find(table, name).map(|setting| setting.content).unwrap_or_default()
}

/// Hides `keys` in every text that came from the user or from a server.
pub(crate) fn redact_manifest(manifest: &mut Manifest, keys: &Secrets) {
    for server in manifest.targets.iter_mut().chain([&mut manifest.server]) {
        redact_server(server, keys);
    }
    for text in manifest.notes.iter_mut().chain(manifest.labels.values_mut()) {
        *text = keys.hide(text);
    }
    for workload in
        manifest.classes.iter_mut().map(|class| &mut class.workload).chain([&mut manifest.workload])
    {
        workload.body = hide_keys(redact_body(&workload.body), keys);
    }
}

fn redact_server(server: &mut Server, keys: &Secrets) {
    server.url = hide_in_path(&server.url, keys);
    server.model = server.model.as_deref().map(|model| keys.hide(model));
    let mut engine = serde_json::json!(server.engine);
    hide_in_strings(&mut engine, keys);
    server.engine = serde_json::from_value(engine).unwrap_or_default();
}

/// A placeholder key, such as `ollama`, may also be the host's name.
pub(crate) fn hide_in_path(url: &str, keys: &Secrets) -> String {
    let path_start = url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at);
    format!("{}{}", &url[..path_start], keys.hide(&url[path_start..]))
}

pub(crate) fn hide_keys(mut body: Map<String, Value>, keys: &Secrets) -> Map<String, Value> {
    for value in body.values_mut() {
        hide_in_strings(value, keys);
    }
    body
}

fn hide_in_strings(value: &mut Value, keys: &Secrets) {
    match value {
        Value::String(text) => *text = keys.hide(text),
        Value::Array(items) => items.iter_mut().for_each(|item| hide_in_strings(item, keys)),
        Value::Object(members) => members.values_mut().for_each(|item| hide_in_strings(item, keys)),
        _ => {}
    }
}

/// The body with the members hidden whose names say that they are secret.
pub(crate) fn redact_body(body: &Map<String, Value>) -> Map<String, Value> {
    let mut body = body.clone();
    hide_members(&mut body, &mut |_| {});
    body
}

fn hide_members(members: &mut Map<String, Value>, found: &mut dyn FnMut(&str)) {
    for (name, value) in members {
        match value {
            Value::String(text) if is_secret(name) => {
                found(text);
                *text = HIDDEN.into();
            }
            Value::Object(inner) => hide_members(inner, found),
            Value::Array(items) => {
                for inner in items.iter_mut().filter_map(Value::as_object_mut) {
                    hide_members(inner, found);
                }
            }
            _ => {}
        }
    }
}

/// Removes the members that were hidden, and adds their names to `removed`. A list goes as a whole.
pub(crate) fn remove_hidden(members: &mut Map<String, Value>, removed: &mut Vec<String>) {
    members.retain(|name, value| match value {
        Value::Object(inner) => {
            remove_hidden(inner, removed);
            true
        }
        _ if value.to_string().contains(HIDDEN) => {
            removed.push(name.clone());
            false
        }
        _ => true,
    });
}
