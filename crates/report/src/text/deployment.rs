//! What served the run: its engines, and the models that its replies named.

use tokentime_infer::{Basis, Kind};
use tokentime_summary::Summary;

use crate::format::{counted, joined};
use crate::number;
use crate::page::Page;

/// One engine is what a reader expects, so only the others are shown.
pub(super) fn deployment(summary: &Summary, page: &mut Page) {
    let topology = &summary.deployment.topology;
    let count = |name| topology.engines.map(|count| counted(count.into(), name));
    let text = match topology.kind {
        Kind::Split => Some(joined(
            [Some("prefill and decode apart".into()), count("decode engine")],
            ", with ",
        )),
        Kind::Lockstep => count("rank").map(|ranks| ranks + " in lockstep"),
        Kind::Replicas => count("replica"),
        Kind::Unknown => count("engine"),
        Kind::Single => None,
    };
    let how = if topology.source == Some(Basis::Inferred) { " (inferred)" } else { "" };
    page.parts("Deployment", [text.map(|text| text + how)], "");
    let Some(served @ [_, _, ..]) = summary.served_by.as_deref() else { return };
    let each = served.iter().map(|one| {
        let medians = [("TTFT", one.latency_ms.ttft), ("TPOT", one.latency_ms.tpot)];
        let [ttft, tpot] =
            medians.map(|(name, all)| Some(format!("{name} {} ms", number(all?.p50))));
        let name = joined([Some(one.model.clone()), one.provider.clone()], " at ");
        Some(format!(
            "{name}: {}",
            joined([Some(counted(one.requests, "request")), ttft, tpot], ", ")
        ))
    });
    page.parts("Served by", each, "; ");
}
