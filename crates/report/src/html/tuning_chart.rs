//! How much load each of a `tune`'s settings took.

use tokentime_summary::{Sweep, Tried};

use super::chart::{Chart, Kind};

pub(super) fn of(sweep: &Sweep) -> Option<Chart> {
    let all = &sweep.tuning.as_ref()?.candidates;
    let load = if sweep.axis == Some("rate") {
        "Offered load, requests/s"
    } else {
        "Offered load, concurrency"
    };
    let mut chart = Chart::new("tuning", "The load that each setting took", [load, ""])
        .caption("Each limit lies between the load that passed and the one that failed.");
    let name = |own: &Tried| {
        if own.flags.is_empty() { "Your own".into() } else { own.flags.replace(" -", "\n-") }
    };
    (chart.y.names, chart.is_wide) = (Some(all.iter().map(name).collect()), true);
    let rows = || all.iter().zip((0..).map(f64::from));
    let points = |of: fn(&Tried) -> Option<f64>| {
        Vec::from_iter(rows().filter_map(|(own, row)| Some([of(own)?, row])))
    };
    let between = rows().filter_map(|(own, row)| Some([[own.passed?, row], [own.failed?, row]]));
    let chart =
        chart.with("Passed", Kind::Dots, &points(|own| own.passed)).ranged(between.collect());
    Some(chart.with("Failed", Kind::Dots, &points(|own| own.failed)).with(
        "Predicted limit",
        Kind::Dots,
        &points(|own| own.predicted_limit),
    ))
}
