//! Watches the server and its GPUs before, during and after the measured phase.
//! Each source has a thread and a connection of its own, so a slow one holds nothing up.

mod gpu;
mod server;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use tokentime_net::Clock;
use tokentime_record::{Entry, Nanos, Pool, RunTime, Server};
use tokentime_wire::{MetricsReader, server_of};

use crate::{Client, Route};

/// The first sample is early, so that a short run gets one too.
const FIRST_INTERVAL: Duration = Duration::from_millis(250);
const INTERVAL: Duration = Duration::from_secs(1);
/// The pause after a sample is at least this many times as long as the sample took, so that a
/// server that is slow to answer is asked less often.
const PAUSE_PER_SAMPLE_TIME: u32 = 2;
const SCRAPE_TIMEOUT: Nanos = Nanos::from_secs(5);
/// One engine's page is about 60 KB, so this holds several hundred engines or ranks.
const MAX_PAGE_BYTES: usize = 32 << 20;

/// Something to ask about the server's state.
#[derive(Clone)]
pub enum Watch {
    /// Prometheus metrics at the first of these paths that has them.
    Metrics {
        route: Arc<Route>,
        paths: Vec<String>,
        is_required: bool,
        /// Its position among several, and the pool that the user says it is of.
        page: Option<u16>,
        pool: Option<Pool>,
        /// They are wanted only where no request is timed.
        has_histograms: bool,
    },
    /// Ollama's `/api/ps`, for how much of a model is on the GPU.
    Placement {
        route: Arc<Route>,
        model: String,
    },
    /// trtllm-serve's `/perf_metrics`, which empties when read.
    PerfMetrics {
        route: Arc<Route>,
    },
    /// `gpus` are indices; all when empty.
    Dcgm {
        route: Arc<Route>,
        gpus: Vec<u32>,
    },
    Nvml {
        gpus: Vec<u32>,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Before,
    During,
    After,
}

/// Reads a source once. Gives the new log entries, or the cause of a failure.
type Sampler = Box<dyn FnMut(Clock, Stage) -> Result<Vec<Entry>, String> + Send>;

/// A source that has answered once.
pub(crate) struct Watcher(Sampler);

impl Watch {
    /// Takes the sample before the load. A source that fails here is not asked again.
    pub(crate) fn begin(
        &self,
        clock: Clock,
        abort: &Arc<AtomicBool>,
        log: &mut dyn FnMut(Entry),
    ) -> Option<Watcher> {
        let first = self
            .sampler(abort)
            .and_then(|mut sampler| Ok((sampler(clock, Stage::Before)?, sampler)));
        match first {
            Ok((entries, sampler)) => {
                entries.into_iter().for_each(log);
                Some(Watcher(sampler))
            }
            Err(cause) => {
                if let Some(source) = self.requested_source() {
                    log(Entry::Note { message: format!("{source} gave nothing: {cause}.") });
                }
                None
            }
        }
    }

    fn sampler(&self, abort: &Arc<AtomicBool>) -> Result<Sampler, String> {
        let client = |route: &Arc<Route>| match Client::new(route.clone()) {
            Ok(client) => Ok(client.aborted_by(abort)),
            Err(error) => Err(error.to_string()),
        };
        match self {
            Self::Metrics { route, paths, page, pool, has_histograms, .. } => {
                let scraper = server::Scraper::new(client(route)?, paths.clone());
                let scraper = if *has_histograms { scraper.with_histograms() } else { scraper };
                Ok(server::metrics(scraper, *page, *pool))
            }
            Self::Placement { route, model } => {
                Ok(server::placement(client(route)?, model.clone()))
            }
            Self::PerfMetrics { route } => Ok(server::perf_metrics(client(route)?)),
            Self::Dcgm { route, gpus } => Ok(gpu::dcgm(client(route)?, gpus.clone())),
            Self::Nvml { gpus } => gpu::nvml(gpus.clone()),
        }
    }

    /// The source's name, if the user asked for it. Other sources may fail without a note.
    fn requested_source(&self) -> Option<String> {
        match self {
            Self::Metrics { is_required: false, .. } | Self::Placement { .. } => None,
            Self::Metrics { page: None, .. } => Some("The metrics URL".into()),
            Self::Metrics { page: Some(page), .. } => Some(format!("Metrics URL {}", page + 1)),
            Self::PerfMetrics { .. } => Some("The server's /perf_metrics".into()),
            Self::Dcgm { .. } => Some("The DCGM exporter".into()),
            Self::Nvml { gpus } => (!gpus.is_empty()).then(|| "Reading the chosen GPUs".into()),
        }
    }
}

impl Watcher {
    /// Samples until `load` is closed, and once more after that. A failed sample is skipped.
    pub(crate) fn run(mut self, clock: Clock, load: Receiver<()>, mut log: impl FnMut(Entry)) {
        let mut pause = FIRST_INTERVAL;
        loop {
            let is_last = load.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
            let began = clock.now();
            let stage = if is_last { Stage::After } else { Stage::During };
            for entry in (self.0)(clock, stage).unwrap_or_default() {
                log(entry);
            }
            if is_last {
                return;
            }
            pause = INTERVAL.max(Duration::from(clock.now().past(began)) * PAUSE_PER_SAMPLE_TIME);
        }
    }
}

pub(crate) struct Page {
    pub(crate) text: String,
    /// When the server's process started, if a header says so, as llama.cpp's does.
    process_start: Option<f64>,
}

/// A GET. Servers that mount their metrics as an app redirect `/metrics` to `/metrics/`.
pub(crate) fn scrape(client: &mut Client, path: &str) -> Result<Page, String> {
    client.max_body_bytes = MAX_PAGE_BYTES;
    let mut response = client.fetch(path, None, SCRAPE_TIMEOUT);
    if response.as_ref().is_ok_and(|first| (300..400).contains(&first.head.status)) {
        response = client.fetch(&format!("{path}/"), None, SCRAPE_TIMEOUT);
    }
    client.hang_up();
    let response = response.map_err(|failure| failure.message)?;
    let process_start =
        response.head.header("process-start-time-unix").and_then(|text| text.parse().ok());
    let body = response.into_body().map_err(|failure| failure.message)?;
    Ok(Page { text: String::from_utf8_lossy(&body).into(), process_start })
}

/// Samples each source on a thread of its own for as long as `during` runs, and once more after it.
/// A source that fails after its first sample is asked again, so a server may restart.
pub fn while_watching<T>(
    watches: &[Watch],
    clock: Clock,
    log: &(dyn Fn(Entry) + Sync),
    during: impl FnOnce() -> T,
) -> T {
    let never = Arc::default();
    let watchers = Vec::from_iter(
        watches.iter().filter_map(|watch| watch.begin(clock, &never, &mut |entry| log(entry))),
    );
    std::thread::scope(|scope| {
        let mut running = Vec::new();
        for watcher in watchers {
            let (sender, receiver) = std::sync::mpsc::channel();
            running.push(sender);
            scope.spawn(move || {
                tokentime_net::lower_thread_priority();
                watcher.run(clock, receiver, log);
            });
        }
        during()
    })
}

impl Watch {
    /// What a page of metrics says of its server, or why it cannot be read.
    pub fn describe(&self) -> Result<Server, String> {
        let Self::Metrics { route, paths, .. } = self else { return Ok(Server::default()) };
        let mut client = Client::new(route.clone()).map_err(|error| error.to_string())?;
        let mut read = |path: &String| {
            let page = scrape(&mut client, path)?;
            MetricsReader::default().read_reply(&page.text, None, RunTime::START)?;
            Ok(Server { url: route.address.to_string(), ..server_of(&page.text) })
        };
        // The first path is the usual one, so its error says the most.
        let usual = paths.first().map_or(Err(String::new()), &mut read);
        usual.or_else(|cause| paths.iter().skip(1).find_map(|path| read(path).ok()).ok_or(cause))
    }

    /// The requests that the server is running or holding now, if its metrics are watched and
    /// report them. With several replicas, it is the count of the first that is found busy.
    pub fn requests_in_server(&self) -> Option<f64> {
        let Self::Metrics { route, paths, .. } = self else { return None };
        server::Scraper::new(Client::new(route.clone()).ok()?, paths.clone()).requests_in_server()
    }
}
