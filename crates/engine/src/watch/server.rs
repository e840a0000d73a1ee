//! Asks an inference server about itself.

use tokentime_net::Clock;
use tokentime_record::{Entry, Nanos, Pool, ServerSample};
use tokentime_wire::{MetricsReader, served_requests};

use super::{Sampler, Stage, scrape};
use crate::Client;

/// Each scrape may reach another replica. After this many more, two that answer at random have
/// both been seen 98 times in 100.
const EXTRA_SCRAPES: usize = 6;
/// No extra scrape begins later than this, so that a slow page holds nothing up.
const EXTRA_TIME: Nanos = Nanos::from_millis(500);
/// The analysis holds them all in memory.
const MAX_SERVED_REQUESTS: usize = 2_000_000;

/// Reads Prometheus metrics at the first of some paths that has them.
pub(super) struct Scraper {
    client: Client,
    paths: Vec<String>,
    reader: MetricsReader,
}

impl Scraper {
    pub(super) fn new(client: Client, paths: Vec<String>) -> Self {
        Self { client, paths, reader: MetricsReader::default() }
    }

    pub(super) fn with_histograms(self) -> Self {
        Self { reader: self.reader.with_histograms(), ..self }
    }

    /// A path that is not Prometheus text is asked once only: trtllm-serve's `/metrics` is JSON
    /// that empties when read.
    fn sample(&mut self, clock: Clock) -> Result<ServerSample, String> {
        let mut cause = String::new();
        for path in self.paths.clone() {
            let sample = scrape(&mut self.client, &path).and_then(|page| {
                self.reader.read_reply(&page.text, page.process_start, clock.now())
            });
            match sample {
                Ok(sample) => {
                    self.paths = vec![path];
                    return Ok(sample);
                }
                Err(error) => cause = error,
            }
        }
        Err(cause)
    }

    /// A sample, and then a few more in quick succession. Each is scraped only when it is needed.
    fn burst(&mut self, clock: Clock) -> impl Iterator<Item = ServerSample> {
        let deadline = clock.now() + EXTRA_TIME;
        (0..=EXTRA_SCRAPES)
            .take_while(move |&number| number == 0 || clock.now() < deadline)
            .map_while(move |_| self.sample(clock).ok())
    }

    /// Looks for replicas behind one URL. Under load their counters all rise, and can look like
    /// those of one server. After the load, they jump back and forth between scrapes. The extra
    /// samples are kept only if they show such a jump.
    fn samples_after_load(&mut self, clock: Clock) -> Vec<ServerSample> {
        let mut samples: Vec<_> = self.burst(clock).collect();
        let signs = |sample: &ServerSample| (sample.resets, sample.replicas);
        if samples.first().map(signs) == samples.last().map(signs) {
            samples.truncate(1);
        }
        samples
    }

    pub(super) fn requests_in_server(&mut self) -> Option<f64> {
        let mut requests = None;
        for sample in self.burst(Clock::start()) {
            requests = Some(sample.running? + sample.waiting.unwrap_or(0.0));
            if requests > Some(0.0) {
                break;
            }
        }
        requests
    }
}

pub(super) fn metrics(mut scraper: Scraper, page: Option<u16>, pool: Option<Pool>) -> Sampler {
    Box::new(move |clock, stage| {
        let samples = match stage {
            Stage::After => scraper.samples_after_load(clock),
            Stage::Before | Stage::During => vec![scraper.sample(clock)?],
        };
        let named = |own: ServerSample| ServerSample { page, pool: pool.or(own.pool), ..own };
        Ok(samples.into_iter().map(|sample| Entry::Server(named(sample).into())).collect())
    })
}

/// It is asked once, after the load, since a model is loaded only by its first request.
pub(super) fn placement(mut client: Client, model: String) -> Sampler {
    let path = client.route.address.root_path("api/ps");
    Box::new(move |_, stage| {
        if stage != Stage::After {
            return Ok(Vec::new());
        }
        let page = scrape(&mut client, &path)?;
        let loaded: serde_json::Value = serde_json::from_str(&page.text).unwrap_or_default();
        let names = [model.clone(), format!("{model}:latest")];
        let mut models = loaded["models"].as_array().into_iter().flatten();
        let own = models.find(|one| names.iter().any(|name| one["name"] == *name));
        let share = own.and_then(|one| Some(one["size_vram"].as_f64()? / one["size"].as_f64()?));
        let share = share.filter(|share| (0.0..=1.0).contains(share));
        Ok(share.map(|gpu_share| Entry::Placement { gpu_share }).into_iter().collect())
    })
}

pub(super) fn perf_metrics(mut client: Client) -> Sampler {
    let path = client.route.address.root_path("perf_metrics");
    let mut total = 0;
    Box::new(move |_, stage| {
        let page = scrape(&mut client, &path).map_err(|cause| {
            format!("{cause}. Newer versions send their times with each reply instead, and those were asked for")
        })?;
        let requests = served_requests(&page.text).ok_or("it is not a JSON list")?;
        // The first read only clears out what came before the measured phase.
        if stage == Stage::Before || total > MAX_SERVED_REQUESTS {
            return Ok(Vec::new());
        }
        total += requests.len();
        if total > MAX_SERVED_REQUESTS {
            let message = format!(
                "The server's /perf_metrics passed the limit of {MAX_SERVED_REQUESTS} requests, so the rest were left out."
            );
            return Ok(vec![Entry::Note { message }]);
        }
        Ok(requests.into_iter().map(Entry::Served).collect())
    })
}
