//! Chooses a proxy from the environment, by the conventions of curl. Loopback is always direct.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Address, RouteError};

#[derive(Clone)]
pub struct Proxy {
    pub address: Address,
    /// The variable that named it.
    pub variable: String,
}

impl Proxy {
    pub fn from_environment(server: &Address) -> Result<Option<Self>, RouteError> {
        Self::choose(server, |name| std::env::var(name).ok())
    }

    fn choose(
        server: &Address,
        read: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, RouteError> {
        let setting = |name: &str| {
            let set = |name: String| {
                read(&name).filter(|value| !value.trim().is_empty()).map(|value| (name, value))
            };
            set(name.into()).or_else(|| set(name.to_uppercase()))
        };
        let is_exempt = setting("no_proxy")
            .is_some_and(|(_, list)| list.split([',', ' ']).any(|item| exempts(item, server)));
        // A proxy's own loopback is another machine's, and it would see keys that are for this one.
        if is_exempt || server.is_loopback() {
            return Ok(None);
        }
        let own = if server.secure { "https_proxy" } else { "http_proxy" };
        let Some((variable, url)) = setting(own).or_else(|| setting("all_proxy")) else {
            return Ok(None);
        };
        match url.parse::<Address>() {
            Ok(address) if !address.secure => Ok(Some(Self { address, variable })),
            _ => Err(RouteError::Proxy(variable)),
        }
    }
}

fn exempts(item: &str, server: &Address) -> bool {
    let item = item.to_lowercase();
    let host = server.host.to_lowercase();
    let name = item.strip_suffix(&format!(":{}", server.port)).unwrap_or(&item);
    let name = name.trim_start_matches(['*', '.']).trim_matches(['[', ']']);
    match (host.parse::<IpAddr>(), name.parse::<IpNet>()) {
        _ if item == "*" || name == host => true,
        (Ok(address), Ok(network)) => network.contains(&address),
        (Ok(_), _) => false,
        _ => !name.is_empty() && host.ends_with(&format!(".{name}")),
    }
}

#[test]
fn the_proxy_is_chosen_from_the_environment_as_curl_does() {
    let cases = [
        ("http://a.test", "HTTP_PROXY=p:1", Some("HTTP_PROXY")),
        ("https://a.test", "HTTP_PROXY=p:1", None),
        ("https://a.test", "all_proxy=p:1;https_proxy=p:2", Some("https_proxy")),
        ("http://b.a.test", "http_proxy=p:1;NO_PROXY=x, .A.test", None),
        ("http://ba.test", "http_proxy=p:1;no_proxy=a.test,", Some("http_proxy")),
        ("http://10.0.0.2:80", "http_proxy=p:1;no_proxy=10.0.0.0/8", None),
        ("http://[fd00::1]:9", "http_proxy=p:1;no_proxy=[fd00::1]:9", None),
        ("http://127.0.0.2", "http_proxy=p:1", None),
        ("https://[::1]", "all_proxy=p:1", None),
        ("http://a.test", "http_proxy=p:1;no_proxy=*", None),
    ];
    for (url, environment, want) in cases {
        let read = |name: &str| {
            environment.split(';').find_map(|pair| Some(pair.strip_prefix(name)?[1..].into()))
        };
        let proxy = Proxy::choose(&url.parse().unwrap(), read).unwrap();
        assert_eq!(proxy.map(|proxy| proxy.variable).as_deref(), want, "{url} with {environment}");
    }
}
