//! Reads how long a server asks a client to wait, as OpenAI's and Anthropic's SDKs do.

use std::time::SystemTime;

use tokentime_record::{Failure, Nanos, Refusal};
use tokentime_wire::http::Head;

/// The wait that the response of `failure` asks for. There is none where waiting cannot help.
pub(crate) fn retry_after(failure: &Failure, head: &Head, now: SystemTime) -> Option<Nanos> {
    let is_temporary = match failure.refusal() {
        Some(refusal) => refusal == Refusal::Overload,
        None => matches!(head.status, 408 | 409 | 413 | 500..),
    };
    if !is_temporary {
        return None;
    }
    let number = |name: &str, unit_ms: f64| {
        Nanos::from_millis_f64(head.header(name)?.trim().parse::<f64>().ok()? * unit_ms)
    };
    let until_date = || {
        // Use the server's clock if it sends a `Date`, because ours may be set differently.
        let now = head.header("date").and_then(date).unwrap_or(now);
        date(head.header("retry-after")?)?.duration_since(now).ok().map(Nanos::from)
    };
    number("retry-after-ms", 1.0)
        .or_else(|| number("retry-after", 1e3))
        .or_else(until_date)
        .filter(|&wait| wait > Nanos::ZERO)
}

fn date(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(text).ok()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokentime_wire::http::{Parser, Part};

    use super::*;

    /// It is now 08:49:30 on the day of RFC 9110's example.
    fn wait_ms(status: u16, headers: &str, body: &str) -> Option<f64> {
        let response = format!("HTTP/1.1 {status} X\r\n{headers}\r\n\r\n");
        let Ok(Some(Part::Head(head))) = Parser::response().next(&mut response.as_bytes()) else {
            panic!("no head in {response}")
        };
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(784_111_770);
        retry_after(&tokentime_wire::refusal(&head, body.as_bytes()), &head, now).map(Nanos::millis)
    }

    #[test]
    fn every_form_of_the_header_is_read() {
        for (headers, want) in [
            ("Retry-After: 2", Some(2000.0)),
            ("retry-after: 0.25", Some(250.0)),
            ("Retry-After: 2\r\nretry-after-ms: 1500", Some(1500.0)),
            ("Retry-After: 2\r\nretry-after-ms: soon", Some(2000.0)),
            ("Retry-After: Sun, 06 Nov 1994 08:49:37 GMT", Some(7000.0)),
            ("Retry-After: Sunday, 06-Nov-94 08:49:37 GMT", Some(7000.0)),
            ("Retry-After: Sun Nov  6 08:49:37 1994", Some(7000.0)),
            (
                "Retry-After: Sun, 06 Nov 1994 07:00:03 GMT\r\nDate: Sun, 06 Nov 1994 07:00:00 GMT",
                Some(3000.0),
            ),
            ("Retry-After: Sun, 06 Nov 1994 08:49:00 GMT", None),
            ("Retry-After: 0", None),
            ("Retry-After: -1", None),
            ("Retry-After: NaN", None),
            ("Retry-After: soon", None),
            ("Other: 1", None),
        ] {
            assert_eq!(wait_ms(429, headers, ""), want, "{headers}");
        }
    }

    #[test]
    fn there_is_no_wait_for_a_failure_that_will_not_pass() {
        let no_quota = r#"{"error":{"message":"No.","code":"insufficient_quota"}}"#;
        for (status, body, waits) in [
            (503, "", true),
            (529, "", true),
            (502, "", true),
            (401, "", false),
            (402, "", false),
            (429, no_quota, false),
        ] {
            assert_eq!(wait_ms(status, "Retry-After: 1", body).is_some(), waits, "{status} {body}");
        }
    }
}
