//! Reads single values from other tools' JSON. A value that is absent or unusable is `None`.

use serde_json::Value;
use tokentime_record::{Engine, Nanos, Statistics};

/// The longest name, setting or error message that is kept.
const MAX_TEXT_LENGTH: usize = 300;
/// SGLang lists some 400 settings of its server.
const MAX_SETTINGS: usize = 2000;
/// A duration of zero can come out this far below zero, in milliseconds, when two clocks are read in turn.
const CLOCK_JITTER_MS: f64 = 0.05;
/// Larger than any real count, and still exact in an `f64`.
const MAX_TOTAL: f64 = 1e15;

/// Scripts that rewrite results often put numbers in quotes.
pub(crate) fn number(value: &Value) -> Option<f64> {
    let quoted = || value.as_str()?.trim().parse().ok().filter(|number: &f64| number.is_finite());
    value.as_f64().or_else(quoted)
}

/// Tools write zero for what they did not measure.
pub(crate) fn positive(value: &Value) -> Option<f64> {
    number(value).filter(|&number| number > 0.0)
}

pub(crate) fn total(value: &Value) -> Option<u64> {
    number(value)
        .filter(|number| (0.0..MAX_TOTAL).contains(number))
        .map(|number| number.round() as u64)
}

pub(crate) fn count(value: &Value) -> Option<u32> {
    total(value)?.try_into().ok()
}

pub(crate) fn seconds(value: &Value) -> Option<Nanos> {
    Nanos::from_millis_f64(number(value)? * 1e3)
}

pub(crate) fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(String::from)
}

/// A model's name, cut to a length that can be shown.
pub(crate) fn name(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(truncated)
}

pub(crate) fn truncated(text: &str) -> String {
    text.trim().chars().take(MAX_TEXT_LENGTH).collect()
}

/// The first of `pointers` that has a value. Versions keep the same thing in different places.
pub(crate) fn first_present<'a>(value: &'a Value, pointers: &[&str]) -> &'a Value {
    let value =
        pointers.iter().find_map(|pointer| value.pointer(pointer).filter(|value| !value.is_null()));
    value.unwrap_or(&Value::Null)
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Collects statistics by our names, such as `p50`. `None` if there are none, or if all are zero,
/// which is what tools write for an empty list.
pub(crate) fn statistics(by_name: impl Fn(&str) -> Option<f64>) -> Option<Statistics> {
    let names = ["mean", "std", "min", "p50", "p90", "p95", "p99", "max"];
    let is_time = |value: &f64| value.is_finite() && *value > -CLOCK_JITTER_MS;
    let unsigned = |value: f64| if value > 0.0 { value } else { 0.0 };
    let all = names.map(|name| by_name(name).filter(is_time).map(unsigned));
    let [mean, std, min, p50, p90, p95, p99, max] = all;
    let figures = Statistics { count: None, mean, std, min, p50, p90, p95, p99, max };
    all.iter().flatten().any(|&value| value > 0.0).then_some(figures)
}

/// Takes the engine's details from `settings`, without copying any that is not a short value.
pub(crate) fn read_engine_settings(engine: &mut Engine, settings: &Value) {
    let is_short = |value: &Value| {
        value.is_number() || value.as_str().is_some_and(|text| text.len() <= MAX_TEXT_LENGTH)
    };
    let members = settings.as_object().into_iter().flatten().take(MAX_SETTINGS);
    let short = members.filter(|(key, value)| key.len() <= MAX_TEXT_LENGTH && is_short(value));
    engine.update_from(&short.map(|(key, value)| (key.clone(), value.clone())).collect());
}
