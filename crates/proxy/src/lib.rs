//! Stands between other clients and one server.
//!
//! One thread passes bytes on, and copies them into a bounded queue. Another reads that queue and
//! makes the record, so nothing that it does, or fails to do, can hold a request up.

mod forward;
mod queue;
mod recorder;
mod serving;
mod upstream;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use tokentime_net::Clock;

pub use recorder::{Recorder, Sink};
pub use serving::{Serving, listen, serve_page};
pub use upstream::Upstream;

/// Requests pass until the first is dropped. The second is to be polled on another thread.
pub fn start(
    listener: TcpListener,
    upstream: Upstream,
    clock: Clock,
) -> io::Result<(Serving, Recorder)> {
    let queue = Arc::new(queue::Queue::default());
    let shared = Arc::new(forward::Shared { upstream, queue: queue.clone(), clock });
    let serving = Serving::start(listener, move |client| forward::serve(client, shared.clone()))?;
    Ok((serving, Recorder::new(queue)))
}
