//! What was run, and the figures.

use tokentime_analysis::{ClockSource, Distribution, Summary};
use tokentime_record::Api;

use super::page::{LABEL_WIDTH, Page};
use crate::words::{counted, whole};
use crate::{describe_load, describe_prompts, number};

pub(super) fn setting(summary: &Summary, page: &mut Page) {
    let (server, workload) = (&summary.run.server, &summary.run.workload);
    let model = server.model.as_ref().map(|model| format!("{model} at "));
    let software = server.software.as_ref().map(|software| format!(" ({software})"));
    let proxy = server.proxy.as_ref().map(|proxy| format!(", through the proxy {proxy}"));
    let parts = [model, Some(server.url.clone()), software, proxy];
    page.field("Server", &parts.into_iter().flatten().collect::<String>());
    let api = if workload.api == Api::Chat { "chat" } else { "completions" };
    let streamed = if workload.stream { "streamed" } else { "not streamed" };
    page.field(
        "Load",
        &format!("{}; {api}, {streamed}; seed {}", describe_load(workload.load), summary.run.seed),
    );
    page.field("Prompts", &describe_prompts(&workload.prompts));
}

pub(super) fn totals(summary: &Summary, page: &mut Page) {
    let Summary { requests, tokens, throughput, concurrency, .. } = summary;
    let others = [
        (requests.failed, "failed"),
        (requests.cancelled, "cancelled"),
        (requests.unfinished, "unfinished"),
    ];
    let others = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!(", {} {word}", whole(*count as f64)));
    let mut text = format!("{} ok{}", whole(requests.ok as f64), others.collect::<String>());
    if let (Some(seconds), Some(mean), Some(peak)) =
        (summary.duration_s, concurrency.mean, concurrency.peak)
    {
        text += &format!(
            " in {} s; {mean:.1} in flight on average, {} at most",
            number(seconds),
            whole(peak as f64)
        );
    }
    page.field("Requests", &text);

    let side = |total: Option<u64>, each: Option<f64>, way| {
        let each = each.map(|each| format!(" ({} each)", whole(each))).unwrap_or_default();
        total.map(|total| format!("{} {way}{each}", whole(total as f64)))
    };
    let source = match tokens.estimated_requests {
        0 => "counted by the server".into(),
        count => format!("estimated for {}", counted(count, "request")),
    };
    let sides = [
        side(tokens.input, tokens.input_per_request, "in"),
        side(tokens.output, tokens.output_per_request, "out"),
    ];
    if let Some(output) = throughput.output_tokens_per_s {
        page.field(
            "Tokens",
            &sides.into_iter().flatten().chain([source]).collect::<Vec<_>>().join(", "),
        );
        let peak = throughput.peak_output_tokens_per_s.filter(|_| summary.duration_s >= Some(1.0));
        let rates = [
            Some(format!("{} output tokens/s", number(output))),
            peak.map(|peak| format!(" (peak {})", whole(peak))),
            throughput.total_tokens_per_s.map(|total| format!(", {} with input", number(total))),
            throughput.requests_per_s.map(|rate| format!("; {} req/s", number(rate))),
        ];
        page.field("Throughput", &rates.into_iter().flatten().collect::<String>());
    }
}

pub(super) fn latencies(summary: &Summary, page: &mut Page) {
    let all = &summary.latency_ms;
    if all.ttft.is_none() && all.e2e.is_none() {
        return;
    }
    let table_row = |label: &str, cells: [String; 5], meaning: &str| {
        format!(
            "{label:LABEL_WIDTH$}{}  {meaning}",
            cells.map(|cell| format!(" {cell:>7}")).concat()
        )
    };
    page.line(&table_row(
        "Latency, ms",
        ["mean", "p50", "p90", "p99", "max"].map(String::from),
        "",
    ));
    let cells = |d: Distribution| [d.mean, d.p50, d.p90, d.p99, d.max].map(number);
    let rows = [
        ("TTFT", all.ttft, "sent to first token", true),
        (
            "First answer",
            all.first_answer,
            "sent to first visible text",
            all.first_answer != all.ttft,
        ),
        ("TPOT", all.tpot, "per token after the first", true),
        ("ITL", all.itl, "gap between token events", true),
        (
            "End to end",
            all.e2e,
            all.ttft.map_or("sent to last byte", |_| "sent to last token"),
            true,
        ),
        ("Client wait", all.client_wait, "due to sent, on our side", true),
        (
            "From due",
            all.e2e_from_due,
            "due to last token",
            all.client_wait.zip(all.e2e).is_some_and(|(wait, e2e)| wait.max > 0.05 * e2e.mean),
        ),
        ("Connect", all.connect, "of the wait, if any", all.connect.is_some()),
    ];
    for (label, figures, meaning, _) in rows.into_iter().filter(|row| row.3) {
        match figures {
            Some(figures) => page.line(&table_row(label, cells(figures), meaning)),
            None => page.line(&table_row(label, ["-"; 5].map(String::from), "not measured")),
        }
    }
}

pub(super) fn timing(summary: &Summary, page: &mut Page) {
    let Some(timing) = &summary.timing else { return };
    let Some(clock) = timing.clock else { return };
    let source = match clock {
        ClockSource::Kernel => "kernel timestamps",
        ClockSource::User => "no kernel timestamps",
        ClockSource::Mixed => "partly kernel timestamps",
    };
    let bound = timing
        .error_bound_ms
        .map(|bound| format!("99% of token times within {} ms; ", number(bound)));
    let parts = [
        timing.send_lateness_ms.map(|late| format!("sends {} ms late (p99)", number(late.p99))),
        timing.mean_read_lag_ms.map(|lag| format!("read lag {} ms", number(lag))),
        (timing.token_events > 0)
            .then(|| format!("{} shared a read", counted(timing.shared_read_events, "event"))),
        timing.worker_load.map(|load| {
            format!("{} {:.0}% busy", counted(timing.workers.into(), "worker"), load * 100.0)
        }),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    page.field(
        "Our timing",
        &format!("{}{source}; {}", bound.unwrap_or_default(), parts.join(", ")),
    );
}
