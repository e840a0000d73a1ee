//! One page of a server's metrics, with each series once however many ranks repeat it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::prometheus::{self, Series};
use tokentime_record::{Adapters, EngineGauges, Exporter, Formula, Metric, Nanos, Pool};

/// A rank or an engine has about 20 of the series that we read.
pub(super) const MAX_SERIES: usize = 20_000;
/// Past 2^53 a float cannot count, so such a value is not a counter's.
const MAX_VALUE: f64 = (1u64 << 53) as f64;
/// SGLang runs a scheduler on each of these ranks, and all of them hold the same requests.
/// Each `dp_rank`, like each `engine` of vLLM, has requests of its own.
const REPEATING_RANKS: [&str; 3] = ["tp_rank", "pp_rank", "moe_ep_rank"];

/// A hash of a series' name and its labels, less the repeating ranks.
pub(super) type SeriesId = u64;
type Found<'a> = (SeriesId, Series<'a>);
/// An exporter's prefix, and the rest of a name.
type Name<'a> = (&'static str, &'a str);

/// The series that one formula adds up to a metric.
pub(super) struct Reading<'a> {
    /// The formula's place among those of the metric, from 0 for the best.
    pub(super) preference: usize,
    exporter: &'static Exporter,
    pub(super) series: Vec<Found<'a>>,
}

#[derive(Default)]
pub(super) struct Page<'a> {
    /// Each series that we read, and the number of ranks that gave it.
    metrics: BTreeMap<Name<'a>, BTreeMap<SeriesId, (Series<'a>, u32)>>,
    has_router: bool,
    /// SGLang labels its series with it.
    pub(super) pool: Option<Pool>,
    /// vLLM makes a series for each set of adapters and keeps the old ones. Its value is when it last held.
    latest_adapters: Option<Series<'a>>,
    process_start: Option<f64>,
    /// The earliest `_created`: a series is made at or after the start of its process.
    first_created: Option<f64>,
}

impl<'a> Page<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, String> {
        let mut page = Self::default();
        let mut kept = 0;
        let mut has_server_metrics = false;
        let values = 0.0..=MAX_VALUE;
        for series in prometheus::series(text).filter(|series| values.contains(&series.value)) {
            let earliest = |known: Option<f64>| known.unwrap_or(f64::MAX).min(series.value);
            if series.name == "process_start_time_seconds" {
                page.process_start = Some(earliest(page.process_start));
            }
            let Some((exporter, name)) = Exporter::of(series.name) else { continue };
            has_server_metrics = true;
            page.has_router |= exporter.is_router;
            if name.ends_with("_created") {
                page.first_created = Some(earliest(page.first_created));
            } else if name == "lora_requests_info" {
                let later = page.latest_adapters.filter(|known| known.value > series.value);
                page.latest_adapters = later.or(Some(series));
            } else if exporter.reads(name) {
                page.pool = page.pool.or(series.label("engine_type").and_then(Pool::named));
                page.add((exporter.prefix, name), series);
                kept += 1;
            }
            if kept > MAX_SERIES {
                return Err(format!("it has more than the limit of {MAX_SERIES} series to read"));
            }
        }
        if has_server_metrics {
            Ok(page)
        } else {
            Err("it has no metric that tokentime knows".into())
        }
    }

    /// One rank may be a step ahead of another, so the largest value is kept.
    fn add(&mut self, name: Name<'a>, series: Series<'a>) {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        for label in series.pairs().filter(|(label, _)| !REPEATING_RANKS.contains(label)) {
            label.hash(&mut hasher);
        }
        let metric = self.metrics.entry(name).or_default();
        let (known, ranks) = metric.entry(hasher.finish()).or_insert((series, 0));
        known.value = known.value.max(series.value);
        *ranks += 1;
    }

    fn named(&self, exporter: &Exporter, name: &'static str) -> impl Iterator<Item = Found<'a>> {
        let all = self.metrics.get(&(exporter.prefix, name)).into_iter().flatten();
        all.map(|(id, (series, _))| (*id, *series))
    }

    /// The series that a formula adds up.
    fn terms(&self, exporter: &Exporter, formula: Formula) -> Vec<Found<'a>> {
        let named = |name| self.named(exporter, name);
        match formula {
            Formula::Series(name) => named(name).collect(),
            Formula::Millis(name) => named(name)
                .map(|(id, own)| (id, Series { value: own.value / 1e3, ..own }))
                .collect(),
            Formula::Sum(first, second) if named(first).next().is_some() => {
                named(first).chain(named(second)).collect()
            }
            Formula::Labelled(name, (label, value)) => {
                named(name).filter(|(_, series)| series.label(label) == Some(value)).collect()
            }
            Formula::Except(name, (label, value)) => {
                named(name).filter(|(_, series)| series.label(label) != Some(value)).collect()
            }
            Formula::Observed { sum, count } if named(count).any(|(_, n)| n.value > 0.0) => {
                named(sum).collect()
            }
            Formula::Sum(..) | Formula::Observed { .. } => Vec::new(),
        }
    }

    /// Each way in which the page gives a metric, the best first.
    pub(super) fn readings(&self, metric: Metric) -> impl Iterator<Item = Reading<'a>> {
        let all = metric.formulas().enumerate().map(|(preference, (exporter, formula))| Reading {
            preference,
            exporter,
            series: self.terms(exporter, formula),
        });
        all.filter(|reading| !reading.series.is_empty())
    }

    /// A gauge's series. It has none while it may be older than `watched`.
    pub(super) fn gauge(&self, metric: Metric, watched: Nanos) -> Vec<Series<'a>> {
        let reading = self.readings(metric).next();
        let Some(reading) = reading.filter(|reading| reading.exporter.gauge_age <= watched) else {
            return Vec::new();
        };
        let all = || reading.series.iter().map(|(_, series)| series);
        // SGLang gives a total, and then a part for each priority.
        let is_part = |series: &Series| series.label("priority").is_some();
        let totals: BTreeSet<_> = all().filter(|one| !is_part(one)).map(|one| one.name).collect();
        all().filter(|one| !(is_part(one) && totals.contains(one.name))).copied().collect()
    }

    /// `None` for a router that does not say.
    pub(super) fn engines(&self) -> Option<u32> {
        let gauge = |metric| self.gauge(metric, Nanos::new(u64::MAX));
        let stated = gauge(Metric::Engines).iter().map(|one| one.value).sum::<f64>() as u32;
        let count = stated.max(gauge(Metric::Running).len() as u32);
        (count > 0 || !self.has_router).then_some(count.max(1))
    }

    /// In the order of their labels. Empty unless there are several.
    pub(super) fn each_engine(&self, watched: Nanos) -> Vec<EngineGauges> {
        let mut engines = BTreeMap::<_, EngineGauges>::new();
        let mut add = |metric, to: fn(&mut EngineGauges, f64)| {
            for series in self.gauge(metric, watched) {
                if let Some(name) = series.label("engine").or(series.label("dp_rank")) {
                    to(engines.entry((name.len(), name)).or_default(), series.value);
                }
            }
        };
        add(Metric::Running, |own, value| own.running += value);
        add(Metric::Waiting, |own, value| own.waiting += value);
        add(Metric::KvCacheUsage, |own, value| own.kv_cache_usage = Some(value));
        if engines.len() > 1 { engines.into_values().collect() } else { Vec::new() }
    }

    /// Some versions list an adapter as both running and waiting, whatever its requests do.
    pub(super) fn adapters(&self) -> Option<Adapters> {
        let series = self.latest_adapters?;
        let lists = ["running_lora_adapters", "waiting_lora_adapters"].map(|own| series.label(own));
        let names = lists.into_iter().flatten().flat_map(|list| list.split(','));
        let wanted = BTreeSet::from_iter(names.map(str::trim).filter(|name| !name.is_empty()));
        Some(Adapters {
            wanted: wanted.len() as u32,
            most: series.label("max_lora")?.parse().ok()?,
        })
    }

    /// The most ranks that repeat one series.
    pub(super) fn ranks(&self) -> u32 {
        self.metrics.values().flatten().map(|(_, (_, ranks))| *ranks).max().unwrap_or(1)
    }

    /// A time that identifies the process. SGLang and TensorRT-LLM give none.
    pub(super) fn process_start(&self) -> Option<f64> {
        self.process_start.or(self.first_created)
    }
}
