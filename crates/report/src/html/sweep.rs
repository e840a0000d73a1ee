//! The page of one sweep or of several, and of a file that holds several runs.

use tokentime_record::{PointSetting, Slo, SloMetric, Statistics};
use tokentime_summary::{Analysis, Metric, Point, Shortfall, Summary, Sweep};

use super::chart::{Band, Chart, Figure, Kind, Limit, Pin};
use super::run_charts::{scaled_range, slo_limits};
use super::{Document, answers_chart, deployment, mark, tuning_chart};
use crate::format::{joined, unquoted};
use crate::page::Page;
use crate::{describe_load, sweep, text};

const THROUGHPUT: &str = "Output tokens/s, whole system";

struct Dot<'a> {
    summary: &'a Summary,
    load: Option<f64>,
    /// Its queue grew or it was stopped early, so its throughput is not that of its load.
    is_unsteady: bool,
    label: String,
    tag: String,
    /// Why it is pointed out, if it is.
    marks: Vec<&'static str>,
}

struct Line<'a> {
    name: String,
    kind: Kind,
    dots: Vec<Dot<'a>>,
}

/// What the charts of a page share.
#[derive(Default)]
struct Charts<'a> {
    lines: Vec<Line<'a>>,
    slos: Vec<Slo>,
    /// The label of the offered load. Without one, charts are against throughput.
    load: Option<String>,
    range: Option<Band>,
    attainment: Option<f64>,
}

/// A series' name, the metric whose predicted range it has, and its value.
type Value = (&'static str, Option<Metric>, fn(&Summary) -> Option<f64>);

pub(crate) fn sweeps(all: &[(String, Sweep)], title: Option<&str>) -> String {
    let mut figures = Charts::of_sweeps(all).figures();
    if let [(_, only)] = all {
        figures.splice(0..0, tuning_chart::of(only).and_then(Chart::figure));
    }
    let mark = mark(
        all.iter().map(|(_, sweep)| sweep.prediction.is_some()),
        all.iter().any(|(_, sweep)| sweep.simulated),
    );
    let mut document = Document { mark, ..Document::default() };
    for (position, (name, sweep)) in all.iter().enumerate() {
        document.begin_part(position);
        let mut answer = sweep::answer(sweep);
        if all.len() > 1 {
            answer[0].1.insert_str(0, &format!("{name}: "));
        }
        answer.extend(
            sweep
                .cause
                .as_ref()
                .map(|cause| ("Cause", format!("{} [{}]", cause.message, cause.code))),
        );
        document.answer(&answer);
        let mut page = Page::default();
        sweep::banners(sweep, &mut page);
        document.html += &page.html();
        document.findings(&sweep.findings, figures.iter());
    }
    if let [(_, only)] = all
        && let Some(point) = only.lowest_failing_point()
    {
        document.section(
            &format!("The deployment at {}", point.label()),
            &deployment::of_run(&point.summary),
        );
    }
    document.charts("Charts", &figures);
    for (position, (name, sweep)) in all.iter().enumerate() {
        document.begin_part(position);
        let mut page = Page::default();
        page.field("Sweep", name);
        sweep::figures(sweep, true, &mut page);
        document.section("Figures", &page.html());
        if !sweep.command.is_empty() {
            document.command(&sweep.command);
        }
    }
    let first = all.iter().flat_map(|(_, sweep)| &sweep.points).next();
    let model = first.and_then(|point| point.summary.run.server.model.as_deref());
    let own_title = match all.len() {
        1 if all[0].1.tuning.is_some() => format!("Settings for {}", model.unwrap_or("a server")),
        1 if all[0].1.prediction.is_some() => {
            format!("A prediction for {}", model.unwrap_or("a server"))
        }
        1 => format!("A sweep of {}", model.unwrap_or("a server")),
        count => format!("{count} sweeps"),
    };
    document.finish(title.unwrap_or(&own_title))
}

/// Points that differ only in their load make a line.
fn lines<'a>(name: &str, sweep: &'a Sweep) -> Vec<Line<'a>> {
    let other_settings = |point: &Point| {
        PointSetting::from_iter(
            point
                .setting
                .clone()
                .into_iter()
                .filter(|(key, _)| sweep.axis.is_some_and(|axis| axis != key)),
        )
    };
    let dot = |point: &'a Point| {
        let marks = [
            point.is_knee.then_some("knee"),
            (sweep.best.as_ref() == Some(&point.setting)).then_some("best"),
        ];
        let load = sweep.axis.and_then(|axis| point.setting.get(axis));
        let sign = point.passes.map(|passes| if passes { "✓" } else { "✗" }.into());
        Dot {
            summary: &point.summary,
            load: load.and_then(|load| load.as_f64()),
            is_unsteady: point.was_stopped_early()
                || point.shortfall == Some(Shortfall::QueueGrows),
            label: joined([Some(point.label()), sweep::outcome(point).map(String::from)], ": "),
            tag: joined([load.map(unquoted), sign], " "),
            marks: marks.into_iter().flatten().collect(),
        }
    };
    let line = |points: &'a [Point]| {
        let own = other_settings(&points[0])
            .into_iter()
            .map(|(key, value)| format!("{} {}", key.replace('_', " "), unquoted(&value)));
        let name = Vec::from_iter(
            [name.to_owned()].into_iter().chain(own).filter(|part| !part.is_empty()),
        )
        .join(", ");
        // A confirming point that agrees would only cover the one that it confirms.
        let is_drawn = |point: &&Point| {
            point.summary.complete && !(point.is_confirming && point.passes == Some(true))
        };
        let mut dots = Vec::from_iter(points.iter().filter(is_drawn).map(dot));
        dots.sort_by(|a, b| a.load.unwrap_or(0.0).total_cmp(&b.load.unwrap_or(0.0)));
        Line { name, kind: Kind::Path, dots }
    };
    sweep.points.chunk_by(|a, b| other_settings(a) == other_settings(b)).map(line).collect()
}

pub(crate) fn several_runs(runs: &[Analysis], title: Option<&str>) -> String {
    let mut dots = Vec::new();
    for (Analysis { summary, .. }, number) in runs.iter().zip(1..) {
        let label = match summary.imported.as_ref().and_then(|file| file.origin.load) {
            Some(load) => format!("Run {number}: {}", describe_load(load)),
            None => format!("Run {number}"),
        };
        dots.push(Dot {
            summary,
            load: None,
            is_unsteady: false,
            label,
            tag: format!("{number}"),
            marks: Vec::new(),
        });
    }
    let charts = Charts {
        lines: vec![Line { name: String::new(), kind: Kind::Dots, dots }],
        ..Charts::default()
    };
    let mut document = Document::default();
    document.section("Figures", &text::overview(runs).html());
    document.charts("Charts", &charts.figures());
    document.finish(title.unwrap_or(&format!("{} runs in one file", runs.len())))
}

impl<'a> Charts<'a> {
    fn of_sweeps(all: &'a [(String, Sweep)]) -> Self {
        let mut charts = Self::default();
        for (name, sweep) in all {
            let name =
                format!("{name}{}", if sweep.prediction.is_some() { " (predicted)" } else { "" });
            charts.lines.extend(lines(if all.len() > 1 { &name } else { "" }, sweep));
            for slo in sweep.points.iter().flat_map(|point| &point.summary.run.slos) {
                if !charts.slos.contains(slo) {
                    charts.slos.push(*slo);
                }
            }
        }
        let Some((_, first)) = all.first() else { return charts };
        let axis = first.axis.filter(|_| all.iter().all(|(_, sweep)| sweep.axis == first.axis));
        charts.load = axis.map(|axis| match axis {
            "rate" => "Offered load, requests/s".into(),
            other => format!("Offered load, {}", other.replace('_', " ")),
        });
        if let (1, Some([Some(low), Some(high)])) = (all.len(), &first.best_range) {
            let ends = low.as_f64().zip(high.as_f64());
            let predicted = first
                .prediction
                .as_ref()
                .and_then(|own| own.ranges.get("best"))
                .map(|&ends| ends.into());
            charts.range = predicted.or(ends).map(|(from, to)| Band {
                from,
                to,
                label: "The limit is in here",
            });
        }
        charts.attainment = Some(first.attainment);
        charts
    }

    fn figures(&self) -> Vec<Figure> {
        fn ttft(run: &Summary) -> Option<Statistics> {
            run.latency_stats.ttft_from_due.or(run.latency_stats.ttft)
        }
        fn e2e(run: &Summary) -> Option<Statistics> {
            run.latency_stats.e2e_from_due.or(run.latency_stats.e2e)
        }
        let needed = self.attainment.map(|share| Limit {
            is_x: false,
            at: share * 100.0,
            label: "Needed".into(),
        });
        let attainment = self.chart(
            "attainment",
            "Requests that met the SLOs",
            "Met, %",
            &[("", Some(Metric::Attainment), |run| Some(run.slo.as_ref()?.attainment? * 100.0))],
        );
        let mut charts = vec![
            self.latency(
                "ttft",
                "TTFT",
                SloMetric::Ttft,
                [
                    ("p99", Some(Metric::TtftP99), |run| ttft(run)?.p99),
                    ("Median", Some(Metric::TtftP50), |run| ttft(run)?.p50),
                ],
            ),
            self.latency(
                "tpot",
                "TPOT",
                SloMetric::Tpot,
                [
                    ("p99", Some(Metric::TpotP99), |run| run.latency_stats.tpot?.p99),
                    ("Mean", Some(Metric::Tpot), |run| run.latency_stats.tpot?.mean),
                ],
            ),
            Chart { limits: Vec::from_iter(needed), ..attainment },
            self.latency(
                "e2e",
                "End to end",
                SloMetric::E2e,
                [
                    ("p99", Some(Metric::E2eP99), |run| e2e(run)?.p99),
                    ("Mean", Some(Metric::E2e), |run| e2e(run)?.mean),
                ],
            ),
        ];
        let mut answers = self
            .lines
            .iter()
            .flat_map(|line| &line.dots)
            .filter_map(|dot| dot.summary.answers.as_ref());
        if answers.any(answers_chart::is_worth_drawing) {
            let shares: [Value; 3] = [
                ("degenerate", None, |run| {
                    Some(100.0 * run.answers.as_ref()?.degenerate().share()?)
                }),
                ("wrong", None, |run| Some(100.0 * run.answers.as_ref()?.wrong().share()?)),
                ("crossed", None, |run| Some(100.0 * run.answers.as_ref()?.crossed().share()?)),
            ];
            charts.push(
                self.chart("answers", answers_chart::TITLE, answers_chart::AXIS, &shares)
                    .caption(answers_chart::CAPTION),
            );
        }
        if self.load.is_some() {
            charts.push(self.chart(
                "throughput",
                "Throughput",
                THROUGHPUT,
                &[("", Some(Metric::OutputTokensPerS), |run| run.throughput.output_tokens_per_s)],
            ));
        }
        let speeds = Chart::new(
            "speeds",
            "Speed per user against throughput",
            [THROUGHPUT, "Tokens/s for one user"],
        );
        charts.push(self.draw(speeds, false, &[("", None, |run| run.batch.per_user_tokens_per_s)]));
        charts.into_iter().filter_map(Chart::figure).collect()
    }

    /// Several lines leave room only for their tails.
    fn latency(&self, id: &str, name: &str, metric: SloMetric, [p99, usual]: [Value; 2]) -> Chart {
        let chart = match self.lines.len() {
            1 => self.chart(id, name, &format!("{name}, ms"), &[p99, usual]),
            _ => self.chart(id, name, &format!("p99 {name}, ms"), &[("", p99.1, p99.2)]),
        };
        Chart { limits: slo_limits(&self.slos, metric, false), ..chart }
    }

    fn chart(&self, id: &str, name: &str, y: &str, values: &[Value]) -> Chart {
        let against = if self.load.is_some() { "load" } else { "throughput" };
        let mut chart = Chart::new(
            id,
            &format!("{name} against {against}"),
            [self.load.as_deref().unwrap_or(THROUGHPUT), y],
        );
        chart.x.is_load = self.load.is_some();
        chart.band = self.range.clone().filter(|_| self.load.is_some());
        self.draw(chart, self.load.is_some(), values)
    }

    /// Only the first of `values` gets the points' tags and marks.
    fn draw(&self, mut chart: Chart, is_by_load: bool, values: &[Value]) -> Chart {
        let x = |dot: &Dot| match is_by_load {
            true => dot.load,
            false => dot.summary.throughput.output_tokens_per_s.filter(|_| !dot.is_unsteady),
        };
        for line in &self.lines {
            for (position, (name, metric, of)) in values.iter().enumerate() {
                let placed =
                    line.dots.iter().filter_map(|dot| Some(([x(dot)?, of(dot.summary)?], dot)));
                let (points, dots): (Vec<_>, Vec<&Dot>) = placed.unzip();
                let tagged = if position == 0 { &dots[..] } else { &[] };
                let marked = points.iter().zip(tagged).filter(|(_, dot)| !dot.marks.is_empty());
                chart.pins.extend(marked.map(|(&at, dot)| Pin {
                    at,
                    label: format!("{}: {}", dot.marks.join(", "), dot.tag),
                }));
                let whisker = |(&[x, y], dot): (&[f64; 2], &&Dot)| {
                    Some(scaled_range(dot.summary, (*metric)?, y)?.map(|end| [x, end]))
                };
                let ranges = points.iter().zip(&dots).filter_map(whisker).collect();
                let tag =
                    |dot: &&Dot| if dot.marks.is_empty() { dot.tag.clone() } else { String::new() };
                chart = chart
                    .with(if name.is_empty() { &line.name } else { name }, line.kind, &points)
                    .ranged(ranges)
                    .labelled(
                        dots.iter().map(|dot| dot.label.clone()).collect(),
                        tagged.iter().map(tag).collect(),
                    );
            }
        }
        chart
    }
}
