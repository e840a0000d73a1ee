//! How a comparison is judged and printed.

use std::path::{Path, PathBuf};

use serde_json::json;
use tokentime_findings::Severity;
use tokentime_report::{Compared, Format, Layout, Page, comparison_page};
use tokentime_runner::settings::{Content, Settings, Values, choice, path};
use tokentime_runner::{Result, settings};
use tokentime_summary::{Analysis, Comparison, Curves, Ranking};

use crate::exit::Exit;
use crate::gate::{Gates, Judged};
use crate::output::Look;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ComparisonFormat {
    #[default]
    Text,
    Json,
    Markdown,
    Html,
}

impl ComparisonFormat {
    /// Of the two formats that are made from a `Page`.
    pub fn of_page(self) -> Format {
        if self == Self::Markdown { Format::Markdown } else { Format::Text }
    }
}

pub const COMPARISON_FORMATS: [(ComparisonFormat, &str, &str); 4] = [
    (ComparisonFormat::Text, "text", ""),
    (ComparisonFormat::Json, "json", ""),
    (ComparisonFormat::Markdown, "markdown", ""),
    (ComparisonFormat::Html, "html", ""),
];

settings! {
    pub struct Judging under "Verdict" {
        /// What to print
        format: Option<ComparisonFormat> =
            choice("FORMAT", &COMPARISON_FORMATS).default(ComparisonFormat::Text).not_repeated();
        /// Write the result to this file instead of standard output
        output: Option<PathBuf> = path("FILE", Content::Output).not_repeated();
    }
    includes {
        gates: Gates;
        look: Look;
    }
}

impl Judging {
    pub fn threshold(&self) -> f64 {
        self.gates.threshold()
    }

    pub fn format(&self) -> ComparisonFormat {
        self.format.unwrap_or_default()
    }

    /// Each comparison comes with words that say which it is, if there are several.
    pub fn exit<'a>(&self, comparisons: impl Iterator<Item = (String, &'a Comparison)>) -> Exit {
        let mut exit = Exit::Done;
        for (which, comparison) in comparisons {
            let passes = self.gates.pass(&which, &Judged::of_comparison(comparison));
            let is_valid =
                comparison.findings.iter().all(|found| found.severity < Severity::Invalid);
            let has_nothing =
                [comparison.base_requests, comparison.new_requests].contains(&Some(0));
            if !passes || !is_valid || has_nothing {
                exit = Exit::Failed;
            }
        }
        exit
    }
}

/// `comparisons` are of each later one of `sides` against the first.
pub fn render(
    comparisons: &[Comparison],
    sides: &[(&Path, &Analysis)],
    format: ComparisonFormat,
    layout: Layout,
) -> String {
    let named =
        Vec::from_iter(sides.iter().map(|&(path, side)| (path.display().to_string(), side)));
    let ranking = (comparisons.len() > 1).then(|| Ranking::of(&named, comparisons[0].threshold));
    let mut page = Page::default();
    match &ranking {
        Some(ranking) => page.several(ranking, &Vec::from_iter(comparisons)),
        None => page.comparison(&comparisons[0]),
    }
    let title = |(name, _): &(String, _)| format!("Base: {}. New: {name}.", named[0].0);
    let titled = named[1..].iter().map(title).zip(comparisons);
    match format {
        ComparisonFormat::Json => {
            let mut json = json!(comparisons[0]);
            if let Some(ranking) = ranking {
                (json["runs"], json["comparisons"]) = (json!(ranking.runs), json!(comparisons));
            }
            format!("{json:#}\n")
        }
        ComparisonFormat::Html => {
            let curves = Vec::from_iter(sides.iter().map(|(_, side)| Curves::of(side)));
            let all = titled.zip(named.iter().zip(&curves).skip(1)).map(
                |((title, comparison), ((name, _), new))| Compared {
                    title,
                    names: [named[0].0.clone(), name.clone()],
                    comparison,
                    curves: [&curves[0], new],
                },
            );
            comparison_page(&Vec::from_iter(all), &page, layout.title)
        }
        _ => {
            for (title, comparison) in
                titled.filter(|_| ranking.is_some() && layout.short_unless.is_none())
            {
                page.titled_comparison(&title, comparison);
            }
            layout.render(&page, format.of_page())
        }
    }
}

/// The noise threshold among `values`, or the default.
pub fn threshold(values: &Values) -> Result<f64> {
    Ok(Judging::read(values)?.threshold())
}
