//! Reads trtllm-serve's `/perf_metrics`, without building a tree of its JSON.

use tokentime_record::{Nanos, ServedRequest, ServerFigures};

use crate::json::{Cursor, JsonResult};
use crate::usage::Reported;

const TIMES: [&str; 3] = ["arrival_time", "first_scheduled_time", "first_token_time"];

/// The requests that have all their times; `None` if `text` is not a JSON list.
pub fn served_requests(text: &str) -> Option<Vec<ServedRequest>> {
    if !text.trim_start().starts_with('[') {
        return None;
    }
    let mut requests = Vec::new();
    let walked = Cursor::new(text).array(|item| {
        requests.extend(read_request(item)?);
        Ok(())
    });
    walked.ok().map(|()| requests)
}

fn read_request(item: &mut Cursor) -> JsonResult<Option<ServedRequest>> {
    let mut times = [None; 3];
    let mut reported = Reported::default();
    item.object(|key, metrics| match key {
        "perf_metrics" => metrics.object(|key, part| match key {
            "timing_metrics" => read_times(part, &mut times),
            "speculative_decoding" => {
                part.object(|key, value| reported.read_speculation(key, value))
            }
            _ => part.skip(),
        }),
        _ => metrics.skip(),
    })?;
    let [Some(arrived), Some(scheduled), Some(first_token)] = times else { return Ok(None) };
    let ServerFigures { drafted_tokens, accepted_tokens, .. } = reported.server;
    Ok(Some(ServedRequest { arrived, scheduled, first_token, drafted_tokens, accepted_tokens }))
}

fn read_times(timing: &mut Cursor, times: &mut [Option<Nanos>; 3]) -> JsonResult {
    timing.object(|key, value| {
        let seconds = value.raw()?.number();
        if let Some(position) = TIMES.iter().position(|name| *name == key) {
            times[position] = seconds.and_then(|secs| Nanos::from_millis_f64(secs * 1e3));
        }
        Ok(())
    })
}
