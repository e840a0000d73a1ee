//! `per_request_lifecycle_metrics.json`.

use serde_json::Value;
use tokentime_input::Budget;
use tokentime_record::{Detail, Request, RunTime};

use super::EVERY_EVENT_NOTE;
use crate::imported::ImportedRun;
use crate::memory::reserve_request;
use crate::request::{mark_failed, set_http_status, success};
use crate::values::{count, first_present, items, seconds};

pub(crate) fn read_requests(
    records: &[Value],
    skip: &mut dyn FnMut(&str),
    budget: &Budget,
) -> Option<ImportedRun> {
    let first = records.first()?;
    if ["start_time", "end_time", "error"].iter().any(|key| first.get(key).is_none()) {
        return None;
    }
    let mut requests = Vec::new();
    for record in records {
        match request(record) {
            Some(request) if reserve_request(budget, &request) => requests.push(request),
            Some(_) => return None,
            None => skip("a request whose times are missing or out of order"),
        }
    }
    requests.sort_by_key(|request| request.sent);
    let mut imported = ImportedRun::new("inference-perf requests");
    imported.origin.has_starts = true;
    if requests.iter().any(|request| request.streamed && request.detail == Detail::Ends) {
        imported.add_note(EVERY_EVENT_NOTE);
    }
    imported.add_note("Its request_latency ends with the response, and ours with the last token.");
    imported.note_missing(
        "The load, and where each stage starts. The figures are of all stages together.",
    );
    imported.set_all_requests(Some(requests).filter(|requests| !requests.is_empty())?);
    Some(imported)
}

fn instant(value: &Value) -> Option<RunTime> {
    Some(RunTime::START + seconds(value)?)
}

fn request(record: &Value) -> Option<Request> {
    let info = &record["info"];
    let reply = first_present(record, &["/info/response_metrics", "/info/response_info", "/info"]);
    let usage = &reply["server_usage"];
    let input = count(&usage["prompt_tokens"])
        .or(count(first_present(info, &["/request_metrics/text/input_tokens", "/input_tokens"])));
    let output = count(first_present(
        reply,
        &["/server_usage/completion_tokens", "/server_usage/output_tokens", "/output_tokens"],
    ));
    let sent = instant(&record["start_time"])?;
    let end = instant(&record["end_time"]).filter(|&end| end >= sent)?;
    let mut request = success(sent, end, input, output);
    match &record["error"] {
        Value::Null => read_events(&mut request, reply)?,
        error => read_error(&mut request, error),
    }
    Some(request)
}

/// `None` if the times are not in order.
fn read_events(request: &mut Request, reply: &Value) -> Option<()> {
    let has_token_events = reply.get("chunk_times").is_some();
    let list = &reply[if has_token_events { "chunk_times" } else { "output_token_times" }];
    let times: Vec<RunTime> = items(list).iter().map(instant).collect::<Option<_>>()?;
    let gaps = times.windows(2).map(|pair| Some(pair[1].since(pair[0])?.get()));
    let gaps: Vec<u64> = gaps.collect::<Option<_>>()?;
    request.first_token = times.first().copied();
    request.streamed = !times.is_empty();
    if has_token_events {
        request.gaps = gaps;
    } else if let Some(&last) = times.last() {
        request.detail = Detail::Ends;
        request.end = last;
    }
    request.first_token.is_none_or(|first| Some(first) >= request.sent).then_some(())
}

/// The type is such as `HTTP Error 429`, or an exception's name.
fn read_error(request: &mut Request, error: &Value) {
    let [kind, message] =
        ["error_type", "error_msg"].map(|key| error[key].as_str().unwrap_or_default());
    mark_failed(request, format!("{kind}: {message}").trim_matches([':', ' ']));
    set_http_status(request, &kind.rsplit(' ').next().into());
}
