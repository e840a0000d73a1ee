//! Why speculation did or did not pay: speed-up = tokens a step / the relative cost of a step.

use serde::Serialize;
use tokentime_analysis::{Row, Source, ratio};
use tokentime_findings::{Finding, speculation_loses};
use tokentime_infer::pooled_tpot_ms;
use tokentime_record::Nanos;

use crate::{Analysis, Metric};

/// The longest draft that the estimate considers.
const MAX_DRAFT_LENGTH: u32 = 16;
/// Enough to find a probability to twelve digits.
const BISECTION_STEPS: u32 = 40;

#[derive(Debug, Serialize)]
pub struct Gain {
    /// The side that speculates: `base` or `new`.
    pub side: &'static str,
    pub source: Source,
    /// Of decoding, over the side that does not speculate.
    pub speed_up: f64,
    pub tokens_per_step: f64,
    pub plain_step_ms: f64,
    pub step_ms: f64,
    pub relative_step_cost: f64,
    /// TPOT is unknown, so the steps' times hold a share of the queue and the prefill.
    pub includes_prefill: bool,
    pub acceptance_rate: Option<f64>,
    pub break_even_tokens_per_step: f64,
    /// Above 1 if no acceptance would do with drafts of this length.
    pub break_even_acceptance_rate: Option<f64>,
    /// The share of the plain side's request time that is not decoding.
    pub untouched_share: Option<f64>,
    /// The same with the server's start-up, as a share of that and the run, where it is known.
    pub untouched_share_with_startup: Option<f64>,
    /// 0 means that no length would pay.
    pub estimated_best_draft_length: Option<u32>,
    pub estimated_best_speed_up: Option<f64>,
}

impl Gain {
    pub(super) fn of(base: &Analysis, new: &Analysis) -> Option<Self> {
        let (side, plain, drafting, figures) =
            match (&base.summary.deployment.speculation, &new.summary.deployment.speculation) {
                (None, Some(figures)) => ("new", base, new, figures),
                (Some(figures), None) => ("base", new, base, figures),
                _ => return None,
            };
        let mean = |metric: Metric, side: &Analysis| metric.value_in(&side.summary);
        let by_decoding = pooled_tpot_ms(plain.measured_rows())
            .or(mean(Metric::Tpot, plain))
            .zip(figures.step_ms);
        // FlexFlow times no first token when it speculates, so whole requests stand in on both sides.
        let by_whole_requests = || {
            mean(Metric::PerToken, plain)
                .zip(Some(mean(Metric::PerToken, drafting)? * figures.tokens_per_step))
        };
        let includes_prefill = by_decoding.is_none();
        let (plain_step_ms, step_ms) = by_decoding.or_else(by_whole_requests)?;
        let cost = ratio(step_ms, plain_step_ms)?;
        let draft_length =
            figures.drafted_tokens.and_then(|drafted| ratio(drafted as f64, figures.steps as f64));
        let best = draft_length
            .filter(|&length| length > 0.0)
            .and_then(|length| best_draft(length, figures.tokens_per_step, cost));
        let decode_share = decode_share(plain.measured_rows());
        Some(Self {
            side,
            source: figures.source,
            speed_up: figures.tokens_per_step / cost,
            tokens_per_step: figures.tokens_per_step,
            plain_step_ms,
            step_ms,
            relative_step_cost: cost,
            includes_prefill,
            acceptance_rate: figures.acceptance_rate,
            break_even_tokens_per_step: cost,
            break_even_acceptance_rate: draft_length
                .and_then(|length| ratio((cost - 1.0).max(0.0), length)),
            untouched_share: decode_share.map(|share| 1.0 - share),
            untouched_share_with_startup: decode_share
                .and_then(|share| untouched_share_with_startup(plain, share)),
            estimated_best_draft_length: best.map(|(length, _)| length),
            estimated_best_speed_up: best.map(|(_, speed_up)| speed_up),
        })
    }

    pub(super) fn loss(&self, threshold: f64) -> Option<Finding> {
        let (tokens, cost) = (self.tokens_per_step, self.relative_step_cost);
        speculation_loses::in_comparison(tokens, cost, self.break_even_acceptance_rate, threshold)
    }
}

/// The share of the requests' time that is decoding.
fn decode_share(rows: &[Row]) -> Option<f64> {
    let seconds =
        |of: fn(&Row) -> Option<Nanos>| rows.iter().filter_map(of).map(Nanos::secs).sum::<f64>();
    ratio(seconds(Row::decode), seconds(Row::e2e)).filter(|&share| share > 0.0)
}

fn untouched_share_with_startup(plain: &Analysis, decode_share: f64) -> Option<f64> {
    let startup_s = plain.summary.run.server.startup?.secs();
    let run_s = plain.summary.duration_s?;
    Some(1.0 - ratio(decode_share * run_s, startup_s + run_s)?)
}

/// The best draft length and its speed-up. Assumes that each drafted token is accepted with the
/// same probability, given those before it, and adds the same cost to a step
/// (Leviathan, Kalman and Matias, ICML 2023).
fn best_draft(length: f64, tokens_per_step: f64, cost: f64) -> Option<(u32, f64)> {
    let tokens = |probability: f64, length: f64| {
        (1.0 - probability.powf(length + 1.0)) / (1.0 - probability)
    };
    let (mut low, mut high) = (0.0, 1.0 - 1e-9);
    for _ in 0..BISECTION_STEPS {
        let middle = f64::midpoint(low, high);
        if tokens(middle, length) < tokens_per_step { low = middle } else { high = middle }
    }
    let speed_up = |other: f64| tokens(low, other) / (1.0 + (cost - 1.0).max(0.0) * other / length);
    (0..=MAX_DRAFT_LENGTH)
        .rev()
        .map(|other| (other, speed_up(other.into())))
        .max_by(|a, b| a.1.total_cmp(&b.1))
}

#[test]
fn the_best_draft_follows_the_formula() {
    // A probability of 0.5 gives 1.5, 1.75 and 1.875 tokens for drafts of 1, 2 and 3; each costs 0.1.
    let (length, speed_up) = best_draft(3.0, 1.875, 1.3).unwrap();
    assert!(length == 2 && (speed_up - 1.75 / 1.2).abs() < 1e-6);
    assert_eq!(best_draft(1.0, 2.0, 2.5), Some((0, 1.0)));
}
