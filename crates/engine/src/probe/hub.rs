//! Finds a model's `tokenizer.json` in the Hugging Face cache, or downloads it.

use std::path::{Path, PathBuf};
use std::{env, fs};

use tokentime_record::Nanos;
use tokentime_workload::TokenizerError;

use crate::http::Response;
use crate::{Address, Client, Proxy, Route};

const FILE: &str = "tokenizer.json";
const LIMIT: Nanos = Nanos::from_secs(300);
const MAX_REDIRECTS: usize = 5;

/// The path of the tokenizer of the hub's model `name`, such as `Qwen/Qwen3-8B`.
pub fn hub_tokenizer(name: &str) -> Result<PathBuf, TokenizerError> {
    find_or_download(name).map_err(|cause| {
        TokenizerError(format!(
            "--tokenizer {name} is not a file or folder here, and the hub did not give it: {cause}"
        ))
    })
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn find_or_download(name: &str) -> Result<PathBuf, String> {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if name.split('/').count() > 2 || !name.split('/').all(is_part) || name.ends_with(".json") {
        return Err("a hub name looks like Qwen/Qwen3-8B".into());
    }
    let caches = setting("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    let home =
        setting("HF_HOME").map(PathBuf::from).or(caches.map(|caches| caches.join("huggingface")));
    let home = home.ok_or("there is no home folder to keep it in; set HF_HOME")?;
    let folder = format!("models--{}", name.replace('/', "--"));
    let theirs = setting("HF_HUB_CACHE").map_or(home.join("hub"), PathBuf::from).join(&folder);
    // Our copy stays out of the hub library's folders, which have a layout and locks of their own.
    let ours = home.join("tokentime").join(folder).join(FILE);
    if let Some(cached) =
        [snapshot(&theirs), Some(ours.clone())].into_iter().flatten().find(|path| path.is_file())
    {
        return Ok(cached);
    }
    if setting("HF_HUB_OFFLINE")
        .is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()))
    {
        return Err("it is not in the cache and HF_HUB_OFFLINE is set".into());
    }
    let token = setting("HF_TOKEN").or_else(|| fs::read_to_string(home.join("token")).ok());
    let bytes = download(name, token.as_deref().map(str::trim))?;
    save(&ours, &bytes).map_err(|error| format!("cannot write {}: {error}", ours.display()))?;
    Ok(ours)
}

fn snapshot(model: &Path) -> Option<PathBuf> {
    let commit = fs::read_to_string(model.join("refs/main")).ok()?;
    Some(model.join("snapshots").join(commit.trim()).join(FILE))
}

fn download(name: &str, token: Option<&str>) -> Result<Vec<u8>, String> {
    let endpoint = setting("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let parse = |url: &str| url.parse::<Address>().map_err(|error| error.to_string());
    let mut address =
        parse(&format!("{}/{name}/resolve/main/{FILE}", endpoint.trim_end_matches('/')))?;
    let hub = address.origin();
    for _ in 0..MAX_REDIRECTS {
        let origin = address.origin();
        // The token is for the hub, not for the storage that it redirects to.
        let response =
            get(address, token.filter(|_| origin == hub)).map_err(|error| error.to_string())?;
        address = match (response.head.status, response.head.header("location")) {
            (300..400, Some(path)) if path.starts_with('/') => parse(&format!("{origin}{path}"))?,
            (300..400, Some(url)) => parse(url)?,
            (200, _) if response.body.trim_ascii_start().starts_with(b"{") => {
                return Ok(response.body);
            }
            (status, _) => {
                return Err(format!(
                    "HTTP {status} and no {FILE}; check the name, and set HF_TOKEN for a gated model"
                ));
            }
        };
    }
    Err("too many redirects".into())
}

fn get(address: Address, token: Option<&str>) -> Result<Response, Box<dyn std::error::Error>> {
    let headers =
        Vec::from_iter(token.map(|token| ("Authorization".into(), format!("Bearer {token}"))));
    let (path, proxy) = (address.path.clone(), Proxy::from_environment(&address)?);
    Ok(Client::new(Route::new(address, proxy, &headers, None)?.into())?
        .fetch(&path, None, LIMIT)?)
}

/// The file appears whole or not at all.
fn save(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    let unfinished = path.with_extension(std::process::id().to_string());
    fs::write(&unfinished, bytes)?;
    fs::rename(unfinished, path)
}
