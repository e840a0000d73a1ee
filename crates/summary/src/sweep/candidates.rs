//! What a `tune` measured of each setting of the server, and whether one clearly beats the user's own.

use serde::Serialize;
use tokentime_record::{Candidate, PointSetting};

use super::{Point, Sweep, search};

/// The user's own settings and two others. Any more are there for when one fails to start.
const MEASURED: usize = 3;

#[derive(Debug, Serialize)]
pub struct Tuning {
    /// The best settings' highest passing load over that of the user's own, less one. Absent with no clear gain.
    pub gain: Option<f64>,
    /// The same over the lowest load that the user's own failed.
    pub least_gain: Option<f64>,
    /// The first has the user's own settings.
    pub candidates: Vec<Tried>,
}

#[derive(Debug, Serialize)]
pub struct Tried {
    pub setting: PointSetting,
    pub flags: String,
    pub predicted_limit: Option<f64>,
    /// The highest load that passed, and the lowest that failed.
    pub passed: Option<f64>,
    pub failed: Option<f64>,
    pub is_broken: bool,
}

pub(super) fn to_measure(all: &[Candidate]) -> impl Iterator<Item = &Candidate> {
    all.iter().filter(|own| !own.is_broken).take(MEASURED)
}

pub fn is_of(candidate: &Candidate, setting: &PointSetting) -> bool {
    let mut own = setting.clone();
    own.remove(candidate.search.axis.name());
    own == candidate.setting
}

pub(super) fn points_of<'a>(candidate: &Candidate, points: &[&'a Point]) -> Vec<&'a Point> {
    points.iter().copied().filter(|point| is_of(candidate, &point.setting)).collect()
}

impl Sweep {
    /// A gain is clear if other settings passed a load that the user's own failed.
    pub(super) fn choose_candidate(&mut self, candidates: &[Candidate]) {
        let points = Vec::from_iter(&self.points);
        let tried = |own: &Candidate| {
            let (passed, failed) =
                search::bounds(own.search.axis.name(), &points_of(own, &points), |point| {
                    point.passes
                });
            let Candidate { setting, flags, search, is_broken } = own.clone();
            Tried {
                setting,
                flags,
                predicted_limit: search.aim.map(|aim| aim.limit),
                passed,
                failed,
                is_broken,
            }
        };
        let all = Vec::from_iter(candidates.iter().map(tried));
        let Some((own, others)) = all.split_first() else { return self.complete = false };
        let clear = others
            .iter()
            .filter(|other| !other.is_broken && own.failed.is_some() && other.passed >= own.failed);
        // Of two that passed the same load, the earlier was predicted to be the better.
        let winner =
            clear.reduce(|best, other| if other.passed > best.passed { other } else { best });
        let gain_over = |load: Option<f64>| Some(winner?.passed? / load? - 1.0);
        let (gain, least_gain) = (gain_over(own.passed), gain_over(own.failed));
        let (best, axis) = (winner.unwrap_or(own), candidates[0].search.axis.name());
        let at = |load: Option<f64>| {
            let is_it = |point: &&&Point| {
                point.load(axis) == load
                    && best
                        .setting
                        .iter()
                        .all(|(name, value)| point.setting.get(name) == Some(value))
            };
            points.iter().find(is_it).map(|point| point.setting.clone())
        };
        self.best_range = Some([best.passed, best.failed].map(|load| at(load)?.remove(axis)));
        (self.best, self.best_flags) = (at(best.passed), winner.map(|own| own.flags.clone()));
        self.tuning = Some(Tuning { gain, least_gain, candidates: all });
    }
}
