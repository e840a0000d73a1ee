//! What a setting's value holds. That decides how it is stored, shown and repeated.

use std::path::Path;

use serde_json::{Map, Value};
use tokentime_engine::{Address, HIDDEN, Secrets};
use tokentime_record::Pool;

use crate::secrecy;
use crate::spec::ClassValue;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Content {
    /// A number, a time or one of a few names.
    #[default]
    Parsed,
    /// Text that may be stored and shown.
    Public,
    Secret,
    /// `Name: value`. The value is secret.
    Header,
    /// Its login and its query are secret. A pool's name and `=` may stand before it.
    Url,
    /// A JSON object, or `@FILE`. Members with names such as `api_key` are secret.
    Json,
    /// Public text, or `@FILE`.
    TextOrFile,
    /// A file or folder that is read, unless it is one of these words.
    Input(&'static [&'static str]),
    /// A file or folder that is written.
    Output,
    /// `CLASS.SETTING=VALUE`. The value holds what that setting's does.
    OfClass,
}

impl Content {
    /// The value with its secret parts hidden.
    pub fn redact(self, text: &str) -> String {
        match self {
            Self::OfClass => ClassValue::parse(text)
                .map_or(HIDDEN.into(), |own| own.with(own.content().redact(own.value))),
            // An empty key says that none is to be sent, which a repeat must know too.
            Self::Secret if !text.is_empty() => HIDDEN.into(),
            Self::Header => format!("{}: {HIDDEN}", header_name(text)),
            Self::Url => match split_pool(text) {
                (Some(pool), url) => format!("{}={}", pool.name(), redact_url(url)),
                (None, url) => redact_url(url),
            },
            Self::Json if !text.starts_with('@') => {
                let body = serde_json::from_str(text).unwrap_or_default();
                Value::from(secrecy::redact_body(&body)).to_string()
            }
            _ => text.into(),
        }
    }

    /// Whether the value names a server or a file, or is a key. Only the user may give such a value.
    pub(crate) fn grants_access(self, text: &str) -> bool {
        match self {
            Self::Url | Self::Header | Self::Output => true,
            Self::Secret => !text.is_empty(),
            Self::Json | Self::TextOrFile | Self::Input(_) => self.file(text).is_some(),
            Self::OfClass => ClassValue::parse(text).is_ok_and(|own| {
                own.setting.lowers_safety || own.content().grants_access(own.value)
            }),
            Self::Parsed | Self::Public => false,
        }
    }

    /// Like `redact`, and also hides `keys` wherever the user may have pasted one.
    pub(crate) fn redact_with(self, text: &str, keys: &Secrets) -> String {
        let redacted = self.redact(text);
        match self {
            Self::Url => secrecy::hide_in_path(&redacted, keys),
            Self::OfClass if let Ok(own) = ClassValue::parse(text) => {
                own.with(own.content().redact_with(own.value, keys))
            }
            Self::Public | Self::Json | Self::TextOrFile if self.file(text).is_none() => {
                keys.hide(&redacted)
            }
            _ => redacted,
        }
    }

    /// What can be used of a stored value. The names of its hidden parts are added to `missing`.
    pub(crate) fn without_hidden(self, text: &str, missing: &mut Vec<String>) -> Option<String> {
        match self {
            _ if !text.contains(HIDDEN) => Some(text.into()),
            Self::OfClass => {
                let own = ClassValue::parse(text).ok()?;
                let kept = own.content().without_hidden(own.value, missing);
                missing.extend((kept.is_none() && missing.is_empty()).then(|| own.key()));
                Some(own.with(kept?))
            }
            Self::Json => {
                let mut body: Map<String, Value> = serde_json::from_str(text).ok()?;
                secrecy::remove_hidden(&mut body, missing);
                (!body.is_empty()).then(|| Value::from(body).to_string())
            }
            Self::Header => {
                missing.push(header_name(text).into());
                None
            }
            _ => None,
        }
    }

    /// The file that the value names for reading. A name on a model hub counts as one.
    pub fn file(self, text: &str) -> Option<&Path> {
        match self {
            Self::Input(words) if !words.contains(&text) => Some(text.as_ref()),
            Self::Json | Self::TextOrFile => text.strip_prefix('@').map(Path::new),
            _ => None,
        }
    }

    /// The value with its file taken from `folder`, if the file is there.
    pub(crate) fn in_folder(self, text: &str, folder: &Path) -> Option<String> {
        if let (Self::OfClass, Ok(own)) = (self, ClassValue::parse(text)) {
            return Some(own.with(own.content().in_folder(own.value, folder)?));
        }
        let path = Some(folder.join(self.file(text)?)).filter(|path| path.exists())?;
        let mark = if matches!(self, Self::Input(_)) { "" } else { "@" };
        Some(format!("{mark}{}", path.display()))
    }
}

pub(crate) fn split_pool(text: &str) -> (Option<Pool>, &str) {
    let named = text.split_once('=').and_then(|(name, url)| Some((Pool::named(name)?, url)));
    named.map_or((None, text), |(pool, url)| (Some(pool), url))
}

fn header_name(header: &str) -> &str {
    header.split([':', '=']).next().unwrap_or_default()
}

/// Of the query only Azure's `api-version` is kept: it is no secret, and a repeat needs it.
fn redact_url(url: &str) -> String {
    let Ok(address) = url.parse::<Address>() else { return HIDDEN.into() };
    match address.api_version() {
        Some(version) => format!("{address}?api-version={version}"),
        None => address.to_string(),
    }
}

#[test]
fn each_kind_hides_its_own_secrets() {
    let mut keys = Secrets::default();
    keys.add("sk-123");
    for (content, text, want) in [
        (Content::Secret, "s", "[hidden]"),
        (Content::Header, "A=s", "A: [hidden]"),
        (Content::Url, "http://me:s@sk-123/sk-123/v1?key=s", "http://sk-123/[hidden]/v1"),
        (Content::Url, "decode=http://me:s@h/m?key=s", "decode=http://h/m"),
        (Content::Json, r#"{"a": {"api_key": "s"}}"#, r#"{"a":{"api_key":"[hidden]"}}"#),
        (Content::Json, r#"{"user": "sk-123"}"#, r#"{"user":"[hidden]"}"#),
        (Content::Json, "@body.json", "@body.json"),
        (Content::TextOrFile, "Use sk-123.", "Use [hidden]."),
    ] {
        assert_eq!(content.redact_with(text, &keys), want);
    }
}
