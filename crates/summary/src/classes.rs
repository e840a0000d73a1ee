//! Each class's own figures and verdict. The diagnosis is of the server, so it is made once, for all.

use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_analysis::{Latencies, Requests, SloResult, Throughput, Tokens, Unmet};
use tokentime_record::{ReadError, Run, Statistics};

use crate::{Summary, analyse};

#[derive(Debug, Serialize)]
pub struct ClassFigures {
    pub requests: Requests,
    pub tokens: Tokens,
    pub latency_ms: Latencies<Statistics>,
    pub throughput: Throughput,
    pub slo: Option<SloResult>,
}

pub(crate) fn add_to(summary: &mut Summary, run: &Run) -> Result<(), ReadError> {
    let mut classes = BTreeMap::new();
    // What is wrong with the whole run is wrong with each of its parts.
    let of_all = [
        (Unmet::BrokenAnswers, summary.has_broken_answers()),
        (Unmet::Invalid, !summary.is_valid()),
    ];
    for (name, own) in run.of_classes()? {
        let mut figures = analyse(&own)?.summary.figures;
        if let Some((slo, &(reason, _))) =
            figures.slo.as_mut().zip(of_all.iter().find(|(_, holds)| *holds))
        {
            slo.decide(Some(reason));
        }
        classes.insert(
            name,
            ClassFigures {
                requests: figures.requests,
                tokens: figures.tokens,
                latency_ms: figures.latency_stats,
                throughput: figures.throughput,
                slo: figures.slo,
            },
        );
    }
    if !classes.is_empty() {
        summary.slo = overall(&classes);
        summary.classes = Some(classes);
    }
    Ok(())
}

/// That of the class that did worst, with the goodput of all that have one.
fn overall(classes: &BTreeMap<String, ClassFigures>) -> Option<SloResult> {
    let all = || classes.values().filter_map(|class| class.slo.as_ref());
    let rank = |own: &SloResult| (own.met != Some(false), own.met.is_some(), own.attainment);
    let worst = all().reduce(|worst, own| if rank(own) < rank(worst) { own } else { worst })?;
    Some(SloResult {
        goodput_requests_per_s: all().map(|own| own.goodput_requests_per_s).sum(),
        goodput_output_tokens_per_s: all().map(|own| own.goodput_output_tokens_per_s).sum(),
        ..worst.clone()
    })
}
