//! > Throughput fell as the load rose: from 400 output tokens/s at concurrency 4 to 200 at concurrency 8. Keep the load below
//! > that, or limit how many requests the server runs at once.
//!
//! **What it means.** Past some load the server does less work, not just the same work more slowly. The message says so if the
//! server preempted requests at that load.
//!
//! **What to do.** Limit the load or the server's running requests. If it preempted requests, give it a larger KV cache.
//!
//! **Rule.** All of these hold for two points of a sweep that differ only in their load:
//!
//! - At the heavier one, output tokens per second are over 10% lower. So are total tokens per second and the steady window's
//!   rate, where they are known.
//! - In an open loop, the fall is over two standard deviations of the arrivals' chance. In other loads with no steady window,
//!   the mean concurrency is at least 80% of the peak.
//! - Both points ran to their end, with no `client-limited` or `cold-start` finding.

use serde_json::json;
use tokentime_analysis::Figures;
use tokentime_analysis::thresholds::{MOST, NOTABLE};
use tokentime_record::{Ending, Load};

use crate::{Case, Code, Finding};

/// In an open loop, the fall must also be this many times the chance variation of the arrivals.
const CHANCE_STDS: f64 = 2.0;

/// A sweep's point.
pub struct Point<'a> {
    pub case: Case<'a>,
    pub load: f64,
    pub label: String,
}

/// The largest fall among `pairs` of points that differ only in their load.
pub fn among<'a>(pairs: impl Iterator<Item = [Point<'a>; 2]>) -> Option<Finding> {
    let usable = pairs.filter(|pair| pair.iter().all(|point| shows_throughput(&point.case)));
    let (_, [lighter, heavier]) = usable
        .filter(|[lighter, heavier]| lighter.load < heavier.load)
        .filter_map(|pair| Some((fall(pair[0].case.figures, pair[1].case.figures)?, pair)))
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    let peak = lighter.case.figures.throughput.output_tokens_per_s?;
    let fallen = heavier.case.figures.throughput.output_tokens_per_s?;
    let remedy = if heavier.case.figures.server.as_ref().and_then(|server| server.preemptions)
        > Some(0.0)
    {
        "The server preempted requests there and repeated their work: give it a larger KV cache, or let it run fewer requests at once."
    } else {
        "Keep the load below that, or limit how many requests the server runs at once."
    };
    let message = format!(
        "Throughput fell as the load rose: from {peak:.0} output tokens/s at {} to {fallen:.0} at {}. {remedy}",
        lighter.label, heavier.label,
    );
    let evidence = json!({
        "loads": [lighter.load, heavier.load],
        "output_tokens_per_s": [peak, fallen],
    });
    Some(Finding::warning(Code::ThroughputFalls, message, evidence))
}

fn is_open(figures: &Figures) -> bool {
    matches!(figures.run.workload.load, Load::Open { .. })
}

fn shows_throughput(case: &Case) -> bool {
    case.figures.complete
        && case.figures.outcome.ending == Some(Ending::Done)
        && !(case.has(Code::ClientLimited) || case.has(Code::ColdStart))
}

/// The share by which throughput fell, if neither chance nor the end of the run explains it.
fn fall(lighter: &Figures, heavier: &Figures) -> Option<f64> {
    let fall_in = |rate: fn(&Figures) -> Option<f64>| {
        Some(1.0 - rate(heavier)? / rate(lighter).filter(|&rate| rate > 0.0)?)
    };
    let output = fall_in(|figures| figures.throughput.output_tokens_per_s)?;
    // A short point may spend its time on prompts whose replies are then cut off.
    let total = fall_in(|figures| figures.throughput.total_tokens_per_s);
    let steady = fall_in(|figures| figures.steady.as_ref()?.output_tokens_per_s);
    // With a lower mean concurrency, much of a run was its tail.
    let was_busy = heavier.concurrency.mean? >= MOST * heavier.concurrency.peak? as f64;
    if steady.is_none() && !was_busy && !is_open(heavier) {
        return None;
    }
    let variance: f64 = [lighter, heavier].iter().map(|run| 1.0 / run.requests.total as f64).sum();
    let chance = if is_open(heavier) { CHANCE_STDS * variance.sqrt() } else { 0.0 };
    let least = total.into_iter().chain(steady).fold(output, f64::min);
    (least > NOTABLE.max(chance)).then_some(output)
}
