//! Parses the name of a repository and its revision, and gives its paths at the hub.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::error::Cause;

pub(crate) const DEFAULT_REVISION: &str = "main";
const COMMIT_HASH_DIGITS: usize = 40;
const ESCAPED_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_SEGMENT.remove(b'/');

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Model,
    Dataset,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Name {
    kind: Kind,
    /// `OWNER/NAME`, or just `NAME` for the oldest repositories.
    id: String,
    pub(crate) revision: String,
}

impl Name {
    /// Parses `OWNER/NAME[@REVISION]`.
    pub(crate) fn model(text: &str) -> Result<Self, Cause> {
        let (id, revision) = text.split_once('@').unwrap_or((text, DEFAULT_REVISION));
        Self::new(Kind::Model, id, revision)
    }

    /// Parses `OWNER/NAME[@REVISION][/PART]`, and also gives the part.
    pub(crate) fn dataset(text: &str) -> Result<(Self, Option<&str>), Cause> {
        let (first_two, after) = split_after_segments(text, 2);
        let (id, revision, part) = match first_two.find('@') {
            None => (first_two, DEFAULT_REVISION, after),
            Some(at) => {
                let rest = &text[at + 1..];
                // Only the hub's own references may have slashes. Others write a slash as %2F.
                let is_long = rest.starts_with("refs/convert/") || rest.starts_with("refs/pr/");
                let (revision, part) = split_after_segments(rest, if is_long { 3 } else { 1 });
                (&text[..at], revision, part)
            }
        };
        let part = Some(part.trim_end_matches('/')).filter(|part| !part.is_empty());
        if let Some(part) = part.filter(|part| !is_safe_path(part)) {
            return Err(Cause::Usage(format!("{part} is not the name of a file in it")));
        }
        Ok((Self::new(Kind::Dataset, id, revision)?, part))
    }

    fn new(kind: Kind, id: &str, revision: &str) -> Result<Self, Cause> {
        let is_segment = |segment: &str| {
            segment.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && segment.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        // A name that ends in .json is far more likely a mistyped path than a repository.
        if id.split('/').count() > 2 || !id.split('/').all(is_segment) || id.ends_with(".json") {
            return Err(Cause::Usage("a hub name looks like Qwen/Qwen3-8B".into()));
        }
        let revision = percent_decode_str(revision).decode_utf8_lossy().into_owned();
        if !is_safe_path(&revision) {
            return Err(Cause::Usage("a branch, a tag or a commit must follow the @".into()));
        }
        Ok(Self { kind, id: id.into(), revision })
    }

    /// The name of its folder in a cache.
    pub(crate) fn folder(&self) -> String {
        let kind = if self.kind == Kind::Dataset { "datasets" } else { "models" };
        format!("{kind}--{}", self.id.replace('/', "--"))
    }

    pub(crate) fn file_url_path(&self, revision: &str, file: &str) -> String {
        let prefix = if self.kind == Kind::Dataset { "datasets/" } else { "" };
        let file = utf8_percent_encode(file, ESCAPED_IN_PATH);
        format!("{prefix}{}/resolve/{}/{file}", self.id, escape(revision))
    }

    pub(crate) fn listing_url_path(&self) -> String {
        format!("api/datasets/{}{}", self.id, self.revision_after("/revision/"))
    }

    pub(crate) fn tree_url_path(&self, commit: &str) -> String {
        format!("api/datasets/{}/tree/{commit}", self.id)
    }

    /// The escaped revision after `separator`, or nothing for the default one.
    pub(crate) fn revision_after(&self, separator: &str) -> String {
        if self.revision == DEFAULT_REVISION {
            return String::new();
        }
        format!("{separator}{}", escape(&self.revision))
    }
}

/// As the user would write it.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.id, self.revision_after("@"))
    }
}

fn escape(segment: &str) -> String {
    utf8_percent_encode(segment, ESCAPED_IN_SEGMENT).to_string()
}

fn split_after_segments(text: &str, segments: usize) -> (&str, &str) {
    match text.match_indices('/').nth(segments - 1) {
        Some((at, _)) => (&text[..at], &text[at + 1..]),
        None => (text, ""),
    }
}

pub(crate) fn is_commit_hash(text: &str) -> bool {
    text.len() == COMMIT_HASH_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether `path` stays inside any folder that it is joined to, is not hidden, and can be printed.
pub(crate) fn is_safe_path(path: &str) -> bool {
    let is_plain = |segment: &str| !segment.is_empty() && !segment.starts_with('.');
    path.split(['/', '\\', ':']).all(is_plain) && !path.contains(char::is_control)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dataset_name_has_a_repository_a_revision_and_a_part() {
        for (text, want) in [
            ("o/n", ("o/n", "main", None)),
            ("squad@v2/train", ("squad", "v2", Some("train"))),
            ("o/n/data/a@b.json", ("o/n", "main", Some("data/a@b.json"))),
            ("o/n@v1.0/data/", ("o/n", "v1.0", Some("data"))),
            ("o/n@refs/convert/parquet/en/test", ("o/n", "refs/convert/parquet", Some("en/test"))),
            ("o/n@refs/pr/3", ("o/n", "refs/pr/3", None)),
            ("o/n@my%2Fbranch/a.csv", ("o/n", "my/branch", Some("a.csv"))),
        ] {
            let (name, part) = Name::dataset(text).unwrap();
            assert_eq!((name.id.as_str(), name.revision.as_str(), part), want, "{text}");
        }
    }

    #[test]
    fn a_name_that_would_leave_the_cache_is_refused() {
        for text in ["../n", "o/n/../../a.json", "o/n@../a.json", "o/n@..%2Fx", "o/n@", "/o/n"] {
            assert!(Name::dataset(text).is_err(), "{text}");
        }
    }
}
