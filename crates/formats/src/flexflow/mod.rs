//! FlexFlow Serve's output files, logs and profiling CSVs.

mod json;
mod log;
mod output;
mod profile;
mod record;

pub(crate) use json::read_json;
pub(crate) use log::read_log;
pub(crate) use output::read_output;
pub(crate) use profile::read_profile;

/// The number in `name(…)`. The space keeps `latency` from matching `acc_latency`.
fn field(line: &str, name: &str) -> Option<f64> {
    let (_, rest) = line.split_once(&format!(" {name}("))?;
    rest.split_once(')')?.0.parse().ok().filter(|number: &f64| number.is_finite())
}
