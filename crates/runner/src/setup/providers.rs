//! The variables that hold keys, and the servers that each may be sent to.

use tokentime_engine::Address;

/// Reads a variable of the environment.
pub(super) type Read<'a> = &'a dyn Fn(&str) -> Option<String>;

/// For whatever server the user names.
pub(super) const OWN_KEY: &str = "TOKENTIME_API_KEY";
pub(super) const OPENAI_KEY: &str = "OPENAI_API_KEY";
pub(super) const ANTHROPIC_KEY: &str = "ANTHROPIC_API_KEY";
pub(super) const ANTHROPIC_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
pub(super) const FOUNDRY_KEY: &str = "ANTHROPIC_FOUNDRY_API_KEY";
pub(super) const AZURE_KEY: &str = "AZURE_OPENAI_API_KEY";
pub(super) const AZURE_TOKEN: &str = "AZURE_OPENAI_AD_TOKEN";
/// Every variable that a key is read from.
pub(crate) const KEY_VARIABLES: [&str; 7] =
    [OWN_KEY, OPENAI_KEY, ANTHROPIC_KEY, ANTHROPIC_TOKEN, FOUNDRY_KEY, AZURE_KEY, AZURE_TOKEN];

pub(super) struct KeyIssuer {
    pub(super) name: &'static str,
    /// Where its own SDK reads the URL of a gateway.
    pub(super) base_url_variable: &'static str,
    owns: fn(&Address) -> bool,
}

impl KeyIssuer {
    /// `None` for our own variable.
    pub(super) fn of(key_variable: &str) -> Option<Self> {
        let (name, base_url_variable, owns): (_, _, fn(&Address) -> bool) = match key_variable {
            OPENAI_KEY => ("OpenAI", "OPENAI_BASE_URL", |to| to.is_in_domain("api.openai.com")),
            ANTHROPIC_KEY | ANTHROPIC_TOKEN => {
                ("Anthropic", "ANTHROPIC_BASE_URL", |to| to.is_in_domain("api.anthropic.com"))
            }
            FOUNDRY_KEY => ("Azure", "ANTHROPIC_FOUNDRY_BASE_URL", Address::is_azure_host),
            AZURE_KEY | AZURE_TOKEN => ("Azure", "AZURE_OPENAI_ENDPOINT", Address::is_azure_host),
            _ => return None,
        };
        Some(Self { name, base_url_variable, owns })
    }

    /// A key never goes over plain HTTP to another machine, unless its base URL does.
    fn allows(&self, address: &Address, read: Read) -> bool {
        let base = read(self.base_url_variable).and_then(|url| url.parse::<Address>().ok());
        let is_base = |base: Address| {
            base.host() == address.host() && (address.is_secure() || !base.is_secure())
        };
        address.is_loopback()
            || (address.is_secure() && (self.owns)(address))
            || base.is_some_and(is_base)
    }
}

pub(super) fn may_go_to(key_variable: &str, address: &Address, read: Read) -> bool {
    KeyIssuer::of(key_variable).is_none_or(|provider| provider.allows(address, read))
}

/// The variables that another machine needs in order to send `urls` the keys that this one would.
pub fn key_variables(urls: &[String]) -> Vec<&'static str> {
    let addresses = Vec::from_iter(urls.iter().flat_map(|url| url.parse::<Address>()));
    let read = |name: &str| std::env::var(name).ok();
    let keys = KEY_VARIABLES.into_iter();
    keys.filter(|key| addresses.iter().any(|address| may_go_to(key, address, &read)))
        .flat_map(|key| [Some(key), KeyIssuer::of(key).map(|own| own.base_url_variable)])
        .flatten()
        .collect()
}
