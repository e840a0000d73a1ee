//! Finds a file of the Hugging Face hub in its cache, or downloads it.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokentime_record::Nanos;
use tokentime_workload::TokenizerError;

use crate::{Address, Client, Proxy, Route};

const SILENCE: Nanos = Nanos::from_secs(60);
const MAX_REDIRECTS: usize = 5;
const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
const DATA_ENDINGS: [&str; 6] = [".parquet", ".jsonl", ".json", ".csv", ".tsv", ".txt"];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The path of the tokenizer of the hub's model `name`, such as `Qwen/Qwen3-8B`.
pub fn hub_tokenizer(name: &str) -> std::result::Result<PathBuf, TokenizerError> {
    Repository::new("models", name).and_then(|model| model.file("tokenizer.json")).map_err(|cause| {
        TokenizerError(format!("--tokenizer {name} is not a file or folder here, and the hub did not give it: {cause}"))
    })
}

/// The path of a dataset's file, named as `OWNER/NAME/FILE`, or as `OWNER/NAME` if it has only one.
pub fn hub_dataset(name: &str) -> std::result::Result<PathBuf, String> {
    let (repository, file) =
        name.match_indices('/').nth(1).map_or((name, ""), |(at, _)| (&name[..at], &name[at + 1..]));
    let found = Repository::new("datasets", repository).and_then(|dataset| match file {
        "" => dataset.file(&dataset.only_data_file()?),
        _ => dataset.file(file),
    });
    found.map_err(|cause| format!("the hub did not give the dataset {name}: {cause}"))
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

struct Repository<'a> {
    kind: &'static str,
    name: &'a str,
    home: PathBuf,
    folder: String,
}

impl<'a> Repository<'a> {
    fn new(kind: &'static str, name: &'a str) -> Result<Self> {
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
        let home = setting("HF_HOME")
            .map(PathBuf::from)
            .or(caches.map(|caches| caches.join("huggingface")));
        let home = home.ok_or("there is no home folder to keep it in; set HF_HOME")?;
        Ok(Self { kind, name, home, folder: format!("{kind}--{}", name.replace('/', "--")) })
    }

    fn file(&self, file: &str) -> Result<PathBuf> {
        if file.split(['/', '\\', ':']).any(|part| part.is_empty() || part.starts_with('.')) {
            return Err(format!("{file} is not the name of a file in it").into());
        }
        let theirs =
            setting("HF_HUB_CACHE").map_or(self.home.join("hub"), PathBuf::from).join(&self.folder);
        let commit = fs::read_to_string(theirs.join("refs/main")).unwrap_or_default();
        let snapshot = theirs.join("snapshots").join(commit.trim()).join(file);
        let prefix = if self.kind == "datasets" { "datasets/" } else { "" };
        match snapshot.is_file() {
            true => Ok(snapshot),
            false => self.keep(
                file,
                &format!(
                    "{prefix}{}/resolve/main/{}",
                    self.name,
                    utf8_percent_encode(file, IN_A_PATH)
                ),
            ),
        }
    }

    fn only_data_file(&self) -> Result<String> {
        let listing: Value = serde_json::from_slice(&fs::read(
            self.keep(".listing", &format!("api/datasets/{}", self.name))?,
        )?)?;
        let names = listing["siblings"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|file| file["rfilename"].as_str());
        let is_data = |name: &&str| {
            DATA_ENDINGS.iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending))
                && !name.starts_with("dataset_info")
        };
        match Vec::from_iter(names.filter(is_data))[..] {
            [] => Err("it has no JSON, CSV, Parquet or text file".into()),
            [only] => Ok(only.into()),
            ref all => Err(format!(
                "it has {} files, so name one, as in hf:{}/{}; others are {}",
                all.len(),
                self.name,
                all[0],
                all[1..all.len().min(8)].join(", ")
            )
            .into()),
        }
    }

    /// Our copy stays out of the hub library's folders, which have a layout and locks of their own.
    /// It appears whole or not at all.
    fn keep(&self, file: &str, url_path: &str) -> Result<PathBuf> {
        let ours = self.home.join("tokentime").join(&self.folder).join(file);
        if ours.is_file() {
            return Ok(ours);
        }
        if setting("HF_HUB_OFFLINE").is_some_and(|value| {
            ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str())
        }) {
            return Err("it is not in the cache and HF_HUB_OFFLINE is set".into());
        }
        let unfinished = ours.with_extension(std::process::id().to_string());
        let downloaded = self
            .download(url_path, &mut create(&unfinished)?)
            .and_then(|()| Ok(fs::rename(&unfinished, &ours)?));
        downloaded.inspect_err(|_| _ = fs::remove_file(&unfinished))?;
        Ok(ours)
    }

    fn download(&self, url_path: &str, sink: &mut dyn io::Write) -> Result<()> {
        let token =
            setting("HF_TOKEN").or_else(|| fs::read_to_string(self.home.join("token")).ok());
        let endpoint = setting("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let mut address: Address =
            format!("{}/{url_path}", endpoint.trim_end_matches('/')).parse()?;
        let hub = address.origin();
        for _ in 0..MAX_REDIRECTS {
            let (origin, path, proxy) =
                (address.origin(), address.path.clone(), Proxy::from_environment(&address)?);
            // The token is for the hub, not for the storage that it redirects to.
            let login = token
                .iter()
                .filter(|_| origin == hub)
                .map(|token| ("Authorization".into(), format!("Bearer {}", token.trim())));
            let route = Route::new(address, proxy, &Vec::from_iter(login), None, false)?;
            let head = Client::new(route.into())?.download(&path, SILENCE, sink)?.head;
            // A portal that wants a login answers every request with its own page.
            let is_page =
                head.header("content-type").is_some_and(|kind| kind.starts_with("text/html"));
            address = match (head.status, head.header("location")) {
                (300..400, Some(path)) if path.starts_with('/') => format!("{origin}{path}").parse()?,
                (300..400, Some(url)) => url.parse()?,
                (200, _) if !is_page => return Ok(()),
                (status, _) => return Err(format!("HTTP {status} and no such file; check the name, and set HF_TOKEN if it is gated").into()),
            };
        }
        Err("too many redirects".into())
    }
}

fn create(path: &Path) -> Result<fs::File> {
    let file = fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::File::create(path));
    Ok(file.map_err(|error| format!("cannot write {}: {error}", path.display()))?)
}
