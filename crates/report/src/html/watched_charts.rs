//! The charts of a watched server.

use tokentime_summary::{Curve, Watched};

use super::chart::{Chart, Kind, TIME};

const FROM_HISTOGRAM: &str = "From the server's own histogram.";

pub(super) fn all(pools: &[Watched]) -> Vec<Chart> {
    let of_each = |chart: Chart, name: &str, of: fn(&Watched) -> &Curve| {
        pools.iter().fold(chart, |chart, own| {
            let name =
                own.pool.map_or(name.into(), |pool| format!("{name} in the {} pool", pool.name()));
            chart.with(&name, Kind::Line, of(own))
        })
    };
    let requests = of_each(
        Chart::new("requests", "Requests running and waiting", [TIME, "Requests"]),
        "Running",
        |own| &own.running,
    );
    let mut charts = vec![
        of_each(requests, "Waiting", |own| &own.waiting),
        of_each(Chart::new("kv-cache", "KV cache", [TIME, "In use, %"]), "In use", |own| {
            &own.kv_cache_percent
        }),
    ];
    let Some(first) = pools.first() else { return charts };
    let line = |id, title, y, curve| Chart::new(id, title, [TIME, y]).with("", Kind::Line, curve);
    charts.extend(first.pool.is_none().then(|| {
        line("mean-ttft", "Mean TTFT", "TTFT, ms", &first.mean_ttft_ms).caption(FROM_HISTOGRAM)
    }));
    charts.push(
        line("mean-itl", "Mean gap between tokens", "Gap, ms", &first.mean_itl_ms)
            .caption(FROM_HISTOGRAM),
    );
    charts.push(line("throughput", "Throughput", "Output tokens/s", &first.output_tokens_per_s));
    charts
}
