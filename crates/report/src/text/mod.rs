//! The report for a person: one screen, with what matters most at the top.

mod conduct;
mod explanation;
mod figures;
mod findings;
mod imported;
mod overview;
mod page;

use tokentime_analysis::{Analysis, Summary};

pub(crate) use figures::manifest;
pub(crate) use findings::finding;
pub(crate) use overview::overview;
pub(crate) use page::Page;

type Part = fn(&Summary, &mut Page);

/// A blank line follows each section that has anything to say.
const FIGURES: [&[Part]; 3] = [
    &[findings::verdict, conduct::banners, findings::list],
    &[figures::setting, imported::setting, figures::totals, figures::cost],
    &[figures::latencies, figures::groups],
];
const DETAILS: [&[Part]; 4] = [
    &[explanation::breakdown],
    &[
        explanation::intervals,
        explanation::slos,
        explanation::speculation,
        explanation::batch,
        explanation::steady,
        explanation::flow,
        explanation::server,
        explanation::gpu,
        figures::timing,
    ],
    &[conduct::errors],
    &[conduct::notes, imported::notes],
];

fn add(sections: &[&[Part]], summary: &Summary, page: &mut Page) {
    for section in sections {
        section.iter().for_each(|part| part(summary, page));
        page.gap();
    }
}

pub(crate) fn render(analysis: &Analysis) -> String {
    let mut page = Page::default();
    add(&FIGURES, &analysis.summary, &mut page);
    imported::requests(analysis, &mut page);
    add(&DETAILS, &analysis.summary, &mut page);
    page.finish()
}

/// What we have to add under another tool's table of figures.
pub fn explanation_only(summary: &Summary) -> String {
    let mut page = Page::default();
    add(
        &[
            FIGURES[0],
            DETAILS[0],
            &[explanation::speculation, explanation::batch],
            DETAILS[2],
            DETAILS[3],
        ],
        summary,
        &mut page,
    );
    page.finish()
}
