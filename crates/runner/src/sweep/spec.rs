//! Describes a sweep: a run's spec, with lists for some of its settings or a search over one.

use std::sync::LazyLock;

use serde_json::Value;
use tokentime_record::{
    Axis, FORMAT_VERSION, Nanos, PointSetting, Search, Slo, SweepPlan, USUAL_ATTAINMENT,
};

use crate::settings::{
    Lists, Setting, Settings, Values, check_relations, choice, number, set_point, share, with_lists,
};
use crate::setup::may_be_billed;
use crate::setup::workload::default_duration;
use crate::spec::{ArrivalKind, hoist_list};
use crate::{Result, RunSpec};

pub(crate) const MAX_POINTS: usize = 1000;
/// A point that has a number of requests and no duration still stops after this long.
const LONGEST_POINT: Nanos = Nanos::from_secs(300);
/// With neither, a point sends the requests that it measures for at most this long.
const LONGEST_WINDOW: Nanos = Nanos::from_secs(600);
const AXES: [(Axis, &str, &str); 2] =
    [(Axis::Concurrency, "concurrency", ""), (Axis::Rate, "rate", "")];

/// The help of the settings that mean something a little different here.
const OWN_HELP: [(&str, &str); 2] = [
    (
        "duration",
        "Measure the requests that are sent for this long [default: until a point is steady and has enough requests, up to 10m]",
    ),
    (
        "grace",
        "How long the load stays on after that, for them to finish [default: as long as the duration, from 5s to 5m]",
    ),
];

crate::settings! {
    pub struct SweepOptions under "Sweep" {
        /// Find the highest of these that meets the SLOs
        search: Option<Axis> = choice("SEARCH", &AXES).requires_any(&["slo", "class"]);
        /// Search no higher than this [default: 1024 at a time, or 4096 a second]
        max: Option<f64> = number("N", 1e-3, 1e6).requires("search");
        /// The share of requests that must meet the SLOs
        attainment: Option<f64> = share().default(USUAL_ATTAINMENT);
    }
    includes {
        sizing: Sizing;
    }
}

crate::settings! {
    pub struct Sizing under "Sweep" {
        /// Also say how many replicas this many requests per second need
        target_rate: Option<f64> = number("R", 1e-4, 1e9);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SweepSpec {
    /// What all points share.
    pub run: RunSpec,
    pub options: SweepOptions,
    lists: Lists,
}

impl SweepSpec {
    pub fn table() -> &'static [Setting] {
        static TABLE: LazyLock<Vec<Setting>> = LazyLock::new(|| {
            let mut of_runs = with_lists(|_| true);
            for setting in &mut of_runs {
                if let Some((_, help)) = OWN_HELP.iter().find(|(name, _)| *name == setting.name) {
                    (setting.help, setting.default) = ((*help).into(), None);
                }
            }
            [&of_runs, SweepOptions::table()].concat()
        });
        &TABLE
    }

    pub fn read(values: &Values) -> Result<Self> {
        let mut values = values.clone();
        hoist_list(&mut values)?;
        let lists = Lists::take(Self::table(), &mut values);
        Ok(Self { run: RunSpec::read(&values)?, options: SweepOptions::read(&values)?, lists })
    }

    pub fn values(&self) -> Values {
        let mut values = self.run.values();
        self.lists.write(&mut values);
        self.options.write(&mut values);
        values
    }

    /// The points and the gate have one verdict, so the stricter of the two settings holds for both.
    pub(crate) fn attainment(&self) -> f64 {
        let given = self.options.attainment.into_iter().chain(self.run.objectives.fail_under);
        given.reduce(f64::max).unwrap_or(USUAL_ATTAINMENT)
    }

    /// Whether it has a list or a search.
    pub(crate) fn is_series(&self) -> bool {
        self.options.search.is_some() || self.lists.varied().next().is_some()
    }

    /// The points or the search, checked. Its spec, directory and seed are left to the caller.
    pub(crate) fn plan(&self) -> Result<SweepPlan> {
        check_relations(SweepOptions::table(), &self.values())?;
        self.run.check_for_several_runs("a sweep")?;
        self.options.sizing.check(&self.run.objectives.slo)?;
        if self.options.sizing.target_rate.is_some() {
            self.run.refuse_classes("‹target_rate›")?;
        }
        if let Some(axis) = self.options.search.filter(|_| self.run.has_classes()) {
            let first =
                self.point(&PointSetting::from_iter([(axis.name().into(), 1.into())]), 0)?;
            first.check()?;
            if first.all_slos().is_empty() {
                return Err("‹search› needs an objective; give a class one, such as ‹class=chat.slo=ttft=500ms›".into());
            }
        }
        let search = self.options.search.map(|axis| self.search(axis)).transpose()?;
        let settings = if search.is_some() { Vec::new() } else { self.combinations()? };
        // A mistake in the last point should not wait for the others to run.
        for setting in &settings {
            self.point(setting, 0)?.check()?;
        }
        Ok(SweepPlan {
            format: FORMAT_VERSION,
            attainment: self.attainment(),
            settings,
            search,
            rechecks: true,
            target_rate: self.options.sizing.target_rate,
            ..SweepPlan::default()
        })
    }

    /// A search chooses its own loads, and must not find out how much a paid service will sell.
    pub(super) fn check_bill(&self) -> Result<()> {
        let Some(axis) = self.options.search else { return Ok(()) };
        let has_bound =
            self.options.max.is_some() || self.lists.0.iter().any(|(name, _)| *name == axis.name());
        if !has_bound && may_be_billed(&self.run) {
            return Err("this server takes a key, so it may charge for each token, and a search raises the load until the SLOs are missed; give ‹max› the highest load to try".into());
        }
        Ok(())
    }

    /// The spec of one point, which skips the prompts that are used up. It has no duration if its
    /// length is to follow its requests.
    pub(super) fn point(&self, setting: &PointSetting, used_prompts: u64) -> Result<RunSpec> {
        let mut spec = self.run.clone();
        set_point(&mut spec, setting)?;
        spec.load.duration = self.fixed_duration();
        spec.objectives.fail_under = self.point_attainment();
        spec.load.skip = Some(spec.load.skip.unwrap_or(0) + used_prompts);
        spec.sessions.start_part_way |=
            spec.has_agents_in_closed_loop() && spec.load.requests.is_none();
        // Chance in the number of arrivals would blur the answer.
        spec.load.exact_rate |= self.options.search == Some(Axis::Rate);
        Ok(spec)
    }

    /// For a point's own spec, so that its run alone gets the same verdict.
    pub fn point_attainment(&self) -> Option<f64> {
        let is_given = self.options.attainment.or(self.run.objectives.fail_under).is_some();
        (is_given && !self.run.all_slos().is_empty()).then(|| self.attainment())
    }

    /// A trace has no steady state to wait for, classes must end together, and the built-in simulator is there for a quick look.
    fn fixed_duration(&self) -> Option<Nanos> {
        let load = &self.run.load;
        let has_usual = load.replays_times() || self.run.url.is_empty() || self.run.has_classes();
        let usual = has_usual.then(|| default_duration(&self.run));
        load.duration.or(load.requests.map(|_| LONGEST_POINT)).or(usual)
    }

    /// The longest that a point sends requests to be measured, and then waits for them to end.
    pub(super) fn point_limits(&self) -> (Nanos, Nanos) {
        let load = &self.run.load;
        let duration = self.fixed_duration().unwrap_or(LONGEST_WINDOW);
        let usual = if load.requests.is_some() {
            load.grace()
        } else {
            duration.clamp(load.grace(), LONGEST_POINT.max(load.grace()))
        };
        (duration, load.grace.unwrap_or(usual))
    }

    /// Every combination of the lists. A list of one value is no part of a point's setting,
    /// unless nothing varies.
    fn combinations(&self) -> Result<Vec<PointSetting>> {
        let mut lists: Vec<_> = self.lists.varied().collect();
        if lists.is_empty() {
            let only = self.lists.0.last();
            lists.push(
                only.ok_or("a sweep needs a list, such as ‹concurrency=1,2,4,8›, or ‹search›")?,
            );
        }
        let mut points = vec![PointSetting::new()];
        for (name, values) in lists {
            if points.len() * values.len() > MAX_POINTS {
                return Err("the lists make over 1,000 points; shorten them".into());
            }
            let with = |point: &PointSetting, value: &Value| {
                let mut point = point.clone();
                point.insert((*name).into(), value.clone());
                point
            };
            let widened =
                points.iter().flat_map(|point| values.iter().map(|value| with(point, value)));
            points = widened.collect();
        }
        Ok(points)
    }

    /// One value for the setting that is searched is its cap, and a list is its range.
    fn search(&self, axis: Axis) -> Result<Search> {
        if let Some((name, _)) = self.lists.varied().find(|(name, _)| *name != axis.name()) {
            return Err(format!("a search varies one thing; give ‹{name}› one value").into());
        }
        let own = self.lists.0.iter().filter(|(name, _)| *name == axis.name());
        let given: Vec<f64> = own
            .flat_map(|(_, values)| values)
            .map(|value| value.as_f64().filter(|&load| load > 0.0))
            .collect::<Option<_>>()
            .ok_or("a search's range is of numbers above zero")?;
        let (least, most) = match axis {
            Axis::Concurrency => (1.0, 1024.0),
            Axis::Rate => (1.0 / 64.0, 4096.0),
        };
        let most = self.options.max.or(given.iter().copied().reduce(f64::max)).unwrap_or(most);
        let most = if axis == Axis::Concurrency { most.floor().max(1.0) } else { most };
        let low = given.iter().copied().reduce(f64::min).filter(|_| given.len() > 1);
        let start = low.unwrap_or(1.0).min(most);
        let is_noisy = axis == Axis::Rate
            && self.run.load.arrival != Some(ArrivalKind::Constant)
            && self.fixed_duration().is_none();
        Ok(Search { axis, start, least: low.unwrap_or(least).min(most), most, is_noisy, aim: None })
    }
}

impl Sizing {
    pub fn check(&self, slos: &[Slo]) -> Result<()> {
        if self.target_rate.is_some() && slos.is_empty() {
            return Err(
                "‹target_rate› needs an objective; add one such as ‹slo=ttft:p99=1s›".into()
            );
        }
        Ok(())
    }
}
