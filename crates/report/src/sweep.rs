//! A sweep's points, as one table.

use std::io::{self, Write};

use serde_json::{Map, Value, json};
use tokentime_analysis::Objective;
use tokentime_summary::{Point, Shortfall, Sweep};

use crate::format::{counted, joined, or_dash, percent, unquoted, whole};
use crate::page::Page;
use crate::rows::write_records;
use crate::text::answer::largest_part;
use crate::text::finding;
use crate::{Format, Layout, describe_prompts, html, number, slo};

type Figure = fn(&Point) -> Option<f64>;

/// Each with its key, and its heading over two lines if the text shows it.
const FIGURES: [(&str, &str, Figure); 11] = [
    ("requests_per_s", "req/s", |point| point.summary.throughput.requests_per_s),
    ("output_tokens_per_s", "output\ntok/s", |point| point.summary.throughput.output_tokens_per_s),
    ("per_user_tokens_per_s", "user\ntok/s", |point| point.summary.batch.per_user_tokens_per_s),
    ("ttft_p50_ms", "TTFT\np50", |point| Some(point.summary.latency_ms.ttft_from_due?.p50)),
    ("ttft_p99_ms", "TTFT\np99", |point| Some(point.summary.latency_ms.ttft_from_due?.p99)),
    ("tpot_p50_ms", "TPOT\np50", |point| Some(point.summary.latency_ms.tpot?.p50)),
    ("e2e_p50_ms", "", |point| Some(point.summary.latency_ms.e2e_from_due?.p50)),
    ("e2e_p99_ms", "E2E\np99", |point| Some(point.summary.latency_ms.e2e_from_due?.p99)),
    ("goodput_requests_per_s", "good\nreq/s", |point| {
        point.summary.slo.as_ref()?.goodput_requests_per_s
    }),
    ("attainment", "", |point| point.summary.slo.as_ref()?.attainment),
    ("cost_per_million_output_tokens", "cost/M\noutput", |point| {
        point.summary.cost.as_ref()?.per_million_output_tokens
    }),
];

/// With SLOs, a short table has a column for each of those in place of these.
const LEFT_OUT_BESIDE_SLOS: [&str; 4] =
    ["per_user_tokens_per_s", "ttft_p99_ms", "e2e_p99_ms", "goodput_requests_per_s"];

/// Writes one sweep or several, each with its name.
pub fn write_sweeps(
    sweeps: &[(String, Sweep)],
    format: Format,
    layout: Layout,
    out: &mut dyn Write,
) -> io::Result<()> {
    match (format, sweeps) {
        (Format::Html, _) => out.write_all(html::sweeps(sweeps, layout.title).as_bytes()),
        (Format::Json, [(_, only)]) => writeln!(out, "{}", serde_json::to_string_pretty(only)?),
        (Format::Jsonl | Format::Csv, [(_, only)]) => {
            write_records(only.points.iter().map(record).collect(), format, out)
        }
        _ => out.write_all(
            layout.render(&page(sweeps, layout.short_unless.is_none()), format).as_bytes(),
        ),
    }
}

fn objectives(point: &Point) -> &[Objective] {
    point.summary.slo.as_ref().map_or(&[], |result| &result.objectives)
}

fn record(point: &Point) -> Map<String, Value> {
    let marks = [
        ("passes", json!(point.passes)),
        ("shortfall", json!(point.shortfall)),
        ("is_knee", json!(point.is_knee)),
        ("complete", json!(point.summary.complete)),
        ("is_confirming", json!(point.is_confirming)),
        ("predicted", json!(point.summary.prediction.is_some())),
    ];
    let own = FIGURES.iter().map(|(key, _, of)| (*key, json!(of(point)))).chain(marks);
    let slos = objectives(point).iter().map(|one| {
        (
            format!("slo:{}", one.slo),
            json!(if one.statistic.is_some() { one.value_ms } else { one.attainment }),
        )
    });
    point
        .setting
        .clone()
        .into_iter()
        .chain(own.map(|(key, value)| (key.into(), value)))
        .chain(slos)
        .collect()
}

/// What was found, each line with its label.
pub(crate) fn answer(sweep: &Sweep) -> Vec<(&'static str, String)> {
    if let Some(tuning) = &sweep.tuning {
        return crate::tuning::answer(sweep, tuning);
    }
    let lines =
        [("Verdict", Some(verdict(sweep))), ("Replicas", replicas(sweep)), ("Limit", limit(sweep))];
    lines.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
}

fn verdict(sweep: &Sweep) -> String {
    let knee = sweep.points.iter().find(|point| Some(&point.setting) == sweep.knee.as_ref());
    let knee = knee.map(|point| {
        format!("The knee is at {}: past it, latency rises faster than throughput.", point.label())
    });
    let has_slos = sweep.points.iter().any(|point| point.summary.slo.is_some());
    let none = (has_slos && sweep.points.iter().all(|point| point.passes != Some(true)))
        .then(|| "No load was shown to meet the SLOs.".into());
    let sentences = joined([capacity(sweep), tie(sweep), none, knee], " ");
    match sweep.axis {
        _ if !sentences.is_empty() => sentences,
        Some(_) if sweep.points.len() > 1 && sweep.points.iter().all(|point| !point.is_knee) => {
            "No knee was found: throughput was still rising faster than latency.".into()
        }
        _ => {
            let verb = if sweep.prediction.is_some() { "Predicted" } else { "Measured" };
            format!("{verb} {}.", counted(sweep.points.len() as u64, "point"))
        }
    }
}

fn tie(sweep: &Sweep) -> Option<String> {
    let tied = sweep.points.iter().filter(|point| sweep.tied.contains(&point.setting));
    let labels = joined(tied.map(|point| Some(point.label())), "; ");
    (!labels.is_empty())
        .then(|| format!("No setting is best. These tie in throughput and latency: {labels}."))
}

fn capacity(sweep: &Sweep) -> Option<String> {
    let best = sweep.best_point()?;
    let served = best.summary.throughput.output_tokens_per_s;
    let served = served.map(|rate| format!(" ({} output tokens/s)", number(rate)));
    let confirmed = if best.is_confirming { ", confirmed by a second point" } else { "" };
    if let Some(flags) = &sweep.best_flags {
        let load =
            sweep.axis.and_then(|axis| Some(format!(", at {axis} {}", best.setting.get(axis)?)));
        let among = if best.passes.is_some() { "that meet the SLOs" } else { "that keep up" };
        return Some(format!(
            "The best setting is {flags}{}{}. Of those {among}, it gets most from a replica, and then is quickest.",
            load.unwrap_or_default(),
            served.unwrap_or_default()
        ));
    }
    let predicted = sweep.prediction.as_ref().and_then(|own| own.ranges.get("best"));
    let range = match sweep.best_range.as_ref()? {
        _ if let Some([low, high]) = predicted => {
            format!("Allowing for the model's error, the limit is between {low} and {high}.")
        }
        [Some(low), Some(high)] => format!("The limit is between {low} and {high}."),
        _ => "No load failed, so the limit may be higher.".into(),
    };
    Some(format!(
        "The highest load that meets the SLOs is {}{}{confirmed}. {range}",
        best.label(),
        served.unwrap_or_default()
    ))
}

fn replicas(sweep: &Sweep) -> Option<String> {
    let target = sweep.target_rate?;
    if let Some(pools) = sweep.pools {
        let [prefill, decode] =
            [(pools.prefill, "prefill server"), (pools.decode, "decode server")]
                .map(|(count, name)| counted(count, name));
        return Some(format!(
            "{prefill} and {decode} for {target} requests/s: the fewest that meet the SLOs, with no spare."
        ));
    }
    Some(match sweep.replicas {
        Some(count) => format!(
            "{} for {target} requests/s, if the load is spread evenly.",
            counted(count, "replica")
        ),
        None => format!("Unknown for {target} requests/s, since there is no best load."),
    })
}

/// What goes wrong at the lowest load that fails.
fn limit(sweep: &Sweep) -> Option<String> {
    let point = sweep.lowest_failing_point()?;
    let Some(binding) = sweep.binding_slo else {
        let what = match point.shortfall {
            Some(Shortfall::QueueGrows) => "the queue keeps growing",
            Some(Shortfall::BrokenAnswers) => "the answers are broken",
            _ => "requests fail",
        };
        return Some(format!("At {}, {what}.", point.label()));
    };
    let objective = objectives(point).iter().find(|one| one.slo == binding)?;
    let figure = slo::figure(objective).map(|figure| match binding.statistic {
        Some(_) => format!(": it came to {figure}"),
        None => format!(": {figure} of requests met it, and {} must", percent(sweep.attainment)),
    });
    let lead = format!(
        "The SLO that binds at {} is {}{}.",
        point.label(),
        slo::describe(&binding),
        figure.unwrap_or_default()
    );
    let part = largest_part(&point.summary, binding.metric).filter(|_| sweep.cause.is_none());
    Some(joined([Some(lead), part], " "))
}

/// A line for a point that has just ended.
pub fn describe_point(point: &Point) -> String {
    let summary = &point.summary;
    let rate = summary.throughput.output_tokens_per_s;
    let slos = objectives(point)
        .iter()
        .map(|one| Some(format!("{} {}", slo::subject(&one.slo), slo::figure(one)?)));
    let parts = [
        Some(format!("{} ok", summary.requests.ok)),
        rate.map(|rate| format!("{} output tokens/s", number(rate))),
        Some(joined(slos, ", ")),
        Some(remark(point)),
    ];
    format!(
        "At {}: {}.",
        point.label(),
        joined(parts.map(|part| part.filter(|text| !text.is_empty())), "; ")
    )
}

pub(crate) fn outcome(point: &Point) -> Option<&'static str> {
    let requests = &point.summary.requests;
    Some(match point.shortfall {
        _ if !point.summary.complete => "partial",
        _ if requests.ok == 0 && requests.failed > 0 => "all failed",
        Some(Shortfall::MissesSlos) => "fails",
        Some(Shortfall::QueueGrows) => "queue grows",
        Some(Shortfall::BrokenAnswers) => "bad answers",
        Some(Shortfall::TooShort) => "too short",
        Some(Shortfall::TooClose) => "too close",
        Some(Shortfall::NotMeasured) => "not measured",
        Some(Shortfall::ClientLimited) => "client limit",
        Some(Shortfall::ServerDown) => "server down",
        None if point.is_confirming => "confirms",
        None => return point.passes.map(|_| "passes"),
    })
}

fn remark(point: &Point) -> String {
    joined(
        [outcome(point), point.is_knee.then_some("knee")].map(|word| word.map(String::from)),
        ", ",
    )
}

fn table(sweep: &Sweep, first: &Point, is_verbose: bool, page: &mut Page) {
    let is_shown = |(key, heading, of): &&(&str, &str, Figure)| {
        let has_room =
            is_verbose || objectives(first).is_empty() || !LEFT_OUT_BESIDE_SLOS.contains(key);
        !heading.is_empty() && has_room && sweep.points.iter().any(|point| of(point).is_some())
    };
    let figures = Vec::from_iter(FIGURES.iter().filter(is_shown));
    // A setting that only some points have is the server's own in the others.
    let mut names = Vec::from_iter(first.setting.keys());
    for name in sweep.points.iter().flat_map(|point| point.setting.keys()) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    let row = |point: &Point| {
        let slo_cell = |position: usize| {
            objectives(point).get(position).and_then(slo::figure).unwrap_or("-".into())
        };
        (names.iter().map(|&name| point.setting.get(name).map_or("own".into(), unquoted)))
            .chain([whole(point.summary.requests.ok as f64)])
            .chain(figures.iter().map(|(.., of)| or_dash(of(point))))
            .chain((0..objectives(first).len()).map(slo_cell))
            .chain([remark(point)])
            .collect()
    };
    let header = (names.iter().map(|name| name.replace('_', "\n")))
        .chain(["ok".into()])
        .chain(figures.iter().map(|(_, heading, _)| heading.to_string()))
        .chain(
            objectives(first)
                .iter()
                .map(|one| format!("{}\n≤ {}", slo::subject(&one.slo), one.slo.limit)),
        )
        .chain([String::new()]);
    page.table(header, sweep.points.iter().map(row));
}

pub(crate) fn banners(sweep: &Sweep, page: &mut Page) {
    page.say_if_not_measured(sweep.prediction.as_ref(), sweep.simulated);
    if !sweep.complete {
        page.field("PARTIAL", "The sweep has not finished. Resume it to measure the rest.");
    }
}

pub(crate) fn figures(sweep: &Sweep, is_verbose: bool, page: &mut Page) {
    let Some(first) = sweep.points.first() else { return };
    table(sweep, first, is_verbose, page);
    let run = &first.summary.run;
    page.parts("Server", [run.server.model.clone(), Some(run.server.url.clone())], " at ");
    page.parts(
        "Labels",
        run.labels.iter().map(|(name, value)| Some(format!("{name}={value}"))),
        ", ",
    );
    if first.setting.keys().all(|name| !name.ends_with("_tokens")) {
        page.field("Prompts", &describe_prompts(&run.workload.prompts));
    }
    let has_shares = run.slos.iter().any(|slo| slo.statistic.is_none());
    let has_close_call =
        sweep.points.iter().any(|point| point.shortfall == Some(Shortfall::TooClose));
    let notes = [
        Some("Latencies are in ms, from when a request was due.".into()),
        has_shares.then(|| {
            format!(
                "A percentage is of the requests that met that SLO; {} must meet all.",
                percent(sweep.attainment)
            )
        }),
        run.workload.conversations.and_then(|each| each.cut_at_tokens).map(|tokens| {
            format!(
                "Sessions end before a turn that would not fit the model's context of {} tokens.",
                whole(tokens.into())
            )
        }),
        has_close_call
            .then(|| "A load that is too close to the limit passes or fails by chance.".into()),
    ];
    page.parts("Note", notes, " ");
}

fn page(sweeps: &[(String, Sweep)], is_verbose: bool) -> Page {
    let mut page = Page::default();
    for (name, sweep) in sweeps {
        if sweeps.len() > 1 {
            page.field("Sweep", name);
        }
        for (label, text) in answer(sweep) {
            page.field(label, &text);
        }
        if let Some(cause) = &sweep.cause {
            page.field("Cause", &format!("{} [{}]", cause.message, cause.code));
        }
        banners(sweep, &mut page);
        for one in &sweep.findings {
            finding(one, &mut page);
        }
        figures(sweep, is_verbose, &mut page);
        page.gap();
    }
    page
}
