//! The page of a folder of runs.

use std::time::UNIX_EPOCH;

use tokentime_summary::{History, Listed, Metric};

use super::Document;
use super::chart::{Chart, Kind, Pin};
use crate::comparison::label;
use crate::format::joined;
use crate::history::{changes, describe_work, labels, series, tables, verdict};
use crate::page::Page;

/// A longer name would cover the chart.
const MAX_PIN_CHARS: usize = 28;

pub(crate) fn history(history: &History, title: Option<&str>) -> String {
    let html = |write: fn(&History, &mut Page)| {
        let mut page = Page::default();
        write(history, &mut page);
        page.html()
    };
    let mut document = Document::default();
    document.verdict(&verdict(history));
    document.html += &html(changes);
    document.section("Figures", &html(tables));
    for runs in series(history).filter(|runs| runs.len() > 1) {
        document.mark =
            super::mark(runs.iter().map(|run| run.predicted), runs.iter().any(|run| run.simulated));
        let has_failures = runs.iter().any(|run| run.metrics.get(&Metric::Failures) > Some(&0.0));
        let metrics = Metric::all().filter(|&metric| metric != Metric::Failures || has_failures);
        let charts = metrics.filter_map(|metric| chart(history, &runs, metric).figure());
        document.charts(
            &format!("Workload {}: {}", runs[0].series, describe_work(runs[0])),
            &Vec::from_iter(charts),
        );
    }
    document.finish(title.unwrap_or("Runs over time"))
}

fn seconds_since_1970(run: &Listed) -> Option<f64> {
    Some(
        humantime::parse_rfc3339(&run.started_at)
            .ok()?
            .duration_since(UNIX_EPOCH)
            .ok()?
            .as_secs_f64(),
    )
}

fn chart(history: &History, runs: &[&Listed], metric: Metric) -> Chart {
    let name = label(metric).split(',').next().unwrap_or_default();
    let id = format!("{metric}-{}", runs[0].series);
    let mut chart = Chart::new(&id, name, ["Started, UTC", label(metric)]);
    let epoch = runs.iter().find_map(|run| seconds_since_1970(run)).unwrap_or_default();
    chart.x.epoch = Some(epoch);
    let scale = if metric.is_share() { 100.0 } else { 1.0 };
    let place =
        |run: &&Listed| Some([seconds_since_1970(run)? - epoch, run.metrics.get(&metric)? * scale]);
    let placed = Vec::from_iter(runs.iter().filter_map(|run| Some((place(run)?, *run))));
    for &(at, run) in &placed {
        if history.changes.iter().any(|one| one.run == run.name && one.metric == metric) {
            chart.pins.push(Pin { at, label: run.name.chars().take(MAX_PIN_CHARS).collect() });
        }
    }
    let tooltip =
        |(_, run): &(_, &Listed)| joined([Some(run.name.clone()), Some(labels(run))], " ");
    let points = Vec::from_iter(placed.iter().map(|&(at, _)| at));
    chart.with("", Kind::Path, &points).labelled(placed.iter().map(tooltip).collect(), Vec::new())
}
