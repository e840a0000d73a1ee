//! Maps what servers and GPU exporters say of themselves onto the record's names.
//! Whether a run's samples can be believed is for the analysis to judge.

mod dcgm;
mod histograms;
mod page;
mod perf;
mod settings;

use std::collections::{BTreeMap, HashMap};

use tokentime_record::{
    Exporter, Histograms, Metric, Nanos, RunTime, Server, ServerCounts, ServerSample,
};

pub use dcgm::dcgm_samples;
use page::{MAX_SERIES, Page, Reading, SeriesId};
pub use perf::served_requests;
pub use settings::engine_settings;

/// Accepted drafts are counted for this many positions. Real drafts are much shorter.
const MAX_POSITIONS: usize = 64;
/// The counters of this many processes are remembered. Any more share the last entry.
const MAX_PROCESSES: usize = 32;

type CountField = fn(&mut ServerCounts) -> &mut Option<f64>;

/// Each counter, and the field that holds its delta.
const COUNTERS: [(Metric, CountField); 19] = [
    (Metric::Requests, |counts| &mut counts.requests),
    (Metric::InputTokens, |counts| &mut counts.input_tokens),
    (Metric::Steps, |counts| &mut counts.steps),
    (Metric::StepTokens, |counts| &mut counts.step_tokens),
    (Metric::OutputTokens, |counts| &mut counts.output_tokens),
    (Metric::QueueSeconds, |counts| &mut counts.queue_s),
    (Metric::QueueCount, |counts| &mut counts.queue_count),
    (Metric::PrefillSeconds, |counts| &mut counts.prefill_s),
    (Metric::PrefillCount, |counts| &mut counts.prefill_count),
    (Metric::CacheQueries, |counts| &mut counts.cache_queries),
    (Metric::CacheHits, |counts| &mut counts.cache_hits),
    (Metric::Preemptions, |counts| &mut counts.preemptions),
    (Metric::DraftSteps, |counts| &mut counts.draft_steps),
    (Metric::DraftedTokens, |counts| &mut counts.drafted_tokens),
    (Metric::AcceptedTokens, |counts| &mut counts.accepted_tokens),
    (Metric::ExternalTokens, |counts| &mut counts.external_tokens),
    (Metric::TransferredTokens, |counts| &mut counts.transferred_tokens),
    (Metric::TransferSeconds, |counts| &mut counts.transfer_s),
    (Metric::TransferCount, |counts| &mut counts.transfer_count),
];

/// Turns a server's scrapes into samples. Counters become deltas from the first scrape.
#[derive(Default)]
pub struct MetricsReader {
    /// Each process that has answered. A page with no start time is assumed to be from the last.
    processes: Vec<Process>,
    has_replicas: bool,
    is_saved: bool,
    first_scrape: Option<RunTime>,
    /// The delta by each formula. They are kept apart, because a better one may appear only with its first use.
    deltas: BTreeMap<(Metric, usize), f64>,
    by_position: Vec<f64>,
    resets: u32,
    /// Present if they are wanted.
    histograms: Option<Histograms>,
}

#[derive(Default)]
struct Process {
    start: Option<f64>,
    scrapes: u64,
    histograms: Histograms,
    /// Each counter's latest value, and the number of the scrape that had it.
    counters: HashMap<(Metric, SeriesId), (f64, u64)>,
}

/// The software, the model and the settings that a page shows.
pub fn server_of(text: &str) -> Server {
    let known = || {
        crate::prometheus::series(text)
            .filter_map(|series| Some((Exporter::of(series.name)?.0, series)))
    };
    let model = known().find_map(|(_, series)| series.label("model_name"));
    let mut server = Server {
        software: known().find_map(|(exporter, _)| exporter.software()),
        model: model.map(|name| name.chars().take(tokentime_record::facts::MAX_BYTES).collect()),
        simulated: crate::prometheus::series(text)
            .any(|series| series.name == "tokentime_simulated"),
        ..Server::default()
    };
    server.engine.update_from(&engine_settings(text));
    server
}

impl MetricsReader {
    /// Its samples have the histograms of latency too.
    pub fn with_histograms(self) -> Self {
        Self { histograms: Some(Histograms::new()), ..self }
    }

    /// It counts from the server's start, and not from its first page.
    pub fn counting_from_zero(self) -> Self {
        Self { processes: vec![Process { scrapes: 1, ..Process::default() }], ..self }
    }

    /// The pages are saved ones, so their gauges are as fresh as they will get.
    pub fn of_saved_pages() -> Self {
        Self { is_saved: true, ..Self::default() }.with_histograms()
    }

    /// `None` if `text` has no metric that we know, or too many.
    pub fn read(&mut self, text: &str, at: RunTime) -> Option<ServerSample> {
        self.read_reply(text, None, at).ok()
    }

    /// `process_start` is from the reply's headers. An error says why the page cannot be used.
    pub fn read_reply(
        &mut self,
        text: &str,
        process_start: Option<f64>,
        at: RunTime,
    ) -> Result<ServerSample, String> {
        let page = Page::parse(text)?;
        let start = page.process_start().or(process_start.filter(|start| start.is_finite()));
        let position = self.find_process(start);
        if let Some(total) = &mut self.histograms {
            let (process, now) = (&mut self.processes[position], histograms::of_page(text));
            histograms::add_rise(
                total,
                if process.scrapes == 0 { &now } else { &process.histograms },
                &now,
            );
            process.histograms = now;
        }
        self.add_counters(&page, position);
        let watched = if self.is_saved {
            Nanos::new(u64::MAX)
        } else {
            at.past(*self.first_scrape.get_or_insert(at))
        };
        let gauge = |metric| page.gauge(metric, watched).into_iter().map(|series| series.value);
        let sum = |metric| gauge(metric).reduce(|a, b| a + b);
        Ok(ServerSample {
            at,
            page: None,
            pool: page.pool,
            transferring: sum(Metric::Transferring),
            adapters: page.adapters(),
            each_engine: page.each_engine(watched),
            engines: page.engines(),
            running: sum(Metric::Running),
            waiting: sum(Metric::Waiting),
            kv_cache_usage: gauge(Metric::KvCacheUsage).reduce(f64::max),
            resets: self.resets,
            replicas: self.has_replicas.then_some(self.processes.len() as u32),
            ranks: Some(page.ranks()),
            ranks_are_inferred: false,
            counts: self.counts(),
            histograms: self.histograms.clone().unwrap_or_default(),
            accepted_by_position: self.by_position.clone(),
        })
    }

    /// Each counter's delta, by the best formula that any page has had.
    fn counts(&self) -> ServerCounts {
        let mut counts = ServerCounts::default();
        for (metric, field) in COUNTERS {
            let best = self.deltas.range((metric, 0)..(metric, usize::MAX)).next();
            *field(&mut counts) = best.map(|(_, delta)| *delta);
        }
        counts
    }

    /// The position in `processes` of the one that started at `start`, which is added if it is new.
    fn find_process(&mut self, start: Option<f64>) -> usize {
        // After a restart the old process is gone, so an older one that answers is a replica.
        self.has_replicas |= start.is_some() && self.processes.iter().any(|one| one.start > start);
        if let Some(position) = self.processes.iter().position(|one| one.start == start) {
            return position;
        }
        match self.processes.last_mut() {
            // A `_created` series may appear only with its first use.
            Some(last) if last.start.is_none() || start.is_none() => {
                last.start = last.start.or(start)
            }
            _ => {
                self.resets += u32::from(!self.processes.is_empty());
                self.processes.truncate(MAX_PROCESSES - 1);
                self.processes.push(Process { start, ..Process::default() });
            }
        }
        self.processes.len() - 1
    }

    fn add_counters(&mut self, page: &Page, position: usize) {
        let process = &mut self.processes[position];
        self.resets += u32::from(process.was_reset(page));
        for counter in counters(page) {
            let (metric, _) = counter.id;
            *self.deltas.entry((metric, counter.preference)).or_default() +=
                process.delta(counter.id, counter.value);
        }
        let metric = Metric::AcceptedByPosition;
        for (id, series) in page.readings(metric).take(1).flat_map(|reading| reading.series) {
            let label = series.label("position").or(series.label("token_position"));
            let position = label.and_then(|text| text.parse::<usize>().ok());
            if let Some(position) = position.filter(|&position| position < MAX_POSITIONS) {
                self.by_position.resize(self.by_position.len().max(position + 1), 0.0);
                self.by_position[position] += process.delta((metric, id), series.value);
            }
        }
        process.end_scrape();
    }
}

/// One series may count towards several metrics, so each of those has its own entry for it.
struct Counter {
    id: (Metric, SeriesId),
    preference: usize,
    value: f64,
}

fn counters(page: &Page) -> Vec<Counter> {
    let mut all = Vec::new();
    for (metric, _) in COUNTERS {
        for Reading { preference, series, .. } in page.readings(metric) {
            all.extend(series.iter().map(|(id, series)| Counter {
                id: (metric, *id),
                preference,
                value: series.value,
            }));
        }
    }
    all
}

impl Process {
    /// True if a counter went backward, or if every counter of the previous page is gone.
    /// A running process never removes a counter.
    fn was_reset(&self, page: &Page) -> bool {
        let mut has_any_in_common = false;
        for Counter { id, value, .. } in counters(page) {
            match self.counters.get(&id) {
                Some(&(before, _)) if value < before => return true,
                Some(&(_, scrape)) => has_any_in_common |= scrape + 1 == self.scrapes,
                None => {}
            }
        }
        !has_any_in_common && self.counters.values().any(|&(_, scrape)| scrape + 1 == self.scrapes)
    }

    /// How far a counter has risen since this process last showed it.
    fn delta(&mut self, id: (Metric, SeriesId), value: f64) -> f64 {
        match self.counters.insert(id, (value, self.scrapes)) {
            Some((before, _)) if before <= value => value - before,
            None if self.scrapes == 0 => 0.0,
            // It was reset, or it is a labelled series, which appears only with its first use.
            _ => value,
        }
    }

    fn end_scrape(&mut self) {
        // Labels that change on every page must not fill the memory.
        if self.counters.len() > MAX_SERIES {
            self.counters.retain(|_, (_, scrape)| *scrape == self.scrapes);
        }
        self.scrapes += 1;
    }
}
