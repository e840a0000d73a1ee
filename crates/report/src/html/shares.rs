//! Stacked bars of the mean request's time, and of the causes of its TTFT and TPOT.

use tokentime_record::Status;
use tokentime_summary::{Phase, Summary, Timeline};

use crate::format::time;
use crate::number;
use crate::page::in_html;
use crate::text::{self, Cause, Causes, RequestPart};

struct Segment {
    label: &'static str,
    ms: f64,
    colour: usize,
    source: Option<&'static str>,
}

pub(super) fn all(summary: &Summary) -> String {
    request(summary) + &String::from_iter(text::causes(summary).iter().map(causes))
}

/// With its heading. Nothing if the run has no timeline.
pub(super) fn slowest(timeline: Option<&Timeline>) -> Option<String> {
    let slowest = timeline?
        .bars
        .iter()
        .find(|bar| Some(bar.index) == timeline.and_then(|all| all.slowest))?;
    let segment = |&(phase, from, to): &(Phase, f64, f64)| {
        let (label, colour) = match phase {
            Phase::ClientWait => ("Client wait", 6),
            Phase::Queue => ("Queue", 1),
            Phase::Unsplit => ("Before the first token", 3),
            Phase::Prefill => ("Prefill", 0),
            Phase::Decode => ("Decode", 2),
            Phase::Opaque => ("In the server", 4),
        };
        let source = (slowest.is_inferred && matches!(phase, Phase::Queue | Phase::Prefill))
            .then_some("inferred");
        Segment { label, ms: (to - from) * 1e3, colour, source }
    };
    let segments = Vec::from_iter(slowest.phases.iter().map(segment));
    let lengths = slowest
        .input_tokens
        .zip(slowest.output_tokens)
        .map(|(input, output)| format!(", with {input} tokens in and {output} out"));
    let total = time(segments.iter().map(|own| own.ms).sum());
    let took = if slowest.status == Status::Ok { "took" } else { "was cut off after" };
    Some(format!(
        r#"<h3 class="causes" id="slowest">The slowest request, number {}, {took} {total}{}</h3>{}"#,
        slowest.index,
        lengths.unwrap_or_default(),
        bar(&segments)
    ))
}

/// In the timeline's colours.
fn request(summary: &Summary) -> String {
    let segment = |RequestPart { label, ms, source }| {
        let colour = match label {
            "Queue" => 1,
            "Prefill" => 0,
            "Decode" => 2,
            "Hand-over" => 5,
            "First token" | "Remainder" => 3,
            _ => 6,
        };
        Segment { label, ms, colour, source: Some(source) }
    };
    bar(&Vec::from_iter(text::request_parts(summary).into_iter().map(segment)))
}

fn causes(causes: &Causes) -> String {
    let segment = |&(cause, ms): &(Cause, f64)| {
        let colour = match cause {
            Cause::OwnPrefill | Cause::RemotePrefill => 0,
            Cause::AdmissionWait | Cause::Transfer | Cause::FrontEnd | Cause::Batch => 1,
            Cause::Alone | Cause::Decoding => 2,
            Cause::StepUnderWay => 3,
            Cause::OthersPrefill => 4,
            Cause::Other | Cause::HandOver => 5,
            Cause::Network => 6,
        };
        Segment { label: cause.name(), ms, colour, source: None }
    };
    format!(
        r#"<h3 class="causes">Why the mean {} is {} ms, as inferred from the engine's steps</h3>{}"#,
        causes.latency,
        number(causes.total),
        bar(&Vec::from_iter(causes.parts.iter().map(segment)))
    )
}

fn bar(segments: &[Segment]) -> String {
    let total: f64 = segments.iter().map(|segment| segment.ms).sum();
    if total <= 0.0 {
        return String::new();
    }
    let bar = segments.iter().map(|Segment { ms, colour, .. }| {
        format!(r#"<div style="flex:{:.1};background:var(--c{colour})"></div>"#, 1e3 * ms / total)
    });
    let key = segments.iter().map(|Segment { label, ms, colour, source }| {
        format!(
            r#"<span><i style="background:var(--c{colour})"></i>{label}: <b>{} ms</b>{}</span>"#,
            number(*ms),
            source.map(|source| format!(" ({})", in_html(source))).unwrap_or_default()
        )
    });
    format!(
        r#"<div class="shares">{}</div><div class="legend">{}</div>"#,
        String::from_iter(bar),
        String::from_iter(key)
    )
}
