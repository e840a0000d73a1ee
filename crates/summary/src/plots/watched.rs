//! A watched server's metrics over time, in seconds from the first scrape.

use tokentime_analysis::{ServerView, ratio};
use tokentime_record::{Pool, RunTime, ServerSample, SloMetric};

use super::Curve;
use super::over_time::keep_peaks;

/// Counters rise in jumps, so rates and means are over at least this many scrapes.
const LEAST_STRETCH: usize = 3;
const MAX_STRETCHES: usize = 200;

pub struct Watched {
    pub pool: Option<Pool>,
    pub running: Curve,
    pub waiting: Curve,
    pub kv_cache_percent: Curve,
    pub output_tokens_per_s: Curve,
    pub mean_ttft_ms: Curve,
    pub mean_itl_ms: Curve,
}

impl Watched {
    /// `None` for saved pages, and for pages that several servers took turns to give.
    pub(super) fn of(view: &ServerView) -> Option<Self> {
        view.seconds().filter(|_| !view.has_several_servers())?;
        let samples = &view.fresh_samples;
        let seconds = |at: RunTime| at.past(samples[0].at).secs();
        let gauge = |of: fn(&ServerSample) -> Option<f64>| {
            let mut curve =
                samples.iter().filter_map(|own| Some([seconds(own.at), of(own)?])).collect();
            keep_peaks(&mut curve);
            curve
        };
        let ends = Vec::from_iter(
            samples.iter().step_by(LEAST_STRETCH.max(samples.len() / MAX_STRETCHES)),
        );
        let rises = Vec::from_iter(
            ends.windows(2)
                .map(|pair| (pair[1].clone().since(pair[0]), pair[1].at.past(pair[0].at).secs())),
        );
        let of_rises =
            |of: &dyn Fn(&ServerSample, f64) -> Option<f64>| {
                Curve::from_iter(rises.iter().filter_map(|(rise, span)| {
                    Some([seconds(rise.at) - span / 2.0, of(rise, *span)?])
                }))
            };
        let mean_ms = |latency| {
            of_rises(&|rise, _| {
                rise.histograms.get(&latency).and_then(|own| ratio(own.sum_s * 1e3, own.count()))
            })
        };
        Some(Self {
            pool: view.pool,
            running: gauge(|own| own.running),
            waiting: gauge(|own| own.waiting),
            kv_cache_percent: gauge(|own| Some(own.kv_cache_usage? * 100.0)),
            output_tokens_per_s: of_rises(&|rise, span| ratio(rise.counts.output_tokens?, span)),
            mean_ttft_ms: mean_ms(SloMetric::Ttft),
            mean_itl_ms: mean_ms(SloMetric::Itl),
        })
    }
}
