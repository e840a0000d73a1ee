//! Chooses which of a dataset's files to read, and says what was chosen.

use crate::error::Cause;
use crate::listing::Listing;
use crate::splits::{self, DEFAULT_CONFIG, Split};

/// By the start of their names. The training split is the largest, so its prompts repeat last.
const PREFERRED_SPLITS: [&str; 3] = ["train", "test", "validation"];
/// How many names a message lists.
const MAX_LISTED: usize = 8;

/// How the user names a part of this dataset.
pub(crate) type Naming<'a> = &'a dyn Fn(&str) -> String;

pub(crate) struct Selected {
    pub(crate) files: Vec<String>,
    pub(crate) note: Option<String>,
}

impl Selected {
    pub(crate) fn file(file: &str) -> Self {
        Self { files: vec![file.into()], note: None }
    }

    fn new(files: &[&str], note: String) -> Self {
        Self { files: files.iter().map(|&file| file.into()).collect(), note: Some(note) }
    }
}

/// Whether `part` is plainly one file, so that the dataset's files need not be listed.
pub(crate) fn names_one_file(part: &str) -> bool {
    splits::is_data_file(part) && !part.contains('*')
}

/// `part` is tried as a file, as a configuration or a split, and last as a folder or a pattern.
pub(crate) fn select(
    name: Naming,
    listing: &Listing,
    part: Option<&str>,
) -> Result<Selected, Cause> {
    if let Some(file) = part.filter(|part| listing.files.iter().any(|file| file == part)) {
        return Ok(Selected::file(file));
    }
    let data_files = splits::data_files(listing);
    match (&data_files[..], part) {
        ([], _) => return Err(Cause::Usage("it has no JSON, CSV, Parquet or text file".into())),
        ([only], None) => return Ok(Selected::file(only)),
        _ => {}
    }
    let all = splits::splits(listing);
    let candidates = all.iter().filter(|split| part.is_none_or(|part| is_named(split, part)));
    if let Some(split) = preferred(&Vec::from_iter(candidates)) {
        if !split.is_declared && !splits::are_shards(&split.files) {
            return Err(ask_for_one_file(name, &split.files));
        }
        return Ok(Selected::new(&split.files, split_note(name, split, &all)));
    }
    let part = part.unwrap_or_default();
    let files = splits::matching(&data_files, &[part.into(), format!("{part}/**/*")]);
    if files.is_empty() {
        return Err(Cause::Usage(format!(
            "it has no file, folder, configuration or split {part}; its splits are {}",
            list(&Vec::from_iter(all.iter().map(full_name)))
        )));
    }
    let note = format!("The dataset is read from what `{part}` matches: {}.", list(&files));
    Ok(Selected::new(&files, note))
}

fn full_name(split: &Split) -> String {
    format!("{}/{}", split.config, split.name)
}

fn is_named(split: &Split, part: &str) -> bool {
    part == split.config || part == split.name || part == full_name(split)
}

/// The default configuration, or else the first, and its most preferred split.
fn preferred<'a>(candidates: &[&'a Split<'a>]) -> Option<&'a Split<'a>> {
    let marked = candidates.iter().find(|split| split.is_in_default_config);
    let named = candidates.iter().find(|split| split.config == DEFAULT_CONFIG);
    let config = &marked.or(named).or(candidates.first())?.config;
    let rank = |split: &&Split| {
        let position = PREFERRED_SPLITS.iter().position(|start| split.name.starts_with(start));
        position.unwrap_or(PREFERRED_SPLITS.len())
    };
    candidates.iter().copied().filter(|split| split.config == *config).min_by_key(rank)
}

fn split_note(name: Naming, chosen: &Split, all: &[Split]) -> String {
    let files = match chosen.files.len() {
        1 => "1 file".into(),
        count => format!("{count} files"),
    };
    let mut note = format!(
        "The dataset is read from the split `{}` of its configuration `{}` ({files}).",
        chosen.name, chosen.config
    );
    let others: Vec<String> =
        all.iter().map(full_name).filter(|other| *other != full_name(chosen)).collect();
    if let Some(example) = others.first() {
        note += &format!(
            " It also has {}. To read another, name it, as in {}.",
            list(&others),
            name(example)
        );
    }
    note
}

/// `files` has at least two.
pub(crate) fn ask_for_one_file(name: Naming, files: &[impl AsRef<str>]) -> Cause {
    Cause::Usage(format!(
        "it has {} files, so name one, as in {}; others are {}",
        files.len(),
        name(files[0].as_ref()),
        list(&files[1..])
    ))
}

fn list(names: &[impl AsRef<str>]) -> String {
    let shown = Vec::from_iter(names.iter().take(MAX_LISTED).map(AsRef::as_ref)).join(", ");
    match names.len().saturating_sub(MAX_LISTED) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The chosen files, or the error. Lists of files are separated by spaces.
    fn chosen(files: &str, configs: &Value, part: Option<&str>) -> String {
        let files = files.split_whitespace().map(String::from).collect();
        let listing = Listing { configs: configs.clone(), ..Listing::of_files(files) };
        match select(&|part| format!("hf:o/n/{part}"), &listing, part) {
            Ok(selected) => selected.files.join(" "),
            Err(cause) => cause.to_string(),
        }
    }

    #[test]
    fn without_a_card_the_paths_show_the_splits() {
        let shards = "data/train-00000-of-00002-ab.parquet data/train-00001-of-00002-cd.parquet";
        let pushed = format!("README.md stats.json data/test-00000-of-00001.parquet {shards}");
        let converted = "de/test/0000.parquet en/test/0000.parquet en/test/0001.parquet";
        for (files, part, want) in [
            (pushed.as_str(), None, shards),
            (&pushed, Some("test"), "data/test-00000-of-00001.parquet"),
            (&pushed, Some("data/train-00001*"), "data/train-00001-of-00002-cd.parquet"),
            (converted, None, "de/test/0000.parquet"),
            (converted, Some("en"), "en/test/0000.parquet en/test/0001.parquet"),
            ("dev.csv test.csv", None, "test.csv"),
            ("dev.csv test.csv", Some("validation"), "dev.csv"),
            ("README.md dataset_infos.json a.jsonl.gz", None, "a.jsonl.gz"),
            ("a.json prompts", Some("prompts"), "prompts"),
            ("data/a.json data/b.json c.json", Some("data"), "data/a.json data/b.json"),
        ] {
            assert_eq!(chosen(files, &Value::Null, part), want, "{part:?} of {files}");
        }
    }

    #[test]
    fn the_card_names_the_splits_and_the_default_configuration() {
        let files = "x/a.json x/b.json x/c.json y/d.json z/test.csv z/train.csv";
        let configs = json!([
            {"config_name": "first", "data_files": "y/*.json"},
            {"config_name": "usual", "default": true, "data_files": [
                {"split": "test", "path": "x/c.json"},
                {"split": "train", "path": ["x/a*", "x/b*"]},
            ]},
            {"config_name": "folder", "data_dir": "z"},
        ]);
        for (part, want) in [
            (None, "x/a.json x/b.json"),
            (Some("test"), "x/c.json"),
            (Some("first"), "y/d.json"),
            (Some("folder/test"), "z/test.csv"),
        ] {
            assert_eq!(chosen(files, &configs, part), want, "{part:?}");
        }
    }

    #[test]
    fn an_unclear_choice_is_refused_with_what_there_is() {
        for (files, part, want) in [
            (
                "chat_v1.json chat_v2.json",
                None,
                "as in hf:o/n/chat_v1.json; others are chat_v2.json",
            ),
            ("corpus.parquet queries.parquet", None, "it has 2 files, so name one"),
            ("test.csv train.csv", Some("trian"), "its splits are default/test, default/train"),
            ("README.md ../a.json", None, "it has no JSON, CSV, Parquet or text file"),
        ] {
            let got = chosen(files, &Value::Null, part);
            assert!(got.contains(want), "{files}: {got}");
        }
    }
}
