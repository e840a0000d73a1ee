//! The page of one run.

use tokentime_analysis::{Plots, Summary, repeat_command};

use super::{Document, run_charts};
use crate::page::{Page, in_html};
use crate::text::{self, Section};
use crate::words::{percent, whole};
use crate::{describe_traffic, number};

pub(crate) fn run(summary: &Summary, plots: &Plots) -> String {
    let (mut document, groups) = (Document::default(), run_charts::all(summary, plots));
    let html = |sections: &[Section]| {
        let mut page = Page::default();
        text::add(sections, summary, &mut page);
        page.html()
    };
    document.verdict(&text::verdict(summary));
    document.0 += &html(&[text::BANNERS]);
    document.findings(&summary.findings, groups.iter().flat_map(|(_, figures)| figures));
    document.0 += &tiles(summary);
    for (position, (heading, figures)) in groups.iter().enumerate() {
        document.charts(heading, figures);
        if position == 0 {
            document.section("Where the mean request's time went", &shares(summary));
        }
    }
    document.section("Figures", &html(&[text::SETTING, text::LATENCIES, text::DETAILS]));
    document.section("Errors", &html(&[text::ERRORS]));
    document.section("Notes", &html(&[text::NOTES]));
    if summary.run.command.len() > 1 {
        document.command(&repeat_command(&summary.run.command, summary.run.seed));
    }
    let subject = summary.run.server.model.as_deref();
    document.finish(&match &summary.imported {
        Some(file) => {
            let name = file.origin.file.rsplit(['/', '\\']).next();
            format!("{}: {}", subject.or(name).unwrap_or_default(), file.origin.tool)
        }
        None => format!(
            "{}: {}",
            subject
                .or(summary.run.server.in_process.then_some("An engine"))
                .unwrap_or(&summary.run.server.url),
            describe_traffic(&summary.run.workload)
        ),
    })
}

fn tiles(summary: &Summary) -> String {
    let known = &summary.known_ms;
    let ms = |ms: f64| match ms < 10_000.0 {
        true => format!("{} ms", number(ms)),
        false => format!("{} s", number(ms / 1e3)),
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
        ("met the SLOs", summary.slo.as_ref().and_then(|slo| slo.attainment).map(percent)),
    ];
    let tiles = tiles.into_iter().filter_map(|(label, value)| {
        Some(format!("<div><b>{}</b><span>{label}</span></div>", value?))
    });
    format!(r#"<div class="tiles">{}</div>"#, String::from_iter(tiles))
}

/// In the timeline's colours.
fn shares(summary: &Summary) -> String {
    let colour = |label: &str| match label {
        "Queue" => 1,
        "Prefill" => 0,
        "Decode" => 2,
        "First token" | "Remainder" => 3,
        _ => 6,
    };
    let parts = text::request_parts(summary);
    let total: f64 = parts.iter().map(|part| part.1).sum();
    let bar = parts.iter().map(|(label, ms, _)| {
        format!(
            r#"<div style="flex:{:.1};background:var(--c{})"></div>"#,
            1e3 * ms / total,
            colour(label)
        )
    });
    let key = parts.iter().map(|(label, ms, source)| {
        format!(
            r#"<span><i style="background:var(--c{})"></i>{label}: <b>{} ms</b> ({})</span>"#,
            colour(label),
            number(*ms),
            in_html(source)
        )
    });
    match total > 0.0 {
        true => format!(
            r#"<div class="shares">{}</div><div class="legend">{}</div>"#,
            String::from_iter(bar),
            String::from_iter(key)
        ),
        false => String::new(),
    }
}
