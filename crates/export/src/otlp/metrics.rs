//! The conventions' histograms, and our own figures as gauges.

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, Gauge, Histogram, HistogramDataPoint, Metric, NumberDataPoint,
};
use tokentime_analysis::Row;
use tokentime_record::{Nanos, RunTime};
use tokentime_summary::Summary;

use super::{Origin, text};
use crate::gauges;

/// Clients choose the names of models, so there could be any number of series.
const MAX_SERIES: usize = 1000;
/// The conventions advise fourteen bounds: the first, and each a factor above the one before.
const BOUNDS: i32 = 14;

#[derive(Clone, Copy, PartialEq)]
struct Instrument {
    name: &'static str,
    unit: &'static str,
    first_bound: f64,
    factor: f64,
}

const fn seconds(name: &'static str) -> Instrument {
    Instrument { name, unit: "s", first_bound: 0.01, factor: 2.0 }
}

const DURATION: Instrument = seconds("gen_ai.client.operation.duration");
const FIRST_CHUNK: Instrument = seconds("gen_ai.client.operation.time_to_first_chunk");
const TOKENS: Instrument = Instrument {
    name: "gen_ai.client.token.usage",
    unit: "{token}",
    first_bound: 1.0,
    factor: 4.0,
};

#[derive(Clone, Default)]
pub(super) struct Histograms(Vec<(Instrument, HistogramDataPoint)>);

impl Histograms {
    pub(super) fn add(&mut self, row: &Row, identity: &[KeyValue]) {
        self.observe(
            DURATION,
            identity,
            row.sent.and_then(|sent| row.done.since(sent)).map(Nanos::secs),
        );
        self.observe(FIRST_CHUNK, identity, row.ttft().map(Nanos::secs));
        for (kind, tokens) in [("input", row.input_tokens), ("output", row.output_tokens)] {
            let attributes = [identity, &[text("gen_ai.token.type", kind)]].concat();
            self.observe(
                TOKENS,
                &attributes,
                tokens.filter(|_| row.is_ok() && !row.is_estimated).map(f64::from),
            );
        }
    }

    fn observe(&mut self, instrument: Instrument, attributes: &[KeyValue], value: Option<f64>) {
        let Some(value) = value else { return };
        let is_it = |(own, point): &(Instrument, HistogramDataPoint)| {
            *own == instrument && point.attributes == attributes
        };
        if !self.0.iter().any(is_it) && self.0.len() < MAX_SERIES {
            let explicit_bounds = (0..BOUNDS)
                .map(|power| instrument.first_bound * instrument.factor.powi(power))
                .collect();
            let bucket_counts = vec![0; BOUNDS as usize + 1];
            self.0.push((
                instrument,
                HistogramDataPoint {
                    attributes: attributes.into(),
                    explicit_bounds,
                    bucket_counts,
                    ..Default::default()
                },
            ));
        }
        if let Some((_, point)) = self.0.iter_mut().find(|own| is_it(own)) {
            point.bucket_counts[point.explicit_bounds.partition_point(|&bound| bound < value)] += 1;
            (point.count, point.sum) = (point.count + 1, Some(point.sum.unwrap_or(0.0) + value));
        }
    }
}

pub(super) fn all(
    summary: &Summary,
    histograms: &Histograms,
    origin: &Origin,
    at: RunTime,
) -> Vec<Metric> {
    let [start_time_unix_nano, time_unix_nano] =
        [RunTime::START, at].map(|at| origin.unix_nanos(at));
    let histogram = |instrument: Instrument| {
        let own = histograms.0.iter().filter(|(own, _)| *own == instrument);
        let data_points = Vec::from_iter(own.map(|(_, point)| HistogramDataPoint {
            start_time_unix_nano,
            time_unix_nano,
            ..point.clone()
        }));
        let aggregation_temporality = AggregationTemporality::Cumulative.into();
        (!data_points.is_empty()).then(|| Metric {
            name: instrument.name.into(),
            unit: instrument.unit.into(),
            data: Some(Data::Histogram(Histogram { data_points, aggregation_temporality })),
            ..Metric::default()
        })
    };
    let point = |(labels, value): (gauges::Labels, f64)| NumberDataPoint {
        attributes: labels.iter().map(|(name, value)| text(name, value)).collect(),
        time_unix_nano,
        value: Some(Value::AsDouble(value)),
        ..Default::default()
    };
    let gauge = |own: gauges::Gauge| Metric {
        name: format!("tokentime.{}", own.name),
        description: own.help.into(),
        data: Some(Data::Gauge(Gauge { data_points: own.series.into_iter().map(point).collect() })),
        ..Metric::default()
    };
    [DURATION, FIRST_CHUNK, TOKENS]
        .into_iter()
        .filter_map(histogram)
        .chain(gauges::of(summary).into_iter().map(gauge))
        .collect()
}
