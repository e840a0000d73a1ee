//! Watches the server and its GPUs before, during and after the measured phase.
//! Each source has a thread and a connection of its own, so a slow one holds nothing up.

mod gpu;
mod server;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use tokentime_net::Clock;
use tokentime_record::{Entry, Nanos, RunTime};
use tokentime_wire::MetricsReader;

use crate::{Client, Route};

/// The first look is early, so that a short run gets one too.
const FIRST_REST: Duration = Duration::from_millis(250);
const REST: Duration = Duration::from_secs(1);
const SCRAPE_LIMIT: Nanos = Nanos::from_secs(5);

/// Something to ask about the server's state.
#[derive(Clone)]
pub enum Watch {
    /// Prometheus metrics at the first of these paths that has them.
    Metrics {
        route: Arc<Route>,
        paths: Vec<String>,
        is_required: bool,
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

/// Gives what is new, or else what went wrong.
type Look = Box<dyn FnMut(Clock) -> Result<Vec<Entry>, String> + Send>;

/// A source that has answered once.
pub(crate) struct Watcher(Look);

impl Watch {
    /// Takes the look before the load. A source that fails it is not asked again.
    pub(crate) fn begin(
        &self,
        clock: Clock,
        abort: &Arc<AtomicBool>,
        log: &mut dyn FnMut(Entry),
    ) -> Option<Watcher> {
        let client = |route: &Arc<Route>| {
            Client::new(route.clone()).map(|c| c.aborted_by(abort)).map_err(|e| e.to_string())
        };
        let (look, asked_for) = match self {
            Self::Metrics { route, paths, is_required } => (
                client(route).map(|client| server::metrics(client, paths.clone())),
                is_required.then_some("--metrics-url"),
            ),
            Self::PerfMetrics { route } => {
                (client(route).map(server::perf_metrics), Some("--perf-metrics"))
            }
            Self::Dcgm { route, gpus } => {
                (client(route).map(|client| gpu::dcgm(client, gpus.clone())), Some("--dcgm-url"))
            }
            Self::Nvml { gpus } => {
                (gpu::nvml(gpus.clone()), (!gpus.is_empty()).then_some("--gpus"))
            }
        };
        match look.and_then(|mut look| Ok((look(clock)?, look))) {
            Ok((entries, look)) => {
                entries.into_iter().for_each(log);
                Some(Watcher(look))
            }
            Err(cause) => {
                asked_for.into_iter().for_each(|flag| {
                    log(Entry::Note { message: format!("{flag} gave nothing: {cause}.") })
                });
                None
            }
        }
    }
}

impl Watcher {
    /// Looks now and then until `load` is closed, and once more after. A failed look is skipped.
    pub(crate) fn follow(mut self, clock: Clock, load: Receiver<()>, mut log: impl FnMut(Entry)) {
        let mut rest = FIRST_REST;
        loop {
            let is_last = load.recv_timeout(rest) != Err(RecvTimeoutError::Timeout);
            let began = clock.now();
            self.0(clock).into_iter().flatten().for_each(&mut log);
            if is_last {
                return;
            }
            // A server that is slow to answer is asked less often.
            rest = REST.max(Duration::from(clock.now().past(began)) * 2);
        }
    }
}

/// A GET. Servers that mount their metrics as an app redirect `/metrics` to `/metrics/`.
fn scrape(client: &mut Client, path: &str) -> Result<String, String> {
    let mut response = client.fetch(path, None, SCRAPE_LIMIT);
    if response.as_ref().is_ok_and(|first| (300..400).contains(&first.head.status)) {
        response = client.fetch(&format!("{path}/"), None, SCRAPE_LIMIT);
    }
    client.hang_up();
    let body =
        response.and_then(|response| response.into_body()).map_err(|failure| failure.message)?;
    Ok(String::from_utf8_lossy(&body).into())
}

impl Watch {
    /// The requests that the server is running or holding now, if this watches its metrics and they tell.
    pub fn requests_in_server(&self) -> Option<f64> {
        let Self::Metrics { route, paths, .. } = self else { return None };
        let mut client = Client::new(route.clone()).ok()?;
        let sample = paths.iter().find_map(|path| {
            let body = client.fetch(path, None, Nanos::from_secs(2)).ok()?.into_body().ok()?;
            MetricsReader::default().read(&String::from_utf8_lossy(&body), RunTime::START)
        })?;
        Some(sample.running? + sample.waiting.unwrap_or(0.0))
    }
}
