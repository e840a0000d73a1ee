//! Whether the client, and not the server, was the limit.

use serde_json::json;
use tokentime_record::Load;

use super::{Code, Finding, Severity, percent, time};
use crate::scan::Scan;
use crate::{Distribution, Summary, Timing};

/// Shorter hiccups happen on healthy machines, and the error bound covers them.
const PAUSE_MS: f64 = 100.0;
const BUSY: f64 = 0.9;
/// An error or a lateness matters only past both of these.
const NOTABLE_MS: f64 = 10.0;
const NOTABLE_SHARE: f64 = 0.1;

const MORE_CORES: &str = "Give tokentime more cores (--workers) or more machines (--shard), or lower the load; `tokentime calibrate` shows what this one can measure.";

struct Sign {
    cause: &'static str,
    seen: String,
    remedy: &'static str,
    severity: Severity,
}

pub(super) fn client_limited(summary: &Summary, _: &Scan) -> Option<Finding> {
    let timing = summary.timing.as_ref()?;
    let checks = [out_of_room, paused, blurred, late, busy];
    let signs: Vec<Sign> = checks.iter().filter_map(|check| check(summary, timing)).collect();
    let seen: Vec<&str> = signs.iter().map(|sign| sign.seen.as_str()).collect();
    Some(Finding {
        code: Code::ClientLimited,
        severity: signs.iter().map(|sign| sign.severity).max()?,
        message: format!(
            "The client held this run back, so some figures are its own and not the server's. {} {}",
            seen.join(" "),
            signs[0].remedy
        ),
        next: None,
        evidence: json!({
            "causes": signs.iter().map(|sign| sign.cause).collect::<Vec<_>>(),
            "error_bound_ms": timing.error_bound_ms,
            "longest_pause_ms": timing.longest_pause_ms,
            "worker_load": timing.worker_load,
        }),
    })
}

fn out_of_room(_: &Summary, timing: &Timing) -> Option<Sign> {
    let (cause, count, thing, remedy) = match (timing.out_of_files, timing.out_of_ports) {
        (0, 0) => return None,
        (0, count) => (
            "ports",
            count,
            "local ports",
            "Widen net.ipv4.ip_local_port_range, or cap the load with --concurrency.",
        ),
        (count, _) => {
            ("files", count, "open files", "Raise `ulimit -n`, or cap the load with --concurrency.")
        }
    };
    Some(Sign {
        cause,
        seen: format!("It ran out of {thing} for {count} requests."),
        remedy,
        severity: Severity::Invalid,
    })
}

fn paused(_: &Summary, timing: &Timing) -> Option<Sign> {
    (timing.longest_pause_ms >= PAUSE_MS).then(|| Sign {
        cause: "paused",
        seen: format!("It was paused for up to {}.", time(timing.longest_pause_ms)),
        remedy: "Run it again on a quieter machine, with no CPU quota.",
        severity: Severity::Warning,
    })
}

/// The error bound is large beside what it bounds.
fn blurred(summary: &Summary, timing: &Timing) -> Option<Sign> {
    let weigh = |bound: Option<f64>, figure: Option<Distribution>| {
        Some((
            bound.filter(|&bound| bound > NOTABLE_MS)?,
            bound? / figure?.mean.max(f64::MIN_POSITIVE),
        ))
    };
    let all = [
        weigh(timing.ttft_error_bound_ms, summary.latency_ms.ttft),
        weigh(timing.itl_error_bound_ms, summary.latency_ms.itl),
    ];
    let (bound, share) = all
        .into_iter()
        .flatten()
        .filter(|&(_, share)| share > NOTABLE_SHARE)
        .max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(Sign {
        cause: "read-lag",
        seen: format!("It fell behind, so token times may be off by {}.", time(bound)),
        remedy: MORE_CORES,
        severity: if share > 1.0 { Severity::Invalid } else { Severity::Warning },
    })
}

fn late(summary: &Summary, timing: &Timing) -> Option<Sign> {
    let lateness = timing.send_lateness_ms?;
    let is_late = match summary.run.workload.load {
        Load::Open { .. } => lateness.p90 > NOTABLE_MS,
        // A thousand requests that are due together cannot leave together. What matters is how
        // long their places stood empty beside how long they were used.
        _ => {
            lateness.mean > NOTABLE_MS
                && lateness.mean > NOTABLE_SHARE * summary.latency_ms.e2e?.mean
        }
    };
    let (cause, remedy) = match timing.prompt_waits {
        0 => ("send-lateness", MORE_CORES),
        _ => (
            "prompts",
            "Prompts were not ready in time: try --tokenizer none, or give tokentime more cores.",
        ),
    };
    is_late.then(|| Sign {
        cause,
        seen: format!("It sent requests {} late on average.", time(lateness.mean)),
        remedy,
        severity: Severity::Warning,
    })
}

fn busy(summary: &Summary, timing: &Timing) -> Option<Sign> {
    let load =
        timing.worker_load.filter(|&load| load >= BUSY && summary.duration_s >= Some(1.0))?;
    Some(Sign {
        cause: "busy",
        seen: format!("A worker was busy {} of the time.", percent(load)),
        remedy: MORE_CORES,
        severity: Severity::Warning,
    })
}
