//! The report for a person: one screen, with what matters most at the top.

mod conduct;
mod explanation;
mod figures;
mod findings;
mod page;

use tokentime_analysis::Summary;

pub(crate) use page::Page;

type Part = fn(&Summary, &mut Page);

/// A blank line follows each section that has anything to say.
const SECTIONS: [&[Part]; 7] = [
    &[findings::verdict, conduct::banners, findings::list],
    &[figures::setting, figures::totals],
    &[figures::latencies],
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
    &[conduct::notes],
];

pub(crate) fn render(summary: &Summary) -> String {
    let mut page = Page::default();
    for section in SECTIONS {
        section.iter().for_each(|part| part(summary, &mut page));
        page.gap();
    }
    page.0.trim_end().to_owned() + "\n"
}
