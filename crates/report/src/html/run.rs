//! The page of one run.

use tokentime_summary::{Analysis, Plots, Summary};

use super::{Document, run_charts, shares};
use crate::format::whole;
use crate::page::Page;
use crate::text::{self, Section};
use crate::{describe_traffic, number};

/// From this length, a time is shown in seconds so that it fits its tile.
const SECONDS_FROM_MS: f64 = 10_000.0;

pub(crate) fn run(analysis: &Analysis, plots: &Plots, chosen_title: Option<&str>) -> String {
    let summary = &analysis.summary;
    let mut document = Document::default();
    let groups = run_charts::all(analysis, plots);
    let html = |sections: &[Section]| {
        let mut page = Page::default();
        text::add(sections, summary, &mut page);
        page.html()
    };
    let mut answer = text::answer::lines(summary);
    answer.extend(text::answer::without_finding(summary));
    document.answer(&answer);
    document.0 += &html(&[text::BANNERS]);
    document.findings(&summary.findings, groups.iter().flat_map(|(_, figures)| figures));
    document.0 += &tiles(summary);
    for (position, (heading, figures)) in groups.iter().enumerate() {
        document.charts(heading, figures);
        if position == 0 {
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
    format!("{}: {}{mark}", model.unwrap_or(unnamed), describe_traffic(&summary.run.workload))
}

fn tiles(summary: &Summary) -> String {
    let known = &summary.latency_stats;
    let ms = |ms: f64| {
        if ms < SECONDS_FROM_MS {
            format!("{} ms", number(ms))
        } else {
            format!("{} s", number(ms / 1e3))
        }
    };
    let tiles = [
        ("median TTFT", known.ttft.and_then(|all| all.p50).map(ms)),
        ("p99 TTFT", known.ttft.and_then(|all| all.p99).map(ms)),
        ("median TPOT", known.tpot.and_then(|all| all.p50).map(ms)),
        ("median E2E", known.e2e.and_then(|all| all.p50).map(ms)),
        (
            "output tokens/s",
            summary.throughput.output_tokens_per_s.filter(|&rate| rate > 0.0).map(number),
        ),
        ("requests ok", summary.requests.successes().map(|ok| whole(ok as f64))),
        ("SLOs", summary.slo.as_ref().map(|result| crate::slo::word(result).into())),
    ];
    let tiles = tiles.into_iter().filter_map(|(label, value)| {
        Some(format!("<div><b>{}</b><span>{label}</span></div>", value?))
    });
    format!(r#"<div class="tiles">{}</div>"#, String::from_iter(tiles))
}
