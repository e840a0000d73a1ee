//! Chooses the key for a server, and the headers that carry it.

use tokentime_engine::Address;
use tokentime_record::Api;

use super::providers::*;
use crate::secrecy::is_secret;
use crate::spec::RequestSpec;
use crate::{Result, RunSpec};

const KEY_SETTING: &str = "‹api_key›";

/// How every JSON web token starts. Azure takes one of Entra ID's as a bearer token only.
const JWT_START: &str = "eyJ";

pub(crate) struct Credentials {
    /// The user's own, and those that carry the key.
    pub(crate) headers: Vec<(String, String)>,
    /// What to do if the server refuses them.
    pub(super) advice: String,
}

/// Whose conventions a server follows. With neither, they are OpenAI's.
#[derive(Clone, Copy)]
struct Service {
    is_anthropic: bool,
    is_azure: bool,
}

impl Service {
    /// Where its key may be, in order. OpenAI's comes last, since people keep a local server's key there.
    fn variables(self) -> &'static [&'static str] {
        match (self.is_azure, self.is_anthropic) {
            (true, true) => &[FOUNDRY_KEY, AZURE_KEY, AZURE_TOKEN, OPENAI_KEY],
            (true, false) => &[AZURE_KEY, AZURE_TOKEN, OPENAI_KEY],
            (false, true) => &[ANTHROPIC_KEY, ANTHROPIC_TOKEN, OPENAI_KEY],
            (false, false) => &[OPENAI_KEY],
        }
    }

    /// The headers that it reads a key from, besides `Authorization`.
    fn key_headers(self) -> impl Iterator<Item = &'static str> {
        let all = [("x-api-key", self.is_anthropic), ("api-key", self.is_azure)];
        all.into_iter().filter(|&(_, is_read)| is_read).map(|(name, _)| name)
    }

    /// `source` is the setting or the variable that `key` came from.
    fn headers(self, source: &str, key: &str) -> Vec<(&'static str, String)> {
        let is_token = [ANTHROPIC_TOKEN, AZURE_TOKEN].contains(&source)
            || (self.is_azure && key.starts_with(JWT_START));
        let mut headers = Vec::new();
        // Other servers with the same API, such as vLLM, read only this one.
        if is_token || ![AZURE_KEY, FOUNDRY_KEY].contains(&source) {
            headers.push(("Authorization", format!("Bearer {key}")));
        }
        if !is_token {
            headers.extend(self.key_headers().map(|name| (name, key.into())));
        }
        headers
    }
}

impl Credentials {
    pub(crate) fn choose(spec: &RequestSpec, api: Api, address: &Address) -> Result<Self> {
        let given = spec.header.iter().map(|header| parse_header(header));
        let given = given.collect::<Result<_>>()?;
        Ok(Self::new(given, spec.api_key.as_deref(), api, address, |name| std::env::var(name).ok()))
    }

    fn new(
        given: Vec<(String, String)>,
        given_key: Option<&str>,
        api: Api,
        address: &Address,
        read: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let service = Service {
            is_anthropic: api == Api::Anthropic || address.origin() == "https://api.anthropic.com",
            is_azure: address.is_azure(),
        };
        let is_given = |name: &str| given.iter().any(|(own, _)| own.eq_ignore_ascii_case(name));
        let has_own_key = is_given("authorization") || service.key_headers().any(is_given);
        let variables = service.variables();
        let is_set = |name: &&&str| read(name).as_deref().and_then(trimmed).is_some();
        let set = || [&OWN_KEY].into_iter().chain(variables).filter(is_set).copied();
        let may_go = |name: &&str| may_go_to(name, address, &read);
        let key = match given_key {
            _ if is_given("authorization") => None,
            Some(key) => trimmed(key).map(|key| (KEY_SETTING, key)),
            None if has_own_key => None,
            None => set().find(may_go).and_then(|name| Some((name, trimmed(&read(name)?)?))),
        };
        let mut added = key.as_ref().map_or(Vec::new(), |(from, key)| service.headers(from, key));
        if api == Api::Anthropic {
            added.push(("anthropic-version", "2023-06-01".into()));
        }
        added.retain(|(name, _)| !is_given(name));
        let source = key.map(|(source, _)| source).or(has_own_key.then_some("‹header›"));
        let added = added.into_iter().map(|(name, value)| (name.into(), value));
        let withheld = set().find(|name| !may_go(name)).filter(|_| given_key.is_none());
        let variable = variables.iter().copied().find(may_go).unwrap_or(OWN_KEY);
        Self {
            headers: given.into_iter().chain(added).collect(),
            advice: advice(source, withheld, variable),
        }
    }
}

/// Whether a server on another machine gets a key, and so may charge for what is sent.
pub(crate) fn may_be_billed(spec: &RunSpec) -> bool {
    let addresses = spec.url.iter().flat_map(|url| url.parse::<Address>());
    addresses.filter(|address| !address.is_loopback()).any(|address| {
        let chosen =
            Credentials::choose(&spec.request, spec.named_api().unwrap_or_default(), &address);
        let has_key = chosen.is_ok_and(|own| own.headers.iter().any(|(name, _)| is_secret(name)));
        has_key || address.secrets().next().is_some()
    })
}

/// `source` gave the key that was sent. `variable` is one whose key this server would get.
fn advice(source: Option<&str>, withheld: Option<&str>, variable: &str) -> String {
    let remedy = format!("set {variable}, or {KEY_SETTING}, to a key that it accepts");
    match source {
        None if let Some((key, Some(provider))) = withheld.map(|key| (key, KeyIssuer::of(key))) => {
            format!(
                "{key} was not sent, since it goes only to {} over HTTPS, to this machine, and to the host in {}; {remedy}",
                provider.name, provider.base_url_variable
            )
        }
        None => remedy,
        Some(setting) if !KEY_VARIABLES.contains(&setting) => {
            format!("the key came from {setting}; correct it, or leave it out and set {variable}")
        }
        Some(source) => format!("the key came from {source}; {remedy}"),
    }
}

fn trimmed(key: &str) -> Option<String> {
    Some(key.trim().to_owned()).filter(|key| !key.is_empty())
}

fn parse_header(header: &str) -> Result<(String, String)> {
    let (name, value) =
        header.split_once([':', '=']).ok_or("write each ‹header› as 'Name: value'")?;
    Ok((name.trim().into(), value.trim().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const AZURE: &str = "https://r.openai.azure.com";

    /// Each key in `set` is its own name, and each base URL is `https://gateway`.
    fn sent(url: &str, api: Api, set: &[&str], flag: Option<&str>, header: Option<&str>) -> String {
        let given = Vec::from_iter(header.map(|header| parse_header(header).unwrap()));
        let read = |name: &str| {
            let value = if name.ends_with("URL") { "https://gateway/v1" } else { name };
            set.contains(&name).then(|| value.into())
        };
        let headers = Credentials::new(given, flag, api, &url.parse().unwrap(), read).headers;
        let keys = headers.iter().filter(|(name, _)| name != "anthropic-version");
        Vec::from_iter(keys.map(|(name, value)| format!("{name}: {value}"))).join(", ")
    }

    #[test]
    fn each_service_gets_its_own_key_and_no_other() {
        let all = [OPENAI_KEY, ANTHROPIC_KEY, ANTHROPIC_TOKEN, AZURE_KEY, AZURE_TOKEN];
        let openai = "Authorization: Bearer OPENAI_API_KEY";
        let anthropic = "Authorization: Bearer ANTHROPIC_API_KEY, x-api-key: ANTHROPIC_API_KEY";
        let azure = "api-key: AZURE_OPENAI_API_KEY";
        let local = "localhost";
        let cases: [(&str, Api, &[&str], &str); 22] = [
            (local, Api::Chat, &all, openai),
            (local, Api::Chat, &all[1..], ""),
            ("https://api.openai.com", Api::Chat, &all, openai),
            ("https://eu.api.openai.com", Api::Chat, &all, openai),
            ("http://api.openai.com", Api::Chat, &all, ""),
            ("https://xapi.openai.com", Api::Chat, &all, ""),
            ("https://api.groq.com/openai/v1", Api::Chat, &all, ""),
            ("https://r.openai.azure.com.other.test", Api::Chat, &all, ""),
            ("https://h", Api::Anthropic, &all, ""),
            ("https://h/openai/deployments/d?api-version=1", Api::Chat, &all, ""),
            ("h", Api::Chat, &[OWN_KEY, OPENAI_KEY], "Authorization: Bearer TOKENTIME_API_KEY"),
            ("https://gateway:1", Api::Chat, &[OPENAI_KEY, "OPENAI_BASE_URL"], openai),
            ("http://gateway", Api::Chat, &[OPENAI_KEY, "OPENAI_BASE_URL"], ""),
            ("https://gateway", Api::Anthropic, &[ANTHROPIC_KEY, "OPENAI_BASE_URL"], ""),
            ("https://gateway", Api::Anthropic, &[ANTHROPIC_KEY, "ANTHROPIC_BASE_URL"], anthropic),
            ("https://api.anthropic.com/v1", Api::Chat, &all, anthropic),
            (local, Api::Anthropic, &all[2..], "Authorization: Bearer ANTHROPIC_AUTH_TOKEN"),
            (local, Api::Anthropic, &[OPENAI_KEY], &format!("{openai}, x-api-key: OPENAI_API_KEY")),
            (AZURE, Api::Chat, &all, azure),
            (AZURE, Api::Chat, &[AZURE_TOKEN], "Authorization: Bearer AZURE_OPENAI_AD_TOKEN"),
            (AZURE, Api::Chat, &[OPENAI_KEY], ""),
            (AZURE, Api::Anthropic, &[ANTHROPIC_KEY], ""),
        ];
        for (url, api, set, want) in cases {
            assert_eq!(sent(url, api, set, None, None), want, "{url} {api} {set:?}");
        }
    }

    #[test]
    fn a_key_on_the_command_line_wins() {
        for (url, flag, header, want) in [
            (AZURE, Some("k"), None, "Authorization: Bearer k, api-key: k"),
            (AZURE, Some("eyJhbGci"), None, "Authorization: Bearer eyJhbGci"),
            (AZURE, Some(""), None, ""),
            (AZURE, None, Some("API-Key: k"), "API-Key: k"),
            (AZURE, Some("k"), Some("Authorization: Basic b"), "Authorization: Basic b"),
            // A gateway's own key, beside the server's.
            (
                "localhost",
                None,
                Some("x-api-key: g"),
                "x-api-key: g, Authorization: Bearer OPENAI_API_KEY",
            ),
        ] {
            assert_eq!(sent(url, Api::Chat, &[OPENAI_KEY, AZURE_KEY], flag, header), want);
        }
    }
}
