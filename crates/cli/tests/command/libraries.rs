//! The library crates know nothing of the command line. Their messages mention a setting by name,
//! and the command and the Python package each spell it in their own way.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::help::{Entry, entries};
use crate::tool::files_under;

const FRONT_ENDS: [&str; 3] = ["cli", "frontend", "python"];
const MEASURING_COMMANDS: [&str; 6] = ["run", "sweep", "ab", "profile", "predict", "tune"];
const OTHER_COMMANDS: [&str; 5] = ["report", "compare", "merge", "sim", "calibrate"];
/// These take the flags of the tools whose files `formats` reads. Some have the same names as ours.
const STAND_INS: [&str; 3] = ["bench serve", "bench latency", "bench throughput"];

fn crates_folder() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn all_crates() -> Vec<PathBuf> {
    let paths = fs::read_dir(crates_folder()).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.join("Cargo.toml").exists()).collect()
}

fn libraries() -> Vec<PathBuf> {
    let mut crates = all_crates();
    crates.retain(|path| !FRONT_ENDS.iter().any(|name| path.ends_with(name)));
    crates
}

/// Each line of the crates' Rust sources, after its place, such as `record/src/lib.rs:3`.
fn source_lines(crates: &[PathBuf]) -> Vec<(String, String)> {
    let files = crates.iter().flat_map(|folder| files_under(&folder.join("src")));
    let mut lines = Vec::new();
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "rs")) {
        let name = file.strip_prefix(crates_folder()).unwrap().to_str().unwrap().replace('\\', "/");
        for (index, line) in fs::read_to_string(&file).unwrap().lines().enumerate() {
            lines.push((format!("{name}:{}", index + 1), line.to_owned()));
        }
    }
    assert!(!lines.is_empty());
    lines
}

fn flags_of(commands: &[&str]) -> BTreeSet<String> {
    let all = commands.iter().flat_map(|command| entries(command));
    all.filter(Entry::is_flag).flat_map(|entry| entry.names()).collect()
}

#[test]
fn no_library_depends_on_clap() {
    for folder in libraries() {
        let manifest = fs::read_to_string(folder.join("Cargo.toml")).unwrap();
        assert!(!manifest.contains("clap"), "{}", folder.display());
    }
}

#[test]
fn no_library_names_one_of_our_flags() {
    let (ours, of_other_tools) = (flags_of(&MEASURING_COMMANDS), flags_of(&STAND_INS));
    assert!(ours.contains("rate") && ours.contains("repeat"));
    let mut found = Vec::new();
    for (place, line) in source_lines(&libraries()) {
        // A finding's file opens with its entry in the manual.
        if place.starts_with("findings/") && line.starts_with("//!") {
            continue;
        }
        let is_about_other_tools = place.starts_with("formats/") && !line.contains("tokentime ");
        let words = line.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
        for flag in words.filter_map(|word| word.strip_prefix("--")) {
            let is_another_tools = place.starts_with("record/src/software")
                || (is_about_other_tools && of_other_tools.contains(flag));
            if ours.contains(flag) && !is_another_tools {
                found.push(format!("{place}: --{flag}"));
            }
        }
    }
    assert!(found.is_empty(), "mention the setting instead of its flag:\n{}", found.join("\n"));
}

#[test]
fn every_mentioned_setting_is_a_flag_or_an_argument() {
    let all = MEASURING_COMMANDS.into_iter().chain(OTHER_COMMANDS).flat_map(entries);
    let names = all.flat_map(|entry| entry.names());
    let known = BTreeSet::from_iter(names.map(|name| name.replace('-', "_")));
    let mut unknown = Vec::new();
    for (place, line) in source_lines(&all_crates()) {
        // This file defines mentions, and tests them with made-up names.
        if place.starts_with("record/src/mention.rs") {
            continue;
        }
        for (mention, _) in line.split('‹').skip(1).filter_map(|rest| rest.split_once('›')) {
            let name = mention.split('=').next().unwrap();
            // A name in braces is filled in when the program runs.
            if !known.contains(name) && !name.contains('{') {
                unknown.push(format!("{place}: {name}"));
            }
        }
    }
    assert!(unknown.is_empty(), "no such setting:\n{}", unknown.join("\n"));
}
