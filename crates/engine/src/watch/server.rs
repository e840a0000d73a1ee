//! Asks an inference server about itself.

use tokentime_record::Entry;
use tokentime_wire::{MetricsReader, served_requests};

use super::{Look, scrape};
use crate::Client;

/// A path that is not Prometheus text is asked once only: trtllm-serve's `/metrics` is JSON
/// that empties when read.
pub(super) fn metrics(mut client: Client, mut paths: Vec<String>) -> Look {
    let mut reader = MetricsReader::default();
    Box::new(move |clock| {
        let mut cause = String::new();
        for path in paths.clone() {
            let read = |text: String| {
                reader
                    .read(&text, clock.now())
                    .ok_or("it has no metric that tokentime knows".into())
            };
            match scrape(&mut client, &path).and_then(read) {
                Ok(sample) => {
                    paths = vec![path];
                    return Ok(vec![Entry::Server(sample.into())]);
                }
                Err(error) => cause = error,
            }
        }
        Err(cause)
    })
}

pub(super) fn perf_metrics(mut client: Client) -> Look {
    let (path, mut has_begun) = (client.route.address.root_path("perf_metrics"), false);
    Box::new(move |_| {
        let requests = served_requests(scrape(&mut client, &path)?.as_bytes())
            .ok_or("it is not a JSON list")?;
        // The first look only clears out what came before the measured phase.
        let is_ours = std::mem::replace(&mut has_begun, true);
        Ok(requests.into_iter().filter(|_| is_ours).map(Entry::Served).collect())
    })
}
