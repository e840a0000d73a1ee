//! Where the time went, and what the batch, the server and the GPUs were doing.

use tokentime_analysis::{Caveat, ServerView, Source, StepTime};
use tokentime_infer::Share;
use tokentime_summary::{Metric, Summary};

use super::causes;
use crate::format::{counted, joined, or_dash, percent, whole};
use crate::number;
use crate::page::{LABEL_WIDTH, Page};

const BAR_WIDTH: f64 = 20.0;
const MAX_BATCH_SIZES: usize = 5;
const MAX_WAVES: usize = 8;
/// A part that the client measured is left out below this share. The table of latencies has it.
const MIN_CLIENT_SHARE: f64 = 0.005;
/// A batch size that lasted for fewer steps than this was only passed through, and is not timed.
pub(crate) const MIN_STEPS_TO_TIME: u64 = 3;
/// Nor is one that lasted less than the most common size by this factor.
const RARE_SIZE_FACTOR: u64 = 20;
/// The steps explain the remainder of TTFT if their waits come to this share of it.
const MIN_EXPLAINED_SHARE: f64 = 0.5;

/// A part of the mean request's time.
pub(crate) struct RequestPart {
    pub(crate) label: &'static str,
    pub(crate) ms: f64,
    /// How it is known.
    pub(crate) source: &'static str,
}

/// The parts of the mean request that are worth showing.
pub(crate) fn request_parts(summary: &Summary) -> Vec<RequestPart> {
    let Some(ttft) = summary.latency_ms.ttft else { return Vec::new() };
    let parts = &summary.deployment.breakdown;
    let unsplit =
        parts.prefill.is_none().then_some(Share { ms: ttft.mean, source: Source::Client });
    let unsplit_meaning = if causes(summary).iter().any(|causes| causes.latency == "TTFT") {
        "queue and prefill; see below"
    } else {
        "queue and prefill; split unknown"
    };
    let has_hand_over = summary.deployment.topology.is_split() && parts.hand_over.is_none();
    let rows = [
        ("Client wait", parts.client_wait, None),
        ("Connect", parts.connect, None),
        ("First token", unsplit, Some(unsplit_meaning)),
        ("Queue", parts.queue, None),
        ("Prefill", parts.prefill, has_hand_over.then_some("inferred, with the hand-over")),
        ("Hand-over", parts.hand_over, None),
        (
            "Remainder",
            parts.outside.filter(|share| share.ms > 0.0),
            Some(remainder_meaning(summary)),
        ),
        ("Decode", parts.decode, None),
    ];
    let total: f64 = rows.iter().filter_map(|(_, share, _)| Some(share.as_ref()?.ms)).sum();
    let part = |(label, share, meaning): (_, Option<Share>, Option<&'static str>)| {
        let Share { ms, source } = share.filter(|share| {
            share.source != Source::Client || share.ms >= total * MIN_CLIENT_SHARE
        })?;
        let source = meaning.unwrap_or(match source {
            Source::Client if summary.prediction.is_some() => "predicted",
            Source::Client => "measured",
            Source::Server if summary.imported.is_some() => "from the file",
            Source::Server if summary.run.server.in_process => "from the engine's events",
            Source::Server => "from the server's replies",
            Source::Prometheus => "from the server's /metrics",
            Source::Inferred => "inferred",
        });
        Some(RequestPart { label, ms, source })
    };
    rows.into_iter().filter_map(part).collect()
}

/// An engine starts a request's clock between steps, so its own figures miss the step under way.
fn remainder_meaning(summary: &Summary) -> &'static str {
    let has_queue = summary.deployment.breakdown.queue.is_some();
    let remainder = summary.deployment.breakdown.outside.map_or(0.0, |share| share.ms);
    // The step under way may itself be another request's prefill.
    let is_explained = summary.deployment.ttft_parts_ms.is_some_and(|parts| {
        parts.step_under_way + parts.others_prefill >= MIN_EXPLAINED_SHARE * remainder
    });
    match (is_explained, has_queue) {
        (true, true) => "until the engine took it in",
        (true, false) => "until its prefill began",
        (false, true) => "TTFT spent outside the engine",
        (false, false) => "outside the engine, or queued",
    }
}

pub(super) fn breakdown(summary: &Summary, page: &mut Page) {
    let parts = request_parts(summary);
    let Some(total) = parts.iter().map(|part| part.ms).reduce(|a, b| a + b) else { return };
    page.line(&format!("Where the mean request's {} ms went", number(total)));
    for RequestPart { label, ms, source } in parts {
        let share = ms / total.max(f64::MIN_POSITIVE);
        let bar = "#".repeat((share * BAR_WIDTH).round() as usize);
        page.line(&format!(
            "{label:LABEL_WIDTH$} {:>7} {:>3.0}% {bar:20} {source}",
            number(ms),
            share * 100.0
        ));
    }
}

pub(super) fn intervals(summary: &Summary, page: &mut Page) {
    let shown = [
        (Metric::Ttft, "TTFT", "ms"),
        (Metric::Tpot, "TPOT", "ms"),
        (Metric::OutputTokensPerS, "throughput", "tokens/s"),
    ];
    let parts = shown.map(|(metric, name, unit)| {
        let [low, high] = (*summary.intervals.get(&metric)?)?;
        Some(format!("{name} {} to {} {unit}", number(low), number(high)))
    });
    page.parts("95% CI of the mean", parts, ", ");
}

pub(super) fn speculation(summary: &Summary, page: &mut Page) {
    let Some(figures) = &summary.deployment.speculation else { return };
    let inferred =
        if figures.source == Source::Inferred { " (inferred from how tokens arrived)" } else { "" };
    let counts = figures.accepted_tokens.zip(figures.drafted_tokens).zip(figures.acceptance_rate);
    let positions = |shares: &Vec<f64>| {
        joined(shares.iter().map(|share| Some(format!("{:.0}%", share * 100.0))), " ")
    };
    let parts = [
        Some(format!("{:.2} tokens per step{inferred}", figures.tokens_per_step)),
        figures.step_ms.map(|ms| format!("{} ms per step", number(ms))),
        counts.map(|((accepted, drafted), rate)| {
            format!(
                "{} of {} drafted tokens accepted ({})",
                whole(accepted as f64),
                whole(drafted as f64),
                percent(rate)
            )
        }),
        figures.acceptance_length.map(|length| format!("acceptance length {length:.2}")),
        figures
            .acceptance_by_position
            .as_ref()
            .map(|shares| format!("by position {}", positions(shares))),
    ];
    page.field("Speculation", &joined(parts, "; "));
}

pub(super) fn slos(summary: &Summary, page: &mut Page) {
    let Some(slo) = &summary.slo else { return };
    let goodput = slo.goodput_requests_per_s.zip(slo.goodput_output_tokens_per_s);
    let goodput = goodput.map(|(requests, tokens)| {
        format!("{} req/s and {} tokens/s met the SLOs", number(requests), number(tokens))
    });
    page.parts("Goodput", [goodput], "");
}

pub(super) fn batch(summary: &Summary, page: &mut Page) {
    let batch = &summary.batch;
    let Some(per_token) = batch
        .ms_per_token
        .filter(|_| summary.concurrency.peak > Some(1) || summary.imported.is_some())
    else {
        return;
    };
    let decoding = batch.mean_decoding.zip(batch.peak_decoding).map(|(mean, peak)| {
        let limit = if batch.slots.is_some() { " (the server's limit)" } else { "" };
        format!("{mean:.1} decoding on average, {} at most{limit}", whole(peak as f64))
    });
    let speeds = batch
        .per_user_tokens_per_s
        .zip(batch.system_tokens_per_s)
        .map(|(user, all)| format!("{} tokens/s per user, {} in total", number(user), number(all)));
    page.field(
        "Whole batch",
        &joined([Some(format!("{} ms per token", number(per_token))), speeds, decoding], "; "),
    );
    step_times(&batch.step_ms, page);
    waves(summary, page);
}

fn step_times(all: &[StepTime], page: &mut Page) {
    // Each step gives a gap to every request in the batch.
    let step_count = |size: &StepTime| size.count / size.batch_size;
    let most = all.iter().map(step_count).max().unwrap_or(0);
    let needed = (most / RARE_SIZE_FACTOR).max(MIN_STEPS_TO_TIME);
    let sizes: Vec<&StepTime> = all.iter().filter(|size| step_count(size) >= needed).collect();
    if sizes.len() < 2 {
        return;
    }
    let shown = MAX_BATCH_SIZES.min(sizes.len());
    let evenly_spread =
        (0..shown).map(|position| sizes[position * (sizes.len() - 1) / (shown - 1)]);
    let parts = evenly_spread
        .map(|size| Some(format!("{} at batch size {}", number(size.ms), size.batch_size)));
    page.parts("Step, ms", parts, ", ");
}

pub(super) fn waves(summary: &Summary, page: &mut Page) {
    let waves = &summary.batch.waves;
    let listed = waves.iter().take(MAX_WAVES).map(|wave| Some(or_dash(wave.latency_ms)));
    let more = (waves.len() > MAX_WAVES)
        .then(|| format!("and {} more in the JSON report", waves.len() - MAX_WAVES));
    page.parts("Waves, ms", listed.chain([more]), "  ");
}

pub(super) fn steady(summary: &Summary, page: &mut Page) {
    // One request at a time has no build-up and no drain to leave out.
    let Some(steady) = summary.steady.as_ref().filter(|_| summary.concurrency.peak > Some(1))
    else {
        return;
    };
    let figures = [
        steady.output_tokens_per_s.map(|rate| format!("{} output tokens/s", number(rate))),
        Some(format!("{} req/s", number(steady.requests_per_s))),
        steady.ttft_ms.map(|ttft| format!("mean TTFT {} ms", number(ttft.mean))),
        steady.tpot_ms.map(|tpot| format!("TPOT {} ms", number(tpot.mean))),
    ];
    page.field(
        "Steady state",
        &format!("from {:.1} to {:.1} s: {}", steady.from_s, steady.to_s, joined(figures, ", ")),
    );
}

pub(super) fn stalls(summary: &Summary, page: &mut Page) {
    let Some(stalls) = &summary.stalls else { return };
    let on_time = stalls
        .tokens_on_time
        .map(|share| format!("{} of tokens on time at {} ms each", percent(share), stalls.pace_ms));
    let longest = format!("longest gap {} ms", number(stalls.longest_gap_ms.max));
    page.parts("Stalls", [Some(longest), on_time], "; ");
}

pub(super) fn server(summary: &Summary, page: &mut Page) {
    let is_split = summary.server.as_ref().is_some_and(|own| own.pool.is_some());
    let label = if is_split { "Decode metrics" } else { "Server metrics" };
    for (label, view) in [("Prefill metrics", &summary.prefill_server), (label, &summary.server)] {
        if let Some(server) = view {
            metrics(label, server, page);
        }
    }
}

fn metrics(label: &str, server: &ServerView, page: &mut Page) {
    let or_more = if server.caveat.is_some_and(Caveat::loses_counts) { " or more" } else { "" };
    let parts = [
        server.engines.filter(|&count| count > 1).map(|count| counted(count.into(), "engine")),
        server.peak_running.map(|peak| format!("up to {} running", whole(peak))),
        server.peak_waiting.map(|peak| {
            let bound = if server.peak_running.is_some() { "" } else { "up to " };
            format!("{bound}{} waiting", whole(peak))
        }),
        server.peak_kv_cache_usage.map(|share| format!("KV cache {}", percent(share))),
        server.transfer_ms.map(|ms| format!("{} ms for a transfer", number(ms))),
        server.prefix_hit_rate.map(|share| format!("prefix hits {}", percent(share))),
        server.preemptions.map(|count| counted(count as u64, "preemption") + or_more),
        server.ranks.map(|ranks| {
            let inferred = if server.ranks_are_inferred { " (inferred)" } else { "" };
            format!("counted once for the {ranks} ranks that repeat them{inferred}")
        }),
    ];
    let figures = Some(joined(parts, ", ")).filter(|figures| !figures.is_empty());
    page.parts(label, [figures, server.caveat_message.clone()], ". ");
}

pub(super) fn gpu(summary: &Summary, page: &mut Page) {
    let Some(gpu) = &summary.gpu else { return };
    let parts = [
        Some(format!("{} × {}", gpu.count, gpu.name.as_deref().unwrap_or("GPU"))),
        gpu.utilisation.map(|share| format!("{:.0}% busy", share * 100.0)),
        gpu.peak_memory_bytes.map(|bytes| format!("{:.1} GiB", bytes / f64::from(1 << 30))),
        gpu.power_w.map(|watts| format!("{} W", whole(watts))),
        gpu.joules_per_output_token.map(|joules| format!("{} J per token", number(joules))),
        gpu.output_tokens_per_s_per_gpu.map(|rate| format!("{} tokens/s per GPU", number(rate))),
        gpu.is_stale.then(|| match gpu.power_w.or(gpu.utilisation) {
            Some(_) => "but no reading changed, so they may be from before the run".into(),
            None => "no reading was taken during the run".into(),
        }),
        (gpu.refreshes_slowly && !gpu.is_stale)
            .then(|| format!("from only {} during the run", counted(gpu.readings, "new reading"))),
    ];
    page.field("GPU", &joined(parts, ", "));
}
