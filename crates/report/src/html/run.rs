//! The page of one run.

use tokentime_record::Observed;
use tokentime_summary::{Analysis, Metric, Plots, Summary};

use super::{Document, deployment, mark, run_charts, shares};
use crate::format::whole;
use crate::page::Page;
use crate::text::{self, Section};
use crate::{describe_traffic, number};

/// From this length, a time is shown in seconds so that it fits its tile.
const SECONDS_FROM_MS: f64 = 10_000.0;

pub(crate) fn run(analysis: &Analysis, plots: &Plots, chosen_title: Option<&str>) -> String {
    let summary = &analysis.summary;
    let mut document = Document {
        mark: mark([summary.prediction.is_some()], summary.simulated),
        ..Document::default()
    };
    let groups = run_charts::all(analysis, plots);
    let html = |sections: &[Section]| {
        let mut page = Page::default();
        text::add(sections, summary, &mut page);
        page.html()
    };
    let mut answer = text::answer::lines(summary);
    answer.extend(text::answer::without_finding(summary));
    document.answer(&answer);
    document.html += &html(&[text::BANNERS]);
    document.findings(&summary.findings, groups.iter().flat_map(|(_, figures)| figures));
    document.html += &tiles(summary);
    document.section("The deployment", &deployment::of_run(summary));
    for (heading, figures) in &groups {
        document.charts(heading, figures);
        if *heading == run_charts::EACH_REQUEST {
            document.html.extend(shares::slowest(plots.timeline.as_ref()));
            let breakdown = shares::all(summary) + &html(&[text::ENGINE]);
            document.section("Where the mean request's time went", &breakdown);
        }
    }
    document.section("Figures", &html(&[text::SETTING, text::LATENCIES, text::DETAILS]));
    document.section("Errors", &html(&[text::ERRORS]));
    document.section("Notes", &html(&[text::NOTES]));
    if let Some(command) = &summary.repeat_command {
        document.command(command);
    }
    document.finish(chosen_title.unwrap_or(&title(summary)))
}

fn title(summary: &Summary) -> String {
    let server = &summary.run.server;
    let model = server.model.as_deref();
    if let Some(file) = &summary.imported {
        let file_name = file.origin.file.rsplit(['/', '\\']).next();
        return format!("{}: {}", model.or(file_name).unwrap_or_default(), file.origin.tool);
    }
    let unnamed = if server.in_process { "An engine" } else { &server.url };
    let mark = if summary.prediction.is_some() { " (predicted)" } else { "" };
    let traffic = match &summary.run.observed {
        Some(Observed::Proxy) => "proxied traffic".into(),
        Some(_) => "its own metrics".into(),
        None if summary.run.classes.is_empty() => describe_traffic(&summary.run.workload),
        None => Vec::from_iter(summary.run.classes.iter().map(|class| class.name.as_str()))
            .join(" and "),
    };
    format!("{}: {traffic}{mark}", model.unwrap_or(unnamed))
}

fn tiles(summary: &Summary) -> String {
    let ms = |ms: f64| {
        if ms < SECONDS_FROM_MS {
            format!("{} ms", number(ms))
        } else {
            format!("{} s", number(ms / 1e3))
        }
    };
    let has_percentiles = summary
        .latency_stats
        .ttft
        .or(summary.latency_stats.e2e)
        .is_some_and(|all| all.p50.is_some());
    let metrics = [
        if has_percentiles {
            ("median TTFT", Metric::TtftP50)
        } else {
            ("mean TTFT", Metric::Ttft)
        },
        ("p99 TTFT", Metric::TtftP99),
        ("mean TPOT", Metric::Tpot),
        ("mean E2E", Metric::E2e),
        ("output tokens/s", Metric::OutputTokensPerS),
    ];
    let of_metric = |(label, metric): (&'static str, Metric)| {
        let shown =
            |value| if metric == Metric::OutputTokensPerS { number(value) } else { ms(value) };
        let value = metric.value_in(summary).filter(|&value| value > 0.0);
        let range = value.and_then(|value| run_charts::scaled_range(summary, metric, value));
        (
            label,
            value.map(shown),
            range.map(|[low, high]| format!("<small>{} to {}</small>", shown(low), shown(high))),
        )
    };
    let others = [
        ("requests ok", summary.requests.successes().map(|ok| whole(ok as f64)), None),
        ("SLOs", summary.slo.as_ref().map(|result| crate::slo::word(result).into()), None),
    ];
    let predicted = if summary.prediction.is_some() { "predicted " } else { "" };
    let tiles =
        metrics.map(of_metric).into_iter().chain(others).filter_map(|(label, value, range)| {
            Some(format!(
                "<div><b>{}</b><span>{predicted}{label}</span>{}</div>",
                value?,
                range.unwrap_or_default()
            ))
        });
    format!(r#"<div class="tiles">{}</div>"#, String::from_iter(tiles))
}
