//! A sweep's points, as one table.

use std::io::{self, Write};

use serde_json::{Map, Value, json};
use tokentime_analysis::{Point, Shortfall, Sweep};

use crate::text::{Page, finding};
use crate::words::{SIMULATED, or_dash, percent};
use crate::{Format, describe_prompts, number};

type Figure = fn(&Point) -> Option<f64>;

/// Each with its key, and its heading over two lines if the text shows it.
const FIGURES: [(&str, [&str; 2], Figure); 11] = [
    ("requests_per_s", ["", "req/s"], |point| point.summary.throughput.requests_per_s),
    ("output_tokens_per_s", ["output", "tok/s"], |point| {
        point.summary.throughput.output_tokens_per_s
    }),
    ("per_user_tokens_per_s", ["a user", "tok/s"], |point| {
        point.summary.batch.per_user_tokens_per_s
    }),
    ("ttft_p50_ms", ["TTFT", "p50"], |point| Some(point.summary.latency_ms.ttft_from_due?.p50)),
    ("ttft_p99_ms", ["TTFT", "p99"], |point| Some(point.summary.latency_ms.ttft_from_due?.p99)),
    ("tpot_p50_ms", ["", ""], |point| Some(point.summary.latency_ms.tpot?.p50)),
    ("e2e_p50_ms", ["", ""], |point| Some(point.summary.latency_ms.e2e_from_due?.p50)),
    ("e2e_p99_ms", ["E2E", "p99"], |point| Some(point.summary.latency_ms.e2e_from_due?.p99)),
    ("goodput_requests_per_s", ["good", "req/s"], |point| {
        point.summary.slo.as_ref()?.goodput_requests_per_s
    }),
    ("attainment", ["", ""], |point| point.summary.slo.as_ref()?.attainment),
    ("cost_per_million_output_tokens", ["cost/M", "output"], |point| {
        point.summary.cost.as_ref()?.per_million_output_tokens
    }),
];

pub fn write_sweep(sweep: &Sweep, format: Format, out: &mut dyn Write) -> io::Result<()> {
    let mut records = sweep.points.iter().map(record);
    match format {
        Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(sweep)?),
        Format::Jsonl => records.try_for_each(|record| writeln!(out, "{}", Value::from(record))),
        Format::Csv => {
            let mut table = csv::Writer::from_writer(out);
            sweep
                .points
                .first()
                .map(record)
                .iter()
                .try_for_each(|first| table.write_record(first.keys()))?;
            records.try_for_each(|record| {
                table.write_record(record.into_values().map(crate::rows::cell))
            })?;
            table.flush()
        }
        _ => out.write_all(text(sweep).as_bytes()),
    }
}

fn record(point: &Point) -> Map<String, Value> {
    let marks = [
        ("passes", json!(point.passes)),
        ("shortfall", json!(point.shortfall)),
        ("is_knee", json!(point.is_knee)),
        ("complete", json!(point.summary.complete)),
    ];
    let own = FIGURES.iter().map(|(key, _, of)| (*key, json!(of(point)))).chain(marks);
    point.setting.clone().into_iter().chain(own.map(|(key, value)| (key.into(), value))).collect()
}

/// What was found, in a sentence or two.
pub(crate) fn verdict(sweep: &Sweep) -> String {
    let at = |setting: &Option<_>| {
        sweep.points.iter().find(|point| Some(&point.setting) == setting.as_ref())
    };
    let served = |point: &Point| {
        point
            .summary
            .throughput
            .output_tokens_per_s
            .map(|rate| format!(" ({} output tokens/s)", number(rate)))
            .unwrap_or_default()
    };
    let best = at(&sweep.best).map(|point| {
        format!(
            "The highest load at which {} of requests meet the SLOs is {}{}.",
            percent(sweep.attainment),
            point.label(),
            served(point)
        )
    });
    let knee = at(&sweep.knee).map(|point| {
        format!("The knee is at {}: past it, latency rises faster than throughput.", point.label())
    });
    let said = Vec::from_iter(best.into_iter().chain(knee)).join(" ");
    match (said.is_empty(), sweep.axis) {
        (false, _) => said,
        (true, Some(_))
            if sweep.points.len() > 1 && sweep.points.iter().all(|point| !point.is_knee) =>
        {
            "No knee shows: throughput was still rising faster than latency.".into()
        }
        (true, _) => {
            format!("Measured {}.", crate::words::counted(sweep.points.len() as u64, "point"))
        }
    }
}

/// A line for a point that has just ended.
pub fn describe_point(point: &Point) -> String {
    let summary = &point.summary;
    let parts = [
        Some(format!("{} ok", summary.requests.ok)),
        summary
            .throughput
            .output_tokens_per_s
            .map(|rate| format!("{} output tokens/s", number(rate))),
        Some(remark(point)).filter(|remark| !remark.is_empty()),
    ];
    format!("At {}: {}.", point.label(), Vec::from_iter(parts.into_iter().flatten()).join("; "))
}

pub(crate) fn remark(point: &Point) -> String {
    let result = match point.shortfall {
        _ if !point.summary.complete => Some("partial".into()),
        Some(Shortfall::QueueGrows) => Some("queue grows".into()),
        Some(Shortfall::TooShort) => Some("too short".into()),
        Some(Shortfall::ClientLimited) => Some("client limit".into()),
        _ if point.summary.requests.ok == 0 && point.summary.requests.failed > 0 => {
            Some("all failed".into())
        }
        _ => point.summary.slo.as_ref().and_then(|slo| slo.attainment).map(|share| {
            format!("{} {}", percent(share), if point.passes == Some(true) { "ok" } else { "no" })
        }),
    };
    Vec::from_iter(result.into_iter().chain(point.is_knee.then(|| "knee".into()))).join(", ")
}

/// Two lines of headings, and a row for each point.
pub(crate) fn table(sweep: &Sweep) -> Vec<Vec<String>> {
    let names = sweep.points.first().into_iter().flat_map(|point| point.setting.keys());
    let figures: Vec<_> = FIGURES
        .iter()
        .filter(|(_, heading, of)| {
            !heading[1].is_empty() && sweep.points.iter().any(|point| of(point).is_some())
        })
        .collect();
    let heading = |line: usize| {
        let settings = names.clone().map(|name| {
            if line == 0 {
                String::new()
            } else {
                name.replace("concurrency", "at once").replace("_tokens", "")
            }
        });
        settings
            .chain(figures.iter().map(|(_, heading, _)| heading[line].into()))
            .chain([String::new()])
            .collect()
    };
    let row = |point: &Point| {
        let settings =
            point.setting.values().map(|value| value.to_string().trim_matches('"').into());
        settings
            .chain(figures.iter().map(|(.., of)| or_dash(of(point))))
            .chain([remark(point)])
            .collect()
    };
    [heading(0), heading(1)].into_iter().chain(sweep.points.iter().map(row)).collect()
}

fn text(sweep: &Sweep) -> String {
    let mut page = Page::default();
    page.field("Verdict", &verdict(sweep));
    page.parts("SIMULATED", [sweep.simulated.then(|| SIMULATED.into())], "");
    page.parts(
        "PARTIAL",
        [(!sweep.complete).then(|| "The sweep has not finished; --resume goes on with it.".into())],
        "",
    );
    sweep.findings.iter().for_each(|one| finding(one, &mut page));
    let Some(first) = sweep.points.first() else { return page.finish() };
    page.table(&table(sweep));
    let run = &first.summary.run;
    page.parts("Server", [run.server.model.clone(), Some(run.server.url.clone())], " at ");
    if first.setting.keys().all(|name| !name.ends_with("_tokens")) {
        page.field("Prompts", &describe_prompts(&run.workload.prompts));
    }
    page.parts(
        "SLOs",
        run.slos.iter().map(|slo| Some(format!("{} ≤ {}", slo.metric, slo.limit))),
        ", ",
    );
    page.field("Note", "Latencies are in ms, from when a request was due.");
    page.finish()
}
