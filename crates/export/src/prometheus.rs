//! The Prometheus text format.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tokentime_summary::Summary;

use crate::gauges;

type Series = (Vec<(String, String)>, f64);

/// Each gauge's name, help and series.
#[derive(Debug)]
struct Page(Vec<(&'static str, &'static str, Vec<Series>)>);

impl Collector for Page {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        for (name, help, series) in &self.0 {
            let mut gauge = page.encode_descriptor(name, help, None, MetricType::Gauge)?;
            series
                .iter()
                .try_for_each(|(labels, value)| gauge.encode_family(labels)?.encode_gauge(value))?;
        }
        Ok(())
    }
}

/// Each series also has the run's labels, as `label_NAME`.
pub fn prometheus_text(summary: &Summary) -> String {
    let name =
        |name: &str| format!("label_{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
    let users = std::collections::BTreeMap::from_iter(
        summary.run.labels.iter().map(|(key, value)| (name(key), value.clone())),
    );
    let of_series = |(labels, value): (gauges::Labels, f64)| {
        let own = labels.into_iter().map(|(name, value)| (name.into(), value));
        (own.chain(users.clone()).collect(), value)
    };
    let all = gauges::of(summary).into_iter();
    let mut registry = Registry::with_prefix("tokentime");
    registry.register_collector(Box::new(Page(
        all.map(|own| (own.name, own.help, own.series.into_iter().map(of_series).collect()))
            .collect(),
    )));
    let mut page = String::new();
    // Writing to a string cannot fail.
    _ = text::encode(&mut page, &registry);
    page
}
