//! The charts of a run's sessions.

use serde_json::json;
use tokentime_summary::{Analysis, Plots};

use super::chart::{Chart, Figure, Kind};
use crate::format::whole;

pub(super) fn figures(analysis: &Analysis, plots: &Plots) -> Vec<Figure> {
    let (Some(sessions), false) = (&analysis.summary.deployment.sessions, plots.lanes.is_empty())
    else {
        return Vec::new();
    };
    let shown = plots.lanes.chunk_by(|a, b| a.session == b.session).count() as u64;
    let mut caption = String::from(
        "Each row is a session, and each of its subagents has a row below it. Waiting and prefill are inferred from token times.",
    );
    if shown < sessions.count {
        caption += &format!(
            " The chart shows the first {} of {}.",
            whole(shown as f64),
            whole(sessions.count as f64)
        );
    }
    let rows = Figure::new("sessions", "Sessions", &caption, &json!({"lanes": plots.lanes}), true);
    let [others, misses] = &plots.ttft_by_new_tokens;
    let by_new_tokens = Chart::new(
        "ttft-by-new-tokens",
        "TTFT against new tokens",
        ["Tokens that the server had not seen", "TTFT, ms"],
    )
    .caption("With a prefix cache that works, TTFT follows these and not the whole prompt.")
    .with(if misses.is_empty() { "" } else { "Other turns" }, Kind::Dots, others)
    .with("Cache misses", Kind::Dots, misses);
    [rows].into_iter().chain(Chart { is_wide: true, ..by_new_tokens }.figure()).collect()
}
