//! What was run, and the figures.

use tokentime_analysis::{ClockSource, Group};
use tokentime_record::{Finish, Load, Manifest, Merged, Server};
use tokentime_summary::Summary;

use crate::format::{counted, or_dash, whole};
use crate::page::Page;
use crate::{describe_prompts, describe_traffic, number};

pub(super) fn setting(summary: &Summary, page: &mut Page) {
    if summary.imported.is_none() {
        manifest(&summary.run, page);
    }
}

pub(crate) fn manifest(run: &Manifest, page: &mut Page) {
    let servers =
        if run.targets.is_empty() { std::slice::from_ref(&run.server) } else { &run.targets };
    for one in servers {
        server(one, page);
    }
    page.parts(
        "Labels",
        run.labels.iter().map(|(name, value)| Some(format!("{name}={value}"))),
        ", ",
    );
    super::observed::source(run, page);
    super::classes::loads(run, page);
    let workload = &run.workload;
    if workload.load == Load::Unknown {
        return;
    }
    let mut load = format!("{}; {}", describe_traffic(workload), workload.api);
    if !run.server.in_process {
        load += if workload.stream { ", streamed" } else { ", not streamed" };
        if workload.http2 {
            load += ", HTTP/2";
        }
    }
    page.field("Load", &format!("{load}; seed {}", run.seed));
    page.field("Prompts", &describe_prompts(&workload.prompts));
    if let Some(merged) = &run.merged {
        shards(merged, page);
    }
}

pub(crate) fn server(server: &Server, page: &mut Page) {
    let (label, separator, location) = match server.in_process {
        true => ("Engine", ",", "in process"),
        false => ("Server", " at", server.url.as_str()),
    };
    let model = server.model.as_ref().map(|model| format!("{model}{separator} "));
    let software = server.software.as_ref().map(|software| format!(" ({software})"));
    let proxy = server.proxy.as_ref().map(|proxy| format!(", through the proxy {proxy}"));
    page.parts(label, [model, Some(location.into()), software, proxy], "");
}

fn shards(merged: &Merged, page: &mut Page) {
    let effect = "Rates and overlaps depend on that; latencies do not";
    let clocks = match merged.clock_uncertainty_ms {
        Some(0.0) => "they shared one machine's clock".into(),
        Some(ms) => format!("their clocks may differ by {} ms. {effect}", number(ms)),
        None => {
            format!(
                "how far their clocks differ is unknown, as not all were synchronised. {effect}"
            )
        }
    };
    let found = merged.count as usize - merged.missing.len();
    let spread = number(merged.start_spread_ms);
    page.field(
        "Shards",
        &format!("{found} of {}, started within {spread} ms; {clocks}", merged.count),
    );
}

pub(super) fn groups(summary: &Summary, page: &mut Page) {
    for groups in summary.groups.chunk_by(|a, b| a.by == b.by) {
        let header = [
            &format!("By {}", groups[0].by),
            "ok",
            "failed",
            "tokens\nin",
            "cached",
            "TTFT\nms",
            "p99\nms",
            "TPOT\nms",
            "E2E\nms",
        ];
        let row = |group: &Group| {
            let counts = [
                Some(group.ok as f64),
                Some(group.failed as f64),
                group.input_tokens_per_request,
                group.cached_tokens_per_request,
            ];
            let times = [
                group.ttft_ms.map(|ttft| ttft.mean),
                group.ttft_ms.map(|ttft| ttft.p99),
                group.tpot_ms.map(|tpot| tpot.mean),
                group.e2e_ms.map(|e2e| e2e.mean),
            ];
            let name = group.name.replace("http://", "");
            [name]
                .into_iter()
                .chain(counts.map(|count| count.map_or("-".into(), whole)))
                .chain(times.map(or_dash))
                .collect()
        };
        page.table(header, groups.iter().map(row));
    }
}

pub(super) fn cost(summary: &Summary, page: &mut Page) {
    let Some(cost) = &summary.cost else { return };
    let parts = [
        cost.per_million_output_tokens
            .map(|price| format!("{} per million output tokens", number(price))),
        cost.per_million_total_tokens
            .map(|price| format!("{} per million with input", number(price))),
        Some(format!("at {} per hour", cost.price_per_hour)),
    ];
    page.parts("Cost", parts, ", ");
}

pub(super) fn totals(summary: &Summary, page: &mut Page) {
    requests(summary, page);
    tokens(summary, page);
    finish_reasons(summary, page);
    throughput(summary, page);
}

pub(super) fn requests(summary: &Summary, page: &mut Page) {
    let (requests, concurrency) = (&summary.requests, &summary.concurrency);
    let others = [
        (requests.failed, "failed"),
        (requests.cancelled, "cancelled"),
        (requests.unfinished, "unfinished"),
    ];
    let others = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!(", {} {word}", whole(*count as f64)));
    let ok = requests
        .successes()
        .map(|ok| format!("{} ok{}", whole(ok as f64), others.collect::<String>()));
    let parts = [
        ok.clone(),
        summary.duration_s.map(|seconds| {
            format!("{}{} s", if ok.is_some() { " in " } else { "" }, number(seconds))
        }),
        concurrency.mean.map(|mean| format!("; {mean:.1} in flight on average")),
        concurrency.peak.map(|peak| format!(", {} at most", whole(peak as f64))),
    ];
    page.parts(if ok.is_some() { "Requests" } else { "Duration" }, parts, "");
}

pub(super) fn tokens(summary: &Summary, page: &mut Page) {
    let tokens = &summary.tokens;
    let side = |total: Option<u64>, each: Option<f64>, way| {
        let each = each.map(|each| format!(" ({} each)", whole(each))).unwrap_or_default();
        total.map(|total| format!("{} {way}{each}", whole(total as f64)))
    };
    let source = match tokens.estimated_requests {
        0 if summary.prediction.is_some() => "as the load asks".into(),
        0 if summary.imported.is_some() => "as the file counts them".into(),
        0 if summary.run.server.in_process => "counted by the engine".into(),
        0 => "counted by the server".into(),
        count => format!("estimated for {}", counted(count, "request")),
    };
    let sides = [
        side(tokens.input, tokens.input_per_request, "in"),
        side(tokens.output, tokens.output_per_request, "out"),
    ];
    if tokens.output.is_some() {
        let hidden = tokens.hidden.filter(|&hidden| hidden > 0);
        let hidden = hidden.map(|hidden| format!("of which {} never sent", whole(hidden as f64)));
        page.parts("Tokens", sides.into_iter().chain([hidden, Some(source)]), ", ");
    } else if summary.requests.ok > 0 && summary.imported.is_none() && !summary.run.is_watched() {
        page.field("Tokens", "unknown, because the output of some replies could not be counted");
    }
}

fn throughput(summary: &Summary, page: &mut Page) {
    let throughput = &summary.throughput;
    // The peak is counted over one second.
    let peak = throughput.peak_output_tokens_per_s.filter(|_| summary.duration_s >= Some(1.0));
    let peak = peak.map(|peak| format!(" (peak {})", whole(peak))).unwrap_or_default();
    let rates = [
        throughput
            .output_tokens_per_s
            .filter(|&rate| rate > 0.0)
            .map(|output| format!("{} output tokens/s{peak}", number(output))),
        throughput.total_tokens_per_s.map(|total| format!("{} tokens/s with input", number(total))),
        throughput
            .requests_per_s
            .filter(|&rate| rate > 0.0)
            .map(|rate| format!("{} req/s", number(rate))),
        throughput.audio_seconds_per_s.map(|rate| format!("{} s of audio/s", number(rate))),
    ];
    page.parts("Throughput", rates, "; ");
}

fn finish_reasons(summary: &Summary, page: &mut Page) {
    let describe = |(finish, &count): (&Finish, &u64)| {
        let how = match finish {
            Finish::Stop => "at a normal stop",
            Finish::Length => "at the length limit",
            Finish::ToolCall => "with a tool call",
            Finish::Filter => "by a content filter",
            Finish::Repetition => "for repetition",
            Finish::Abort => "aborted by the server",
            Finish::Other => "for another reason",
        };
        Some(format!("{} {how}", whole(count as f64)))
    };
    page.parts("Ended", summary.finish_reasons.iter().flatten().map(describe), ", ");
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
        timing
            .send_lateness_ms
            .map(|late| format!("requests sent {} ms late (p99)", number(late.p99))),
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
