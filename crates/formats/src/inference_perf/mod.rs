//! inference-perf's lifecycle reports: a summary of a stage or of the whole run, and its requests.
//!
//! Before version 0.5 it took every line or event of a stream for a token. From 0.5 on it times the
//! events that have text, and repeats each time for every token that its tokenizer finds in that text.

mod requests;
mod summary;

pub(crate) use requests::read_requests;
pub(crate) use summary::read_summary;

const EVERY_EVENT_NOTE: &str = "Before version 0.5 it took every event of a stream for a token, and at first every empty line too. So the times between tokens are left out, and TTFT may end at an event with no text.";
