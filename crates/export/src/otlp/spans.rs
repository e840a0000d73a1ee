//! A span for each request. It has lengths and times, and never any text.

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, Status};
use tokentime_analysis::Row;
use tokentime_engine::Address;
use tokentime_record::{Api, CountSource, Manifest, Nanos, Request, RunTime, facts};

use super::metrics::Histograms;
use super::{Origin, attribute, text};

/// While a collector is slow, no more than this many wait for it.
const MAX_WAITING: usize = 20_000;

/// The spans that are still to be sent, and the histograms of all so far.
pub struct Spans {
    run: Manifest,
    pub(super) origin: Origin,
    pub(super) waiting: Vec<Span>,
    pub(super) histograms: Histograms,
    pub(super) latest: RunTime,
}

impl Spans {
    pub fn new(run: &Manifest) -> Self {
        Self {
            run: run.clone(),
            origin: Origin::of(run),
            waiting: Vec::new(),
            histograms: Histograms::default(),
            latest: RunTime::START,
        }
    }

    /// Takes the waiting spans out, so that they can be sent while others are added.
    pub fn take(&mut self, now: RunTime) -> Self {
        let (waiting, histograms) = (std::mem::take(&mut self.waiting), self.histograms.clone());
        Self {
            run: self.run.clone(),
            origin: self.origin.clone(),
            waiting,
            histograms,
            latest: now,
        }
    }

    pub fn add(&mut self, request: &Request) {
        if request.warmup || request.question.is_some() {
            return;
        }
        let row = Row::new(request, None, Nanos::new(u64::MAX), None);
        let (name, identity) = self.identity(request);
        self.histograms.add(&row, &identity);
        self.latest = self.latest.max(request.end);
        if self.waiting.len() >= MAX_WAITING {
            return;
        }
        let status = request
            .error
            .as_ref()
            .map(|error| Status { message: error.message.clone(), code: StatusCode::Error.into() });
        self.waiting.push(Span {
            trace_id: rand::random::<[u8; 16]>().into(),
            span_id: rand::random::<[u8; 8]>().into(),
            name,
            kind: SpanKind::Client.into(),
            start_time_unix_nano: self.origin.unix_nanos(request.sent.unwrap_or(request.due)),
            end_time_unix_nano: self.origin.unix_nanos(row.done),
            attributes: [identity, details(request, &row)].concat(),
            status,
            ..Span::default()
        });
    }

    /// The span's name, and the attributes that its metrics have too.
    fn identity(&self, request: &Request) -> (String, Vec<KeyValue>) {
        let server = request
            .target
            .and_then(|own| self.run.targets.get(usize::from(own)))
            .unwrap_or(&self.run.server);
        let fact = |name| request.facts.get(name).map(String::as_str);
        let api = fact(facts::API).and_then(|name| serde_json::from_value(name.into()).ok());
        let api = api.unwrap_or(self.run.workload_of(request).api);
        let operation = match api {
            Api::Completions | Api::Sglang | Api::Flexflow => "text_completion",
            Api::Embeddings | Api::ChatEmbeddings => "embeddings",
            Api::Rerank => "rerank",
            Api::Transcription => "transcription",
            _ => "chat",
        };
        let provider = match &server.software {
            Some(software) => software.name().to_lowercase(),
            None => if api == Api::Anthropic { "anthropic" } else { "openai" }.into(),
        };
        let model = fact(facts::ASKED_MODEL).or(server.model.as_deref());
        let address = server.url.parse::<Address>().ok();
        let error = request
            .error
            .as_ref()
            .map(|own| own.http_status.map_or(own.kind.to_string(), |status| status.to_string()));
        let class = request.class.and_then(|own| self.run.classes.get(usize::from(own)));
        let attributes = [
            Some(text("gen_ai.operation.name", operation)),
            Some(text("gen_ai.provider.name", &provider)),
            model.map(|name| text("gen_ai.request.model", name)),
            fact(facts::MODEL).map(|name| text("gen_ai.response.model", name)),
            address.as_ref().map(|own| text("server.address", &own.host())),
            address.map(|own| attribute("server.port", Value::IntValue(own.port().into()))),
            error.map(|kind| text("error.type", &kind)),
            class.map(|class| text("tokentime.class", &class.name)),
        ];
        (
            format!("{operation} {}", model.unwrap_or_default()).trim_end().into(),
            attributes.into_iter().flatten().collect(),
        )
    }
}

fn details(request: &Request, row: &Row) -> Vec<KeyValue> {
    let count = |key, count: Option<u32>| Some(attribute(key, Value::IntValue(count?.into())));
    let seconds = |key, seconds: Option<f64>| Some(attribute(key, Value::DoubleValue(seconds?)));
    // The conventions' usage is what the server counted, and never an estimate.
    let counted =
        |tokens: Option<u32>, source| tokens.filter(|_| source == Some(CountSource::Server));
    let reasons = |reason: &String| ArrayValue {
        values: vec![AnyValue { value: Some(Value::StringValue(reason.clone())) }],
    };
    let attributes = [
        count("gen_ai.request.max_tokens", request.asked_output_tokens),
        request.streamed.then(|| attribute("gen_ai.request.stream", Value::BoolValue(true))),
        request.response_id.as_ref().map(|id| text("gen_ai.response.id", id)),
        request.finish_reason.as_ref().map(|own| {
            attribute("gen_ai.response.finish_reasons", Value::ArrayValue(reasons(own)))
        }),
        seconds("gen_ai.response.time_to_first_chunk", row.ttft().map(Nanos::secs)),
        count("gen_ai.usage.input_tokens", counted(request.input_tokens, request.input_source)),
        count("gen_ai.usage.output_tokens", counted(request.output_tokens, request.output_source)),
        count("gen_ai.usage.cache_read.input_tokens", row.cached_tokens),
        request.conversation.map(|number| text("gen_ai.conversation.id", &number.to_string())),
        seconds("tokentime.time_per_output_token", row.tpot_ms().map(|ms| ms / 1e3)),
        Some(text(
            "tokentime.status",
            serde_json::json!(request.status).as_str().unwrap_or_default(),
        )),
    ];
    attributes.into_iter().flatten().collect()
}
