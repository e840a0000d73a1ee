//! Measures a predicted load on the real server.

use tokentime_model::differing_limit;
use tokentime_record::{Changes, Checked, Nanos, Run, Verified};
use tokentime_summary::{Metric, Summary, analyse};

use super::question::{Player, is_steady};
use crate::{Event, Frontend, Outcome, Result, RunSpec};

/// A steady state is measured for this many times a request's time, within these seconds.
const LATENCIES: f64 = 10.0;
const SECONDS: [f64; 2] = [30.0, 300.0];

/// The run that is measured is predicted too, with the same seed, so that chance is no part of the
/// difference. `predicted` is the answer that is being verified.
pub(super) fn verify(
    player: &Player,
    (mut spec, changes): (RunSpec, Changes),
    predicted: &Summary,
    url: &str,
    frontend: &mut dyn Frontend,
) -> Result<(Verified, Outcome)> {
    if is_steady(&spec) {
        let latency_s = predicted.latency_ms.e2e.map_or(0.0, |e2e| e2e.mean / 1e3);
        let length = Nanos::from_secs((LATENCIES * latency_s).clamp(SECONDS[0], SECONDS[1]) as u64);
        (spec.load.duration, spec.load.grace) = (Some(length), spec.load.grace.or(Some(length)));
        spec.load.exact_rate = spec.load.rate.is_some();
    }
    spec.load.seed = Some(player.seed());
    let answer = player.ask(&spec, &changes)?.answer_with_ranges()?;
    frontend.notify(Event::VerifyingStarts(&answer.run.manifest));
    (spec.url, spec.out) = (vec![url.into()], None);
    // The model takes every prompt to be new, whatever this seed has sent before.
    spec.load.fresh_text = true;
    let folder = spec.folder();
    let outcome = crate::measure(&spec, &folder, frontend)?;
    let measured = analyse(&Run::open(&folder)?)?.summary;
    let differing =
        differing_limit(&answer.run.manifest.server.engine, &measured.run.server.engine);
    if let Some((name, [supposed, stated])) = differing {
        return Err(format!(
            "the prediction is for a {name} of {supposed}, and this server states {stated}; restart it with that setting, or add ‹set={name}={stated}›. The measured run is in {}",
            folder.display()
        ).into());
    }
    let ranges = answer.prediction().ranges;
    let checked = |metric: Metric| {
        let name = metric.to_string();
        let figure = Checked {
            predicted: metric.value_in(&answer.analysis.summary)?,
            range: *ranges.get(&name)?,
            measured: metric
                .value_in(&measured)
                .filter(|_| measured.complete && measured.requests.ok > 0)?,
        };
        Some((name, figure))
    };
    let verified = Verified {
        folder: folder.display().to_string(),
        requests: measured.requests.ok,
        figures: Metric::all().filter_map(checked).collect(),
        warnings: measured.warnings().map(|finding| finding.code.to_string()).collect(),
    };
    Ok((verified, outcome))
}
