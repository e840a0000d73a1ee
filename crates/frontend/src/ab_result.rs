//! Lays out what an `ab` found: one comparison, or a table of them over loads.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokentime_findings::Severity;
use tokentime_report::{Compared, Layout, Page, comparison_page};
use tokentime_runner::ab::{ArmRun, AtLoad};
use tokentime_summary::{Comparison, Curves, Metric, Ranking};

use crate::comparison::ComparisonFormat;
use crate::explain;

pub struct AbResult<'a> {
    /// The setting that tells the loads apart.
    axis: &'static str,
    /// Never empty.
    points: Vec<Point<'a>>,
    /// For each load at which more than two arms were measured.
    rankings: Vec<(&'a Value, Ranking)>,
}

/// One arm against the first, at one load.
struct Point<'a> {
    load: &'a Value,
    base: &'a ArmRun,
    new: &'a ArmRun,
    comparison: Comparison,
}

impl<'a> AbResult<'a> {
    /// `None` if at no load both the first arm and another were measured.
    pub fn new(axis: &'static str, loads: &'a [AtLoad], threshold: f64) -> Option<Self> {
        let mut points = Vec::new();
        for at in loads {
            let [base @ ArmRun { name: 'A', .. }, others @ ..] = &at.arms[..] else { continue };
            points.extend(others.iter().map(|new| Point {
                load: &at.load,
                base,
                new,
                comparison: explain::compared(&base.analysis, &new.analysis, threshold),
            }));
        }
        let ranked = |at: &'a AtLoad| {
            let named = at.arms.iter().map(|arm| (arm.name.to_string(), &arm.analysis));
            (&at.load, Ranking::of(&Vec::from_iter(named), threshold))
        };
        let has_several = |at: &&AtLoad| {
            at.arms.len() > 2 && at.arms.iter().zip('A'..).all(|(arm, name)| arm.name == name)
        };
        let rankings = loads.iter().filter(has_several).map(ranked).collect();
        (!points.is_empty()).then_some(Self { axis, points, rankings })
    }

    /// Each with words that say which it is, if there are several.
    pub fn comparisons(&self) -> impl Iterator<Item = (String, &Comparison)> {
        let which = |point: &Point| match self.points.len() {
            1 => String::new(),
            _ => format!(" for arm {} at {}", point.new.name, self.load_name(point.load)),
        };
        self.points.iter().map(move |point| (which(point), &point.comparison))
    }

    pub fn render(&self, format: ComparisonFormat, layout: Layout) -> String {
        match format {
            ComparisonFormat::Json => format!("{:#}\n", self.json()),
            ComparisonFormat::Html => self.html(layout.title),
            _ => layout.render(&self.page(layout.short_unless.is_none()), format.of_page()),
        }
    }

    /// For each arm after the first, its points.
    fn series(&self) -> impl Iterator<Item = Vec<&Point<'a>>> {
        let at_first_load = self.points.iter().filter(|point| point.load == self.points[0].load);
        at_first_load.map(|lead| {
            self.points.iter().filter(|point| point.new.name == lead.new.name).collect()
        })
    }

    fn load_name(&self, load: &Value) -> String {
        format!("{} {load}", self.axis.replace('_', " "))
    }

    fn title(&self, point: &Point) -> String {
        format!("Base: A. New: {}. At {}.", point.new.name, self.load_name(point.load))
    }

    /// A table of all the arms at each load, if there are more than two.
    fn rankings_page(&self) -> Page {
        let mut page = Page::default();
        for (load, ranking) in &self.rankings {
            let at_load = self.points.iter().filter(|point| point.load == *load);
            page.gap();
            page.field("Load", &self.load_name(load));
            page.several(ranking, &Vec::from_iter(at_load.map(|point| &point.comparison)));
        }
        page
    }

    fn page(&self, is_verbose: bool) -> Page {
        let mut page = self.rankings_page();
        for series in self.series().filter(|_| is_verbose || self.rankings.is_empty()) {
            page.titled_comparison(&self.title(series[0]), &series[0].comparison);
            self.add_overview(&series, &mut page);
        }
        page
    }

    fn json(&self) -> Value {
        let mut json = json!(self.points[0].comparison);
        for series in self.series() {
            json["gain_ends_at"][series[0].new.name.to_string()] = json!(gain_ends(&series));
        }
        let labelled = |point: &Point| {
            let mut entry = json!(point.comparison);
            entry["arm"] = json!(point.new.name);
            entry[self.axis] = point.load.clone();
            entry
        };
        json["points"] = self.points.iter().map(labelled).collect();
        let ranked =
            |(load, ranking): &(&Value, Ranking)| json!({self.axis: load, "runs": ranking.runs});
        json["rankings"] = self.rankings.iter().map(ranked).collect();
        json
    }

    fn html(&self, title: Option<&str>) -> String {
        let mut overview = self.rankings_page();
        for series in self.series().filter(|series| series.len() > 1) {
            overview.field("Compared", &format!("Base: A. New: {}.", series[0].new.name));
            self.add_overview(&series, &mut overview);
        }
        let curves_of =
            |point: &Point| [point.base, point.new].map(|arm| Curves::of(&arm.analysis));
        let curves: Vec<[Curves; 2]> = self.points.iter().map(curves_of).collect();
        let compared = self.points.iter().zip(&curves).map(|(point, curves)| Compared {
            title: self.title(point),
            names: [point.base, point.new].map(|arm| format!("Arm {}", arm.name)),
            comparison: &point.comparison,
            curves: curves.each_ref(),
        });
        comparison_page(&Vec::from_iter(compared), &overview, title)
    }

    /// What one comparison does not show: the other loads, and their SLOs.
    fn add_overview(&self, series: &[&Point], page: &mut Page) {
        if series.len() == 1 {
            return;
        }
        self.add_loads(series, page);
        for point in
            series.iter().filter(|point| point.comparison.metrics.contains_key(&Metric::Attainment))
        {
            let [base, new] = [point.base, point.new].map(attainment);
            page.field("SLOs", &format!("At {}: {base}, {new}.", self.load_name(point.load)));
        }
    }

    fn add_loads(&self, series: &[&Point], page: &mut Page) {
        page.series(
            &self.axis.replace('_', " "),
            series.iter().map(|point| (point.load, &point.comparison)),
        );
        let gain = match gain_ends(series) {
            None => "It lasts through every load that was tried.".into(),
            ends if ends == lightest(series.iter().copied()) => {
                "There is none, even at the lightest load.".into()
            }
            Some(load) => format!("It ends at {}.", self.load_name(load)),
        };
        page.field("Gain", &gain);
        for point in &series[1..] {
            let findings = point.comparison.findings.iter();
            let warnings = findings.filter(|finding| finding.severity > Severity::Info);
            let codes: BTreeSet<String> =
                warnings.map(|finding| finding.code.to_string()).collect();
            if !codes.is_empty() {
                let codes = Vec::from_iter(codes).join(", ");
                page.field("Warning", &format!("At {}: {codes}.", self.load_name(point.load)));
            }
        }
    }
}

fn attainment(arm: &ArmRun) -> String {
    let Some(result) = &arm.analysis.summary.slo else { return String::new() };
    let share = result.attainment.map(|share| format!(" ({:.1}% of requests)", share * 100.0));
    let verdict = result.met.map_or("not judged", |met| if met { "met" } else { "missed" });
    format!("{verdict} on {}{}", arm.name, share.unwrap_or_default())
}

/// The least load at which TPOT is no better than the base's by more than the threshold.
fn gain_ends<'a>(series: &[&Point<'a>]) -> Option<&'a Value> {
    let gains = |comparison: &Comparison| {
        let tpot = comparison.metrics.get(&Metric::Tpot);
        !comparison.broken_answers[1]
            && tpot.is_some_and(|tpot| tpot.ratio * (1.0 + comparison.threshold) < 1.0)
    };
    lightest(series.iter().copied().filter(|point| !gains(&point.comparison)))
}

fn lightest<'a: 'b, 'b>(points: impl Iterator<Item = &'b Point<'a>>) -> Option<&'a Value> {
    let size = |load: &Value| load.as_f64().unwrap_or_default();
    points.map(|point| point.load).min_by(|a, b| size(a).total_cmp(&size(b)))
}
