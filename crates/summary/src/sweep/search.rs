//! Chooses a sweep's next point. A search moves on until one load passes and one fails, and then
//! narrows the gap. It starts beside the limit if a model has aimed it, and otherwise far below.

use serde_json::Value;
use tokentime_record::{Aim, Axis, PointSetting, Search, SweepPlan};

use super::{Point, Shortfall, candidates};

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
/// The same for a search that a model has aimed, and for one with points too short to judge.
const COARSE_PRECISION: f64 = 1.2;
/// Across a wider gap, latency bends too much for a straight line to find the limit.
const MAX_INTERPOLATED_GAP: f64 = 1.6;
/// Chance could keep a noisy search going.
const MAX_NOISY_POINTS: usize = 16;
/// A point that the client or an outage spoils this often is left so.
const MAX_ATTEMPTS: usize = 3;

/// `None` when the sweep is done. Only complete points count.
pub fn next_setting(plan: &SweepPlan, points: &[Point]) -> Option<PointSetting> {
    let complete = Vec::from_iter(points.iter().filter(|point| point.summary.complete));
    let attempts = |setting| complete.iter().filter(move |point| &point.setting == setting);
    if let Some(last) = complete.last().filter(|last| plan.rechecks && is_spoiled(last))
        && attempts(&last.setting).filter(|point| is_spoiled(point)).count() < MAX_ATTEMPTS
    {
        return Some(last.setting.clone());
    }
    if let Some(candidates) = &plan.candidates {
        return candidates::to_measure(candidates).find_map(|own| {
            let load = next_of_search(plan, own.search, &candidates::points_of(own, &complete))?;
            Some(own.setting.clone().into_iter().chain(setting_at(own.search, load)).collect())
        });
    }
    match plan.search {
        Some(search) => Some(setting_at(search, next_of_search(plan, search, &complete)?)),
        None => plan.settings.iter().find(|setting| attempts(setting).count() == 0).cloned(),
    }
}

fn next_of_search(plan: &SweepPlan, search: Search, points: &[&Point]) -> Option<f64> {
    if points.last().is_some_and(|last| last.seems_to_pass().is_none()) {
        return None;
    }
    let axis = search.axis.name();
    let is_coarse = search.aim.is_some() && search.is_noisy;
    let precision = match plan.prediction {
        Some(_) => PREDICTED_PRECISION,
        None if is_coarse => COARSE_PRECISION,
        None => PRECISION,
    };
    let seeming = bounds(axis, points, Point::seems_to_pass);
    let (passed, failed) = bounds(axis, points, |point| point.passes);
    let load = match NoisyRange::of(search, points) {
        Some(range) => range.next_load(search, points),
        // The highest load that did not fail was too short to pass, so a lower one must give the answer.
        None if passed.is_some() && failed.is_some() && seeming.0 > passed => {
            let loads = points.iter().filter_map(|point| point.load(axis));
            let lowest_short = loads.filter(|&load| Some(load) > passed).reduce(f64::min);
            [(passed, lowest_short), seeming]
                .into_iter()
                .find_map(|gap| next_load(search, COARSE_PRECISION, 0, gap))
        }
        None => next_load(search, precision, points.len(), seeming),
    };
    load.or_else(|| {
        // Each point of an aimed search is long, and the model is its second opinion.
        let best = answer(search, points).filter(|_| plan.rechecks && !is_coarse)?;
        let is_same =
            |point: &&&Point| point.setting == best.setting && point.seems_to_pass().is_some();
        best.load(axis).filter(|_| points.iter().filter(is_same).count() == 1)
    })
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
        if !search.is_noisy || search.aim.is_some() || high > low * MAX_INTERPOLATED_GAP {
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

/// `tried` counts the points so far.
fn next_load(
    search: Search,
    precision: f64,
    tried: usize,
    bounds: (Option<f64>, Option<f64>),
) -> Option<f64> {
    let is_integer = search.axis == Axis::Concurrency;
    let round = |load: f64| if is_integer { load.round() } else { three_digits(load) };
    // Each time that the model proves wrong, the step is twice as long.
    let doubled = |aim: Aim| aim.margin.powf(2f64.powi(tried as i32)).min(GROWTH_FACTOR);
    let (growth, least_step) = (search.aim.map_or(GROWTH_FACTOR, doubled), f64::from(is_integer));
    match bounds {
        (None, None) => Some(search.aim.map_or(search.start, |aim| {
            round(aim.limit / aim.margin).max(search.least).min(search.most)
        })),
        (Some(passed), None) => (passed < search.most)
            .then(|| round(passed * growth).max(passed + least_step).min(search.most)),
        (None, Some(failed)) => (failed > search.least)
            .then(|| round(failed / growth).min(failed - least_step).max(search.least)),
        (Some(passed), Some(failed)) => {
            let could_pass = if is_integer { failed - 1.0 } else { failed };
            (could_pass > passed * precision)
                .then(|| round((passed * failed).sqrt()).max(passed + least_step).min(could_pass))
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
            let search = Search { axis, start: 1.0, least, most, is_noisy: false, aim: None };
            while let Some(load) = next_load(search, PRECISION, points, bounds) {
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
