//! The environment variables of `huggingface_hub`, with its order of precedence.

use std::path::PathBuf;
use std::{env, fs};

use tokentime_record::{Nanos, inputs};

use crate::error::Cause;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
/// Short, because a cached copy can be used when the hub does not answer.
const DEFAULT_METADATA_TIMEOUT: Nanos = Nanos::from_secs(10);
/// Longer than Python's 10 s, because a download that stalls is not resumed.
const DEFAULT_DOWNLOAD_TIMEOUT: Nanos = Nanos::from_secs(60);

pub(crate) struct Token {
    pub(crate) secret: String,
    /// The variable or the file that holds it, for messages.
    pub(crate) source: String,
}

pub(crate) struct Settings {
    /// Without a closing slash.
    pub(crate) endpoint: String,
    pub(crate) home: PathBuf,
    pub(crate) cache: PathBuf,
    pub(crate) token: Option<Token>,
    /// The variable that turned offline mode on.
    pub(crate) offline_variable: Option<&'static str>,
    pub(crate) uses_symlinks: bool,
    pub(crate) metadata_timeout: Nanos,
    /// The longest silence during a download.
    pub(crate) download_timeout: Nanos,
}

impl Settings {
    pub(crate) fn from_environment() -> Result<Self, Cause> {
        let home = home().ok_or_else(|| {
            Cause::Usage("there is no home folder to keep it in; set HF_HOME".into())
        })?;
        let endpoint = variable("HF_ENDPOINT").unwrap_or(DEFAULT_ENDPOINT.into());
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
        let token_file = path("HF_TOKEN_PATH").unwrap_or(home.join("token"));
        let offline = first_variable(["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]);
        Ok(Self {
            endpoint: endpoint.trim_end_matches('/').into(),
            cache: cache.unwrap_or(home.join("hub")),
            home,
            token: if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") { None } else { token(token_file) },
            offline_variable: offline.map(|(name, _)| name).filter(|name| is_on(name)),
            uses_symlinks: !is_on("HF_HUB_DISABLE_SYMLINKS"),
            metadata_timeout: seconds("HF_HUB_ETAG_TIMEOUT").unwrap_or(DEFAULT_METADATA_TIMEOUT),
            download_timeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT")
                .unwrap_or(DEFAULT_DOWNLOAD_TIMEOUT),
        })
    }
}

fn home() -> Option<PathBuf> {
    path("HF_HOME").or_else(|| {
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")))?;
        Some(caches.join("huggingface"))
    })
}

fn token(file: PathBuf) -> Option<Token> {
    let new = |source: String, text: String| {
        let secret = text.replace(['\r', '\n'], "").trim().to_owned();
        (!secret.is_empty()).then_some(Token { secret, source })
    };
    first_variable(["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"])
        .and_then(|(name, text)| new(name.into(), text))
        .or_else(|| {
            inputs::protect(&file).ok()?;
            new(file.display().to_string(), fs::read_to_string(&file).ok()?)
        })
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn first_variable(names: [&'static str; 2]) -> Option<(&'static str, String)> {
    names.into_iter().find_map(|name| Some((name, variable(name)?)))
}

fn is_on(name: &str) -> bool {
    let value = variable(name).unwrap_or_default().to_lowercase();
    ["1", "true", "yes", "on"].contains(&value.as_str())
}

fn seconds(name: &str) -> Option<Nanos> {
    let seconds: u32 = variable(name)?.trim().parse().ok()?;
    (seconds > 0).then(|| Nanos::from_secs(seconds.into()))
}

/// Expands a leading `~`, which Docker and systemd pass on as it is.
fn path(name: &str) -> Option<PathBuf> {
    let given = PathBuf::from(variable(name)?);
    match (given.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => Some(home.join(rest)),
        _ => Some(given),
    }
}
