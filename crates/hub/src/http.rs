//! Requests to the hub: redirects, the token, and what each refusal means.

use std::fmt::Display;
use std::io::Write;

use tokentime_engine::{Address, Client, Proxy, Route, Trust};
use tokentime_record::Failure;
use tokentime_wire::http::Head;

use crate::error::Cause;
use crate::name::{is_commit_hash, is_safe_path};
use crate::settings::Settings;

/// A mirror, a renamed repository and the storage each add one.
const MAX_REDIRECTS: usize = 8;
const COMMIT_HEADER: &str = "x-repo-commit";
/// The hub has no error code for this, so its own library also knows it by the message.
const BAD_TOKEN_MESSAGE: &str = "Invalid credentials in Authorization header";

/// Which content a file has at a revision.
pub(crate) struct FileVersion {
    pub(crate) commit: String,
    pub(crate) etag: String,
    pub(crate) bytes: Option<u64>,
}

/// Asks which version of `file` is at `url_path`. `None` if the server is a mirror that does not say.
pub(crate) fn file_version(
    settings: &Settings,
    url_path: &str,
    file: &str,
) -> Result<Option<FileVersion>, Cause> {
    let send = |client: &mut Client, path: &str| client.head(path, settings.metadata_timeout);
    // The hub describes a large file in its redirect to the storage.
    let describes_file =
        |head: &Head| head.header(COMMIT_HEADER).and(head.header("x-linked-etag")).is_some();
    let head = request(settings, url_path, file, send, describes_file)?;

    let etag = head.header("x-linked-etag").or(head.header("etag"));
    let (Some(commit), Some(etag)) = (head.header(COMMIT_HEADER), etag) else { return Ok(None) };
    let etag = etag.trim_start_matches("W/").trim_matches('"');
    // Both become file names.
    if !is_commit_hash(commit) || !is_safe_path(etag) || etag.contains('/') {
        return Err(Cause::BadReply("the reply has an invalid commit or ETag".into()));
    }
    let own_length = head.header("content-length").filter(|_| head.status == 200);
    let bytes = head.header("x-linked-size").or(own_length).and_then(|text| text.parse().ok());
    Ok(Some(FileVersion { commit: commit.into(), etag: etag.into(), bytes }))
}

pub(crate) fn download(
    settings: &Settings,
    url_path: &str,
    file: &str,
    sink: &mut dyn Write,
) -> Result<Head, Cause> {
    let send =
        |client: &mut Client, path: &str| client.download(path, settings.download_timeout, sink);
    request(settings, url_path, file, send, |_| false)
}

/// Follows redirects until a success, or until a redirect that `is_enough`.
fn request(
    settings: &Settings,
    url_path: &str,
    file: &str,
    mut send: impl FnMut(&mut Client, &str) -> Result<Head, Failure>,
    is_enough: impl Fn(&Head) -> bool,
) -> Result<Head, Cause> {
    if let Some(variable) = settings.offline_variable {
        return Err(Cause::Offline(variable));
    }
    let mut address: Address = format!("{}/{url_path}", settings.endpoint)
        .parse()
        .map_err(|error| Cause::Usage(format!("HF_ENDPOINT is wrong: {error}")))?;
    let hub_origin = address.origin();
    for _ in 0..=MAX_REDIRECTS {
        let origin = address.origin();
        let is_hub = origin == hub_origin;
        let path = address.path_or("/");
        let mut client = client(settings, address, is_hub)?;
        let head = send(&mut client, &path).map_err(|error| Cause::Unreachable(error.message))?;
        address = match (head.status, head.header("location")) {
            (200, _) if is_web_page(&head) => {
                return Err(Cause::BadReply("a web page came instead of the file".into()));
            }
            (200, _) => return Ok(head),
            (300..400, Some(_)) if is_enough(&head) => return Ok(head),
            (300..400, Some(location)) => redirect_target(&origin, location)?,
            _ => return Err(refusal(settings, &head, file, is_hub)),
        };
    }
    Err(Cause::BadReply(format!("there were more than {MAX_REDIRECTS} redirects")))
}

/// The token goes only to the hub's own scheme, host and port, never to where it redirects.
fn client(settings: &Settings, address: Address, is_hub: bool) -> Result<Client, Cause> {
    fn unusable(error: impl Display) -> Cause {
        Cause::Usage(error.to_string())
    }
    let mut headers = Vec::new();
    if is_hub && let Some(token) = &settings.token {
        headers.push(("Authorization".into(), format!("Bearer {}", token.secret)));
    }
    let proxy = Proxy::from_environment(&address).map_err(unusable)?;
    let route = Route::new(address, proxy, &headers, Trust::System, false).map_err(unusable)?;
    Client::new(route.into()).map_err(unusable)
}

/// A network that wants a login answers every request with its own page.
fn is_web_page(head: &Head) -> bool {
    head.header("content-type").is_some_and(|kind| kind.starts_with("text/html"))
}

fn redirect_target(origin: &str, location: &str) -> Result<Address, Cause> {
    let url = if location.starts_with("//") {
        let scheme = origin.split(':').next().unwrap_or_default();
        format!("{scheme}:{location}")
    } else if location.starts_with('/') {
        format!("{origin}{location}")
    } else {
        location.into()
    };
    let address = url.parse().ok().filter(|_| url.contains("://"));
    address.ok_or_else(|| Cause::BadReply("a redirect has an invalid address".into()))
}

fn refusal(settings: &Settings, head: &Head, file: &str, is_hub: bool) -> Cause {
    let token = settings.token.as_ref().filter(|_| is_hub);
    let token_source = token.map(|token| token.source.clone());
    if head.header("x-error-message") == Some(BAD_TOKEN_MESSAGE)
        && let Some(source) = token_source
    {
        return Cause::BadToken(source);
    }
    match (head.header("x-error-code"), head.status) {
        (Some("RevisionNotFound"), _) => Cause::NoRevision,
        (Some("EntryNotFound"), _) => Cause::NoFile(file.into()),
        (Some("GatedRepo"), _) => Cause::Gated { token_source },
        (Some("RepoNotFound"), _) => Cause::NoRepository { token_source },
        (_, 429) => Cause::RateLimited { wait_s: seconds_to_wait(head) },
        (_, status) if !is_hub => {
            Cause::Status { server: "the server that the hub redirects to", status }
        }
        // The hub does not tell a stranger whether a private repository exists.
        (_, 401) => Cause::NoRepository { token_source },
        (_, 403) => Cause::Forbidden { token_source },
        (_, 404) => Cause::NotFound,
        (_, status) => Cause::Status { server: "the hub", status },
    }
}

/// From `RateLimit: "resolvers";r=0;t=55`, or else from `Retry-After`.
fn seconds_to_wait(head: &Head) -> Option<u64> {
    let mut parameters = head.header("ratelimit").unwrap_or_default().split(';');
    let until_reset = parameters.find_map(|parameter| parameter.trim().strip_prefix("t="));
    until_reset.or(head.header("retry-after"))?.trim().parse().ok()
}
