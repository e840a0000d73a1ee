//! The per-request arrays of a detailed result.

use serde_json::Value;
use tokentime_analysis::Distribution;
use tokentime_record::{Counts, Load, Nanos, Request, RunTime, TextHash};

use crate::found::{Found, count, fail, items, seconds, success};

pub(super) fn add(result: &Value, found: &mut Found) {
    let (ttfts, origin) = (items(&result["ttfts"]), &mut found.origin);
    let timed = ttfts.len().min(items(&result["itls"]).len());
    let requests: Vec<Request> = (0..timed).map(|index| request(result, index)).collect();
    let is_full = |key: &str| {
        timed > 0 && items(&result[key]).iter().filter(|at| at.is_number()).count() == timed
    };
    let all_at_once = matches!(origin.load, Some(Load::Waves { .. }));
    origin.has_starts = is_full("start_times") || (all_at_once && timed > 0);
    origin.has_due = is_full("start_times") && is_full("queue_times");
    if timed == 0 || timed < ttfts.len() {
        // The arrays come before the statistics, so a file that is cut off has only them.
        if ttfts.len() == items(&result["output_lens"]).len() {
            let millis = ttfts.iter().filter_map(seconds).map(Nanos::millis).filter(|&ms| ms > 0.0);
            origin.stated.ttft_ms =
                origin.stated.ttft_ms.or(Distribution::of(millis).map(Into::into));
        }
        found.requests = requests;
        return;
    }
    origin.counts = Counts::All;
    let ok = requests.iter().filter(|request| request.error.is_none()).count() as u64;
    if let Some(empty) =
        origin.stated.ok.and_then(|stated| stated.checked_sub(ok)).filter(|&count| count > 0)
    {
        found.remark(format!("It counts {empty} replies with no output as successes with a TTFT of 0; here they failed."));
    }
    if (0..timed).any(|index| repeats_ttft(result, index)) {
        found.remark("This version puts each TTFT among the ITLs; it is taken out.");
    }
    match (is_full("start_times"), all_at_once) {
        (true, _) => {}
        (false, true) => found.remark("It has no start times. All requests were sent at once, so they are taken to have started together."),
        (false, false) => found.lack("Start times, which queueing and the batch view need; vLLM writes them since 2026."),
    }
    found.cover(requests);
}

fn repeats_ttft(result: &Value, index: usize) -> bool {
    let first = &result["itls"][index][0];
    // Both were read off the clock a moment apart.
    let apart = first.as_f64().zip(result["ttfts"][index].as_f64()).map(|(a, b)| (a - b).abs());
    result["date"].as_str().is_some_and(|date| date < "20240901")
        && apart.is_some_and(|apart| apart < 1e-4)
}

fn request(result: &Value, index: usize) -> Request {
    let of = |key: &str| &result[key][index];
    let wait = seconds(of("queue_times")).unwrap_or_default();
    let sent = RunTime::START + seconds(of("start_times")).unwrap_or_default();
    let end = sent + seconds(of("latencies")).unwrap_or_default();
    let mut request = success(sent, end, count(of("input_lens")), count(of("output_lens")));
    request.due = sent.earlier_by(wait);
    request.first_token =
        seconds(of("ttfts")).filter(|&ttft| ttft > Nanos::ZERO).map(|ttft| sent + ttft);
    let gaps = items(of("itls")).iter().skip(usize::from(repeats_ttft(result, index)));
    request.gaps = gaps.filter_map(seconds).map(Nanos::get).collect();
    request.end = request.last_token().unwrap_or(end);
    request.streamed = request.first_token.is_some();
    request.reply = of("generated_texts").as_str().map(String::from);
    request.reply_hash = request.reply.as_deref().filter(|text| !text.is_empty()).map(TextHash::of);
    (request.server.queue, request.server.prefill) =
        (seconds(of("server_queue_times")), seconds(of("server_ttfts")));
    let is_empty =
        request.first_token.is_none() && (end == sent || request.output_tokens == Some(0));
    match of("errors").as_str().filter(|error| !error.trim().is_empty()) {
        Some(error) => fail(&mut request, error),
        None if is_empty => fail(&mut request, "the reply had no output"),
        None => {}
    }
    request
}
