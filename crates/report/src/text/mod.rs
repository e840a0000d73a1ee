//! The report for a person: one screen, with what matters most at the top.

mod conduct;
mod figures;
mod findings;
mod page;

use tokentime_analysis::Summary;

pub(crate) use page::Page;

pub(crate) fn render(summary: &Summary) -> String {
    let mut page = Page::default();
    let sections = [
        conduct::banners,
        findings::list,
        figures::setting,
        figures::totals,
        figures::latencies,
        figures::timing,
        conduct::errors,
        conduct::notes,
    ];
    for section in sections {
        section(summary, &mut page);
        page.gap();
    }
    page.0.trim_end().to_owned() + "\n"
}
