//! Whether a heavier load got less work out of the server than a lighter one.

use tokentime_record::{Ending, Load};

use super::Point;
use crate::{Code, Evidence, Finding, Summary};

/// Throughput at saturation varies by less than this from run to run.
const MIN_FALL: f64 = 0.1;
/// In an open loop, the fall must also be this many times the chance variation of the arrivals.
const CHANCE_STDS: f64 = 2.0;
/// With a lower mean concurrency than this share of the peak, much of a run was its tail.
const MIN_BUSY_SHARE: f64 = 0.8;

/// The largest fall between two points that differ only in their load.
pub(super) fn throughput_falls(points: &[Point], axis: &str) -> Option<Finding> {
    let usable = || points.iter().filter(|point| shows_throughput(&point.summary));
    let pairs = usable().flat_map(|lighter| usable().map(move |heavier| (lighter, heavier)));
    let (lighter, heavier, _) = pairs
        .filter(|(lighter, heavier)| {
            lighter.load(axis) < heavier.load(axis) && lighter.is_in_series_with(heavier, axis)
        })
        .filter_map(|(lighter, heavier)| {
            Some((lighter, heavier, fall(&lighter.summary, &heavier.summary)?))
        })
        .max_by(|a, b| a.2.total_cmp(&b.2))?;
    let peak = lighter.summary.throughput.output_tokens_per_s?;
    let fallen = heavier.summary.throughput.output_tokens_per_s?;
    let remedy = if heavier.summary.server.as_ref().and_then(|server| server.preemptions)
        > Some(0.0)
    {
        "The server preempted requests there and repeated their work: give it a larger KV cache, or let it run fewer requests at once."
    } else {
        "Keep the load below that, or limit how many requests the server runs at once."
    };
    let message = format!(
        "Throughput fell as the load rose: from {peak:.0} output tokens/s at {} to {fallen:.0} at {}. {remedy}",
        lighter.label(),
        heavier.label(),
    );
    let evidence = Evidence::FallingThroughput {
        loads: [lighter.load(axis)?, heavier.load(axis)?],
        output_tokens_per_s: [peak, fallen],
    };
    Some(Finding::warning(Code::ThroughputFalls, message, evidence))
}

fn is_open(summary: &Summary) -> bool {
    matches!(summary.run.workload.load, Load::Open { .. })
}

fn shows_throughput(summary: &Summary) -> bool {
    summary.complete
        && summary.conduct.ending == Some(Ending::Done)
        && summary
            .findings
            .iter()
            .all(|found| !matches!(found.code, Code::ClientLimited | Code::ColdStart))
}

/// The share by which throughput fell, if neither chance nor the end of the run explains it.
fn fall(lighter: &Summary, heavier: &Summary) -> Option<f64> {
    let fall_in = |rate: fn(&Summary) -> Option<f64>| {
        Some(1.0 - rate(heavier)? / rate(lighter).filter(|&rate| rate > 0.0)?)
    };
    let output = fall_in(|summary| summary.throughput.output_tokens_per_s)?;
    // A short point may spend its time on prompts whose replies are then cut off.
    let total = fall_in(|summary| summary.throughput.total_tokens_per_s);
    let steady = fall_in(|summary| summary.steady.as_ref()?.output_tokens_per_s);
    let was_busy = heavier.concurrency.mean? >= MIN_BUSY_SHARE * heavier.concurrency.peak? as f64;
    if steady.is_none() && !was_busy && !is_open(heavier) {
        return None;
    }
    let variance: f64 = [lighter, heavier].iter().map(|run| 1.0 / run.requests.total as f64).sum();
    let chance = if is_open(heavier) { CHANCE_STDS * variance.sqrt() } else { 0.0 };
    let least = total.into_iter().chain(steady).fold(output, f64::min);
    (least > MIN_FALL.max(chance)).then_some(output)
}
