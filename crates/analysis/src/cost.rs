//! What tokens cost at a run's throughput.

use serde::Serialize;

use tokentime_record::Manifest;

use crate::Throughput;
use crate::distribution::ratio;

/// Each figure divides the whole price: it is not split between input and output.
#[derive(Debug, Serialize)]
pub struct Cost {
    pub price_per_hour: f64,
    pub per_million_output_tokens: Option<f64>,
    pub per_million_total_tokens: Option<f64>,
}

impl Cost {
    pub fn of(run: &Manifest, throughput: &Throughput) -> Option<Self> {
        let price_per_hour = run.price_per_hour?;
        let per_million =
            |per_second: Option<f64>| ratio(price_per_hour * 1e6, per_second? * 3600.0);
        Some(Self {
            price_per_hour,
            per_million_output_tokens: per_million(throughput.output_tokens_per_s),
            per_million_total_tokens: per_million(throughput.total_tokens_per_s),
        })
    }
}
