//! The files of trtllm-bench's `--request_json` and `--output_json`.

use serde_json::{Value, json};
use tokentime_input::Budget;
use tokentime_record::{Detail, Nanos, ReadError, Request, RunTime, TextHash};

use super::write::passes;
use crate::imported::ImportedRun;
use crate::measured::{Measured, MeasuredRequest};
use crate::memory::reserve_request;
use crate::request::{mark_failed, success};
use crate::values::count;

pub(crate) fn read_requests(
    records: &[Value],
    skip: &mut dyn FnMut(&str),
    budget: &Budget,
) -> Option<ImportedRun> {
    records.first()?.get("start_timestamp")?;
    let speculates = records
        .iter()
        .any(|record| steps(record).zip(output(record)).is_some_and(|(steps, n)| steps + 1 < n));
    let read = |record| {
        let request = request(record, speculates);
        if request.is_none() {
            skip("a record with no start or no end");
        }
        request
    };
    let mut requests: Vec<Request> = records
        .iter()
        .filter_map(read)
        .take_while(|request| reserve_request(budget, request))
        .collect();
    if requests.is_empty() {
        return None;
    }
    requests.sort_by_key(|request| request.sent);
    let mut imported = ImportedRun::new("trtllm-bench requests");
    imported.origin.has_starts = true;
    if requests.iter().all(|request| request.first_token.is_none()) {
        imported.add_note("It did not stream, so its time_to_first_token of 0 and its intertoken_latency mean nothing, and are left out.");
        imported.note_missing("TTFT and TPOT: run it with --streaming.");
    }
    imported.note_missing("The gaps between tokens.");
    imported.set_all_requests(requests);
    Some(imported)
}

fn output(record: &Value) -> Option<u32> {
    count(&record["num_total_output_tokens"]).or(count(&record["output_tokens"]))
}

/// Passes after the prefill. Without speculation some versions leave it at zero.
fn steps(record: &Value) -> Option<u32> {
    count(&record["decode_iteration"]).filter(|&steps| (1..u32::MAX).contains(&steps))
}

fn request(record: &Value, speculates: bool) -> Option<Request> {
    let instant = |key: &str| record[key].as_u64().map(RunTime::new);
    let (sent, end) = (instant("start_timestamp")?, instant("end_timestamp")?);
    let mut request = success(sent, end, count(&record["num_input_tokens"]), output(record));
    request.first_token = instant("first_token_timestamp").filter(|&first| first > RunTime::START);
    request.detail = Detail::Ends;
    request.streamed = request.first_token.is_some();
    request.server.draft_steps = steps(record).filter(|_| speculates);
    request.reply = record["output"].as_str().map(String::from);
    request.reply_hash = request.reply.as_deref().filter(|text| !text.is_empty()).map(TextHash::of);
    if count(&record["error_tokens"]) > Some(0) || request.output_tokens == Some(0) {
        mark_failed(&mut request, "the engine reported an error, or gave no output");
    }
    Some(request)
}

/// The successes, in nanoseconds and tokens per nanosecond. `None` unless the run has start times.
pub fn trtllm_requests(run: &Measured) -> Result<Option<Value>, ReadError> {
    let mut replies = run.replies()?;
    let has_starts = run.requests.first().is_some_and(|timed| timed.row.has_start);
    let records = run.successes().map(|timed| record(run, timed, replies.remove(&timed.row.index)));
    Ok(has_starts.then(|| records.collect()))
}

fn record(run: &Measured, timed: &MeasuredRequest, reply: Option<String>) -> Value {
    let row = timed.row;
    let nanos = |span: Option<Nanos>| span.map(Nanos::get);
    let per_nano = |tokens: Option<u32>, span| {
        Some(f64::from(tokens?) / nanos(span).filter(|&ns| ns > 0)? as f64)
    };
    json!({
        "id": row.index,
        "num_input_tokens": row.input_tokens,
        "error_tokens": 0,
        "start_timestamp": row.sent,
        "first_token_timestamp": row.first_token.map_or(json!(-1), |first| json!(first)),
        "end_timestamp": row.done,
        "decode_iteration": passes(run, timed).map(|passes| passes - 1),
        "num_total_output_tokens": row.output_tokens,
        "num_generated_tokens": timed.tokens_after_first(),
        "output_tokens": row.output_tokens,
        "output": reply,
        "end_to_end_latency": nanos(row.e2e()),
        "time_to_first_token": nanos(row.ttft()),
        "generation_time": nanos(timed.decode()),
        "intertoken_latency": timed.tpot_ms().map(|ms| ms * 1e6),
        "output_token_throughput": per_nano(row.output_tokens, row.e2e()),
        "generation_token_throughput": per_nano(timed.tokens_after_first(), timed.decode()),
    })
}

/// Each success's text by its id. `None` if the run kept no text.
pub fn trtllm_outputs(run: &Measured) -> Result<Option<Value>, ReadError> {
    let mut replies = run.replies()?;
    let text = |timed: &MeasuredRequest| {
        Some((timed.row.index.to_string(), Value::from(replies.remove(&timed.row.index)?)))
    };
    let texts = run.successes().map(text).collect::<Option<serde_json::Map<_, _>>>();
    Ok(texts.filter(|_| !run.requests.is_empty()).map(Value::from))
}
