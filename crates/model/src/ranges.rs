//! How far off a prediction may be.
//!
//! The load is played again on a slower and on a quicker server. Near saturation a few percent of
//! speed make a queue, so the range widens there by itself.

use std::collections::BTreeMap;

use tokentime_record::Prediction;
use tokentime_summary::{Analysis, Metric, Summary};

use crate::Model;
use crate::fit::MAX_TTFT_ERROR;

/// A step's time is never trusted to less than this share, nor a prompt's to less than the next.
/// A server's own speed varies by a few percent from one start to another.
const MIN_DOUBT: f64 = 0.06;
const MIN_TTFT_DOUBT: f64 = 0.06;
/// The model's own errors are typical ones, and a range must hold nearly all.
const ERROR_FACTOR: f64 = 2.0;
/// Added for a question outside what was measured.
const OUTSIDE_DOUBT: f64 = 0.06;
const MAX_DOUBT: f64 = 0.5;
/// A tail is set by a few steps, whose times the fit sees least of.
const TAIL_DOUBT: f64 = 0.08;
/// An open loop's throughput hardly follows the speed, but does follow where its last requests end.
const THROUGHPUT_DOUBT: f64 = 0.015;

/// The factor by which every step may be slower or quicker than the model has it.
pub fn uncertainty(model: &Model, prediction: &Prediction) -> f64 {
    let own = (ERROR_FACTOR * model.worst_errors().tpot.unwrap_or(0.0)).max(MIN_DOUBT);
    let outside = if prediction.outside.is_empty() { 0.0 } else { OUTSIDE_DOUBT };
    1.0 + (own + outside).min(MAX_DOUBT)
}

/// How much a real run would differ by drawing other arrivals and lengths.
pub enum Chance {
    /// It would draw the same ones.
    None,
    /// As much as the parts of this long run differ from one another.
    WithinTheRun,
    /// As much as these runs with other seeds do.
    AmongRuns(Vec<Summary>),
}

/// `others` are the same load on the slower and the quicker server.
pub fn ranges(
    model: &Model,
    central: &Analysis,
    others: &[Summary],
    chance: &Chance,
) -> BTreeMap<String, [f64; 2]> {
    let range = |metric: Metric| {
        let value = metric.value_in(&central.summary)?;
        let span = |runs: &[Summary]| {
            let values = || runs.iter().filter_map(|run| metric.value_in(run));
            values().next().map(|_| [f64::min, f64::max].map(|pick| values().fold(value, pick)))
        };
        let by_speed = span(others)?;
        let by_draws = match chance {
            Chance::None => None,
            // A queue that grows is no chance: the server then gives all that it can, and misses.
            Chance::WithinTheRun
                if central.summary.queue_grows()
                    && matches!(metric, Metric::OutputTokensPerS | Metric::Attainment) =>
            {
                None
            }
            Chance::WithinTheRun => metric.interval_in(central),
            Chance::AmongRuns(runs) => span(runs),
        }
        .unwrap_or([value; 2]);
        let [below, above] = [0, 1].map(|end| (by_speed[end] - value).hypot(by_draws[end] - value));
        let factor = 1.0 + own_uncertainty(model, metric);
        let high = (value + above) * factor;
        let ends = [
            (value - below).max(0.0) / factor,
            if metric == Metric::Attainment { high.min(1.0) } else { high },
        ];
        Some((metric.to_string(), ends))
    };
    Metric::all().filter(|&metric| metric != Metric::Failures).filter_map(range).collect()
}

/// What the speed of the steps does not cover.
fn own_uncertainty(model: &Model, metric: Metric) -> f64 {
    // Many costs shape TTFT, so a fit to a few runs can match them and still miss other loads.
    let least = if model.check.is_some() { MIN_TTFT_DOUBT } else { MAX_TTFT_ERROR };
    let of_ttft = (ERROR_FACTOR * model.worst_errors().ttft.unwrap_or(0.0)).max(least);
    match metric {
        Metric::Ttft | Metric::TtftP50 => of_ttft,
        Metric::TtftP99 => of_ttft + TAIL_DOUBT,
        Metric::TpotP99 | Metric::ItlP99 | Metric::E2eP99 => TAIL_DOUBT,
        Metric::OutputTokensPerS => THROUGHPUT_DOUBT,
        _ => 0.0,
    }
}
