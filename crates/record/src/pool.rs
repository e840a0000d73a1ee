//! Joins the rounds of one measurement into a single run, as if each had followed the last.

use std::collections::HashSet;

use std::collections::BTreeMap;

use crate::{Ending, Entry, ReadError, Request, Run, RunTime, ServerSample};

/// The time between rounds is cut out, and their warm-ups are left out. `None` without rounds.
///
/// The manifest is the first round's, with the bound on requests of all the rounds together. Its
/// spec still describes one round, and is the caller's to replace.
pub fn pool(rounds: &[Run]) -> Result<Option<Run>, ReadError> {
    let (Some(first), Some(last)) = (rounds.first(), rounds.last()) else { return Ok(None) };
    let mut pooled = Pooled { end: FIRST_START, ..Pooled::default() };
    for round in rounds {
        pooled.add_round(round)?;
    }
    let Pooled { requests, asked_alone, mut log, end, .. } = pooled;
    let (ending, error) = last.ending().unwrap_or((Ending::Interrupted, None));
    log.push(Entry::End { at: end, ending, error: error.cloned() });
    let mut manifest = first.manifest.clone();
    // The bound counts a session once.
    let started = requests
        .iter()
        .filter(|request| request.question.is_none())
        .map(|request| request.conversation.unwrap_or(request.index));
    manifest.workload.bound.requests = Some(HashSet::<u64>::from_iter(started).len() as u64);
    Ok(Some(Run::new(manifest, log, [requests, asked_alone].concat())))
}

/// The first scrape comes before the first request, so requests cannot start at zero.
const FIRST_START: RunTime = RunTime::from_millis(1);

/// The rounds so far.
#[derive(Default)]
struct Pooled {
    requests: Vec<Request>,
    /// Questions to the idle server. Their times are those of their own rounds.
    asked_alone: Vec<Request>,
    log: Vec<Entry>,
    /// When the last request ended, which is when the next round starts.
    end: RunTime,
    /// Of each page.
    last_scrapes: BTreeMap<Option<u16>, ServerSample>,
}

impl Pooled {
    fn add_round(&mut self, round: &Run) -> Result<(), ReadError> {
        let mut measured = Vec::new();
        round.for_each(|request| {
            if !request.warmup {
                measured.push(request.clone());
            } else if request.question.is_some() {
                let index = self.asked_alone.len() as u64;
                self.asked_alone.push(Request { index, ..request.clone() });
            }
        })?;
        let start = measured.iter().map(|request| request.due).min().unwrap_or_default();
        let new_start = self.end;
        let shift = |at: RunTime| new_start + at.past(start);
        self.add_requests(measured, shift);
        self.add_log(&round.log, start, shift);
        Ok(())
    }

    fn add_requests(&mut self, requests: Vec<Request>, shift: impl Fn(RunTime) -> RunTime + Copy) {
        let first_index = self.requests.iter().map(|request| request.index + 1).max().unwrap_or(0);
        self.log.push(Entry::Round { first: first_index });
        let last_wave = self.requests.iter().filter_map(|request| request.wave).max();
        let first_wave = last_wave.map_or(0, |wave| wave + 1);
        for mut request in requests {
            request.move_times(shift);
            request.index += first_index;
            request.wave = request.wave.map(|wave| wave + first_wave);
            request.conversation = request.conversation.map(|number| number + first_index);
            self.end = self.end.max(request.end);
            self.requests.push(request);
        }
    }

    /// `start` is when the round's first request was due, on the round's own clock.
    fn add_log(&mut self, log: &[Entry], start: RunTime, shift: impl Fn(RunTime) -> RunTime) {
        let earlier_rounds = self.last_scrapes.clone();
        let mut gpus_before = Vec::new();
        for mut entry in log.iter().cloned() {
            match &mut entry {
                Entry::Worker(sample) => {
                    sample.from = shift(sample.from);
                    sample.to = shift(sample.to);
                }
                Entry::Server(sample) => {
                    sample.at = shift(sample.at).min(self.end);
                    if let Some(earlier) = earlier_rounds.get(&sample.page) {
                        sample.add_counts(earlier);
                    }
                    self.last_scrapes.insert(sample.page, (**sample).clone());
                }
                // Readings from before the round are left out, and so are repeats of them.
                Entry::Gpu(sample) if sample.at <= start => {
                    gpus_before.push(sample.clone());
                    continue;
                }
                Entry::Gpu(sample) if gpus_before.iter().any(|old| sample.repeats(old)) => continue,
                Entry::Gpu(sample) => {
                    sample.at = shift(sample.at).min(self.end);
                    // The energy counter also ran between the rounds.
                    sample.energy_j = None;
                }
                Entry::Start { .. } | Entry::End { .. } => continue,
                _ => {}
            }
            self.log.push(entry);
        }
    }
}

#[test]
fn a_pooled_run_counts_every_round_and_keeps_the_first_manifest() {
    let manifest = crate::Manifest { seed: 7, ..Default::default() };
    let round = || Run::new(manifest.clone(), Vec::new(), vec![Request::default()]);
    let pooled = pool(&[round(), round()]).unwrap().unwrap().manifest;
    assert_eq!(pooled.workload.bound.requests, Some(2));
    assert_eq!(pooled.seed, 7);
}
