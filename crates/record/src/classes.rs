//! Joins the runs of several classes, which shared one clock and one server, and parts them again.

use std::collections::HashMap;

use crate::{Class, Ending, Entry, Manifest, ReadError, Request, Run, Workload};

impl Manifest {
    /// The first run's, with a class for each run. `None` without runs.
    pub fn of_classes(runs: &[(&str, &Self)]) -> Option<Self> {
        let first = runs.first()?.1;
        let is_everyones = |note: &String| runs.iter().all(|(_, other)| other.notes.contains(note));
        let mut manifest =
            Self { workload: Workload::unknown(), slos: Vec::new(), ..first.clone() };
        manifest.notes.retain(is_everyones);
        manifest.client.workers = runs.iter().map(|(_, own)| own.client.workers).sum();
        for &(name, own) in runs {
            manifest.classes.push(Class {
                name: name.into(),
                model: own.server.model.clone(),
                workload: own.workload.clone(),
                slos: own.slos.clone(),
            });
            manifest.notes.extend(
                own.notes
                    .iter()
                    .filter(|note| !is_everyones(note))
                    .map(|note| format!("Class {name}: {note}")),
            );
        }
        Some(manifest)
    }
}

/// `runs` are those of the manifest's classes. The requests are numbered anew, in the order of their due times.
pub fn join_classes(manifest: Manifest, runs: &[Run]) -> Result<Run, ReadError> {
    let mut requests = Vec::new();
    for (run, class) in runs.iter().zip(0..) {
        run.for_each(|request| requests.push(Request { class: Some(class), ..request.clone() }))?;
    }
    requests.sort_by_key(|request| (request.due, request.index));
    let (mut counts, mut sessions) = ([0; 2], HashMap::new());
    for request in &mut requests {
        let count = &mut counts[usize::from(request.warmup)];
        (request.index, *count) = (*count, *count + 1);
        let next = sessions.len() as u64;
        request.conversation =
            request.conversation.map(|own| *sessions.entry((request.class, own)).or_insert(next));
    }
    let (mut log, mut workers) = (Vec::new(), 0);
    for (run, class) in runs.iter().zip(0..) {
        log.extend(run.log.iter().filter_map(|entry| in_joined_log(entry.clone(), class, workers)));
        workers += run.manifest.client.workers;
    }
    log.extend(end(runs));
    Ok(Run::new(manifest, log, requests))
}

fn in_joined_log(mut entry: Entry, own_class: u8, earlier_workers: u32) -> Option<Entry> {
    match &mut entry {
        Entry::End { .. } => return None,
        Entry::Start { .. } if own_class > 0 => return None,
        Entry::Worker(sample) => sample.worker += earlier_workers,
        Entry::Unsent { class, .. } => *class = Some(own_class),
        _ => {}
    }
    Some(entry)
}

/// The run ended as its worst class did, and has no end if one has none.
fn end(runs: &[Run]) -> Option<Entry> {
    let end = |run: &Run| {
        run.log.iter().find_map(|entry| match entry {
            Entry::End { at, ending, error } => Some((*at, *ending, error.clone())),
            _ => None,
        })
    };
    let ends: Vec<_> = runs.iter().map(end).collect::<Option<_>>()?;
    let at = ends.iter().map(|end| end.0).max()?;
    let (_, ending, error) =
        ends.into_iter().max_by_key(|end| (end.1 == Ending::GaveUp, end.1 != Ending::Done))?;
    Some(Entry::End { at, ending, error })
}

impl Run {
    /// Each class as a run of its own, without what the server said of itself.
    pub fn of_classes(&self) -> Result<Vec<(String, Run)>, ReadError> {
        let classes = &self.manifest.classes;
        let mut requests = vec![Vec::new(); classes.len()];
        if !classes.is_empty() {
            self.for_each(|request| {
                if let Some(own) =
                    request.class.and_then(|class| requests.get_mut(usize::from(class)))
                {
                    own.push(Request { class: None, ..request.clone() });
                }
            })?;
        }
        let run = |((class, requests), number): ((&Class, _), u8)| {
            let (workload, slos) =
                (class.workload.clone(), self.manifest.slos_of(Some(number)).to_vec());
            let manifest =
                Manifest { workload, slos, classes: Vec::new(), ..self.manifest.clone() };
            let is_own = |entry: &&Entry| match entry {
                Entry::Unsent { class, .. } => *class == Some(number),
                _ => matches!(entry, Entry::End { .. } | Entry::Worker(_)),
            };
            (
                class.name.clone(),
                Run::new(manifest, self.log.iter().filter(is_own).cloned().collect(), requests),
            )
        };
        Ok(classes.iter().zip(requests).zip(0..=u8::MAX).map(run).collect())
    }
}
