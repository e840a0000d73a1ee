//! A server's histograms of latency, over all its engines and models.

use std::collections::BTreeMap;

use tokentime_record::{Buckets, Exporter, Histograms, SloMetric};

use crate::prometheus;

/// Real histograms have some thirty.
const MAX_BUCKETS: usize = 256;

/// Each bound's bits, which sort as positive numbers do, and the count up to it.
type Cumulative = BTreeMap<u64, f64>;

/// Since the server's start. If a page has one latency from two exporters, the first is taken.
pub(super) fn of_page(text: &str) -> Histograms {
    let mut all = BTreeMap::<SloMetric, (&str, f64, Cumulative)>::new();
    for series in prometheus::series(text).filter(|series| series.value >= 0.0) {
        let Some((exporter, name)) = Exporter::of(series.name) else { continue };
        let Some((name, part)) = name.rsplit_once('_') else { continue };
        let Some(latency) = exporter.latency(name) else { continue };
        let (prefix, sum, cumulative) =
            all.entry(latency).or_insert((exporter.prefix, 0.0, Cumulative::new()));
        let bound = series
            .label("le")
            .and_then(|text| text.parse::<f64>().ok())
            .filter(|&bound| bound > 0.0);
        match (part, bound) {
            _ if *prefix != exporter.prefix => {}
            ("sum", _) => *sum += series.value,
            ("bucket", Some(bound)) if cumulative.len() < MAX_BUCKETS => {
                *cumulative.entry(bound.to_bits()).or_default() += series.value;
            }
            _ => {}
        }
    }
    all.into_iter()
        .filter_map(|(latency, (_, sum_s, cumulative))| {
            Some((latency, buckets(sum_s, cumulative)?))
        })
        .collect()
}

/// `None` if a count falls, as when a page was cut short or its engines have different buckets.
fn buckets(sum_s: f64, cumulative: Cumulative) -> Option<Buckets> {
    let (mut counts, mut before) = (Vec::new(), (0.0, 0.0));
    for (bound, so_far) in cumulative.into_iter().map(|(bits, count)| (f64::from_bits(bits), count))
    {
        if so_far < before.1 {
            return None;
        }
        counts.extend((so_far > before.1).then_some((
            before.0,
            bound.is_finite().then_some(bound),
            so_far - before.1,
        )));
        before = (bound, so_far);
    }
    (before.0 == f64::INFINITY).then_some(Buckets { sum_s, counts })
}

/// Adds to `total` how far `now` is above `before`, or all of it if the server has restarted.
pub(super) fn add_rise(total: &mut Histograms, before: &Histograms, now: &Histograms) {
    for (latency, now) in now {
        let mut rise = now.clone();
        rise.add(&before.get(latency).cloned().unwrap_or_default(), -1.0);
        let has_restarted = rise.counts.iter().any(|bucket| bucket.2 < 0.0);
        total.entry(*latency).or_default().add(if has_restarted { now } else { &rise }, 1.0);
    }
}
