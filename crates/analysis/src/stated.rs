//! Makes figures of totals, where there are no requests to count: another tool's summary, or a server's counters.

use tokentime_record::{CountSource, Counts, Origin, Run, Stated, Statistics};

use crate::distribution::ratio;
use crate::figures::SCHEMA;
use crate::scan::Scan;
use crate::{
    Batch, Concurrency, Cost, Figures, Latencies, Requests, RunOutcome, SloResult, Throughput,
    Tokens,
};

pub(crate) fn of_file(run: &Run, origin: &Origin) -> Figures {
    // If replies came all at once, the times between their tokens are not the engine's.
    let of_streams = |all: Option<Statistics>| all.filter(|_| !origin.came_whole);
    let (tpot_ms, itl_ms) = (of_streams(origin.stated.tpot_ms), of_streams(origin.stated.itl_ms));
    let stated = Stated { tpot_ms, itl_ms, ..origin.stated.clone() };
    Figures { complete: origin.skipped.is_empty(), ..figures(run, &stated, origin.counts) }
}

/// Every figure that is not stated, or implied, is absent.
pub(crate) fn figures(run: &Run, stated: &Stated, counts: Counts) -> Figures {
    let throughput = throughput(stated);
    let latency_stats = latencies(stated);
    let mean_tpot_ms = latency_stats.tpot.and_then(|tpot| tpot.mean);
    Figures {
        schema: SCHEMA,
        complete: true,
        simulated: run.manifest.server.simulated,
        prediction: None,
        duration_s: stated.duration_s,
        rate_seconds: None,
        requests: requests(stated, counts),
        histograms: None,
        errors: Vec::new(),
        finish_reasons: None,
        tokens: tokens(stated),
        batch: Batch::from_stated(stated, throughput.output_tokens_per_s, mean_tpot_ms),
        tool_calls: None,
        json_replies: None,
        cost: Cost::of(&run.manifest, &throughput),
        throughput,
        concurrency: Concurrency { mean: stated.mean_concurrency, peak: None },
        latency_ms: Latencies::default(),
        itl_percentile_error: None,
        answers: None,
        groups: Vec::new(),
        steady: None,
        stalls: None,
        slo: SloResult::of(run, &[], &latency_stats, None),

        latency_stats,
        served_by: None,
        server: None,
        prefill_server: None,
        gpu: None,
        gpu_share: None,
        timing: None,
        outcome: RunOutcome::of(run, &Scan::default()),
        imported: None,
        run: run.manifest.clone(),
    }
}

fn requests(stated: &Stated, known: Counts) -> Requests {
    let ok = stated.ok.unwrap_or(0);
    let failed = stated.failed.unwrap_or(0);
    let unfinished = stated.unfinished.unwrap_or(0);
    let total = ok.saturating_add(failed).saturating_add(unfinished);
    Requests { total, ok, failed, cancelled: 0, unfinished, known }
}

fn tokens(stated: &Stated) -> Tokens {
    let per_request = |total: Option<u64>| ratio(total? as f64, stated.ok? as f64);
    Tokens {
        input: stated.input_tokens,
        output: stated.output_tokens,
        hidden: None,
        source: stated.output_tokens.map(|_| CountSource::Server),
        estimated_requests: 0,
        input_per_request: per_request(stated.input_tokens),
        output_per_request: per_request(stated.output_tokens),
        asked_input_per_request: None,
        audio_seconds_per_request: None,
    }
}

fn throughput(stated: &Stated) -> Throughput {
    let per_second = |amount: Option<u64>| ratio(amount? as f64, stated.duration_s?);
    let total_tokens = stated
        .input_tokens
        .zip(stated.output_tokens)
        .map(|(input, output)| input.saturating_add(output));
    Throughput {
        requests_per_s: stated.requests_per_s.or(per_second(stated.ok)),
        output_tokens_per_s: stated.output_tokens_per_s.or(per_second(stated.output_tokens)),
        total_tokens_per_s: stated.total_tokens_per_s.or(per_second(total_tokens)),
        peak_output_tokens_per_s: None,
        held_requests_per_s: None,
        audio_seconds_per_s: None,
    }
}

fn latencies(stated: &Stated) -> Latencies<Statistics> {
    Latencies {
        ttft: stated.ttft_ms,
        tpot: stated.tpot_ms,
        itl: stated.itl_ms,
        e2e: stated.e2e_ms,
        per_token: stated.per_token_ms,
        client_wait: stated.client_wait_ms,
        ..Latencies::default()
    }
}
