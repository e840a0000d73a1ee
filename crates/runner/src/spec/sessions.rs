//! How sessions are replayed and routed.

use tokentime_record::Nanos;

use crate::settings::{Content, switch, text, time};

/// The settings that can make a run's requests into sessions.
pub(super) const MAKE_SESSIONS: &[&str] = &["turns", "preset", "dataset", "trace"];

crate::settings! {
    pub struct SessionSpec under "Sessions" {
        /// Replay each of the dataset's conversations one reply at a time, with its own earlier
        /// replies [default: only those with tool results]
        replay: bool = switch().requires("dataset").needs_server();
        /// Cut each pause between a session's turns to this
        max_think_time: Option<Nanos> = time().requires_any(MAKE_SESSIONS).needs_server();
        /// Start the first sessions at a later turn, with their contexts sent in the warm-up, so
        /// that the load is steady from the start
        start_part_way: bool =
            switch().requires_any(MAKE_SESSIONS).conflicts(&["rate", "batch"]).needs_server();
        /// Name each request's session in this header, for a router to be sticky on
        session_header: Option<String> = text("NAME", Content::Public).needs_server();
    }
}
