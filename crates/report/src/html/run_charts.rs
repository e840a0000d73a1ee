//! The charts of one run. One with nothing to draw is left out.

use tokentime_record::{Slo, SloMetric};
use tokentime_summary::{Analysis, Curve, Curves, Metric, OverTime, Plots, Summary, Timeline};

use super::chart::{Band, Chart, Figure, Kind, Limit, TIME};
use super::{answers_chart, session_charts, steps_chart, watched_charts};
use crate::format::whole;
use crate::text::MIN_STEPS_TO_TIME;

pub(super) const EACH_REQUEST: &str = "Each request";

/// The charts, grouped under their headings.
pub(super) fn all(analysis: &Analysis, plots: &Plots) -> [(&'static str, Vec<Figure>); 9] {
    let summary = &analysis.summary;
    let figures = |charts: Vec<Chart>| Vec::from_iter(charts.into_iter().filter_map(Chart::figure));
    let time_series = plots.over_time.as_ref().map(|series| over_time(summary, series));
    [
        ("Each class", figures(classes(summary, plots))),
        ("The server's metrics", figures(watched_charts::all(&plots.watched))),
        (EACH_REQUEST, Vec::from_iter(plots.timeline.as_ref().map(timeline))),
        (
            "Answers",
            figures(Vec::from_iter(
                summary
                    .answers
                    .as_ref()
                    .filter(|own| answers_chart::is_worth_drawing(own))
                    .map(answers_chart::of_run),
            )),
        ),
        ("Each session", session_charts::figures(analysis, plots)),
        ("The engine's steps", steps_chart::figures(analysis)),
        (
            "Latency",
            figures(
                distributions(summary, plots)
                    .into_iter()
                    .map(|own| with_ranges(own, summary))
                    .collect(),
            ),
        ),
        ("Over time", figures(time_series.unwrap_or_default())),
        ("What affects latency", figures(causes(summary, plots))),
    ]
}

fn timeline(timeline: &Timeline) -> Figure {
    let mut caption =
        String::from("Each bar is a request, from when it was due to its last token.");
    if timeline.bars.iter().any(|bar| bar.is_inferred) {
        caption += " Queue and prefill are inferred from token times.";
    }
    if timeline.bars.len() < timeline.requests {
        caption += &format!(
            " The chart shows {} of {} requests: an even sample, with the slowest and some failures.",
            whole(timeline.bars.len() as f64),
            whole(timeline.requests as f64)
        );
    }
    caption += " Drag across to zoom; ticks are tokens.";
    if timeline.ticks_every > 1 {
        caption += &format!(" One bar in {} has them.", timeline.ticks_every);
    }
    Figure::new("timeline", "Timeline", &caption, timeline, true)
}

pub(super) fn slo_limits(slos: &[Slo], metric: SloMetric, is_x: bool) -> Vec<Limit> {
    slos.iter()
        .filter(|slo| slo.metric == metric)
        .map(|slo| {
            let statistic =
                slo.statistic.map(|statistic| format!("{statistic} ")).unwrap_or_default();
            Limit { is_x, at: slo.limit.millis(), label: format!("SLO {statistic}{}", slo.limit) }
        })
        .collect()
}

pub(super) fn distribution(id: &str, name: &str) -> Chart {
    Chart::new(id, name, [&format!("{name}, ms"), "Percentile, %"])
}

fn classes(summary: &Summary, plots: &Plots) -> Vec<Chart> {
    let charts =
        [("classes", "TTFT, from due", SloMetric::Ttft), ("classes-tpot", "TPOT", SloMetric::Tpot)];
    let chart = |(which, (id, name, metric)): (usize, _)| {
        let each = summary.run.classes.iter().zip(&plots.classes).zip(0..=u8::MAX);
        each.fold(distribution(id, name), |mut chart, ((class, curves), number)| {
            let limits = slo_limits(summary.run.slos_of(Some(number)), metric, true).into_iter();
            chart.limits.extend(
                limits.map(|own| Limit { label: format!("{}: {}", class.name, own.label), ..own }),
            );
            chart.with(&class.name, Kind::Steps, &curves[which])
        })
    };
    charts.into_iter().enumerate().map(chart).collect()
}

/// A predicted metric's range about `shown`, which is that metric in a chart's own unit.
pub(super) fn scaled_range(summary: &Summary, metric: Metric, shown: f64) -> Option<[f64; 2]> {
    let ends = summary.prediction.as_ref()?.ranges.get(&metric.to_string())?;
    let shift = shown - metric.value_in(summary)?;
    Some(ends.map(|end| if metric.is_share() { end * 100.0 } else { end + shift }))
}

/// Adds the range of each predicted percentile of the chart's latency.
fn with_ranges(chart: Chart, summary: &Summary) -> Chart {
    let percentiles: &[(Metric, f64)] = match chart.id.as_str() {
        "ttft" => &[(Metric::TtftP50, 50.0), (Metric::TtftP99, 99.0)],
        "tpot" => &[(Metric::TpotP99, 99.0)],
        "itl" => &[(Metric::ItlP99, 99.0)],
        "e2e" => &[(Metric::E2eP99, 99.0)],
        _ => &[],
    };
    let ranged = |&(metric, at): &(Metric, f64)| {
        let value = metric.value_in(summary)?;
        Some(([value, at], scaled_range(summary, metric, value)?.map(|end| [end, at])))
    };
    let (points, ranges): (Vec<_>, _) = percentiles.iter().filter_map(ranged).unzip();
    chart.with("Range of the prediction", Kind::Dots, &points).ranged(ranges)
}

fn distributions(summary: &Summary, Plots { curves, .. }: &Plots) -> Vec<Chart> {
    let chart = |id, name: &str, metric, curve: &Curve| {
        let limits = slo_limits(&summary.run.slos, metric, true);
        let is_from_due = Curves::count_from_due(summary, metric);
        Chart {
            limits,
            ..distribution(id, &format!("{name}{}", if is_from_due { ", from due" } else { "" }))
        }
        .with("", Kind::Steps, curve)
    };
    let gaps = Chart {
        limits: slo_limits(&summary.run.slos, SloMetric::Itl, true),
        ..distribution("itl", "Gap between tokens")
    };
    vec![
        chart("ttft", "TTFT", SloMetric::Ttft, &curves.ttft),
        chart("tpot", "TPOT", SloMetric::Tpot, &curves.tpot),
        gaps.with("Every gap (ITL)", Kind::Steps, &curves.itl).with(
            "Each request's longest",
            Kind::Steps,
            &curves.longest_gap,
        ),
        chart("e2e", "End to end", SloMetric::E2e, &curves.e2e),
        distribution("per-token", "Latency per token").with(
            "",
            Kind::Steps,
            if curves.tpot.is_empty() { &curves.per_token } else { &[] },
        ),
    ]
}

fn over_time(summary: &Summary, series: &OverTime) -> Vec<Chart> {
    let at = |seconds: f64| series.first_send_s + seconds;
    let band = summary.steady.as_ref().map(|steady| Band {
        from: at(steady.from_s),
        to: at(steady.to_s),
        label: "Steady window",
    });
    let chart =
        |id, title: &str, y: &str| Chart { band: band.clone(), ..Chart::new(id, title, [TIME, y]) };
    let varied = |curve: &'_ Curve| {
        if curve.len() > 1 && curve.iter().any(|point| point[1] > 0.0) {
            curve.clone()
        } else {
            Curve::new()
        }
    };
    let (latency, before) = match summary.latency_ms.ttft {
        Some(_) => ("TTFT", "Waiting for a first token"),
        None => ("End to end", "In the server"),
    };
    let spread = if summary.latency_ms.itl.is_none() {
        "Each reply's tokens are spread evenly over its time."
    } else {
        ""
    };
    let gpus = |chart: Chart, (gpu, curve): &(String, Curve)| {
        chart.with(&format!("GPU {gpu}"), Kind::Line, &varied(curve))
    };
    vec![
        chart("throughput", "Throughput", "Output tokens/s").caption(spread).with(
            "",
            Kind::Line,
            &varied(&series.output_tokens_per_s),
        ),
        chart("requests", "Requests running and waiting", "Requests")
            .with("Decoding", Kind::Line, &varied(&series.decoding))
            .with(before, Kind::Line, &varied(&series.waiting))
            .with("Running (server metrics)", Kind::Dots, &series.server_running)
            .with("Queued (server metrics)", Kind::Dots, &series.server_waiting),
        chart(
            "latency",
            &format!("{latency} by when a request was due"),
            &format!("{latency}, ms"),
        )
        .with("Median", Kind::Line, &varied(&series.median_ms))
        .with("Longest", Kind::Dots, &varied(&series.longest_ms)),
        chart("kv-cache", "KV cache", "In use, %").with(
            "",
            Kind::Line,
            &varied(&series.kv_cache_percent),
        ),
        series.gpu_power_w.iter().fold(chart("gpu-power", "GPU power", "Power, W"), gpus),
    ]
}

fn causes(summary: &Summary, plots: &Plots) -> Vec<Chart> {
    let if_varied = |points: Curve| {
        if points.iter().any(|point| point[0] != points[0][0]) { points } else { Curve::new() }
    };

    let steps = summary
        .batch
        .step_ms
        .iter()
        .filter(|step| step.count / step.batch_size >= MIN_STEPS_TO_TIME)
        .map(|step| [step.batch_size as f64, step.ms]);
    let positions = summary
        .deployment
        .speculation
        .iter()
        .flat_map(|figures| figures.acceptance_by_position.iter().flatten());
    let positions = Curve::from_iter(
        positions.zip(0..).map(|(share, position)| [f64::from(position), share * 100.0]),
    );
    let mut acceptance = Chart::new(
        "acceptance",
        "Acceptance by position",
        ["Position in the draft", "Drafts accepted that far, %"],
    );
    acceptance.x.names = Some((1..=positions.len()).map(|position| position.to_string()).collect());
    vec![
        Chart::new("ttft-by-length", "TTFT against prompt length", ["Prompt, tokens", "TTFT, ms"])
            .with("", Kind::Dots, &if_varied(plots.ttft_by_length.clone())),
        Chart::new(
            "step-time",
            "Step time against batch size",
            ["Requests decoding", "Median step, ms"],
        )
        .with("", Kind::Dots, &if_varied(steps.collect())),
        Chart::new(
            "tokens-per-step",
            "Tokens per step, by request",
            ["Tokens per step", "Percentile, %"],
        )
        .with("", Kind::Steps, &plots.curves.tokens_per_step),
        acceptance.with("", Kind::Bars, &positions),
    ]
}
