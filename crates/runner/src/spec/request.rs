//! How the server is spoken to, and watched.

use std::path::PathBuf;

use tokentime_net::Trust;
use tokentime_record::Nanos;

use crate::settings::{Content, choice, number, path, positive_time, switch, text, whole};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LimitField {
    #[default]
    MaxTokens,
    MaxCompletionTokens,
}

const LIMIT_FIELDS: [(LimitField, &str, &str); 2] = [
    (LimitField::MaxTokens, "max_tokens", ""),
    (LimitField::MaxCompletionTokens, "max_completion_tokens", ""),
];

crate::settings! {
    pub struct RequestSpec under "Requests" {
        /// Never shown or stored [default: TOKENTIME_API_KEY; or a provider's own variable, such as
        /// OPENAI_API_KEY, for that provider or this machine]
        api_key: Option<String> =
            text("KEY", Content::Secret).allows_minus().needs_server().not_suggested();
        /// An extra header, whose value is never stored; repeatable
        header: Vec<String> = text("NAME: VALUE", Content::Header).needs_server();
        /// Send the header X-Request-Id, with this and the request's number
        request_id_prefix: Option<String> = text("TEXT", Content::Public).needs_server();
        /// Extra fields for each request, such as '{"min_p": 0.1}', or @FILE
        extra_body: Option<String> = text("JSON", Content::Json);
        /// Sampling temperature [default: the server's]
        temperature: Option<f64> = number("T", 0.0, 100.0);
        /// Sample from the likeliest tokens that add up to this probability
        top_p: Option<f64> = number("P", 0.0, 1.0);
        /// Sample from this many of the likeliest tokens
        top_k: Option<i32> = whole("K", i32::MIN..=i32::MAX).allows_minus();
        /// Ask for whole replies; TTFT, TPOT and ITL are then not measured
        no_stream: bool = switch().needs_server();
        /// The field that carries the length of a reply
        limit_field: Option<LimitField> =
            choice("FIELD", &LIMIT_FIELDS).default(LimitField::default()).needs_server();
        /// Speak HTTP/2, with one request at a time on each connection
        http2: bool = switch().needs_server();
        /// Trust the certificates in this PEM file instead of the system's
        ca_cert: Option<PathBuf> = path("FILE", Content::Input(&[])).needs_server();
        /// Trust any certificate; others on the network can then read the key and the prompts
        insecure: bool = switch().lowers_safety().conflicts(&["ca_cert"]).needs_server();
        /// Wait up to this long for the server to start
        wait: Option<Nanos> = positive_time().needs_server();
    }
}

impl RequestSpec {
    pub(crate) fn trust(&self) -> Trust<'_> {
        match &self.ca_cert {
            Some(file) => Trust::File(file),
            None if self.insecure => Trust::Any,
            None => Trust::System,
        }
    }
}

crate::settings! {
    pub struct WatchSpec under "The server's own figures" {
        /// Where its Prometheus metrics are; repeat it for several servers. ROLE is prefill or decode [default: its /metrics, if it has one]
        metrics_url: Vec<String> = text("[ROLE=]URL", Content::Url).needs_server();
        /// Read neither its /metrics nor this machine's GPUs
        no_metrics: bool = switch().conflicts(&["metrics_url"]).needs_server();
        /// Read trtllm-serve's /perf_metrics, which empties it
        perf_metrics: bool = switch().needs_server();
        /// Run its own profiler during the measurement, through /start_profile and /stop_profile
        server_profiler: bool = switch().needs_server();
        /// A DCGM exporter for its GPUs [default: NVML, if the server is on this machine]
        dcgm_url: Option<String> = text("URL", Content::Url).needs_server();
        /// The indices of its GPUs, such as 0,1 [default: those that do any work]
        gpus: Vec<u32> = whole("LIST", 0..=u32::MAX).comma_separated().needs_server();
    }
}
