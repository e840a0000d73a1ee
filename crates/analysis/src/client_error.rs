//! Which figures the client's own errors could have changed, and by how much.

use serde::Serialize;
use tokentime_record::{Load, SloMetric};

use crate::distribution::ratio;
use crate::thresholds::NOTICEABLE_MS;
use crate::{Distribution, Figures, Timing};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    Ttft,
    Tpot,
    Itl,
    E2e,
    Throughput,
}

impl Figure {
    pub const ALL: [Self; 5] = [Self::Ttft, Self::Tpot, Self::Itl, Self::E2e, Self::Throughput];

    pub fn limited_by(metric: SloMetric) -> Self {
        match metric {
            SloMetric::Ttft | SloMetric::FirstAnswer => Self::Ttft,
            SloMetric::Tpot => Self::Tpot,
            SloMetric::Itl => Self::Itl,
            SloMetric::E2e => Self::E2e,
        }
    }

    /// As it reads inside a sentence.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ttft => "TTFT",
            Self::Tpot => "TPOT",
            Self::Itl => "ITL",
            Self::E2e => "end-to-end time",
            Self::Throughput => "throughput",
        }
    }

    /// The latency's mean. For throughput it is the length of the run, which an error in time changes.
    pub fn size_ms(self, figures: &Figures) -> Option<f64> {
        let all = &figures.latency_ms;
        let mean = |latency: Option<Distribution>| Some(latency?.mean);
        match self {
            Self::Ttft => mean(all.ttft),
            Self::Tpot => mean(all.tpot),
            Self::Itl => mean(all.itl),
            Self::E2e => mean(all.e2e),
            Self::Throughput => figures.duration_s.map(|seconds| seconds * 1e3),
        }
    }

    /// TPOT spreads an error over a reply's tokens.
    fn part_of(self, error_ms: f64, figures: &Figures) -> f64 {
        match self {
            Self::Tpot => {
                error_ms / (figures.tokens.output_per_request.unwrap_or(0.0) - 1.0).max(1.0)
            }
            _ => error_ms,
        }
    }

    /// How far it may be off because tokens were read late.
    pub fn read_error_ms(self, figures: &Figures, timing: &Timing) -> f64 {
        let bound = match self {
            Self::Ttft => timing.ttft_error_bound_ms,
            Self::Itl => timing.itl_error_bound_ms,
            _ => timing.error_bound_ms,
        };
        self.part_of(bound.unwrap_or(0.0), figures)
    }

    /// The same for a request that met the client's longest pause.
    pub fn pause_error_ms(self, figures: &Figures, timing: &Timing) -> f64 {
        let pause = Some(timing.longest_pause_ms).filter(|&ms| ms >= NOTICEABLE_MS);
        self.part_of(pause.unwrap_or(0.0), figures)
    }

    /// The most that the client can have added to what an SLO judges, which counts from the due time.
    pub fn error_from_due_ms(self, figures: &Figures, timing: &Timing) -> f64 {
        let is_from_due = matches!(self, Self::Ttft | Self::E2e);
        let late = timing.send_lateness_ms.filter(|_| is_from_due).map_or(0.0, |late| late.p99);
        self.read_error_ms(figures, timing).max(self.pause_error_ms(figures, timing)).max(late)
    }

    /// The largest error as a share of the figure. A pause blurs the gaps that it covers. It changes
    /// other latencies only in an open loop, where the requests that it held up leave together.
    pub fn error_share(self, figures: &Figures, timing: &Timing) -> Option<f64> {
        let is_open = matches!(figures.run.workload.load, Load::Open { .. });
        let feels_pause = is_open || matches!(self, Self::Itl | Self::Throughput);
        let pause = if feels_pause { self.pause_error_ms(figures, timing) } else { 0.0 };
        ratio(self.read_error_ms(figures, timing).max(pause), self.size_ms(figures)?)
    }
}
