//! Joins the shards of one run on the wall clock, a request at a time.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::{
    Ending, Entry, Manifest, Merged, Nanos, ReadError, Run, RunTime, RunWriter, Shard, Workload,
    WriteError,
};

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error("there is nothing to merge; give the folder of each shard")]
    Nothing,
    #[error("{} is not a shard; merge takes the runs that ‹shard› made", .0.display())]
    NotAShard(PathBuf),
    #[error("shard {index} is repeated, in {} and {}; leave one out", .paths[0].display(), .paths[1].display())]
    Repeated { index: u32, paths: [PathBuf; 2] },
    #[error("{} is a foreign shard: its {what} is not that of {}; leave it out", .paths[1].display(), .paths[0].display())]
    Foreign { what: &'static str, paths: [PathBuf; 2] },
}

struct ShardRun {
    path: PathBuf,
    run: Run,
    shard: Shard,
    /// When its clock read zero.
    zero: SystemTime,
    /// When its measured phase began and ended, on that clock.
    span: Option<(RunTime, RunTime)>,
    is_whole: bool,
}

/// Writes the merged run to `folder`. A missing shard is no error: the run then names it.
pub fn merge(shards: &[PathBuf], folder: &Path) -> Result<(), MergeError> {
    let mut parts =
        shards.iter().map(|path| ShardRun::open(path)).collect::<Result<Vec<_>, _>>()?;
    check(&parts)?;
    parts.sort_by_key(|part| part.shard.index);
    let zero = parts.iter().map(|part| part.zero).min().ok_or(MergeError::Nothing)?;
    let metrics_source = parts.iter().position(|part| part.has_metrics_for(&parts, zero));
    let mut writer = RunWriter::create(folder, &manifest(&parts, zero, metrics_source.is_some()))?;
    let mut end = RunTime::START;
    let mut earlier_workers = 0u32;
    for (position, part) in parts.iter().enumerate() {
        let shift = part.shift(zero);
        end = end.max(part.copy_requests(shift, &mut writer)?);
        let keeps_metrics = metrics_source == Some(position);
        for entry in &part.run.log {
            if let Some(entry) = merged_entry(entry.clone(), shift, earlier_workers, keeps_metrics)
            {
                writer.log(&entry)?;
            }
        }
        earlier_workers = earlier_workers.saturating_add(part.run.manifest.client.workers);
    }
    // The merged run has given up only if every shard did.
    let gave_up = |part: &ShardRun| part.run.ending()?.1.cloned();
    let error = parts.iter().map(gave_up).reduce(Option::and).flatten();
    let ending = if error.is_some() { Ending::GaveUp } else { Ending::Done };
    Ok(writer.finish(&Entry::End { at: end, ending, error })?)
}

impl ShardRun {
    fn open(path: &Path) -> Result<Self, MergeError> {
        let run = Run::open(path)?;
        let shard = run.manifest.shard.clone().filter(|shard| shard.index < shard.count);
        let zero = humantime::parse_rfc3339(&run.manifest.started_at).ok();
        let (shard, zero) = shard.zip(zero).ok_or(MergeError::NotAShard(path.into()))?;
        let mut end = None;
        let mut start = run.log.iter().find_map(|entry| match entry {
            Entry::Start { at } => Some(*at),
            _ => None,
        });
        let damage = run.for_each(|request| {
            if !request.warmup {
                start = Some(start.map_or(request.due, |start| start.min(request.due)));
                end = end.max(Some(request.end));
            }
        })?;
        let is_whole = matches!(run.ending(), Some((Ending::Done, _)))
            && damage.is_none()
            && run.log_damage.is_none();
        Ok(Self { path: path.into(), run, shard, zero, span: start.zip(end), is_whole })
    }

    /// Stores its requests on the merged run's clock, and gives the time when the last one ended.
    fn copy_requests(
        &self,
        shift: impl Fn(RunTime) -> RunTime + Copy,
        writer: &mut RunWriter,
    ) -> Result<RunTime, MergeError> {
        let mut end = RunTime::START;
        let mut written = Ok(());
        self.run.for_each(|request| {
            let mut request = request.clone();
            request.move_times(shift);
            end = end.max(request.end);
            if written.is_ok() {
                written = writer.request(&request);
            }
        })?;
        written?;
        Ok(end)
    }

    /// Converts a time on its own clock to the clock that read zero at `zero`.
    fn shift(&self, zero: SystemTime) -> impl Fn(RunTime) -> RunTime + Copy + use<> {
        let later = Nanos::from(self.zero.duration_since(zero).unwrap_or_default());
        move |at| at + later
    }

    fn common_span(&self, zero: SystemTime) -> Option<(RunTime, RunTime)> {
        self.span.map(|(start, end)| (self.shift(zero)(start), self.shift(zero)(end)))
    }

    /// Whether it scraped the server from before the first shard began until the last one ended.
    /// Every shard reads the same counters, so the merged run keeps those of one such shard.
    fn has_metrics_for(&self, all: &[ShardRun], zero: SystemTime) -> bool {
        let mut scrapes = self.run.log.iter().filter_map(|entry| match entry {
            Entry::Server(sample) => Some(self.shift(zero)(sample.at)),
            _ => None,
        });
        let (Some(first), Some(last)) = (scrapes.next(), scrapes.next_back()) else { return false };
        let mut spans = all.iter().filter_map(|part| part.common_span(zero));
        spans.all(|(start, end)| first <= start && end <= last)
    }

    /// The first setting that shows the two to be shards of different runs.
    fn difference(&self, other: &Self) -> Option<&'static str> {
        let (a, b) = (&self.run.manifest, &other.run.manifest);
        let models = |run: &Manifest| {
            Vec::from_iter(
                [&run.server].into_iter().chain(&run.targets).map(|one| one.model.clone()),
            )
        };
        // A shard that could not reach the server never learned its model or its tokenizer.
        let both_ran = self.span.is_some() && other.span.is_some();
        let checks = [
            ("seed", a.seed != b.seed),
            ("number of shards", self.shard.count != other.shard.count),
            ("start time", self.shard.start_at != other.shard.start_at),
            ("dataset", both_ran && self.shard.dataset_hash != other.shard.dataset_hash),
            ("model", both_ran && models(a) != models(b)),
            ("workload", portable(&a.workload, both_ran) != portable(&b.workload, both_ran)),
        ];
        checks.into_iter().find_map(|(what, differs)| differs.then_some(what))
    }
}

/// The workload with only the names of its files, since their folders may differ between machines.
fn portable(workload: &Workload, with_tokenizer: bool) -> Workload {
    let mut workload = workload.clone();
    let prompts = &mut workload.prompts;
    if !with_tokenizer {
        prompts.tokenizer = None;
    }
    for path in [
        &mut prompts.dataset,
        &mut prompts.trace,
        &mut prompts.tokenizer,
        &mut prompts.lengths_from,
        &mut prompts.corpus,
        &mut prompts.chat_template,
    ] {
        *path = path.as_ref().and_then(|path| path.rsplit(['/', '\\']).next().map(String::from));
    }
    workload
}

fn check(parts: &[ShardRun]) -> Result<(), MergeError> {
    // Compare with the shard that most others match, so that the error names the one that differs.
    let matches =
        |part: &&ShardRun| parts.iter().filter(|other| part.difference(other).is_none()).count();
    let usual = parts.iter().rev().max_by_key(matches).ok_or(MergeError::Nothing)?;
    let paths = |a: &ShardRun, b: &ShardRun| [a.path.clone(), b.path.clone()];
    for (position, part) in parts.iter().enumerate() {
        if let Some(what) = usual.difference(part) {
            return Err(MergeError::Foreign { what, paths: paths(usual, part) });
        }
        let index = part.shard.index;
        if let Some(earlier) = parts[..position].iter().find(|earlier| earlier.shard.index == index)
        {
            return Err(MergeError::Repeated { index, paths: paths(earlier, part) });
        }
    }
    Ok(())
}

fn manifest(parts: &[ShardRun], zero: SystemTime, has_metrics: bool) -> Manifest {
    let base = parts.iter().find(|part| part.span.is_some()).unwrap_or(&parts[0]);
    let mut manifest = base.run.manifest.clone();
    let all = || parts.iter().map(|part| &part.run);
    manifest.started_at = humantime::format_rfc3339_nanos(zero).to_string();
    manifest.shard = None;
    // Each shard has its own path to the server. Every request took at least the shortest.
    manifest.server.round_trip = all().map(|run| run.manifest.server.round_trip).min().flatten();
    for (index, server) in manifest.targets.iter_mut().enumerate() {
        server.round_trip =
            all().map(|run| run.manifest.targets.get(index)?.round_trip).min().flatten();
    }
    manifest.merged = Some(describe_merge(parts, zero));
    manifest.client.workers =
        all().map(|run| run.manifest.client.workers).fold(0, u32::saturating_add);
    manifest.client.cores = all().map(|run| run.manifest.client.cores).fold(0, u32::saturating_add);
    let mut known: HashSet<&String> = base.run.manifest.notes.iter().collect();
    for note in all().flat_map(|run| &run.manifest.notes) {
        if known.insert(note) {
            manifest.notes.push(note.clone());
        }
    }
    let other_url =
        all().map(|run| &run.manifest.server.url).find(|url| **url != manifest.server.url);
    let scraped = all().flat_map(|run| &run.log).any(|entry| matches!(entry, Entry::Server(_)));
    if let Some(url) = other_url {
        manifest.notes.push(format!("Not every shard used this URL: one used {url}."));
    }
    if scraped && !has_metrics {
        manifest.notes.push(String::from(
            "The server's metrics are left out, since no shard read them from the start of the \
             run to its end. Give all the shards the same start time.",
        ));
    }
    manifest
}

fn describe_merge(parts: &[ShardRun], zero: SystemTime) -> Merged {
    let Shard { count, clock_id: clock, .. } = parts[0].shard;
    let starts = || parts.iter().filter_map(|part| Some(part.common_span(zero)?.0));
    let spread = starts().max().zip(starts().min()).map(|(last, first)| last.past(first));
    let is_one_clock =
        parts[1..].iter().all(|part| clock.is_some() && part.shard.clock_id == clock);
    let errors: Option<Vec<_>> = parts.iter().map(|part| part.shard.clock_error).collect();
    let two_worst = errors.map(|mut errors| {
        errors.sort();
        errors.iter().rev().take(2).map(|error| error.millis()).sum()
    });
    let is_missing =
        |index: &u32| parts.binary_search_by_key(index, |part| part.shard.index).is_err();
    Merged {
        count,
        missing: (0..count).filter(is_missing).collect(),
        partial: parts.iter().filter(|part| !part.is_whole).map(|part| part.shard.index).collect(),
        start_spread_ms: spread.unwrap_or_default().millis(),
        clock_uncertainty_ms: if is_one_clock { Some(0.0) } else { two_worst },
    }
}

/// A shard's log entry as the merged run stores it; `None` if it is left out.
fn merged_entry(
    mut entry: Entry,
    shift: impl Fn(RunTime) -> RunTime,
    earlier_workers: u32,
    keeps_metrics: bool,
) -> Option<Entry> {
    match &mut entry {
        Entry::Unsent { first_due, until, .. } => {
            *first_due = shift(*first_due);
            *until = shift(*until);
        }
        Entry::Worker(sample) => {
            sample.from = shift(sample.from);
            sample.to = shift(sample.to);
            sample.worker = sample.worker.saturating_add(earlier_workers);
        }
        Entry::Server(sample) if keeps_metrics => sample.at = shift(sample.at),
        Entry::Gpu(sample) if keeps_metrics => sample.at = shift(sample.at),
        Entry::FieldDropped { .. } | Entry::Note { .. } => {}
        _ => return None,
    }
    Some(entry)
}
