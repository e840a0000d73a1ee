//! Each class of traffic: its load, its figures and its verdict.

use tokentime_record::Manifest;
use tokentime_summary::Summary;

use crate::format::{or_dash, whole};
use crate::page::Page;
use crate::{describe_prompts, describe_traffic, slo};

pub(super) fn loads(run: &Manifest, page: &mut Page) {
    for class in &run.classes {
        let (traffic, prompts) =
            (describe_traffic(&class.workload), describe_prompts(&class.workload.prompts));
        page.field("Class", &format!("{}: {traffic}; {prompts}", class.name));
    }
}

/// `None` for a run without classes.
pub(super) fn verdicts(summary: &Summary) -> Option<Vec<String>> {
    let each = summary.classes.as_ref()?.iter();
    Some(
        each.filter_map(|(name, class)| {
            Some(format!("{name}: {}", slo::result(class.slo.as_ref()?)))
        })
        .collect(),
    )
}

pub(super) fn table(summary: &Summary, page: &mut Page) {
    let Some(classes) = &summary.classes else { return };
    let header =
        ["Class", "ok", "failed", "req/s", "TTFT\np50", "ms\np99", "TPOT\np50", "ms\np99", "SLOs"];
    let rows = classes.iter().map(|(name, class)| {
        let [ttft, tpot] =
            [class.latency_ms.ttft, class.latency_ms.tpot].map(Option::unwrap_or_default);
        let mut cells = vec![
            name.clone(),
            whole(class.requests.ok as f64),
            whole(class.requests.failed as f64),
        ];
        cells.extend(
            [class.throughput.requests_per_s, ttft.p50, ttft.p99, tpot.p50, tpot.p99].map(or_dash),
        );
        cells.push(class.slo.as_ref().map_or("-", slo::word).into());
        cells
    });
    page.table(header, rows);
    if let Some(own) = summary.deployment.priority.as_ref().filter(|own| own.honoured) {
        page.field(
            "Priority",
            &format!(
                "honoured: {} went ahead of a waiting request of {} in {} of {} cases",
                own.urgent, own.other, own.went_ahead, own.contests
            ),
        );
    }
    page.gap();
}
