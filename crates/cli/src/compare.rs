//! `tokentime compare`, and the flags that `ab` shares with it.

use std::path::{Path, PathBuf};

use serde_json::json;
use tokentime_findings::Severity;
use tokentime_record::Slo;
use tokentime_report::{Compared, Format, Layout, Page, comparison_page};
use tokentime_runner::open::one_run;
use tokentime_runner::settings::{Content, choice, path, value};
use tokentime_runner::spec::parse_slo;
use tokentime_runner::{Result, settings};
use tokentime_summary::{Analysis, Comparison, Curves, Ranking, analyse};

use crate::exit::Exit;
use crate::explain;
use crate::flags::Flags;
use crate::gate::{Gates, Judged};
use crate::output::{Look, check_output, deliver_text, quoted, say};

/// Each run is named by a letter.
const MAX_RUNS: usize = 26;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The run to compare against: its folder, or another tool's file
    base: PathBuf,
    /// The run to judge
    new: PathBuf,
    /// More runs to judge, which gives one table with the best marked
    more: Vec<PathBuf>,
    #[command(flatten)]
    judging: Flags<Judging>,
    #[command(flatten)]
    slos: Flags<Slos>,
}

settings! {
    struct Slos under "Verdict" {
        /// Judge every run by this SLO, such as ttft=200ms or ttft:p99=1.5s; repeatable [default: those of the first run that has any]
        slo: Vec<Slo> = value("NAME=TIME", parse_slo, Slo::to_string).comma_separated();
    }
}

const EXAMPLES: &str = "\
Examples:
  tokentime compare before after
  tokentime compare before after --fail-if tpot=worse --format markdown
  tokentime compare before after --slo ttft=500ms --fail-if worse
  tokentime compare base small-batch large-batch";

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
    pub(crate) fn of_page(self) -> Format {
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
    pub(crate) struct Judging under "Verdict" {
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
    pub(crate) fn threshold(&self) -> f64 {
        self.gates.threshold()
    }

    pub(crate) fn format(&self) -> ComparisonFormat {
        self.format.unwrap_or_default()
    }

    /// Each comparison comes with words that say which it is, if there are several.
    pub(crate) fn exit<'a>(
        &self,
        comparisons: impl Iterator<Item = (String, &'a Comparison)>,
    ) -> Exit {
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

pub(crate) fn main(args: &Args) -> Result<Exit> {
    let judging = &args.judging;
    let paths = [&[args.base.clone(), args.new.clone()], &args.more[..]].concat();
    if paths.len() > MAX_RUNS {
        return Err("give up to 26 runs; `tokentime report` lists a folder of more".into());
    }
    check_output(judging.output.as_deref(), None)?;
    let analyses = analysed(&paths, &args.slos.slo)?;
    let sides = Vec::from_iter(paths.iter().map(PathBuf::as_path).zip(&analyses));
    for (path, _) in sides.iter().filter(|(_, side)| !side.summary.complete) {
        let path = quoted(path);
        say(&format!("Warning: {path} is partial or damaged; `tokentime report {path}` says how."));
    }
    let compare = |new| explain::compared(&analyses[0], new, judging.threshold());
    let comparisons = Vec::from_iter(analyses[1..].iter().map(compare));
    let text = render(&comparisons, &sides, judging.format(), judging.look.layout());
    deliver_text(judging.output.as_deref(), &text)?;
    let which = |path: &PathBuf| {
        if comparisons.len() > 1 { format!(" for {}", quoted(path)) } else { String::new() }
    };
    Ok(judging.exit(paths[1..].iter().map(which).zip(&comparisons)))
}

/// All are judged by `slos`, or else by those of the first run that has any.
fn analysed(paths: &[PathBuf], slos: &[Slo]) -> Result<Vec<Analysis>> {
    let mut runs = paths.iter().map(|path| one_run(path)).collect::<Result<Vec<_>>>()?;
    let stored = runs.iter().map(|run| &run.manifest.slos[..]);
    let shared =
        [slos].into_iter().chain(stored).find(|slos| !slos.is_empty()).unwrap_or_default().to_vec();
    let attainment = runs.iter().find_map(|run| run.manifest.attainment);
    for run in &mut runs {
        (run.manifest.slos, run.manifest.attainment) = (shared.clone(), attainment);
    }
    runs.iter().map(|run| Ok(analyse(run)?)).collect()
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
            let all = titled.zip(&curves[1..]).map(|((title, comparison), new)| Compared {
                title,
                comparison,
                curves: [&curves[0], new],
            });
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
