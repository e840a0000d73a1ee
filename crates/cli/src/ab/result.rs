//! Prints what an `ab` found: one comparison, or a table of them over loads.

use serde_json::{Value, json};
use tokentime_analysis::{Comparison, Curves, Metric, Severity};
use tokentime_report::{Compared, Page, comparison_page};

use crate::compare::Judging;
use crate::exit::{Exit, Result};

/// One arm against the first, at one load.
pub(super) struct Point {
    pub(super) arm: char,
    pub(super) load: u32,
    pub(super) comparison: Comparison,
    pub(super) curves: [Curves; 2],
}

/// The least load at which TPOT is no better than the base's by more than the threshold.
fn gain_ends(points: &[&Point]) -> Option<u32> {
    let gains = |comparison: &Comparison| {
        comparison
            .metrics
            .get(&Metric::Tpot)
            .is_some_and(|tpot| tpot.ratio * (1.0 + comparison.threshold) < 1.0)
    };
    points.iter().filter(|point| !gains(&point.comparison)).map(|point| point.load).min()
}

pub(super) fn write(points: &[Point], shape: &str, judging: &Judging) -> Result<Exit> {
    let Some(first) = points.first() else { return Ok(Exit::Failed) };
    let (mut document, mut json) = (Page::default(), json!(first.comparison));
    let mut overview = Page::default();
    let title = |point: &Point| format!("Base: A. New: {}. At {shape} {}.", point.arm, point.load);
    let of_first_load = points.iter().filter(|point| point.load == first.load);
    for lead in of_first_load {
        let own: Vec<&Point> = points.iter().filter(|point| point.arm == lead.arm).collect();
        document.field("Arms", &title(lead));
        document.comparison(&lead.comparison);
        json["gain_ends_at"][lead.arm.to_string()] = json!(gain_ends(&own));
        if own.len() > 1 {
            [&mut document, &mut overview].into_iter().for_each(|page| series(&own, shape, page));
        }
    }
    let entry = |point: &Point| {
        let mut entry = json!(point.comparison);
        (entry["arm"], entry[shape]) = (json!(point.arm), json!(point.load));
        entry
    };
    json["points"] = Value::from_iter(points.iter().map(entry));
    let compared = points.iter().map(|point| Compared {
        title: title(point),
        comparison: &point.comparison,
        curves: point.curves.each_ref(),
    });
    judging.write(&document, &json, || comparison_page(&Vec::from_iter(compared), &overview))?;
    Ok(points
        .iter()
        .map(|point| judging.exit(&point.comparison))
        .find(|&exit| exit != Exit::Done)
        .unwrap_or(Exit::Done))
}

fn series(points: &[&Point], shape: &str, document: &mut Page) {
    document.series(shape, points.iter().map(|point| (point.load, &point.comparison)));
    let least = points.iter().map(|point| point.load).min();
    document.field(
        "Gain",
        &match gain_ends(points) {
            None => "It lasts through every load that was tried.".into(),
            ends if ends == least => "There is none, even at the lightest load.".into(),
            Some(load) => format!("It ends at {shape} {load}."),
        },
    );
    for point in &points[1..] {
        let grave =
            point.comparison.findings.iter().filter(|finding| finding.severity > Severity::Info);
        let codes: std::collections::BTreeSet<String> =
            grave.map(|finding| finding.code.to_string()).collect();
        if !codes.is_empty() {
            document.field(
                "Warning",
                &format!("At {shape} {}: {}.", point.load, Vec::from_iter(codes).join(", ")),
            );
        }
    }
}
