//! > On reused connections, 100% of the replies were held for about 40 ms at their start, so the first tokens came later than
//! > they were made. On a new connection, the first token came 9.0 ms after the headers. That is the pattern of Nagle's algorithm
//! > waiting for a delayed ACK: set TCP_NODELAY on the sockets of the server, or of its proxy.
//!
//! **What it means.** The server's kernel held the first tokens until the client acknowledged the headers. Linux delays that
//! acknowledgement by 40 ms on a connection that it has used before. Other clients that reuse connections see the same delay.
//!
//! **What to do.** Set `TCP_NODELAY` in the server, or in the proxy in front of it.
//!
//! **Rule.** One of these holds, for three or more replies on reused connections:
//!
//! - At least half have a wait of 38 to 50 ms after the headers or the first token, then one burst, and then single tokens.
//! - At least 80% have such a wait after the headers, and on new connections the median wait is 25 ms or less.
//!
//! A network round trip of more than a few milliseconds lengthens the wait, and then the rule does not see it.

use serde_json::json;

use crate::words::{duration, percent};
use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let delayed = case.deployment.events.delayed_ack?;
    let (share, new_connection_ms) = (delayed.share, delayed.new_connection_ms);
    let contrast = new_connection_ms.map_or(String::new(), |ms| {
        format!(" On a new connection, the first token came {} after the headers.", duration(ms))
    });
    let message = format!(
        "On reused connections, {} of the replies were held for about 40 ms at their start, so the first tokens came later than they were made.{contrast} That is the pattern of Nagle's algorithm waiting for a delayed ACK: set TCP_NODELAY on the sockets of the server, or of its proxy.",
        percent(share)
    );
    let evidence = json!({"share": share, "new_connection_ms": new_connection_ms});
    Some(Finding::warning(Code::NagleDelay, message, evidence))
}
