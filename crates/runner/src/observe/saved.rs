//! Reads one or two saved pages of metrics as a watched run.

use std::io::Read;
use std::path::Path;

use tokentime_record::{Ending, Entry, Manifest, Observed, Run, RunTime, Server};
use tokentime_wire::{MetricsReader, server_of};

use crate::Result;

/// As for a page that is scraped.
const MAX_BYTES: u64 = 32 << 20;
/// A page says what it is in its first lines, which may follow those of `curl -i`.
const HEAD_BYTES: u64 = 4 << 10;

fn read(path: &Path, bytes: u64) -> Result<String> {
    let mut text = Vec::new();
    let read = tokentime_input::open_log(path)
        .and_then(|source| source.take(bytes).read_to_end(&mut text));
    read.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(String::from_utf8_lossy(&text).into())
}

/// A pipe is not looked into, since that would use it up.
pub fn is_saved_scrape(path: &Path) -> bool {
    let is_page = |head: String| {
        head.lines().any(|line| line.starts_with("# HELP ") || line.starts_with("# TYPE "))
            || MetricsReader::of_saved_pages().read(&head, RunTime::START).is_some()
    };
    path.is_file() && read(path, HEAD_BYTES).is_ok_and(is_page)
}

/// With two pages, the earlier comes first, and the counts are of the time between them.
pub fn saved_scrapes(paths: &[impl AsRef<Path>]) -> Result<Run> {
    let mut reader = match paths.len() {
        1 => MetricsReader::of_saved_pages().counting_from_zero(),
        2 => MetricsReader::of_saved_pages(),
        _ => return Err("give one saved page of metrics, or an earlier and a later one; `tokentime watch` takes a series".into()),
    };
    let (mut log, mut server) = (Vec::new(), Server::default());
    for path in paths.iter().map(AsRef::as_ref) {
        let (text, name) = (read(path, MAX_BYTES + 1)?, path.display());
        if text.len() as u64 > MAX_BYTES {
            return Err(format!("{name} is over the limit of 32 MiB for a page of metrics").into());
        }
        let sample = reader
            .read_reply(&text, None, RunTime::START)
            .map_err(|cause| format!("{name}: {cause}"))?;
        if sample.resets > 0 {
            return Err(format!("the counters fall from the first page to {name}; give the earlier page of one server first, or only the later one if it restarted").into());
        }
        server = Server { url: name.to_string(), ..server_of(&text) };
        log.push(Entry::Server(sample.into()));
    }
    log.push(Entry::End { at: RunTime::START, ending: Ending::Done, error: None });
    let files = paths.iter().map(|path| path.as_ref().display().to_string()).collect();
    let manifest = Manifest {
        server,
        observed: Some(Observed::SavedMetrics { files }),
        workload: tokentime_record::Workload::unknown(),
        ..Manifest::starting_at(std::time::SystemTime::now())
    };
    Ok(Run::new(manifest, log, Vec::new()))
}
