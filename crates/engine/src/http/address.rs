//! A server's URL, as people type it.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use percent_encoding::percent_decode_str;
use tokentime_record::Api;
use tokentime_wire::{APIS, Dialect};

/// It never repeats the URL, which may hold a password.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}; a URL looks like http://127.0.0.1:8000")]
pub struct AddressError(&'static str);

#[derive(Clone, PartialEq)]
pub struct Address {
    pub(crate) secure: bool,
    /// Without the brackets of an IPv6 address.
    pub(crate) host: String,
    pub(crate) port: u16,
    /// The host and port as they were written.
    pub(crate) authority: String,
    /// Without a closing slash.
    pub(crate) path: String,
    /// With its question mark, or empty.
    pub(crate) query: String,
    login: Option<String>,
}

impl std::str::FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        let full = if text.contains("://") { text.into() } else { format!("http://{text}") };
        let uri: Uri = full.parse().map_err(|_| AddressError("the URL is not valid"))?;
        let secure = match uri.scheme_str() {
            Some("http") => false,
            Some("https") => true,
            _ => return Err(AddressError("only http and https are supported")),
        };
        let host = uri
            .host()
            .filter(|host| !host.is_empty())
            .ok_or(AddressError("the URL has no host"))?;
        let whole = uri.authority().map_or("", |authority| authority.as_str());
        let (login, authority) =
            whole.rsplit_once('@').map_or((None, whole), |(l, a)| (Some(l), a));
        let port = match uri.port_u16() {
            Some(port) => port,
            None if authority == host && secure => 443,
            None if authority == host => 80,
            None => return Err(AddressError("the URL's port is not a number up to 65535")),
        };
        Ok(Self {
            secure,
            host: host.trim_matches(['[', ']']).into(),
            port,
            authority: authority.into(),
            path: uri.path().trim_end_matches('/').into(),
            query: uri.query().map(|query| format!("?{query}")).unwrap_or_default(),
            login: login.map(|login| percent_decode_str(login).decode_utf8_lossy().into()),
        })
    }
}

impl Address {
    /// The API whose endpoint the URL names, and the path before that. SGLang's and FlexFlow's
    /// endpoints differ only in a closing slash, and SGLang's is chosen.
    fn endpoint(&self) -> Option<(Api, &str)> {
        APIS.into_iter().find_map(|api| {
            Some((api, self.path.strip_suffix(Dialect::of(api).path)?.strip_suffix('/')?))
        })
    }

    pub fn named_api(&self) -> Option<Api> {
        self.endpoint().map(|(api, _)| api)
    }

    pub(crate) fn path_of(&self, api: Api, model: Option<&str>) -> String {
        let dialect = Dialect::of(api);
        if dialect.is_versioned {
            self.azure_path(dialect.path, model).unwrap_or_else(|| self.api_path(dialect.path))
        } else {
            self.root_path(dialect.path)
        }
    }

    /// The path of an OpenAI endpoint such as `models`, whichever part of it the URL gave.
    pub(crate) fn api_path(&self, endpoint: &str) -> String {
        if let Some(path) = self.azure_path(endpoint, None) {
            return path;
        }
        let is_version = |part: &str| {
            part.strip_prefix('v').is_some_and(|n| n.starts_with(|c: char| c.is_ascii_digit()))
        };
        match self.endpoint() {
            Some((api, base)) if Dialect::of(api).is_versioned => format!("{base}/{endpoint}"),
            Some((_, root)) => format!("{root}/v1/{endpoint}"),
            None if self.path.split('/').any(is_version) => format!("{}/{endpoint}", self.path),
            None => format!("{}/v1/{endpoint}", self.path),
        }
    }

    /// The path of something that servers keep beside `/v1`, such as `tokenize`.
    pub fn root_path(&self, name: &str) -> String {
        let base = self.api_path("");
        format!("{}/{name}", base.strip_suffix("/v1/").unwrap_or(base.trim_end_matches('/')))
    }

    /// The URL's own path, or `default` if it has none.
    pub fn path_or(&self, default: &str) -> String {
        if self.path.is_empty() { default.into() } else { self.path.clone() }
    }

    pub fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
            || self
                .host
                .parse()
                .is_ok_and(|ip: std::net::IpAddr| ip.is_loopback() || ip.is_unspecified())
    }

    pub fn host(&self) -> String {
        self.host.to_lowercase()
    }

    /// Whether its host is `domain` or lies under it.
    pub fn is_in_domain(&self, domain: &str) -> bool {
        self.host().strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The host and port as they were written.
    pub fn authority(&self) -> &str {
        &self.authority
    }

    /// Whether it has a login or a query.
    pub fn has_extras(&self) -> bool {
        self.login.is_some() || !self.query.is_empty()
    }

    pub fn is_secure(&self) -> bool {
        self.secure
    }

    pub fn origin(&self) -> String {
        format!("{}://{}", if self.secure { "https" } else { "http" }, self.authority)
    }

    /// The value of an authorization header for the user and password in the URL.
    pub(crate) fn basic_auth(&self) -> Option<String> {
        let login = self.login.as_ref()?;
        let colon = if login.contains(':') { "" } else { ":" };
        Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{login}{colon}"))))
    }

    /// The parts of the URL that may be keys.
    pub fn secrets(&self) -> impl Iterator<Item = String> {
        let password = self.login.iter().filter_map(|login| login.rsplit(':').next());
        let pairs = self.query.trim_start_matches('?').split('&');
        let values = pairs
            .filter_map(|pair| pair.split_once('='))
            .filter_map(|(name, value)| (name != "api-version").then_some(value));
        password.chain(values).map(String::from).chain(self.basic_auth())
    }
}

/// Leaves out the user, the password and the query.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.origin(), self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_give_any_part_of_the_path() {
        for (url, api, root) in [
            ("localhost:8000", "/v1/models", "/tokenize"),
            ("http://h/v1/", "/v1/models", "/tokenize"),
            ("http://h/v1/chat/completions", "/v1/models", "/tokenize"),
            ("http://h/llm", "/llm/v1/models", "/llm/tokenize"),
            ("https://h/v1beta/openai", "/v1beta/openai/models", "/v1beta/openai/tokenize"),
            (
                "https://h/deployments/a/completions?api-version=1",
                "/deployments/a/models",
                "/deployments/a/tokenize",
            ),
        ] {
            let address: Address = url.parse().unwrap();
            assert_eq!(
                (address.api_path("models"), address.root_path("tokenize")),
                (api.into(), root.into()),
                "{url}"
            );
        }
    }

    #[test]
    fn a_login_is_sent_but_never_shown() {
        // The example of RFC 7617.
        let address: Address = "https://Aladdin:open%20sesame@[::1]/v1?key=abcd".parse().unwrap();
        assert_eq!(address.basic_auth().unwrap(), "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==");
        assert_eq!((address.host.as_str(), address.port), ("::1", 443));
        assert_eq!(address.to_string(), "https://[::1]/v1");
    }

    #[test]
    fn nonsense_is_refused() {
        for url in ["ftp://h", "http://", "http://h:99999", "http://h:x", "two words"] {
            assert!(url.parse::<Address>().is_err(), "{url}");
        }
    }
}
