//! The page of a comparison, or of an `ab`'s several.

use tokentime_findings::Finding;
use tokentime_record::SloMetric;
use tokentime_summary::{Comparison, Curve, Curves, Gain};

use super::chart::{Band, Chart, Figure, Kind, Limit};
use super::run_charts::{distribution, slo_limits};
use super::{Document, mark};
use crate::comparison::{label, verdict_on};
use crate::page::Page;

pub struct Compared<'a> {
    /// Says which is the base and which is new.
    pub title: String,
    /// Of the base and the new run.
    pub names: [String; 2],
    pub comparison: &'a Comparison,
    pub curves: [&'a Curves; 2],
}

/// `overview` is of all the comparisons together.
pub fn comparison_page(all: &[Compared], overview: &Page, title: Option<&str>) -> String {
    let mut document = Document::default();
    // With one comparison, its own verdict says more than any overview.
    if all.len() > 1 {
        document.html += &overview.html();
    }
    for (position, Compared { title, names, comparison, curves }) in all.iter().enumerate() {
        document.begin_part(position);
        document.mark = mark(comparison.predicted, comparison.simulated);
        let charts = charts(comparison, names, *curves)
            .into_iter()
            .map(|chart| Chart { id: chart.id.clone() + &document.suffix, ..chart });
        let figures: Vec<Figure> = charts.filter_map(Chart::figure).collect();
        let mut opening = Page::default();
        if all.len() == 1 {
            opening.field("Compared", title);
        }
        opening.say_if_a_side_is_not_measured(comparison);
        if all.len() > 1 {
            document.section(title, " ");
        }
        document.verdict(&verdict_on(if all.len() > 1 { &names[1] } else { "New" }, comparison));
        document.html += &opening.html();
        document.findings(
            &Vec::from_iter(comparison.findings.iter().map(|own| with_name(own, names))),
            figures.iter(),
        );
        document.charts("Charts", &figures);
        let mut page = Page::default();
        page.comparison_figures(comparison);
        document.section("Figures", &page.html());
    }
    document.finish(title.unwrap_or(if all.len() > 1 {
        "Runs compared"
    } else {
        "New against base"
    }))
}

/// A finding of one side starts with "Base" or "New", which on a page of several runs could be any.
fn with_name(finding: &Finding, names: &[String; 2]) -> Finding {
    let renamed = |(side, name): (&str, &String)| {
        Some(format!("{name}: {}", finding.message.strip_prefix(side)?))
    };
    let message = ["Base: ", "New: "].into_iter().zip(names).find_map(renamed);
    Finding { message: message.unwrap_or(finding.message.clone()), ..finding.clone() }
}

fn charts(comparison: &Comparison, names: &[String; 2], [base, new]: [&Curves; 2]) -> Vec<Chart> {
    let legend = [0, 1].map(|side| {
        names[side].clone() + if comparison.predicted[side] { " (predicted)" } else { "" }
    });
    let overlaid = |id, name, of: fn(&Curves) -> &Curve| {
        distribution(id, name).with(&legend[0], Kind::Steps, of(base)).with(
            &legend[1],
            Kind::Steps,
            of(new),
        )
    };
    let slos = Vec::from_iter(
        comparison.slo.iter().flat_map(|pair| &pair.new.objectives).map(|one| one.slo),
    );
    let with_limits = |metric, chart| Chart { limits: slo_limits(&slos, metric, true), ..chart };
    let mut charts =
        vec![Chart { title: format!("Ratios: {} / {}", names[1], names[0]), ..ratios(comparison) }];
    charts.extend(comparison.speculation.as_ref().map(speculation));
    charts.extend([
        with_limits(SloMetric::Ttft, overlaid("ttft", "TTFT", |all| &all.ttft)),
        with_limits(SloMetric::Tpot, overlaid("tpot", "TPOT", |all| &all.tpot)),
        with_limits(SloMetric::E2e, overlaid("e2e", "End to end", |all| &all.e2e)),
    ]);
    if base.tpot.is_empty() || new.tpot.is_empty() {
        charts.push(overlaid("per-token", "Latency per token", |all| &all.per_token));
    }
    charts
}

fn ratios(comparison: &Comparison) -> Chart {
    let caption = "Each dot is a ratio, on its 95% confidence interval if it has one. Lower is better, except for tokens per second and SLOs met.";
    let mut chart = Chart::new("ratios", "Ratios", ["New / base, ×", "Metric"]).caption(caption);
    chart.x.is_ratio = true;
    let changes = || comparison.metrics.iter().filter(|(_, change)| change.ratio.is_finite());
    chart.y.names = Some(
        changes()
            .map(|(&metric, _)| label(metric).replace(", ms", "").replace(", %", ""))
            .collect(),
    );
    chart.band = Some(Band {
        from: 1.0 / (1.0 + comparison.threshold),
        to: 1.0 + comparison.threshold,
        label: "Noise",
    });
    chart.limits = vec![Limit { is_x: true, at: 1.0, label: String::new() }];
    let rows = || changes().map(|(_, change)| change).zip((0..).map(f64::from));
    for (change, row) in rows() {
        chart = chart.with(
            "",
            Kind::Line,
            &Vec::from_iter(change.interval.into_iter().flatten().map(|end| [end, row])),
        );
    }
    chart = chart.with(
        "",
        Kind::Dots,
        &Vec::from_iter(rows().map(|(change, row)| [change.ratio, row])),
    );
    for series in &mut chart.series {
        series.colour = 0;
    }
    chart
}

fn speculation(gain: &Gain) -> Chart {
    let caption = format!(
        "A speculative step costs {:.2} plain ones and gives {:.2} tokens, so decoding runs at {:.2}× the plain speed.",
        gain.relative_step_cost, gain.tokens_per_step, gain.speed_up
    );
    let mut chart =
        Chart::new("speculation", "What speculation costs and gives", ["Time for", "Time, ms"])
            .caption(&caption);
    chart.x.names =
        Some(["a plain token", "a spec. step", "a spec. token"].map(String::from).into());
    chart.with(
        "",
        Kind::Bars,
        &[
            [0.0, gain.plain_step_ms],
            [1.0, gain.step_ms],
            [2.0, gain.step_ms / gain.tokens_per_step],
        ],
    )
}
