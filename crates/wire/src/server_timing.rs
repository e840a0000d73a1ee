//! Reads TensorRT-LLM's times for one request. A whole reply has them in a `Server-Timing` header,
//! and a stream has the same text in an event after its end.

use tokentime_record::{Nanos, ServerFigures};

use crate::chunk::set;
use crate::json::{Cursor, Raw};

pub(crate) const HEADER: &str = "Server-Timing";

/// Each time runs from the request's arrival in the engine. A disaggregated server names its times
/// after its workers, and they are left out: they do not say where the first token waited.
pub(crate) fn of_items<'a>(items: impl Iterator<Item = &'a str>) -> ServerFigures {
    let (mut scheduled, mut first_token, mut last_token) = (None, None, None);
    for item in items {
        let mut parts = item.split(';').map(str::trim);
        let time = match parts.next() {
            Some("server_queue") => &mut scheduled,
            Some("server_ttft") => &mut first_token,
            Some("server_e2e") => &mut last_token,
            _ => continue,
        };
        let millis = parts.find_map(|part| part.strip_prefix("dur=")?.parse().ok());
        *time = millis.and_then(Nanos::from_millis_f64);
    }
    let between = |from: Option<Nanos>, to: Option<Nanos>| to?.checked_sub(from?);
    ServerFigures {
        queue: scheduled,
        prefill: between(scheduled, first_token),
        decode: between(first_token, last_token),
        ..ServerFigures::default()
    }
}

/// `None` for any other event.
pub(crate) fn of_event(data: &[u8]) -> Option<ServerFigures> {
    let mut list = None;
    Cursor::document(str::from_utf8(data).ok()?, |key, cursor| match key {
        HEADER => set(&mut list, cursor, Raw::string_content),
        _ => cursor.skip(),
    })
    .ok()?;
    Some(of_items(list?.split(',')))
}
