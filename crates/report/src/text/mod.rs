//! The report for a person, with what matters most at the top. The HTML page shares its sections.

pub(crate) mod answer;
pub(crate) mod answers;
mod classes;
mod deployment;
mod explanation;
mod figures;
mod findings;
mod imported;
mod latencies;
mod observed;
mod outcome;
mod overview;
mod sessions;
mod short;
mod steps;
mod timeline;

use tokentime_summary::{Analysis, Summary};

use crate::page::Page;
pub(crate) use explanation::{MIN_STEPS_TO_TIME, RequestPart, request_parts};
pub(crate) use figures::{manifest, server};
pub(crate) use findings::{finding, level};
pub use observed::live_view;
pub(crate) use overview::overview;
pub(crate) use short::short;
pub(crate) use steps::{Cause, Causes, causes, waited_for};

/// The functions that write a section. A blank line follows it, unless it is empty.
pub(crate) type Section = &'static [fn(&Summary, &mut Page)];

const OPENING: Section = &[findings::answer, findings::list];
pub(crate) const BANNERS: Section = &[outcome::banners];
pub(crate) const SETTING: Section = &[
    figures::setting,
    imported::setting,
    deployment::deployment,
    figures::totals,
    sessions::sessions,
    sessions::working_set,
    sessions::structured,
    answers::full,
    figures::cost,
];
pub(crate) const LATENCIES: Section = &[classes::table, latencies::table, figures::groups];
const BREAKDOWN: Section =
    &[explanation::breakdown, steps::explanation, steps::limit, steps::steps];
/// What the HTML page, which draws the rest of `BREAKDOWN`, says in words.
pub(crate) const ENGINE: Section = &[steps::limit, steps::steps];
pub(crate) const DETAILS: Section = &[
    explanation::intervals,
    explanation::slos,
    explanation::speculation,
    explanation::batch,
    explanation::steady,
    explanation::stalls,
    explanation::server,
    explanation::gpu,
    figures::timing,
];
pub(crate) const ERRORS: Section = &[outcome::errors];
const HEADED_ERRORS: Section = &[outcome::error_heading, outcome::errors];
pub(crate) const NOTES: Section = &[outcome::notes, imported::notes];

pub(crate) fn add(sections: &[Section], summary: &Summary, page: &mut Page) {
    for section in sections {
        for part in *section {
            part(summary, page);
        }
        page.gap();
    }
}

pub(crate) fn full(analysis: &Analysis) -> Page {
    let mut page = Page::default();
    add(&[OPENING, SETTING, LATENCIES], &analysis.summary, &mut page);
    imported::requests(analysis, &mut page);
    timeline::draw(analysis, &mut page);
    add(&[BREAKDOWN, DETAILS, HEADED_ERRORS, NOTES], &analysis.summary, &mut page);
    page
}

/// What we have to add under another tool's table of figures.
pub fn explanation_only(analysis: &Analysis) -> String {
    let mut page = Page::default();
    add(&[OPENING], &analysis.summary, &mut page);
    timeline::draw(analysis, &mut page);
    add(
        &[BREAKDOWN, &[explanation::speculation, explanation::batch], HEADED_ERRORS, NOTES],
        &analysis.summary,
        &mut page,
    );
    page.text()
}
