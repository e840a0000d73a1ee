//! Stacked bars of the mean request's time, and of the causes of its TTFT and TPOT.

use tokentime_summary::Summary;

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
