//! OTLP over HTTP, in protobuf. Names follow OpenTelemetry's conventions for generative AI.

mod metrics;
mod spans;

use std::time::{Duration, SystemTime};

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::metrics::v1::{ResourceMetrics, ScopeMetrics};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans};
use prost::Message;
use tokentime_engine::{Address, Client, Proxy, Route, Secrets, Trust};
use tokentime_record::{Manifest, Nanos, Run, RunTime};
use tokentime_summary::Summary;

pub use spans::Spans;

const TIMEOUT: Nanos = Nanos::from_secs(5);
/// About a megabyte, which every collector takes.
const SPANS_PER_CALL: usize = 2000;
/// OpenTelemetry's own variable for a collector's key, as `name=value,name=value`.
const HEADERS_VARIABLE: &str = "OTEL_EXPORTER_OTLP_HEADERS";

pub struct Collector {
    client: Client,
    address: Address,
    secrets: Secrets,
}

impl Collector {
    /// `url` is the collector's base URL, to which `/v1/traces` and `/v1/metrics` are added.
    pub fn new(url: &str) -> Result<Self, Box<dyn std::error::Error>> {
        let address: Address = url.parse()?;
        let given = std::env::var(HEADERS_VARIABLE).unwrap_or_default();
        let decoded = |text: &str| {
            percent_encoding::percent_decode_str(text.trim()).decode_utf8_lossy().into_owned()
        };
        let pairs = given.split(',').filter_map(|pair| pair.split_once('='));
        let mut headers =
            Vec::from_iter(pairs.map(|(name, value)| (decoded(name), decoded(value))));
        let mut secrets = Secrets::default();
        for secret in headers.iter().map(|(_, value)| value.clone()).chain(address.secrets()) {
            secrets.add(&secret);
        }
        headers.push(("Content-Type".into(), "application/x-protobuf".into()));
        let route = Route::new(
            address.clone(),
            Proxy::from_environment(&address)?,
            &headers,
            Trust::System,
            false,
        )?;
        Ok(Self { client: Client::new(route.into())?, address, secrets })
    }

    /// Sends a whole run. It stops at the first call that fails, and says why.
    pub fn send_run(&mut self, run: &Run, summary: &Summary) -> Result<(), String> {
        let (mut spans, mut sent) = (Spans::new(&run.manifest), Ok(()));
        let read = run.for_each(|request| {
            if sent.is_ok() {
                spans.add(request);
                if spans.waiting.len() >= SPANS_PER_CALL {
                    sent = self.send_spans(&mut spans);
                }
            }
        });
        read.map_err(|error| error.to_string()).and(sent)?;
        self.send(&mut spans, summary)
    }

    /// Sends the figures, and the spans that are waiting. Those are gone even if it fails.
    pub fn send(&mut self, spans: &mut Spans, summary: &Summary) -> Result<(), String> {
        self.send_spans(spans)?;
        let metrics = metrics::all(summary, &spans.histograms, &spans.origin, spans.latest);
        let scope_metrics = vec![ScopeMetrics { scope: scope(), metrics, ..Default::default() }];
        let resource = spans.origin.resource.clone();
        let resource_metrics =
            vec![ResourceMetrics { resource: Some(resource), scope_metrics, ..Default::default() }];
        self.post("metrics", &ExportMetricsServiceRequest { resource_metrics })
    }

    fn send_spans(&mut self, spans: &mut Spans) -> Result<(), String> {
        std::mem::take(&mut spans.waiting).chunks(SPANS_PER_CALL).try_for_each(|some| {
            let scope_spans =
                vec![ScopeSpans { scope: scope(), spans: some.into(), ..Default::default() }];
            let resource = Some(spans.origin.resource.clone());
            let resource_spans =
                vec![ResourceSpans { resource, scope_spans, ..Default::default() }];
            self.post("traces", &ExportTraceServiceRequest { resource_spans })
        })
    }

    fn post(&mut self, signal: &str, message: &impl Message) -> Result<(), String> {
        let given = self.address.path_or("");
        let base = given.trim_end_matches("/v1/traces").trim_end_matches("/v1/metrics");
        let posted =
            self.client.post(&format!("{base}/v1/{signal}"), &message.encode_to_vec(), TIMEOUT);
        posted.map(drop).map_err(|failure| {
            let cause = self.secrets.message(&failure.message);
            format!("The collector at {} did not take the {signal}: {cause}. It must speak OTLP over HTTP, usually on port 4318.", self.address)
        })
    }
}

/// Who measured, and when its clock read zero.
#[derive(Clone)]
struct Origin {
    resource: Resource,
    zero: Duration,
}

impl Origin {
    fn of(run: &Manifest) -> Self {
        let kind = match () {
            _ if run.prediction.is_some() => "predicted",
            _ if run.server.simulated => "simulated",
            _ => "measured",
        };
        let own = [
            text("service.name", "tokentime"),
            text("service.instance.id", &run.started_at),
            text("tokentime.source", kind),
        ];
        let labels =
            run.labels.iter().map(|(name, value)| text(&format!("tokentime.label.{name}"), value));
        // Another tool's file does not say when it began.
        let zero = humantime::parse_rfc3339(&run.started_at).unwrap_or(SystemTime::now());
        Self {
            resource: Resource {
                attributes: own.into_iter().chain(labels).collect(),
                ..Default::default()
            },
            zero: zero.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
        }
    }

    fn unix_nanos(&self, at: RunTime) -> u64 {
        (self.zero.as_nanos() as u64).saturating_add(at.get())
    }
}

fn scope() -> Option<InstrumentationScope> {
    Some(InstrumentationScope {
        name: "tokentime".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    })
}

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}

fn text(key: &str, value: &str) -> KeyValue {
    attribute(key, Value::StringValue(value.into()))
}
