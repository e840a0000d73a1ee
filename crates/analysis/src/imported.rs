//! Fills a summary from what another tool's file states, and finds where that tool and we differ.

use serde::Serialize;
use tokentime_record::{CountSource, Origin, Statistics};

use crate::distribution::ratio;
use crate::{Batch, Summary};

/// Files round their figures, and time their runs from a little outside the requests.
const TOLERANCE: f64 = 0.002;

#[derive(Debug, Serialize)]
pub struct Imported {
    #[serde(flatten)]
    pub origin: Origin,
    /// Where the file's own summary is not what its requests give under our definitions.
    pub differences: Vec<Difference>,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub figure: &'static str,
    pub stated: f64,
    pub ours: f64,
}

pub(crate) fn apply(origin: &Origin, summary: &mut Summary) {
    let differences = if origin.covers_run { differences(origin, summary) } else { Vec::new() };
    if !origin.covers_run {
        take_totals(origin, summary);
        take_latencies(origin, summary);
    }
    summary.requests.known = origin.counts;
    summary.complete = origin.skipped.is_empty();
    summary.imported = Some(Imported { origin: origin.clone(), differences });
}

fn take_totals(Origin { stated, .. }: &Origin, summary: &mut Summary) {
    let Summary { requests, tokens, throughput, .. } = summary;
    [requests.ok, requests.failed, requests.unfinished] =
        [stated.ok, stated.failed, stated.unfinished].map(Option::unwrap_or_default);
    requests.total =
        requests.ok.saturating_add(requests.failed).saturating_add(requests.unfinished);
    (tokens.input, tokens.output) = (stated.input_tokens, stated.output_tokens);
    tokens.source = tokens.output.map(|_| CountSource::Server);
    [tokens.input_per_request, tokens.output_per_request] =
        [tokens.input, tokens.output].map(|all| ratio(all? as f64, stated.ok? as f64));

    let per_second = |amount: Option<u64>| ratio(amount? as f64, stated.duration_s?);
    let both = tokens.input.zip(tokens.output).map(|(input, output)| input.saturating_add(output));
    throughput.requests_per_s = stated.requests_per_s.or(per_second(stated.ok));
    throughput.output_tokens_per_s = stated.output_tokens_per_s.or(per_second(tokens.output));
    throughput.total_tokens_per_s = stated.total_tokens_per_s.or(per_second(both));
    summary.concurrency.mean = stated.mean_concurrency;
    summary.batch = Batch::stated(stated, throughput.output_tokens_per_s);
}

fn take_latencies(Origin { stated, .. }: &Origin, summary: &mut Summary) {
    let known = &mut summary.known_ms;
    (known.ttft, known.tpot, known.itl) = (stated.ttft_ms, stated.tpot_ms, stated.itl_ms);
    (known.e2e, known.per_token) = (stated.e2e_ms, stated.per_token_ms);
    known.client_wait = stated.client_wait_ms;
}

fn differences(Origin { stated, .. }: &Origin, summary: &Summary) -> Vec<Difference> {
    let (ours, count) = (&summary.known_ms, |count: Option<u64>| count.map(|count| count as f64));
    let mean = |figures: Option<Statistics>| figures?.mean;
    let pairs = [
        ("successes", count(stated.ok), Some(summary.requests.ok as f64)),
        ("output tokens", count(stated.output_tokens), count(summary.tokens.output)),
        ("output tokens/s", stated.output_tokens_per_s, summary.throughput.output_tokens_per_s),
        ("mean TTFT", mean(stated.ttft_ms), mean(ours.ttft)),
        ("mean TPOT", mean(stated.tpot_ms), mean(ours.tpot)),
        ("mean ITL", mean(stated.itl_ms), mean(ours.itl)),
        ("mean end to end", mean(stated.e2e_ms), mean(ours.e2e)),
    ];
    let differs = |(figure, stated, ours): (_, Option<f64>, Option<f64>)| {
        let (stated, ours) = stated.zip(ours)?;
        ((stated - ours).abs() > TOLERANCE * ours).then_some(Difference { figure, stated, ours })
    };
    pairs.into_iter().filter_map(differs).collect()
}
