//! Figures for each slice of a run's time, which counts in seconds from the first due time.

use std::collections::BTreeMap;

use tokentime_analysis::{Overlap, Row, median, ratio};
use tokentime_record::{Entry, Nanos, Request, RunTime};

use super::Curve;

/// Enough for a smooth line.
const MAX_SLICES: usize = 100;
/// A slice shorter than a few steps would show the steps, and not the rate.
const GAPS_IN_A_SLICE: f64 = 5.0;
/// About one for each pixel across a chart.
const MAX_SAMPLES: usize = 600;
/// One machine's worth. More lines could not be told apart.
const MAX_GPUS: usize = 8;

#[derive(Default)]
pub struct OverTime {
    zero: RunTime,
    slice: Nanos,
    /// From the first due time to the first send, which the steady window counts from.
    pub first_send_s: f64,
    pub output_tokens_per_s: Curve,
    /// As the client sees them: sent but without a first token, and between first token and last.
    pub waiting: Curve,
    pub decoding: Curve,
    /// Of the requests that were due in each slice: TTFT, or else end to end.
    pub median_ms: Curve,
    pub longest_ms: Curve,
    pub server_running: Curve,
    pub server_waiting: Curve,
    pub kv_cache_percent: Curve,
    pub gpu_power_w: Vec<(String, Curve)>,
}

impl OverTime {
    pub(super) fn of(
        samples: impl Iterator<Item = Entry>,
        rows: &[Row],
        usual_gap_ms: Option<f64>,
    ) -> Option<Self> {
        let zero = rows.iter().filter(|row| row.has_start).map(|row| row.due).min()?;
        let span = rows
            .iter()
            .map(|row| row.done)
            .max()?
            .since(zero)
            .filter(|&span| span > Nanos::ZERO)?;
        let slices = ((span.millis() / (GAPS_IN_A_SLICE * usual_gap_ms.unwrap_or(0.0))) as usize)
            .clamp(1, MAX_SLICES);
        let first_send_s = rows.iter().filter_map(|row| row.sent).min()?.past(zero).secs();
        let mut all = Self {
            zero,
            slice: Nanos::new(span.get().div_ceil(slices as u64)),
            first_send_s,
            ..Self::default()
        };
        all.output_tokens_per_s = (0..slices).map(|slice| [all.middle(slice), 0.0]).collect();
        all.waiting = all.means(&Overlap::of(
            rows.iter().filter_map(|row| Some((row.sent?, row.first_token.unwrap_or(row.done)))),
        ));
        all.decoding = all.means(&Overlap::of_decoding(rows));
        all.add_latencies(rows);
        all.add_samples(samples, span);
        Some(all)
    }

    fn middle(&self, slice: usize) -> f64 {
        (slice as f64 + 0.5) * self.slice.secs()
    }

    fn slice_of(&self, at: RunTime) -> usize {
        ((at.past(self.zero).get() / self.slice.get()) as usize)
            .min(self.output_tokens_per_s.len() - 1)
    }

    fn edge(&self, slice: usize) -> RunTime {
        self.zero + Nanos::new(self.slice.get().saturating_mul(slice as u64))
    }

    fn means(&self, open: &Overlap) -> Curve {
        let mean =
            |slice| Some([self.middle(slice), open.mean(self.edge(slice), self.edge(slice + 1))?]);
        let slices = open.peak().map_or(0, |_| self.output_tokens_per_s.len());
        (0..slices).filter_map(mean).collect()
    }

    fn add_latencies(&mut self, rows: &[Row]) {
        let of = if rows.iter().any(|row| row.ttft().is_some()) { Row::ttft } else { Row::e2e };
        let mut slices = vec![Vec::new(); self.output_tokens_per_s.len()];
        for row in rows {
            slices[self.slice_of(row.due)].extend(of(row).map(Nanos::millis));
        }
        for (slice, values) in slices.into_iter().enumerate() {
            let at = self.middle(slice);
            self.longest_ms.extend(values.iter().copied().reduce(f64::max).map(|ms| [at, ms]));
            self.median_ms.extend(median(values).map(|ms| [at, ms]));
        }
    }

    fn add_samples(&mut self, samples: impl Iterator<Item = Entry>, span: Nanos) {
        let zero = self.zero;
        let mut gpus = BTreeMap::<String, Curve>::new();
        let point = |at: RunTime, value: Option<f64>| {
            Some([at.since(zero).filter(|&since| since <= span)?.secs(), value?])
        };
        for entry in samples {
            match entry {
                Entry::Server(sample) => {
                    self.server_running.extend(point(sample.at, sample.running));
                    self.server_waiting.extend(point(sample.at, sample.waiting));
                    self.kv_cache_percent
                        .extend(point(sample.at, sample.kv_cache_usage.map(|share| share * 100.0)));
                }
                Entry::Gpu(sample) => gpus
                    .entry(sample.gpu.clone())
                    .or_default()
                    .extend(point(sample.at, sample.power_w)),
                _ => {}
            }
        }
        self.gpu_power_w = gpus.into_iter().take(MAX_GPUS).collect();
        keep_peaks(&mut self.server_running);
        keep_peaks(&mut self.server_waiting);
        keep_peaks(&mut self.kv_cache_percent);
        for (_, curve) in &mut self.gpu_power_w {
            keep_peaks(curve);
        }
    }

    /// Tokens whose events are unknown are spread evenly over the time in which they were made.
    pub(super) fn add_tokens(&mut self, request: &Request) {
        let counted = f64::from(request.output_tokens.unwrap_or(0));
        let sent = request.sent.unwrap_or(request.end);
        let (Some(first), Some(streamed)) = (request.first_token, request.streamed_tokens()) else {
            return self.spread(counted, sent, request.end);
        };
        let streamed = f64::from(streamed);
        self.spread(counted - streamed, sent, first);
        if !request.detail.is_whole() {
            return self.spread(
                streamed,
                request.last_token().map_or(sent, |_| first),
                request.end,
            );
        }
        let counts = request.event_tokens.as_deref().unwrap_or_default();
        let even = streamed / request.event_count() as f64;
        for (event, at) in request.event_times().enumerate() {
            let tokens = counts.get(event).map_or(even, |&count| f64::from(count));
            let slice = self.slice_of(at);
            self.output_tokens_per_s[slice][1] += tokens / self.slice.secs();
        }
    }

    fn spread(&mut self, tokens: f64, from: RunTime, to: RunTime) {
        let from = from.min(to);
        for slice in self.slice_of(from)..=self.slice_of(to) {
            let inside = to.min(self.edge(slice + 1)).past(from.max(self.edge(slice)));
            let share = ratio(inside.secs(), to.past(from).secs()).unwrap_or(1.0);
            self.output_tokens_per_s[slice][1] += tokens * share / self.slice.secs();
        }
    }
}

/// Thins a long series to the highest point of each stretch.
pub(super) fn keep_peaks(curve: &mut Curve) {
    let stretch = curve.len().div_ceil(MAX_SAMPLES).max(1);
    *curve = curve
        .chunks(stretch)
        .filter_map(|points| points.iter().copied().max_by(|a, b| a[1].total_cmp(&b[1])))
        .collect();
}
