//! The page of a profile.

use tokentime_model::Model;

use super::chart::{Chart, Kind};
use super::{Document, deployment};
use crate::format::whole;
use crate::profile::{CONTEXTS, is_seen, page, verdict};

/// Enough for a smooth line.
const POINTS: u64 = 40;

pub(crate) fn profile(model: &Model, title: Option<&str>) -> String {
    let mut document = Document { mark: Some("FITTED"), ..Document::default() };
    document.verdict(&verdict(model));
    document.html += &page(model).html();
    document.section("The deployment", &deployment::of_model(model));
    document.charts(
        "What it costs",
        &Vec::from_iter([steps(model), first_tokens(model)].into_iter().filter_map(Chart::figure)),
    );
    let name = model.server.model.as_deref().unwrap_or(&model.server.url);
    document.finish(title.unwrap_or(&format!("A profile of {name}")))
}

fn up_to(most: u64) -> impl Iterator<Item = u64> {
    (1..most).step_by(most.div_ceil(POINTS).max(1) as usize).chain([most.max(1)])
}

fn steps(model: &Model) -> Chart {
    let chart = Chart::new("step-time", "A decoding step", ["Requests decoding", "Step, ms"])
        .caption("A step is one token for each request. Lines end where the measurements did.");
    CONTEXTS.into_iter().fold(chart, |chart, tokens| {
        let sizes = up_to(model.seen.batch_size).filter(|&size| is_seen(model, size, tokens));
        let points = Vec::from_iter(sizes.map(|size| [size as f64, model.step_ms(size, tokens)]));
        chart.with(&format!("{} tokens each", whole(tokens as f64)), Kind::Line, &points)
    })
}

fn first_tokens(model: &Model) -> Chart {
    let points = up_to(model.seen.context_tokens)
        .map(|tokens| [tokens as f64, model.first_token_ms(tokens as u32)]);
    Chart::new("ttft-by-length", "TTFT on an idle server", ["Prompt, tokens", "TTFT, ms"]).with(
        "",
        Kind::Line,
        &Vec::from_iter(points),
    )
}
