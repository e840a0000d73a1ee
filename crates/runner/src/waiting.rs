//! Lets a server finish what one point left, before the next starts.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokentime_engine::Plan;
use tokentime_record::Nanos;

const LOOK_EVERY: Duration = Duration::from_millis(200);

/// Waits until the server's metrics show no request, if they tell. Gives a note if they never do.
pub(crate) fn drain(plan: &Plan, limit: Nanos, interrupt: &AtomicBool) -> Option<String> {
    let began = Instant::now();
    let in_server = || {
        let left =
            plan.watches.iter().filter_map(|watch| watch.requests_in_server()).reduce(f64::max);
        left.filter(|&left| left > 0.0)
    };
    let mut left = in_server()?;
    let mut has_changed = false;
    while began.elapsed() < limit.into() && !interrupt.load(Ordering::Relaxed) {
        std::thread::sleep(LOOK_EVERY);
        let now = in_server()?;
        has_changed |= now != left;
        left = now;
    }
    // SGLang may leave its gauges as they were for 30 s after its last request.
    let caveat = if has_changed { "" } else { ", or that figure is out of date: it never changed" };
    Some(format!(
        "The server's metrics still showed {left} requests after a wait of {limit}, so it was not idle at the start{caveat}."
    ))
}
