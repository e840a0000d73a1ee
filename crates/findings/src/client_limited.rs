//! > The client held this run back. It was paused for up to 258 ms. That may have changed ITL, but not TTFT, TPOT,
//! > end-to-end time or throughput. Run it again on a quieter machine, with no CPU quota.
//!
//! **What it means.** tokentime itself could not keep up, so some figures are not the server's. `evidence.figures` lists them,
//! and the table of latencies marks them. You can use the others.
//!
//! - Reading late taints a figure if the error is over a tenth of its mean. TPOT spreads an error over a reply's tokens.
//! - A pause counts in the same way against ITL and throughput. In an open loop it counts against every figure, since the
//!   requests that it held up then leave together.
//! - Sending late, or a busy worker, taints throughput: the server got less load than you asked for.
//! - Running out of files or ports taints everything.
//!
//! **What to do.** Lower the load, use a quieter machine, or give tokentime more cores (`--workers`) or
//! [more machines](many-machines.md). [`tokentime calibrate`](running.md#is-the-client-fast-enough) shows what this machine can measure. If it ran
//! out of files or ports, raise `ulimit -n` or widen `net.ipv4.ip_local_port_range`.
//!
//! **Rule.** One of these causes holds. `evidence.causes` lists them.
//!
//! - `files`, `ports`: a connection could not be opened for lack of an open file or a local port. This is `invalid`.
//! - `paused`: a worker thread was kept from its sockets for 100 ms or more.
//! - `read-lag`: the [error bound](metrics.md#the-error-bound) of TTFT or of the gaps is over 10 ms, and over a
//!   tenth of their mean. This is `invalid` if the error is over the mean of TTFT, TPOT or end-to-end time.
//! - `send-lateness`: requests were sent over 10 ms late. In an open loop, this is judged at p90. In other loads it is judged
//!   by the mean, which must also be over a tenth of the mean end-to-end latency.
//! - `prompts`: the same, when prompts were not ready in time.
//! - `busy`: a worker thread was busy for 90% or more of a run that lasted at least a second.
//!
//! A search also raises it when it [stops for this reason](sweeps.md#searching).

use serde::Serialize;
use serde_json::json;
use tokentime_analysis::thresholds::{NOISE_MS, NOTABLE, NOTICEABLE_MS};
use tokentime_analysis::{Figure, Figures, Timing};
use tokentime_record::Load;

use crate::words::{duration, percent};
use crate::{Case, Code, Finding, Severity};

/// A worker that is busy for this share of its time has no room for bursts.
const BUSY_SHARE: f64 = 0.9;
/// In a shorter run, opening the connections alone can keep a worker busy.
const MIN_SECONDS_FOR_BUSY: f64 = 1.0;

const MORE_CORES: &str = "Give tokentime more cores (‹workers›) or more machines (‹shard›), or lower the load; `tokentime calibrate` shows what this one can measure.";

/// A way in which the client limited a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum ClientLimit {
    Ports,
    Files,
    Paused,
    ReadLag,
    SendLateness,
    /// Prompts were not ready when they were due.
    Prompts,
    Busy,
}

struct Symptom {
    cause: ClientLimit,
    observation: String,
    remedy: &'static str,
    severity: Severity,
}

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let figures = case.figures;
    let timing = figures.timing.as_ref()?;
    let checks = [out_of_sockets, paused, read_lag, late_sends, busy];
    let symptoms: Vec<Symptom> = checks.iter().filter_map(|check| check(figures, timing)).collect();
    let severity = symptoms.iter().map(|symptom| symptom.severity).max()?;
    let observations: Vec<&str> =
        symptoms.iter().map(|symptom| symptom.observation.as_str()).collect();
    let causes: Vec<ClientLimit> = symptoms.iter().map(|symptom| symptom.cause).collect();
    let measured = Figure::ALL.into_iter().filter(|figure| figure.size_ms(figures).is_some());
    let (tainted, sound): (Vec<_>, Vec<_>) =
        measured.partition(|&figure| is_tainted(figure, &causes, figures, timing));
    let message = format!(
        "The client held this run back. {} {} {}",
        observations.join(" "),
        effect(&tainted, &sound),
        symptoms[0].remedy
    );
    let evidence = json!({
        "causes": causes,
        "figures": tainted,
        "error_bound_ms": timing.error_bound_ms,
        "longest_pause_ms": timing.longest_pause_ms,
        "worker_load": timing.worker_load,
    });
    Some(Finding::warning(Code::ClientLimited, message, evidence).with_severity(severity))
}

fn is_tainted(figure: Figure, causes: &[ClientLimit], figures: &Figures, timing: &Timing) -> bool {
    let taints = |cause: &ClientLimit| match cause {
        ClientLimit::Ports | ClientLimit::Files => true,
        ClientLimit::Paused | ClientLimit::ReadLag => {
            figure.error_share(figures, timing) > Some(NOTABLE)
        }
        // The server got less load than was asked for. What it did with that was timed rightly.
        ClientLimit::SendLateness | ClientLimit::Prompts | ClientLimit::Busy => {
            figure == Figure::Throughput
        }
    };
    causes.iter().any(taints)
}

fn effect(tainted: &[Figure], sound: &[Figure]) -> String {
    let names = |figures: &[Figure], last_joint: &str| {
        let names = Vec::from_iter(figures.iter().map(|figure| figure.name()));
        match names.split_last() {
            Some((last, rest @ [_, ..])) => format!("{} {last_joint} {last}", rest.join(", ")),
            _ => names.concat(),
        }
    };
    match (tainted, sound) {
        ([], _) => "That is too little to change a mean by a tenth.".into(),
        (_, []) => "That may have changed every figure.".into(),
        _ => format!(
            "That may have changed {}, but not {}.",
            names(tainted, "and"),
            names(sound, "or")
        ),
    }
}

fn out_of_sockets(_: &Figures, timing: &Timing) -> Option<Symptom> {
    let (cause, count, resource, remedy) = match (timing.out_of_files, timing.out_of_ports) {
        (0, 0) => return None,
        (0, count) => (
            ClientLimit::Ports,
            count,
            "local ports",
            "Widen net.ipv4.ip_local_port_range, or cap the load with ‹concurrency›.",
        ),
        (count, _) => (
            ClientLimit::Files,
            count,
            "open files",
            "Raise `ulimit -n`, or cap the load with ‹concurrency›.",
        ),
    };
    Some(Symptom {
        cause,
        observation: format!("It ran out of {resource} for {count} requests."),
        remedy,
        severity: Severity::Invalid,
    })
}

fn paused(_: &Figures, timing: &Timing) -> Option<Symptom> {
    (timing.longest_pause_ms >= NOTICEABLE_MS).then(|| Symptom {
        cause: ClientLimit::Paused,
        observation: format!("It was paused for up to {}.", duration(timing.longest_pause_ms)),
        remedy: "Run it again on a quieter machine, with no CPU quota.",
        severity: Severity::Warning,
    })
}

/// The error bound of TTFT or of ITL is large compared with that latency.
fn read_lag(figures: &Figures, timing: &Timing) -> Option<Symptom> {
    let share = |figure: Figure| {
        Some(
            figure.read_error_ms(figures, timing) / figure.size_ms(figures)?.max(f64::MIN_POSITIVE),
        )
    };
    let notable =
        [Figure::Ttft, Figure::Itl].into_iter().filter(|&figure| share(figure) > Some(NOTABLE));
    let bound = notable.map(|figure| figure.read_error_ms(figures, timing)).reduce(f64::max);
    let bound = bound.filter(|&bound| bound > NOISE_MS)?;
    // Blurred gaps alone leave the rest of the run worth quoting.
    let is_lost = [Figure::Ttft, Figure::Tpot, Figure::E2e]
        .into_iter()
        .any(|figure| share(figure) > Some(1.0));
    Some(Symptom {
        cause: ClientLimit::ReadLag,
        observation: format!("It fell behind, so token times may be off by {}.", duration(bound)),
        remedy: MORE_CORES,
        severity: if is_lost { Severity::Invalid } else { Severity::Warning },
    })
}

fn late_sends(figures: &Figures, timing: &Timing) -> Option<Symptom> {
    let lateness = timing.send_lateness_ms?;
    let is_late = match figures.run.workload.load {
        Load::Open { .. } => lateness.p90 > NOISE_MS,
        // A thousand requests that are due together cannot leave together. What matters is how
        // long their slots stood empty, compared with how long they were in use.
        _ => lateness.mean > NOISE_MS && lateness.mean > NOTABLE * figures.latency_ms.e2e?.mean,
    };
    let (cause, remedy) = match timing.prompt_waits {
        0 => (ClientLimit::SendLateness, MORE_CORES),
        _ => (
            ClientLimit::Prompts,
            "Prompts were not ready in time: try ‹tokenizer=none›, or give tokentime more cores.",
        ),
    };
    is_late.then(|| Symptom {
        cause,
        observation: format!("It sent requests {} late on average.", duration(lateness.mean)),
        remedy,
        severity: Severity::Warning,
    })
}

fn busy(figures: &Figures, timing: &Timing) -> Option<Symptom> {
    let load = timing
        .worker_load
        .filter(|&load| load >= BUSY_SHARE && figures.duration_s >= Some(MIN_SECONDS_FOR_BUSY))?;
    Some(Symptom {
        cause: ClientLimit::Busy,
        observation: format!("A worker was busy {} of the time.", percent(load)),
        remedy: MORE_CORES,
        severity: Severity::Warning,
    })
}

/// For a search that stopped for this reason.
pub fn in_search(evidence: serde_json::Value) -> Finding {
    let message = "The search stopped because the client became the limit, so no maximum was found. Give tokentime more cores or a quieter machine, or measure single loads with `run ‹shard›`.";
    Finding::warning(Code::ClientLimited, message.into(), evidence)
}
