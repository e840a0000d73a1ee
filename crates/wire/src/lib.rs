//! Bytes and time in, events out: HTTP/1.1, server-sent events and the servers' APIs.
//! Sockets and clocks belong to the caller.

mod api;
mod budget;
mod chunk;
mod content;
mod counting;
mod error_code;
mod events;
mod facts;
mod fields;
mod form;
mod hidden;
pub mod http;
mod incoming;
mod json;
mod json_text;
mod logprobs;
mod metrics;
mod prometheus;
mod provider;
mod reply;
mod request;
mod server_error;
mod server_timing;
mod sse;
mod structured;
mod tool_calls;
mod trace;
mod usage;

use tokentime_record::{ErrorKind, Failure};

pub use api::{APIS, Dialect, Framing, Input, Takes};
pub use budget::MemoryBudget;
pub use fields::{Field, Fields};
pub use incoming::{Incoming, prompt_text};
pub use metrics::{MetricsReader, dcgm_samples, engine_settings, served_requests, server_of};
pub use provider::Provider;
pub use reply::{Outcome, Reply, Stamp};
pub use request::BodyTemplate;
pub use server_error::refusal;
pub use structured::Structure;
pub use tool_calls::CallPieces;
pub use trace::Trace;

/// The longest event, or reply that is not streamed.
const MAX_EVENT_BYTES: usize = 64 << 20;

fn protocol(message: impl Into<String>) -> Failure {
    Failure::new(ErrorKind::Protocol, message)
}

/// Empties a buffer for the next event, and frees the room that an unusually large one took.
fn recycle(buffer: &mut Vec<u8>) {
    const KEPT_BYTES: usize = 1 << 20;
    buffer.clear();
    buffer.shrink_to(KEPT_BYTES);
}
