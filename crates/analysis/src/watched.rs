//! The figures of a server that was only watched. They come from its counters and histograms.

use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_record::{
    Buckets, Counts, Histograms, Manifest, Run, Slo, SloMetric, Stated, Statistic, Statistics,
};

use crate::figures::is_complete;
use crate::{Caveat, Figures, Objective, ServerView, SloResult, ratio, stated};

/// A latency in milliseconds. Its mean is exact, and each percentile lies between two bounds. The
/// upper one is null in the histogram's last bucket.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Bucketed {
    pub count: u64,
    pub mean: f64,
    pub p50: [Option<f64>; 2],
    pub p90: [Option<f64>; 2],
    pub p99: [Option<f64>; 2],
}

impl Bucketed {
    fn of(buckets: &Buckets) -> Option<Self> {
        let [p50, p90, p99] = [0.5, 0.9, 0.99].map(|share| bounds_ms(buckets, share));
        Some(Self {
            count: buckets.count() as u64,
            mean: ratio(buckets.sum_s * 1e3, buckets.count())?,
            p50,
            p90,
            p99,
        })
    }
}

fn bounds_ms(buckets: &Buckets, share: f64) -> [Option<f64>; 2] {
    let (least, most) = buckets.bounds(share).unzip();
    [least, most.flatten()].map(|seconds| seconds.map(|own| own * 1e3))
}

pub(crate) fn figures(run: &Run, [server, prefill_server]: [Option<ServerView>; 2]) -> Figures {
    let whole = server.as_ref().filter(|own| own.caveat != Some(Caveat::SeveralServers));
    let samples = whole.map_or(&[][..], |own| &own.fresh_samples);
    let mut histograms = samples.last().map(|last| last.histograms.clone()).unwrap_or_default();
    if whole.is_some_and(|own| own.pool.is_some()) {
        // A decode server starts its clock after the prefill, and no server times the whole.
        histograms.retain(|latency, _| matches!(latency, SloMetric::Tpot | SloMetric::Itl));
    }
    let bucketed = BTreeMap::from_iter(
        histograms.iter().filter_map(|(&latency, own)| Some((latency, Bucketed::of(own)?))),
    );
    let mean = |latency| {
        bucketed.get(&latency).map(|own| Statistics {
            count: Some(own.count),
            mean: Some(own.mean),
            ..Statistics::default()
        })
    };
    let counts = samples.last().map(|last| last.counts).unwrap_or_default();
    let count = |count: Option<f64>| count.map(|own| own as u64);
    let stated = Stated {
        duration_s: server.as_ref().and_then(ServerView::seconds),
        ok: count(counts.requests),
        input_tokens: count(counts.input_tokens),
        output_tokens: count(counts.output_tokens),
        ttft_ms: mean(SloMetric::Ttft),
        tpot_ms: mean(SloMetric::Tpot),
        itl_ms: mean(SloMetric::Itl),
        e2e_ms: mean(SloMetric::E2e),
        ..Stated::default()
    };
    let known = if stated.ok.is_some() { Counts::Successes } else { Counts::None };
    let mut figures = Figures { server, prefill_server, ..stated::figures(run, &stated, known) };
    // Tokens are counted as they are made, and requests as they end.
    (figures.tokens.input_per_request, figures.tokens.output_per_request) = (None, None);
    figures.complete = is_complete(run, &figures.outcome);
    figures.slo = slo_result(&run.manifest, &histograms);
    figures.histograms = Some(bucketed);
    figures
}

fn slo_result(run: &Manifest, histograms: &Histograms) -> Option<SloResult> {
    let required_attainment = run.required_attainment();
    let objectives =
        Vec::from_iter(run.slos.iter().map(|&slo| objective(slo, required_attainment, histograms)));
    (!objectives.is_empty()).then_some(SloResult {
        met: None,
        reason: None,
        required_attainment,
        attainment: None,
        goodput_requests_per_s: None,
        goodput_output_tokens_per_s: None,
        objectives,
    })
}

/// A limit on each request is judged as one on the percentile that must meet it. A limit that lies
/// inside that percentile's bucket cannot be judged.
fn objective(mut slo: Slo, attainment: f64, histograms: &Histograms) -> Objective {
    // No histogram has each request's longest gap.
    if slo.metric != SloMetric::Itl {
        slo.statistic.get_or_insert(Statistic::Percentile((attainment * 1e6).round() / 1e4));
    }
    let (buckets, limit_ms) = (histograms.get(&slo.metric), slo.limit.millis());
    let value_ms = buckets
        .filter(|_| slo.statistic == Some(Statistic::Mean))
        .and_then(Bucketed::of)
        .map(|own| own.mean);
    let met = match slo.statistic.zip(buckets) {
        Some((Statistic::Percentile(percent), buckets)) => {
            match bounds_ms(buckets, percent / 100.0) {
                [_, Some(most)] if most <= limit_ms => Some(true),
                [Some(least), _] if least >= limit_ms => Some(false),
                _ => None,
            }
        }
        _ => value_ms.map(|ms| ms <= limit_ms),
    };
    Objective {
        metric: slo.metric,
        limit_ms,
        attainment: None,
        statistic: slo.statistic,
        value_ms,
        met,
        slo,
    }
}
