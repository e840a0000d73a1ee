//! A folder of runs: a row for each, and the runs at which a figure changed.

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde_json::{Map, Value, json};
use tokentime_summary::{History, Listed, Metric, Shifted, Verdict};

use crate::comparison::{describe_change, shown};
use crate::format::{counted, joined};
use crate::page::Page;
use crate::rows::write_records;
use crate::{Format, Layout, describe_prompts, describe_traffic, html};

/// They leave room for the names and the labels.
const COLUMNS: [(Metric, &str); 5] = [
    (Metric::TtftP50, "TTFT\np50"),
    (Metric::TtftP99, "TTFT\np99"),
    (Metric::Tpot, "TPOT\nmean"),
    (Metric::OutputTokensPerS, "output\ntok/s"),
    (Metric::Attainment, "SLOs\nmet, %"),
];

pub fn write_history(
    history: &History,
    format: Format,
    layout: Layout,
    out: &mut dyn Write,
) -> io::Result<()> {
    match format {
        Format::Html => out.write_all(html::history(history, layout.title).as_bytes()),
        Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(history)?),
        Format::Jsonl | Format::Csv => write_records(records(history), format, out),
        _ => {
            let mut page = Page::default();
            page.field("Verdict", &verdict(history));
            changes(history, &mut page);
            tables(history, &mut page);
            out.write_all(layout.render(&page, format).as_bytes())
        }
    }
}

fn records(history: &History) -> Vec<Map<String, Value>> {
    let labels = BTreeSet::from_iter(history.runs.iter().flat_map(|run| run.labels.keys()));
    let record = |run: &Listed| {
        let own = [
            ("name", json!(run.name)),
            ("started_at", json!(run.started_at)),
            ("model", json!(run.model)),
            ("series", json!(run.series)),
            ("complete", json!(run.complete)),
            ("simulated", json!(run.simulated)),
            ("predicted", json!(run.predicted)),
            ("requests", json!(run.requests)),
        ];
        let metrics =
            Metric::all().map(|metric| (metric.to_string(), json!(run.metrics.get(&metric))));
        let labels =
            labels.iter().map(|&name| (format!("label:{name}"), json!(run.labels.get(name))));
        own.map(|(key, value)| (key.into(), value))
            .into_iter()
            .chain(metrics)
            .chain(labels)
            .collect()
    };
    history.runs.iter().map(record).collect()
}

pub(crate) fn verdict(history: &History) -> String {
    let runs = counted(history.runs.len() as u64, "run");
    let changed = BTreeSet::from_iter(history.changes.iter().map(|change| &change.run));
    match changed.len() {
        0 if series(history).all(|runs| runs.len() == 1) => {
            format!("{runs}, with no two of one workload to compare.")
        }
        0 => format!("{runs}. No figure clearly changed between runs of one workload."),
        count => format!("{runs}. Figures changed at {count} of them."),
    }
}

pub(crate) fn labels(run: &Listed) -> String {
    joined(run.labels.iter().map(|(name, value)| Some(format!("{name}={value}"))), " ")
}

pub(crate) fn changes(history: &History, page: &mut Page) {
    let predicted = Vec::from_iter(
        history.runs.iter().filter(|run| run.predicted).map(|run| run.name.as_str()),
    );
    page.say_which_are_predicted(&predicted, history.runs.iter().any(|run| run.simulated));
    for run in &history.runs {
        let group = |verdict, lead: &str| {
            let own = history
                .changes
                .iter()
                .filter(|one| one.run == run.name && one.change.verdict == verdict);
            let is_shown = |metric: Metric| COLUMNS.iter().any(|(shown, _)| *shown == metric);
            // The table's figures come first, and the others only if none of those changed.
            let (main, other): (Vec<_>, Vec<_>) = own.partition(|one| is_shown(one.metric));
            let named = if main.is_empty() { other } else { main };
            let names = joined(
                named.iter().map(|one| Some(describe_change(one.metric, &one.change))),
                ", ",
            );
            (!names.is_empty()).then(|| format!("{lead} in {names}"))
        };
        let text = joined([group(Verdict::Worse, "worse"), group(Verdict::Better, "better")], "; ");
        if !text.is_empty() {
            let labels = Some(labels(run))
                .filter(|labels| !labels.is_empty())
                .map(|labels| format!(" ({labels})"));
            page.field(
                "Changed",
                &format!("At {}{}: {text}.", run.name, labels.unwrap_or_default()),
            );
        }
    }
    let worse = Vec::from_iter(history.newest.iter().filter(|one| one.change.is_regression()));
    if let Some(Shifted { run, since, .. }) = worse.first() {
        let alike = worse.iter().filter(|one| one.since == *since);
        let names = joined(alike.map(|one| Some(describe_change(one.metric, &one.change))), ", ");
        page.field("Newest", &format!("{run} is worse than {since} in {names}."));
    }
}

/// The runs of each workload.
pub(crate) fn series(history: &History) -> impl Iterator<Item = Vec<&Listed>> {
    let count = history.runs.iter().map(|run| run.series).max().unwrap_or(0);
    (1..=count).map(|number| history.runs.iter().filter(|run| run.series == number).collect())
}

pub(crate) fn describe_work(run: &Listed) -> String {
    let work = (run.workload.load != tokentime_record::Load::Unknown).then(|| {
        format!("{}; {}", describe_traffic(&run.workload), describe_prompts(&run.workload.prompts))
    });
    joined([run.model.clone(), work], ": ")
}

pub(crate) fn tables(history: &History, page: &mut Page) {
    for runs in series(history) {
        let is_measured = |metric: &Metric| runs.iter().any(|run| run.metrics.contains_key(metric));
        let columns = Vec::from_iter(COLUMNS.into_iter().filter(|(metric, _)| is_measured(metric)));
        let row = |run: &&Listed| {
            let cell = |&(metric, _): &(Metric, &str)| {
                let has_changed =
                    history.changes.iter().any(|one| one.run == run.name && one.metric == metric);
                let mark = if has_changed { "*" } else { "" };
                run.metrics
                    .get(&metric)
                    .map_or("-".into(), |&value| format!("{mark}{}", shown(metric, value)))
            };
            let warnings = run.warnings.iter().map(|code| Some(format!("[{code}]")));
            let remarks = [
                Some(labels(run)).filter(|labels| !labels.is_empty()),
                (!run.complete).then(|| "[partial]".into()),
            ];
            let note = joined(remarks.into_iter().chain(warnings), " ");
            [run.name.clone()].into_iter().chain(columns.iter().map(cell)).chain([note]).collect()
        };
        page.gap();
        page.field(&format!("Workload {}", runs[0].series), &describe_work(runs[0]));
        let header =
            ["Run"].into_iter().chain(columns.iter().map(|&(_, heading)| heading)).chain([""]);
        page.table(header, runs.iter().map(row));
    }
    page.field("Key", "The oldest run is first. * is a change. Times are in ms.");
}
