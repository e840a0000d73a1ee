//! One self-contained page for a run, a comparison or a sweep. It may not use the network.

mod answers_chart;
mod chart;
mod comparison;
mod deployment;
mod history;
mod profile;
mod run;
mod run_charts;
mod session_charts;
mod shares;
mod steps_chart;
mod sweep;
mod tuning_chart;
mod watched_charts;

use tokentime_findings::{Code, Finding};

use crate::page::{Page, in_html};
use crate::text::level;
use chart::Figure;
pub use comparison::{Compared, comparison_page};
pub(crate) use history::history;
pub(crate) use profile::profile;
pub(crate) use run::run;
pub(crate) use sweep::{several_runs, sweeps};

const POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";
const STYLE: &str = concat!(
    include_str!("../../assets/uplot/uPlot.min.css"),
    include_str!("../../assets/page.css")
);
const SCRIPT: &str = concat!(
    "/*\n",
    include_str!("../../assets/uplot/LICENSE"),
    "*/\n",
    include_str!("../../assets/uplot/uPlot.iife.min.js"),
    include_str!("../../assets/frame.js"),
    include_str!("../../assets/image.js"),
    include_str!("../../assets/series.js"),
    include_str!("../../assets/timeline.js"),
    include_str!("../../assets/sessions.js"),
    include_str!("../../assets/page.js"),
);
const DEFINITIONS: [(&str, &str); 9] = [
    ("TTFT", "From sending a request to its first token. It includes the server's queue."),
    (
        "TPOT",
        "The time from the first token to the last, divided by the number of tokens after the first.",
    ),
    ("ITL", "The gap between two token events, each of which may hold several tokens."),
    ("End to end", "From sending a request to its last token."),
    ("Client wait", "From when a request was due to when it was sent. SLOs count it."),
    (
        "Queue, prefill",
        "The parts of TTFT: waiting for a slot in the engine, and reading the prompt.",
    ),
    (
        "Step",
        "One pass of the engine, which gives each running request a token and may also read prompts.",
    ),
    ("Goodput", "The requests per second that met every SLO."),
    ("Knee", "The load with the highest ratio of throughput to latency."),
];

/// The ids of the charts that show a finding, the best first.
fn chart_ids(code: Code) -> &'static [&'static str] {
    match code {
        Code::PriorityIgnored | Code::ClassInterference => &["classes", "latency"],
        Code::ServerQueueing | Code::RateNotMet | Code::BufferedStream | Code::ShardsApart => {
            &["timeline", "ttft", "requests"]
        }
        Code::Overload | Code::NotSteady | Code::CommonProperty => &["latency", "ttft", "requests"],
        Code::Stalls | Code::PrefillInterference | Code::ServerPauses | Code::UnevenReplicas => {
            &["steps", "itl"]
        }
        Code::SlowSecondToken | Code::HeldTokens | Code::StreamInterval => &["itl"],
        Code::OpeningBurst | Code::ColdStart | Code::NagleDelay => &["timeline", "ttft"],
        Code::CrossedAnswers | Code::DegenerateOutput | Code::WrongAnswers => &["answers"],
        Code::CacheMisses => &["sessions", "ttft"],
        Code::Preemption => &["kv-cache", "itl"],
        Code::WarmCache | Code::LengthMismatch => &["ttft-by-length", "ttft"],
        Code::SpeculationLoses | Code::SyntheticSpeculation => {
            &["speculation", "acceptance", "tokens-per-step"]
        }
        Code::FewSamples | Code::HiddenReasoning => &["ttft", "e2e"],
        Code::OtherTraffic | Code::CrowdedRank => &["requests"],
        Code::SearchCapped | Code::SloNotMet => &["ttft", "e2e"],
        Code::OtherModel
        | Code::StreamCut
        | Code::PartlyOnCpu
        | Code::ClientLimited
        | Code::MissingShard
        | Code::ShortOutputs
        | Code::ImpossibleTiming
        | Code::ThroughputFalls
        | Code::LargeBatch
        | Code::NotComparable => &[],
    }
}

#[derive(Default)]
struct Document {
    html: String,
    /// What is written across each chart from here on, if its figures were not measured.
    mark: Option<&'static str>,
    /// Ends the ids of the part that is being written, where a page has several runs' parts.
    suffix: String,
}

/// The mark for charts of runs that are, or are not, predicted.
fn mark(predicted: impl IntoIterator<Item = bool>, is_simulated: bool) -> Option<&'static str> {
    let predicted = Vec::from_iter(predicted);
    match (predicted.contains(&true), predicted.contains(&false)) {
        (true, false) => Some("PREDICTED"),
        (true, true) => Some("PARTLY PREDICTED"),
        (false, _) => is_simulated.then_some("SIMULATED"),
    }
}

impl Document {
    fn verdict(&mut self, text: &str) {
        self.html += &format!(r#"<p class="verdict">{}</p>"#, in_html(text));
    }

    /// The first line stands out, and the others follow with their labels.
    fn answer(&mut self, lines: &[(&str, String)]) {
        let Some(((_, first), others)) = lines.split_first() else { return };
        self.verdict(first);
        let mut page = Page::default();
        for (label, text) in others {
            page.field(label, text);
        }
        self.html += &page.html();
    }

    /// Each is linked to the one of `figures` that shows it, or else to the tables.
    fn findings<'a>(
        &mut self,
        findings: &[Finding],
        figures: impl Iterator<Item = &'a Figure> + Clone,
    ) {
        for finding in findings {
            let is_drawn = |id: &String| figures.clone().any(|figure| figure.id == *id);
            let ids = chart_ids(finding.code)
                .iter()
                .flat_map(|id| [format!("{id}{}", self.suffix), (*id).into()]);
            let chart = ids.into_iter().find(is_drawn).map(|id| (id, "the chart"));
            let (target, link_text) =
                chart.unwrap_or((format!("figures{}", self.suffix), "the figures"));
            let next = finding
                .next
                .as_ref()
                .map(|command| format!("<pre><code>{}</code></pre>", in_html(command)));
            self.html += &format!(
                r##"<div class="finding {}"><p><b>{}: {}.</b> {} <a href="#{target}">See {link_text}</a></p>{}</div>"##,
                level(finding.severity).to_lowercase(),
                level(finding.severity),
                finding.code,
                in_html(&finding.message),
                next.unwrap_or_default(),
            );
        }
    }

    /// Nothing, if `html` is empty.
    fn section(&mut self, heading: &str, html: &str) {
        let id = if heading == "Figures" {
            format!(r#" id="figures{}""#, self.suffix)
        } else {
            String::new()
        };
        if !html.is_empty() {
            self.html += &format!("<h2{id}>{}</h2>{html}", in_html(heading));
        }
    }

    fn charts(&mut self, heading: &str, figures: &[Figure]) {
        if !figures.is_empty() {
            self.section(
                heading,
                &format!(
                    r#"<div class="charts"{}>{}</div>"#,
                    self.mark.map(|mark| format!(r#" data-mark="{mark}""#)).unwrap_or_default(),
                    String::from_iter(figures.iter().map(|figure| figure.html.as_str()))
                ),
            );
        }
    }

    fn begin_part(&mut self, position: usize) {
        self.suffix = if position == 0 { String::new() } else { format!("-{position}") };
    }

    fn command(&mut self, command: &str) {
        self.section("To repeat it", &format!("<pre><code>{}</code></pre>", in_html(command)));
    }

    fn finish(mut self, title: &str) -> String {
        let mut definitions = Page::default();
        for (term, meaning) in DEFINITIONS {
            definitions.field(term, meaning);
        }
        self.section("Definitions", &definitions.html());
        format!(
            r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}"><link rel="icon" href="data:,">
<title>{title}</title><style>{STYLE}</style></head>
<body><h1>{title}</h1>
{}
<footer>Made by tokentime {}. Charts by uPlot (MIT). <span class="hint">Drag across a chart to zoom; charts against time zoom together.</span></footer>
<script>{SCRIPT}</script></body></html>
"#,
            self.html,
            env!("CARGO_PKG_VERSION"),
            title = in_html(title),
        )
    }
}
