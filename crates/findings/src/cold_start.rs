//! > At the start the server gave no token for 2.0 s, which held up 8 requests and did not happen again. Prefill does not
//! > explain that, so it was probably loading or compiling. Without it, mean TTFT is 16 ms (not 141 ms) and mean end-to-end
//! > latency is 216 ms (not 359 ms). Run it again now that the server is warm, or use a longer --warmup.
//!
//! **What it means.** The run includes a cost that the server pays once. The report's figures include it too. The message and
//! `evidence` give the means without it.
//!
//! **What to do.** Run it again, or use a longer `--warmup`.
//!
//! **Rule.** Ollama reports a `load_duration` of 500 ms or more for a measured request. That time is then subtracted to give the
//! means without it. Or all of these hold, and the means are those of the later requests:
//!
//! - One of the opening requests waited 500 ms or more for its first or second token.
//! - No other request got tokens in the middle half of that wait. So it was not a queue for slots.
//! - The wait is over 1.3 times the most that the waiting requests' prefill can have taken. The fastest later TTFT gives that
//!   bound for each prompt, with an allowance for longer prompts.
//! - Three or more requests were sent afterwards, and at most 1% of them waited for half as long.

use serde_json::json;
use tokentime_analysis::Source;

use crate::words::{duration, requests};
use crate::{Case, Code, Finding};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let cold = case.deployment.trend.cold_start?;
    let (cost, held_up) = (duration(cold.cost_ms), requests(cold.affected_requests));
    let (cause, remedy) = match cold.source {
        Source::Server => (
            format!(
                "The server reported that {held_up} waited up to {cost} for the model to load."
            ),
            "Load the model first with ‹warmup›, and keep it in memory (in Ollama, OLLAMA_KEEP_ALIVE).",
        ),
        _ => (
            format!(
                "At the start the server gave no token for {cost}, which held up {held_up} and did not happen again. Prefill does not explain that, so it was probably loading or compiling."
            ),
            "Run it again now that the server is warm, or use a longer ‹warmup›.",
        ),
    };
    let [ttft_ms_without, e2e_ms_without] = cold.means_without;
    let figures = [
        ("TTFT", ttft_ms_without, case.figures.latency_ms.ttft),
        ("end-to-end latency", e2e_ms_without, case.figures.latency_ms.e2e),
    ];
    let changes = Vec::from_iter(figures.into_iter().filter_map(|(name, without, with)| {
        Some(format!("mean {name} is {} (not {})", duration(without?), duration(with?.mean)))
    }));
    let effect = if changes.is_empty() {
        String::new()
    } else {
        format!(" Without it, {}.", changes.join(" and "))
    };
    let evidence = json!({
        "source": cold.source,
        "cost_ms": cold.cost_ms,
        "affected_requests": cold.affected_requests,
        "ttft_ms_without": ttft_ms_without,
        "e2e_ms_without": e2e_ms_without,
    });
    Some(Finding::warning(Code::ColdStart, format!("{cause}{effect} {remedy}"), evidence))
}
