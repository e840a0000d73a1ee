//! Traffic that was not ours: how it was seen, a watched server's latencies, and the live view.

use tokentime_findings::Finding;
use tokentime_record::{Manifest, Observed, SloMetric};
use tokentime_summary::Summary;

use super::{answer, explanation, findings, latencies};
use crate::format::{joined, whole};
use crate::number;
use crate::page::Page;

pub(super) fn source(run: &Manifest, page: &mut Page) {
    let text = match &run.observed {
        None => return,
        Some(Observed::Proxy) => "other clients, recorded by the proxy".into(),
        Some(Observed::Metrics { pages }) => {
            format!("other clients, seen only in the metrics of {}", pages.join(", "))
        }
        Some(Observed::SavedMetrics { files }) if files.len() == 1 => {
            "one saved page of metrics; its counts and latencies are since the server's start"
                .into()
        }
        Some(Observed::SavedMetrics { .. }) => {
            "two saved pages of metrics; the time between them is unknown, so there are no rates"
                .into()
        }
    };
    page.field("Traffic", &text);
}

pub(super) fn latency_table(summary: &Summary, page: &mut Page) {
    let Some(all) = summary.histograms.as_ref().filter(|all| !all.is_empty()) else { return };
    let bound = |ms: f64| if ms.fract() == 0.0 { whole(ms) } else { number(ms) };
    let range = |ends: [Option<f64>; 2]| match ends {
        [Some(least), Some(most)] => format!("{} to {}", bound(least), bound(most)),
        [least, _] => format!("over {}", bound(least.unwrap_or(0.0))),
    };
    let names = [
        (SloMetric::Ttft, "TTFT"),
        (SloMetric::Tpot, "TPOT"),
        (SloMetric::Itl, "ITL"),
        (SloMetric::E2e, "End to end"),
    ];
    let row = |(latency, name): (SloMetric, &str)| {
        let own = all.get(&latency)?;
        Some(vec![name.into(), number(own.mean), range(own.p50), range(own.p90), range(own.p99)])
    };
    page.table(["Latency, ms", "mean", "p50", "p90", "p99"], names.into_iter().filter_map(row));
    let split = summary
        .deployment
        .topology
        .is_split()
        .then(|| "No server of a split deployment times the whole of TTFT.".into());
    page.hanging("", &joined([Some("These are from the server's own histograms, so a percentile is known only to its bucket.".into()), split], " "));
    page.gap();
}

/// A short report on the latest stretch of a watch or a proxy.
pub fn live_view(summary: &Summary, spell: fn(&str) -> String) -> String {
    let mut page = Page::default();
    findings::answer(summary, &mut page);
    if let Some(finding) = answer::main_finding(summary) {
        findings::finding(
            &Finding { message: spell(&finding.message), ..finding.clone() },
            &mut page,
        );
    }
    explanation::server(summary, &mut page);
    latencies::main_table(summary, &mut page);
    page.text()
}
