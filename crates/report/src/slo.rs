//! SLOs and their results, in words.

use tokentime_analysis::{Objective, SloResult, Unmet};
use tokentime_record::{Slo, SloMetric};

use crate::format::{joined, percent, time};

/// What it limits, such as `p99 TTFT`.
pub(crate) fn subject(slo: &Slo) -> String {
    let name = match slo.metric {
        SloMetric::Ttft => "TTFT",
        SloMetric::FirstAnswer => "first answer",
        SloMetric::E2e => "end to end",
        SloMetric::Tpot => "TPOT",
        SloMetric::Itl if slo.statistic.is_none() => "longest gap",
        SloMetric::Itl => "ITL",
    };
    joined([slo.statistic.map(String::from), Some(name.into())], " ")
}

pub(crate) fn describe(slo: &Slo) -> String {
    format!("{} ≤ {}", subject(slo), slo.limit)
}

/// The statistic that it limits, or else the share of requests that met it.
pub(crate) fn figure(objective: &Objective) -> Option<String> {
    match objective.statistic {
        Some(_) => {
            objective.value_ms.map(|ms| if ms.is_finite() { time(ms) } else { "failures".into() })
        }
        None => objective.attainment.map(percent),
    }
}

/// The verdict in a word or two.
pub(crate) fn word(result: &SloResult) -> &'static str {
    result.met.map_or("Not judged", |met| if met { "Met" } else { "MISSED" })
}

/// Why the verdict is not that they were met, as a clause.
pub fn why_unmet(result: &SloResult) -> Option<String> {
    Some(match result.reason? {
        Unmet::Statistic => format!("the run missed {}", statistics(result, Some(false))),
        Unmet::Attainment => match result.attainment {
            Some(share) if share < result.required_attainment => format!(
                "{} of requests met the SLOs, and {} had to",
                percent(share),
                percent(result.required_attainment)
            ),
            _ => format!(
                "under {} of the requests that ended were good",
                percent(result.required_attainment)
            ),
        },
        Unmet::QueueGrows => {
            "the server does not keep up with this load, so a longer run would miss them".into()
        }
        Unmet::BrokenAnswers => "the answers are broken, however quick they were".into(),
        Unmet::NotMeasured => "this run did not measure what the SLOs limit".into(),
        Unmet::Invalid => "this run must not be quoted".into(),
        Unmet::Partial => "this run is partial".into(),
        Unmet::Inconclusive => "this point cannot tell whether its load meets them".into(),
    })
}

/// The verdict comes first.
pub(crate) fn result(result: &SloResult) -> String {
    let listed = |met: Option<bool>, lead: &str| {
        Some(statistics(result, met))
            .filter(|list| !list.is_empty())
            .map(|list| format!("{lead}: {list}."))
    };
    let each = of_each_request(result);
    let lead = match result.reason {
        None | Some(Unmet::Statistic) => None,
        Some(Unmet::Attainment)
            if result.attainment < Some(result.required_attainment) && each.is_some() =>
        {
            Some(format!(
                "MISSED, since {} of requests must meet them.",
                percent(result.required_attainment)
            ))
        }
        Some(_) => why_unmet(result).map(|why| format!("{}: {why}.", word(result))),
    };
    let within = if result.met == Some(true) { "Met" } else { "Within the limit" };
    let over = if result.met == Some(false) { "MISSED" } else { "Over the limit" };
    let parts = [
        lead,
        listed(Some(false), over),
        each,
        listed(Some(true), within),
        listed(None, "Not measured"),
    ];
    joined(parts, " ")
}

fn statistics(result: &SloResult, met: Option<bool>) -> String {
    let chosen = result.objectives.iter().filter(|one| one.statistic.is_some() && one.met == met);
    joined(chosen.map(|one| Some(with_figure(one))), ", ")
}

fn with_figure(objective: &Objective) -> String {
    let figure = figure(objective).map(|figure| format!(" ({figure})"));
    describe(&objective.slo) + &figure.unwrap_or_default()
}

fn of_each_request(result: &SloResult) -> Option<String> {
    let each = Vec::from_iter(result.objectives.iter().filter(|one| one.statistic.is_none()));
    let list =
        |text: fn(&Objective) -> String| joined(each.iter().map(|one| Some(text(one))), " and ");
    let limits = list(|one| describe(&one.slo));
    Some(match (result.attainment, each.len()) {
        (_, 0) => return None,
        // The share that met them all then counts that limit too.
        _ if result.missed_statistics().next().is_some() => {
            format!("The share of requests within each other limit: {}.", list(with_figure))
        }
        (None, _) => format!("Not measured in every request: {limits}."),
        (Some(1.0), _) => format!("100% of requests met {limits}."),
        (Some(share), 1) => {
            format!("{} of requests met {limits}; the rest missed it.", percent(share))
        }
        (Some(share), _) => {
            format!("{} of requests met all of {}.", percent(share), list(with_figure))
        }
    })
}
