//! The runs of one sweep, `ab` arm or profile are read as one, so they must measure one thing.

use std::io::{self, Read};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ring::digest::{Context, SHA256};
use serde_json::json;
use tokentime_record::{Engine, Manifest, Server, inputs};

/// Of the files' contents, in any order. `None` if there are none, or one can be read only once.
pub(crate) fn files_hash(files: &[PathBuf]) -> Option<String> {
    let mut files = files.to_vec();
    files.sort();
    files.dedup();
    let hashes =
        files.iter().map(|file| hash_of(inputs::open(file.is_file().then_some(file)?).ok()?).ok());
    let mut hashes = hashes.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())?;
    hashes.sort();
    hash_of(hashes.concat().as_bytes()).ok()
}

fn hash_of(mut source: impl Read) -> io::Result<String> {
    let mut hash = Context::new(&SHA256);
    let mut block = vec![0; 1 << 16];
    while let count @ 1.. = source.read(&mut block)? {
        hash.update(&block[..count]);
    }
    Ok(BASE64_STANDARD.encode(hash.finish()))
}

/// What has changed since `earlier`. What either does not know is no change.
pub(crate) fn change(earlier: &Manifest, now: &Manifest) -> Option<String> {
    let files = earlier.files_hash.as_ref().zip(now.files_hash.as_ref());
    let prompts = [earlier, now].map(|run| run.workload.prompts.system_hash);
    if files.is_some_and(|(before, after)| before != after) || prompts[0] != prompts[1] {
        return Some("a file that the prompts are made from has changed".into());
    }
    let [before, after] = [earlier, now].map(|run| [&run.server].into_iter().chain(&run.targets));
    before.zip(after).find_map(|(before, after)| server_change(before, after))
}

fn server_change(before: &Server, after: &Server) -> Option<String> {
    let [before, after] = [before, after].map(|server| {
        // The cache takes the memory that is free, so its size differs from one start to the next.
        let mut stated = json!(Engine { kv_cache_tokens: None, ..server.engine.clone() });
        (stated["model"], stated["software"]) = (json!(server.model), json!(server.software));
        stated
    });
    before.as_object()?.iter().rev().find_map(|(name, old)| {
        let new = &after[name];
        let differs = !old.is_null() && !new.is_null() && old != new;
        differs.then(|| format!("the server's {name} was {old}, and is now {new}"))
    })
}
