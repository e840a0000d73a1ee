//! How a report opens: the SLO result, the main figures and the one cause that matters.

use tokentime_analysis::Unmet;
use tokentime_findings::{Finding, Severity};
use tokentime_record::{Observed, SloMetric};
use tokentime_summary::Summary;

use super::causes;
use crate::format::{counted, joined, percent, time, whole};
use crate::{number, slo};

/// Each line with its label, in the order in which they are read.
pub(crate) fn lines(summary: &Summary) -> Vec<(&'static str, String)> {
    let slos = super::classes::verdicts(summary)
        .unwrap_or_else(|| Vec::from_iter(summary.slo.as_ref().map(slo::result)));
    let result =
        Some(joined([failures(summary), speed(summary).or_else(|| silence(summary))], " "))
            .filter(|text| !text.is_empty());
    let verdict = unusable(summary).map(|text| ("Verdict", text));
    verdict
        .into_iter()
        .chain(slos.into_iter().map(|text| ("SLOs", text)))
        .chain(result.map(|text| ("Result", text)))
        .collect()
}

fn silence(summary: &Summary) -> Option<String> {
    let has_metrics = summary.server.is_some() || summary.prefill_server.is_some();
    match summary.run.observed.as_ref()? {
        Observed::Proxy => (summary.requests.total == 0).then_some("No request came."),
        _ if !has_metrics => Some("The server's metrics could not be read."),
        _ => (summary.requests.successes() == Some(0)).then_some("No request ended."),
    }
    .map(String::from)
}

/// The most severe finding, unless it is only for information.
pub(crate) fn main_finding(summary: &Summary) -> Option<&Finding> {
    summary.findings.first().filter(|finding| finding.severity > Severity::Info)
}

/// What stands in the place of a finding when there is none.
pub(crate) fn without_finding(summary: &Summary) -> Option<(&'static str, String)> {
    let misses = summary.slo.as_ref().is_some_and(|result| result.met == Some(false));
    let checks = match () {
        _ if main_finding(summary).is_some() || summary.requests.failed > 0 => return None,
        _ if summary.requests.successes() == Some(0) || !summary.complete => return None,
        _ if summary.run.is_watched() && !misses => match summary.server.as_ref()?.mean_waiting {
            Some(_) => {
                "The metrics show no lasting queue. They cannot show a slow gateway or stalls."
            }
            None => "These metrics do not show the server's queue.",
        },
        _ if summary.imported.as_ref().is_some_and(|file| !file.origin.covers_run) => {
            "The file has only a summary, so most checks could not be made."
        }
        _ if summary.run.shard.is_some() => "Most checks need every shard.",
        _ if misses => return Some(("Cause", why_missed(summary))),
        _ if summary.prediction.is_some() => return None,
        _ => super::answers::doubt(summary)
            .unwrap_or("Nothing was found that distorts these figures."),
    };
    Some(("Checks", checks.into()))
}

fn why_missed(summary: &Summary) -> String {
    if summary.slo.as_ref().is_some_and(|result| result.reason == Some(Unmet::QueueGrows)) {
        return "Requests came faster than the server finished them. Lower the rate.".into();
    }
    let objectives = summary.slo.iter().flat_map(|result| &result.objectives);
    let mut missed =
        objectives.filter(|one| one.met.map_or(one.attainment < Some(1.0), |met| !met));
    let part = missed.next().and_then(|one| largest_part(summary, one.metric));
    let lead = "The server was slower than the SLOs allow, with no single fault to name.";
    joined([Some(lead.into()), part], " ")
}

/// The largest part of the latency that an SLO on `metric` limits, if the engine's steps show it.
pub(crate) fn largest_part(summary: &Summary, metric: SloMetric) -> Option<String> {
    let decoding_dominates = summary.deployment.breakdown.decode.map(|share| share.ms)
        > summary.latency_ms.ttft.map(|ttft| ttft.mean);
    let latency = match metric {
        SloMetric::Ttft | SloMetric::FirstAnswer => "TTFT",
        SloMetric::E2e if !decoding_dominates => "TTFT",
        _ => "TPOT",
    };
    let causes = causes(summary).into_iter().find(|causes| causes.latency == latency)?;
    let &(cause, ms) = causes.parts.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(format!(
        "The largest part of mean {latency} is {}: {} of {} (inferred).",
        cause.phrase(),
        percent((ms / causes.total * 100.0).round() / 100.0),
        time(causes.total)
    ))
}

fn unusable(summary: &Summary) -> Option<String> {
    if summary.has_only_failed() {
        return Some("No request succeeded.".into());
    }
    let invalid = summary.findings.iter().filter(|finding| finding.severity == Severity::Invalid);
    let codes = joined(invalid.map(|finding| Some(finding.code.to_string())), ", ");
    (!codes.is_empty()).then(|| format!("Do not quote this run: {codes}."))
}

fn failures(summary: &Summary) -> Option<String> {
    let requests = &summary.requests;
    (requests.failed > 0).then(|| {
        format!(
            "{} of {} failed.",
            whole(requests.failed as f64),
            counted(requests.total, "request")
        )
    })
}

fn held(summary: &Summary) -> Option<String> {
    let rate = number(summary.throughput.held_requests_per_s?);
    Some(format!("The load held {rate} requests per second until the last was sent."))
}

fn speed(summary: &Summary) -> Option<String> {
    let all = &summary.latency_stats;
    let has_medians =
        [all.ttft, all.tpot, all.e2e].into_iter().flatten().all(|one| one.p50.is_some());
    let usual = |figures: Option<tokentime_record::Statistics>| {
        figures.and_then(|one| if has_medians { one.p50 } else { one.mean }).map(time)
    };
    let (got, took) =
        if summary.prediction.is_some() { ("would get", "would take") } else { ("got", "took") };
    let latency = match (usual(all.ttft), usual(all.tpot), usual(all.e2e)) {
        (Some(first), Some(each), _) => {
            Some(format!("{got} its first token after {first}, and then one every {each}"))
        }
        (Some(first), None, _) => Some(format!("{got} its first token after {first}")),
        (None, _, whole) => whole.map(|whole| format!("{took} {whole}")),
    };
    let test = summary.imported.as_ref().and_then(|file| file.origin.test.as_ref());
    let kind = if has_medians { "A typical" } else { "The mean" };
    let rates = [
        (summary.throughput.output_tokens_per_s, "output tokens"),
        (summary.throughput.requests_per_s, "requests"),
        (summary.throughput.audio_seconds_per_s, "seconds of audio"),
        (summary.throughput.total_tokens_per_s.filter(|_| test.is_some()), "tokens"),
    ];
    let rate = |(rate, of): (Option<f64>, &str)| {
        Some(format!("{} {of}", number(rate.filter(|&rate| rate > 0.0)?)))
    };
    let rates = Vec::from_iter(rates.into_iter().filter_map(rate));
    let rates = rates.split_last().map(|(last, others)| match others {
        [] => last.clone(),
        _ => format!("{} and {last}", others.join(", ")),
    });
    let what = test.map_or("request".into(), |test| format!("repetition of {test}"));
    let sentences = [
        latency.map(|text| format!("{kind} {what} {text}.")),
        held(summary).or(rates.map(|text| format!("In all: {text} per second."))),
    ];
    Some(joined(sentences, " ")).filter(|text| !text.is_empty())
}
