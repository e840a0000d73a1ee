//! A run for monitoring systems: its figures as Prometheus text, and those and its spans over OTLP.

mod gauges;
mod otlp;
mod prometheus;

pub use otlp::{Collector, Spans};
pub use prometheus::prometheus_text;
