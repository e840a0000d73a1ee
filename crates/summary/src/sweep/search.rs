//! Chooses a sweep's next point. A search grows fourfold until a load fails, narrows the gap, and
//! then measures its answer again.

use serde_json::Value;
use tokentime_record::{Axis, PointSetting, Search, SweepPlan};

use super::{Point, Shortfall};

/// Until a load fails, each is this many times the one before.
const GROWTH_FACTOR: f64 = 4.0;
/// The search ends when no load more than this factor above the best one could pass.
const PRECISION: f64 = 1.05;
/// A predicted point costs little, so that search goes on to this.
const PREDICTED_PRECISION: f64 = 1.02;
/// With random arrivals, it ends with a range of this factor, whose ends are at least `TOO_CLOSE`
/// from the estimated limit. It tries loads at `AIM` from that.
const NOISY_PRECISION: f64 = 1.15;
const TOO_CLOSE: f64 = 1.035;
const AIM: f64 = 1.06;
/// A model of the server chooses no more than the first few points, each at most this many times
/// the highest that passed. Where the limit is sharp, they lie this far from it.
const MAX_AIMED_POINTS: usize = 7;
const MAX_AIMED_GROWTH: f64 = 8.0;
const SHARP_AIM: f64 = 1.02;
/// Across a wider gap, latency bends too much for a straight line to find the limit.
const MAX_INTERPOLATED_GAP: f64 = 1.6;
/// Chance could keep a noisy search going.
const MAX_NOISY_POINTS: usize = 16;
/// A point that the client or an outage spoils this often is left so.
const MAX_ATTEMPTS: usize = 3;

/// `None` when the sweep is done. Only complete points count.
pub fn next_setting(plan: &SweepPlan, points: &[Point]) -> Option<PointSetting> {
    let complete = Vec::from_iter(points.iter().filter(|point| point.summary.complete));
    let attempts = |setting: &PointSetting| {
        Vec::from_iter(complete.iter().copied().filter(|point| point.setting == *setting))
    };
    if let Some(last) = complete.last().filter(|last| plan.rechecks && is_spoiled(last))
        && attempts(&last.setting).into_iter().filter(|point| is_spoiled(point)).count()
            < MAX_ATTEMPTS
    {
        return Some(last.setting.clone());
    }
    let Some(search) = plan.search else {
        return plan.settings.iter().find(|setting| attempts(setting).is_empty()).cloned();
    };
    if complete.last().is_some_and(|last| last.seems_to_pass().is_none()) {
        return None;
    }
    let axis = search.axis.name();
    let load = match NoisyRange::of(search, &complete) {
        Some(range) => range.next_load(search, &complete),
        None => {
            let precision = if plan.prediction.is_some() { PREDICTED_PRECISION } else { PRECISION };
            next_load(search, precision, bounds(axis, &complete, Point::seems_to_pass))
        }
    };
    let Some(load) = load else {
        let best = answer(search, &complete).filter(|_| plan.rechecks)?;
        let passed =
            attempts(&best.setting).into_iter().filter(|point| point.seems_to_pass().is_some());
        return (passed.count() == 1).then(|| best.setting.clone());
    };
    Some(setting_at(search, load))
}

/// The point to measure in place of `usual`, if a model of the server puts the limit at `limit`.
/// It lies just below that, or just above if the load below has been tried.
pub fn aimed_setting(
    plan: &SweepPlan,
    points: &[Point],
    usual: &PointSetting,
    limit: impl FnOnce() -> Option<f64>,
) -> Option<PointSetting> {
    let search = plan.search.filter(|_| (1..MAX_AIMED_POINTS).contains(&points.len()))?;
    let complete = Vec::from_iter(points.iter().filter(|point| point.summary.complete));
    let (passed, failed) = bounds(search.axis.name(), &complete, Point::seems_to_pass);
    let (low, high) = (passed.unwrap_or(0.0), failed.unwrap_or(f64::INFINITY));
    let (precision, aim) =
        if search.is_noisy { (NOISY_PRECISION, AIM) } else { (PRECISION, SHARP_AIM) };
    if high <= low * precision || complete.iter().any(|point| point.setting == *usual) {
        return None;
    }
    // A model that has seen only a light load knows nothing of the server's limits.
    let limit = limit()?.min(passed.map_or(f64::INFINITY, |load| load * MAX_AIMED_GROWTH));
    let is_integer = search.axis == Axis::Concurrency;
    let loads = match is_integer {
        true => [(limit / aim).round(), (limit * aim).round().max((limit / aim).round() + 1.0)],
        false => [limit / aim, limit * aim].map(three_digits),
    };
    let is_new = |&load: &f64| {
        low * SHARP_AIM < load
            && load * SHARP_AIM < high
            && (search.least..=search.most).contains(&load)
    };
    loads.into_iter().find(is_new).map(|load| setting_at(search, load))
}

fn setting_at(search: Search, load: f64) -> PointSetting {
    let value =
        if search.axis == Axis::Concurrency { Value::from(load as u64) } else { load.into() };
    PointSetting::from_iter([(search.axis.name().into(), value)])
}

pub(super) fn is_spoiled(point: &Point) -> bool {
    matches!(point.shortfall, Some(Shortfall::ClientLimited | Shortfall::ServerDown))
}

/// The point that a finished search gives as its best.
fn answer<'a>(search: Search, points: &[&'a Point]) -> Option<&'a Point> {
    let axis = search.axis.name();
    let (passed, failed) = bounds(axis, points, |point| point.passes);
    let load = NoisyRange::of(search, points).and_then(|range| range.passed).or(passed);
    points
        .iter()
        .copied()
        .find(|point| failed.is_some() && point.passes == Some(true) && point.load(axis) == load)
}

/// The highest load that passed, of those below any failure, and the lowest load that failed.
pub(super) fn bounds(
    axis: &str,
    points: &[&Point],
    verdict: fn(&Point) -> Option<bool>,
) -> (Option<f64>, Option<f64>) {
    let loads = |passes| {
        let alike = points.iter().filter(move |point| verdict(point) == Some(passes));
        alike.filter_map(|point| point.load(axis))
    };
    let failed = loads(false).reduce(f64::min);
    let passed =
        loads(true).filter(|&load| failed.is_none_or(|failed| load < failed)).reduce(f64::max);
    (passed, failed)
}

/// Where a noisy search has placed the limit, and the nearest loads that are not too close to it.
pub(super) struct NoisyRange {
    limit: f64,
    pub(super) passed: Option<f64>,
    pub(super) failed: Option<f64>,
}

impl NoisyRange {
    /// `None` unless the search is noisy, and has come near enough to its limit.
    pub(super) fn of(search: Search, points: &[&Point]) -> Option<Self> {
        let axis = search.axis.name();
        let (Some(low), Some(high)) = bounds(axis, points, Point::seems_to_pass) else {
            return None;
        };
        if !search.is_noisy || high > low * MAX_INTERPOLATED_GAP {
            return None;
        }
        let most_requests = points.iter().map(|point| point.summary.requests.total).max()?;
        // The logarithm of how far the tightest SLO is over its limit. A short point does not show that.
        let excess = |load: f64, passes: bool| {
            let is_it = |point: &&&Point| {
                point.load(axis) == Some(load) && point.seems_to_pass() == Some(passes)
            };
            let is_whole = |point: &&&Point| {
                !point.was_stopped_early() && 2 * point.summary.requests.total >= most_requests
            };
            let (_, over) = points.iter().filter(is_it).find(is_whole)?.tightest?;
            Some(over.ln()).filter(|&excess| excess.is_finite() && (excess <= 0.0) == passes)
        };
        let part = match (excess(low, true), excess(high, false)) {
            (Some(below), Some(above)) => below / (below - above),
            _ if high <= low * NOISY_PRECISION => 0.5,
            _ => return None,
        };
        let limit = low * (high / low).powf(part);
        let is_far = |load: f64| (load / limit).ln().abs() >= TOO_CLOSE.ln();
        let far = Vec::from_iter(
            points.iter().copied().filter(|point| point.load(axis).is_some_and(is_far)),
        );
        let below =
            Vec::from_iter(far.iter().copied().filter(|point| point.load(axis) < Some(limit)));
        let (passed, _) = bounds(axis, &below, Point::seems_to_pass);
        let (_, failed) = bounds(axis, &far, Point::seems_to_pass);
        Some(Self { limit, passed, failed })
    }

    fn next_load(&self, search: Search, points: &[&Point]) -> Option<f64> {
        let below = self.passed.map_or(f64::INFINITY, |load| self.limit / load);
        let above = self.failed.map_or(f64::INFINITY, |load| load / self.limit);
        if below * above <= NOISY_PRECISION || points.len() >= MAX_NOISY_POINTS {
            return None;
        }
        let load = if below > above { self.limit / AIM } else { self.limit * AIM };
        let load = three_digits(load).clamp(search.least, search.most);
        points.iter().all(|point| point.load(search.axis.name()) != Some(load)).then_some(load)
    }
}

fn three_digits(load: f64) -> f64 {
    format!("{load:.2e}").parse().unwrap_or(load)
}

fn next_load(search: Search, precision: f64, bounds: (Option<f64>, Option<f64>)) -> Option<f64> {
    let is_integer = search.axis == Axis::Concurrency;
    let round = |load: f64| if is_integer { load.round() } else { three_digits(load) };
    match bounds {
        (None, None) => Some(search.start),
        (Some(passed), None) => {
            (passed < search.most).then(|| round(passed * GROWTH_FACTOR).min(search.most))
        }
        (None, Some(failed)) => {
            (failed > search.least).then(|| round(failed / GROWTH_FACTOR).max(search.least))
        }
        (Some(passed), Some(failed)) => {
            let could_pass = if is_integer { failed - 1.0 } else { failed };
            (could_pass > passed * precision).then(|| {
                round((passed * failed).sqrt()).max(passed + f64::from(is_integer)).min(could_pass)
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
            let search = Search { axis, start: 1.0, least, most, is_noisy: false };
            while let Some(load) = next_load(search, PRECISION, bounds) {
                if load <= limit {
                    bounds.0 = Some(load);
                } else {
                    bounds.1 = Some(load);
                }
                points += 1;
            }
            assert!(
                points <= 12 && bounds.0.unwrap() * 1.05 >= limit,
                "{axis:?} {limit}: {bounds:?} in {points}"
            );
        }
    }
}
