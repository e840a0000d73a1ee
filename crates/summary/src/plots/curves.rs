//! Distributions as curves: a value, and the percentage of requests at or under it.

use tokentime_analysis::{Histogram, Row, linear_percentile};
use tokentime_record::{Nanos, SloMetric};

use crate::{Analysis, Summary};

/// Points, as x and y.
pub type Curve = Vec<[f64; 2]>;

/// With no more values than this, each is a point.
const MAX_POINTS: usize = 200;

#[derive(Default)]
pub struct Curves {
    /// In a run with an SLO on them, these two count from the due time, as the SLO does.
    pub ttft: Curve,
    pub e2e: Curve,
    pub tpot: Curve,
    pub per_token: Curve,
    pub itl: Curve,
    pub longest_gap: Curve,
    pub tokens_per_step: Curve,
}

/// The percentiles to draw: every half percent, and then finer steps through the tail.
fn shares() -> impl Iterator<Item = f64> {
    (0..199).map(|step| f64::from(step) / 200.0).chain([0.995, 0.998, 0.999, 0.9999, 0.99999, 1.0])
}

fn curve(rows: &[Row], of: impl Fn(&Row) -> Option<f64>) -> Curve {
    let mut values: Vec<f64> = rows.iter().filter_map(of).collect();
    values.sort_unstable_by(f64::total_cmp);
    if values.len() > MAX_POINTS {
        return shares()
            .filter_map(|share| Some([linear_percentile(&values, share)?, share * 100.0]))
            .collect();
    }
    let steps = values
        .iter()
        .zip(1..)
        .map(|(&value, rank)| [value, f64::from(rank) * 100.0 / values.len() as f64]);
    values.first().map(|&least| [least, 0.0]).into_iter().chain(steps).collect()
}

pub(super) fn of_class(rows: &[Row], class: u8) -> [Curve; 2] {
    let figures: [fn(&Row) -> Option<f64>; 2] =
        [|row| row.ttft_from_due().map(Nanos::millis), Row::tpot_ms];
    figures.map(|of| curve(rows, |row| of(row).filter(|_| row.class == Some(class))))
}

impl Curves {
    /// All but `itl`, which rows do not have.
    pub fn of(analysis: &Analysis) -> Self {
        let rows = analysis.measured_rows();
        let summary = &analysis.summary;
        let spans = |of: fn(&Row) -> Option<Nanos>| curve(rows, |row| of(row).map(Nanos::millis));
        let from_due = |metric| Self::count_from_due(summary, metric);
        Self {
            ttft: spans(if from_due(SloMetric::Ttft) { Row::ttft_from_due } else { Row::ttft }),
            e2e: spans(if from_due(SloMetric::E2e) { Row::e2e_from_due } else { Row::e2e }),
            tpot: curve(rows, Row::tpot_ms),
            per_token: curve(rows, Row::per_token_ms),
            itl: Curve::new(),
            longest_gap: spans(Row::longest_gap),
            tokens_per_step: curve(rows, |row| {
                summary.deployment.speculation.as_ref().and(row.tokens_per_step())
            }),
        }
    }

    pub fn count_from_due(summary: &Summary, metric: SloMetric) -> bool {
        matches!(metric, SloMetric::Ttft | SloMetric::E2e)
            && summary.latency_ms.client_wait.is_some()
            && summary.run.slos.iter().any(|slo| slo.metric == metric)
    }

    pub(super) fn with_gaps(self, gaps: &Histogram) -> Self {
        Self {
            itl: shares()
                .filter_map(|share| {
                    Some([Nanos::new(gaps.at_most(share)?).millis(), share * 100.0])
                })
                .collect(),
            ..self
        }
    }
}
