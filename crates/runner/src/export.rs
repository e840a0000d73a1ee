//! Sends a run to a monitoring system.

use tokentime_export::Collector;

use crate::Result;
use crate::settings::{Content, text};

crate::settings! {
    pub struct Export under "Report" {
        /// Send the figures, and a span for each request, to this OpenTelemetry collector, such as http://127.0.0.1:4318
        otlp_endpoint: Option<String> = text("URL", Content::Url).not_repeated().not_suggested();
    }
}

impl Export {
    /// Nothing is sent yet, so only a malformed URL is an error.
    pub fn collector(&self) -> Result<Option<Collector>> {
        self.otlp_endpoint.as_deref().map(Collector::new).transpose()
    }
}
