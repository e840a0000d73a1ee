//! Everything needed to reach one server, and the head of a request to it.

use std::collections::HashSet;
use std::fmt::Write;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::OnceLock;

use tokentime_net::{TlsClient, TlsError, Trust, is_tls_error};
use tokentime_record::{ErrorKind, Failure};

use super::{Address, Proxy, RoundRobin};

/// An invalid header name may be a key that was given by mistake, so only its start is shown.
const SHOWN_NAME_CHARS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum RouteError {
    #[error("{0} must be an http:// proxy; change it, or list this server in NO_PROXY")]
    Proxy(String),
    #[error("the key or header {0:?} has a character that HTTP does not allow; remove it")]
    Header(String),
    #[error("the header {0} describes the message itself, so it cannot be set")]
    Framing(String),
    #[error("HTTP/2 without TLS cannot pass a proxy; list this server in NO_PROXY")]
    ProxiedHttp2,
    #[error(transparent)]
    Tls(#[from] TlsError),
}

pub struct Route {
    pub address: Address,
    pub proxy: Option<Proxy>,
    pub(super) tls: Option<TlsClient>,
    headers: String,
    /// A line for each POST, which is chosen once the server has said what it is.
    post_header: OnceLock<String>,
    pub(super) http2: bool,
    /// The addresses of the host, or of the proxy, in the resolver's order.
    pub(crate) resolved: OnceLock<Vec<SocketAddr>>,
    /// The first of them that answered. Every request but the load goes there.
    pub(crate) socket: OnceLock<SocketAddr>,
    pub(crate) round_robin: OnceLock<RoundRobin>,
}

impl Route {
    /// `given` headers replace ours of the same name.
    pub fn new(
        address: Address,
        proxy: Option<Proxy>,
        given: &[(String, String)],
        trust: Trust,
        http2: bool,
    ) -> Result<Self, RouteError> {
        if http2 && proxy.is_some() && !address.secure {
            return Err(RouteError::ProxiedHttp2);
        }
        let tls =
            address.secure.then(|| TlsClient::new(&address.host, trust, http2)).transpose()?;
        let forwarding = proxy.as_ref().filter(|_| !address.secure);
        let ours = [
            ("Host", Some(address.authority.clone())),
            ("User-Agent", Some(concat!("tokentime/", env!("CARGO_PKG_VERSION")).into())),
            ("Accept", Some("*/*".into())),
            ("Accept-Encoding", Some("identity".into())),
            ("Authorization", address.basic_auth()),
            ("Proxy-Authorization", forwarding.and_then(|proxy| proxy.address.basic_auth())),
        ];
        let mut headers = String::new();
        for (name, value) in ours {
            let is_replaced = given.iter().any(|(other, _)| other.eq_ignore_ascii_case(name));
            if !is_replaced && let Some(value) = value {
                _ = write!(headers, "{name}: {value}\r\n");
            }
        }
        for (name, value) in given {
            check_header(name, value)?;
            _ = write!(headers, "{name}: {value}\r\n");
        }
        Ok(Self {
            address,
            proxy,
            tls,
            headers,
            post_header: OnceLock::new(),
            http2,
            resolved: OnceLock::new(),
            socket: OnceLock::new(),
            round_robin: OnceLock::new(),
        })
    }

    /// The addresses that the load uses. `None` until one has answered.
    pub(crate) fn round_robin(&self) -> Option<&RoundRobin> {
        let first = *self.socket.get()?;
        Some(self.round_robin.get_or_init(|| RoundRobin::new(first, &[])))
    }

    /// Over how many addresses the load is spread.
    pub fn address_count(&self) -> usize {
        self.round_robin.get().map_or(1, RoundRobin::count)
    }

    /// Adds a header to each POST from now on, unless the user has set one of that name.
    pub fn set_post_header(&self, name: &str, value: &str) {
        self.post_header.get_or_init(|| self.line_unless_given(name, value));
    }

    /// A header's line, or nothing if the user has set one of that name.
    pub(crate) fn line_unless_given(&self, name: &str, value: &str) -> String {
        let mut names = self.headers.lines().filter_map(|line| Some(line.split_once(':')?.0));
        match names.any(|given| given.eq_ignore_ascii_case(name)) {
            true => String::new(),
            false => format!("{name}: {value}\r\n"),
        }
    }

    /// The head of a POST of `body_bytes`, or else of a GET. `more` is whole lines of headers.
    pub(crate) fn head(&self, path: &str, more: &str, body_bytes: Option<usize>) -> String {
        let forwarded = self.proxy.is_some() && !self.address.secure;
        let origin = if forwarded { self.address.origin() } else { String::new() };
        let query = &self.address.query;
        let headers = &self.headers;
        let added = self.post_header.get().map_or("", String::as_str);
        match body_bytes {
            Some(length) => format!(
                "POST {origin}{path}{query} HTTP/1.1\r\n{headers}{added}{more}Content-Length: {length}\r\n\r\n"
            ),
            None => format!("GET {origin}{path}{query} HTTP/1.1\r\n{headers}{more}\r\n"),
        }
    }

    /// The request that opens a tunnel through the proxy, if one is needed.
    pub(super) fn tunnel(&self) -> Option<String> {
        let proxy = self.proxy.as_ref().filter(|_| self.address.secure)?;
        let Address { host, port, .. } = &self.address;
        let target =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let login =
            proxy.address.basic_auth().map(|value| format!("Proxy-Authorization: {value}\r\n"));
        Some(format!(
            "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n",
            login.unwrap_or_default()
        ))
    }

    fn first_hop(&self) -> &Address {
        self.proxy.as_ref().map_or(&self.address, |proxy| &proxy.address)
    }

    /// The addresses to try in turn.
    pub(super) fn sockets(&self) -> Result<&[SocketAddr], Failure> {
        if let Some(socket) = self.socket.get() {
            return Ok(std::slice::from_ref(socket));
        }
        if let Some(resolved) = self.resolved.get() {
            return Ok(resolved);
        }
        let Address { host, port, .. } = self.first_hop();
        let found = (host.as_str(), *port).to_socket_addrs().map_err(|e| self.unreachable(&e))?;
        // A hosts file may list an address twice.
        let mut seen = HashSet::new();
        Ok(self.resolved.get_or_init(|| found.filter(|&socket| seen.insert(socket)).collect()))
    }

    /// The failure for an error while connecting.
    pub(crate) fn unreachable(&self, error: &io::Error) -> Failure {
        if is_tls_error(error) {
            return Failure::new(
                ErrorKind::Tls,
                format!("TLS with {} failed: {error}", self.address.authority),
            );
        }
        let hop = &self.first_hop().authority;
        let message = match &self.proxy {
            Some(proxy) => {
                format!("cannot connect through the proxy {hop} (from {}): {error}", proxy.variable)
            }
            None => format!("cannot connect to {hop}: {error}"),
        };
        Failure::new(ErrorKind::Connect, message)
    }
}

pub fn check_header(name: &str, value: &str) -> Result<(), RouteError> {
    let parsed = http::HeaderName::try_from(name)
        .map_err(|_| RouteError::Header(name.chars().take(SHOWN_NAME_CHARS).collect()))?;
    http::HeaderValue::try_from(value).map_err(|_| RouteError::Header(name.into()))?;
    if [http::header::CONTENT_LENGTH, http::header::TRANSFER_ENCODING].contains(&parsed) {
        return Err(RouteError::Framing(name.into()));
    }
    Ok(())
}
