//! Chooses a sweep's next point. A search grows fourfold until a load fails, and then halves the gap.

use serde_json::Value;
use tokentime_record::{Axis, Search, Setting, SweepPlan};

use super::{Point, Shortfall};

const GROWTH: f64 = 4.0;
const PRECISION: f64 = 1.05;

/// `None` when the sweep is done. Only whole points count.
pub fn next_setting(plan: &SweepPlan, points: &[Point]) -> Option<Setting> {
    let whole = || points.iter().filter(|point| point.summary.complete);
    let Some(search) = plan.search else {
        return plan
            .settings
            .iter()
            .find(|&setting| whole().all(|point| point.setting != *setting))
            .cloned();
    };
    if whole().any(|point| point.shortfall.is_some_and(Shortfall::says_nothing_of_the_server)) {
        return None;
    }
    let load = next_load(search, bounds(search.axis.name(), points))?;
    let value =
        if search.axis == Axis::Concurrency { Value::from(load as u64) } else { load.into() };
    Some(Setting::from_iter([(search.axis.name().into(), value)]))
}

/// The lowest load that failed, and the highest below it that passed.
pub(super) fn bounds(axis: &str, points: &[Point]) -> (Option<f64>, Option<f64>) {
    let loads = |passes| {
        points
            .iter()
            .filter(move |point| point.passes == Some(passes))
            .filter_map(|point| point.setting.get(axis)?.as_f64())
    };
    let failed = loads(false).reduce(f64::min);
    (loads(true).filter(|&load| failed.is_none_or(|failed| load < failed)).reduce(f64::max), failed)
}

fn next_load(search: Search, bounds: (Option<f64>, Option<f64>)) -> Option<f64> {
    let is_whole = search.axis == Axis::Concurrency;
    let tidy = |load: f64| {
        if is_whole { load.round() } else { format!("{load:.2e}").parse().unwrap_or(load) }
    };
    match bounds {
        (None, None) => Some(search.start),
        (Some(passed), None) => {
            (passed < search.most).then(|| tidy(passed * GROWTH).min(search.most))
        }
        (None, Some(failed)) => {
            (failed > search.least).then(|| tidy(failed / GROWTH).max(search.least))
        }
        (Some(passed), Some(failed)) => {
            let could_pass = if is_whole { failed - 1.0 } else { failed };
            (could_pass > passed * PRECISION).then(|| {
                tidy((passed * failed).sqrt()).max(passed + f64::from(is_whole)).min(could_pass)
            })
        }
    }
}

#[test]
fn any_sharp_limit_is_found_within_five_percent_in_twelve_points() {
    for (axis, least, most) in [(Axis::Concurrency, 1.0, 1024.0), (Axis::Rate, 1.0 / 64.0, 4096.0)]
    {
        let limits = std::iter::successors(Some(least), |limit| Some(limit * 1.01))
            .take_while(|&limit| limit < most);
        for limit in limits.map(|limit: f64| if axis == Axis::Rate { limit } else { limit.floor() })
        {
            let (mut bounds, mut points) = ((None, None), 0);
            while let Some(load) = next_load(Search { axis, start: 1.0, least, most }, bounds) {
                *(if load <= limit { &mut bounds.0 } else { &mut bounds.1 }) = Some(load);
                points += 1;
            }
            assert!(
                points <= 12 && bounds.0.unwrap() * 1.05 >= limit,
                "{axis:?} {limit}: {bounds:?} in {points}"
            );
        }
    }
}
