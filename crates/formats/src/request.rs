//! Builds the record of a request that succeeded or failed.

use serde_json::Value;
use tokentime_record::{CountSource, ErrorKind, Failure, Request, RunTime, Status};

use crate::values::{count, truncated};

/// A request that succeeded, with the counts that its file gives.
pub(crate) fn success(
    sent: RunTime,
    end: RunTime,
    input: Option<u32>,
    output: Option<u32>,
) -> Request {
    Request {
        due: sent,
        sent: Some(sent),
        end,
        input_tokens: input,
        input_source: input.map(|_| CountSource::Server),
        output_tokens: output,
        output_source: output.map(|_| CountSource::Server),
        ..Request::default()
    }
}

/// Tools keep only the text of an error, often a whole traceback, so its kind is a guess.
pub(crate) fn mark_failed(request: &mut Request, text: &str) {
    let lower = text.to_lowercase();
    let last_line = text.lines().rfind(|line| !line.trim().is_empty());
    let signs = [
        ("timeout", ErrorKind::Timeout),
        ("cannot connect", ErrorKind::Connect),
        ("valid chunk", ErrorKind::Empty),
        ("no output", ErrorKind::Empty),
        ("traceback", ErrorKind::Protocol),
    ];
    let kind = signs
        .iter()
        .find(|(sign, _)| lower.contains(sign))
        .map_or(ErrorKind::Status, |sign| sign.1);
    request.status = Status::Failed;
    request.error = Some(Failure::new(kind, truncated(last_line.unwrap_or_default())));
    request.first_token = None;
    request.first_answer = None;
    request.gaps = Vec::new();
    request.output_tokens = None;
    request.output_source = None;
}

/// For a failed request. A `code` that is no number, such as -1 for none, is ignored.
pub(crate) fn set_http_status(request: &mut Request, code: &Value) {
    if let Some(failure) = &mut request.error {
        failure.http_status = count(code).and_then(|code| code.try_into().ok());
    }
}
