//! Finds the fewest prefill and decode servers that meet the SLOs at a target rate.

use tokentime_record::{PointSetting, Pools, Tunable};
use tokentime_summary::Sweep;

use super::series::Series;
use crate::Result;

/// The lowest count that `passes`, by doubling from `first` and then halving the gap.
pub(super) fn fewest(
    first: u64,
    most: u64,
    mut passes: impl FnMut(u64) -> Result<bool>,
) -> Result<Option<u64>> {
    let (mut failed, mut passed) = (0, None);
    while passed != Some(failed + 1) && failed < most {
        let count =
            passed.map_or((2 * failed).max(first).min(most), |passed| failed.midpoint(passed));
        if passes(count)? { passed = Some(count) } else { failed = count }
    }
    Ok(passed)
}

impl Series<'_> {
    /// `sweep` has found how many copies of the whole deployment would do.
    pub(super) fn pools(&self, sweep: &Sweep) -> Result<Option<Pools>> {
        let found = sweep.best_point().zip(sweep.target_rate).zip(sweep.replicas);
        let Some(((best, rate), copies)) = found.filter(|_| sweep.axis == Some("rate")) else {
            return Ok(None);
        };
        let (_, changes) = self.point(&best.setting)?;
        let own = self.player.model.with(&changes).scheduler;
        let Some(prefill) =
            own.prefill_replicas.filter(|_| !changes.contains_key(&Tunable::Replicas))
        else {
            return Ok(None);
        };
        let passes = |prefill: u64, decode: u64| {
            let mut setting = best.setting.clone();
            setting.insert("rate".into(), rate.into());
            setting.insert(Tunable::PrefillReplicas.to_string(), prefill.into());
            setting.insert(Tunable::DecodeReplicas.to_string(), decode.into());
            Ok(self.sketch(setting, &PointSetting::new(), 1.0)?.passes == Some(true))
        };
        // Each pool needs at least what it would beside a far larger other one.
        let enough = [prefill.value, own.replicas].map(|each| each.saturating_mul(copies));
        let most @ [most_prefill, most_decode] = enough.map(|count| count.saturating_mul(2));
        if most.iter().any(|&count| count > Tunable::MAX_REPLICAS) {
            return Ok(None);
        }
        let least = fewest(enough[0], most_prefill, |count| passes(count, most_decode))?
            .zip(fewest(enough[1], most_decode, |count| passes(most_prefill, count))?);
        let Some((least_prefill, least_decode)) = least else { return Ok(None) };
        for more in 0..=(most_prefill - least_prefill) + (most_decode - least_decode) {
            for for_prefill in 0..=more {
                let (prefill, decode) =
                    (least_prefill + for_prefill, least_decode + more - for_prefill);
                if passes(prefill, decode)? {
                    return Ok(Some(Pools { prefill, decode }));
                }
            }
        }
        Ok(None)
    }
}
