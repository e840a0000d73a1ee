//! Why the hub did not give a file, and what the user can do about it.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[error("{subject}: {cause}")]
pub struct HubError {
    subject: String,
    cause: Cause,
}

impl HubError {
    pub(crate) fn tokenizer(name: &str, cause: Cause) -> Self {
        let subject =
            format!("‹tokenizer› {name} is not a file or folder here, and the hub did not give it");
        Self { subject, cause }
    }

    pub(crate) fn model(cause: Cause) -> Self {
        Self { subject: "the hub did not give it".into(), cause }
    }

    pub(crate) fn folder(folder: &Path, cause: Cause) -> Self {
        Self {
            subject: format!("cannot read a dataset from the folder {}", folder.display()),
            cause,
        }
    }

    pub(crate) fn dataset(name: &str, cause: Cause) -> Self {
        Self { subject: format!("the hub did not give the dataset {name}"), cause }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    /// The name, or a setting, is wrong or does not say enough.
    #[error("{0}")]
    Usage(String),
    #[error("it is not in the cache and {0} is set")]
    Offline(&'static str),
    #[error("the hub cannot be reached ({0})")]
    Unreachable(String),
    #[error("the hub's rate limit was reached; {}, or set HF_TOKEN for a higher limit", wait_advice(*.wait_s))]
    RateLimited { wait_s: Option<u64> },
    #[error("the hub rejected the token in {0}; replace it with a valid one")]
    BadToken(String),
    #[error("it is gated; accept its terms on its page at the hub, and {}", token_advice(.token_source.as_deref()))]
    Gated { token_source: Option<String> },
    #[error("there is no such repository, or it is private; check the name, or {}", token_advice(.token_source.as_deref()))]
    NoRepository { token_source: Option<String> },
    #[error("access is forbidden (HTTP 403); {}", token_advice(.token_source.as_deref()))]
    Forbidden { token_source: Option<String> },
    #[error("the repository has no such revision; check the branch, tag or commit after the @")]
    NoRevision,
    #[error("the repository has no file {0}")]
    NoFile(String),
    #[error("the hub answered HTTP 404; check the name, and HF_ENDPOINT if it is set")]
    NotFound,
    #[error("{server} answered HTTP {status}; try again later")]
    Status { server: &'static str, status: u16 },
    #[error("{0}; check HF_ENDPOINT and any proxy")]
    BadReply(String),
    #[error("cannot write {}: {source}; set HF_HOME to a folder that can be written", path.display())]
    Write { path: PathBuf, source: io::Error },
}

impl Cause {
    /// A cached copy is used unless the hub says that the file or the revision is gone.
    pub(crate) fn allows_cached_copy(&self) -> bool {
        !matches!(self, Self::NoRevision | Self::NoFile(_))
    }
}

fn wait_advice(wait_s: Option<u64>) -> String {
    match wait_s {
        Some(seconds) => format!("try again in {seconds} s"),
        None => "try again later".into(),
    }
}

fn token_advice(token_source: Option<&str>) -> String {
    match token_source {
        Some(source) => format!("check that the token in {source} has access to it"),
        None => "set HF_TOKEN to a token that has access to it".into(),
    }
}
