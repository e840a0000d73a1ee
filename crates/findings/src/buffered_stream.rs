//! > 100% of the replies came all at once, so their TTFT is really their end and their TPOT is unknown. Something on the way
//! > is buffering: measure the server directly, or turn buffering off (in nginx, proxy_buffering off).
//!
//! **What it means.** Something, usually a proxy, held tokens back and delivered them together. The token times are not the
//! engine's.
//!
//! **What to do.** Measure the server directly, or turn the proxy's buffering off.
//!
//! **Rule.** One of these holds:
//!
//! - At least 20% of the streamed replies came all at once. This is `invalid` if over half did. A reply came all at once if it
//!   was not streamed at all, or was one burst: four or more tokens, with a mean gap of at most 0.2 ms, in the last tenth of
//!   its latency.
//! - Most events came in bursts of three or more, at least 10 ms apart, and no speculation was detected. The events of a burst
//!   are closer together than both 3 ms and 15% of the mean gap. `evidence.burst_events` is the size of the median event's burst.
//! - Another tool's summary shows that most replies came all at once. This is `invalid`.
//!
//! A burst does not count if the client's own timing uncertainty was 10 ms or more.

use serde_json::json;
use tokentime_analysis::thresholds::MOST;
use tokentime_record::Statistics;

use crate::words::{duration, percent};
use crate::{Case, Code, Finding, Severity};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    in_replies(case).filter(|_| !case.has(Code::NagleDelay)).or_else(|| in_summary(case))
}

fn in_replies(case: &Case) -> Option<Finding> {
    let events = &case.deployment.events;
    let share_at_once = events.share_at_once?;
    let observation = if 1.0 - share_at_once <= MOST {
        format!(
            "{} of the replies came all at once, so their TTFT is really their end and their TPOT is unknown.",
            percent(share_at_once)
        )
    } else {
        format!(
            "Tokens came in bursts of about {}, up to {} apart, so TTFT is too long and the gaps are not the engine's.",
            events.burst_size?,
            duration(case.figures.latency_ms.itl?.max)
        )
    };
    // Above a half, even the median TTFT is really the end of a reply.
    let severity = if share_at_once > 0.5 { Severity::Invalid } else { Severity::Warning };
    let remedy = if case.figures.run.server.in_process {
        "record each token when the engine makes it"
    } else {
        "measure the server directly, or turn buffering off (in nginx, proxy_buffering off)"
    };
    let message = format!("{observation} Something on the way is buffering: {remedy}.");
    let evidence = json!({
        "share_at_once": share_at_once,
        "share_of_gaps_in_bursts": events.share_of_gaps_in_bursts,
        "proxy": case.figures.run.server.proxy.clone(),
        "burst_events": events.burst_size,
    });
    Some(Finding::warning(Code::BufferedStream, message, evidence).with_severity(severity))
}

/// For a file that does not list every request.
fn in_summary(case: &Case) -> Option<Finding> {
    let origin = &case.figures.imported.as_ref()?.origin;
    if !origin.came_whole || origin.covers_run {
        return None;
    }
    let message = "Most replies came all at once (inferred from the file's summary), so their TTFT is really their end and their TPOT is unknown; the file's own is left out. Turn streaming on in the benchmark. If it was on, something on the way is buffering: measure the server directly.";
    let median = |figures: Option<Statistics>| figures?.p50;
    let evidence = json!({
        "ttft_p50_ms": median(origin.stated.ttft_ms),
        "e2e_p50_ms": median(origin.stated.e2e_ms),
    });
    Some(
        Finding::warning(Code::BufferedStream, message.into(), evidence)
            .with_severity(Severity::Invalid),
    )
}
