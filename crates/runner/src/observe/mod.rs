//! Records traffic that is already there: through the server's metrics, or as a proxy.

mod publisher;
mod saved;
mod servers;
mod spec;
mod store;
mod window;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use tokentime_engine::while_watching;
use tokentime_net::{Clock, KernelStamps};
use tokentime_proxy::{Recorder, Serving};
use tokentime_record::{Entry, Manifest, Nanos, RunTime, RunWriter, Workload};

use crate::{Event, Frontend, Outcome, Result, setup};
use publisher::Publisher;
pub use saved::{is_saved_scrape, saved_scrapes};
use servers::Servers;
pub use spec::{ObserveOptions, ObserveSpec, Way};
use store::Store;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// With this many streams, the recorder takes more and shorter turns, so that none holds them up.
const BUSY_STREAMS: usize = 50;
const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The last minute is analysed this often, unless the analysis before is still under way.
const REFRESH: Nanos = Nanos::from_secs(3);

/// Where it listens.
#[derive(Clone, Copy)]
pub struct Listening {
    pub proxy: Option<SocketAddr>,
    pub metrics: Option<SocketAddr>,
}

/// Stores a run in `folder`. Without a duration, an interrupt is its planned end. An error means that nothing was stored.
pub fn observe(spec: &ObserveSpec, folder: &Path, frontend: &mut dyn Frontend) -> Result<Outcome> {
    RunWriter::check_unused(folder)?;
    let (_stamps, clock) = (KernelStamps::hold(), Clock::start());
    let collector = spec.options.export.collector()?;
    let (clients, scrapers) = (
        listen(spec, "port", spec.options.port)?,
        listen(spec, "metrics_port", spec.options.metrics_port)?,
    );
    let address = |own: &Option<TcpListener>| own.as_ref().and_then(|own| own.local_addr().ok());
    let listening = Listening { proxy: address(&clients), metrics: address(&scrapers) };
    let mut manifest = setup::manifest(&spec.run, &Workload::unknown(), 0, clock);
    let Servers { watches, upstream } = Servers::find(spec, listening.proxy, &mut manifest)?;
    setup::make_storable(&mut manifest, &spec.run, |note| frontend.spell(note));
    let is_wanted = frontend.shows_progress() || scrapers.is_some() || collector.is_some();
    let mut store = Store::create(folder, &manifest, collector.is_some())?;
    let publisher = is_wanted.then(|| Publisher::start(scrapers, collector)).transpose()?;
    let proxy = clients
        .zip(upstream)
        .map(|(clients, upstream)| tokentime_proxy::start(clients, upstream, clock))
        .transpose()?;
    let (sender, entries) = mpsc::channel();
    let mut session =
        Session { manifest: &manifest, clock, store: &mut store, publisher, proxy, entries };
    let was_cut_short = while_watching(&watches, clock, &|entry| _ = sender.send(entry), || {
        frontend.notify(Event::Observing { manifest: &manifest, listening });
        // Recording can wait, and the traffic cannot.
        tokentime_net::lower_thread_priority();
        session.run(spec.options.duration, frontend)
    });
    session.finish(frontend);
    frontend.notify(Event::RunEnded);
    Ok(store.finish(clock.now(), was_cut_short))
}

fn listen(spec: &ObserveSpec, setting: &str, port: Option<u16>) -> Result<Option<TcpListener>> {
    let Some(port) = port else { return Ok(None) };
    let address = SocketAddr::new(spec.options.host.unwrap_or(Ipv4Addr::LOCALHOST.into()), port);
    let listener = tokentime_proxy::listen(address).map_err(|error| {
        format!("cannot listen on {address}: {error}; choose another ‹{setting}›")
    })?;
    Ok(Some(listener))
}

struct Session<'a> {
    manifest: &'a Manifest,
    clock: Clock,
    store: &'a mut Store,
    publisher: Option<Publisher>,
    proxy: Option<(Serving, Recorder)>,
    entries: Receiver<Entry>,
}

impl Session<'_> {
    /// True if it was stopped before its duration.
    fn run(&mut self, duration: Option<Nanos>, frontend: &mut dyn Frontend) -> bool {
        let (stop, start) = (frontend.stop_flag(), self.clock.now());
        let mut next_refresh = start + REFRESH;
        while !stop.load(Ordering::Relaxed) {
            let now = self.clock.now();
            if duration.is_some_and(|duration| now >= start + duration) {
                return false;
            }
            self.record(now, frontend);
            if let Some(publisher) = &mut self.publisher {
                if now >= next_refresh && publisher.is_free() {
                    next_refresh = now + REFRESH;
                    publisher.publish(
                        self.store.window.run(self.manifest, now),
                        self.store.take_spans(now),
                    );
                }
                publisher.report(frontend);
            }
            let is_busy =
                self.proxy.as_ref().is_some_and(|(_, own)| own.in_flight() > BUSY_STREAMS);
            std::thread::sleep(if is_busy { BUSY_POLL_INTERVAL } else { POLL_INTERVAL });
        }
        duration.is_some()
    }

    fn record(&mut self, now: RunTime, frontend: &mut dyn Frontend) {
        if let Some((_, recorder)) = &mut self.proxy {
            recorder.poll(now, self.store);
        }
        self.entries.try_iter().for_each(|entry| self.store.log(entry));
        if let Some(trouble) = self.store.flush(now) {
            frontend.notify(Event::Note(&trouble));
        }
    }

    fn finish(mut self, frontend: &mut dyn Frontend) {
        if let Some((serving, recorder)) = self.proxy.take() {
            // Closing the connections would make running requests look cancelled by their clients.
            recorder.finish(self.clock.now(), self.store);
            drop(serving);
        }
        let now = self.clock.now();
        self.record(now, frontend);
        if let Some(publisher) = self.publisher {
            publisher.finish(
                self.store.window.run(self.manifest, now),
                self.store.take_spans(now),
                frontend,
            );
        }
    }
}
