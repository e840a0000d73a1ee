//! Reads a run's requests. Every figure is made from what is kept here.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use tokentime_record::{
    Damage, Entry, Failure, Load, Manifest, Nanos, ReadError, Request, Resends, Run, RunTime,
    Stage, Status,
};

use crate::answers::{Exam, Text};
use crate::audit::TimingSamples;

use crate::delivery::Delivery;
use crate::drafts::DraftTotals;
use crate::gap_sample::StepSample;
use crate::gaps::BURST_GAP;
use crate::histogram::{ESTIMATE_ERROR, Histogram};
use crate::known_facts::KnownFacts;
use crate::overlap::Overlap;
use crate::timeline::TokenTimeline;
use crate::{Distribution, Row, stalls};

/// The share of the gaps that are no longer than their p99.
pub const ITL_SHARE: f64 = 0.99;
/// Exact percentiles take a second reading of the run, which past this is not worth its time.
const MAX_EXACT_GAPS: u64 = 30_000_000;
/// The gaps' distribution is kept as this many equal parts.
const GAP_PARTS: u64 = 2000;

#[derive(Default)]
pub struct Scan {
    pub rows: Vec<Row>,
    /// The positions of the rows that the figures are of, if the others only kept the load on.
    pub window: Option<Range<usize>>,
    /// Those rows without the questions among them, if there are any.
    pub apart_from_questions: Option<Vec<Row>>,
    pub(crate) exam: Exam,
    /// The positions at which pooled rounds begin.
    round_starts: Vec<usize>,
    pub damage: Damage,
    pub warmups: u64,
    pub warmup_failures: Vec<Arc<Failure>>,
    /// The warm-up's requests that got a token and were no part of a wave.
    pub lone_warmups: Vec<Row>,
    /// The seconds of audio in the successes' prompts, and how many of those had a known length.
    audio: (f64, usize),
    pub resends: Resends,
    pub retry_after: crate::RetryAfter,
    pub(crate) timing: TimingSamples,
    pub drafts: DraftTotals,
    /// The first send, and the time from it to the last end.
    pub span: Option<(RunTime, Nanos)>,
    pub itl: Option<Distribution>,
    /// Evenly spaced percentiles of the gaps, in ms.
    pub gap_percentiles: Vec<f64>,
    pub itl_error: Option<f64>,
    /// The share of gaps that are too short to be a step of the engine.
    pub burst_gaps: Option<f64>,
    pub delivery: Delivery,
    pub(crate) timeline: TokenTimeline,
    pub decoding: Overlap,
    pub(crate) steps: StepSample,
}

fn is_counted(request: &Request) -> bool {
    !request.warmup && request.status != Status::Failed
}

/// The numbers of the requests that the figures are of, if the run says.
fn logged_window(run: &Run) -> Option<Range<u64>> {
    run.log.iter().find_map(|entry| match *entry {
        Entry::Window { first, end } if first < end => Some(first..end),
        _ => None,
    })
}

impl Scan {
    /// The rows that the figures are of.
    pub fn measured(&self) -> &[Row] {
        self.apart_from_questions.as_deref().unwrap_or(self.with_questions())
    }

    /// The same with the questions among them, which are a part of the throughput and of each batch.
    pub fn with_questions(&self) -> &[Row] {
        &self.rows[self.measured_positions()]
    }

    /// The share of the successes that count in a rate of requests: all but the extra questions.
    pub(crate) fn share_in_rate(&self) -> f64 {
        let successes = self.with_questions().iter().filter(|row| row.is_ok());
        crate::share(successes.map(|row| row.stage != Some(Stage::Extra))).unwrap_or(1.0)
    }

    pub(crate) fn set_questions_apart(&mut self) {
        let rows = self.with_questions();
        let others = || rows.iter().filter(|row| row.stage.is_none()).cloned().collect();
        self.apart_from_questions = rows.iter().any(|row| row.stage.is_some()).then(others);
    }

    /// Unknown unless every success had audio of a known length.
    pub fn audio_seconds_per_request(&self) -> Option<f64> {
        let (seconds, known) = self.audio;
        let is_whole = known > 0 && known == self.rows.iter().filter(|row| row.is_ok()).count();
        is_whole.then(|| seconds / known as f64)
    }

    pub fn measured_positions(&self) -> Range<usize> {
        self.window.clone().unwrap_or(0..self.rows.len())
    }

    /// Whether no cache can have had any of the prompts, as far as the record shows.
    pub fn has_fresh_prompts(&self, run: &Manifest) -> bool {
        let mut seen = HashSet::new();
        let mut is_fresh = |row: &Row| {
            row.is_first_turn()
                && (row.shared_tokens.is_none() || row.stage.is_some())
                && row.prompt_hash.is_none_or(|hash| seen.insert(hash))
        };
        run.repeats_run.is_none() && self.rows.iter().all(&mut is_fresh)
    }

    /// Each stretch of load that began on an idle server, up to the last measured request.
    pub fn rounds(&self) -> Vec<&[Row]> {
        let end = self.measured_positions().end;
        let edges = Vec::from_iter([0].into_iter().chain(self.round_starts.clone()).chain([end]));
        let rounds = edges.windows(2).filter_map(|pair| self.rows.get(pair[0]..pair[1]));
        rounds.filter(|rows| !rows.is_empty()).collect()
    }

    pub fn of(run: &Run, mut on_request: impl FnMut(&Request, &Row)) -> Result<Self, ReadError> {
        let mut scan = Self::default();
        let mut gaps = Histogram::default();
        let mut failures = HashSet::new();
        let mut facts = KnownFacts::default();
        let pace = stalls::pace(&run.manifest.slos);
        let window = logged_window(run);
        let numbers = window.clone().unwrap_or(0..u64::MAX);
        let opening_requests = match run.manifest.workload.load {
            Load::Closed { concurrency: users @ 2.. } => users.into(),
            _ => 0,
        };
        let mut is_out_of_memory = false;
        scan.damage = run.for_each(|request| {
            is_out_of_memory = is_out_of_memory || scan.rows.try_reserve(1).is_err();
            if is_out_of_memory {
                return;
            }
            scan.exam.add(request);
            if request.warmup && request.question.is_some() {
                return;
            }
            let error = request.error.as_ref().map(|failure| intern(&mut failures, failure));
            let mut row = Row::new(request, error, pace, run.origin.as_ref());
            row.facts = facts.add(request);
            let workload = run.manifest.workload_of(request);
            row.text = Text::of(request, workload);
            row.has_due &= workload.load != Load::Unknown;
            row.is_in_opening = row.is_first_turn() && request.index < opening_requests;
            if is_counted(request) {
                if numbers.contains(&request.index) && request.question.is_none() {
                    gaps.add(&request.gaps);
                }
                scan.add_events(request, &row);
                on_request(request, &row);
            }
            scan.add(request, row);
        })?;
        if is_out_of_memory {
            return Err(ReadError::OutOfMemory(scan.rows.len()));
        }
        scan.rows.sort_unstable_by_key(|row| row.index);
        scan.exam.sort();
        fill_in_cache_misses(&mut scan.rows);
        facts.mark_new_schemas(&mut scan.rows);
        let position = |number| scan.rows.partition_point(|row| row.index < number);
        let round_starts = run.log.iter().filter_map(|entry| match entry {
            Entry::Round { first } => Some(position(*first)),
            _ => None,
        });
        let round_starts = round_starts.collect();
        scan.window = window.map(|numbers| position(numbers.start)..position(numbers.end));
        scan.round_starts = round_starts;
        scan.span = span(&scan.rows);
        scan.decoding = Overlap::of_decoding(&scan.rows);
        scan.burst_gaps = gaps.share_below(BURST_GAP.get());
        scan.find_itl(run, gaps, &numbers)?;
        Ok(scan)
    }

    fn find_itl(
        &mut self,
        run: &Run,
        gaps: Histogram,
        numbers: &Range<u64>,
    ) -> Result<(), ReadError> {
        let percentiles = gaps.percentiles(GAP_PARTS).into_iter();
        self.gap_percentiles = percentiles.map(|nanos| Nanos::new(nanos).millis()).collect();
        if gaps.count() > MAX_EXACT_GAPS {
            let longest = self
                .measured()
                .iter()
                .filter(|row| row.stage.is_none())
                .filter_map(Row::longest_gap)
                .max()
                .unwrap_or_default();
            self.itl = gaps.estimate().map(|itl| Distribution { max: longest.millis(), ..itl });
            self.itl_error = Some(ESTIMATE_ERROR);
            return Ok(());
        }
        let long = gaps.at_most(ITL_SHARE).unwrap_or(u64::MAX);
        let mut exact = gaps.into_selection(&[]);
        run.for_each(|request| {
            if !is_counted(request)
                || !numbers.contains(&request.index)
                || request.question.is_some()
            {
                return;
            }
            exact.add(&request.gaps);
            if let Ok(position) = self.rows.binary_search_by_key(&request.index, |row| row.index) {
                let count = request.gaps.iter().filter(|&&gap| gap > long).count();
                self.rows[position].long_gaps = Some(count.try_into().unwrap_or(u16::MAX));
            }
        })?;
        self.itl = exact.finish(&[]).map(|own| own.all);
        Ok(())
    }

    /// Collects what needs a request's token events, since its row does not keep them.
    fn add_events(&mut self, request: &Request, row: &Row) {
        let has_timed_events = row.has_start && request.detail.is_whole();
        self.timeline.add(request, row.last_token.filter(|_| has_timed_events));
        if row.has_start {
            self.steps.add(request);
        }
        self.timing.add(request);
        self.drafts.add_histogram(request.acceptance_histogram.as_deref().unwrap_or_default());
    }

    fn add(&mut self, request: &Request, row: Row) {
        self.resends.closed_socket =
            self.resends.closed_socket.saturating_add(request.resends.closed_socket);
        self.resends.refused_field =
            self.resends.refused_field.saturating_add(request.resends.refused_field);
        self.retry_after.add(request);
        self.delivery.add(request, &row.gap_stats);
        if request.warmup {
            self.warmups += 1;
            // The default warm-up's wave has shorter prompts than the load.
            let ttft = row.ttft().filter(|_| request.wave.is_none());
            self.warmup_failures.extend(row.error.clone());
            self.lone_warmups.extend(ttft.map(|_| row));
        } else {
            if let Some(length) = request.audio.filter(|_| row.is_ok()) {
                self.audio = (self.audio.0 + length.secs(), self.audio.1 + 1);
            }
            self.rows.push(row);
        }
    }
}

/// SGLang and others leave out a count of cached tokens that is zero, so a mean of the counts would
/// be of the hits alone. A server is taken to be one of those if all the counts that it gave are positive.
fn fill_in_cache_misses(rows: &mut [Row]) {
    let mut omits_zero = HashMap::new();
    for row in rows.iter() {
        if let Some(cached) = row.cached_tokens {
            *omits_zero.entry(row.target).or_insert(true) &= cached > 0;
        }
    }
    for row in
        rows.iter_mut().filter(|row| row.is_ok() && omits_zero.get(&row.target) == Some(&true))
    {
        row.cached_tokens.get_or_insert(0);
    }
}

/// A million requests may fail alike, so each message is held once.
fn intern(known: &mut HashSet<Arc<Failure>>, failure: &Failure) -> Arc<Failure> {
    if let Some(same) = known.get(failure) {
        return same.clone();
    }
    let new = Arc::new(failure.clone());
    known.insert(new.clone());
    new
}

pub(crate) fn span(rows: &[Row]) -> Option<(RunTime, Nanos)> {
    let start = rows.iter().filter(|row| row.has_start).filter_map(|row| row.sent).min()?;
    Some((start, rows.iter().map(|row| row.done).max()?.since(start)?))
}
